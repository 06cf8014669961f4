"""The track of a `StateSpaceModel`, which knows its angles."""

import math
from collections.abc import Iterator

import numpy as np

from priorly.aliases import Floats, Indices
from priorly.checks.innovations import jumps_by_turns
from priorly.filters.nonlinear.wiring import WiredEngine
from priorly.filters.track import Track


class WiredTrack(Track):
    engine: WiredEngine

    def _judge_column(self, column: int, innovations: Floats, series: Indices | None) -> Iterator[str]:
        name, readings = self.measures[column], self.log.readings.column(column)
        taken, angle = ~np.isnan(innovations), self.engine.wiring.column_angles[column]
        largest = np.fmax.reduce(np.abs(readings))
        # Radians that were never wrapped can be as large, but those fit the model.
        if angle and math.tau + 1 < largest <= 361 and not (taken.any() and 0.8 < innovations[taken].std() < 1.25):
            yield f"{name} reaches {largest:.4g}, which looks like degrees. Angles are in radians: use numpy.radians."
        elif not angle and taken.any() and jumps_by_turns(innovations[taken], readings[taken]):
            yield f"{name} jumps by about 2π, as a wrapped angle does. Name it and its state in the model's angles."
        elif self._normal_innovations(column):
            yield from super()._judge_column(column, innovations, series)

    def _normal_innovations(self, column: int) -> bool:
        return True
