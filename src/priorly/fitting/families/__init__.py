"""Fitting a belief to independent readings."""
