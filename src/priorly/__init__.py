"""Priorly turns noisy measurements into beliefs with honest uncertainty.

>>> import priorly as pr
>>> pr.local_level(process_sd=0, noise_sd=2).smooth([10, 14, 9, 11])[0]
Normal(mean=11, sd=1)
"""

import importlib
from typing import TYPE_CHECKING, Any

from priorly.errors import ImpossibleEvidence, InputError, PriorlyError

if TYPE_CHECKING:
    from priorly.beliefs.normal import MultivariateNormal, Normal
    from priorly.filters.linear import LinearModel
    from priorly.filters.ready_made import constant_acceleration, constant_velocity, local_level
    from priorly.filters.track import Track
    from priorly.filters.tracker import Tracker
    from priorly.fitting.fit import fit
    from priorly.fitting.result import Fit
    from priorly.reports.page import report
    from priorly.reports.pictures import plot

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "ImpossibleEvidence",
    "InputError",
    "LinearModel",
    "MultivariateNormal",
    "Normal",
    "PriorlyError",
    "Track",
    "Tracker",
    "constant_acceleration",
    "constant_velocity",
    "fit",
    "local_level",
    "plot",
    "report",
]

# A name is imported when it is first used, so that `import priorly` waits for neither Numba nor Matplotlib.
_HOMES = {
    "beliefs.normal": ("MultivariateNormal", "Normal"),
    "filters.linear": ("LinearModel",),
    "filters.ready_made": ("constant_acceleration", "constant_velocity", "local_level"),
    "filters.track": ("Track",),
    "filters.tracker": ("Tracker",),
    "fitting.fit": ("fit",),
    "fitting.result": ("Fit",),
    "reports.page": ("report",),
    "reports.pictures": ("plot",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"priorly.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'priorly' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
