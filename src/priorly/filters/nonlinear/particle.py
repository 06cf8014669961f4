"""The particle filter, for any beliefs: its runs over a log, its track and its tracker."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorly import tasks
from priorly.aliases import Floats, Seed
from priorly.beliefs.belief import Belief
from priorly.beliefs.foreign import as_belief
from priorly.beliefs.samples import Samples, draws
from priorly.checks.innovations import Column
from priorly.errors import InputError
from priorly.filters.engine import Estimates
from priorly.filters.nonlinear.backward import Smoother
from priorly.filters.nonlinear.cloud import COLLAPSED, Cloud
from priorly.filters.nonlinear.feed import Feed
from priorly.filters.nonlinear.forms import nearest_turn
from priorly.filters.nonlinear.track import WiredTrack
from priorly.filters.nonlinear.wiring import WiredEngine, Wiring
from priorly.filters.saved import logs_to_save, restored_logs
from priorly.filters.track import Track
from priorly.filters.tracker import Tracker
from priorly.frames.arrays import finite_array, frozen, generator, number, probability, whole_number
from priorly.frames.logs import Log
from priorly.frames.times import Instant
from priorly.summary import counted

PARTICLES, MOST_NUMBERS = 10_000, 10**8  # by default, and times the states at most
STORED_NUMBERS, MOST_STORED, FEWEST_STORED = 1 << 23, 4096, 8  # in all of a track's clouds, and particles in each
_FEWEST_IN_A_TAIL = 2


class Particles(WiredEngine):
    """Without an `rng` the draws are those of seed 0."""

    def __init__(self, wiring: Wiring, count: int | None, rng: Seed) -> None:
        super().__init__(wiring, "particle")
        self.asked = count is not None
        self.count = whole_number(PARTICLES if count is None else count, "particles", 2, MOST_NUMBERS // wiring.states)
        self.key = int(generator(0 if rng is None else rng).integers(2**63))

    @property
    def track_type(self) -> type[Track]:
        return ParticleTrack

    def column(self, index: int, name: str, innovations: Floats, verdicts: NDArray[np.int8]) -> Column:
        laws = self.wiring.laws
        normal = laws[0].plain_noise and next(law for law in laws[:0:-1] if law.first <= index).plain_noise
        return super().column(index, name, innovations, verdicts)._replace(normal=normal)

    def _series(
        self, log: Log, gate: float | None, starts: Floats | None = None, leg: int = 0
    ) -> Iterator[tuple[int, Cloud]]:
        """Each series, with the cloud at its start. Each `leg` of a run and its forecasts has draws of its own."""
        _refuse(gate)
        cloud = Cloud(self.wiring, self.count, self.key)
        keys = np.random.default_rng([self.key, leg]).integers(2**63, size=log.series_count).tolist()
        for series in range(log.series_count):
            cloud.key = self.key if series == 0 and starts is None else keys[series]
            if starts is None:
                cloud.begin(self.wiring.model.initial)
            else:
                cloud.place(starts[series][:, np.arange(self.count) % starts.shape[2]], 0.0, 0.0, 0)
            yield series, cloud

    def evidence(self, log: Log, gate: float | None) -> float:
        found, shared = 0.0, self.wiring.rows(log)
        with tasks.crew() as spread:
            for series, cloud in self._series(log, gate):
                for _ in cloud.steps(shared, log.bounds[series], log.bounds[series + 1], spread):
                    tasks.advance(1)
                found += cloud.now.log_evidence
        return found

    def estimate(self, log: Log, gate: float | None, smooth: bool, starts: Any = None) -> Estimates:
        clouds, times, leg = starts or (None, None, 0)
        rows, shared, found = self._blank_rows(log), self.wiring.rows(log, times), 0.0
        ends = np.empty((log.series_count, self.wiring.states, self._stored(log.series_count, self.count)))
        with tasks.crew() as spread:
            for series, cloud in self._series(log, gate, clouds, leg):
                start, stop = log.bounds[series : series + 2].tolist()
                smoother = Smoother(cloud, start, stop) if smooth else None
                for row in cloud.steps(shared, start, stop, spread, rows["innovations"]):
                    rows["effective_size"][row] = cloud.now.size
                    if smoother:
                        smoother.note()
                    else:
                        rows["mean"][row], rows["cov"][row] = cloud.now.mean, cloud.now.cov
                        rows["cloud"][row] = cloud.values.take(cloud.chosen(rows["cloud"].shape[2]), axis=1)
                    tasks.advance(not smooth)
                found, ends[series] = found + cloud.now.log_evidence, cloud.values[:, cloud.chosen(ends.shape[2])]
                if smoother:
                    smoother.run(shared, rows, spread)
        return Estimates(rows, found, (ends, shared.end_times(), leg + 1))

    def _stored(self, clouds: int, most: int) -> int:
        """How many particles to keep of each of so many clouds."""
        return min(self.count, most, max(FEWEST_STORED, STORED_NUMBERS // (clouds * self.wiring.states)))

    def _blank_rows(self, log: Log) -> dict[str, NDArray[Any]]:
        rows, states = len(log), self.wiring.states
        return {
            "mean": np.empty((rows, states)),
            "cov": np.empty((rows, states, states)),
            "innovations": np.full((rows, self.wiring.count), math.nan),
            "verdicts": np.zeros((rows, self.wiring.count), np.int8),
            "cloud": np.empty((rows, states, self._stored(rows, MOST_STORED))),
            "effective_size": np.empty(rows),
            "shortened": np.zeros(rows, bool),
        }

    def tracker(self, initial: Any, gate: float | None, measures: Any) -> "ParticleTracker":
        _refuse(gate)
        return ParticleTracker(self, initial)


def _refuse(gate: float | None) -> None:
    if gate is not None:
        raise InputError("the particle method takes no gate; give the sensor heavy tails instead, as StudentT has")


def _as_belief(values: Floats, weights: Floats | None, names: tuple[str, ...] | None) -> Samples:
    """Of an array (variables, particles). Whole numbers are outcomes themselves, and others stand for a density."""
    points = np.array(values[0] if len(values) == 1 else values.T)
    return Samples(points, weights, names) if (points == np.rint(points)).all() else draws(points, weights, names)


class ParticleTrack(WiredTrack):
    """Its moments are those of all the particles, and `track[k]` is a thinned cloud of them."""

    engine: Particles

    @cached_property
    def effective_size(self) -> Floats:
        """(steps,): how many equally weighted particles the filter's were worth after each row."""
        return self.shaped("effective_size")

    def belief_at(self, number: int) -> Belief:
        return _as_belief(self.estimates.rows["cloud"][number], None, self.names)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Between quantiles of each row's cloud, or from its moments where too few particles were kept for that."""
        tail, clouds = (1 - probability(level, "level")) / 2, self.shaped("cloud")
        if clouds.shape[-1] * tail < _FEWEST_IN_A_TAIL:
            return super().interval(level)
        centres, angles = self.mean[..., None], np.array(self.engine.angles())[:, None]
        low, high = np.quantile(np.where(angles, nearest_turn(clouds, centres), clouds), [tail, 1 - tail], axis=-1)
        return frozen(low), frozen(high)

    def _judge(self) -> Iterator[str]:
        rows, count = self.estimates.rows, self.engine.count
        if len(few := np.flatnonzero(rows["effective_size"] < min(COLLAPSED, count / 4))):
            yield (
                f"The particles collapsed on {counted(len(few), 'row')}, first on row {few[0]:,}, where all {count:,} "
                f"were worth {rows['effective_size'][few[0]]:.2g}. The estimates there and the evidence are "
                "unreliable. Use more particles, or give the sensor heavier tails if it has glitches."
            )
        elif names := self._thinned_out():
            yield (
                f"The particles have collapsed onto a few values of {names}, so the error bars are too narrow. "
                "Noise in the transition would renew them; a constant is better found by fit."
            )
        if len(cuts := np.flatnonzero(rows["shortened"])):
            yield (
                f"The smoother ran out of distinct particles at {counted(len(cuts), 'row')}, such as row {cuts[0]:,}. "
                "The rows before those miss some of what later readings say, so their error bars are wider than they "
                "need be. Use more particles."
            )
        yield from super()._judge()

    def _thinned_out(self) -> str:
        """The states that resampling has left only copies of, at the end of some series."""
        clouds = np.sort(self.estimates.ends[0], axis=2)
        few = np.count_nonzero(np.diff(clouds, axis=2), axis=2) + 1 < min(COLLAPSED, clouds.shape[2] / 4)
        probes = self.engine.wiring.model.initial.probes()
        continuous = np.count_nonzero(np.diff(np.sort(probes, axis=1), axis=1), axis=1) == probes.shape[1] - 1
        return ", ".join(np.array(self.names)[continuous & (few & (clouds != np.rint(clouds)).any(axis=2)).any(axis=0)])


class ParticleTracker(Tracker):
    """The tracker of a `StateSpaceModel` under the particle method."""

    _engine: Particles

    def __init__(self, engine: Particles, initial: Any) -> None:
        super().__init__(engine, None, engine.wiring.measures, engine.wiring.count)
        self._feed, self._cloud = Feed([engine.wiring]), Cloud(engine.wiring, engine.count, engine.key)
        self._cloud.begin(engine.wiring.model.initial if initial is None else as_belief(initial, "initial"))

    def _take(self, reading: Any, interval: float, time: Instant | None, inputs: dict[str, Any]) -> None:
        self._advance_by(self._feed.row(self._checked(self._vector(reading)).tolist(), interval, time, inputs))

    def _predict(self, interval: float, inputs: dict[str, Any]) -> None:
        self._advance_by(self._feed.blank_row(interval, inputs))

    def _advance_by(self, shared: Floats) -> None:
        self._cloud.wiring = self._feed.wiring
        innovations = np.full(len(self._blank), math.nan)
        self._cloud.take(shared, None, innovations=innovations)
        self._innovations[:] = innovations
        self._feed.commit()

    @property
    def mean(self) -> Floats:
        return self._cloud.now.mean.copy()

    @property
    def cov(self) -> Floats:
        return self._cloud.now.cov.copy()

    @property
    def log_evidence(self) -> float:
        return self._cloud.now.log_evidence

    def _judge_method(self) -> Iterator[str]:
        if (size := self._cloud.now.size) < min(COLLAPSED, self._cloud.count / 4):
            yield (
                f"The particles have collapsed: all {self._cloud.count:,} are worth {size:.2g}, so the estimate is "
                "unreliable. Use more particles, or give the sensor heavier tails if it has glitches."
            )

    def _weights(self) -> Floats:
        return np.exp(self._cloud.now.array[-2, : self._cloud.count] - self._cloud.now.level)

    def _belief(self) -> Belief:
        return _as_belief(self._cloud.values, self._weights(), self.names)

    def _assign(self, belief: Any) -> None:
        self._cloud.begin(as_belief(belief, "belief"), self.log_evidence, self._cloud.now.rows, "belief")

    def expected(self, **inputs: Any) -> Belief:
        cloud, shared = self._cloud, self._feed.row([0.0] * len(self._blank), 0.0, None, inputs)
        rng, readings = np.random.default_rng([cloud.key, cloud.now.rows, 1]), []
        for law in self._feed.wiring.laws[1:]:
            points = np.vstack([cloud.values, rng.standard_normal((law.drawing().inputs - law.states, cloud.count))])
            readings.append(law.drawing()(points, shared))
            if not (sound := np.isfinite(readings[-1]).all(axis=0)).all():
                raise law.failure(points[:, sound.argmin()], shared)
        return _as_belief(np.vstack(readings), self._weights(), self.measures)

    def _mark(self) -> Any:
        return self._cloud.kept(), self._feed.mark()

    def _rewind(self, mark: Any) -> None:
        self._cloud.resume(mark[0])
        self._feed.rewind(mark[1])

    def meaning(self) -> dict[str, Any]:
        return self._feed.meaning()

    def _contents(self) -> dict[str, Any]:
        cloud, now = self._cloud, self._cloud.now
        logs = logs_to_save(now.array[-2, : cloud.count])
        moments = {"mean": now.mean.tolist(), "cov": now.cov.tolist()}
        return {
            **self._feed.contents(),
            "log_evidence": now.log_evidence,
            "belief": {"kind": "particles", "values": cloud.values.tolist(), "log_weights": logs, **moments},
            "random_state": {"key": str(cloud.key), "rows": now.rows},
        }

    def _restore(self, entry: Mapping[str, Any]) -> None:
        belief, random, engine, states = entry["belief"], entry["random_state"], self._engine, len(self.names)
        logs = restored_logs(belief["log_weights"])
        if engine.asked and len(logs) != engine.count:
            raise InputError(f"it has {len(logs):,} particles, not {engine.count:,}")
        number(logs.max(), "log_weights")
        feed, cloud = self._feed.restored(entry), Cloud(engine.wiring, len(logs), int(random["key"]) % 2**63)
        values = finite_array(belief["values"], "values").reshape(states, len(logs))
        cloud.place(
            values, logs, number(entry["log_evidence"], "log_evidence"), whole_number(random["rows"], "rows", 0, 2**53)
        )
        mean, cov = (
            finite_array(belief[name], name).reshape([states] * axes) for name, axes in (("mean", 1), ("cov", 2))
        )
        cloud.now = cloud.now._replace(mean=mean, cov=cov)
        self._feed, self._cloud = feed, cloud
