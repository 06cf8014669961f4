"""The door to the kernels lets nothing through that machine code would read or write out of bounds."""

from typing import Annotated, NamedTuple

import numpy as np
import pytest

from priorly.aliases import Floats
from priorly.kernels.jit.entry import OPTIONAL, OUT, entry
from priorly.kernels.jit.records import Buffer, Row, allocate, layout, opened


class Scaler:
    states: int
    factors: Row


class Terms(NamedTuple):
    values: Annotated[Floats, "rows states"]
    shifts: Annotated[Floats, "rows", OPTIONAL]


@entry(lambda n: n.rows <= 100)
def scale(buffer: Buffer, terms: Terms, power: int, found: Annotated[Floats, "rows states", OUT]) -> None:
    scaler: Scaler = opened(buffer)
    for k in range(len(found)):
        shift = terms.shifts[k] if len(terms.shifts) > 0 else 0.0
        for j in range(scaler.states):
            found[k, j] = scaler.factors[j] ** float(power) * terms.values[k, j] + shift


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.fixture
def arguments():
    buffer = allocate(layout(Scaler, 4, 4))
    buffer["states"], buffer["factors"] = 2, [2, 3, 0, 0]
    return {
        "buffer": buffer,
        "values": np.ones((3, 2)),
        "shifts": np.arange(3.0),
        "power": 2,
        "found": np.zeros((3, 2)),
    }


def call(buffer, values, shifts, power, found):
    scale(buffer, Terms(values, shifts), power, found)
    return found


def test_sound_arguments_reach_the_kernel(arguments):
    assert call(**arguments).tolist() == [[4, 9], [5, 10], [6, 11]]
    assert call(**arguments | {"shifts": np.empty(0), "values": read_only(np.ones((3, 2)))}).tolist() == [[4, 9]] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": np.ones((3, 2), np.float32)}, "terms.values must be"),
        ({"values": np.ones((3, 2), ">f8")}, "terms.values must be"),
        ({"values": np.ones((3, 4))[:, ::2]}, "terms.values must be a contiguous"),
        ({"values": np.ones((2, 3)).T}, "terms.values must be a contiguous"),
        ({"values": np.ones(6)}, "2-D"),
        ({"values": [[1.0, 1.0]] * 3}, "terms.values must be an array"),
        ({"values": np.ones((3, 3)), "found": np.zeros((3, 3))}, "has 3 states, but the other arguments have 2"),
        ({"shifts": np.ones(2)}, "terms.shifts has 2 rows"),
        ({"found": np.zeros((2, 2))}, "found has 2 rows"),
        ({"found": read_only(np.zeros((3, 2)))}, "writeable"),
        ({"buffer": np.zeros(1)}, "buffer must be"),
        ({"buffer": allocate(layout(Scaler, 4, 4))[:0]}, "no record"),
        ({"values": np.ones((101, 2)), "shifts": np.empty(0), "found": np.zeros((101, 2))}, "do not fit together"),
        ({"power": "two"}, "int"),
    ],
)
def test_unsound_arguments_are_refused_even_after_sound_ones(arguments, change, message):
    call(**arguments)
    with pytest.raises((TypeError, ValueError), match=message):
        call(**arguments | change)


def test_a_record_whose_size_has_changed_is_checked_again(arguments):
    call(**arguments)
    arguments["buffer"]["states"] = 4
    with pytest.raises(ValueError, match="has 2 states"):
        call(**arguments)
