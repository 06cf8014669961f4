"""What the kernels are told of one measured column. Each class is both a Python value and the layout of a record."""

import math
from dataclasses import dataclass

FOR_EVER = 1e8  # steps: the memory of a part that never returns, which makes it a random walk
USUAL_STEPS = 3.0  # between two readings, beyond which there is a gap


@dataclass
class Learned:
    """The usual sizes of the model's parts, in the log's own units."""

    step: float = 1.0  # the time from one reading to the next
    noise_sd: float = 1.0  # of the jitter
    widening: float = 1.0  # on the band's variance, where the readings hold more jitter than the likelihood sees
    process_sd: float = 1.0  # of the velocity's wander, per root of time
    mean_process_sd: float = 1.0  # the same as a root mean square, which manoeuvres raise
    wander_sd: float = 0.0  # of the rough part's changes, per root of time
    memory: float = 1.0  # the time in which the rough part returns to 0
    removed: float = 0.0  # the share of the rough part that is taken for error, and out of the estimate
    doubted: float = 0.0  # the share of the doubt about it that counts in the band
    unseen_sd: float = 0.0  # of error too slow to see
    glitch_chance: float = 1 / 400  # that a reading starts a burst of glitches or follows a jump
    jump_share: float = 0.1  # of those, the jumps
    burst_persistence: float = 1 / 3  # the chance that a glitch is followed by another

    @property
    def jitter_sd(self) -> float:
        """The jitter that the band allows for."""
        return self.noise_sd * math.sqrt(self.widening)

    @property
    def walks(self) -> bool:
        """Whether the rough part is a random walk."""
        return self.memory > FOR_EVER / 2 * self.step


@dataclass
class Recording:
    """How the column was written down. A 0 stands for a habit that the log does not have."""

    resolution: float = 0.0  # the step to which it is rounded
    hold: float = 1.0  # a value may stand for this many rows before it counts as a new reading
    tolerance: float = 0.0  # by which a repeat may differ
    turn: float = 0.0  # at which an angle wraps
    lowest: float = 0.0  # where its range starts
    tick: float = 0.0  # the step of a clock so coarse that several rows share a stamp
    spacing: float = 0.0  # the time between those rows


@dataclass
class Stated:
    """What is known of the column's whole error."""

    accuracy: float = 0.0  # one sd for all its readings, or 0
    factor: float = 0.0  # on each row's own accuracy, or 0 if that is not of this column
    assumed_sd: float = 0.0  # of error that persists, where no accuracy is stated


class Axis:
    learned: Learned
    recording: Recording
    stated: Stated
