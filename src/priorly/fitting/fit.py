"""`fit`: check the arguments, prepare the data once, maximise the likelihood, and report."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from priorly.aliases import Seed
from priorly.beliefs.belief import Belief
from priorly.beliefs.mixture import Mixture
from priorly.errors import InputError
from priorly.fitting.maximum_likelihood import LikelihoodProblem, trial_optimum
from priorly.fitting.newton import FLAT, Optimum
from priorly.fitting.protocol import Learnable, LikelihoodFunction, SelfStarting
from priorly.fitting.rescaling import with_covariances_rescaled
from priorly.fitting.result import LikelihoodFit
from priorly.fitting.sharing import maximise_with_sharing
from priorly.fitting.specification import Bounds, Make, Priors, Signature, Specification, Values, given
from priorly.formulas.rebinding import frozen_copy
from priorly.frames.tables import ColumnSource, is_table

_MOST_SCREENINGS = 12
_CLEARLY_HIGHER = 2.0  # in log likelihood
_ONLY_FOR_BELIEFS = "is for independent readings of a belief, not for a filter's model"


def fit(
    make: Make | str,
    data: object,
    start: Values | None = None,
    fixed: Values | None = None,
    priors: Priors | None = None,
    bounds: Bounds | None = None,
    counts: object = None,
    left_censored: object = None,
    right_censored: object = None,
    *,
    between: tuple[object, object] | None = None,
    truncated: tuple[float | None, float | None] | None = None,
    components: int | None = None,
    states: int | None = None,
    family: type[Belief] | None = None,
    time: object = None,
    measures: object = None,
    inputs: object = None,
    by: object = None,
    gate: float | None = None,
    geographic: object = None,
    increments: object = None,
    method: str | None = None,
    particles: int | None = None,
    rng: Seed = None,
) -> LikelihoodFit:
    """The parameters under which `make(**params)`, a belief or a filter's model, makes the data most likely.

    Parameters
    ----------
    make : class, function or str
        A family such as `Normal`, a ready-made model such as `local_level`, or your own function from named parameters
        to a belief or a model. A parameter that names a column of `data` is that column, row by row, which makes the
        fit a regression. That may also be a formula, such as "Poisson(exp(a + b*dose))".
    data : array or table
        For a belief, independent readings: numbers, rows of them, or labels. For a model, what its `filter` takes.
    start : dict, optional
        Where the search starts: numbers, or arrays of any shape. For a function of your own it names the free
        parameters, and without it they are those whose defaults are such values. A regression finds its own start.
    fixed : dict, optional
        Values that are passed to `make` as they are.
    priors : dict of beliefs, or a named joint belief, optional
        With these, the estimate is the posterior mode.
    bounds : dict, optional
        `(low, high)` by name, with None for an open end.
    counts : array or column name, optional
        For a belief, how many times each reading was seen.
    left_censored, right_censored : array or column name, optional
        For a belief, true where a reading is known only to lie below, or above, its value.
    between : pair of column names or arrays, optional
        For a belief, in place of `measures`: each reading is known only to lie above the first and up to the second.
        A blank end is open, and equal ends are an exact reading.
    truncated : (low, high), optional
        For a family or `Mixture`, the limits outside which no reading could have been seen, with None for an open end.
    components : int, optional
        For `Mixture`, how many it has. By default BIC chooses.
    states : int, optional
        For `DiscreteModel` or `LinearModel` itself, whose matrices are then all learned. By default BIC chooses it.
    family : class, optional
        For `DiscreteModel`, the belief about a reading in each state, such as `Poisson`. By default it is normal for
        numbers, and a `Table` for labels. For `Mixture`, the family of each component, which by default is normal.
    measures : column name or list of them, optional
        The columns of a table that hold the readings.
    time, inputs, by, gate, geographic, increments, method, particles, rng : optional
        For a model, as for its `filter`.

    Returns
    -------
    Fit
        The estimates with their errors, the fitted model, and any concerns.

    Examples
    --------
    >>> import math
    >>> from priorly import Normal, local_level
    >>> fit(Normal, [1, 2, 3, 6], fixed={"sd": 2}, priors={"mean": Normal(0, 1)}).params
    {'mean': 1.5}
    >>> round(fit(local_level, [4, 7, 5, 4, 5], fixed={"process_sd": 0}).params["noise_sd"] ** 2, 4)
    1.5
    >>> trial = {"dose": [0, 1], "n": [10, 10], "dead": [5, 8]}
    >>> round(math.exp(fit("Binomial(n, expit(a + b*dose))", trial, measures="dead").params["b"]), 6)  # the odds ratio
    4.0
    """
    spec = Specification.of(start, fixed, priors, bounds)
    belief_options = given(counts=counts, left_censored=left_censored, right_censored=right_censored)
    belief_options |= given(between=between, truncated=truncated)
    options = given(time=time, measures=measures, inputs=inputs, by=by, geographic=geographic, increments=increments)
    options |= given(gate=gate, method=method, particles=particles, rng=rng)
    if isinstance(make, str) or _needs_columns(make, data, spec, options):
        _refuse(
            given(states=states, family=family, components=components),
            "is not for a regression, whose function makes its own belief",
        )
        return _regression(make, data, spec, belief_options | options)
    if not callable(make):
        raise InputError(
            "make must be a function from parameters to a belief or a model, such as Normal or local_level, "
            f"not {type(make).__name__}"
        )
    if make is Mixture:
        from priorly.fitting.families.mixture_fit import fit_mixture

        _refuse(given(states=states), "is for DiscreteModel or LinearModel; a Mixture takes components")
        return fit_mixture(data, spec, components, family, belief_options | options)
    _refuse(given(components=components), "is for Mixture, as in fit(Mixture, data, components=2, family=Poisson)")
    if isinstance(make, Learnable):
        _refuse(belief_options, _ONLY_FOR_BELIEFS)
        return _learn(make, data, spec, states, family, options)
    _refuse(given(states=states), "is for DiscreteModel or LinearModel itself; a parameter's value goes in fixed")
    _refuse(given(family=family), "is for DiscreteModel or Mixture; to fit a family to readings, pass it as make")
    if isinstance(make, type) and issubclass(make, Belief):
        from priorly.fitting.families.fit_belief import fit_class

        return fit_class(make, data, spec, belief_options | options)
    self_starting = isinstance(make, SelfStarting)
    if not self_starting:
        make = frozen_copy(make)
        spec = spec.started(make)
    spec.check(Signature.of(make), complete=not self_starting)
    example: Any = None if self_starting else make(**spec.fixed, **spec.start)
    if isinstance(example, SelfStarting) and callable(example) and not spec.start:  # parts, which know what is open
        make, spec = example, spec._replace(fixed={})
    if not (self_starting or hasattr(example, "_likelihood")):
        from priorly.beliefs.bound_sensor import columns_named
        from priorly.fitting.families.fit_belief import fit_function

        named = [*spec.start, *spec.fixed]
        if is_table(data) and measures is not None and columns_named(make, data, named, belief_options | options):
            return _regression(make, data, spec, belief_options | options)
        return fit_function(make, example, data, spec, belief_options | options)
    _refuse(belief_options, _ONLY_FOR_BELIEFS)
    if isinstance(data, LikelihoodFunction):
        return _fit_model(make, data, spec)
    if isinstance(make, SelfStarting):
        spec = spec._replace(fixed=make._implied(data, **options) | spec.fixed)
        return _fit_model(make, make._prepare(data, spec.fixed, **options), spec)
    return _fit_model(make, example._likelihood(data, **options), spec)


def _needs_columns(make: Make, data: object, spec: Specification, options: Values) -> bool:
    """Whether a function lacks values that only the columns of a table could give."""
    if not (callable(make) and is_table(data)) or isinstance(make, (SelfStarting, Learnable)):
        return False
    lacking = {*Signature.of(make).required} - {*spec.start, *spec.fixed}
    if not lacking or options.keys() - {"measures"}:
        return False
    names = list(map(str, ColumnSource(data).names))
    columns = lacking.intersection(names)
    if not isinstance(make, type):
        misspelt = any(difflib.get_close_matches(name, names) for name in lacking)
        return bool(columns or (options and (spec.start or misspelt)))
    measures = options.get("measures")  # a family takes a column only if that is not the readings themselves
    return isinstance(measures, str) and measures not in columns and bool(columns) and columns != lacking


def _regression(make: Make | str, data: object, spec: Specification, options: Values) -> LikelihoodFit:
    from priorly.beliefs.model_formula import ModelFormula
    from priorly.fitting.regression.fit_regression import fit_regression

    return fit_regression(ModelFormula(make) if isinstance(make, str) else make, data, spec, options)


def _refuse(options: Values, cause: str) -> None:
    """Raise if any of these options was given."""
    if options:
        raise InputError(f"{next(iter(options))} {cause}")


def _learn(
    make: Learnable, data: object, spec: Specification, states: int | None, family: type[Belief] | None, options: Values
) -> LikelihoodFit:
    """Learn a whole model by EM."""
    if make._learned_as == "discrete":
        from priorly.fitting.regimes.fit_chain import fit_chain

        return fit_chain(make, data, spec, states, family, options)
    from priorly.fitting.linear.fit_linear import fit_linear

    _refuse(given(family=family), "is for DiscreteModel; a LinearModel's noise is normal")
    return fit_linear(make, data, spec, states, options)


def _fit_model(make: Make, likelihood: LikelihoodFunction, spec: Specification) -> LikelihoodFit:
    """Fit, screen out what the fitted model takes for outliers, and fit again until those stay the same."""
    if isinstance(make, SelfStarting):
        spec = spec._replace(fixed=make._implied(likelihood.sample().log) | spec.fixed)
    build = partial(make, **spec.fixed)
    for _ in range(_MOST_SCREENINGS):
        sample = likelihood.sample()
        starts = make._starts(sample, spec.fixed) if isinstance(make, SelfStarting) else [spec.probe(build, sample)]
        problem, *rivals = (LikelihoodProblem(build, likelihood, spec.apply_to(start), spec) for start in starts)
        sample(problem.model(problem.starts))  # the search swallows errors, so let any at the start reach the user
        if rivals and not spec.start:
            problem, trial = _best_started([problem, *rivals])
        else:
            problem, trial = with_covariances_rescaled(problem), None
        result = LikelihoodFit(*maximise_with_sharing(problem, trial))
        screened = likelihood.screened(result.model)
        if screened is None:
            break
        likelihood = screened
    # Evaluated at once, before the caller can change the log, and so that a row which rules the model out is named.
    _ = result.log_likelihood
    return result


def _best_started(problems: Sequence[LikelihoodProblem]) -> tuple[LikelihoodProblem, Optimum]:
    """Of one problem with various starts, the first that leads as high as any on the data's sample, and where to.

    A search that runs off without converging, as towards a unit root, has to get clearly higher than one that ends.
    """
    optima = [trial_optimum(replace(problem, likelihood=problem.likelihood.sample())) for problem in problems]
    heights = [optimum.value - (0 if optimum.converged else _CLEARLY_HIGHER) for optimum in optima]
    best = next(k for k, height in enumerate(heights) if height >= max(heights) - FLAT)
    return problems[best], optima[best]
