"""Tiled products and factors against NumPy, at the least width and at one of several panels."""

from functools import cache

import numpy as np
import pytest
from numba import boolean, from_dtype, int64
from numpy.testing import assert_allclose, assert_array_equal

from priorly.kernels import tiles
from priorly.kernels.jit.compiling import compiled
from priorly.kernels.jit.records import allocate, layout, opened
from priorly.kernels.jit.vectors import padded
from priorly.kernels.kalman.workspace import Large
from priorly.kernels.tiles import LOWER, UPPER, WHOLE

SIZES = [33, 38, 40, 169, 197]
PARTS = {WHOLE: np.asarray, LOWER: np.tril, UPPER: np.triu}


def multiply_or_factorise(buffer, factorises, terms, size, part, adds):
    large = opened(buffer)
    if factorises:
        return tiles.factorise(large.c, size, part, large.diagonal, large.a, large.d)
    tiles.multiply(large.c, large.a, large.b, terms, size, part, adds, large.spans)
    return True


@cache
def kernel(dtype):
    return compiled(multiply_or_factorise, from_dtype(dtype)[::1], boolean, int64, int64, int64, boolean)


def holding(size, **matrices):
    buffer = allocate(layout(Large, padded(size), 4))
    for name, matrix in matrices.items():
        buffer[0][name][: len(matrix), :size] = matrix
    return buffer


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("adds", [False, True])
def test_a_product_skips_only_zeros(size, part, adds):
    x, y, c = np.random.default_rng(size).normal(size=(3, size, size))
    band = np.triu(np.tril(y, 1), -1)
    for a, b in (x, y), (np.tril(x), np.triu(y)), (np.triu(x), band), (x[:5], y[:5]), (0 * x, y), (x[:0], y[:0]):
        buffer = holding(size, a=a, b=b, c=c)
        kernel(buffer.dtype)(buffer, False, len(a), size, part, adds)
        assert_allclose(PARTS[part](buffer[0]["c"][:size, :size]), PARTS[part](a.T @ b + adds * c), atol=1e-12)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("part", [LOWER, UPPER])
def test_factors_multiply_out_to_the_matrix_unless_it_is_nearly_singular(size, part):
    root = np.random.default_rng(size).normal(size=(size, 2 * size))
    for nearly_singular in False, True:
        root[0] = root[1] + (1e-3 if nearly_singular else 1) * root[0]
        matrix = root @ root.T
        buffer = holding(size, c=PARTS[part](matrix))
        buffer[0]["diagonal"][:size] = matrix.diagonal()
        assert kernel(buffer.dtype)(buffer, True, 0, size, part, False) != nearly_singular
        if not nearly_singular:
            unit, d = buffer[0]["a"][:size, :size], buffer[0]["d"][:size]
            assert_array_equal(unit - PARTS[part](unit - np.eye(size)), np.eye(size))
            assert_allclose(unit.T * d @ unit, matrix, atol=1e-11)
