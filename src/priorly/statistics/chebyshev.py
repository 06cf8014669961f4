"""Adaptive piecewise Chebyshev interpolation, and Clenshaw-Curtis quadrature on the same nodes.

On each panel, mapped to -1 <= t <= 1, a function is interpolated at the Chebyshev points t[j] = -cos(π j / n):

    f(t) ≈ Σ c[k] T[k](t),  k = 0 ... n                   T[k] is the Chebyshev polynomial, and n the degree
    ½ ∫ f(t) dt ≈ Σ c[k] / (1 - k²),  over even k         the Clenshaw-Curtis rule

The coefficients of a smooth function fall quickly, so the last few estimate the error, and a panel on which they are
too large is split.

Trefethen (2013), Approximation Theory and Approximation Practice. Clenshaw and Curtis (1960), A method for numerical
integration on an automatic computer.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from priorly.aliases import Curve, Floats, Mask

_DEGREE = 16
_MOST_SPLITS = 24  # of any one panel, into quarters each time
_MOST_PANELS = 20_000
_PANEL_SIZE = 2.5  # times the root of the number of values, so that a few rough panels cost as much as all the nodes
_ROUNDING = 1e-13  # relative
_NODES = (1 - np.cos(np.linspace(0, np.pi, _DEGREE + 1))) / 2  # from 0 to 1 with both ends, so that no step can hide
# Multiplied into the values at the nodes, these give the coefficients, and the mean over the panel.
TO_COEFFICIENTS = np.linalg.inv(chebvander(2 * _NODES - 1, _DEGREE)).T
CLENSHAW_CURTIS = TO_COEFFICIENTS @ [0 if k % 2 else 1 / (1 - k * k) for k in range(_DEGREE + 1)]


def truncation_error(values: Floats) -> Floats:
    """An estimate of each panel's interpolation error, from its values: the size of its last three coefficients."""
    return np.abs(values @ TO_COEFFICIENTS[:, -3:]).sum(axis=-1)


def refine(
    function: Curve, needs_split: Callable[[Floats, Floats], Mask], edges: Floats
) -> tuple[Floats, Floats, Floats]:
    """Split the panels between `edges` until none `needs_split`, which is given their values and their widths.

    `function` maps nodes (panels, nodes) to values (..., panels, nodes). Returns the lower ends, the upper ends and the
    values of the final panels, in order.
    """
    low, high = edges[:-1], edges[1:]
    finished = []
    count = 0
    for depth in range(_MOST_SPLITS + 1):
        values = function(low[:, None] + (high - low)[:, None] * _NODES)
        count += len(low)
        split = needs_split(values, high - low) & (high - low > 1e-14 * np.abs(low))  # floats allow no narrower
        split &= depth < _MOST_SPLITS and count + 4 * np.count_nonzero(split) <= _MOST_PANELS
        finished.append((low[~split], high[~split], values[..., ~split, :]))
        if not split.any():
            break
        cuts = np.linspace(low[split], high[split], 5, axis=1)
        low, high = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
    lows, highs, parts = zip(*finished, strict=True)
    order = np.argsort(np.concatenate(lows))
    return np.concatenate(lows)[order], np.concatenate(highs)[order], np.concatenate(parts, axis=-2)[..., order, :]


class InterpolatedSum:
    """Σ count · f(x) over many values x, for many functions f, from far fewer evaluations of each.

    The values are sorted into panels. Where f's interpolant on a panel is right to rounding, the panel's sum is

        Σ count · Σ c[k] T[k](t) = Σ weight[j] f(node[j])

    with weights that depend on the values alone. Any other panel, such as one with a kink, is summed value by value.
    So f may have no narrow feature that leaves it smooth at the nodes.
    """

    def __init__(self, values: Floats, counts: Floats) -> None:
        order, panels = np.argsort(values), math.ceil(math.sqrt(len(values)) / _PANEL_SIZE)
        self._values, self._counts = np.array_split(values[order], panels), np.array_split(counts[order], panels)
        self._nodes, self._weights = np.empty((2, panels, _DEGREE + 1))
        for panel, x in enumerate(self._values):
            self._nodes[panel] = x[0] * (1 - _NODES) + x[-1] * _NODES
            t = 2 * (x - x[0]) / (x[-1] - x[0]) - 1
            self._weights[panel] = TO_COEFFICIENTS @ (self._counts[panel] @ chebvander(t, _DEGREE))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return self._nodes.size

    def __call__(self, f: Callable[[Floats, Floats], Floats], parameters: Floats) -> Floats:
        """The sum for each column of `parameters`. `f(parameters, x)` has a row for each, and a column for each x."""
        at_nodes = f(parameters, self._nodes.ravel()).reshape(-1, *self._nodes.shape)
        sums = np.einsum("fpn,pn->fp", at_nodes, self._weights)
        smooth = np.isfinite(sums) & (truncation_error(at_nodes) <= _ROUNDING * (1 + np.abs(at_nodes).max(axis=-1)))
        at_ends = at_nodes[..., [0, -1]].sum(axis=(1, 2))  # which are among the values, so one infinity settles the sum
        rough = ~smooth & np.isfinite(at_ends)[:, None]
        for panel in np.flatnonzero(rough.any(axis=0)).tolist():
            which = rough[:, panel]
            sums[which, panel] = np.einsum("fx,x->f", f(parameters[:, which], self._values[panel]), self._counts[panel])
        return np.where(np.isfinite(at_ends), sums.sum(axis=1), at_ends)


@dataclass(frozen=True)
class PiecewiseChebyshev:
    """A Chebyshev series on each panel, evaluated by Clenshaw's recurrence.

    b[k] = c[k] + 2 t b[k+1] - b[k+2] from the highest k down, and then f(t) = c[0] + t b[1] - b[2].
    """

    edges: Floats
    coefficients: Floats  # (degree + 1, panels)

    def __call__(self, u: Floats) -> Floats:
        panel = np.searchsorted(self.edges[1:-1], u, "right")
        low, high = self.edges[panel], self.edges[panel + 1]
        twice_t = 4 * (u - low) / (high - low) - 2
        b1 = b2 = np.zeros_like(twice_t)
        for c in self.coefficients[:0:-1]:
            b1, b2 = c[panel] + twice_t * b1 - b2, b1
        return self.coefficients[0][panel] + twice_t / 2 * b1 - b2
