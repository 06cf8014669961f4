"""All that a Gaussian filter holds between rows, as one record.

A matrix that maps states is stored transposed, a row for each state that it acts on, so that applying it adds up
whole rows. Lanes beyond the model's own size are always zero.
"""

from enum import IntEnum

from priorly.kernels.jit.records import ColumnRows, ColumnSquare, PerColumn, PerSource, Row, Square, Tall
from priorly.kernels.jit.vectors import NARROW
from priorly.kernels.spaces import Rotations


class Status(IntEnum):
    """What became of a row. Those from IMPOSSIBLE on end a run."""

    TAKEN = 0
    REJECTED = 1
    IMPOSSIBLE = 2
    OVERFLOW = 3
    UNUSABLE = 4
    UNDEFINED = 5  # a function of the model failed
    NEEDS_COPY = 6  # a live row was left untaken, since it may overflow and could not be undone


# A reading's verdict is a sum of these.
REJECTED = 1  # it was skipped
FAR = 2  # it lay outside the gate or, with heavy tails, far enough out to lose its weight
ABRUPT = 4  # and a long way so
CONTINUES = 8  # it carries on a run from the far reading before it
RESTARTED = 16  # the belief was widened to take it


class FactoredBelief:
    """x = mean + U e + A δ, where e has independent normal entries of variances D, and nothing is known of δ.

    So the finite part of the covariance is P = U D U', with U unit upper triangular. A is the diffuse basis.
    """

    mean: Row
    u: Square  # u[j] is column j of U: 1 in lane j, and 0 beyond it
    d: Row
    diffuse_rank: int  # the number of columns of A
    diffuse_basis: Square  # the columns of A
    diffuse_origin: Square  # each as a direction of the first state, whose scale the evidence is defined by
    diffuse_log_scale: Row  # that direction has become exp(this) times the column
    diffuse_log_evidence: float  # what the directions determined so far add to the log evidence


class Motion:
    """x[k+1] = F x[k] + B u[k] + w, with cov(w) = Q."""

    transition: Square  # F'
    transition_rows: Square  # F, for the backward pass
    transition_rows_ready: bool  # that copy is up to date
    control: ColumnRows  # B'
    cov: Square  # Q
    factored: bool  # the next three are up to date
    noise: Square  # Q is the sum of noise_variances[k] * outer(noise[k], noise[k]) over k below the rank
    noise_variances: Row
    rank: int
    interval: float  # the time step that F, B and Q stand for, or the number of steps if the motion is `stepwise`
    stepwise: bool  # a discrete model, whose intervals are whole numbers of steps
    terms: int  # of a continuous model's power series; 0 for a discrete model
    series: int  # which power series is in force, where they vary by step
    time_unit: float  # the power series is in interval / time_unit
    longest: float  # the longest interval over which it converges quickly


class ScalarReadings:
    """y = H x + v with cov(v) = R, and a row's readings as independent scalars: values[i] = rows[i] @ x + noise."""

    observation: ColumnRows  # H
    noise_cov: ColumnSquare  # R
    stale: bool  # H or R has changed since the scalars were formed
    present: PerColumn
    count: int
    correlated: bool
    columns: PerColumn  # scalar i is this column's reading, less what earlier scalars tell of its noise
    noise_factor: ColumnSquare  # L' in R = L diag(variances) L'
    rows: ColumnRows
    variances: PerColumn
    values: PerColumn
    gains: ColumnRows  # each scalar's Kalman gain
    innovation_variances: PerColumn
    inverse_sds: PerColumn  # of the innovations, or NaN where the variance is zero or infinite
    remainder: ColumnSquare  # scratch for factoring R
    diagonal: PerColumn


class BackwardFilter:
    """All later readings, as at most one pseudo-reading for each state: values[j] = rows[j] @ x + noise."""

    rows: Square  # row j is 0 before lane j and 1 in it
    values: Row
    variances: Row  # infinite in a free slot


class Large:
    """What `large.py` and `large_smoother.py` need. A workspace of narrower rows has no such field."""

    least_width = NARROW + 1

    threaded: bool  # the other cores are free for the threads of BLAS
    expanded: bool  # the latest step has left the filtered covariance multiplied out
    settled: bool  # it all but left D as it was
    declines: bool  # the ordinary step is taken, until the sensors change
    combined: bool  # the latest smoothed belief came from `combine_large`, and so has no gains
    backward: BackwardFilter  # on trial, until its step has proved sound
    a: Square  # the rest is scratch
    b: Square
    c: Square
    d: Row
    diagonal: Row
    spans: Row


class Gate:
    """How readings are judged before they are taken, what became of the latest row, and each column's recent past."""

    active: bool  # there is a gate, a sensor with heavy tails or a restart to make
    entry: int  # the address of `step_with_gate`
    judges: bool  # it decides on restarts by itself, and is not told of them
    sensor: PerColumn  # the first column of the sensor that each column belongs to
    limits: PerColumn  # the largest squared distance accepted, by degrees of freedom less one
    df: PerColumn  # of a column with Student's t noise, and 0 for normal noise
    student_limits: PerColumn  # the largest squared score accepted of such a column

    interval: float
    raw: PerColumn  # the readings as they came
    reading: PerColumn  # and as those of linear sensors
    tried: PerColumn
    verdicts: PerColumn
    scores: PerColumn  # the innovations with every sensor taken
    edge_log_densities: PerColumn  # the log density at the edge of a rejected sensor's region
    site_shifts: PerColumn  # a heavy-tailed reading was taken as a normal one that lies this much higher
    site_variances: PerColumn
    gain: Row
    disturbed: bool  # the belief is that of a trial
    squared_distance: float  # the series' totals before the row
    dof: int
    det_s: float
    log_det_s: float

    lost: bool
    run: PerColumn  # how many far readings have come running
    agreeing: PerColumn  # how many of the latest of those agree
    growing: PerColumn  # how many have built up from just outside the gate, as in a manoeuvre
    last_error: PerColumn
    last_slope: PerColumn
    elapsed: PerColumn  # the time since the column was read
    silence: PerColumn  # the rows since it was accepted
    support: PerColumn  # its readings that passed a check since the start or a restart, as far as they matter
    last_raw: PerColumn
    may_repeat: PerColumn  # an accepted reading has equalled the one before, so a repeat is no sign of a stuck sensor


class Workspace:
    """A model, its belief, the totals of the series so far, and scratch."""

    states: int
    measures: int
    input_count: int
    regressors: int  # so many entries at the end of H's one row come from each row's settings
    exact: bool  # some reading may be free of noise, so a zero variance has to be told from rounding
    copied: bool  # the caller of a live step has a copy, with which to undo it
    motion: Motion
    sensors: ScalarReadings
    gate: Gate
    large: Large

    belief: FactoredBelief
    prior: FactoredBelief  # before the latest row's readings
    spare: FactoredBelief
    backward: BackwardFilter
    later_backward: BackwardFilter  # as it was some rows later, to tell whether it has reached its steady state
    gains: Square  # each pseudo-reading's gain or, in the backward pass's steady state, its map of their values
    shortfalls: Row  # the part of each pseudo-reading's innovation that its gain leaves: r / s
    gains_ready: bool  # those gains are of the latest row
    pending: int  # how many of the sensors' scalars the backward filter has yet to take
    time: float
    inputs: PerColumn  # u
    # Forwards, 1 if the last row was taken with the present sensors, and 2 if it also left the covariance as it was.
    # Backwards, the number of rows that have left the backward filter's covariance as it was.
    steady_rows: int
    magnitude: Row  # the largest that each state has been, which bounds the rounding in its mean

    squared_distance: float  # the series' sum of squared Mahalanobis distances of the innovations
    dof: int  # its degrees of freedom
    det_s: float  # det_s * exp(log_det_s) is the product of det S over the series, S being the innovations' covariance
    log_det_s: float

    reading: PerColumn
    innovations: PerColumn  # standardised
    cov: Square  # P, multiplied out
    w: Tall  # the columns of Thornton's W, for a covariance W diag(w_weights) W' that is yet to be factored
    w_before: Tall  # W as it was, or the size of the terms that each of its entries came from
    w_weights: PerSource
    scratch: Row
    other_scratch: Row


class NonlinearWorkspace:
    """A workspace, and what the EKF and the UKF need beside it."""

    work: Workspace
    state_space: Row
    reading_space: PerColumn
    bounded: bool  # the next two are in use
    low: Row  # each state's bounds
    high: Row
    culprit: int  # the link whose function was tried last, and so the one that failed

    predicted: Row  # the mean of the next state
    expected: PerColumn  # the mean of each reading
    second_differences: ColumnRows  # of each output along each column of U, scaled to act as noise
    u_rows: Square  # U
    steps: Row  # how far along each column of U the sigma points lie


class RotatingWorkspace(NonlinearWorkspace):
    """That of a model with rotations. No other compiles the steps that they need."""

    state_rotations: Rotations
    reading_rotations: Rotations
    iterates: bool  # the sensors may be linearised again, around a trial update
    unread: FactoredBelief  # the belief before those trials
    anchor: Row  # the local coordinates of the point that the sensors are linearised at
