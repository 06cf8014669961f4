"""What tracks and trackers need to know of the model behind them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from priorly.errors import InputError
from priorly.filters.system import System
from priorly.frames.arrays import Floats
from priorly.frames.intake import Needs


@dataclass(frozen=True)
class Structure:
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

    def require_constant(self, verb: str) -> None:
        """Raise if the model is only defined for the rows of one log."""
        if self.steps:
            raise InputError(f"{', '.join(self.steps)} varies by step, so the model has no {verb}")
