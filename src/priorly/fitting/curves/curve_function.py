"""The user's curve with its Jacobian: exact from a tape, or else by finite differences."""

import math
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import dasum  # the sum of the sizes, which is the quickest test that all are finite

from priorly.aliases import Floats, Indices
from priorly.errors import InputError, NoSolution
from priorly.fitting.curves.points import PredictorLayout
from priorly.formulas.autodiff import degrees, derivatives
from priorly.formulas.differences import adaptive_derivative
from priorly.formulas.function import FAULTS, refuse_complex
from priorly.formulas.numpy_program import NumpyProgram
from priorly.formulas.parsing import Formula, Formulas
from priorly.formulas.program import Program
from priorly.formulas.rebinding import UserFunction, frozen_copy
from priorly.formulas.tape import Node, Tape, Untraceable, flatten, where
from priorly.formulas.tracing import Probes, Trace, trace
from priorly.summary import listed

Params = Sequence[Floats | float]  # for each free parameter, its value, or an array with a value for each group

_PROBE_POINTS, _CACHE_SIZE = 16, 64


class CurveCall(NamedTuple):
    """How to call the user's function with lists of variables and of free parameters."""

    f: UserFunction
    form: PredictorLayout
    names: tuple[str, ...]
    fixed: Mapping[str, Any]
    responses: tuple[str, ...] = ()  # if there are several, the last variable says which is wanted

    def __call__(self, x: Sequence[Any], params: Sequence[object]) -> Any:
        if not self.responses:
            return self._answer(x, params)
        *variables, which = x
        if not isinstance(which, np.ndarray):
            first, *others = (flatten(each)[0] for each in self._columns(self._answer(variables, params), 1))
            return reduce(lambda rest, pair: where(which == pair[0], pair[1], rest), enumerate(others, 1), first)
        distinct, places = np.unique(variables, axis=1, return_inverse=True)  # as a solver would want its times
        count = distinct.shape[1]
        columns = self._columns(self._answer(list(distinct), params), count)
        return np.array([np.broadcast_to(each, count) for each in columns])[which.astype(int), places.ravel()]

    def _columns(self, answer: Any, count: int) -> list[Any]:
        """Each response's values at so many points, from a dict, a list, or an array with the responses on one axis."""
        wanted = len(self.responses)
        if isinstance(answer, Mapping):
            columns = [answer[name] for name in self.responses if name in answer]
        elif isinstance(answer, np.ndarray) and answer.ndim:
            columns = list(answer.T if answer.shape == (count, wanted) else answer)
        else:
            columns = list(answer) if isinstance(answer, (list, tuple)) else [answer]
        if len(columns) != wanted or any(np.shape(np.array(each, object)) not in ((), (count,)) for each in columns):
            raise InputError(
                f"f must return a list, a dict or columns with each of y's responses: {listed(self.responses)}"
            )
        return columns

    def _answer(self, x: Sequence[Any], params: Sequence[object]) -> Any:
        values = dict(zip(self.names, params, strict=True))
        if isinstance(self.f, Formula):
            return self.f(**dict(zip(self.form.names, x, strict=True)), **self.fixed, **values)
        return self.f(self.form.arranged(x), **self.fixed, **values)


class CurveFunction:
    """A function of variables `x` and free parameters. With `sizes`, the points are in groups of those sizes.

    It is called as it is, on each group's points together or else `one_by_one`, and differentiated by differences.
    """

    derivative_error = 1e-10  # the relative error of its derivatives
    pointwise = False  # whether it is known to take any subset of the points
    solves = False  # whether it is known to solve a differential equation

    def __init__(self, call: CurveCall, one_by_one: bool) -> None:
        self._call = call
        self._one_by_one = one_by_one

    def values(self, x: Sequence[Floats], params: Params, sizes: Indices | None = None) -> Floats:
        if sizes is not None:
            x_by_group = zip(*(np.split(each, sizes.cumsum()[:-1]) for each in x), strict=True)
            params_by_group = zip(*(np.broadcast_to(each, len(sizes)) for each in params), strict=True)
            return np.concatenate(list(map(self.values, x_by_group, params_by_group)))
        try:
            return _evaluate(self._call, x, params, self._one_by_one)
        except NoSolution:
            return np.full(len(x[0]), math.nan)
        except InputError:
            raise
        except (ValueError, ArithmeticError):  # the start has shown that the function itself is sound
            return np.full(len(x[0]), math.nan)

    @np.errstate(all="ignore")
    def shaped_values(self, x: Sequence[Floats], params: Params) -> Any:
        """The values that a user asks for, in the shape of x."""
        values = self.values([each.ravel() for each in x], params).reshape(x[0].shape)
        lost = np.isnan(values) & ~np.isnan(x).any(axis=0)
        if self.solves and lost.any():
            raise NoSolution(f"the curve is undefined, or its solution blows up before x = {x[0][lost].flat[0]:g}")
        return values[()]

    def with_jacobian(self, x: Sequence[Floats], params: Params, sizes: Indices | None = None) -> Floats:
        """An array (parameters + 1, points) of the derivatives by each parameter, and then the values."""

        def varying(k: int, value: Floats) -> Floats:
            return self.values(x, [*params[:k], value, *params[k + 1 :]], sizes)

        values = self.values(x, params, sizes)
        by_each = [adaptive_derivative(partial(varying, k), at, values, sizes) for k, at in enumerate(params)]
        return np.array([*by_each, values])

    def linear_parameters(self, x: Sequence[Floats], params: Params, sizes: Indices | None) -> list[int]:
        """Some in which it is jointly linear: moving them all leaves their derivatives as they are."""
        before, linear = self.with_jacobian(x, params, sizes), list[int]()
        slack = 1e4 * self.derivative_error * np.abs(before).max(axis=1)
        for k in range(len(params)):
            tried = [*linear, k]
            moved = [1.3 * each + 0.1 * (each == 0) if j in tried else each for j, each in enumerate(params)]
            change = np.abs(self.with_jacobian(x, moved, sizes) - before).max(axis=1)
            if all(change[j] < slack[j] for j in tried):
                linear = tried
        return linear

    def with_derivative_in_x(self, x: Floats, params: Params, sizes: Indices | None = None) -> list[Any]:
        """The values, followed by the derivative with respect to the only variable."""
        values = self.values([x], params, sizes)
        return [values, adaptive_derivative(lambda moved: self.values([moved], params, sizes), x, values, None)]


class TracedCurve(CurveFunction):
    """A curve that runs from a tape instead, whose inputs are so many variables and then the parameters.

    Where a formula for a derivative gives no number, as 0 * inf in that of 1 / (1 + c/x) at 0, a difference stands in.
    """

    derivative_error, pointwise = 1e-15, True

    def __init__(self, traced: Trace, variables: int) -> None:
        self.trace, self._variables = traced, variables
        if traced.values.calls:  # a solver's answers are no smoother than differences are
            self.solves, self.derivative_error = True, CurveFunction.derivative_error
        self._values = traced.in_numpy
        self._with_jacobian = self._with_derivatives(traced.inputs[variables:])

    def _with_derivatives(self, inputs: list[Node]) -> NumpyProgram:
        outputs = self.trace.outputs
        return NumpyProgram(Program(derivatives(outputs, *inputs) + outputs, len(self.trace.inputs)))

    @cached_property
    def _with_derivative_in_x(self) -> NumpyProgram:
        return self._with_derivatives(self.trace.inputs[:1])

    @cached_property
    def _linear_parameters(self) -> list[int]:
        linear = list[int]()
        for k in range(self._variables, len(self.trace.inputs)):
            if degrees(self.trace.outputs, among=[*linear, k]) == [1] == degrees(self.trace.outputs, among=[k]):
                linear.append(k)
        return [k - self._variables for k in linear]

    def linear_parameters(self, x: Sequence[Floats], params: Params, sizes: Indices | None) -> list[int]:
        return self._linear_parameters

    def values(self, x: Sequence[Floats], params: Params, sizes: Indices | None = None) -> Floats:
        (values,) = self._values([*x, *_by_point(params, sizes)])
        return values if np.shape(values) == x[0].shape else values + np.zeros(x[0].shape)

    def with_jacobian(self, x: Sequence[Floats], params: Params, sizes: Indices | None = None) -> Floats:
        rows = np.empty((len(params) + 1, len(x[0])))
        for k, row in zip(range(len(rows)), self._with_jacobian([*x, *_by_point(params, sizes)]), strict=True):
            rows[k] = row
        if rows.size and not dasum(rows.ravel()) < math.inf and np.isfinite(rows[-1]).any():
            return np.where(np.isfinite(rows), rows, super().with_jacobian(x, params, sizes))
        return rows

    def with_derivative_in_x(self, x: Floats, params: Params, sizes: Indices | None = None) -> list[Any]:
        slope, values = self._with_derivative_in_x([x, *_by_point(params, sizes)])
        if not dasum(slope) < math.inf:
            slope = np.where(np.isfinite(slope), slope, super().with_derivative_in_x(x, params, sizes)[1])
        return [values, slope]


def _by_point(params: Params, sizes: Indices | None) -> Params:
    """The parameters, with each group's value repeated for each of its points."""
    if sizes is None:
        return params
    return [np.repeat(each, sizes) if np.ndim(each) else each for each in params]


def _evaluate(call: CurveCall, x: Sequence[Floats], params: Params, one_by_one: bool) -> Floats:
    """Call the function itself, and check that it gives a number for each point."""
    count = len(x[0])
    numbers = [np.float64(each) for each in params]
    if one_by_one:
        values = np.asarray([call(point, numbers) for point in zip(*x, strict=True)])
    else:
        values = np.asarray(call([each.copy() for each in x], numbers))
    if values.dtype.kind == "c":
        refuse_complex(values.flat[0], "f")
    if values.dtype.kind not in "fiub" or (values.ndim and values.size != count):
        raise InputError(
            f"f must return a real number for each of the {count:,} points, not {values.dtype} of shape {values.shape}"
        )
    return np.array(values, float).ravel() if values.ndim else np.full(count, float(values))


def _evaluate_somehow(call: CurveCall, x: Sequence[Floats], params: Params) -> tuple[Floats, bool]:
    """The function's values, and whether it refused an array and had to be called one point at a time."""
    try:
        return _evaluate(call, x, params, one_by_one=False), False
    except InputError:
        raise
    except (TypeError, ValueError) as from_array:
        try:
            return _evaluate(call, x, params, one_by_one=True), True
        except FAULTS:
            raise
        except Exception:
            raise from_array from None


formula, formulas = lru_cache(_CACHE_SIZE)(Formula), lru_cache(_CACHE_SIZE)(Formulas)

# Each function's latest curve. Tracing is quick and differentiating is not, so a tape that is unchanged is reused.
# Unless it is a formula's, it is checked again first, since it may suit some data and not others.
_latest: dict[Hashable, TracedCurve] = {}


def trace_curve(call: CurveCall, x: Sequence[Floats], start: Sequence[float], sizes: Indices | None) -> CurveFunction:
    """The curve on a tape, if that gives the function's own answers. `start` has the first group's values."""

    def record(f: UserFunction, tape: Tape) -> Trace:
        tape.of_arrays = True
        inputs = tape.inputs(len(x) + len(start))
        answer = call._replace(f=f)(inputs[: len(x)], inputs[len(x) :])
        return Trace(tape, len(inputs), answer, [answer.item() if isinstance(answer, np.ndarray) else answer])

    def one_by_one() -> bool:
        first_group = x if sizes is None else [each[: sizes[0]] for each in x]
        return _evaluate_somehow(call, first_group, start)[1]

    key = getattr(call.f, "__code__", None) or id(call.f), call.form, call.names, call.responses
    known, call = _latest.get(key), call._replace(f=frozen_copy(call.f))
    traced = trace(
        call.f,
        record,
        lambda: _probes(call, x, start),
        known=known.trace if known else None,
        check_known=not isinstance(call.f, Formula),
        should_warn=one_by_one,
    )
    if known and traced is known.trace:
        return known
    if traced:
        if len(_latest) >= _CACHE_SIZE:
            _latest.clear()
        with suppress(Untraceable):  # the derivatives may not fit on the tape
            curve = _latest[key] = TracedCurve(traced, len(x))
            return curve
    return CurveFunction(call, one_by_one())


def _probes(call: CurveCall, x: Sequence[Floats], start: Sequence[float]) -> list[Probes] | None:
    """The function's values at points from end to end of the data, for parameters beside the start.

    A start of 0 or 1 can hide a wrong tape: that of b * (x - mean(x)) is always 0, which is right if b is. So the start
    itself is tried only if the function is undefined beside it.
    """
    picks = np.arange(_PROBE_POINTS) * (len(x[0]) - 1) // (_PROBE_POINTS - 1)
    points, found = [each[picks] for each in x], []
    for params in [each * 1.013 or 0.37 for each in start], start:
        try:
            values = _evaluate_somehow(call, points, params)[0]
        except FAULTS:
            raise
        except Exception:  # if the fault is the function's own, it shows again on all the points
            return None
        found.append(Probes([*points, *map(np.float64, params)], values[None]))
        if dasum(values) < math.inf:
            break
    return found
