"""The EM driver, on a mixture of two normals of unit variance and equal weight, whose means are to be found."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special, stats

from priorly.statistics.em import EM, Coordinates, DegenerateError, choose_size


def mixture(values, calls):
    def e_step(means):
        calls.append(means)
        if abs(means).max() > 100:
            raise DegenerateError("a mean has run off")
        logs = stats.norm.logpdf(values, means[:, None]) - np.log(2)
        return special.softmax(logs, axis=0), special.logsumexp(logs, axis=0).sum()

    return EM(e_step, lambda weights: weights @ values / weights.sum(axis=1))


def test_squarem_reaches_the_maximum_in_fewer_steps():
    values, calls = np.random.default_rng(0).normal([-0.4, 0.4], 1, (500, 2)).ravel(), []
    plain, start = mixture(values, calls), np.array([-2.0, 3.0])
    best = optimize.minimize(lambda means: -plain.e_step(means)[1], start, tol=1e-9)
    steps = []
    for em in plain, replace(plain, coordinates=Coordinates(lambda means: means, lambda vector, _: vector)):
        calls.clear()
        found = em.run(em.at(start), 1e-10, 1000)
        assert found.converged and found.parameters == approx(best.x, abs=1e-4)
        steps.append(len(calls))
    assert steps[1] < steps[0] / 2
    assert not plain.run(plain.at(start), 1e-10, 2).converged


def test_a_race_finds_the_higher_maximum_and_drops_degenerate_starts():
    em = mixture(np.repeat([-10.0, 0.0, 15.0], 5), [])
    starts = [np.array(each) for each in ([-10.0, 5], [500.0, 0], [-5.0, 15], [-9.0, 4], [-4.0, 16])]
    assert em.race(starts, 1e-9, 100)[0].parameters == approx([-5, 15])
    assert [run.parameters[0] for run in em.race(starts, 1e-9, 100, finalists=5)] == approx([-5, -10])
    with pytest.raises(DegenerateError, match="run off"):
        em.race(starts[1:2] * 3, 1e-9, 100)


def test_the_choice_of_size_looks_past_one_that_gains_nothing():
    criteria = {1: 9.0, 2: 10.0, 3: 5.0, 4: 6.0, 5: 7.0}
    assert choose_size(lambda size: (size, criteria[size]), most=10) == (3, criteria)


def test_a_start_with_its_states_in_another_order_is_run_once():
    calls, start = [], np.array([-5.0, 15])
    em = mixture(np.repeat([-10.0, 0.0, 15.0], 5), calls)
    em.race([start], 1e-9, 100)
    alone = len(calls)
    assert em.race([start, start[::-1]], 1e-9, 100)[0].parameters == approx([-5, 15])
    assert len(calls) == 2 * alone + 1
