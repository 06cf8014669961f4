"""Checking and factoring covariance matrices. Both work on correlations, so no choice of unit matters."""

import numpy as np
from numpy.typing import NDArray

from priorly.aliases import Floats
from priorly.errors import InputError

_SLACK = 1e-9  # asymmetry and negative variance up to this, in correlations, is taken for rounding
_NULL = 1e-14


def correlations(cov: Floats) -> tuple[Floats, Floats]:
    """The correlations and sds of a covariance or a stack of them. A constant correlates with nothing."""
    sd = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    divisor = np.where(sd > 0, sd, 1.0)
    return cov / divisor[..., :, None] / divisor[..., None, :], sd


def checked_covariance(cov: Floats, name: str) -> tuple[Floats, bool]:
    """A covariance or a stack of them, made exactly symmetric, and whether any is singular."""
    corr, sd = correlations(cov)

    def refuse(faults: NDArray[np.bool_], fault: str) -> None:
        if faults.any():
            step = f"[{np.argwhere(faults)[0][0]}]" if cov.ndim == 3 else ""
            raise InputError(f"{name}{step} is not {fault}")

    refuse(np.abs(corr - corr.mT) > _SLACK, "symmetric")
    least = np.linalg.eigvalsh(corr)[..., 0]
    indefinite = "positive semi-definite: it gives some combination of its variables a negative variance"
    refuse((least < -_SLACK) | ((cov != 0) & (sd == 0)[..., None]).any(axis=(-2, -1)), indefinite)
    symmetric = (cov + cov.mT) / 2
    symmetric.flags.writeable = False
    return symmetric, bool((least < _SLACK).any())


def independent_sources(cov: Floats) -> tuple[Floats, Floats]:
    """Variances and rows such that `cov` is the sum of variances[k] * outer(rows[k], rows[k])."""
    variances = np.diagonal(cov)
    if np.count_nonzero(cov) == np.count_nonzero(variances):
        return variances.copy(), np.eye(len(cov))
    corr, sd = correlations(cov)
    values, vectors = np.linalg.eigh(corr)
    return np.where(values > _NULL, values, 0.0), vectors.T * sd


def square_root(cov: Floats) -> Floats:
    """As many rows as `cov` has rank, such that it is rows.T @ rows."""
    variances, sources = independent_sources(cov)
    return (np.sqrt(variances)[:, None] * sources)[variances > 0]


def correlation_roots(covs: Floats) -> Floats:
    """Cholesky's factor of the correlations in each of many covariances, as (variables, variables, many).

    A variable that the earlier ones determine, or whose variance is zero or infinite, gets a column of zeros.
    """
    sd = np.sqrt(np.diagonal(covs, axis1=1, axis2=2)).T
    with np.errstate(all="ignore"):
        left = np.nan_to_num(covs.transpose(1, 2, 0) / sd / sd[:, None], posinf=0, neginf=0)
        roots = np.zeros(left.shape)
        for k in range(len(sd)):
            roots[k:, k] = column = np.where(left[k, k] > 1e-15, left[k:, k] / np.sqrt(left[k, k]), 0)
            left[k:, k:] -= column * column[:, None]
    return roots
