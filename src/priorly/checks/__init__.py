"""Is it independent, is it alike: the one judge of innovations, residuals and raw data."""
