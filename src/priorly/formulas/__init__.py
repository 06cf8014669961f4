"""Users' functions and formulas as tapes: traced once, differentiated exactly, and run by one compiled interpreter."""
