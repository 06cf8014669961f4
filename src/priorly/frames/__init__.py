"""Files, frames and arrays as users bring them, checked and turned into clean arrays, and back."""
