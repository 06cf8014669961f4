"""Recursive filters and smoothers."""
