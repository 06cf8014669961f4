"""Ranks, quantile bins, and orthonormal scores on those bins. Neither a wild value nor a unit matters to any."""

import numpy as np
from numpy.typing import NDArray

from priorly.aliases import Floats, Indices

BINS = 32
_BLOCK = 8192


def quantile_bins(values: np.ndarray, most: int = BINS) -> NDArray[np.uint8]:
    """Each value's bin, from 0 upward, among at most `most` bins of about equal size. Tied values share one.

    >>> quantile_bins(np.array([5, 1e9, 2, 2, 7, 6]), 3).tolist()
    [1, 2, 0, 0, 2, 1]
    """
    edges = _lower_edges(np.sort(values), most)[:, None]
    bins = np.empty(len(values), np.uint8)
    for start in range(0, len(values), _BLOCK):  # comparing with every edge is quicker than a search, or an argsort
        passed = values[start : start + _BLOCK] >= edges
        passed.view(np.uint8).sum(axis=0, dtype=np.uint8, out=bins[start : start + _BLOCK])
    return bins


def _lower_edges(ordered: np.ndarray, most: int) -> np.ndarray:
    """The lowest value of each bin but the first."""
    count, bins = len(ordered), min(most, len(ordered))
    quarter_bin = max(1, count // most // 4)
    if (ordered[quarter_bin:] != ordered[:-quarter_bin]).all():  # no run of ties takes much of a bin
        return ordered[np.arange(1, bins) * count // bins]
    # A run of ties counts by its square root, so that a mass of zeros leaves bins for the other values.
    starts = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, [count]])
    weights = np.sqrt(starts[1:] - starts[:-1])
    reached = np.cumsum(weights)
    places = ((reached - weights / 2) * (most / reached[-1])).astype(int)
    return ordered[starts[1:-1][places[1:] != places[:-1]]]


def orthonormal_scores(shares: Floats, count: int) -> Floats:
    """Scores (bins, count) of ever finer detail, with mean 0 and variance 1 and uncorrelated under these shares.

    They are the midrank (Wilcoxon's score), a parabola (Mood's) and then cosines, made orthonormal by a QR
    decomposition. There are at most one fewer than the bins.
    """
    places = (np.arange(len(shares)) + 0.5) / len(shares)
    shapes = np.cos(np.pi * places[:, None] * np.arange(min(count + 1, len(shares))))
    shapes[:, 1:2] = (np.cumsum(shares) - shares / 2)[:, None]
    shapes[:, 2:3] = (places[:, None] - 0.5) ** 2
    roots = np.sqrt(shares)[:, None]
    return np.linalg.qr(shapes * roots)[0][:, 1:] / roots


def dense_ranks(values: np.ndarray) -> Indices:
    """Each value's place among the distinct ones, from 0."""
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() <= 4 * len(values):  # counting spares the sort
        return (np.cumsum(np.bincount(values.astype(np.int64, copy=False)) > 0) - 1)[values]
    return np.unique(values, return_inverse=True)[1]


def cross_codes(first: Indices, second: Indices) -> Indices:
    """The groups in which both codes are the same, numbered in order of the first and then of the second."""
    return dense_ranks(first.astype(np.int64, copy=False) * (int(second.max()) + 1) + second)


def midranks_within(groups: Indices, places: Indices) -> Floats:
    """The share of each row's group that lies below it, with half of those that tie."""
    ties = cross_codes(groups, places)
    tied, sizes = np.bincount(ties), np.bincount(groups)
    return ((np.cumsum(tied) - tied / 2)[ties] - (np.cumsum(sizes) - sizes)[groups]) / sizes[groups]
