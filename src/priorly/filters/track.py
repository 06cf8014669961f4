"""The result of filtering, smoothing or forecasting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from priorly.beliefs.multivariate import Gaussian, gaussian
from priorly.checks.innovations import judge_column, judge_rejections
from priorly.errors import InputError
from priorly.filters import kalman
from priorly.filters.structure import Structure
from priorly.frames.arrays import Floats, frozen
from priorly.frames.export import to_frame
from priorly.frames.forecasting import blank_rows_after, without_first_rows
from priorly.frames.logs import Log
from priorly.summary import Summarised, Summary, counted, plus_minus

_MOST_CONCERNS = 8


@dataclass(frozen=True, repr=False, eq=False)
class Track(Summarised):
    """A belief about the state at every row, in the input's order. A 3-D array adds a leading axis for its series."""

    mean: Floats  # (steps, states): E[x[k] | the readings up to k], or given all of them if smoothed
    cov: Floats  # (steps, states, states): infinite on the diagonal for a state not yet determined
    innovations: Floats  # (steps, measures): standardised errors of the one-step predictions; NaN where there is none
    rejected: NDArray[np.bool_]  # (steps,): the gate skipped this row's reading
    log_evidence: float  # log f(all readings)
    kind: str  # "filtered", "smoothed" or "forecast"
    gate: float | None
    log: Log  # the rows behind it
    structure: Structure  # the model behind it
    _ends: Floats  # each series' last belief, packed
    past: "Track | None" = None  # the track that a forecast carries on from
    method: str = field(default="kalman", init=False)

    @classmethod
    def of(cls, structure: Structure, log: Log, gate: float | None, smooth: bool) -> Self:
        log = log.owned()
        results = kalman.estimate(structure.system, log, gate, smooth)
        arrays = _shaped(log, results.means, results.covs, results.innovations, results.rejected)
        evidence = float(results.totals[:, 0].sum())
        return cls(*arrays, evidence, "smoothed" if smooth else "filtered", gate, log, structure, results.ends)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The states' names."""
        return self.structure.name_states(self.log.labels.measures)

    @cached_property
    def measures(self) -> tuple[str, ...]:
        """The readings' names."""
        count = self.log.readings.width
        return self.log.labels.measures or tuple("the data" if count == 1 else f"column {i}" for i in range(count))

    @cached_property
    def sd(self) -> Floats:
        """(steps, states), infinite for a state that the readings have not determined."""
        return frozen(np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1)))

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, row: int | tuple[int, int]) -> Gaussian:
        """The belief at one row: `track[k]`, or `track[series, k]` for a 3-D array."""
        mean = self.mean[row]
        if mean.ndim != 1 or np.size(row) != self.mean.ndim - 1:
            raise InputError(f"a belief is of one row: use track[{'series, ' * (self.mean.ndim == 3)}k]")
        return gaussian(mean, self.cov[row], self.names)

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """One of this track's arrays without a leading axis of series."""
        return values.reshape(len(self.log), *values.shape[len(self.log.labels.shape) :])

    def forecast(self, steps: int, dt: Any = None, inputs: Any = None) -> "Track":
        """The beliefs at `steps` times after each series' latest row, `dt` apart (by default the median step).

        `inputs` has a row for each forecast row, and as in the data each acts from its row to the next: the latest
        row's own inputs drive the first step. Without `inputs`, those are held.
        """
        self.structure.require_constant("forecast")
        through = blank_rows_after(self.log, steps, dt, inputs, needs_step=self.structure.continuous)
        results = kalman.estimate(self.structure.system.starting_from(self._ends), through, None, smooth=False)
        log, kept = without_first_rows(through, self.log)
        arrays = _shaped(
            log, results.means[kept], results.covs[kept], results.innovations[kept], results.rejected[kept]
        )
        return Track(*arrays, 0.0, "forecast", None, log, self.structure, results.ends, self)

    def to_frame(self) -> Any:
        """Time and group, where there are any, then `name` and `name_sd` for each state."""
        mean, sd = self.by_row(self.mean), self.by_row(self.sd)
        pairs = (((name, mean[:, i]), (f"{name}_sd", sd[:, i])) for i, name in enumerate(self.names))
        return to_frame(self.log, [column for pair in pairs for column in pair])

    @cached_property
    def concerns(self) -> tuple[str, ...]:
        """What casts doubt on this track, in sentences."""
        found = list(self._judge())
        if len(found) > _MOST_CONCERNS + 1:
            found[_MOST_CONCERNS:] = [f"There are {len(found) - _MOST_CONCERNS} more concerns like these."]
        return tuple(found)

    def _judge(self) -> Iterator[str]:
        log = self.log
        variances = np.diagonal(self.by_row(self.cov), axis1=1, axis2=2)[log.numbers(log.bounds[1:] - 1)]
        if (open_ended := np.isinf(variances)).any():
            names = ", ".join(np.array(self.names)[open_ended.any(axis=0)])
            where = f" in {open_ended.any(axis=1).sum():,} of {log.series_count:,} series" * (log.series_count > 1)
            yield f"The readings never determine {names}{where}. Add readings, or give the model an initial belief."
        innovations, rejected = (log.by_position(self.by_row(values)) for values in (self.innovations, self.rejected))
        series = log.series_at() if log.series_count > 1 else None
        if self.gate is not None:
            yield from judge_rejections(rejected[rejected | ~np.isnan(innovations).all(axis=1)], self.gate)
        for i, name in enumerate(self.measures):
            taken = np.where(rejected, math.nan, innovations[:, i])
            yield from judge_column(name, taken, log.readings.column(i), series, len(self.measures), self.gate)

    def summary(self) -> Summary:
        log, series = self.log, self.log.series_count
        title = f"{self.kind.capitalize()} track of {counted(len(log), 'row')}" + f" in {series:,} series" * (
            series > 1
        )
        facts = [] if self.kind == "forecast" else [("log evidence", f"{self.log_evidence:.2f}")]
        if self.gate is not None:
            facts.append(("rejected", f"{counted(int(self.rejected.sum()), 'reading')} by the gate at {self.gate:g}"))
        if series > 3:
            facts.append(("shown below", "the first 3 series"))
        header, table = "latest mean ± sd", []
        for group, row in list(zip(self.group_names(3), log.numbers(log.bounds[1:4] - 1), strict=True)):
            mean, var = self.by_row(self.mean)[row], np.diagonal(self.by_row(self.cov)[row])
            table.append([header if group is None else f"latest of {group}", *map(plus_minus, mean, np.sqrt(var))])
        return Summary(title, tuple(facts), tuple(zip(("state", *self.names), *table, strict=True)), self.concerns)

    def group_names(self, most: int) -> list[str | None]:
        """What to call the first few series: None for the only one of a log without groups."""
        labels = self.log.labels
        return [None] if labels.by is None else [f"{labels.by} {name}" for name in labels.groups[:most]]


def _shaped(log: Log, *arrays: NDArray[Any]) -> tuple[Any, Any, Any, Any]:
    first, second, third, fourth = (frozen(array).reshape(log.labels.shape + array.shape[1:]) for array in arrays)
    return first, second, third, fourth
