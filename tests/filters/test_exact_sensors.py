"""Sensors with no noise, or with noises that are tied, against the many-digit oracle."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_matches, assert_solves, product_of, solve

import priorly as pr

STEPS = 4


def tenths(rng, *shape):
    """A sparse matrix whose products round, so that what should cancel does not quite."""
    return rng.integers(-9, 10, shape) * (rng.random(shape) < 0.6) / 10


def assert_agrees(transition, process_root, observation, noise_root, prior_cov, rng):
    """The oracle gets covariances that are exactly singular, and the model gets them rounded."""
    state, readings = rng.normal(size=len(transition)), []
    for _ in range(STEPS):
        readings.append(observation @ state + noise_root @ rng.normal(size=noise_root.shape[1]))
        state = transition @ state + process_root @ rng.normal(size=process_root.shape[1])
    readings = np.where(rng.random(np.shape(readings)) < 0.2, np.nan, readings)
    initial = None if prior_cov is None else (np.zeros(len(state)), prior_cov)
    answers = solve(transition, product_of(process_root), observation, product_of(noise_root), readings, initial)
    matrices = transition, process_root @ process_root.T, observation, noise_root @ noise_root.T
    model = pr.LinearModel(*matrices, initial and pr.MultivariateNormal(*initial))
    for verb, answer in zip((model.filter, model.smooth), answers, strict=True):
        assert_matches(verb(readings), answer, tolerance=1e-5, least_sd=1e-4)


@pytest.mark.parametrize("width", [1, 1e16, 1e30, 1e38, None])
@pytest.mark.parametrize("seed", range(16))
def test_random_models_with_a_singular_noise(seed, width):
    rng = np.random.default_rng(seed)
    states, measures = rng.integers(2, 4), rng.integers(2, 5)
    transition = np.eye(states) + np.triu(tenths(rng, states, states), 1) if seed % 2 else tenths(rng, states, states)
    process_root, noise_root = tenths(rng, states, rng.integers(1, states + 1)), tenths(rng, measures, measures - 1)
    prior_cov = width and width * np.eye(states)
    assert_agrees(transition, process_root, tenths(rng, measures, states), noise_root, prior_cov, rng)


@pytest.mark.parametrize("seed", range(16))
def test_two_sensors_that_share_all_their_noise_beside_one_that_shares_some(seed):
    """Taking the first sensor's noise out of the other two leaves them a covariance that is only rounding error."""
    rng = np.random.default_rng(seed)
    noise_root = rng.uniform(0.1, 1, (3, 2)) * [[1, 0], [1, 0], [1, 1]]
    observation = rng.normal(size=(3, 2)) * [[0, 1], [0, 1], [1, 0]]
    assert_agrees(rng.normal(size=(2, 2)), rng.normal(size=(2, 2)), observation, noise_root, np.eye(2), rng)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_an_exact_sensor_at_a_right_angle_spoils_no_other(order):
    observation, noise_root = np.array([[1, 0], [np.cos(np.pi / 2), 1]])[order], np.array([[1.0], [0]])[order]
    transition = np.array([[0.9, 0], [0.3, 0.8]])
    assert_agrees(transition, np.eye(2), observation, noise_root, np.eye(2), np.random.default_rng(1))


@pytest.mark.parametrize("width", [1e20, 1e30, 1e100])
def test_exact_positions_under_a_very_wide_prior_leave_the_velocity_its_noise(width):
    start = pr.MultivariateNormal([0, 0], width * np.eye(2))
    track = pr.constant_velocity(3, 0, initial=start).filter([1.0, 4.0])
    assert_allclose(track.sd[1], [0, 3 / np.sqrt(3)])  # a step's mean velocity is off its last by process_sd √(t / 3)


def test_a_wide_prior_that_cancels_in_two_steps_leaves_no_rounding():
    """The first state's row of W starts with zeros in the wide columns, which the elimination fills and empties."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        matrices = tenths(rng, 4, 4), np.eye(4), tenths(rng, 1, 4), [[1]]
        initial, readings = (np.zeros(4), np.diag([1e38, 1, 1e38, 1e38])), rng.normal(size=STEPS)
        model = pr.LinearModel(*matrices, pr.MultivariateNormal(*initial))
        assert_solves(model, solve(*matrices, readings, initial), readings, tolerance=1e-5)


def test_the_rounding_of_an_exact_reading_is_not_taken_for_a_state_that_has_shrunk_away():
    """By the fifth row the second state is 1e-24 of itself, so the readings say nothing of where it began."""
    transition, observation, start = np.diag([0.9, 1e-6]), [[1.0, 0.7]], (np.zeros(2), np.eye(2))
    readings = [np.nan] * 4 + [1.3 * 0.9**k for k in range(4, 7)]
    model = pr.LinearModel(transition, np.zeros((2, 2)), observation, [[0.0]], initial=pr.MultivariateNormal(*start))
    track = model.smooth(readings)
    _, answer = solve(transition, np.zeros((2, 2)), observation, [[1e-30]], readings, start)
    assert track.mean[0] == pytest.approx(answer.mean[0], abs=1e-6) == [1.3, 0]
    assert track.sd[0] == pytest.approx(np.sqrt(answer.cov[0].diagonal()), abs=1e-6) == [0, 1]


@pytest.mark.parametrize("seed", range(20))
def test_exact_readings_of_a_shrinking_state_leave_honest_error_bars(seed):
    rng = np.random.default_rng(seed)
    modes, observation, first = rng.normal(size=(3, 3)), rng.normal(size=(1, 3)), rng.normal(size=3)
    transition = modes @ np.diag([0.9, 0.6, 10.0 ** -rng.integers(2, 7)]) @ np.linalg.inv(modes)
    states = np.array(list(itertools.accumulate(range(7), lambda state, _: transition @ state, initial=first)))
    initial = pr.MultivariateNormal(np.zeros(3), np.eye(3))
    model = pr.LinearModel(transition, np.zeros((3, 3)), observation, [[0.0]], initial=initial)
    track = model.smooth(states @ observation.T)
    assert (np.abs(track.mean - states) < 5 * track.sd + 1e-6).all()
