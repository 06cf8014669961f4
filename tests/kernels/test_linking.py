"""Kernels share the machine code of the steps that they call, whichever process compiled it."""

import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from numba import float64, int64

from priorly.errors import PriorlyError
from priorly.kernels.jit import linking
from priorly.kernels.jit.compiling import called, compiled, inlined

SQUARES, CUBES = np.arange(4.0) ** 2, np.arange(4.0) ** 3
LIKE_METADATA = np.frombuffer(b"!0 !1 !7", np.int64)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))


@inlined
def square_of(k):
    return SQUARES[k]


@inlined
def cube_of(k):
    return CUBES[k]


def from_tables(k):
    return square_of(k), cube_of(k), LIKE_METADATA[k % len(LIKE_METADATA)]


def test_each_step_keeps_its_own_constants():
    assert compiled(from_tables, int64)(3) == (9, 27, LIKE_METADATA[0])


@called
def shared_step(x):
    return 3 * x + 1


def once(x):
    return shared_step(x)


def twice(x):
    return shared_step(shared_step(x))


def test_a_step_that_two_kernels_call_is_assembled_once(monkeypatch):
    symbols, assemble = [], linking._assemble
    monkeypatch.setattr(linking, "_assemble", lambda symbol, text: symbols.append(symbol) or assemble(symbol, text))
    assert (compiled(once, float64)(2), compiled(twice, float64)(2)) == (7, 22)
    assert sum("shared_step" in symbol for symbol in symbols) == 1


def negated(x):
    return -x


def test_an_argument_that_is_no_number_is_refused():
    with pytest.raises(TypeError):
        compiled(negated, float64)(None)


def test_a_failure_of_llvm_is_reported_and_leaves_the_interpreter_as_it_was(monkeypatch):
    def fail(symbol, text):
        raise RuntimeError("no such instruction")

    before = sys.getswitchinterval(), gc.isenabled(), threading.active_count()
    with monkeypatch.context() as patch:
        patch.setattr(linking, "_assemble", fail)
        with pytest.raises(PriorlyError, match="no such instruction"):
            compiled(negated, int64)
    assert (sys.getswitchinterval(), gc.isenabled(), threading.active_count()) == before
    assert compiled(negated, int64)(2) == -2


SCRIPT = """
import sys, numba
from priorly.kernels.jit.compiling import called, compiled
@called
def step(x):
    return 3 * x + 1
def once(x):
    return step(x)
def twice(x):
    return step(step(x))
print(*[compiled(globals()[name], numba.int64)(2) for name in sys.argv[1:]])
"""


@pytest.mark.slow
def test_kernels_that_were_compiled_apart_run_together(tmp_path):
    def run(*names):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        ended = subprocess.run([sys.executable, script, *names], env=environment, capture_output=True, text=True)
        return ended.stdout, "Compiling" in ended.stderr

    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    assert [run("once"), run("twice"), run("twice", "once")] == [("7\n", True), ("22\n", True), ("22 7\n", False)]
