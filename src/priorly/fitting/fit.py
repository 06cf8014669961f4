"""`fit`: check what was asked, prepare the data once, search, and report."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from priorly.errors import InputError, PriorlyError, unknown
from priorly.fitting.protocol import Likelihood, Model, SelfStarting
from priorly.fitting.result import Fit
from priorly.fitting.search import Make, best_estimate
from priorly.frames.arrays import number
from priorly.statistics.parameters import Parameter

_MOST_SCREENINGS = 12

Bounds = Mapping[str, tuple[float | None, float | None]]


def fit(
    make: Make,
    data: Any,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    *,
    bounds: Bounds | None = None,
    **data_options: Any,
) -> Fit:
    """The parameters under which the model `make(**params)` gives the data the highest evidence.

    The ready-made models need no `start`; for a function of your own it names the free parameters. `fixed` holds values
    that are passed as they are, and a bound is `(low, high)`. `data_options` are those of the model's `filter`.

    >>> from priorly import local_level
    >>> round(fit(local_level, [4, 7, 5, 4, 5], fixed={"process_sd": 0}).params["noise_sd"] ** 2, 4)
    1.5
    """
    start, fixed, bounds = dict(start or {}), dict(fixed or {}), dict(bounds or {})
    _check_names(make, start, fixed)
    build = partial(make, **fixed)

    def parameters(likelihood: Likelihood) -> dict[str, Parameter]:
        sample = likelihood.sample()
        own = make.parameters(sample, fixed) if isinstance(make, SelfStarting) else _probed(build, start, sample)
        for name in (start.keys() | bounds.keys()) - own.keys():
            raise unknown("free parameter", name, own)
        return {name: _as_asked(name, found, start.get(name), bounds.get(name)) for name, found in own.items()}

    if isinstance(make, SelfStarting):
        likelihood = make.prepare(data, fixed, **data_options)
    elif isinstance(model := build(**start), Model):
        likelihood = model.likelihood(data, **data_options)
    else:
        raise InputError(f"make must return a model to filter with, not a {type(model).__name__}")

    for _ in range(_MOST_SCREENINGS):
        if not (free := parameters(likelihood)):
            raise InputError("there is nothing to fit: name the free parameters in start, or take one out of fixed")
        estimate = best_estimate(build, likelihood, free)
        model = build(**estimate.named())
        if (screened := likelihood.screened(model)) is None:
            break
        likelihood = screened
    return Fit.of(estimate, model, likelihood)


def _check_names(make: Make, start: Mapping[str, Any], fixed: Mapping[str, Any]) -> None:
    if not callable(make):
        raise InputError(
            f"make must be a function from parameters to a model, such as local_level, not {type(make).__name__}"
        )
    accepted = inspect.signature(make).parameters
    for name in start.keys() & fixed.keys():
        raise InputError(f"{name} is in both start and fixed")
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        for name in (start.keys() | fixed.keys()) - accepted.keys():
            raise unknown("parameter", name, accepted)
    for name, parameter in accepted.items():
        needed = parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        )
        if needed and name not in start and name not in fixed and not isinstance(make, SelfStarting):
            raise InputError(f"{name} needs a value in start or in fixed")


def _probed(build: Make, start: Mapping[str, Any], likelihood: Likelihood) -> dict[str, Parameter]:
    """A user's parameters. One that acts as a variance or an sd is bounded at 0, where its best may lie."""

    def height(**changed: float) -> float:
        try:
            with np.errstate(all="ignore"):
                return likelihood(build(**{**start, **changed}))
        except (ValueError, ArithmeticError, PriorlyError):
            return math.nan

    found = {}
    for name in start:
        value = number(start[name], f"start[{name!r}]")
        size = abs(value) or 1.0
        if value >= 0 and height(**{name: -size}) == height(**{name: size}) != height(**{name: size / 2}):
            found[name] = Parameter.spread([value])
        elif (
            value >= 0 and math.isnan(height(**{name: -1e-9 * size})) and not math.isnan(height(**{name: 1e-9 * size}))
        ):
            found[name] = Parameter((value,), low=0.0)
        else:
            found[name] = Parameter((value,))
    return found


def _as_asked(name: str, parameter: Parameter, start: Any, bound: Any) -> Parameter:
    """A parameter with the user's start and bounds in place of its own."""
    low, high = parameter.low, parameter.high
    if bound is not None:
        if np.shape(bound) != (2,):
            raise InputError(f"bounds[{name!r}] must be (low, high), not {bound!r}")
        low, high = (
            max(low, -math.inf if bound[0] is None else bound[0]),
            min(high, math.inf if bound[1] is None else bound[1]),
        )
        if not low < high:
            raise InputError(f"bounds[{name!r}] leaves no room: {bound!r}")
    starts = parameter.starts
    if start is not None:
        if np.size(start) not in (1, len(starts)):
            raise InputError(f"start[{name!r}] has {np.size(start)} values, but there are {len(starts)} axes")
        starts = tuple(number(value, f"start[{name!r}]") for value in np.broadcast_to(start, len(starts)).tolist())
        if not low <= min(starts) <= max(starts) <= high:
            raise InputError(f"start[{name!r}] is {start!r}, outside its bounds {low:g} to {high:g}")
    return replace(parameter, starts=tuple(_inside(value, low, high) for value in starts), low=low, high=high)


def _inside(value: float, low: float, high: float) -> float:
    """A search cannot leave from a bound itself."""
    if low < value < high:
        return value
    edge, inwards = (low, 1) if value <= low else (high, -1)
    return edge + inwards * min(high - low, abs(edge) or abs(value) or 1.0) / 10
