"""All that the verbs ask of a way of filtering: a `Method`, and the `State` that it carries from row to row."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from priorly.aliases import Floats, Seed
from priorly.beliefs.belief import Belief
from priorly.beliefs.bounded import gaussian_within
from priorly.checks.innovations import InnovationColumn
from priorly.errors import InputError, PriorlyError
from priorly.filters.bound import BoundModel, LiveRow
from priorly.filters.driver import NO_FLOATS, Outputs, Run, Span, elapsed_at, live_rows, time_origins
from priorly.filters.sensing import Conditions, Sensed
from priorly.frames.arrays import as_numbers, refuse_infinite
from priorly.frames.logs import Log
from priorly.kernels.kalman.storing import Gaussians
from priorly.kernels.kalman.workspace import REJECTED, RESTARTED
from priorly.kernels.rows import Rows
from priorly.statistics.marginals import Marginals
from priorly.statistics.student_mixture import normal_plus_student

Bound = TypeVar("Bound", bound=BoundModel, covariant=True)
Copier = Callable[[], Floats]
Names = tuple[str, ...] | None
Beliefs = Mapping[str, np.ndarray]  # some rows of `Estimates.rows`


class Options(NamedTuple):
    """The verbs' options that choose a method."""

    method: str | None = None
    particles: int | None = None
    rng: Seed = None


class Estimates(NamedTuple):
    """What a run over a log found."""

    rows: Mapping[str, np.ndarray]  # by row number: "mean", "cov", "innovations", "verdicts" and the method's own
    log_evidence: float
    ends: Any  # as in `Outputs`, for a forecast to start from
    end_times: Floats | None  # each series' last, if the model may take the time itself


class State(ABC, Generic[Bound]):
    """A filter's belief on its way through some rows. Each thread of a run has one, and so has a tracker.

    Its `mean`, `cov`, `innovations` and `verdicts` are views, which each step overwrites.
    """

    judges = False  # it passes verdicts on the readings
    atomic = False  # a row that `forward` refuses leaves it as it was
    symbols: tuple[Any, ...] | None = None  # where readings are labels, the one that each number stands for
    # If a step is no more than a kernel of the reading, the interval and the time: that kernel. It returns a status.
    direct: Callable[[Floats, float, float], int] | None = None

    def __init__(self, model: Bound) -> None:
        self.model = model
        self.latest = Outputs.blank(model.sizes, 1, 1)  # of a tracker's latest row
        self.innovations, self.verdicts = self.latest.results.innovations[0], self.latest.results.verdicts[0]
        self.innovations[:] = math.nan

    @abstractmethod
    def forward(self, rows: Rows, out: Outputs) -> None:
        """Filter a block, carrying on from the last one. Each series begins at its belief in `out.starts`."""

    def backward(self, rows: Rows, out: Outputs) -> None:
        """Smooth a block from its end."""
        raise InputError("this method has no smoother; use filter, or another method")

    @abstractmethod
    def begin(self) -> None:
        """Stand at the model's initial belief, for a tracker."""

    def step(self, reading: Floats, interval: float, earlier: float, now: float, rest: LiveRow | None = None) -> bool:
        """Take a tracker's row as a block of one, or raise and stay as it was. Return whether it was rejected."""
        self.model, inputs, settings = rest or LiveRow(self.model, [], [])
        rows = live_rows(interval, earlier, now, checked_reading(reading, self.model.sizes.measures), inputs, settings)
        before = None if self.atomic else self.snapshot()
        try:
            self.forward(rows, self.latest)
        except BaseException as error:
            if before is not None:
                self.restore(before)
            if isinstance(error, PriorlyError):
                error.at(None)
            raise
        return self.judges and REJECTED in (self.verdicts & REJECTED).tolist()

    def finish_step(self, status: int, reading: Floats, interval: float, now: float) -> bool:
        """After a `direct` step with a status above 0: return whether it was rejected, or raise and stay as it was."""
        raise NotImplementedError

    @cached_property
    def mean(self) -> Floats:
        return self.latest.results.means[0]

    @cached_property
    def cov(self) -> Floats:
        return self.latest.results.covs[0]

    def moments(self) -> tuple[Floats, Floats]:
        """The `mean` and the `cov`, within any bounds."""
        bounds = self.model.state_space.bounds
        if bounds is None:
            return self.mean, self.cov
        means, covs = self.mean[None].copy(), self.cov[None].copy()
        bounds.truncate(means, covs)
        return means[0], covs[0]

    def copiers(self) -> tuple[Copier, Copier]:
        """Functions that give a copy of each of its present `moments`."""
        return lambda: self.moments()[0].copy(), lambda: self.moments()[1].copy()

    @property
    @abstractmethod
    def log_evidence(self) -> float: ...

    @property
    def lost(self) -> bool:
        return False

    @property
    def probabilities(self) -> Floats:
        """Of the model's alternatives."""
        raise AttributeError("only a discrete or a switching model has probabilities")

    def concerns(self) -> Iterable[str]:
        """Those of the method itself."""
        return ()

    def belief(self, names: Names) -> Belief:
        return gaussian_within(self.model.state_space.bounds, *self.moments(), names)

    @abstractmethod
    def assign(self, belief: Any, name: str) -> None:
        """Replace the belief, and keep the evidence. `name` is what to call it in an error."""

    @abstractmethod
    def expected(self, now: float, rest: LiveRow, names: Names) -> Belief:
        """The belief about a reading of the present state."""

    def as_row(self) -> dict[str, np.ndarray]:
        """The present belief as the only row of a run's estimates, with what `Method.signal` needs."""
        mean, cov = self.moments()
        return {"mean": mean[None], "cov": cov[None]}

    def as_start(self) -> Any:
        """A copy of the present belief as the `ends` of one series, if a smoother can start from it."""
        return None

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The `log_evidence`, the `belief` and any further keys of a saved tracker."""

    @abstractmethod
    def from_dict(self, entry: Mapping[str, Any]) -> None:
        """The inverse of `to_dict`. Damage may raise a ValueError, a KeyError or a TypeError."""

    def arrays(self) -> list[np.ndarray]:
        """The contiguous arrays that hold all that it knows, for `snapshot`."""
        return list(self.latest.results[:-1])

    @cached_property
    def _memory(self) -> list[memoryview]:
        return [array.reshape(-1).view(np.uint8).data for array in self.arrays()]

    def snapshot(self) -> Any:
        """Where it stands, in the quickest form that `restore` takes."""
        return [memory.tobytes() for memory in self._memory]

    def restore(self, snapshot: Any) -> None:
        for memory, before in zip(self._memory, snapshot, strict=True):
            memory[:] = before

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Undo whatever is done to it inside."""
        before = self.snapshot()
        try:
            yield
        finally:
            self.restore(before)


def checked_reading(reading: object, count: int) -> Floats:
    """A tracker's reading as a new array of `count` numbers, or an error."""
    vector = as_numbers(reading, "reading").astype(float)
    if vector.shape != (count,) and (count, vector.ndim) != (1, 0):
        raise InputError(f"reading has shape {vector.shape}, but the model reads ({count},)")
    refuse_infinite(vector, "reading")
    return vector.reshape(count)


class Method(ABC, Generic[Bound]):
    """A way of filtering one bound model. A subclass is made known by a line in `methods/registry.py`."""

    name: str
    stochastic = False  # its evidence is an estimate, which jumps a little as the model changes
    adapts = False  # it learns the noise from its innovations, so those cannot show it to be wrong
    parallel = True  # its series may go to several threads
    context = 0  # for a lag, if its state has no `as_start`: the earlier rows that its smoother is to learn from
    gate_refusal: ClassVar[str | None] = None  # the error's text, if it takes no gate
    track_type: ClassVar[type | None] = None  # a subclass of `Track` that shows more of the estimates

    def __init__(self, model: Bound, options: Options) -> None:
        self.model, self.options = model, options
        self.row_cost = max(model.sizes[:2]) ** 3  # roughly, in multiplications

    @abstractmethod
    def start(self, gate: float | None, run: Run | None = None) -> State[Bound]:
        """A state for one thread of a run, or for a tracker."""

    def simulate(self, log: Log, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """States and readings for the blank rows of one series."""
        raise InputError("this model cannot be simulated")

    def reserve(self, log: Log, out: Outputs) -> None:
        """Give the outputs of a run that keeps its rows their `ends`, by default normal ones, and any `extra`."""
        out.ends = Gaussians.zeros(log.series_count, self.model.sizes.states)

    def filter(self, run: Run) -> None:
        run.in_pieces(lambda span: run.sweep(self.start(run.gate, run).forward, span), self.parallel)

    def smooth(self, run: Run) -> None:
        def job(span: Span) -> None:
            state = self.start(run.gate, run)
            run.sweep(state.forward, span, share=0.5)
            run.sweep(state.backward, span, backwards=True, share=0.5)

        run.in_pieces(job, self.parallel)

    def prepare(self, log: Log, gate: float | None = None, out: Outputs | None = None) -> Run:
        """A run of this method. Without `out`, it keeps only each series' totals."""
        self.check_gate(gate)
        out = out or Outputs.blank(self.model.sizes, 0, log.series_count)
        origins = time_origins(log, out.start_times) if self.model.of_functions else NO_FLOATS
        return Run(log, self.model.sizes, gate, out, self.row_cost, origins)

    def check_gate(self, gate: float | None) -> None:
        if gate is not None and self.gate_refusal:
            raise InputError(self.gate_refusal)

    def totals(self, log: Log, gate: float | None = None) -> Floats:
        """In constant memory, for each series: the log evidence, the squared innovations' sum, and their number."""
        run = self.prepare(log, gate)
        self.filter(run)
        return run.out.results.totals

    def estimate(self, log: Log, gate: float | None, smooth: bool, after: Estimates | None = None) -> Estimates:
        """Every row's belief. A forecast is a run over blank rows that comes `after` another's ends."""
        sizes, sensors = self.model.shown_sizes, self.model.sensors
        out = Outputs.blank(sizes, len(log), log.series_count, smooth and bool(sensors and any(sensors.df)))
        out.smooths, out.starts, out.start_times = smooth, after and after.ends, after and after.end_times
        run = self.prepare(log, gate, out)
        self.reserve(log, out)
        (self.smooth if smooth else self.filter)(run)
        totals, means, covs, innovations, verdicts, _ = out.results
        self.confine(means, covs)
        rows: dict[str, Any] = {"mean": means, "cov": covs, "innovations": innovations, "verdicts": verdicts}
        times = run.origins + elapsed_at(log, log.lasts) if self.model.of_functions else None
        return Estimates(rows | out.extra, float(totals[:, 0].sum()), out.ends, times)

    def confine(self, means: Floats, covs: Floats) -> None:
        """Bring the moments of some rows within any bounds, in place."""
        if self.model.state_space.bounds:
            self.model.state_space.bounds.truncate(means, covs)

    def smooth_latest(self, log: Log, after: Estimates | None) -> Estimates:
        """The smoother's estimates for a tracker's latest rows, where no gate has to be reviewed."""
        return self.estimate(log, None, smooth=True, after=after)

    def moments(self, beliefs: Beliefs, number: int) -> tuple[Floats, Floats]:
        """The mean and the covariance at one row."""
        return beliefs["mean"][number], beliefs["cov"][number]

    def sensed(self, beliefs: Beliefs, conditions: Conditions) -> Sensed:
        """For a method whose beliefs are normal, what the sensors would read of them."""
        return self.model.sensed(beliefs["mean"], beliefs["cov"], conditions)

    def signal(self, beliefs: Beliefs, conditions: Conditions) -> tuple[Floats, Floats]:
        """The mean and the variance (rows, measures) of what the sensors would read without their noise."""
        return self.sensed(beliefs, conditions)[:2]

    def predictive(self, beliefs: Beliefs, conditions: Conditions) -> Marginals:
        """The belief about a new reading at each row."""
        freedoms = self.model.sensors.df if self.model.sensors else (0.0,)
        return normal_plus_student(*self.sensed(beliefs, conditions), np.array([df or math.inf for df in freedoms]))

    def details(self, log: Log, found: Estimates, smooth: bool, after: Estimates | None) -> Beliefs:
        """What `signal` and `predictive` need beyond the rows that a run has `found`, even at the cost of another."""
        return {}

    def column(self, index: int, name: str, innovations: Floats, verdicts: np.ndarray) -> InnovationColumn:
        """A measured column's record, to be judged."""
        sensors = self.model.sensors
        freedom = sensors.first.count(sensors.first[index]) if sensors else 1
        return InnovationColumn(name, innovations, verdicts & REJECTED > 0, verdicts & RESTARTED > 0, freedom=freedom)
