"""Checking and factoring covariance matrices. Both work on correlations, so no choice of unit matters."""

from functools import lru_cache

import numpy as np

from priorly.aliases import Floats, Mask
from priorly.errors import InputError

_SLACK = 1e-9  # asymmetry and negative variance up to this, in correlations, is taken for rounding
NULL_EIGENVALUE = 1e-14  # an eigenvalue of the correlations up to this is the rounding of 0
_NULL_PIVOT = 1e-15
_MOST_REMEMBERED = 64  # variables


def correlations(cov: Floats) -> tuple[Floats, Floats]:
    """The correlations and sds of a covariance or a stack of them. A constant correlates with nothing."""
    sd = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))
    divisor = np.where(sd > 0, sd, 1.0)
    return cov / divisor[..., :, None] / divisor[..., None, :], sd


def checked_covariance(cov: Floats, name: str) -> tuple[Floats, bool]:
    """A covariance or a stack of them, made exactly symmetric, and whether any is singular."""
    corr, sd = correlations(cov)

    def refuse(faults: Mask, fault: str) -> None:
        if faults.any():
            step = f"[{np.argwhere(faults)[0][0]}]" if cov.ndim == 3 else ""
            raise InputError(f"{name}{step} is not {fault}")

    refuse(np.abs(corr - corr.mT) > _SLACK, "symmetric")
    least_eigenvalue = np.linalg.eigvalsh(corr)[..., 0]
    indefinite = "positive semi-definite: it gives some combination of its variables a negative variance"
    refuse((least_eigenvalue < -_SLACK) | ((cov != 0) & (sd == 0)[..., None]).any(axis=(-2, -1)), indefinite)
    symmetric = (cov + cov.mT) / 2
    symmetric.flags.writeable = False
    return symmetric, bool((least_eigenvalue < _SLACK).any())


def computed_covariance(cov: Floats, name: str) -> Floats:
    """As `checked_covariance`, for one that a model's function may have computed.

    A variance such as 1 - q² may have lost its digits, so it may be short by the rounding of those that it is tied to.
    A function mostly gives the same one at every call, so the latest few are remembered.
    """
    check = _remembered_covariance if len(cov) <= _MOST_REMEMBERED else _remembered_covariance.__wrapped__
    return check(cov.tobytes(), len(cov), name)


@lru_cache(maxsize=16)
def _remembered_covariance(entries: bytes, size: int, name: str) -> Floats:
    cov = np.frombuffer(entries).reshape(size, size)
    try:
        return checked_covariance(cov, name)[0]
    except InputError:
        tied = np.where(cov != 0, np.diagonal(cov), 0.0).max(axis=-1)
        return checked_covariance(cov + _NULL_PIVOT * np.diag(tied), name)[0]


def independent_factors(cov: Floats) -> tuple[Floats, Floats]:
    """The factors of cov = Wᵀ diag(d) W, as (d, W): independent variances, and a row of loadings for each.

    They come from the eigendecomposition of the correlations. A diagonal covariance keeps its own axes.
    """
    variances = np.diagonal(cov)
    if np.count_nonzero(cov) == np.count_nonzero(variances):
        return variances.copy(), np.eye(len(cov))
    corr, sd = correlations(cov)
    values, vectors = np.linalg.eigh(corr)
    return np.where(values > NULL_EIGENVALUE, values, 0.0), vectors.T * sd


def square_root(cov: Floats) -> Floats:
    """A square root S with cov = SᵀS, which has as many rows as `cov` has rank."""
    variances, sources = independent_factors(cov)
    return (np.sqrt(variances)[:, None] * sources)[variances > 0]


def correlation_roots(covs: Floats) -> Floats:
    """The lower Cholesky factor of the correlations in each of many covariances, as (variables, variables, many).

    It is the outer-product form, run on all at once, in which `schur` is the part still to be factored.
    A variable that the earlier ones determine, or whose variance is zero or infinite, gets a column of zeros.
    """
    sd = np.sqrt(np.diagonal(covs, axis1=1, axis2=2)).T
    with np.errstate(all="ignore"):
        schur = np.nan_to_num(covs.transpose(1, 2, 0) / sd / sd[:, None], posinf=0, neginf=0)
        roots = np.zeros(schur.shape)
        for k in range(len(sd)):
            column = np.where(schur[k, k] > _NULL_PIVOT, schur[k:, k] / np.sqrt(schur[k, k]), 0)
            roots[k:, k] = column
            schur[k:, k:] -= column * column[:, None]
    return roots
