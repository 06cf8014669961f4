"""Hidden Markov models that are learned whole."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize

import priorly as pr
from priorly.fitting.regimes import search
from priorly.reports.as_json import as_json
from priorly.statistics.forward_backward import Smoother

MOVES = np.array([[0.9, 0.1], [0.2, 0.8]])
LEVELS = pr.DiscreteModel([0.5, 0.5], MOVES, [pr.Normal(0, 1), pr.Normal(3, 1.5)])
READINGS = LEVELS.simulate(300, rng=0).readings[:, 0]
PAIRS = pr.DiscreteModel(
    [0.5, 0.5], MOVES, [pr.MultivariateNormal([0, 5], [[1, 0.6], [0.6, 1]]), pr.MultivariateNormal([3, 4], np.eye(2))]
)


def learn(data, states=2, **options):
    return pr.fit(pr.DiscreteModel, data, states=states, **options)


@pytest.mark.parametrize("spread", [1, 400], ids=["plain", "in logarithms"])
def test_expected_moves_sum_over_every_path(spread):
    initial, transition = np.array([0.6, 0.4, 0]), np.array([[0.7, 0.3, 0], [0, 0.5, 0.5], [0.1, 0, 0.9]])
    logs = spread * np.random.default_rng(0).normal(size=(3, 6))
    paths = np.array([*itertools.product(range(3), repeat=6)])
    paths = paths[paths[:, 1] == paths[:, 2]]  # two rows of one time; and the second series starts at row 4
    with np.errstate(divide="ignore"):
        joint = logs[paths, np.arange(6)].sum(axis=1) + np.log(initial)[paths[:, [0, 4]]].sum(axis=1)
        joint += sum(np.log(transition)[paths[:, k], paths[:, k + 1]] for k in (0, 2, 4))
    evidence, moves = np.logaddexp.reduce(joint), np.zeros((3, 3))
    for k in 0, 2, 4:
        np.add.at(moves, (paths[:, k], paths[:, k + 1]), np.exp(joint - evidence))
    smoother = Smoother(np.array([0, 4, 6]), np.array([True, False, True, False, True]))
    counts, found = smoother.expected_counts(initial, transition, np.arange(6.0), logs)
    assert found == approx(evidence) and counts.moves == approx(moves)


def test_estimates_and_errors_are_those_of_a_direct_search():
    def make(a=0.8, b=0.7, low=0.5, high=2.5, narrow=1.0, wide=1.0):
        return pr.DiscreteModel([0.5, 0.5], [[a, 1 - a], [1 - b, b]], [pr.Normal(low, narrow), pr.Normal(high, wide)])

    direct = pr.fit(make, READINGS, bounds={"a": (0, 1), "b": (0, 1)})
    fit = learn(READINGS, fixed={"initial": [0.5, 0.5]})
    for ours, theirs in (fit.params, direct.params), (fit.stderr, direct.stderr):
        assert [*ours["transition"].diagonal(), *ours["mean"], *ours["sd"]] == approx([*theirs.values()], abs=5e-4)
    assert fit.converged and not fit.concerns and fit.aic == approx(direct.aic)
    assert fit.interval("transition[0,0]") == approx(direct.interval("a"), abs=0.01)
    assert fit.posterior.marginal("mean[1]").sd == approx(direct.stderr["high"], rel=0.01)


def test_one_state_with_blanks_is_the_fit_of_a_multivariate_normal():
    values = PAIRS.simulate(200, rng=1).readings.copy()
    values[np.random.default_rng(0).random(values.shape) < 0.2] = np.nan
    fit, plain = learn(values, 1), pr.fit(pr.MultivariateNormal, values)
    for name in "mean", "cov":
        assert_allclose(fit.params[name][0], plain.params[name], rtol=1e-3)
        assert_allclose(fit.stderr[name][0], plain.stderr[name], rtol=1e-3)


def test_groups_gaps_and_repeated_times_in_a_shuffled_table_reach_a_maximum(tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame(PAIRS.simulate(400, rng=1).readings, columns=["a", "b"]).mask(rng.random((400, 2)) < 0.15)
    table = table.assign(t=np.arange(400) * 9 // 10, unit=np.arange(400) // 40).sample(frac=1, random_state=0)
    fit = learn(table, time="t", by="unit")
    assert fit.log_likelihood == approx(fit.model.log_evidence(table), abs=1e-7)

    def loss(x):
        sensor = [pr.MultivariateNormal(x[3:5], fit.params["cov"][0] * x[5]), fit.model.sensor[1]]
        model = pr.DiscreteModel([x[0], 1 - x[0]], [[x[1], 1 - x[1]], [x[2], 1 - x[2]]], sensor)
        return -model.log_evidence(table, "t", ["a", "b"], by="unit")

    best = np.array([fit.model.initial[0], *fit.model.transition[:, 0], *fit.params["mean"][0], 1])
    assert optimize.approx_fprime(best, loss) == approx(0, abs=0.05)
    assert fit.model.filter(table).forecast(2).expected().mean.shape == (20, 2)
    fit.model.save(tmp_path / "model.json")
    assert pr.load(tmp_path / "model.json").log_evidence(table) == approx(fit.log_likelihood)
    assert pickle.loads(pickle.dumps(fit)).model.log_evidence(table) == approx(fit.log_likelihood)


@pytest.mark.parametrize(
    "beliefs",
    [
        [pr.Poisson(2), pr.Poisson(9)],
        [pr.Bernoulli(0.1), pr.Bernoulli(0.9)],
        [pr.Gamma(4, 2), pr.Gamma(9, 1)],
        [pr.StudentT(3, 0, 1), pr.StudentT(3, 8, 1)],
    ],
    ids=lambda beliefs: type(beliefs[0]).__name__,
)
def test_other_families_beat_the_truth_and_lie_near_it(beliefs):
    true = pr.DiscreteModel([0.5, 0.5], MOVES, beliefs)
    values = true.simulate(300, rng=3).readings
    fit = learn(values, family=type(beliefs[0]))
    assert 0 < fit.log_likelihood - true.log_evidence(values) < 12
    name = list(beliefs[0].rules)[-1]
    assert (abs(fit.params[name] - [getattr(each, name) for each in beliefs]) < 3 * fit.stderr[name]).all()


def test_a_binomial_keeps_its_number_of_tries():
    successes = np.random.default_rng(0).binomial(50, np.repeat([0.1, 0.8], 30))
    fit, shares = learn(successes, family=pr.Binomial, fixed={"n": 50}), successes.reshape(2, 30).mean(axis=1) / 50
    assert fit.params["p"] == approx(shares) and fit.stderr["p"] == approx(np.sqrt(shares * (1 - shares) / 1500), 1e-3)


def test_merging_and_splitting_leaves_a_local_maximum():
    values = np.random.default_rng(0).normal(np.tile(np.repeat([0, 10, 14], 20), 5))
    stuck = learn(values, 3, start={"mean": [-1, 1, 12], "sd": 1})
    run = stuck._chain.em.at(stuck._theta)
    better = search._rearranged(stuck._chain, run, search._BRISK, np.random.default_rng(0))
    assert stuck.params["mean"][2] == approx(12, abs=0.2)
    assert np.sort(better.parameters["mean"]) == approx([0, 10, 14], abs=0.3)


def test_labels_get_a_table_in_each_state():
    sensor = [pr.Table({"sun": 1, "rain": 7, "cloud": 2}), pr.Table({"sun": 8, "rain": 1, "cloud": 1})]
    true = pr.DiscreteModel([0.5, 0.5], MOVES, sensor)
    days = [*true.simulate(600, rng=0).readings[:, 0], None, "sun"]
    fit = learn(days, None)
    assert fit.model.states == (0, 1) and fit.log_likelihood > true.log_evidence(days)
    assert fit.params["sensor"] == approx(np.array([[0.2, 0.7, 0.1], [0.1, 0.1, 0.8]]), abs=0.1)
    assert json.loads(as_json(fit))["labels"] == ["cloud", "rain", "sun"]
    codes = [{"cloud": 0, "rain": 1, "sun": 2, None: None}[day] for day in days]
    assert learn(codes, family=pr.Table).log_likelihood == approx(fit.log_likelihood, abs=1e-3)


def test_long_data_show_their_number_of_states_and_a_rare_one():
    values = LEVELS.simulate(12_000, rng=4).readings[:, 0].copy()
    values[5100:5130] += 20
    fit = learn(values, None)
    assert fit.params["mean"] == approx([0, 3, 21], abs=1) and fit.params["mean"][:2] == approx([0, 3], abs=0.1)
    assert min(fit.bics, key=fit.bics.get) == 3 and "in BIC" in repr(fit)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_changes_nothing_else(unit):
    fit, scaled = learn(READINGS), learn(READINGS * unit)
    assert_allclose(scaled.params["sd"], fit.params["sd"] * unit, rtol=1e-4)
    assert_allclose(scaled.stderr["mean"], fit.stderr["mean"] * unit, rtol=1e-3)
    assert_allclose(scaled.model.transition, fit.model.transition, rtol=1e-4)


def test_given_values_keep_their_zeros_names_and_order():
    values = np.repeat([5.0, 1, 3], 40) + np.random.default_rng(0).normal(0, 0.3, 120)
    onwards = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
    fixed = {"initial": {"new": 1, "worn": 0, "broken": 0}, "sd": 0.3}
    fit = learn(values, None, start={"transition": onwards}, fixed=fixed)
    assert fit.params.keys() == {"transition", "mean"} and fit.model.states == ("new", "worn", "broken")
    assert fit.params["mean"] == approx(values.reshape(3, 40).mean(axis=1), abs=0.01)
    assert fit.model.transition == approx(np.array([[39, 1, 0], [0, 39, 1], [0, 0, 40]]) / 40, abs=1e-3)
    known = learn(values, None, fixed={"sensor": [pr.Uniform(4, 6), pr.Uniform(0, 2), pr.Uniform(2, 4)]})
    assert known.model.transition == approx(fit.model.transition, abs=1e-3)
    assert learn(READINGS, start={"sensor": LEVELS.sensor[::-1]}).params["mean"] == approx([3, 0], abs=0.3)


@pytest.mark.parametrize(
    "values",
    [
        np.where(np.arange(300) % 100 < 30, 0, READINGS + 10),
        np.where(abs(np.arange(300) - 100) < 25, READINGS[75], READINGS),
        np.round(READINGS / 3),
        np.where(np.arange(300) == 7, 9999, READINGS),
    ],
    ids=["zeros", "stuck", "rounded", "glitch"],
)
def test_no_state_collapses_onto_a_value(values):
    fit = learn(values, 3)
    assert fit.converged and fit.params["sd"].min() > 0.25
    assert "collapse" in fit.concerns[0] and fit.log_likelihood == approx(fit.model.log_evidence(values))


def test_a_narrow_state_is_no_collapse():
    true = pr.DiscreteModel([0.5, 0.5], MOVES, [pr.Normal(0, 1), pr.Normal(1e4, 1e-3)])
    fit = learn(true.simulate(300, rng=0).readings)
    assert fit.params["sd"] == approx([1, 1e-3], rel=0.2) and not fit.concerns


def test_more_states_than_the_data_show_are_a_concern():
    assert "do not support 4 states" in " ".join(learn(READINGS, 4).concerns)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (READINGS[:20], {"states": 5}, "34 free parameters, too many for 20 readings"),
        (READINGS, {"states": 0}, "states must be a whole number"),
        ([3.0] * 50, {}, "data is constant"),
        ([np.nan] * 50, {}, "no readings"),
        (np.c_[READINGS, 2 * READINGS], {}, "column 1 follows exactly"),
        ({"year": range(300), "flow": READINGS}, {}, "'year' looks like time"),
        ([1, 2, 2.5] * 20, {"family": pr.Poisson}, "2.5, but Poisson gives only whole numbers"),
        (["a", "b"] * 20, {"family": pr.Poisson}, "labels"),
        (READINGS, {"family": "poisson"}, "family must be a class"),
        (np.r_[[1.0] * 100, np.exp(READINGS)], {"family": pr.Gamma, "states": 3}, "collapses onto the value 1"),
        (READINGS, {"fixed": {"transition": np.eye(3)}}, r"fixed\['transition'\] has shape"),
        (READINGS, {"start": {"rate": 1}}, "rate"),
        (READINGS, {"gate": 0.99}, "takes no gate"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(pr.InputError, match=message):
        learn(data, **options)


def test_an_entry_on_its_bound_gets_its_profile_interval():
    """The states are plain to see, so each profile is that of no events in 100 rows, or of one first row."""
    fit = learn(([0] * 50 + [30] * 50 + [200] * 50) * 2, 3, family=pr.Poisson)
    cutoff = 1.959964**2 / 2
    assert fit.interval("rate[0]") == approx((0, cutoff / 100), rel=1e-3)
    assert fit.interval("transition[0,2]") == approx((0, 1 - np.exp(-cutoff / 100)), rel=1e-3)
    assert fit.interval("initial[0]") == approx((np.exp(-cutoff), 1), rel=1e-3)


def test_a_chance_that_was_ruled_out_has_no_doubt():
    fit = learn(READINGS, start={"transition": [[0.9, 0.1], [0, 1]]})
    assert (fit.interval("transition[1,0]"), fit.interval("transition[1,1]")) == ((0, 0), (1, 1))
