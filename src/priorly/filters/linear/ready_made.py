"""The ready-made models: a level, a velocity or an acceleration that wanders as a random walk, along each axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import numpy as np

from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.filters.gates import Sensors
from priorly.filters.likelihood import Likelihood
from priorly.filters.linear.continuous import power_series
from priorly.filters.linear.model import MOST_STATES
from priorly.filters.linear.starting import Noises, starting_noises
from priorly.filters.linear.structure import GaussianModel, Structure
from priorly.filters.linear.system import PowerSeries, lay_out, packed, saved_initial
from priorly.frames.arrays import LARGEST, as_numbers, number, whole_number
from priorly.frames.intake import Needs
from priorly.frames.logs import Log
from priorly.frames.tables import is_table
from priorly.statistics.parameters import Parameter
from priorly.summary import Summary

MOST_DF = 1e6
_SUFFIXES = ("", "_velocity", "_acceleration")


@dataclass(frozen=True, repr=False)
class Kinematic(GaussianModel):
    """Integrated white noise along independent axes, whose positions are read. See the three subclasses."""

    process_sd: float | Sequence[float]
    noise_sd: float | str | Sequence[float | str]
    axes: int = 1
    initial: Any = None
    noise_df: float | None = None
    order: ClassVar[int]

    def __post_init__(self) -> None:
        axes = whole_number(self.axes, "axes", 1, MOST_STATES // self.order)
        self.__dict__.update(
            axes=axes,
            _process=_for_each_axis(self.process_sd, "process_sd", axes),
            _noise=_for_each_axis(self.noise_sd, "noise_sd", axes),
            _start=None if self.initial is None else packed(self.initial, self.order * axes),
        )
        if self.noise_df is not None:
            if not 0 < number(self.noise_df, "noise_df", low=0) <= MOST_DF:
                raise InputError(f"noise_df must be above 0 and at most {MOST_DF:g}; leave it out for normal noise")
            if 0 in self._noise:
                raise InputError("noise_df needs a noise_sd above 0")

    _process: ClassVar[tuple[float, ...]]
    _noise: ClassVar[tuple[float | str, ...]]
    _start: ClassVar[Floats | None]

    @cached_property
    def structure(self) -> Structure:
        drift, control, observation, diffuse, unit = _unit_model(self.order, self.axes)
        coefficients, states = unit.coefficients.copy(), len(drift)
        coefficients[:, states:] *= np.square(self._process * self.order)
        by_column = any(isinstance(sd, str) for sd in self._noise)
        noise_cov = np.diag([1.0 if isinstance(sd, str) else sd * sd for sd in self._noise])
        exact, start = 0 in self._noise, diffuse if self._start is None else self._start
        sensors = Sensors(tuple(range(self.axes)), (float(self.noise_df or 0),) * self.axes)
        system = lay_out(unit._replace(coefficients=coefficients), observation, noise_cov, exact, start, sensors)
        needs = Needs(self.axes, 0, self._noise if by_column else (), "; axes must be the number of measured columns")
        name_states = partial(kinematic_names, self.order, self.axes)
        return Structure(system, needs, True, drift, control, observation, noise_cov, exact, name_states)

    @property
    def planar(self) -> bool:  # type: ignore[override]
        return self.axes >= 2

    def independent_parts(self) -> Sequence["Kinematic"]:
        if self.initial is not None:
            return ()
        if self.axes == 1 and type(self.process_sd) is type(self.noise_sd) is float:
            return [self]
        return [type(self)(*noise, noise_df=self.noise_df) for noise in zip(self._process, self._noise, strict=True)]

    @classmethod
    def implied(cls, data: Any, measures: Any = None, geographic: Any = None, **options: Any) -> dict[str, Any]:
        """For `fit`: what the data settle without being asked, which is an axis for each measured column."""
        if named := [np.size(columns) for columns in (geographic, measures) if columns is not None]:
            axes = sum(named)
        elif isinstance(data, Log):
            axes = data.readings.width
        else:
            shape = () if is_table(data) else data.shape if hasattr(data, "shape") else as_numbers(data, "data").shape
            axes = shape[-1] if len(shape) > 1 else 1
        return {"axes": axes} if 1 < axes <= MOST_STATES // cls.order else {}

    @classmethod
    def prepare(cls, data: Any, fixed: Mapping[str, Any], **options: Any) -> Likelihood:
        """For `fit`: the data, read as a model with these fixed values would read them."""
        return cls(**{"process_sd": 1.0, "noise_sd": 1.0, **fixed}).likelihood(data, **options)

    @classmethod
    def parameters(cls, likelihood: Likelihood, fixed: Mapping[str, Any]) -> dict[str, Parameter]:
        """For `fit`: the free parameters, with a start for each axis."""
        given = cls(**{"process_sd": 1.0, "noise_sd": 1.0, **fixed})
        free = [name for name in Noises._fields if name not in fixed]
        starts = []
        for axis, noises in enumerate(zip(given._process, given._noise, strict=True) if free else ()):
            held = {name: sd for name, sd in zip(Noises._fields, noises, strict=True) if name in fixed}
            starts.append(starting_noises(cls, likelihood, axis, held))
        return {name: Parameter.spread([getattr(start, name) for start in starts]) for name in free}

    def to_dict(self) -> dict[str, Any]:
        noise_df = None if self.noise_df is None else float(self.noise_df)
        sds = {"process_sd": np.asarray(self.process_sd, float).tolist(), "noise_sd": list(self._noise)}
        sds["noise_sd"] = self._noise[0] if np.ndim(self.noise_sd) == 0 else sds["noise_sd"]
        initial = saved_initial(self.initial)
        return {"kind": type(self).__name__, **sds, "axes": self.axes, "initial": initial, "noise_df": noise_df}

    def summary(self) -> Summary:
        def shown(value: Any) -> str:
            if isinstance(value, str):
                return repr(value)
            return f"[{', '.join(map(shown, value))}]" if np.ndim(value) else f"{value:.4g}"

        rest = f", axes={self.axes}" * (self.axes > 1) + ", initial=..." * (self.initial is not None)
        rest += "" if self.noise_df is None else f", noise_df={self.noise_df:g}"
        return Summary(
            f"{type(self).__name__}(process_sd={shown(self.process_sd)}, noise_sd={shown(self.noise_sd)}{rest})"
        )


class local_level(Kinematic):  # noqa: N801
    """A level that wanders by `process_sd` per square root of the time unit, read with noise of `noise_sd`.

    Each of the `axes` is one measured column. Either sd may be a list with a value for each axis, and `noise_sd` may
    name a column that holds each reading's own accuracy. With no `initial` belief, the start is diffuse. With
    `noise_df`, the noise is Student's t with that many degrees of freedom, and `noise_sd` is its scale.

    >>> local_level(process_sd=0, noise_sd=2).filter([10, 14, 9, 11])[-1]
    Normal(mean=11, sd=1)
    """

    order = 1


class constant_velocity(Kinematic):  # noqa: N801
    """As `local_level`, but it is the velocity that wanders. The states are all positions, then all velocities."""

    order = 2


class constant_acceleration(Kinematic):  # noqa: N801
    """As `local_level`, but the acceleration wanders. The states are positions, velocities, accelerations."""

    order = 3


def _for_each_axis(sd: Any, name: str, axes: int) -> tuple[Any, ...]:
    values = [sd] * axes if isinstance(sd, (float, str)) or np.ndim(sd) == 0 else list(sd)
    if len(values) != axes:
        raise InputError(f"{name} has {len(values)} values, but axes is {axes}")
    checked = tuple(sd if isinstance(sd, str) and name == "noise_sd" else number(sd, name, low=0) for sd in values)
    if any(isinstance(sd, float) and sd > LARGEST for sd in checked):
        raise InputError(f"{name} must be at most {LARGEST:g}")
    return checked


@cache
def _unit_model(order: int, axes: int) -> tuple[Floats, Floats, Floats, Floats, PowerSeries]:
    """The drift, control, observation, diffuse start and power series for a process_sd of 1."""
    states = order * axes
    drift, control = np.eye(states, k=axes), np.zeros((states, 0))
    series = power_series(drift, np.diag(np.arange(states) >= states - axes).astype(float), control)
    return drift, control, np.eye(axes, states), packed(None, states), series


def kinematic_names(order: int, axes: int, measures: tuple[str, ...] | None) -> tuple[str, ...]:
    positions = measures or ("xyz"[:axes] if axes <= 3 else [f"x{axis}" for axis in range(axes)])
    return tuple(name + suffix for suffix in _SUFFIXES[:order] for name in positions)


READY_MADE: dict[str, type[Kinematic]] = {
    kind.__name__: kind for kind in (local_level, constant_velocity, constant_acceleration)
}
