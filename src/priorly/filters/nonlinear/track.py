"""The track of a `StateSpaceModel`, which knows its angles."""

from priorly.checks.innovations import Column
from priorly.filters.nonlinear.wiring import WiredEngine
from priorly.filters.track import Track


class WiredTrack(Track):
    engine: WiredEngine
    _takes_angles = True

    def _column(self, index: int) -> Column:
        return super()._column(index)._replace(angle=self.engine.wiring.column_angles[index])
