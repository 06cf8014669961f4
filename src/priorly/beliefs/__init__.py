"""Beliefs: probability distributions as immutable values."""
