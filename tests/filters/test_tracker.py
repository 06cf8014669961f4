"""Live stepping, and saved trackers."""

import copy
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import priorly as pr

SAVED = Path(__file__).parents[1] / "saved"
CART = pr.LinearModel.continuous([[0, 1], [0, -0.1]], np.diag([0, 0.2]), [[1, 0]], [[0.3]], control=[[0], [1]])
TIMES = [0, 0.5, 0.5, 2, 3, 4, 5.5, 6]
READINGS = [0.1, np.nan, 0.4, 2.2, 90, 6.5, 11, 13]
INPUTS = [1, np.nan, 0.5, 1, np.nan, 0, -1, 0]


@pytest.mark.parametrize("restart", range(8))
@pytest.mark.parametrize(
    "clock",
    [float, lambda s: datetime(2024, 1, 1) + timedelta(seconds=s), lambda s: np.timedelta64(int(1000 * s), "ms")],
)
def test_steps_equal_the_bulk_run_across_a_restart(tmp_path, restart, clock):
    bulk, tracker = CART.filter(READINGS, time=TIMES, inputs=INPUTS, gate=0.999), CART.tracker(gate=0.999)
    for k in range(8):
        if k == restart:
            tracker.save(tmp_path / "saved.json")
            tracker = CART.tracker(resume=tmp_path / "saved.json")
        tracker.step(READINGS[k], time=clock(TIMES[k]), inputs=INPUTS[k])
        assert_allclose(tracker.mean, bulk.mean[k], atol=1e-12)
        assert_allclose(tracker.cov, bulk.cov[k], atol=1e-12)
        assert tracker.rejected == (k == 4)
    assert tracker.log_evidence == pytest.approx(bulk.log_evidence)


@pytest.mark.parametrize("steps", [1, 5])
def test_trackers_saved_in_format_1_carry_on(steps):
    tracker = CART.tracker(resume=SAVED / f"version-1-after-{steps}.json")
    for reading, time, pushed in list(zip(READINGS, TIMES, INPUTS, strict=True))[steps:]:
        tracker.step(reading, time=time, inputs=pushed)
    bulk = CART.filter(READINGS, time=TIMES, inputs=INPUTS, gate=0.999)
    assert_allclose(tracker.mean, bulk.mean[-1])
    assert_allclose(tracker.cov, bulk.cov[-1])
    assert tracker.log_evidence == pytest.approx(bulk.log_evidence)


def test_readings_may_be_dicts_with_their_own_accuracy():
    model = pr.local_level(0, "sd", axes=2)
    tracker = model.tracker(measures=["east", "north"])
    tracker.step({"north": 4}, sd=2)
    tracker.step({"north": 8, "east": 1}, sd=2)
    tracker.step(None)
    assert (tracker.names, *tracker.mean) == (("east", "north"), 1, pytest.approx(6))
    assert_allclose(tracker.expected(sd=1).var, [5, 3])


def test_a_step_after_a_prediction_predicts_only_what_is_left():
    tracker = pr.local_level(1, 1).tracker()
    tracker.step(0, time=0.1)
    tracker.predict(0.2)
    tracker.step(None, time=0.3)
    tracker.predict(1)
    tracker.step(None, time=5.1)
    assert tracker.belief.var == pytest.approx(6)


def test_an_undetermined_belief_can_be_read_and_assigned_back():
    tracker = pr.constant_velocity(1, 2).tracker()
    assert tracker.expected().sd == np.inf
    tracker.step(3)
    assert tracker.expected().var == pytest.approx(8)
    tracker.belief = tracker.belief
    tracker.step(5)
    assert_allclose(tracker.mean, [5, 2])


def test_a_copy_goes_its_own_way():
    tracker = pr.local_level(0, 1).tracker()
    tracker.step(0)
    twin = copy.deepcopy(tracker)
    twin.step(np.array([2.0]))
    assert (tracker.mean[0], twin.mean[0]) == (0, 1)


@pytest.mark.parametrize(
    ("model", "call", "error"),
    [
        (pr.local_level(1, 1), lambda t: t.step(np.array([np.inf]), time=9), pr.InputError),
        (pr.local_level(1, 1), lambda t: t.step(np.ones(2), time=9), pr.InputError),
        (pr.local_level(1, 1), lambda t: t.step(1, time=-1), pr.InputError),
        (pr.local_level(1, 1), lambda t: t.step(1, time=np.nan), pr.InputError),
        (pr.local_level(1, 1), lambda t: t.step(1, time=datetime(2024, 1, 1)), pr.InputError),
        (pr.local_level(1, 1), lambda t: t.step(1, speed=2), pr.InputError),
        (pr.local_level(1, 1), lambda t: t.predict(-1), pr.InputError),
        (pr.local_level(0, 0), lambda t: t.step(np.array([2.0]), time=9), pr.ImpossibleEvidence),
        (CART, lambda t: t.step(1, time=9), pr.InputError),
    ],
)
def test_a_refused_call_changes_nothing(tmp_path, model, call, error):
    tracker = model.tracker()
    tracker.step(1, time=0)
    tracker.save(tmp_path / "before")
    with pytest.raises(error):
        call(tracker)
    tracker.save(tmp_path / "after")
    assert (tmp_path / "after").read_text() == (tmp_path / "before").read_text()


def test_a_saved_tracker_needs_the_same_state_but_not_the_same_noise(tmp_path):
    tracker = pr.constant_velocity(1, 1).tracker()
    tracker.step(4)
    tracker.save(path := tmp_path / "saved")
    assert_array_equal(pr.constant_velocity(2, 3).tracker(resume=path).cov, tracker.cov)
    other_drift = pr.LinearModel.continuous([[0, 1], [0, -1]], np.eye(2), [[1, 0]], [[1]], names=["x", "x_velocity"])
    for model in pr.local_level(1, 1), pr.local_level(1, 1, axes=2), other_drift:
        with pytest.raises(pr.InputError, match="cannot resume"):
            model.tracker(resume=path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "damaged"),
        (lambda text: "[]", "not a saved tracker"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "upgrade"),
        (lambda text: text.replace('"variances": [', '"variances": [-'), "damaged"),
        (lambda text: text.replace('"mean": [', '"mean": [1, '), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, damage, message):
    (tmp_path / "saved").write_text(damage((SAVED / "version-1-after-5.json").read_text()))
    with pytest.raises(pr.InputError, match=message):
        CART.tracker(resume=tmp_path / "saved")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "saved").write_text("old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(pr.InputError, match="No space"):
        CART.tracker().save(tmp_path / "saved")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_step_that_overflows_leaves_the_tracker_as_it_was():
    growing = pr.LinearModel.continuous([[1.0]], [[1.0]], [[1.0]], [[1.0]])
    tracker = growing.tracker()
    tracker.step(1.0, time=0.0)
    tracker.step(2.0, time=1.0)
    with pytest.raises(pr.InputError, match="overflows"):
        tracker.step(3.0, time=1000.0)
    tracker.step(3.0, time=2.0)
    track = growing.filter([1.0, 2.0, 3.0], time=[0.0, 1.0, 2.0])
    assert_allclose(tracker.mean, track.mean[-1])
    assert_allclose(tracker.cov, track.cov[-1])


@pytest.mark.parametrize("options", [{}, {"gate": 0.999}, {"lag": 2}], ids=["plain", "gated", "lagged"])
@pytest.mark.parametrize("timed", [False, True])
def test_an_overflow_over_many_equal_steps_leaves_the_tracker_as_it_was(options, timed):
    """Unread, the variance grows a hundredfold at each step."""
    tracker = pr.LinearModel([[10.0]], [[0.0]], [[1.0]], [[1.0]]).tracker(pr.Normal(1, 2), **options)
    for k in range(140):
        tracker.step(None, k if timed else None)
    before = tracker.to_dict()
    for _ in range(2):
        with pytest.raises(pr.InputError, match="overflows"):
            tracker.step(None, 140 if timed else None)
        assert tracker.to_dict() == before
    assert (tracker.mean[0], tracker.cov[0, 0]) == pytest.approx((1e139, 4e278))
