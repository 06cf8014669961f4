"""The information matrix of a Bradley-Terry model, for the vector (strengths, lean, η, each judge's own lean).

It is the sum over the cells of w a a', where a is 1 at the first item, the lean and the judge, and -1 at the second
item. So it is held as the cells' weights w, with its diagonal and its two full rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import inv
from scipy.sparse.linalg import LinearOperator, cg

from priorly.aliases import Floats
from priorly.statistics.codes import pieces
from priorly.workflows.preferences.comparisons import Cells, whole_runs

_STEP_TOLERANCE = 1e-7  # relative, of conjugate gradients
_MOST_DENSE = 200  # unknowns, up to which a direct solution is quicker than those


@dataclass(frozen=True)
class Information:
    cells: Cells
    weights: Floats  # (cells,)
    diagonal: Floats  # (unknowns,)
    border: Floats  # (2, unknowns): the rows of the lean and η. Where they cross, only η's entry for the lean is not 0
    items: int

    @property
    def judges(self) -> int:
        """How many have a lean of their own."""
        return len(self.diagonal) - self.items - 2

    def solve(self, gradient: Floats) -> Floats:
        """I⁻¹ g."""
        size = len(gradient)
        if size <= _MOST_DENSE:
            return np.linalg.solve(self._dense(size), gradient).astype(float)
        operator = LinearOperator((size, size), self._multiplier(), dtype=float)
        return cg(operator, gradient, rtol=_STEP_TOLERANCE, M=sparse.diags_array(1 / self.diagonal))[0]

    def _blocks(self, size: int) -> list[tuple[float, slice, Any, Any]]:
        """What the cells add to the strengths' columns in the first `size` rows, but for the diagonal and the border.

        Each block has a sign, its rows, and each cell's row and column within it. Its transpose is added too.
        """
        cells, strengths, own = self.cells, slice(0, self.items), slice(self.items + 2, size)
        by_judge = [(1.0, own, cells.judge, cells.first), (-1.0, own, cells.judge, cells.second)]
        return [(-1.0, strengths, cells.first, cells.second), *(by_judge if size > own.start else ())]

    def _multiplier(self) -> Callable[[Floats], Floats]:
        """v -> I v. Its sparse matrices share the arrays of the cells."""
        strengths, full, terms = slice(self.items), slice(self.items, self.items + 2), []
        for sign, rows, *places in self._blocks(len(self.diagonal)):
            block = sparse.coo_array((self.weights, places), shape=(rows.stop - rows.start, self.items))
            terms += [(sign, rows, block, strengths), (sign, strengths, block.T, rows)]

        def times(v: Floats) -> Floats:
            product = self.diagonal * v + v[full] @ self.border
            product[full] += self.border @ v
            for sign, rows, block, columns in terms:
                product[rows] += sign * (block @ v[columns])
            return product

        return times

    def _dense(self, size: int) -> Floats:
        """Its first rows and columns: all, or all but the judges'."""
        matrix = np.diag(self.diagonal[:size])
        matrix[self.items : self.items + 2] += self.border[:, :size]
        matrix[:, self.items : self.items + 2] += self.border[:, :size].T
        for sign, rows, down, across in self._blocks(size):
            for part in pieces(len(self.weights)):
                i, j, entries = down[part] + rows.start, across[part], sign * self.weights[part]
                np.add.at(matrix.ravel(), i * size + j, entries)
                np.add.at(matrix.ravel(), j * size + i, entries)
        return matrix

    def covariance(self) -> tuple[Floats, Floats]:
        """That of (strengths, lean, η), and the variance of each judge's whole lean.

        With the information in blocks [[A, B'], [B, H]], where H is diagonal and belongs to the judges' own leans:

            C = (A - B' H⁻¹ B)⁻¹,    var(lean + own[j]) = 1 / H[j] + r C r',    r = e[lean] - B[j] / H[j]
        """
        lean, complement = self.items, self._dense(self.items + 2)
        for b, h in self._by_judges():
            columns, slopes = b.T.tocsr(), sparse.diags_array(1 / h) @ b
            for part in pieces(len(complement), width=len(complement)):
                complement[part] -= (columns[part] @ slopes).toarray()
        cov = inv(complement.T, overwrite_a=True).T
        variances = []
        for b, h in self._by_judges():
            variances.append(cov[lean, lean] + (1 - 2 * (b @ cov[lean])) / h + quadratic_forms(b, cov) / h**2)
        return cov, np.concatenate(variances or [cov[lean, [lean]]])

    def _by_judges(self) -> Iterator[tuple[Any, Floats]]:
        """The rows of B and the diagonal of H, for some judges at a time."""
        if not self.judges:
            return
        first, second, judge, _ = self.cells
        for part in whole_runs(judge):
            start, stop = judge[part.start], judge[part.stop - 1] + 1
            own = slice(self.items + 2 + start, self.items + 2 + stop)
            weights, rows = self.weights[part], np.tile(judge[part] - start, 2)
            entries = np.append(weights, -weights), (rows, np.append(first[part], second[part]))
            by_item = sparse.csr_array(entries, shape=(stop - start, self.items))
            yield sparse.hstack([by_item, sparse.csr_array(self.border[:, own].T)], "csr"), self.diagonal[own]


def quadratic_forms(rows: Any, cov: Floats) -> Floats:
    """r C r' for each row r of a sparse matrix."""
    blocks = (rows[part] for part in pieces(rows.shape[0], width=len(cov)))
    return np.concatenate([block.multiply(block @ cov).sum(axis=1) for block in blocks])
