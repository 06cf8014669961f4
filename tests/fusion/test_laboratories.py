"""Consensus values, against a plain integral and against how often their intervals hold."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import priorly as pr


def stated(values, u, **options):
    return pr.fuse({"source": range(len(values)), "answer": values, "u": u}, sd="u", **options)


def layout(items, sources, repeats, values):
    item, source, _ = np.indices((items, sources, repeats)).reshape(3, -1)
    return {"item": item, "source": source, "answer": values.ravel()}


def test_many_laboratories_take_no_memory_for_each_node_of_the_integral():
    values = np.random.default_rng(0).normal(10, np.sqrt(2), 20_000)
    stated(values[:5], np.ones(5))
    tracemalloc.start()
    found = stated(values, np.ones(len(values))).to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6  # one array of results by nodes would take 8 MB
    assert (found["answer"][0], found["tau"][0]) == approx((values.mean(), np.sqrt(values.var() - 1)), rel=1e-3)


@pytest.mark.parametrize("count, tau", [(2, 0), (3, 5), (8, 1), (8, 1000), (400, 2)])
def test_the_posterior_is_that_of_a_fine_grid(count, tau):
    rng = np.random.default_rng(count)
    u = rng.lognormal(0, 0.7, count)
    x = rng.normal(0, np.hypot(u, tau))
    w = u**-2
    information = w.sum() - (w**2).sum() / w.sum()
    excess = max(w @ (x - np.average(x, weights=w)) ** 2 - (count - 1), 0)
    scale = np.sqrt((count - 1 + 4 * excess) / information)
    taus = scale * np.geomspace(1e-6, 100, 4000)
    w = 1 / (u**2 + taus[:, None] ** 2)
    means, sds = w @ x / w.sum(axis=1), w.sum(axis=1) ** -0.5
    logs = stats.norm.logpdf(x, means[:, None], w**-0.5).sum(axis=1) + np.log(sds * taus / (scale**2 + taus**2))
    chances = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    mean = chances @ means
    sd = np.sqrt(chances @ (sds**2 + (means - mean) ** 2))

    result = stated(x, u)
    _, value, found_sd, low, high, median = result.to_frame().row(0)
    assert (value, found_sd) == approx((mean, sd), abs=2e-3 * sd)
    assert [chances @ stats.norm.cdf(end, means, sds) for end in (low, high)] == approx([0.025, 0.975], abs=1e-3)
    assert chances[taus < median].sum() == approx(0.5, abs=0.05)
    assert (result["answer"].mean, result["answer"].sd) == approx((value, found_sd))


@pytest.mark.parametrize("tau", [1, 10])
def test_intervals_and_deviations_are_honest(tau):
    rng = np.random.default_rng(0)
    u = rng.uniform(0.5, 1.5, 12_000)
    result = pr.fuse(layout(1000, 12, 1, rng.normal(0, np.hypot(u, tau))) | {"u": u}, sd="u")
    items, deviations = result.to_frame(), result.deviations
    assert ((items["low"] < 0) & (items["high"] > 0)).mean() == approx(0.95, abs=0.025)
    assert (deviations["deviation"] / deviations["deviation_sd"]).std() == approx(0.95, abs=0.08)


@pytest.mark.parametrize("unit, origin", [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_neither_unit_nor_origin_nor_order_nor_blanks_matter(unit, origin):
    x, u = np.array([1, 2, 4, 3.5]), np.array([0.5, 0.2, 1, 0.3])
    table = pd.DataFrame({"source": [*"abcde"], "answer": [*x * unit + origin, None], "u": [*u * unit, None]})
    moved, plain = pr.fuse(table[::-1], sd="u"), stated(x, u)
    assert moved.deviations["deviation"].to_numpy() / unit == approx(plain.deviations["deviation"], abs=1e-6)
    assert moved["answer"].sd / unit == approx(plain["answer"].sd)


def test_repeated_results_and_groups_count_once():
    x, u = [1.0, 2, 4], [0.5, 0.2, 1]
    once = stated(x, u).to_frame().row(0)[1:]
    twice = pr.fuse({"item": [0] * 4, "source": [0, 1, 2, 2], "answer": [*x, 4], "u": [*u, 1]}, sd="u")
    assert twice.to_frame().row(0)[1:] == approx(once)
    assert stated([*x, 4], [*u, 1], groups={2: "g", 3: "g"}).to_frame().row(0)[1:3] == approx(once[:2], rel=0.1)


def test_a_known_value_is_the_reference():
    assert stated([1.0, 3], [0.5, 1], known={"answer": 2}).deviations["zeta"].to_list() == [-2, 1]


def test_concerns_name_the_laboratory():
    assert not stated([1, 1.1, 0.95], [0.1] * 3).concerns
    assert "furthest off is 3 " in stated([1, 1.1, 0.95, 9], [0.1] * 4).concerns[0]
    alone = stated([1.0], [0.1])
    assert alone["answer"].sd == approx(0.1) and "Only one" in alone.concerns[0]


@pytest.mark.parametrize("u, named", [(0, "of 0"), (-1, "of -1"), (None, "no uncertainty")])
def test_an_unusable_uncertainty_is_named(u, named):
    with pytest.raises(pr.InputError, match=f"row 1: column 'u' has .*{named} for source 'b'"):
        pr.fuse({"source": ["a", "b"], "answer": [1, 2], "u": [1, u]}, method="normal", sd="u")


def test_a_forgotten_column_of_items_is_not_pooled():
    with pytest.raises(pr.InputError, match="item"):
        pr.fuse({"metal": [*"xxyy"], "source": [*"abab"], "answer": [1, 2, 30, 40]}, sd=0.5)


def test_a_trial_goes_by_the_scatter_of_its_laboratories():
    rng = np.random.default_rng(0)
    values = np.array([1, 1000])[:, None, None] * (rng.normal(0, 1, (2, 15, 1)) + rng.normal(0, 0.1, (2, 15, 6)))
    result = pr.fuse(layout(2, 15, 6, values), method="normal")
    assert result.to_frame()["sd"].to_numpy() == approx(1.1 * stats.sem(values.mean(axis=2), axis=1), rel=0.05)
    assert not result.concerns
    values[1, 4] += 1e5
    assert "of 4 for 1 " in pr.fuse(layout(2, 15, 6, values), method="normal").concerns[0]


@pytest.mark.parametrize("shared", [0, 0.3, 3])
def test_a_gauges_repeats_count_for_what_they_are_worth(shared):
    rng = np.random.default_rng(0)
    values = rng.normal(0, shared, (400, 4, 1)) + rng.normal(0, 1, (400, 4, 5)) + [[-1], [0], [0], [1]]
    result = pr.fuse(layout(400, 4, 5, values), method="normal")
    assert result[0].sd == approx(np.sqrt((shared**2 + 1 / 5) / 4), rel=0.08)
    assert not result.concerns


def test_the_command_needs_no_column_of_items(run):
    Path("results.csv").write_text("lab,value,u\n007,1.0,0.1\nB,1.4,0.1\n")
    found = json.loads(run("fuse results.csv --source lab --answer value --sd u --json").out)
    assert {row["lab"]: row["deviation"] for row in found["deviations"]} == approx({"007": -0.2, "B": 0.2})
