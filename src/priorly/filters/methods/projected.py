"""The Kalman filter and smoother of a sum of parts. They keep each part's estimate for a row, and not the whole state.

The smoother's backward pass leaves a matrix for each row. For a long log it therefore runs once to save its state at a
few checkpoints, and then again for each stretch between two of them, just ahead of the forward pass. Memory grows with
the square root of the rows.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.errors import PriorlyError
from priorly.filters.bound import LiveRow
from priorly.filters.driver import Outputs, Run, Span, stretches
from priorly.filters.method import Beliefs, Estimates, Names
from priorly.filters.methods.factored import expected_moments
from priorly.filters.methods.kalman import Kalman, KalmanState
from priorly.filters.models.parts.system import PartsSystem
from priorly.filters.saved import plain
from priorly.filters.track import Track
from priorly.frames.counting import counted_in_steps
from priorly.frames.logs import Log
from priorly.frames.times import Clock
from priorly.kernels.kalman.projection import Projections, project_present
from priorly.kernels.rows import Rows

_STRETCH_BYTES = 1 << 25  # the least that a stretch's matrices may take before it is worth dividing


class ProjectedState(KalmanState):
    """For a tracker, `mean` and `cov` are those of the table's columns."""

    model: PartsSystem

    @cached_property
    def _shown(self) -> Projections:
        return self.model.projections(1)

    @cached_property
    def _regressors(self) -> Floats:
        """Their values on the latest row, as a view of the workspace."""
        states = self.model.sizes.states
        return self.buffer[0]["sensors"]["observation"][0, states - len(self.model.regressors) : states]

    def begin(self) -> None:
        self._regressors[:] = math.nan
        self._project = project_present.unchecked(self.buffer, self._shown)
        super().begin()
        self.direct = None  # each step is followed by a projection
        self.mean, self.cov = self._shown.means[0], self._shown.covs[0]

    def step(self, reading: Floats, interval: float, earlier: float, now: float, rest: LiveRow | None = None) -> bool:
        before = self._regressors.copy()
        try:
            rejected = super().step(reading, interval, earlier, now, rest)
        except PriorlyError:
            self._regressors[:] = before
            raise
        self._show()
        return rejected

    def _show(self) -> None:
        self._project(self.buffer, self._shown)
        _mark_undetermined(self._shown, self.model)

    def _set_columns(self, rest: LiveRow) -> None:
        self._regressors[:] = rest.settings
        self._stale[0] = True

    def assign(self, belief: Any, name: str) -> None:
        super().assign(belief, name)
        self._show()

    def expected(self, now: float, rest: LiveRow, names: Names) -> Belief:
        observation = self.model.observation_at(np.array([rest.settings]))
        return gaussian(*expected_moments(self.buffer[0]["belief"], observation, self.model.noise_cov), names)

    def as_row(self) -> dict[str, np.ndarray]:
        return {"mean": self.mean[None], "cov": self.cov[None]}

    def arrays(self) -> list[NDArray[Any]]:
        return [*super().arrays(), self._shown.means, self._shown.covs]

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "regressors": plain(self._regressors)}

    def from_dict(self, entry: Mapping[str, Any]) -> None:
        regressors = np.array(entry["regressors"], float).reshape(self._regressors.shape)
        super().from_dict(entry)
        self._regressors[:] = regressors
        self._show()


def _mark_undetermined(shown: Projections, model: PartsSystem) -> None:
    """While a part is still wide, so are those that it cannot be told from. They are marked as a diffuse one is."""
    covs = shown.covs
    variances = np.diagonal(covs, axis1=1, axis2=2)
    wide = variances > model.still_wide
    if wide.any():
        others = slice(len(model.weights) - len(model.regressors))  # an effect is in another unit
        wide[:, others] |= wide.any(axis=1, keepdims=True) & (variances[:, others] > shown.widest)
        rows, columns = np.nonzero(wide)
        covs[rows, columns] = covs[rows, :, columns] = 0
        covs[rows, columns, columns] = math.inf


class _Stretch:
    """Room for the whole state's results on some consecutive rows of a run, which are numbered from 0 in it."""

    def __init__(self, run: Run, span: Span, model: PartsSystem) -> None:
        rows, results = span[1] - span[0], run.out.results
        self._run, self._span, self._model = run, span, model
        self._numbers = run.log.numbers(slice(*span))
        self._shown = model.projections(rows)
        room = Outputs.blank(run.sizes, rows, 0).results
        self._results = room._replace(totals=results.totals, verdicts=results.verdicts[self._numbers].copy())

    def _renumbered(self, rows: Rows) -> Rows:
        return rows._replace(numbers=np.arange(len(rows.readings)) + rows.first - self._span[0])

    def backward(self, state: KalmanState, share: float) -> None:
        out = replace(self._run.out, results=self._results)
        self._run.sweep(lambda rows, _: state.backward(self._renumbered(rows), out), self._span, True, share)

    def forward(self, state: KalmanState, share: float) -> None:
        """Filter or smooth the rows, and put their columns in the run's results."""
        out, results = replace(self._run.out, results=self._results, scratch=self._shown), self._run.out.results
        try:
            self._run.sweep(lambda rows, _: state.forward(self._renumbered(rows), out), self._span, share=share)
        except PriorlyError as error:
            raise error.at(self._run.log.numbers(self._span[0] + (error.row or 0))) from None
        _mark_undetermined(self._shown, self._model)
        results.means[self._numbers] = self._shown.means
        results.covs[self._numbers] = self._shown.covs
        results.innovations[self._numbers] = self._results.innovations
        results.verdicts[self._numbers] = self._results.verdicts


class PartsTrack(Track):
    _to_determine = "Add readings, or leave out a part that the data cannot tell from the others."


class ProjectedKalman(Kalman):
    model: PartsSystem
    track_type = PartsTrack
    state_type = ProjectedState

    def prepare(self, log: Log, gate: float | None = None, out: Outputs | None = None) -> Run:
        """The kernels are given a clock that counts steps."""
        if log.clock:
            log = replace(log, clock=Clock(counted_in_steps(log, None).steps, 0.0))
        return super().prepare(log, gate, out)

    def _filter(self, run: Run) -> None:
        if run.out.keeps_rows:
            run.in_pieces(lambda span: self._filter_span(run, span, share=1.0))
        else:
            super()._filter(run)

    def _filter_span(self, run: Run, span: Span, share: float) -> None:
        state = self.start(run.gate, run)
        for stretch in self._stretches(span):
            _Stretch(run, stretch, self.model).forward(state, share)

    def _smooth(self, run: Run) -> None:
        run.in_pieces(lambda span: self._smooth_span(run, span))

    def _smooth_span(self, run: Run, span: Span) -> None:
        if run.log.restarts is not None and run.log.restarts[slice(*span)].any():  # the backward pass breaks at those
            self._filter_span(replace(run, out=replace(run.out, smooths=False)), span, share=0)
        stretches = self._stretches(span)
        checkpoints = [self.start(run.gate, run)]
        for stretch in reversed(stretches[1:]):
            checkpoints.append(KalmanState(self.model, checkpoints[-1].buffer))
            _Stretch(run, stretch, self.model).backward(checkpoints[-1], share=0.3)
        state = self.start(run.gate, run)
        for stretch in stretches:
            room = _Stretch(run, stretch, self.model)
            room.backward(checkpoints.pop(), share=0.3 if stretch != stretches[0] else 0.6)
            room.forward(state, share=0.4)

    def _stretches(self, span: Span) -> list[Span]:
        return stretches(span, 8 * self.model.sizes.states**2, self.model.workspace.nbytes, _STRETCH_BYTES)

    def details(self, log: Log, found: Estimates, smooth: bool, after: Estimates | None) -> Beliefs:
        return {}

    def simulate(self, log: Log, rng: np.random.Generator) -> tuple[Floats, Floats]:
        states, readings = super().simulate(log, rng)
        columns = states @ self.model.weights.T
        if self.model.regressors:
            columns[:, 0] = np.vecdot(states, self.model.observation_at(log.settings.block()))
        return columns, readings
