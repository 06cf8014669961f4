"""The interacting multiple model filter, against the sum over every path of modes."""

import copy
import itertools
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import special

import priorly as pr
from priorly.filters import driver
from priorly.filters.methods import imm

SWITCHES = np.array([[0.9, 0.1], [0.3, 0.7]])
MOVE, JOLT = np.array([[1.0, 1], [0, 1]]), np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
START = pr.MultivariateNormal([0, 0], np.eye(2))


def cruise(sd, initial=START):
    return pr.constant_velocity(sd, 1, initial=initial)


def every_path(sds, readings, initial):
    """The exact smoothed probabilities, means and sds, and the log evidence."""
    paths = np.array(list(itertools.product(range(2), repeat=len(readings))))
    noises = (np.square(sds)[np.roll(path, -1)][:, None, None] * JOLT for path in paths)
    tracks = [pr.LinearModel(MOVE, noise, [[1, 0]], [[1]], initial).smooth(readings) for noise in noises]
    logs = np.log(SWITCHES[paths[:, :-1], paths[:, 1:]]).sum(axis=1) + [track.log_evidence for track in tracks]
    shares, means = special.softmax(logs), np.array([track.mean for track in tracks])
    mean = np.tensordot(shares, means, 1)
    var = np.tensordot(shares, [track.sd**2 for track in tracks] + (means - mean) ** 2, 1)
    return shares @ paths, mean, np.sqrt(var), special.logsumexp(logs) - math.log(2)


@pytest.mark.parametrize("initial", [START, None])
@pytest.mark.parametrize("readings", [[0, 0.5, -0.3, 0.2, 5, 11, 16.5, 22], [0, 1, 2.5, np.nan, 3.5, 5, 5.5, 7]])
@pytest.mark.parametrize(("sds", "slack"), [((0.7, 2), 0.2), ((0.1, 3), 0.26)])
def test_the_smoother_is_close_to_the_sum_over_all_paths(readings, initial, sds, slack):
    track = pr.SwitchingModel([cruise(sd, initial) for sd in sds], SWITCHES).smooth(readings)
    chances, mean, sd, evidence = every_path(np.array(sds), readings, initial)
    assert_allclose(track.probabilities[:, 1], chances, atol=0.65 * slack)
    assert_allclose((track.mean - mean) / sd, 0, atol=slack)
    assert 1 - slack < (track.sd / sd).min() and (track.sd / sd).max() < 1 + 2 * slack
    assert track.log_evidence == approx(evidence, abs=3.5 * slack)


def test_the_smoother_is_exact_where_the_filter_has_had_nothing_to_mix():
    readings = [0.5, 7]
    track = pr.SwitchingModel([cruise(0.1), cruise(3)], SWITCHES).smooth(readings)
    found = track.probabilities[:, 1], track.mean, track.sd, track.log_evidence
    for ours, exact in zip(found, every_path(np.array([0.1, 3]), readings, START), strict=True):
        assert_allclose(ours, exact)


def test_each_path_steps_back_by_its_own_matrices():
    rng, start = np.random.default_rng(0), pr.MultivariateNormal([1, 2, 3], np.eye(3))
    moves, sensors, noises = rng.normal(size=(3, 3, 3)), rng.normal(size=(3, 2, 3)), [np.eye(2), 0.5 + np.eye(2)] * 2
    jolts = [each @ each.T for each in (rng.normal(size=(3, rank)) for rank in (3, 0, 1))]
    models = [pr.LinearModel(*matrices, start) for matrices in zip(moves, jolts, sensors, noises, strict=False)]
    readings = rng.normal(size=(4, 2))
    tracks = [model.smooth(readings) for model in models]
    shares, means = special.softmax([track.log_evidence for track in tracks]), np.array([each.mean for each in tracks])
    mean = np.tensordot(shares, means, 1)
    covs = [each.cov for each in tracks] + (means - mean)[..., None] * (means - mean)[..., None, :]
    track = pr.SwitchingModel(models, np.eye(3)).smooth(readings)
    assert_allclose(track.probabilities, [shares] * 4)
    assert_allclose(track.mean, mean)
    assert_allclose(track.cov, np.tensordot(shares, covs, 1))


def test_rounding_between_modes_is_no_variance_of_what_is_read_exactly():
    rng = np.random.default_rng(0)
    for _ in range(10):
        move, start = np.eye(3) + np.triu(rng.normal(size=(3, 3)), 1), pr.MultivariateNormal([0, 0, 0], 100 * np.eye(3))
        model = pr.LinearModel(move, np.zeros((3, 3)), rng.normal(size=(2, 3)) * [1, 1, 0], np.diag([0, 1e-5]), start)
        readings, both = model.simulate(12, rng=rng).readings, pr.SwitchingModel([model] * 2, SWITCHES)
        track = both.smooth(readings)
        assert_allclose(track.mean, model.smooth(readings).mean, atol=1e-6)
        assert_allclose(track.probabilities, both.filter(readings).probabilities, atol=1e-9)


def test_without_switches_it_is_the_exact_mixture_and_loses_no_model():
    readings = np.r_[np.tile([0, 30], 5), np.full(4000, 30)]
    models = pr.local_level(0.1, 1), pr.local_level(30, 1)
    track, evidences = pr.SwitchingModel(models, np.eye(2)).filter(readings), [m.log_evidence(readings) for m in models]
    assert_allclose(track.probabilities[[9, -1]], [[0, 1], [1, 0]], atol=1e-300)
    assert track.log_evidence == approx(special.logsumexp(evidences) - math.log(2))
    assert_allclose(pr.SwitchingModel(models, np.eye(2)).smooth(readings).mean, models[0].smooth(readings).mean)


def turn(state, dt, rate, gain=1.0):
    return pr.MultivariateNormal([state[0] + gain * rate * dt, np.sin(state[1])], 0.1 * dt * np.eye(2))


def compass(state):
    return pr.Normal(state[0] + state[1] ** 2, 0.3)


HEADING = pr.MultivariateNormal([3, 0], 0.1 * np.eye(2), names=["heading", "bias"])
LOG = pd.DataFrame(
    {
        "t": [0, 1, 1, 2.5, 4, 3, 5, 0, 2, 3],
        "g": [*"aaaaaaabbb"],
        "y": [3, -3, np.nan, -2, 0.2, 1.6, 1, 3.1, -2.8, -2.5],
        "z": np.nan,
        "rate": [0.3, None, 0.8, None, 1, 1, 0, 0.1, 0.1, 0],
        "sd": [1, 2, None, 1, 0.2, 0.1, 1, 1, 2, 1],
    }
)
ALONE = {
    "diffuse": (pr.constant_acceleration(0.5, "sd"), {"measures": "y"}),
    "never determined": (pr.constant_velocity(0.5, 0.2, axes=2), {"measures": ["y", "z"]}),
    "singular": (
        pr.LinearModel(MOVE, np.diag([0, 1]), [[1, 0]], [[0.1]], control=[[0], [1]]),
        {"measures": "y", "inputs": "rate"},
    ),
    "unscented": (pr.StateSpaceModel(HEADING, turn, {"y": compass}, ["heading", "y"]), {}),
    "extended": (pr.StateSpaceModel(HEADING, turn, {"y": compass}, ["heading", "y"]), {"method": "extended"}),
}


@pytest.mark.parametrize("name", ALONE)
@pytest.mark.parametrize("verb", ["filter", "smooth"])
def test_copies_of_one_model_are_that_model(name, verb):
    model, options = ALONE[name]
    found, expected = (
        getattr(each, verb)(LOG, time="t", by="g", gate=0.99, **options)
        for each in (pr.SwitchingModel([model, model], SWITCHES), model)
    )
    for ours, theirs in (found, expected), (found.forecast(2), expected.forecast(2)):
        known = np.isfinite(theirs.sd)
        assert_allclose(ours.mean[known], theirs.mean[known], atol=1e-8)
        assert_allclose(ours.sd, theirs.sd, atol=1e-8)
    assert_array_equal(found.rejected, expected.rejected)
    assert_allclose(found.innovations, expected.innovations, atol=1e-8)
    assert_allclose(found.probabilities[:3], [[0.5, 0.5], [0.6, 0.4], [0.6, 0.4]])
    assert (found.log_evidence, found.concerns) == (approx(expected.log_evidence), expected.concerns)


@pytest.mark.parametrize("name", ["diffuse", "unscented"])
def test_a_smoother_in_stretches_gives_the_same(name, monkeypatch):
    model, options = ALONE[name]
    other = pr.constant_acceleration(3, "sd") if name == "diffuse" else STILL
    model = pr.SwitchingModel([model, other], SWITCHES)
    log = pd.concat([LOG.assign(t=LOG.t + 6 * k, y=LOG.y + 40 * (k > 5)) for k in range(12)])
    whole = model.smooth(log, time="t", by="g", gate=0.99, **options)
    monkeypatch.setattr(driver, "_BLOCK_ROWS", (4, 4))
    monkeypatch.setattr(imm, "stretches", lambda span, *_: driver.stretches(span, 1, 0, least_bytes=11))
    divided = model.smooth(log, time="t", by="g", gate=0.99, **options)
    for field in "mean", "cov", "probabilities", "innovations", "rejected", "log_evidence":
        assert_array_equal(getattr(divided, field), getattr(whole, field))
    assert_array_equal(divided.forecast(2).mean, whole.forecast(2).mean)


def test_the_smoother_keeps_no_belief_for_each_row_and_mode(monkeypatch):
    monkeypatch.setattr(imm, "_STRETCH_BYTES", 0)
    model = pr.SwitchingModel([cruise(0.1), cruise(2)], SWITCHES)
    readings, times = np.random.default_rng(0).normal(size=100_000), np.arange(100_000.0)
    model.smooth(readings[:9], times[:9])
    tracemalloc.start()
    track = model.smooth(readings, times)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert track.mean.nbytes < kept and peak - kept < 2 * (readings.nbytes + times.nbytes)


STILL = pr.LinearModel(np.eye(2), 0.01 * np.eye(2), [[1, 0]], [[0.1]], HEADING)


@pytest.mark.parametrize(
    ("models", "columns", "keywords"),
    [
        ([pr.constant_velocity(sd, "sd") for sd in (0.1, 2)], {"measures": "y"}, {"sd": "sd"}),
        ([ALONE["singular"][0]] * 2, ALONE["singular"][1], {"inputs": "rate"}),
        ({"still": STILL, "turning": ALONE["unscented"][0]}, {}, {"rate": "rate", "gain": "gain"}),
    ],
)
def test_a_tracker_equals_the_bulk_run_across_a_restart(tmp_path, models, columns, keywords):
    model, log = pr.SwitchingModel(models, SWITCHES), LOG[:7].sort_values("t", kind="stable").assign(gain=1.2)
    bulk, tracker = model.filter(log, time="t", gate=0.99, **columns), model.tracker(gate=0.99, measures="y")
    for k, row in enumerate(log.to_dict("records")):
        tracker.save(tmp_path / "saved")
        tracker = copy.deepcopy(model.tracker(resume=tmp_path / "saved"))
        given = {name: row[column] for name, column in keywords.items()}
        with pytest.raises(pr.InputError):
            tracker.step(np.inf, time=row["t"], **given)
        tracker.step(row["y"], time=row["t"], **given)
        signals = tracker._signal_columns([])
        cells = tracker._cells(signals.values())
        assert dict(zip(tracker._header(signals), cells, strict=True)) == approx(
            dict(bulk.to_frame().drop(columns="t").iloc[k]), nan_ok=True
        )
    assert tracker.log_evidence == approx(bulk.log_evidence)


def test_the_expected_reading_has_the_moments_of_the_mixture():
    models = [pr.LinearModel([[1]], [[0]], [[gain]], [[noise]], pr.Normal(2, 1)) for gain, noise in ((1, 1), (3, 5))]
    tracker = pr.SwitchingModel(models, SWITCHES, [0.75, 0.25]).tracker()
    before, expected = tracker.to_dict(), tracker.expected()
    assert (expected.mean, expected.var) == approx((3, 0.75 * (2 + 1) + 0.25 * (14 + 9)))
    assert tracker.to_dict() == before


def test_a_simulation_fits_its_own_model_and_its_noise_is_found_again():
    def make(wild):
        return pr.SwitchingModel([cruise(0.05, None), cruise(wild, None)], [[0.98, 0.02], [0.1, 0.9]])

    run = make(3).simulate(3000, rng=0)
    fit = pr.fit(make, run.readings, {"wild": 1})
    assert fit.params == approx({"wild": 3}, rel=0.3) and fit.concerns == ()
    for track in fit.model.filter(run.readings), fit.model.smooth(run.readings):
        assert np.mean(np.abs(track.mean - run.states)[2:] < 1.96 * track.sd[2:]) == approx(0.95, abs=0.025)


def test_degrees_and_increments_pass_through():
    walk = {"lat": 50 + np.arange(9) ** 2 * 1e-5, "lon": np.full(9, 8.0), "rolled": np.arange(9.0)}
    rolling = pr.StateSpaceModel(
        pr.Normal(0, 1), lambda x, rolled: pr.Normal(x + rolled, 0), {"lon": lambda x: pr.Normal(x, 1)}
    )
    for model, options in (
        (pr.constant_velocity(1, 2, 2), {"geographic": ("lat", "lon")}),
        (rolling, {"increments": "rolled"}),
    ):
        alone = model.smooth(walk, **options).to_frame()
        assert_allclose(
            pr.SwitchingModel([model] * 2, SWITCHES).smooth(walk, **options).to_frame()[alone.columns], alone, atol=1e-7
        )
    assert_allclose(np.diff(alone["x"]), np.arange(1, 9))


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (
            [pr.local_level(1, 1), pr.constant_velocity(1, 1)],
            r"models\[0\] and models\[1\] differ in their number of states",
        ),
        ([pr.local_level(1, 1, axes=2), pr.constant_velocity(1, 1)], "differ in their"),
        ([cruise(1), STILL], "differ in their states"),
        ([cruise(1), cruise(1, None)], "start"),
        ([cruise(1), pr.Normal(0, 1)], r"models\[1\] must be"),
        ([cruise(1)] * 3, "transition"),
        ([pr.StateSpaceModel(pr.Normal(0, 1), lambda x: pr.Normal(x, 1), lambda x: pr.Poisson(x * x))] * 2, "normal"),
    ],
)
def test_models_that_do_not_go_together_are_named(models, message):
    with pytest.raises(pr.InputError, match=message):
        pr.SwitchingModel(models, SWITCHES).filter([1.0])


def test_a_simulated_sensor_reads_nothing_where_its_column_is_blank():
    model = pr.StateSpaceModel(HEADING, turn, lambda state, shift: pr.Normal(state[0] + shift, 1e-9))
    for each in model, pr.SwitchingModel([model, model], SWITCHES):
        run = each.simulate(3, inputs={"rate": 1, "shift": [1, None, 2]}, rng=0)
        assert_allclose(run.readings[:, 0], run.states[:, 0] + [1, np.nan, 2])
