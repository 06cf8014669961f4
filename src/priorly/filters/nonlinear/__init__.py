"""Models written as functions, under the extended, unscented and particle methods."""
