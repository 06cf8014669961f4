"""The IMM filter over a block of rows, and the simulation of a switching model."""

from typing import Annotated

from priorly.aliases import Indices
from priorly.kernels.jit.compiling import called
from priorly.kernels.jit.entry import entry
from priorly.kernels.jit.simd import cells, total, transfer
from priorly.kernels.kalman import imm
from priorly.kernels.kalman.imm import Bank, Mixtures, Modes, StoredMixtures, bank_fits, combined, mode_at
from priorly.kernels.kalman.reacquisition import forget_runs
from priorly.kernels.kalman.sensors import draw_noise
from priorly.kernels.kalman.storing import ReadingDraws, StateDraws, keep_moments, keep_verdicts, store_belief
from priorly.kernels.kalman.ud import copy_belief, draw_state, expand_covariance
from priorly.kernels.kalman.workspace import Status
from priorly.kernels.rows import Results, Rows, ends_series, load_row, restarts_at, row_number, starts_series
from priorly.kernels.spaces import normalise, normalised

ModePath = Annotated[Indices, "kept"]  # each row's mode


@called
def _store_mixture(modes: Modes, stored: Mixtures, index: int) -> None:
    """Write as much as there is room for: nothing, the probabilities, or the beliefs too."""
    count = len(modes) - 1
    for j in range(count):
        if len(stored.log_probabilities) > 0:
            stored.log_probabilities[index, j] = mode_at(modes, j).log_probability
        if len(stored.beliefs.means) > 0:
            store_belief(mode_at(modes, j).nonlinear.work, stored.beliefs, index * count + j)


@entry(bank_fits)
def forward(
    modes: Modes,
    bank: Bank,
    rows: Rows,
    starts: Mixtures,
    results: Results,
    history: StoredMixtures,
    ends: StoredMixtures,
) -> tuple[int, int]:
    """Filter a block, and return a status and its row.

    The `history` has a place for each of the block's rows, and that before it. If it has room for beliefs, a smoother
    combines them.
    """
    whole, work, series = combined(modes), combined(modes).nonlinear.work, rows.series
    if rows.lead and not starts_series(rows, rows.lead, series):
        _store_mixture(modes, history, 0)
    for k in range(rows.lead, len(rows.readings)):
        number = row_number(rows, k)
        if starts_series(rows, k, series):
            imm.load_mixture(modes, starts, min(series, len(starts.log_probabilities) - 1))
            whole.log_probability = 0.0
            forget_runs(work.gate)
        load_row(rows, k, series, cells(bank.vector, 0))
        status = imm.imm_step(modes, bank, restarts_at(rows, k))
        if status > Status.REJECTED:
            return status.value, k
        if len(results.means) > 0:
            keep_verdicts(work.gate, results, number)
            imm.pit_residuals(modes, cells(results.innovations, number * results.innovations.shape[1]))
            _store_mixture(modes, history, k)
            if len(history.beliefs.means) == 0:
                imm.combine_modes(modes)
                expand_covariance(work, whole.mixture)
                keep_moments(work, whole.mixture, results, number)
        if ends_series(rows, k, series):
            results.totals[series, 0] = whole.log_probability
            _store_mixture(modes, ends, series)
            series += 1
    return Status.TAKEN.value, 0


@entry(bank_fits)
def simulate(
    modes: Modes, bank: Bank, rows: Rows, starts: Mixtures, path: ModePath, states: StateDraws, readings: ReadingDraws
) -> tuple[int, int]:
    """Simulate a block of one series along a path of modes. Return a status and its row.

    The rows read 0 wherever a sensor can be read.
    """
    whole = combined(modes)
    for k in range(rows.lead, len(rows.readings)):
        number = row_number(rows, k)
        whole.nonlinear.culprit = path[rows.first + k]
        mode = mode_at(modes, path[rows.first + k])
        work = mode.nonlinear.work
        if starts_series(rows, k, 0):
            imm.load_mixture(modes, starts, 0)
        else:
            copy_belief(work.belief, whole.earlier, work.states)
        load_row(rows, k, 0, cells(bank.vector, 0))
        if not imm.predict_mode(mode, bank):
            return Status.UNDEFINED.value, k
        draw_state(work, cells(states, number * work.states))
        normalise(mode.nonlinear.state_space, work.belief.mean)
        copy_belief(whole.earlier, work.belief, work.states)
        transfer(cells(states, number * work.states), work.belief.mean, work.states)
        if not imm.set_sensors(mode, bank):
            return Status.UNDEFINED.value, k
        draw_noise(work, cells(readings, number * work.measures))
        for i in range(work.measures):
            # A reading of 0 was linearised to H x - h(x), so this gives back the sensor's mean.
            mean = total(work.sensors.observation[i] * work.belief.mean) - work.reading[i]
            readings[number, i] = normalised(mode.nonlinear.reading_space, i, mean + work.sensors.values[i])
    return Status.TAKEN.value, 0
