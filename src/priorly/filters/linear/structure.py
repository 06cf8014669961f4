"""Linear Gaussian models as the verbs see them: the Kalman filter solves them exactly."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.filters.engine import Engine, Estimates
from priorly.filters.gates import Sensors
from priorly.filters.linear import kalman
from priorly.filters.linear.system import System
from priorly.filters.linear.tracker import KalmanTracker
from priorly.filters.model import Model, only_method
from priorly.frames.intake import Needs, read_log
from priorly.frames.logs import Log


@dataclass(frozen=True)
class Structure(Engine):
    """A linear Gaussian model, checked and ready to run."""

    system: System
    needs: Needs
    continuous: bool
    dynamics: Floats  # the drift if it is continuous, or else the transition
    control: Floats
    observation: Floats
    noise_cov: Floats
    exact: bool  # some reading may be free of noise
    name_states: Callable[[tuple[str, ...] | None], tuple[str, ...]]  # from the measured columns, if they have names
    steps: Mapping[str, int] = field(default_factory=dict)  # the length of each matrix that varies by step
    method = "kalman"

    def require_constant(self, verb: str) -> None:
        """Raise if the model is only defined for the rows of one log."""
        if self.steps:
            raise InputError(f"{', '.join(self.steps)} varies by step, so the model has no {verb}")

    def state_names(self, measures: tuple[str, ...] | None) -> tuple[str, ...]:
        return self.name_states(measures)

    def estimate(self, log: Log, gate: float | None, smooth: bool, starts: Any = None) -> Estimates:
        if starts is None:
            return kalman.estimate(self.system, log, gate, smooth)
        self.require_constant("forecast")
        return kalman.estimate(self.system.starting_from(starts), log, gate, smooth)

    @property
    def sensors(self) -> Sensors:
        return self.system.sensors

    def with_fix(self) -> "Structure":
        return replace(self, system=replace(self.system, sensors=self.system.sensors.with_fix()))

    def evidence(self, log: Log, gate: float | None) -> float:
        return float(kalman.evidence(self.system, log, gate)[:, 0].sum())

    def simulate(self, log: Log, rng: np.random.Generator) -> tuple[Floats, Floats]:
        return kalman.simulate(self.system, log, rng)

    def tracker(self, initial: Any, gate: float | None, measures: Any) -> KalmanTracker:
        self.require_constant("tracker")
        return KalmanTracker(self, initial, gate, measures)

    def meaning(self) -> dict[str, Any]:
        """The matrices that give the state its meaning, as a saved tracker has them."""
        return {name: getattr(self, name).tolist() for name in ("dynamics", "control", "observation")}

    def linear_sensors(self) -> Floats | None:
        return self.observation if self.observation.ndim == 2 else None


class GaussianModel(Model):
    """A model that the Kalman filter solves exactly."""

    @property
    @abstractmethod
    def structure(self) -> Structure:
        """The model's matrices and names."""

    @property
    def divisible(self) -> bool:  # type: ignore[override]
        return not self.structure.steps

    @property
    def takes_rates(self) -> bool:  # type: ignore[override]
        return self.structure.continuous

    @property
    def control_width(self) -> int:  # type: ignore[override]
        return self.structure.needs.inputs

    def engine(self, log: Log | None, **options: Any) -> Structure:
        only_method("kalman", options)
        return self.structure

    def read(self, data: Any, time: Any = None, measures: Any = None, inputs: Any = None, by: Any = None) -> Log:
        log = read_log(data, self.structure.needs, time, measures, inputs, by)
        for name, steps in self.structure.steps.items():
            if steps != log.labels.shape[-1]:
                raise InputError(
                    f"{name} has a matrix for each of {steps} steps, but the data has {log.labels.shape[-1]} rows"
                )
        return log

    def blank_rows(self, steps: int, time: Any, inputs: Any) -> Log:
        if self.structure.needs.accuracy:
            raise InputError("noise_sd names a column, but a simulation has no table; give the model a number")
        return self.read(np.broadcast_to(np.nan, (steps, self.structure.needs.measures)), time, inputs=inputs)

    def columns(self) -> tuple[str, ...]:
        return tuple(sd for sd in self.structure.needs.accuracy if isinstance(sd, str))
