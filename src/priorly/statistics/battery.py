"""Tests that a series is independent and alike, each on smooth scores of its ranks.

The first score measures location, the second spread, and the rest shape. Each is tested for change over time at several
scales, and together they are tested for a link between one value and later ones.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorly.statistics.grades import contrasts, grade
from priorly.statistics.shuffling import best_scale, one_of_several, shuffled_pvalues

Floats = NDArray[np.float64]

KINDS = "location", "spread", "shape", "dependence"
_SCORES = slice(0, 1), slice(1, 2), slice(2, 6)  # those of the first three kinds
_SHARES = 0.3, 0.2, 0.15, 0.35  # of the chance of a false alarm
_SHUFFLED = 200  # a shorter series is judged against its own shuffles
GRADES, _PERIODS, _SCALES = 32, 128, (1, 4, 16, 64)
_NEAR = 12  # lags


def judge_series(cells: NDArray[np.uint8], rng: np.random.Generator) -> Floats:
    """For a graded series, a p-value for each of `KINDS`, so corrected that the least is the p-value of them all."""
    if not cells.any():
        return np.ones(len(KINDS))
    battery = _Battery(cells)
    own = battery.pvalues(cells[None])
    if len(cells) >= _SHUFFLED:
        return one_of_several(own[0], _SHARES)

    def draw(count: int) -> Floats:
        return -np.log(battery.pvalues(rng.permuted(np.tile(cells, (count, 1)), axis=1)))

    return shuffled_pvalues(-np.log(own[0]), draw, 8 * len(cells))


def graded(values: NDArray[Any]) -> NDArray[np.uint8]:
    return grade(values, GRADES)


class _Battery:
    def __init__(self, cells: NDArray[np.uint8]) -> None:
        self.count = count = len(cells)
        shares = np.bincount(cells) / count
        scores = contrasts(shares, _SCORES[-1].stop).T
        self.kurtosis, self.scores = scores**4 @ shares, np.ascontiguousarray(scores, np.float32)
        edges = np.arange(min(count, _PERIODS) + 1) * count // min(count, _PERIODS)
        self.starts = edges[:-1]
        # A scale is left out once a few rare values that happen to be close could fill one of its waves.
        self.scales = [
            np.array([each for each in _SCALES if each == 1 or 3 * each * self.kurtosis[kind].max(initial=1) <= count])
            for kind in _SCORES
        ]
        self.waves = contrasts(np.diff(edges) / count, max(each[-1] for each in self.scales))

    def pvalues(self, cells: NDArray[np.uint8]) -> Floats:
        """For series (draws, count), each kind's own p-value by its large-sample law."""
        scored = self.scores.take(cells, axis=1)
        sums = np.add.reduceat(scored, self.starts, axis=2)
        squares = np.cumsum((sums @ self.waves) ** 2, axis=2) * ((self.count - 1) / self.count**2)
        found = np.ones((len(cells), len(KINDS)))
        for k, (kind, scales) in enumerate(zip(_SCORES, self.scales, strict=True)):
            if len(own := squares[kind]):
                found[:, k] = best_scale(own.sum(axis=0)[:, scales - 1], len(own) * scales)
        if self.count > 3:
            pvalues, weights = zip(*self._serial(scored), strict=True)
            found[:, -1] = one_of_several(np.array(pvalues).T, np.divide(weights, sum(weights))).min(axis=1)
        return found

    def _serial(self, scored: NDArray[np.float32]) -> list[tuple[Floats, int]]:
        """Tests of dependence, with their weights: straight at any lag, curved at the first two, clustered, cyclic."""
        from scipy import fft
        from scipy.special import chdtrc

        count, lags = self.count, max(1, self.count // 4)
        spectra = fft.rfft(scored[:2], length := fft.next_fast_len(count + lags, real=True))
        power = spectra.real**2 + spectra.imag**2
        products = fft.irfft(power[0], length)[:, 1 : lags + 1]
        pairs = count - np.arange(1, lags + 1)
        sizes = np.abs(products + pairs / (count - 1)) / np.sqrt(pairs)
        tests = [
            (one_of_several(chdtrc(1, self._tamed(part.max(axis=1), 0, 0)), 1 / part.shape[1]), weight)
            for part, weight in zip(np.split(sizes, [1, _NEAR], axis=1), (8, 2, 1), strict=True)
            if part.size
        ]
        if count >= 30:
            tests += [(one_of_several(np.exp(-each.max(axis=1).astype(float) / count), 1 / count), 1) for each in power]
        if (used := min(len(scored), 4 if count >= 50 else 2)) > 1:
            series, scores = scored[:used].swapaxes(0, 1), np.arange(used)
            for lag, weight in (1, 3), (2, 1):
                crossed = series[:, :, :-lag] @ series[:, :, lag:].swapaxes(1, 2) + np.eye(used)
                squares = self._tamed(np.abs(crossed) / math.sqrt(count - lag), scores[:, None], scores)
                tests.append((chdtrc(used**2, squares.sum(axis=(1, 2))), weight))
            near = range(1, min(lags, 5) + 1)
            clustered = sum(np.vecdot(scored[1, :, :-lag], scored[1, :, lag:]).astype(float) + 1 for lag in near)
            tests.append((chdtrc(1, self._tamed(np.abs(clustered) / math.sqrt(len(near) * count), 1, 1)), 2))
        return tests

    def _tamed(self, sizes: Floats, first: Any, second: Any) -> Floats:
        """The squares of standardised sums of products of two scores, shrunk to those of normals with the same tails.

        Where rare values carry the scores, a sum is a Poisson count of coincidences. This is its deviance (Bennett).
        """
        excess = np.maximum(self.kurtosis - 2, 0.01)
        rate = self.count / (excess[first] * excess[second])
        ratio = sizes / np.sqrt(rate)
        return 2 * rate * np.maximum((1 + ratio) * np.log1p(ratio) - ratio, 0)
