"""Python and kernels must agree on where each thing lies in memory."""

import ctypes

import numpy as np
import pytest
from numba import from_dtype, int64
from numpy.testing import assert_array_equal

from priorly.kernels.jit.addresses import (
    address_of,
    call,
    floats_at,
    integers_at,
    onwards,
    prefetch_for_reading,
    prefetch_for_writing,
)
from priorly.kernels.jit.calling import Evaluator
from priorly.kernels.jit.compiling import called, compiled, entry_address
from priorly.kernels.jit.records import (
    ColumnRows,
    PerColumn,
    Row,
    Tall,
    allocate,
    allocate_many,
    as_opened,
    layout,
    opened,
)
from priorly.kernels.jit.simd import as_matrix


class Inner:
    flag: bool
    row: Row
    count: int


class Outer:
    ready: bool
    columns: PerColumn
    number: float
    inner: Inner
    matrix: ColumnRows
    tall: Tall


OUTER = layout(Outer, 4, 8)


@pytest.mark.parametrize(("width", "capacity"), [(4, 4), (4, 8), (12, 16), (40, 40)])
def test_fields_have_their_shapes_are_aligned_and_do_not_overlap(width, capacity):
    dtype = layout(Outer, width, capacity)
    shapes = [dtype[name].shape for name in ("columns", "matrix", "tall")]
    assert shapes == [(capacity,), (capacity, width), (2 * width, width)]
    end = 0
    for field, offset in sorted(dtype.fields.values(), key=lambda each: each[1]):
        assert offset >= end
        assert offset % np.gcd(field.itemsize, 64) == 0
        end = offset + field.itemsize
    assert dtype.itemsize >= end
    assert dtype.itemsize % 64 == 0


def test_a_large_record_that_is_mostly_zeros_is_copied_whole():
    original = allocate(np.dtype([("numbers", float, 1_000_000)]))
    original["numbers"][0, [0, 131_071, 500_000, -1]] = 1, 2, -0.0, 4
    assert allocate(original.dtype, original).tobytes() == original.tobytes()


def test_records_start_zeroed_on_a_cache_line_and_copies_are_independent():
    many = allocate_many(OUTER, 5)
    assert not many.view(np.uint8).any()
    many["number"] = np.arange(5)
    copies = [allocate(OUTER, many[k : k + 1]) for k in range(5)]
    many["number"] = -1
    assert [each["number"][0] for each in copies] == [0, 1, 2, 3, 4]
    assert all(each.ctypes.data % 64 == 0 for each in [many, many[1:], *copies])


@called
def count_up(inner):
    inner.count += 1
    inner.flag = not inner.flag


def use_fields(buffer):
    record = opened(buffer[1:])
    count_up(record.inner)
    record.ready = record.inner.count > 2
    record.number = record.inner.count  # an integer is converted
    record.matrix[7] = record.inner.row * record.columns[7]


def test_a_kernel_reads_and_writes_the_fields_that_python_names_and_no_others():
    records, expected = allocate_many(OUTER, 3), allocate_many(OUTER, 3)
    for each in records[1], expected[1]:
        each["inner"]["count"], each["inner"]["row"], each["columns"] = 41, [1, 2, 3, 4], np.arange(8)
    compiled(use_fields, from_dtype(OUTER)[::1])(records)
    changed = expected[1]
    changed["inner"]["count"] = changed["number"] = 42
    changed["inner"]["flag"] = changed["ready"] = True
    changed["matrix"][7] = [7, 14, 21, 28]
    assert records.tobytes() == expected.tobytes()


def callee(record, floats, integers, offset, index):
    inner = as_opened(record).inner
    prefetch_for_reading(floats_at(floats))
    prefetch_for_writing(floats_at(floats))
    inner.row[:] = as_matrix(onwards(floats_at(floats), offset), inner.row)[0]
    onwards(floats_at(floats), offset)[1] = -1.0
    return integers_at(integers)[index]


def caller(buffer, entry, floats, integers):
    return call(entry, (address_of(opened(buffer)), floats, integers, 2, 1))


@pytest.fixture(scope="module")
def call_from_kernel():
    return compiled(caller, from_dtype(OUTER)[::1], int64, int64, int64)


def test_a_kernel_calls_another_and_reaches_arrays_by_their_addresses(call_from_kernel):
    buffer, floats, integers = allocate(OUTER), np.arange(7.0), np.array([5, 2**60], np.int64)
    entry = entry_address(callee, from_dtype(OUTER), *[int64] * 4)
    assert call_from_kernel(buffer, entry, floats.ctypes.data, integers.ctypes.data) == 2**60
    assert_array_equal(buffer[0]["inner"]["row"], [2, 3, 4, 5])
    assert_array_equal(floats, [0, 1, 2, -1, 4, 5, 6])


def test_a_kernel_calls_python_by_the_same_convention(call_from_kernel):
    seen, buffer = [], allocate(OUTER)

    @Evaluator
    def callback(result, *arguments):
        seen.extend(arguments)

    assert call_from_kernel(buffer, ctypes.cast(callback, ctypes.c_void_p).value, 10, 20) == 0
    assert seen == [buffer.ctypes.data, 10, 20, 2, 1]
