"""Runs of the Kalman kernels over a log: in blocks, so that Ctrl-C works, and on all cores where there are many series."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from priorly import tasks
from priorly.errors import ImpossibleEvidence, InputError, PriorlyError
from priorly.filters.system import NONE, System
from priorly.frames.arrays import Floats
from priorly.frames.logs import Log
from priorly.kernels import passes
from priorly.kernels.catalogue import kernel
from priorly.kernels.passes import Block, Results
from priorly.kernels.workspace import Status

_NO_TIMES, _NO_ROWS = np.empty(0), np.empty((0, 0))


def evidence(system: System, log: Log, gate: float | None = None) -> Floats:
    """For each series: the log evidence, the sum of its squared innovations, and their number."""
    results = Results(np.empty((log.series_count, 3)), NONE, _NO_ROWS, NONE, _NO_ROWS, np.empty(0, bool))
    _run(system, log, gate, results, smooth=False)
    return results.totals


def estimate(system: System, log: Log, gate: float | None, smooth: bool) -> Results:
    """Every row's filtered or smoothed belief."""
    rows, series, states = len(log), log.series_count, system.states
    results = Results(
        totals=np.empty((series, 3)),
        ends=np.empty((series, 2 * states + 2, states)),
        means=np.empty((rows, states)),
        covs=np.empty((rows, states, states)),
        innovations=np.empty((rows, log.readings.width)),
        rejected=np.zeros(rows, bool),
    )
    _run(system, log, gate, results, smooth)
    return results


def simulate(system: System, log: Log, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """States and readings for the rows of a log of one series."""
    states, readings = (rng.standard_normal((len(log), size)) for size in (system.states, log.readings.width))
    buffer = system.workspace()
    for block in _blocks(log, 0, len(log), _block_rows(system, log)):
        kernel(passes.draw, buffer.dtype)(buffer, block, system.matrices, states, readings)
    return states, readings


def failure(status: int, row: int | None = None) -> PriorlyError:
    """The error that a kernel's status stands for."""
    if status == Status.IMPOSSIBLE:
        cause = (
            "the model predicts this reading exactly, and as another value; give the sensor or the process some noise"
        )
        return ImpossibleEvidence(cause, row)
    return InputError(
        "the belief overflows here; check the units, and that the transition does not grow unchecked", row
    )


def _run(system: System, log: Log, gate: float | None, results: Results, smooth: bool) -> None:
    forward, matrices = kernel(passes.forward, system.template.dtype), system.matrices
    backward = kernel(passes.backward, system.template.dtype) if smooth else None
    exact = any(np.fmin.reduce(log.accuracy.column(i)) == 0 for i in range(log.accuracy.width))
    size = _block_rows(system, log)

    def run_piece(piece: tuple[int, int]) -> None:
        def go_forward(smooths: bool, share: float) -> None:
            buffer = system.workspace(gate, exact)
            for block in _blocks(log, *piece, size):
                status, row = forward(buffer, block, matrices, results, smooths)
                if status:
                    raise failure(status, row)
                tasks.advance(int(share * len(block.readings)))

        if backward is None:
            return go_forward(False, 1)
        if gate is not None:  # the backward pass has to know which readings the gate will reject
            go_forward(False, 0)
        buffer = system.workspace(None, exact)
        for block in _blocks(log, *piece, size, backwards=True):
            backward(buffer, block, matrices, results)
            tasks.advance(len(block.readings) // 2)
        return go_forward(True, 0.5)

    tasks.in_parallel(run_piece, _pieces(log, size // 4))


def _block_rows(system: System, log: Log) -> int:
    """Few enough for a small fraction of a second, and for a block's copies to take little memory."""
    size = max(system.states, log.readings.width)
    return max(8, min(1 << 16, (1 << 27) // size**3))


def _pieces(log: Log, size: int) -> list[tuple[int, int]]:
    """Ranges of whole series, of about `size` rows. They do not depend on the cores, so neither does the result."""
    if log.series_count == 1 or len(log) <= size:
        return [(0, len(log))]
    cuts = log.bounds[np.searchsorted(log.bounds, np.arange(0, len(log), size))]
    return list(pairwise(sorted({*cuts.tolist(), len(log)})))


def _blocks(log: Log, start: int, stop: int, size: int, backwards: bool = False) -> Iterator[Block]:
    for first in range(start, stop, size)[:: -1 if backwards else 1]:
        rows = slice(first, min(first + size, stop))
        yield Block(
            first,
            int(log.bounds.searchsorted(rows.stop - 1 if backwards else first, "right")) - 1,
            log.bounds,
            log.order[rows],
            log.clock.elapsed(rows) if log.clock else _NO_TIMES,
            *(part.block(rows) if part.width else _NO_ROWS for part in (log.readings, log.inputs, log.accuracy)),
        )
