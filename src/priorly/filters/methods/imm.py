"""The interacting multiple model (IMM) filter and its smoother, for a switching model."""

import math
import operator
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from priorly import tasks
from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.errors import InputError
from priorly.filters.bound import LiveRow
from priorly.filters.driver import Outputs, Pass, Run, Span, live_rows, own_numbers, stretches
from priorly.filters.method import Beliefs, Estimates, Method, Names, Options, State
from priorly.filters.methods import factored
from priorly.filters.methods.linearised import PYTHON_COST, Linearised, LinkedFunctions
from priorly.filters.methods.registry import method_for
from priorly.filters.models.chains import draw_path
from priorly.filters.models.functions import BoundFunctions
from priorly.filters.models.switching import BoundModes
from priorly.filters.models.system import LinearSystem, workspace_layout
from priorly.filters.saved import logs_to_save, restored_logs
from priorly.filters.sensing import Conditions, Sensed
from priorly.frames.arrays import distributions, number
from priorly.frames.logs import Log
from priorly.kernels.jit.records import Buffer, allocate, allocate_many, layout
from priorly.kernels.jit.vectors import padded
from priorly.kernels.kalman import imm_lanes, imm_passes, imm_smoother
from priorly.kernels.kalman.imm import Bank, Mixtures, Mode
from priorly.kernels.kalman.imm_paths import Paths
from priorly.kernels.kalman.imm_resampling import Children
from priorly.kernels.kalman.storing import Gaussians
from priorly.kernels.links import LINK
from priorly.kernels.rows import Rows, row_number
from priorly.statistics.marginals import Marginals, mixture_moments
from priorly.statistics.student_mixture import StudentMixture

_PATHS = {3: 8, 6: 16, math.inf: 32}  # that the smoother follows, for up to so many modes
_LEAST_COST = 1 << 13  # of a mode's row
_LEAST_TAIL = 1e-300
_STRETCH_BYTES = 1 << 22  # the least that a stretch's beliefs may take before it is worth dividing
_FILTERS_SHARE = 0.25  # of the smoother's time


class _History(NamedTuple):
    """The modes' filtered beliefs at some consecutive rows."""

    mixtures: Mixtures
    first: int  # the position of the first

    def of(self, rows: Rows) -> Mixtures:
        """Those from a block's first row on."""
        (beliefs, log_probabilities), skipped = self.mixtures, rows.first - self.first
        count = log_probabilities.shape[1]
        return Mixtures(Gaussians(*(each[skipped * count :] for each in beliefs)), log_probabilities[skipped:])


class IMM(Method[BoundModes]):
    """Its `name` is that of the method of its modes."""

    def __init__(self, model: BoundModes, options: Options) -> None:
        super().__init__(model, options)
        self.methods = {j: _method_of(mode, options.method) for j, mode in model.functions.items()}
        self.name = next((each.name for each in self.methods.values() if each.name != "kalman"), "kalman")
        self.parallel = all(each.parallel for each in self.methods.values())
        self.row_cost = len(model.modes) * max(self.row_cost, _LEAST_COST if self.parallel else PYTHON_COST)

    def start(self, gate: float | None, run: Run | None = None) -> "IMMState":
        return IMMState(self, gate, run)

    def reserve(self, log: Log, out: Outputs) -> None:
        out.ends = _room(self.model, log.series_count, log.series_count)
        out.extra["probabilities"] = np.empty((len(log), len(self.model.modes)))

    def smooth(self, run: Run) -> None:
        row_bytes = sum(array.nbytes for array in _room(self.model, 1, 1).beliefs)
        with nullcontext() if self.parallel else tasks.alone():
            run.in_pieces(partial(self._smooth_span, run, row_bytes), rows=_STRETCH_BYTES // row_bytes + 1)

    def _smooth_span(self, run: Run, row_bytes: int, span: Span) -> None:
        """The backward pass needs each mode's filtered beliefs, and those are kept for two stretches of rows at most.

        The filter leaves a checkpoint at each earlier stretch, and takes it again while the next is being smoothed.
        """
        state = self.start(run.gate, run)
        parts = stretches(span, row_bytes, state.modes.nbytes, _STRETCH_BYTES)
        rooms = [_room(self.model, stop - start + 1, stop - start + 1) for start, stop in parts[:2]]

        def sweep(take: Pass, k: int, backwards: bool = False, share: float = 0.0) -> None:
            history = _History(rooms[k % 2], first=parts[k][0] - 1)
            replace(run, out=replace(run.out, scratch=history)).sweep(take, parts[k], backwards, share)

        totals_only = Outputs.blank(run.sizes, 0, run.log.series_count).results
        silent = replace(run, out=Outputs(totals_only, starts=run.out.starts))
        checkpoints = []
        for part in parts[:-2]:
            checkpoints.append(state.snapshot())
            silent.sweep(state.forward, part, share=_FILTERS_SHARE)
        for k in range(len(checkpoints), len(parts)):
            sweep(state.forward, k, share=_FILTERS_SHARE)
        ahead = self.start(run.gate, run) if checkpoints else state
        with tasks.crew() as spread:
            for k in reversed(range(len(parts))):
                jobs = [partial(sweep, state.backward, k, backwards=True, share=1 - _FILTERS_SHARE)]
                if 0 < k <= len(checkpoints):
                    ahead.restore(checkpoints.pop())
                    jobs.append(partial(sweep, ahead.forward, k - 1))
                spread(operator.call, jobs)

    def details(self, log: Log, found: Estimates, smooth: bool, after: Estimates | None) -> Beliefs:
        """A forecast's beliefs mode by mode, since the modes part ways when no reading holds them together."""
        if after is None:
            return {}
        count, states = len(self.model.modes), self.model.sizes.states
        out = Outputs.blank(self.model.sizes, len(log), log.series_count)
        room = _room(self.model, len(log), len(log))
        out.starts, out.start_times, out.scratch = after.ends, after.end_times, _History(room, first=0)
        self.filter(self.prepare(log, None, out))
        means, weights, w, diffuse = room.beliefs
        covs = w.mT * weights[:, None] @ w
        np.einsum("kii->ki", covs)[diffuse.any(axis=1)] = math.inf
        self.confine(means, covs)
        means, covs = means.reshape(-1, count, states), covs.reshape(-1, count, states, states)
        return {"mode_means": log.by_number(means), "mode_covs": log.by_number(covs)}

    def _by_mode(self, beliefs: Beliefs, conditions: Conditions) -> tuple[Floats, Sensed]:
        """The weights and the readings, with a leading axis of modes. Without `details`, they share one belief."""
        each, weights = [], beliefs["probabilities"].T[:, :, None]
        for j, mode in enumerate(self.model.modes):
            mean, cov = beliefs["mean"], beliefs["cov"]
            if "mode_means" in beliefs:
                mean, cov = beliefs["mode_means"][:, j], beliefs["mode_covs"][:, j]
            if j in self.methods:
                each.append(self.methods[j].sensed({"mean": mean, "cov": cov}, conditions))
            else:
                each.append(Sensed(*np.broadcast_arrays(*mode.sensed(mean, cov, conditions))))
        means, variances, noises = np.swapaxes(each, 0, 1)
        likeliest = np.take_along_axis(means, weights.argmax(axis=0)[None], axis=0)
        return weights, Sensed(self.model.reading_space.near(means, likeliest), variances, noises)

    def signal(self, beliefs: Beliefs, conditions: Conditions) -> tuple[Floats, Floats]:
        weights, (means, variances, _) = self._by_mode(beliefs, conditions)
        mean, variance = mixture_moments(weights, means, variances)
        return self.model.reading_space.near(mean), variance

    def predictive(self, beliefs: Beliefs, conditions: Conditions) -> Marginals:
        weights, (means, variances, noises) = self._by_mode(beliefs, conditions)
        return StudentMixture(weights, means, np.sqrt(variances + noises))

    def simulate(self, log: Log, rng: np.random.Generator) -> tuple[Floats, Floats]:
        model, state, run = self.model, self.start(None), self.prepare(log.with_readings(self.model.readable(log)))
        path = draw_path(model.initial, model.transition, log, rng)
        states, readings = (rng.standard_normal((len(log), size)) for size in model.sizes[:2])

        def draw(rows: Rows, out: Outputs) -> None:
            status, k = imm_passes.simulate(state.modes, state.bank, rows, state.initial, path, states, readings)
            state.check(status, k, rows)

        run.sweep(draw, run.whole)
        return states, readings


def _method_of(mode: BoundFunctions, name: str | None) -> Any:
    for density in mode.densities:
        if not density.has_moments:
            raise InputError(f"a SwitchingModel mixes normal beliefs, but {density.caller.name} returns another kind")
    if name in (None, "auto"):
        name = "kalman" if all(density.linear for density in mode.densities) else "unscented"
    return method_for(mode, Options(name))


def _room(model: BoundModes, probabilities: int, beliefs: int) -> Mixtures:
    """For the modes' probabilities at so many places, and their beliefs at so many."""
    count = len(model.modes)
    return Mixtures(Gaussians.zeros(beliefs * count, model.sizes.states), np.empty((probabilities, count)))


def _keep_probabilities(rows: Rows, out: Outputs, history: Mixtures) -> None:
    out.extra["probabilities"][own_numbers(rows)] = np.exp(history.log_probabilities[rows.lead : len(rows.readings)])


def _as_scores(tails: Floats) -> Floats:
    """The kernel's PIT residuals as standard normal scores."""
    scores = np.copysign(scipy.special.ndtri(np.abs(tails).clip(_LEAST_TAIL, 0.5)), tails)
    return np.where(np.abs(tails) <= 1, scores, tails)


class IMMState(State[BoundModes]):
    """Its belief is the normal one with the mixture's mean and covariance. Assigning one gives it to every mode."""

    def __init__(self, method: IMM, gate: float | None, run: Run | None) -> None:
        super().__init__(method.model)
        model, (states, measures, inputs, _), count = method.model, method.model.sizes, len(method.model.modes)
        self._methods: dict[int, Linearised] = method.methods
        self.judges = gate is not None
        columns = measures if self._methods else max(measures, inputs)
        self.modes = allocate_many(workspace_layout(states, columns, Mode), count + 1)  # the last is the mixture
        self._nonlinear, self._work = self.modes["nonlinear"], self.modes["nonlinear"]["work"]
        self._logs, self._gate = self.modes["log_probability"], self._work[-1]["gate"]
        self._workspaces = [self._work[j : j + 1] for j in range(count)]
        linear = {j: mode for j, mode in enumerate(model.modes) if isinstance(mode, LinearSystem)}
        terms = max((mode.matrices.series.shape[1] for mode in linear.values()), default=0)
        self._series = np.zeros((count, terms, self._nonlinear["predicted"].shape[1]))
        for j, mode in linear.items():
            self._work[j] = mode.workspace[0]
            self._work["motion"]["series"][j] = j
            self.modes["by_accuracy"][j] = mode.sizes.settings > 0
            for series in mode.matrices.series:
                self._series[j, : len(series)] = series
        self._work["states"], self._work["measures"] = states, measures
        self._nonlinear["state_space"][:, :states] = model.state_space.angles
        self._nonlinear["reading_space"][:, :measures] = model.reading_space.angles
        factored.set_bounds(self._nonlinear, model.state_space.bounds)
        for work in self._work:
            factored.set_gate(work, model.sensors, gate, run)
        self.initial, self._nowhere = self._mixture(None, model.log_initial), _room(model, 0, 0)
        self._link()

    def _link(self) -> None:
        """Give each mode of functions its own, as the present model has them."""
        model = self._linked = self.model
        self._functions = {j: LinkedFunctions(self._methods[j], mode) for j, mode in model.functions.items()}
        links = np.empty(0, LINK)
        for j, functions in self._functions.items():
            self.modes["first_link"][j] = len(links)
            links = np.concatenate([links, functions.table], dtype=LINK)
            self.modes["last_link"][j] = len(links)
        self.bank = Bank(model.log_transition, links, self._series, np.full(model.sizes.vector, math.nan))

    def _mixture(self, belief: Any, log_probabilities: Floats, name: str = "initial") -> Mixtures:
        """Every mode at one belief, or at its own initial one."""
        each = [mode.gaussians(belief, name) for mode in self.model.modes]
        return Mixtures(Gaussians(*map(np.concatenate, zip(*each, strict=True))), log_probabilities[None].copy())

    def check(self, status: int, k: int, rows: Rows) -> None:
        """Raise the error that a kernel's status stands for, if any."""
        if status:
            culprits, row = self._nonlinear["culprit"], row_number(rows, k)
            mode = culprits[-1]
            if mode in self._functions:
                raise self._functions[mode].failure(status, culprits[mode], self.bank.vector, row)
            raise factored.failure(status, row)

    def forward(self, rows: Rows, out: Outputs) -> None:
        if self.model is not self._linked:
            self._link()
        starts, ends = out.starts or self.initial, out.ends or self._nowhere
        history = self._nowhere
        if out.scratch:
            history = out.scratch.of(rows)
        elif out.extra:
            history = _room(self.model, len(rows.readings), 0)
        self.check(*imm_passes.forward(self.modes, self.bank, rows, starts, out.results, history, ends), rows)
        if out.keeps_rows:
            numbers = own_numbers(rows)
            out.results.innovations[numbers] = _as_scores(out.results.innovations[numbers])
        if out.extra:
            _keep_probabilities(rows, out, history)

    @cached_property
    def _paths(self) -> tuple[Buffer, Children]:
        width, count = padded(self.model.sizes.states), len(self.model.modes)
        paths = next(paths for most, paths in _PATHS.items() if count <= most)
        children = Children(
            beliefs=allocate_many(layout(imm_lanes.Beliefs, width, paths), count),
            weights=np.empty((count, paths)),
            distances=np.empty((count * paths, paths)),
            costs=np.empty((count, paths)),
            neighbours=np.empty((count * paths, 2), np.int64),
            parents=np.zeros(paths, np.int64),
        )
        return allocate(layout(Paths, width, paths)), children

    def backward(self, rows: Rows, out: Outputs) -> None:
        history = out.scratch.of(rows)
        self.check(*imm_smoother.backward(self.modes, self.bank, rows, *self._paths, out.results, history), rows)
        _keep_probabilities(rows, out, history)

    def begin(self) -> None:
        self._combine(self.initial)

    def assign(self, belief: Any, name: str) -> None:
        self._combine(self._mixture(belief, self._logs[:-1], name))

    def _combine(self, starts: Mixtures | None) -> None:
        """Combine the modes anew by taking a blank row, from `starts` if there are any. The evidence stays."""
        evidence, sizes = self._logs[-1], self.model.sizes
        reading, inputs, settings = ([math.nan] * count for count in sizes[1:])
        rows = live_rows(0.0, 0.0, 0.0, reading, inputs, settings, starts=starts is not None)
        self.forward(rows, Outputs(self.latest.results, starts=starts))
        self._logs[-1] = evidence

    @property
    def log_evidence(self) -> float:
        return float(self._logs[-1])

    @property
    def lost(self) -> bool:
        return bool(self._gate["lost"])

    @property
    def probabilities(self) -> Floats:
        return np.exp(self._logs[:-1])

    def expected(self, now: float, rest: LiveRow, names: Names) -> Belief:
        """Every mode is made to reject a reading of zeros, which linearises its sensors and leaves its belief."""
        probabilities, zeros, space = self.probabilities, np.zeros(self.model.sizes.measures), self.model.reading_space
        means, covs, gates = [], [], self._work["gate"]
        with self.unchanged():
            gates["active"], gates["judges"], gates["limits"] = True, False, 1e-300
            self.step(zeros, 0.0, now, now, rest)
            for work in self._work[:-1][probabilities > 0]:
                mean, cov = factored.expected_moments(work["prior"], *factored.linear_sensors_in(work))
                means.append(mean - work["reading"][: len(zeros)])
                covs.append(cov)
        weights = probabilities[probabilities > 0]
        centre = means[weights.argmax()]
        deviations = space.subtract(np.array(means), centre)
        shift = weights @ deviations
        cov = np.tensordot(weights, covs, 1) + (deviations - shift).T * weights @ (deviations - shift)
        return gaussian(space.add(centre, shift), (cov + cov.T) / 2, names)

    def as_row(self) -> dict[str, np.ndarray]:
        return super().as_row() | {"probabilities": self.probabilities[None]}

    def as_start(self) -> Mixtures:
        return Mixtures(factored.beliefs_in(self._work[:-1]), self._logs[None, :-1].copy())

    def arrays(self) -> list[NDArray[Any]]:
        return [self.modes, *super().arrays()]

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot)
        self.bank.links["known"] = False

    def to_dict(self) -> dict[str, Any]:
        beliefs = list(map(factored.saved_belief, self._workspaces))
        belief = {"kind": "mixture", "log_probabilities": logs_to_save(self._logs[:-1]), "beliefs": beliefs}
        runs = factored.saved_runs(self._gate, self.model.sizes.measures)
        return {"log_evidence": self.log_evidence, "belief": belief, **runs}

    def from_dict(self, entry: Mapping[str, Any]) -> None:
        belief, workspaces = entry["belief"], self._workspaces
        logs, evidence = restored_logs(belief["log_probabilities"]), number(entry["log_evidence"], "log_evidence")
        distributions(np.exp(logs), "its probabilities", (len(workspaces),))
        pairs = zip(workspaces, belief["beliefs"], strict=True)
        self._work[:-1] = [factored.with_saved_belief(work, own)[0] for work, own in pairs]
        self._logs[:] = *logs, evidence
        self._combine(None)
        factored.restore_runs(self._gate, self.model.sizes.measures, entry)
