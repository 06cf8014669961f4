"""Free parameters, and the unbounded coordinates that a search moves them by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Parameter:
    """A value to fit. Several starts mean one value for each axis, which the axes share if the data allow it."""

    starts: tuple[float, ...]
    low: float = -math.inf
    high: float = math.inf
    squared: bool = False  # the likelihood depends on its square alone, as on a standard deviation

    @classmethod
    def spread(cls, starts: Sequence[float]) -> Self:
        return cls(tuple(map(float, starts)), low=0.0, squared=True)

    def shared(self) -> Self:
        """This parameter with one value for all axes."""
        return replace(self, starts=(math.hypot(*self.starts) / math.sqrt(len(self.starts)),))


@dataclass(frozen=True)
class Coordinate:
    """A smooth map from the real line onto a parameter's range, in which a step of 1 is a sensible step in any unit.

    It is logarithmic far from a bound, and folds at the bound. An estimate on the bound is then an ordinary peak, which
    Newton's method reaches as quickly as any other.
    """

    parameter: Parameter
    start: float

    @property
    def _edge(self) -> float:
        low, high = self.parameter.low, self.parameter.high
        return low if math.isfinite(low) else high if math.isfinite(high) else math.nan

    @property
    def _both(self) -> bool:
        return math.isfinite(self.parameter.high - self.parameter.low)

    @property
    def origin(self) -> float:
        """Where the start lies."""
        return 0.0 if math.isnan(self._edge) else 1.5

    def value(self, position: float) -> float:
        edge, parameter = self._edge, self.parameter
        if math.isnan(edge):
            return self.start + (abs(self.start) or 1.0) * math.sinh(position)
        reach = (abs(math.sinh(position)) / math.sinh(self.origin)) ** (1 if parameter.squared and edge == 0 else 2)
        if not self._both:
            return edge + (self.start - edge) * reach
        width = parameter.high - parameter.low
        angle = math.asin(math.sqrt((self.start - edge) / width)) * math.sqrt(reach)
        return min(edge + width * math.sin(angle) ** 2, parameter.high)

    def slope(self, position: float) -> float:
        return (self.value(position + 1e-5) - self.value(position - 1e-5)) / 2e-5
