"""Fitting a curve by least squares."""
