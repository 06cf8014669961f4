"""The Kalman filter and the two-filter smoother, which are exact for a model of matrices."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from priorly import tasks
from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.filters.bound import LiveRow
from priorly.filters.driver import Outputs, Run, Span
from priorly.filters.method import Beliefs, Estimates, Method, Names, checked_reading
from priorly.filters.methods import factored, lanes
from priorly.filters.methods.factored import ROW_REJECTED, FactoredState, expected_moments, failure, no_gaussians
from priorly.filters.models.system import LinearSystem
from priorly.filters.sensing import Conditions, Sensed
from priorly.frames.logs import Log
from priorly.kernels.jit.matrices import load_blas
from priorly.kernels.jit.records import Buffer, allocate
from priorly.kernels.kalman import linear
from priorly.kernels.kalman.projection import NOTHING_SHOWN, Projections
from priorly.kernels.kalman.workspace import REJECTED, Status
from priorly.kernels.rows import Rows, row_number
from priorly.kernels.tiles import BLAS_WIDTH

_WORTH_TWO_CORES = 1_000_000  # rows times (states + 2) squared: some ten milliseconds' work
_STRETCHES = 10
_NEEDS_COPY = Status.NEEDS_COPY.value
_NONE_SAFE = -1.0  # below any interval


class KalmanState(FactoredState):
    model: LinearSystem

    def __init__(self, model: LinearSystem, like: Buffer) -> None:
        buffer = allocate(like.dtype, like)
        super().__init__(model, buffer, buffer)

    def forward(self, rows: Rows, out: Outputs) -> None:
        starts, ends = out.starts or self.model.initial, out.ends or no_gaussians(self.model.sizes.states)
        matrices, shown = self.model.matrices, out.scratch or NOTHING_SHOWN
        status, k = linear.forward(self.buffer, rows, matrices, starts, out.results, ends, out.smooths, shown)
        if status:
            raise failure(status, row_number(rows, k))

    def backward(self, rows: Rows, out: Outputs) -> None:
        linear.backward(self.buffer, rows, self.model.matrices, out.results)

    def begin(self) -> None:
        super().begin()
        fixed = self.buffer, self.model.matrices.series
        self._step = partial(linear.step.unchecked(*fixed, self.innovations, 0.0, 0.0), *fixed)
        # A step is copied first only if it may be refused: an exact reading may be impossible, and a huge belief or a
        # longer interval than any before may overflow. With exact readings, no interval is safe.
        self._safe_interval = _NONE_SAFE if self.model.exact else 0.0
        self.direct = None if self.model.exact or self.model.takes_keywords else self._step
        work = self.buffer[0]
        self._inputs, self._variances = work["inputs"], np.einsum("ii->i", work["sensors"]["noise_cov"])
        self._stale, self._copied = self.buffer["sensors"]["stale"], self.buffer["copied"]

    def assign(self, belief: Any, name: str) -> None:
        super().assign(belief, name)
        if name == "initial":  # nothing came before it
            self._banked[0] = self.model.wide_log_volume if belief is None else 0.0

    def step(self, reading: Floats, interval: float, earlier: float, now: float, rest: LiveRow | None = None) -> bool:
        if rest:
            self._set_columns(rest)
        kernel = self._step  # Python finds an attribute sooner than it finds a method that is one
        status = _NEEDS_COPY if interval > self._safe_interval else kernel(reading, interval, now)
        return status > 0 and self.finish_step(status, reading, interval, now)

    def finish_step(self, status: int, reading: Floats, interval: float, now: float) -> bool:
        if status == _NEEDS_COPY:
            before = self.snapshot()
            self._copied[0] = True
            status = self._step(reading, interval, now)
            self._copied[0] = False
            if status > ROW_REJECTED:
                self.restore(before)
            elif _NONE_SAFE < self._safe_interval < interval:
                self._safe_interval = interval
        if status > ROW_REJECTED:
            checked_reading(reading, self.model.sizes.measures)
            raise failure(status)
        return status == ROW_REJECTED

    def _set_columns(self, rest: LiveRow) -> None:
        self._inputs[: len(rest.inputs)] = rest.inputs
        if rest.settings:
            self._variances[: len(rest.settings)] = [sd * sd for sd in rest.settings]
            self._stale[0] = True
            if 0 in rest.settings:
                self.buffer["exact"] = True
                self._safe_interval = _NONE_SAFE

    def as_row(self) -> dict[str, np.ndarray]:
        belief, observation = self.buffer[0]["belief"], self.model.observation
        if not belief["diffuse_rank"]:
            return super().as_row()
        _, cov = expected_moments(belief, observation, np.zeros_like(self.model.noise_cov))
        return super().as_row() | {"signal_variance": cov.diagonal()[None]}

    def expected(self, now: float, rest: LiveRow, names: Names) -> Belief:
        model = self.model
        noise_cov = np.diag(np.square(rest.settings)) if rest.settings else model.noise_cov
        mean, cov = expected_moments(self.buffer[0]["belief"], model.observation, noise_cov, model.sensors.df)
        return gaussian(mean, cov, names)


class Kalman(Method[LinearSystem]):
    name = "kalman"
    state_type = KalmanState

    def start(self, gate: float | None, run: Run | None = None) -> KalmanState:
        state = self.state_type(self.model, self.model.workspace)
        factored.open_gate(state.buffer[0], self.model.sensors, gate, run)
        if run and run.sizes.settings and run.has_exact_readings:
            state.buffer["exact"] = True
        if self.model.sizes.states > BLAS_WIDTH and tasks.cores() > 1:  # its threads are very slow on busy cores
            load_blas()
            state.buffer["large"]["threaded"] = True
        return state

    def filter(self, run: Run) -> None:
        self._filter(run)
        run.out.results.totals[:, 0] += self.model.wide_log_volume

    def smooth(self, run: Run) -> None:
        self._smooth(run)
        run.out.results.totals[:, 0] += self.model.wide_log_volume

    def _filter(self, run: Run) -> None:
        self._in_pieces(run, lambda span: run.sweep(self.start(run.gate, run).forward, span))

    def _smooth(self, run: Run) -> None:
        """The backward filter runs first, and the forward one combines each row with what that left in the results."""

        def job(span: Span) -> None:
            self._find_verdicts(run, span)
            run.sweep(self.start(run.gate, run).backward, span, backwards=True, share=0.5)
            run.sweep(self.start(run.gate, run).forward, span, share=0.5)

        long = len(run.log) * (self.model.sizes.states + 2) ** 2 > _WORTH_TWO_CORES
        if long and run.log.series_count == 1 and tasks.cores() > 1:
            job((0, 0))  # which compiles the kernels on this thread, where Ctrl-C can stop that
            self._smooth_on_two_cores(run)
        else:
            self._in_pieces(run, job)

    def _in_pieces(self, run: Run, job: Callable[[Span], None]) -> None:
        """Many short series go eight at a time, and the general `job` has any piece that the lanes do not take."""

        def quicker(span: Span) -> None:
            if not lanes.take(self.start(None, run), run, span):
                job(span)

        if lanes.suits(self.model, run):
            run.in_pieces(quicker, rows=lanes.PIECE_ROWS)
        else:
            run.in_pieces(job)

    def _find_verdicts(self, run: Run, span: Span) -> None:
        """The backward pass has to break where the filter restarts, and to weigh heavy-tailed readings as it does."""
        restarts = run.log.restarts
        if self.model.sensors.heavy_tailed or (restarts is not None and restarts[slice(*span)].any()):
            filtering = replace(run, out=replace(run.out, smooths=False))
            filtering.sweep(self.start(run.gate, run).forward, span, share=0)

    def _smooth_on_two_cores(self, run: Run) -> None:
        """One core comes back from the end of the series, while another filters ahead to the start of each stretch.

        Any free core then smooths a stretch that both have passed.
        """
        stretches = list(pairwise(len(run.log) * k // _STRETCHES for k in range(_STRETCHES + 1)))
        passed_backwards, starts = ([Future[Any]() for _ in stretches] for _ in range(2))
        self._find_verdicts(run, run.whole)

        def go_backwards() -> Iterator[None]:
            state = self.start(run.gate, run)
            for stretch in reversed(stretches):
                run.sweep(state.backward, stretch, backwards=True, share=0.5)
                yield

        def filter_ahead() -> Iterator[KalmanState]:
            state, silent = self.start(run.gate, run), self.prepare(run.log)
            for stretch in stretches:
                yield KalmanState(self.model, state.buffer)
                silent.sweep(state.forward, stretch, share=0)

        def combine(k: int) -> None:
            passed_backwards[k].result()
            run.sweep(starts[k].result().forward, stretches[k], share=0.5)

        tasks.together(
            partial(tasks.deliver, go_backwards(), passed_backwards[::-1]),
            partial(tasks.deliver, filter_ahead(), starts),
            *(partial(combine, k) for k in reversed(range(_STRETCHES))),
        )

    def details(self, log: Log, found: Estimates, smooth: bool, after: Estimates | None) -> Beliefs:
        """Readings may determine a sum of states, such as a level and a season, before they determine any one of them.

        The covariances that a run keeps cannot show that, so a second run projects its beliefs on to the sensors.
        """
        model, sensors, states = self.model, self.model.linear_sensors(), found.rows["mean"].shape[1]
        seen = (np.abs(model.observation).max(axis=0) if sensors is None else sensors) != 0
        if seen.sum(axis=1).max() < 2:
            return {}
        undetermined = np.flatnonzero(np.isinf(np.diagonal(found.rows["cov"], axis1=1, axis2=2))) // states
        if not len(undetermined):
            return {}
        numbers, variances = np.arange(len(log)), np.full((len(log), model.sizes.measures), np.inf)
        if after is None:
            log = log.without(log.by_position(found.rows["verdicts"]) & REJECTED > 0)
        if not (smooth or after or model.varying):  # the filter need only go as far as those rows
            positions, bounds = log.openings(log.by_number(numbers)[undetermined])
            log, numbers = log.excerpt(positions, bounds), log.numbers(positions)
        # The kernel takes the first weights from each row's own H, and has room for one projection more than states.
        weights = seen[:1].astype(float) if sensors is None else sensors[: states + 1]
        out = Outputs.blank(model.sizes, len(log), log.series_count, smooth and model.sensors.heavy_tailed)
        out.smooths, out.starts, out.scratch = smooth, after and after.ends, Projections.blank(weights, len(log))
        (self.smooth if smooth else self.filter)(self.prepare(log, None, out))
        variances[numbers, : len(weights)] = np.diagonal(out.scratch.covs, axis1=1, axis2=2)
        return {"signal_variance": variances}

    def sensed(self, beliefs: Beliefs, conditions: Conditions) -> Sensed:
        sensed = super().sensed(beliefs, conditions)
        if "signal_variance" not in beliefs:
            return sensed
        variance = np.where(np.isinf(sensed.variance), beliefs["signal_variance"], sensed.variance)
        return sensed._replace(variance=variance)

    def simulate(self, log: Log, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """What stands for a diffuse state starts at 0 too."""
        model, run = self.model.exactly_diffuse(), self.prepare(log)
        states, readings = (rng.standard_normal((len(log), size)) for size in model.sizes[:2])
        if model.sensors.heavy_tailed:
            readings /= np.sqrt(rng.chisquare(model.sensors.df, readings.shape) / model.sensors.df)
        buffer, matrices = KalmanState(model, model.workspace).buffer, model.matrices
        run.sweep(lambda rows, _: linear.simulate(buffer, rows, matrices, model.initial, states, readings), run.whole)
        return states, readings
