"""The Kalman step behind a validation gate, which tests each sensor by itself (Baarda's data snooping).

Let d² be the squared Mahalanobis distance of a row's innovations, and d²(-s) the same without sensor s. If the model
holds, d² - d²(-s) is chi-squared, with a degree of freedom for each of that sensor's readings. The sensor with the
largest ratio

    (d² - d²(-s)) / limit,   where limit = `gate.limits[degrees of freedom - 1]` is a chi-squared quantile

is rejected if that ratio is at least 1, and the rest are then tested again. In place of its own log density, a
rejected sensor adds to the log evidence that of a reading on the edge of the gate, which is `gate.edge_log_densities`.

A reading with Student's t noise is tested against its own tails, and is taken after the normal ones (`student.py`).
`reacquisition.py` may overrule a rejection.

Baarda (1968), A Testing Procedure for Use in Geodetic Networks.
"""

import math

from priorly.aliases import Floats
from priorly.kernels.jit.addresses import address_of, call, floats_at
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.records import as_opened
from priorly.kernels.kalman.reacquisition import follow_runs, has_verdict, inflate
from priorly.kernels.kalman.sensors import decorrelate_row, innovation_of, predicted_variance
from priorly.kernels.kalman.step import clear_totals, kalman_step, log_normaliser, scalar_update
from priorly.kernels.kalman.student import normal_score, student_site
from priorly.kernels.kalman.ud import copy_belief
from priorly.kernels.kalman.workspace import ABRUPT, FAR, REJECTED, RESTARTED, Status, Workspace

_STUDENT_FAR = 3.5**2  # the squared distance past which a heavy-tailed reading starts to lose its weight
_ABRUPT_RATIO = 9.0  # a squared distance this many times the limit did not build up through a manoeuvre
_NO_SENSOR = -1


@inlined
def gated_step(work: Workspace, moves: bool, reading: Floats, raw: Floats, interval: float, restarts: bool) -> int:
    """`kalman_step`, behind the gate if there is one. Return the value of a `Status`.

    `raw` are the readings before any linearisation. `restarts` says that a review of the log wants a restart here.
    """
    if not work.gate.active:
        return kalman_step(work, moves, reading).value
    work.gate.interval = interval
    return call(work.gate.entry, (address_of(work), int(moves), address_of(reading), address_of(raw), int(restarts)))


def step_with_gate(record: object, moves: int, reading: int, raw: int, restarts: int) -> int:
    """`gated_step` where there is a gate. Kernels call it by its address, so that only a run with one compiles it."""
    work: Workspace = as_opened(record)
    gate = work.gate
    status = try_row(work, moves != 0, floats_at(reading), floats_at(raw))
    if status == Status.OVERFLOW:
        return status.value
    follow_runs(gate, work, gate.interval, restarts != 0)
    log_density = rejected_log_density(work)
    status = apply_verdicts(work, status)
    work.log_det_s -= 2 * log_density  # the log evidence has the term -log_det_s / 2
    return status.value


@inlined
def rejected_log_density(work: Workspace) -> float:
    """What a row's rejected sensors add to the log evidence: the log density at the edge of each one's gate."""
    log_density = 0.0
    for column in range(work.measures):
        log_density += work.gate.edge_log_densities[column] if has_verdict(work.gate, column, REJECTED) else 0.0
    return log_density


@called
def try_row(work: Workspace, moves: bool, reading: Floats, raw: Floats) -> Status:
    """Predict if `moves`, take the normal readings, and give each column its verdict. `apply_verdicts` must follow."""
    gate = work.gate
    gate.squared_distance, gate.dof = work.squared_distance, work.dof
    gate.det_s, gate.log_det_s = work.det_s, work.log_det_s
    for column in range(work.measures):
        gate.reading[column], gate.raw[column] = reading[column], raw[column]
        gate.verdicts[column] = 0
        gate.tried[column] = math.nan if gate.df[column] > 0 else reading[column]
    status = kalman_step(work, moves, gate.tried)
    gate.disturbed = gate.limits[0] < math.inf and (status == Status.IMPOSSIBLE or not _plainly_inside(work))
    if status == Status.OVERFLOW:
        return status
    for column in range(work.measures):
        gate.scores[column] = work.innovations[column]
        if gate.df[column] > 0 and not math.isnan(reading[column]):
            _test_student(work, column)
    while gate.disturbed and _reject_worst(work):
        pass
    return status


@inlined
def _plainly_inside(work: Workspace) -> bool:
    """Whether the standardised innovations of the step just taken are so small that no sensor need be tested.

    Each is conditional only on the columns before it, not on all the others, so it must be within half the limit.
    """
    gate = work.gate
    squared_distance = 0.0
    for column in range(work.measures):
        score = work.innovations[column]
        if score * score > gate.limits[0] / 2:
            return False
        squared_distance += 0.0 if math.isnan(score) else score * score
        if gate.sensor[column] != column and squared_distance > gate.limits[0]:  # in a sensor of several columns
            return False
    return True


@called
def _reject_worst(work: Workspace) -> bool:
    """One round of data snooping. Return whether it rejected a sensor."""
    gate = work.gate
    _update_without(work, _NO_SENSOR)
    squared_distance, dof = work.squared_distance, work.dof
    normaliser_of_all = log_normaliser(work)
    worst, worst_ratio, edge_log_density = _NO_SENSOR, 1.0, 0.0
    for sensor in range(work.measures):
        if gate.sensor[sensor] == sensor and gate.df[sensor] == 0 and not has_verdict(gate, sensor, REJECTED):
            _update_without(work, sensor)
            sensor_dof = dof - work.dof
            limit = gate.limits[max(sensor_dof - 1, 0)]
            # If the rest still contradict an exact prediction, the difference would be inf - inf.
            statistic = squared_distance - work.squared_distance if work.squared_distance < math.inf else 2 * limit
            if statistic / limit >= worst_ratio:
                worst, worst_ratio = sensor, statistic / limit
                edge_log_density = normaliser_of_all - log_normaliser(work) - limit / 2 if sensor_dof > 0 else 0.0
    for column in range(work.measures):
        if gate.sensor[column] == worst:
            gate.verdicts[column] = REJECTED | FAR | (ABRUPT if worst_ratio > _ABRUPT_RATIO else 0)
            gate.edge_log_densities[column] = edge_log_density if column == worst else 0.0
    return worst != _NO_SENSOR


@called
def _update_without(work: Workspace, left_out: int) -> Status:
    """Redo the measurement update with the normal readings that are not rejected, leaving one more sensor out.

    The workspace's totals are then those of this row alone.
    """
    gate = work.gate
    for column in range(work.measures):
        skipped = gate.sensor[column] == left_out or gate.df[column] > 0 or has_verdict(gate, column, REJECTED)
        gate.tried[column] = math.nan if skipped else gate.reading[column]
    copy_belief(work.belief, work.prior, work.states)
    clear_totals(work)
    return kalman_step(work, False, gate.tried)


@inlined
def _test_student(work: Workspace, column: int) -> None:
    """Give a heavy-tailed reading its score and verdict, from e² / (p + r). The letters are those of `student.py`."""
    gate, r = work.gate, work.sensors.noise_cov[column, column]
    e = innovation_of(work, work.prior, column)
    p = predicted_variance(work, work.prior, column)
    squared_distance = e * e / (p + r)
    gate.scores[column] = normal_score(e, p, r, gate.df[column]) if p < math.inf else math.nan
    if squared_distance > _STUDENT_FAR:
        gate.verdicts[column] = FAR | (ABRUPT if squared_distance > _ABRUPT_RATIO * _STUDENT_FAR else 0)
    if squared_distance > gate.student_limits[column]:
        edge = math.sqrt(gate.student_limits[column] * (p + r))
        gate.verdicts[column] = int(gate.verdicts[column]) | REJECTED | FAR
        gate.edge_log_densities[column] = student_site(edge, p, r, gate.df[column]).log_density


@called
def apply_verdicts(work: Workspace, status: Status) -> Status:
    """Carry out the verdicts: inflate for a restart, update without the rejected readings, and take the heavy tails."""
    gate = work.gate
    for column in range(work.measures):
        if has_verdict(gate, column, RESTARTED):
            inflate(work, column)
            gate.disturbed = True
    if gate.disturbed:
        status = _update_without(work, _NO_SENSOR)
        work.squared_distance += gate.squared_distance
        work.dof += gate.dof
        work.log_det_s += gate.log_det_s + math.log(gate.det_s)
    for column in range(work.measures):
        if math.isnan(gate.reading[column]):
            gate.verdicts[column] = 0
        elif has_verdict(gate, column, REJECTED):
            work.innovations[column] = gate.scores[column]
            status = Status.REJECTED if status == Status.TAKEN else status
        elif gate.df[column] > 0:
            work.innovations[column] = gate.scores[column]
            _student_update(work, column)
    return status


@inlined
def _student_update(work: Workspace, column: int) -> None:
    """Update the belief by the normal site (e*, r*) of a heavy-tailed reading, and keep the site for the smoother."""
    gate, belief = work.gate, work.belief
    r, df = work.sensors.noise_cov[column, column], gate.df[column]
    e = innovation_of(work, belief, column)
    p = predicted_variance(work, belief, column)
    if p < math.inf:
        site_e, site_r, log_density = student_site(e, p, r, df)
        work.log_det_s -= 2 * log_density
    else:
        site_e, site_r = e, r * (df + 3) / (df + 1)  # the inverse of the Fisher information
    gate.site_shifts[column], gate.site_variances[column] = site_e - e, site_r
    scalar_update(work, belief, 0, work.sensors.observation[column], site_r, gate.gain)
    belief.mean[:] += site_e * gate.gain
    work.steady_rows = 0


@called
def take_sites(work: Workspace, reading: Floats, sites: Floats) -> int:
    """`decorrelate_row` for a backward pass, with each heavy-tailed reading replaced by its normal site.

    `sites` has two numbers for each column, as the forward pass stored them: the shift e* - e, and the variance r*.
    """
    gate, noise_cov, saved_diagonal = work.gate, work.sensors.noise_cov, work.gate.scores
    for column in range(work.measures):
        gate.tried[column] = reading[column]
        saved_diagonal[column] = noise_cov[column, column]
        if gate.df[column] > 0 and not math.isnan(reading[column]):
            gate.tried[column] += sites[2 * column]
            for other in range(work.measures):
                noise_cov[column, other] = noise_cov[other, column] = 0.0
            noise_cov[column, column] = sites[2 * column + 1]
    work.sensors.stale = True
    count = decorrelate_row(work, gate.tried)
    for column in range(work.measures):
        noise_cov[column, column] = saved_diagonal[column]
    return count
