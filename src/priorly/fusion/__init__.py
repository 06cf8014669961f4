"""Witnesses: the truth from unreliable answers."""
