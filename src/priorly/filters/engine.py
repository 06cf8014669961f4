"""All that the verbs ask of a kind of model. A new kind supplies a `Model`, an `Engine` and a `Tracker`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorly.aliases import Floats
from priorly.frames.logs import Log

if TYPE_CHECKING:
    from priorly.filters.track import Track
    from priorly.filters.tracker import Tracker


class Estimates(NamedTuple):
    """What a run over a log found."""

    # Arrays by the input's row numbers. A plain track reads "mean", "cov", "innovations" and "rejected".
    rows: Mapping[str, NDArray[Any]]
    log_evidence: float
    ends: Any  # each series' last filtered belief, in whatever form its engine takes back as `starts`


class Engine(ABC):
    """A model with its method chosen, ready to run."""

    method: str
    continuous: bool  # how far the state moves depends on the time between rows
    step = 1.0  # the time between rows that have no times

    @property
    def track_type(self) -> "type[Track]":
        """A subclass can show more of `Estimates.rows`, or beliefs that are not normal."""
        from priorly.filters.track import Track

        return Track

    @abstractmethod
    def state_names(self, measures: tuple[str, ...] | None) -> tuple[str, ...]:
        """What to call the states, given the measured columns' names if they have any."""

    @abstractmethod
    def estimate(self, log: Log, gate: float | None, smooth: bool, starts: Any = None) -> Estimates:
        """Every row's belief. A forecast is a run over blank rows that `starts` from an earlier run's `ends`."""

    @abstractmethod
    def evidence(self, log: Log, gate: float | None) -> float:
        """The log density of all the readings, in constant memory."""

    @abstractmethod
    def simulate(self, log: Log, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        """States and readings for the blank rows of one series."""

    @abstractmethod
    def tracker(self, initial: Any, gate: float | None, measures: Any) -> "Tracker": ...

    def angles(self) -> list[bool] | bool:
        """For pictures: which states wrap at ±π."""
        return False

    def linear_sensors(self) -> Floats | None:
        """For pictures: a matrix (measures, states) with what each reading sees, and NaN rows where that varies."""
        return None
