"""Linear least squares, min |r - J s|, by QR factors, so that the condition number is not squared.

    [J r] = Q [R z]        s = R⁻¹ z,   the reduction of the sum of squares is z'z,   (J'J)⁻¹ = R⁻¹ R⁻ᵀ
              [0 e]

Only the triangle is kept, never Q. Damping, priors and held entries are further equations, which update it.
Björck (1996), Numerical Methods for Least Squares Problems.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack  # the high-level wrappers cost several times the arithmetic of a small fit

from priorly.aliases import Floats, Indices, Mask

_LEAST_PIVOT = 1e-6  # the share of a column's square that the earlier ones must leave, for Cholesky's factor to serve


@dataclass
class QRFactor:
    """The upper triangle of the QR factors of the columns [J r]."""

    triangle: Floats

    @classmethod
    def of(cls, columns: Floats) -> Self:
        """By Householder reflections, from an array (columns, points), which is overwritten."""
        return cls(np.zeros((len(columns), len(columns)))).with_rows(columns.T)

    @classmethod
    def of_gram_matrix(cls, gram: Floats) -> Self | None:
        """By Cholesky's factor of the columns' inner products, which is far quicker. None if ill conditioned."""
        triangle, failed = lapack.dpotrf(gram)
        ill_conditioned = failed or not (triangle.diagonal() ** 2 > _LEAST_PIVOT * gram.diagonal()).all()
        return None if ill_conditioned else cls(triangle)

    def column_norms(self) -> Floats:
        """The length of each column, with r's last."""
        return np.hypot.reduce(self.triangle)

    def pivots(self) -> Floats:
        """The size of R's diagonal: how much of each of J's columns the earlier ones do not explain."""
        return np.abs(self.triangle.diagonal()[:-1])

    def steepest_descent(self) -> Floats:
        """J'r, which is minus half the gradient of the sum of squares."""
        return self.triangle[:, -1] @ self.triangle[:, :-1]

    def solve(self) -> tuple[Floats, float]:
        """The best step, which is not finite if J is singular, and how much it takes off the sum of squares."""
        z = self.triangle[:-1, -1]
        if not len(z):
            return z, 0.0
        step, failed = lapack.dtrtrs(self.triangle[:-1, :-1], z)
        return step + math.nan if failed else step, float(z.dot(z))

    def reduction(self, step: Floats) -> float:
        """How much any step takes off the sum of squares."""
        change = self.triangle[:, :-1].dot(step)
        return float(2 * change.dot(self.triangle[:, -1]) - change.dot(change))

    def with_rows(self, rows: Floats) -> Self:
        """With further equations, as an array (equations, columns), which is overwritten."""
        if not rows.size:
            return self
        return type(self)(lapack.dtpqrt(0, min(len(self.triangle), 8), self.triangle, rows, False, True)[0])

    def with_diagonal(self, weights: Floats, targets: Floats | float = 0.0) -> Self:
        """With the further equations weights * step = targets."""
        rows = np.zeros((len(weights), len(weights) + 1))
        rows.flat[:: len(weights) + 2] = weights
        rows[:, -1] = targets
        return self.with_rows(rows)

    def holding(self, held: Mask) -> Self:
        """The problem in which these entries of the step stay 0."""
        triangle = self.triangle.copy()
        triangle[:, :-1] *= ~held
        return type(self)(triangle).with_diagonal(held.astype(float))

    def dense(self) -> Self:
        return self

    def cov_root(self) -> Floats:
        """R⁻¹, which is NaN if J is singular."""
        if len(self.triangle) == 1:
            return np.zeros((0, 0))
        root, failed = lapack.dtrtri(self.triangle[:-1, :-1])
        return root + math.nan if failed else root

    def stderr(self) -> Floats:
        return np.hypot.reduce(self.cov_root(), axis=1, initial=0)

    def cov(self) -> Floats:
        root = self.cov_root()
        return root @ root.T


@dataclass
class BlockAngularQR:
    """`QRFactor`'s methods for groups of points, each with entries of its own beside those that all share.

        R[1]          S[1]  z[1]
              R[2]    S[2]  z[2]          `blocks[g]` is the row [R[g] S[g] z[g]] of group g,
                  ...                     and `common` is the last row, in the shared entries alone.
                      R     z

    The work grows in proportion to the number of groups, and each operation is done for all of them at once.
    """

    blocks: Floats  # (groups, own entries, own entries + shared entries + 1)
    common: QRFactor
    own_entries: Indices  # (groups, own entries): where each is in the step
    shared_entries: Indices

    def __post_init__(self) -> None:
        self._width = self.own_entries.shape[1]
        self._own, self._shared = self.blocks[:, :, : self._width], self.blocks[:, :, self._width : -1]
        self._z = self.blocks[:, :, -1]

    @classmethod
    def of(cls, columns: Floats, sizes: Indices, own_entries: Indices, shared_entries: Indices) -> Self:
        """By modified Gram-Schmidt, from an array (own, shared and r; points) with each group's points together."""
        starts = sizes.cumsum() - sizes
        groups, width = own_entries.shape
        blocks = np.zeros((groups, width, len(columns)))
        for k, column in enumerate(columns[:width]):
            blocks[:, k, k] = norms = np.sqrt(np.add.reduceat(column * column, starts))
            column *= np.repeat(1 / np.where(norms > 0, norms, 1), sizes)
            for later in range(k + 1, len(columns)):
                blocks[:, k, later] = projections = np.add.reduceat(column * columns[later], starts)
                columns[later] -= np.repeat(projections, sizes) * column
        return cls(blocks, QRFactor.of(columns[width:]), own_entries, shared_entries)

    def _by_entry(self, own: Floats, shared: Floats) -> Floats:
        """Values for the groups' own entries and for the shared ones, in the order of the step."""
        values = np.empty((self.own_entries.size + len(shared), *shared.shape[1:]))
        values[self.own_entries], values[self.shared_entries] = own, shared
        return values

    def column_norms(self) -> Floats:
        squares = np.einsum("gij,gij->gj", self.blocks, self.blocks)
        shared = np.sqrt(squares[:, self._width :].sum(axis=0) + self.common.column_norms() ** 2)
        return np.append(self._by_entry(np.sqrt(squares[:, : self._width]), shared[:-1]), shared[-1])

    def pivots(self) -> Floats:
        return self._by_entry(np.abs(np.diagonal(self.blocks, axis1=1, axis2=2)), self.common.pivots())

    def steepest_descent(self) -> Floats:
        own, shared = ((part * self._z[:, :, None]).sum(axis=1) for part in (self._own, self._shared))
        return self._by_entry(own, shared.sum(axis=0) + self.common.steepest_descent())

    def _back_substitute(self, right_sides: Floats) -> Floats:
        """R[g]⁻¹ times an array (groups, own entries, columns)."""
        solved = right_sides.copy()
        for k in reversed(range(self._width)):
            solved[:, k] /= self._own[:, k, k, None]
            solved[:, :k] -= self._own[:, :k, k, None] * solved[:, None, k]
        return solved

    def solve(self) -> tuple[Floats, float]:
        shared, reduction = self.common.solve()
        own = self._back_substitute((self._z - self._shared @ shared)[:, :, None])
        return self._by_entry(own[:, :, 0], shared), reduction + float(np.square(self._z).sum())

    def reduction(self, step: Floats) -> float:
        own, shared = step[self.own_entries], step[self.shared_entries]
        change = (self._own * own[:, None]).sum(axis=2) + self._shared @ shared
        return float((change * (2 * self._z - change)).sum()) + self.common.reduction(shared)

    def with_diagonal(self, weights: Floats, targets: Floats | float = 0.0) -> Self:
        """Givens rotations fold each new equation into its group's block, and what is left of it goes to `common`."""
        targets, width = np.broadcast_to(targets, len(weights)), self._width
        blocks = self.blocks.transpose(1, 2, 0).copy()  # with the groups last, as are the new rows
        rows = np.zeros_like(blocks)
        rows[range(width), range(width)], rows[:, -1] = weights[self.own_entries.T], targets[self.own_entries.T]
        for first, row in enumerate(rows):
            for k in range(first, width):
                length = np.sqrt(blocks[k, k] ** 2 + row[k] ** 2)
                cos, sin = np.where(length > 0, blocks[k, k] / length, 1), np.where(length > 0, row[k] / length, 0)
                blocks[k, k:], row[k:] = cos * blocks[k, k:] + sin * row[k:], cos * row[k:] - sin * blocks[k, k:]
        common = self.common.with_rows(rows[:, width:].transpose(0, 2, 1).reshape(-1, len(self.common.triangle)))
        common = common.with_diagonal(weights[self.shared_entries], targets[self.shared_entries])
        return replace(self, blocks=blocks.transpose(2, 0, 1), common=common)

    def holding(self, held: Mask) -> Self:
        kept = np.append(~held[self.shared_entries], True)
        blocks = self.blocks.copy()
        blocks[:, :, : self._width] *= ~held[self.own_entries][:, None]
        blocks[:, :, self._width :] *= kept
        zeroed = replace(self, blocks=blocks, common=QRFactor(self.common.triangle * kept))
        return zeroed.with_diagonal(held.astype(float))

    def dense(self) -> QRFactor:
        own, size = self.own_entries, self.own_entries.size + len(self.shared_entries)
        rest = np.append(self.shared_entries, size)
        rows = np.zeros((size + 1, size + 1))
        rows[own[:, :, None], own[:, None]] = self._own
        rows[own[:, :, None], rest] = self.blocks[:, :, self._width :]
        rows[rest[:, None], rest] = self.common.triangle
        return QRFactor.of(rows.T)

    @cached_property
    def _inverse(self) -> tuple[Floats, Floats]:
        """Each group's rows of the inverse triangle: R[g]⁻¹ in its own columns, and -R[g]⁻¹ S[g] R⁻¹ in the shared."""
        own = self._back_substitute(np.broadcast_to(np.eye(self._width), self._own.shape))
        return own, -own @ self._shared @ self.common.cov_root()

    def stderr(self) -> Floats:
        own = np.hypot.reduce(np.concatenate(self._inverse, axis=2), axis=2, initial=0)
        return self._by_entry(own, self.common.stderr())

    def cov(self) -> Floats:
        own, shared = self._inverse
        root = self._by_entry(shared, self.common.cov_root())
        cov = root @ root.T
        cov[self.own_entries[:, :, None], self.own_entries[:, None]] += own @ own.mT
        return cov

    def group_cov_root(self, group: int) -> Floats:
        """The root of the covariance of one group's own entries and then the shared ones."""
        own, shared = (part[group] for part in self._inverse)
        return np.block([[own, shared], [np.zeros((len(self.shared_entries), self._width)), self.common.cov_root()]])


Factorisation = QRFactor | BlockAngularQR
