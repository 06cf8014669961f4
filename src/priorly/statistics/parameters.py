"""Free parameters, and the unbounded coordinates that a search moves them by."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any, Literal, Self

import numpy as np


@dataclass(frozen=True)
class Parameter:
    """A value to fit, with a start for each of its entries.

    Its form is a vector, a symmetric matrix whose entries are its upper triangle, or one number for each of a model's
    axes, which the axes share if the data allow it.
    """

    starts: tuple[float, ...]
    low: float = -math.inf
    high: float = math.inf
    squared: bool = False  # the likelihood depends on its square alone, as on a standard deviation
    scales: tuple[float, ...] = ()  # a sensible step for each entry, where its start's own size is not one
    form: Literal["axes", "vector", "symmetric"] = "axes"

    @classmethod
    def spread(cls, starts: Sequence[float]) -> Self:
        return cls(tuple(map(float, starts)), low=0.0, squared=True)

    def shared(self) -> Self:
        """This parameter with one value for all axes."""
        return replace(self, starts=(math.hypot(*self.starts) / math.sqrt(len(self.starts)),))

    @property
    def _side(self) -> int:
        return math.isqrt(2 * len(self.starts))

    def arranged(self, entries: Sequence[Any]) -> Any:
        """The parameter's value, from its entries."""
        if self.form == "axes":
            return entries[0] if len(entries) == 1 else list(entries)
        if self.form == "vector":
            return np.array(entries)
        matrix, upper = np.empty((self._side, self._side)), np.triu_indices(self._side)
        matrix[upper] = matrix.T[upper] = entries
        return matrix

    def labels(self, name: str) -> list[str]:
        """What to call each entry."""
        if self.form == "symmetric":
            return [f"{name}[{i},{j}]" for i, j in combinations_with_replacement(range(self._side), 2)]
        plain = self.form == "axes" and len(self.starts) == 1
        return [name] if plain else [f"{name}[{i}]" for i in range(len(self.starts))]


Parameters = Mapping[str, Parameter]


def named(parameters: Parameters, entries: Sequence[Any]) -> dict[str, Any]:
    """Each parameter's value, from the entries of all of them in order."""
    found, at = {}, 0
    for name, parameter in parameters.items():
        found[name] = parameter.arranged(entries[at : (at := at + len(parameter.starts))])
    return found


def labels(parameters: Parameters) -> list[str]:
    return [label for name, parameter in parameters.items() for label in parameter.labels(name)]


def starts(parameters: Parameters) -> list[float]:
    return [start for parameter in parameters.values() for start in parameter.starts]


def limits(parameters: Parameters) -> list[tuple[float, float]]:
    """The bounds of each entry."""
    return [(parameter.low, parameter.high) for parameter in parameters.values() for _ in parameter.starts]


class Coordinate:
    """A smooth map from the real line onto a parameter's range, in which a step of 1 is a sensible step in any unit.

    It is logarithmic far from a bound, and folds at the bound. An estimate on the bound is then an ordinary peak, which
    Newton's method reaches as quickly as any other.
    """

    def __init__(self, parameter: Parameter, entry: int, start: float) -> None:
        self.low, self.high, self.start = parameter.low, parameter.high, start
        self._edge = self.low if math.isfinite(self.low) else self.high
        self._scale = parameter.scales[entry] if parameter.scales else abs(start) or 1.0
        self._plain = parameter.squared and self._edge == 0
        self.origin = 1.5 if math.isfinite(self._edge) else 0.0  # where the start lies

    def at(self, position: float) -> tuple[float, float, float]:
        """The value at a position, and its first and second derivatives."""
        sinh, cosh, edge, width = math.sinh(position), math.cosh(position), self._edge, self.high - self.low
        if math.isinf(edge):
            return self.start + self._scale * sinh, self._scale * cosh, self._scale * sinh
        reach, pace, gap = sinh / math.sinh(self.origin), cosh / math.sinh(self.origin), self.start - edge
        if math.isfinite(width):
            first = math.asin(math.sqrt(gap / width))
            angle, turn = first * reach, first * pace
            bend = width * (2 * math.cos(2 * angle) * turn**2 + math.sin(2 * angle) * angle)
            return min(edge + width * math.sin(angle) ** 2, self.high), width * math.sin(2 * angle) * turn, bend
        if self._plain:
            return gap * abs(reach), math.copysign(gap * pace, reach), gap * abs(reach)
        return edge + gap * reach * reach, 2 * gap * reach * pace, 2 * gap * (pace * pace + reach * reach)
