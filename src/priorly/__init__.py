"""Priorly turns noisy measurements into beliefs with honest uncertainty.

>>> import priorly as pr
>>> pr.local_level(process_sd=0, noise_sd=2).smooth([10, 14, 9, 11])[0]
Normal(mean=11, sd=1)
"""

import importlib
from typing import TYPE_CHECKING, Any

from priorly.errors import ImpossibleEvidence, InputError, PriorlyError, UntracedWarning

if TYPE_CHECKING:
    from priorly.beliefs.bayes import combine, log_evidence, update
    from priorly.beliefs.belief import Belief
    from priorly.beliefs.counts import Bernoulli, Binomial, Poisson
    from priorly.beliefs.families import Beta, Exponential, Gamma, LogNormal, StudentT, Uniform, Weibull
    from priorly.beliefs.joint import joint
    from priorly.beliefs.multivariate import MultivariateNormal
    from priorly.beliefs.normal import Normal
    from priorly.beliefs.propagation import Propagation, propagate
    from priorly.beliefs.samples import Samples
    from priorly.beliefs.table import Table
    from priorly.beliefs.transform import transform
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
    "Belief",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Exponential",
    "Fit",
    "Gamma",
    "ImpossibleEvidence",
    "InputError",
    "LinearModel",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "PriorlyError",
    "Propagation",
    "Samples",
    "StudentT",
    "Table",
    "Track",
    "Tracker",
    "Uniform",
    "UntracedWarning",
    "Weibull",
    "combine",
    "constant_acceleration",
    "constant_velocity",
    "fit",
    "joint",
    "local_level",
    "log_evidence",
    "plot",
    "propagate",
    "report",
    "transform",
    "update",
]

# A name is imported when it is first used, so that `import priorly` waits for neither Numba nor Matplotlib.
_HOMES = {
    "beliefs.bayes": ("combine", "log_evidence", "update"),
    "beliefs.belief": ("Belief",),
    "beliefs.counts": ("Bernoulli", "Binomial", "Poisson"),
    "beliefs.families": ("Beta", "Exponential", "Gamma", "LogNormal", "StudentT", "Uniform", "Weibull"),
    "beliefs.joint": ("joint",),
    "beliefs.multivariate": ("MultivariateNormal",),
    "beliefs.normal": ("Normal",),
    "beliefs.propagation": ("Propagation", "propagate"),
    "beliefs.samples": ("Samples",),
    "beliefs.table": ("Table",),
    "beliefs.transform": ("transform",),
    "checks.iid": ("check_iid",),
    "checks.independence": ("check_independence",),
    "experiments.assign": ("assign",),
    "experiments.confounding": ("check_confounding",),
    "experiments.design": ("design",),
    "experiments.effects": ("effects",),
    "filters.discrete": ("DiscreteModel",),
    "filters.state_space": ("StateSpaceModel",),
    "filters.switching": ("SwitchingModel",),
    "fitting.curve": ("fit_curve",),
    "fusion.consensus": ("Consensus",),
    "fusion.fuse": ("fuse",),
    "workflows.rows": ("propagate_rows",),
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
