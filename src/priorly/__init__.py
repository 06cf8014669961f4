"""Priorly turns noisy measurements into beliefs with honest uncertainty.

>>> import priorly as pr
>>> pr.local_level(process_sd=0, noise_sd=2).smooth([10, 14, 9, 11])[0]
Normal(mean=11, sd=1)
"""

import functools

import lazy_loader

__version__ = "0.1.0"

# The stub beside this file lists the public names, so that `import priorly` waits for neither Numba nor Matplotlib.
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = functools.cache(_find)
