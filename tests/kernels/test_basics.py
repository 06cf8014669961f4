"""Loops, indexing and built-in functions mean in a kernel what they mean in Python."""

import itertools
import math

import numba
import numpy as np
import pytest
from numba import float64, int64

from priorly.errors import PriorlyError
from priorly.kernels.jit.compiling import compiled


def digits_of_loops(start, stop, step):
    digits, last = 0, -99
    for last in range(start, stop, step):
        digits = 7 * digits + last
    for i in range(stop):
        for j in range(start, i):
            digits += i * j + 1
    return digits, last


def test_ranges():
    kernel = compiled(digits_of_loops, int64, int64, int64)
    for limits in itertools.product([-3, 0, 1, 5], [-2, 0, 4, 5], [-2, -1, 1, 3]):
        assert kernel(*limits) == digits_of_loops(*limits)


def exchange(table, i, j):
    pair = table[i, j], len(table)
    table[i, j] = table[0][j] + pair[-1]
    return pair[0]


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-1, 1::2]], ids=["contiguous", "strided"])
def test_indices_count_from_either_end(view):
    ours, expected = (np.arange(18.0).reshape(3, 6)[view] for _ in range(2))
    kernel = compiled(exchange, numba.typeof(ours), int64, int64)
    for place in itertools.product(range(-3, 3), repeat=2):
        assert kernel(ours, *place) == exchange(expected, *place)
        assert np.array_equal(ours, expected)


def test_a_read_only_array_cannot_be_written():
    with pytest.raises(PriorlyError, match="exchange"):
        compiled(exchange, float64[:, ::1].copy(readonly=True), int64, int64)


def functions(x, y, n):
    return min(x, y), max(x, y, n), x**2, y**5, n**3, np.floor(x), np.rint(y), int(n / 2), float(n), int(x < y)


def test_built_in_functions():
    kernel = compiled(functions, float64, float64, int64)
    numbers = [-2.5, 0.5, 1.5, math.inf, math.nan]
    for arguments in itertools.product(numbers, numbers, [-3, 1]):
        assert np.array_equal(kernel(*arguments), functions(*arguments), equal_nan=True)


def arithmetic(x, y, n):
    product = complex(x, y) * complex(y, n)
    return x / y, n / n, x**-3, x % y, math.hypot(x, y), math.sqrt(x), product.real, product.imag


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arithmetic_has_numpys_answers_at_zero_and_infinity():
    kernel = compiled(arithmetic, float64, float64, int64)
    numbers = np.array([-2.5, 0.0, 0.5, 3.0, math.inf, math.nan])
    for x, y, n in itertools.product(numbers, numbers, np.array([-3, 0])):
        expected = x / y, n / n, x**-3, x % y, np.hypot(x, y), np.sqrt(x), x * y - y * n, x * n + y * y
        np.testing.assert_allclose(kernel(x, y, n), expected, rtol=1e-15, err_msg=f"{x} {y} {n}")


def raised(x, n):
    return x**n


def test_what_numba_writes_in_python_is_refused_by_name():
    with pytest.raises(PriorlyError, match="int_power"):
        compiled(raised, float64, int64)


def test_a_users_own_numba_code_keeps_numbas_meanings():
    assert numba.njit(lambda: len(range(2, 9, 3)))() == 3
