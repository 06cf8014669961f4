"""Experiments: plan the runs, assign the units, see what is confounded, and estimate the effects."""
