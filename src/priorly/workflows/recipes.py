"""What a command is told of its model: how it is made, what is set, and what is left to choose and to fit."""

import inspect
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from priorly import tasks
from priorly.errors import InputError, unknown
from priorly.filters.likelihood import Likelihood
from priorly.filters.model import Model
from priorly.filters.ready_made import Kinematic, local_level
from priorly.fitting.fit import fit
from priorly.fitting.result import Fit
from priorly.workflows.choosing import READY_MADE, score_models

_NOISES = ("process_sd", "noise_sd")


@dataclass(frozen=True)
class Recipe:
    make: Any  # a model, a function that makes one, or None if a ready-made one is still to be chosen
    fixed: dict[str, Any]
    free: dict[str, Any]  # the parameters to fit, each with a value that makes a model

    @classmethod
    def of(cls, make: Any, settings: Mapping[str, Any], axes: int) -> Self:
        """`axes` is the number of measured columns, which a ready-made model needs."""
        fixed = dict(settings)
        if _is_ready_made(make):
            for name in fixed.keys() - {*_NOISES, "axes"}:
                raise unknown("parameter", name, _NOISES)
            if not axes:
                raise InputError("name the column of readings with --measure")
            return cls(make, {"axes": axes, **fixed}, {name: 1.0 for name in _NOISES if name not in fixed})
        if not isinstance(make, Model):
            return cls(make, fixed, _defaults(make, fixed))
        for name in fixed:
            raise InputError(f"the model is ready built, so {name} cannot be set; name a function that makes it")
        return cls(make, {}, {})

    def draft(self) -> Model:
        """A model that reads data as the fitted one will. With nothing to choose or fit, it is the model."""
        model = self.make if isinstance(self.make, Model) else (self.make or local_level)(**self.fixed, **self.free)
        if not isinstance(model, Model):
            raise InputError(f"the model's function returns a {type(model).__name__}, not a model")
        return model

    def chosen(self, likelihood: Likelihood) -> tuple[Self, dict[str, float]]:
        """This recipe with the best ready-made model if it had none, and the candidates' scores."""
        if self.make is not None:
            return self, {}
        tasks.start("Choosing a model")
        scores = score_models(likelihood, self.fixed)
        return replace(self, make=READY_MADE[max(scores, key=scores.__getitem__)]), scores

    def fitted(self, data: Any, **options: Any) -> tuple[Model, Fit | None]:
        """The model for these data, and its fit if anything was free."""
        if not self.free:
            return self.draft(), None
        tasks.start("Fitting the noise")
        found = fit(self.make, data, None if _is_ready_made(self.make) else self.free, self.fixed, **options)
        return found.model, found


def _is_ready_made(make: Any) -> bool:
    return make is None or (isinstance(make, type) and issubclass(make, Kinematic))


def _defaults(make: Any, fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Where the fit of a user's function starts: at each open parameter's default, if that is a number."""
    parameters = inspect.signature(make).parameters
    for name in fixed.keys() - parameters.keys():
        raise unknown("parameter", name, parameters)
    defaults = {name: parameter.default for name, parameter in parameters.items() if name not in fixed}
    for name, default in defaults.items():
        if default is inspect.Parameter.empty:
            raise InputError(f"the model's {name} has no value: set it, or give it a default for the fit to start from")
    return {
        name: default
        for name, default in defaults.items()
        if isinstance(default, numbers.Real) and not isinstance(default, bool)
    }
