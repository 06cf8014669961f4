"""One row of the interacting multiple model (IMM) filter.

    predict:   c[j] = Σ_i T[i, j] μ[i]
    mix:       mode j starts from the mean and covariance of Σ_i (T[i, j] μ[i] / c[j]) Normal(x[i], P[i])
    filter:    each mode takes its own Kalman step, in which the readings have the density Λ[j]
    update:    μ[j] = c[j] Λ[j] / Σ_i c[i] Λ[i]
    combine:   the estimate is the mean and covariance of Σ_j μ[j] Normal(x[j], P[j])

μ are the modes' probabilities, which are kept as logarithms, and T is their transition matrix. Blom and Bar-Shalom
(1988), The interacting multiple model algorithm for systems with Markovian switching coefficients.
"""

import math
from typing import Annotated, NamedTuple

from priorly.aliases import Floats
from priorly.kernels.algebra import chop, copy_first
from priorly.kernels.jit.addresses import onwards
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import OUT, AxisSizes
from priorly.kernels.jit.records import Buffer, as_opened
from priorly.kernels.jit.simd import all_within, cells
from priorly.kernels.kalman.discretise import predicted_mean, set_interval, thornton_predict
from priorly.kernels.kalman.gate import apply_verdicts, rejected_log_density, try_row
from priorly.kernels.kalman.linearising import linearise_sensors, predict
from priorly.kernels.kalman.reacquisition import follow_runs
from priorly.kernels.kalman.sensors import set_accuracy
from priorly.kernels.kalman.step import clear_totals, log_evidence
from priorly.kernels.kalman.storing import Gaussians, begin_series
from priorly.kernels.kalman.ud import copy_belief, ud_factorise, weighted_gram_schmidt
from priorly.kernels.kalman.workspace import FactoredBelief, NonlinearWorkspace, Status, Workspace
from priorly.kernels.links import INTERVAL, NOW, READINGS, Links, RowVector
from priorly.kernels.rows import row_fits
from priorly.kernels.spaces import add, normalise, subtract

_FAR = 30.0  # sds, beyond which a tail's probability nears underflow
_SAME_DIRECTION = 1e-9


class Mode:
    """One of the models. After the modes' records comes one more, for their combination and the gate's past."""

    nonlinear: NonlinearWorkspace
    first_link: int  # its functions' place among all the links; a model of matrices has none
    last_link: int
    by_accuracy: bool  # its readings' sds are the row's settings

    log_probability: float  # log μ; in the combined record, the log evidence
    log_prior: float  # log c
    log_weight: float  # scratch
    diffuse_log_evidence: float  # what its diffuse directions accounted for before the latest row
    earlier: FactoredBelief  # the belief at the row before, for the smoother and the simulation
    moved: bool  # for the smoother: a transition follows the row that it has come to
    mixture: FactoredBelief  # as far as it has been added up
    mixture_weight: float


Modes = Annotated[Buffer, "records"]


class Bank(NamedTuple):
    """What the modes share."""

    log_transition: Annotated[Floats, "modes modes"]  # log T
    links: Links
    series: Annotated[Floats, "modes _ _"]  # the power series of each continuous model of matrices
    vector: RowVector


class Mixtures(NamedTuple):
    """Each mode's belief and log probability, for each of some series or rows."""

    beliefs: Gaussians
    log_probabilities: Annotated[Floats, "_ modes"]


StoredMixtures = Annotated[Mixtures, OUT]


def bank_fits(n: AxisSizes) -> bool:
    return n.records == n.modes + 1 and row_fits(n)


@inlined
def mode_at(modes: Modes, index: int) -> Mode:
    return as_opened(modes[index])


@inlined
def work_at(modes: Modes, index: int) -> Workspace:
    return mode_at(modes, index).nonlinear.work


@inlined
def combined(modes: Modes) -> Mode:
    return mode_at(modes, len(modes) - 1)


@called
def load_mixture(modes: Modes, stored: Mixtures, index: int) -> None:
    count = len(modes) - 1
    for j in range(count):
        mode = mode_at(modes, j)
        begin_series(mode.nonlinear.work, stored.beliefs, index * count + j)
        mode.log_probability = stored.log_probabilities[index, j]


@inlined
def log_add_exp(one: float, other: float) -> float:
    high, low = max(one, other), min(one, other)
    return high + math.log1p(math.exp(low - high)) if low > -math.inf else high


@called
def _add_to_mixture(mode: Mode, other: FactoredBelief, weight: float) -> None:
    """Add a belief to a mode's `mixture` by moment matching. With a as its share of the weight so far:

    δ = x₂ ⊟ x₁      x = x₁ ⊞ a δ      P = (1 - a) P₁ + a P₂ + a (1 - a) δ δ'
    """
    if not weight > 0:
        return
    work, states, target = mode.nonlinear.work, mode.nonlinear.work.states, mode.mixture
    mode.mixture_weight += weight
    share = weight / mode.mixture_weight
    if share >= 1:
        copy_belief(target, other, states)
    elif share > 0:
        delta, spread = work.other_scratch, work.cov
        subtract(mode.nonlinear.state_space, delta, other.mean, target.mean)
        if work.exact:  # the modes' rounding would pass for a variance of what all have read exactly
            delta[:] = chop(delta, abs(target.mean))
        add(mode.nonlinear.state_space, target.mean, share * delta)
        for j in range(states):
            work.w[j], work.w_weights[j] = target.u[j], (1 - share) * target.d[j]
            work.w[states + j], work.w_weights[states + j] = other.u[j], share * other.d[j]
            spread[j] = share * (1 - share) * delta[j] * delta
        if not work.exact and ud_factorise(work, target, 2 * states, spread):
            return
        weighted_gram_schmidt(work, target, 2 * states)
        for j in range(states):
            work.w[j], work.w_weights[j] = target.u[j], target.d[j]
        work.w[states], work.w_weights[states] = delta, share * (1 - share)
        weighted_gram_schmidt(work, target, states + 1)


@inlined
def _same_diffuse_basis(one: FactoredBelief, other: FactoredBelief) -> bool:
    same = one.diffuse_rank == other.diffuse_rank
    for k in range(one.diffuse_rank if same else 0):
        same &= all_within(one.diffuse_basis[k] - other.diffuse_basis[k], _SAME_DIRECTION)
    return same


@called
def mix(modes: Modes, log_transition: Floats) -> None:
    """Find each mode's c, and start it from the mixture of those that it may have come from."""
    count = len(log_transition)
    for j in range(count):
        mode = mode_at(modes, j)
        mode.log_prior = -math.inf
        mode.mixture_weight = 0.0
        for i in range(count):
            mode.log_prior = log_add_exp(mode.log_prior, mode_at(modes, i).log_probability + log_transition[i, j])
        for i in range(count):
            other = mode_at(modes, i)
            belief = other.nonlinear.work.belief
            # Beliefs that leave different directions undetermined have no normal mixture, so those stay apart.
            if mode.log_probability == -math.inf or _same_diffuse_basis(belief, mode.nonlinear.work.belief):
                _add_to_mixture(mode, belief, math.exp(other.log_probability + log_transition[i, j] - mode.log_prior))
    for j in range(count):
        mode = mode_at(modes, j)
        if mode.mixture_weight > 0:
            copy_belief(mode.nonlinear.work.belief, mode.mixture, mode.nonlinear.work.states)


@called
def set_motion(work: Workspace, bank: Bank) -> None:
    """Give a model of matrices the inputs, F, Q and B that lead to this row."""
    row = cells(bank.vector, 0)
    copy_first(work.inputs, onwards(row, READINGS + work.measures), work.input_count)
    set_interval(work, bank.series, row[INTERVAL], row[NOW])


@called
def predict_mode(mode: Mode, bank: Bank) -> bool:
    """A mode's time update, if time has passed. Return whether its transition is defined here."""
    work, row = mode.nonlinear.work, cells(bank.vector, 0)
    if not row[INTERVAL] > 0:
        return True
    if mode.last_link > 0:
        return predict(mode.nonlinear, bank.links[mode.first_link : mode.last_link], row)
    set_motion(work, bank)
    thornton_predict(work)
    work.belief.mean[:] = predicted_mean(work)
    return True


@called
def set_sensors(mode: Mode, bank: Bank) -> bool:
    """Set a mode's H, R and reading as they are on this row. Return whether its sensors are defined here."""
    work, row = mode.nonlinear.work, cells(bank.vector, 0)
    if mode.last_link > 0:
        return linearise_sensors(mode.nonlinear, bank.links[mode.first_link : mode.last_link], row)
    copy_first(work.reading, onwards(row, READINGS), work.measures)
    if mode.by_accuracy:
        set_accuracy(work, onwards(row, READINGS + work.measures + work.input_count))
        for i in range(work.measures):
            work.exact |= work.sensors.noise_cov[i, i] == 0
    return True


@called
def _pool_verdicts(modes: Modes, interval: float, restarts: bool) -> float:
    """Reject what every mode rejects, and give each the verdicts. Return what those add to the log evidence."""
    count, gate = len(modes) - 1, combined(modes).nonlinear.work.gate
    likeliest = mode_at(modes, 0)
    for j in range(count):
        if mode_at(modes, j).log_prior > likeliest.log_prior:
            likeliest = mode_at(modes, j)
    work = likeliest.nonlinear.work
    gate.reading[:], gate.raw[:] = work.gate.reading, work.gate.raw
    for column in range(work.measures):
        verdict = int(work.gate.verdicts[column])
        for j in range(count):
            if mode_at(modes, j).log_prior > -math.inf:
                verdict &= int(work_at(modes, j).gate.verdicts[column])
        gate.verdicts[column] = verdict
    follow_runs(gate, work, interval, restarts)
    log_rejected = -math.inf
    for j in range(count):
        mode = mode_at(modes, j)
        mode.nonlinear.work.gate.verdicts[:] = gate.verdicts
        log_rejected = log_add_exp(log_rejected, mode.log_prior + rejected_log_density(mode.nonlinear.work))
    for column in range(work.measures):
        if math.isnan(gate.raw[column]):
            gate.verdicts[column] = 0
    return log_rejected


@called
def imm_step(modes: Modes, bank: Bank, restarts: bool) -> Status:
    """Take the row in the bank's vector. If a function fails, the combined record's `culprit` is its mode."""
    count, whole, row = len(modes) - 1, combined(modes), cells(bank.vector, 0)
    if row[INTERVAL] > 0:
        mix(modes, bank.log_transition)
    for j in range(count):
        mode, work = mode_at(modes, j), work_at(modes, j)
        whole.nonlinear.culprit = j
        work.steady_rows = 0
        clear_totals(work)
        diffuse = work.belief.diffuse_rank > 0
        mode.diffuse_log_evidence = log_evidence(work) if diffuse else work.belief.diffuse_log_evidence
        if not row[INTERVAL] > 0:
            mode.log_prior = mode.log_probability
        if mode.log_prior > -math.inf:
            if not (predict_mode(mode, bank) and set_sensors(mode, bank)):
                return Status.UNDEFINED
            if try_row(work, False, work.reading, onwards(row, READINGS)) == Status.OVERFLOW:
                return Status.OVERFLOW
    log_rejected = _pool_verdicts(modes, row[INTERVAL], restarts) if whole.nonlinear.work.gate.active else 0.0
    evidence = -math.inf
    for j in range(count):
        mode, work = mode_at(modes, j), work_at(modes, j)
        mode.log_probability = mode.log_prior
        if mode.log_prior > -math.inf:
            apply_verdicts(work, Status.TAKEN)
            normalise(mode.nonlinear.state_space, work.belief.mean)
            mode.log_probability += log_evidence(work) - mode.diffuse_log_evidence
        evidence = log_add_exp(evidence, mode.log_probability)
    if evidence == -math.inf:
        return Status.IMPOSSIBLE
    whole.log_probability += evidence + log_rejected
    for j in range(count):
        mode_at(modes, j).log_probability -= evidence
    return Status.TAKEN


@called
def combine_modes(modes: Modes) -> None:
    """Leave the estimate in the combined record's `mixture`."""
    combined(modes).mixture_weight = 0.0
    for j in range(len(modes) - 1):
        mode = mode_at(modes, j)
        _add_to_mixture(combined(modes), mode.nonlinear.work.belief, math.exp(mode.log_probability))


@called
def pit_residuals(modes: Modes, tails: Floats) -> None:
    """The probability integral transform (PIT) of each reading under the mixture, given the columns to its left.

    It is written as the smaller tail's probability, negative if that is the lower one. A reading that is too far out
    for that is given in sds instead, as the nearest mode has it.
    """
    count = len(modes) - 1
    for j in range(count):
        mode_at(modes, j).log_weight = mode_at(modes, j).log_prior
    for column in range(work_at(modes, 0).measures):
        top, nearest, below, above = -math.inf, math.inf, 0.0, 0.0
        for j in range(count):
            top = max(top, mode_at(modes, j).log_weight)
        for j in range(count):
            mode, work = mode_at(modes, j), work_at(modes, j)
            weight, score = math.exp(mode.log_weight - top), work.innovations[column]
            if weight > 0 and not math.isnan(score):
                tail = weight * math.erfc(abs(score) / math.sqrt(2)) / 2
                below = below + tail if score < 0 else below + weight - tail
                above = above + weight - tail if score < 0 else above + tail
                if abs(score) < abs(nearest):
                    nearest = score
                for i in range(work.sensors.count if column < work.measures - 1 else 0):
                    if work.sensors.columns[i] == column:
                        mode.log_weight += math.log(work.sensors.inverse_sds[i]) - score * score / 2
        smaller = above if above < below else -below
        tails[column] = nearest if _FAR < abs(nearest) < math.inf else smaller / (above + below)
