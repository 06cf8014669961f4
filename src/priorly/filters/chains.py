"""Markov chains over finitely many alternatives: their checked matrices, paths and tracks."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from priorly.aliases import Floats, Indices
from priorly.beliefs.table import Table
from priorly.errors import InputError, unknown
from priorly.filters.track import Track
from priorly.frames.arrays import finite_array, frozen
from priorly.frames.logs import Log

_ROUNDING = 5e-4  # chances that were printed to four places may sum this far from 1


def distributions(values: Any, name: str, shape: tuple[int | None, ...]) -> Floats:
    """A vector of probabilities, or a matrix with such rows. None in `shape` is any length."""
    array = finite_array(values, name)
    fits = array.ndim == len(shape) and all(size in (None, own) for size, own in zip(shape, array.shape, strict=True))
    if not fits or array.size == 0:
        raise InputError(f"{name} has shape {array.shape}, but must have {str(shape).replace('None', 'any')}")
    if (array < 0).any():
        where = np.argwhere(array < 0)[0].tolist()
        raise InputError(f"{name}{where} is {array[tuple(where)]:g}; a probability cannot be negative")
    sums = array.sum(axis=-1, keepdims=True)
    for row in np.flatnonzero(np.abs(sums - 1) > _ROUNDING):
        turned = array.ndim == 2 and np.allclose(array.sum(axis=0), 1, atol=_ROUNDING)
        hint = "; its columns do, so transpose it" * turned
        raise InputError(f"{name}{f'[{row}]' * (array.ndim == 2)} sums to {sums.flat[row]:g}, not to 1{hint}")
    return frozen(array / sums)


def by_name(chances: Table | Mapping[Any, Any], names: Sequence[Any], kind: str) -> list[float]:
    """A table's probabilities in the order of `names`."""
    table = chances if isinstance(chances, Table) else Table(chances)
    for outcome in dict(table.possible()).keys() - names:
        raise unknown(kind, outcome, names)
    return [float(table[name]) for name in names]


def draw_path(start: Floats, transition: Floats, log: Log, rng: np.random.Generator) -> Indices:
    """The alternative in force at each position of a log of one series."""
    sums = np.vstack([transition, start]).cumsum(axis=1)
    limits, steps = (sums / sums[:, -1:]).tolist(), np.append(0, np.cumsum(log.intervals()[:-1] > 0))
    draws = rng.random(steps[-1] + 1).tolist()
    path = accumulate(draws, lambda now, draw: bisect_right(limits[now], draw), initial=len(start))
    return np.fromiter(path, np.int64)[1:][steps]


def chance_columns(labels: Sequence[str], chances: Floats) -> list[tuple[str, Any]]:
    return [(f"p_{label}", column) for label, column in zip(labels, chances.T, strict=True)]


def chance_lines(labels: Sequence[str], chances: Floats) -> list[tuple[str, str]]:
    return [(label, f"{chance:.3f}") for label, chance in zip(labels, chances, strict=True)]


class ChanceTrack(Track):
    """A track that also has the probability of each of its `alternatives`."""

    @cached_property
    def probabilities(self) -> Floats:
        """(steps, alternatives)."""
        return self.shaped("probabilities")

    def columns(self) -> list[tuple[str, Any]]:
        return [*super().columns(), *chance_columns(self.alternatives, self.by_row(self.probabilities))]

    def fields_at(self, number: int) -> dict[str, Any]:
        chances = dict(zip(self.alternatives, self.by_row(self.probabilities)[number], strict=True))
        return {**(super().fields_at(number) if self.names else {}), "probabilities": chances}

    def described_at(self, number: int) -> list[tuple[str, str]]:
        lines = chance_lines(self.alternatives, self.by_row(self.probabilities)[number])
        return [*(super().described_at(number) if self.names else ()), *((f"P({name})", text) for name, text in lines)]
