"""Models of finitely many states."""
