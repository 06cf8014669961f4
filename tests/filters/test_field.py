"""Latitude and longitude, and odometers."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy.integrate import solve_ivp

import priorly as pr
from priorly.filters import globe
from priorly.frames import geography

DEGREES = {"time": "t", "geographic": ("lat", "lon")}
AXES = np.array([6_378_137.0, 6_378_137.0, 6_356_752.314245])  # WGS 84


def in_space(lat, lon):
    lat, lon = np.radians(lat), np.radians(lon)
    normal = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
    return AXES**2 * normal / np.linalg.norm(AXES * normal, axis=-1, keepdims=True)


def frame_at(points):
    """Degrees, and the unit vectors to the east and the north."""
    up = points / AXES**2 / np.linalg.norm(points / AXES**2, axis=-1, keepdims=True)
    lat, lon = np.arctan2(up[..., 2], np.hypot(up[..., 0], up[..., 1])), np.arctan2(up[..., 1], up[..., 0])
    east = np.stack([-np.sin(lon), np.cos(lon), 0 * lon], axis=-1)
    return np.degrees(lat), np.degrees(lon), east, np.cross(up, east)


def flight(lat, lon, heading, times):
    """The places and velocities of a body that slides freely over the ellipsoid at 250 m/s."""

    def rates(_, state):
        normal, velocity = state[:3] / AXES**2, state[3:]
        return np.r_[velocity, -normal * (velocity**2 / AXES**2).sum() / (normal @ normal)]

    _, _, east, north = frame_at(start := in_space(lat, lon))
    velocity = 250 * (np.sin(np.radians(heading)) * east + np.cos(np.radians(heading)) * north)
    states = solve_ivp(rates, times[[0, -1]], np.r_[start, velocity], "DOP853", times, rtol=1e-13, atol=1e-9).y.T
    return states[:, :3], states[:, 3:]


def fixes(points, times, sd=0.0):
    lat, lon, *_ = frame_at(points + np.random.default_rng(0).normal(0, sd, points.shape))
    return pd.DataFrame({"t": times, "lat": lat, "lon": lon})


def misses(track, points):
    frame = track.to_frame()
    return np.linalg.norm(in_space(frame["lat"].to_numpy(), frame["lon"].to_numpy()) - points, axis=1)


@pytest.mark.parametrize("route", [(50, -5, 290), (35, 160, 60), (80, 10, 0), (-85, 0, 179.9), (0, 179.99, 90)])
def test_a_long_flight_is_straight_wherever_it_goes(route):
    times = np.arange(0.0, 21_000, 10)
    points, velocities = flight(*route, times)
    log = fixes(points, times, sd=5)[:2000]
    log.loc[700:720, ["lat", "lon"]] = np.nan
    log.loc[900, ["lat", "lon"]] = 0, 0
    order = np.random.default_rng(1).permutation(2000)
    track = pr.constant_velocity(1e-5, 5, axes=2).smooth(log.iloc[order], gate=0.99999, **DEGREES)
    assert misses(track, points[order]).max() < 2.5
    east, north = frame_at(in_space(*track.to_frame()[["lat", "lon"]].to_numpy().T))[2:]
    assert_allclose(track.mean[:, 2:3] * east + track.mean[:, 3:] * north, velocities[order], atol=0.02)
    assert track.to_frame()["lon"].abs().max() <= 180
    assert misses(track.forecast(100), points[2000:]).max() < 15
    assert track.concerns == ()
    fit = pr.fit(pr.constant_velocity, log, fixed={"axes": 2}, gate=0.9999, **DEGREES)
    assert fit.params["noise_sd"] == approx(5, rel=0.04)


def test_each_group_is_unrolled_by_itself_and_an_undetermined_place_is_blank():
    times = np.arange(8.0)
    near, far = (fixes(flight(*route, times)[0], times) for route in [(10, 20, 90), (-60, -170, 0)])
    far.loc[0, "lat"] = np.nan
    log = pl.from_pandas(pd.concat([near.assign(unit="a"), far.assign(unit="b")]))
    frame = pr.constant_velocity(1, 1e-3, axes=2).filter(log, by="unit", **DEGREES).to_frame()
    assert frame.columns[:5] == ["t", "unit", "lat", "lon", "east"]
    assert_allclose(frame["lat"], log["lat"].to_numpy(), atol=1e-8)
    assert_allclose(frame["east", "north"][[7, 15]], [[1750, 0], [0, 1500]], atol=0.2)


def test_degrees_are_checked_and_pointed_out():
    log, model = {"t": [0, 1, 2], "lat": [50, 50, 51], "Lon": [100, 100, 100]}, pr.local_level(1, 1, axes=2)
    with pytest.raises(pr.InputError, match="row 0: column 'Lon' holds 100"):
        model.filter(log, geographic=("lon", "lat"))
    with pytest.raises(pr.InputError, match="axes=2"):
        pr.local_level(1, 1).filter(log, **DEGREES)
    assert "geographic=('lat', 'Lon')" in model.filter(log, measures=["lon", "lat"]).concerns[0]


ODOMETER = {
    "t": [3.0, 0, 1, 1.5, 3, 2, 3, 4.5, 0],
    "rolled": [3, 99, 1, None, 0.5, 2, None, None, 7],
    "fix": [None, 0, None, None, None, None, None, None, 5],
    "cart": list("aaaaaaaab"),
}


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("make", "dynamics"), [(pr.LinearModel, 1), (pr.LinearModel.continuous, 0)])
def test_increments_are_each_counted_once(kind, make, dynamics):
    model = make([[dynamics]], [[0]], [[1]], [[1]], control=[[1]])
    table = kind(ODOMETER, strict=False) if kind is pl.DataFrame else kind(ODOMETER)
    track = model.smooth(table, time="t", measures="fix", by="cart", increments=["rolled"])
    assert_allclose(track.mean[:, 0], [6.5, 0, 1, 1, 6.5, 3, 6.5, 6.5, 5], atol=1e-12)
    assert_allclose(track.forecast(2).mean[:, 0], [6.5, 6.5, 5, 5])
    assert_allclose(track.forecast(2, dt=4, inputs=[1, 2]).mean[:, 0], [7.5, 9.5, 6, 8])


def test_increments_follow_the_inputs_in_the_control_and_may_be_an_array():
    model = pr.LinearModel([[1]], [[0]], [[1]], [[1]], control=[[10, 1]])
    track = model.filter([0, np.nan, np.nan], inputs=[1, np.nan, 5], increments=[7, np.nan, 2])
    assert_allclose(track.mean[:, 0], [0, 10, 22])


def test_a_row_with_one_coordinate_is_a_reading_of_that_one():
    model = pr.constant_velocity(0.3, 5, axes=2)
    metres = model.simulate(60, rng=3).readings.copy()
    metres[::2, 0] = metres[1::2, 1] = np.nan
    log = {"lat": 45 + metres[:, 1] / 111_132, "lon": (metres[:, 0] / 78_847) % 360 - 180}
    track, plain = model.smooth(log, geographic=("lat", "lon")), model.smooth(metres)
    assert_allclose(track.mean[:, 2:], plain.mean[:, 2:], atol=1e-3)
    assert_allclose(track.to_frame()["lat"], 45 + plain.mean[:, 1] / 111_132, atol=1e-7, rtol=0)


@pytest.mark.parametrize("lost", [slice(40, 50), slice(50, None)])
def test_a_lone_coordinate_does_not_bend_a_long_flight(lost):
    times = np.arange(60.0) * 20
    whole = fixes(flight(50, 10, 70, times)[0], times)
    log = whole.copy()
    log.iloc[lost, log.columns.get_loc("lon")] = np.nan
    frame = pr.constant_velocity(0.01, 1, axes=2).smooth(log, **DEGREES).to_frame()
    assert_allclose(frame[["lat", "lon"]], whole[["lat", "lon"]], atol=2e-4, rtol=0)


def test_a_filter_in_degrees_peaks_at_twice_its_input_and_its_result(monkeypatch):
    monkeypatch.setattr(geography, "_BLOCK", 512)
    times = np.arange(200_000.0)
    table = {"t": times, "lat": 50 + 1e-5 * times, "lon": 8 + np.sin(times / 1e4)}
    model = pr.constant_velocity(1, 5, axes=2)
    model.filter({name: column[:9] for name, column in table.items()}, "t", geographic=("lat", "lon"))
    tracemalloc.start()
    track = model.filter(table, "t", geographic=("lat", "lon"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    result = track.mean.nbytes + track.cov.nbytes + track.innovations.nbytes + 2 * times.nbytes  # with its degrees
    assert peak < 2 * 3 * times.nbytes + result


def test_degrees_do_not_depend_on_the_blocks_that_they_are_worked_in(monkeypatch):
    rng = np.random.default_rng(0)
    table = {"lat": 70 + rng.normal(0, 0.01, 200).cumsum(), "lon": rng.normal(0, 0.1, 200).cumsum()}
    table["lat"][rng.random(200) < 0.1], table["ship"] = np.nan, np.repeat(list("abcd"), [3, 60, 1, 136])
    smooth = partial(pr.constant_velocity(5, 50, axes=2).smooth, table, by="ship", geographic=("lat", "lon"))
    whole = smooth()
    monkeypatch.setattr(geography, "_BLOCK", 7)
    monkeypatch.setattr(globe, "_BLOCK", 9)
    parted = smooth()
    np.testing.assert_allclose(parted.to_frame().drop("ship"), whole.to_frame().drop("ship"), rtol=1e-9, atol=1e-7)
    np.testing.assert_allclose(parted.cov, whole.cov, rtol=1e-9, atol=1e-7)
