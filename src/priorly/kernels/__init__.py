"""Array maths in Numba. Kernels see only clean arrays, allocate nothing, and return a status in place of raising."""
