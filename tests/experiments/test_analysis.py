"""Centre points, slopes, unequal spreads, split plots, pairs, surfaces, Lenth's test and yes-or-no responses."""

import io
import json
import tracemalloc
from itertools import combinations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import linalg, optimize, special, stats

import priorly as pr
from priorly.statistics.codes import narrow_ranks
from priorly.statistics.studentised_range import studentised_range_quantile, studentised_range_tail


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def factorial(replicates=1, **levels):
    return pd.DataFrame(list(product(*levels.values())) * replicates, columns=list(levels))


def least_squares(columns, response):
    """The coefficients after a constant, and their covariance."""
    x = np.column_stack([np.ones(len(response)), *columns]).astype(float)
    coefficients, (squares,), *_ = np.linalg.lstsq(x, response)
    return coefficients[1:], (np.linalg.inv(x.T @ x) * squares / (len(x) - x.shape[1]))[1:, 1:]


def groups_table(groups):
    return {"g": np.repeat(list("abcdef")[: len(groups)], list(map(len, groups))), "y": np.concatenate(groups)}


@pytest.mark.parametrize("levels", [(10, 15, 20), ("-", "0", "+"), ("low", "mid", "high")])
def test_curvature_is_the_centre_less_the_corners_against_pure_error(levels, rng):
    low, middle, high = levels
    table = pd.concat([factorial(a=[low, high], b=[low, high]), factorial(4, a=[middle], b=[middle])])
    y = rng.normal(size=8)
    result = pr.effects(table.assign(y=y), "y", ["a", "b"])
    bend, error = y[4:].mean() - y[:4].mean(), y[4:].std(ddof=1) / 2**0.5
    assert result["a"].effect == approx(y[2:4].mean() - y[:2].mean())
    assert (result["curvature"].effect, result["curvature"].pvalue) == approx(
        (bend, 2 * stats.t.sf(abs(bend) / error, 3))
    )
    assert not pr.check_confounding(table, ["a", "b"]).concerns


@pytest.mark.parametrize("rows", [90, 40_000])
def test_a_measurement_has_a_slope_for_each_unit_beside_blocks_and_blanks(rows, rng):
    table = pd.DataFrame({"a": rng.integers(2, size=rows), "day": rng.integers(3, size=rows)})
    table["x"] = rng.normal(70, 9, rows).round(0 if rows < 100 else 9)
    table["y"] = np.where(rng.random(rows) < 0.1, np.nan, table.a + table.x / 5 + table.day + rng.normal(size=rows))
    kept = table.dropna()
    coefficients, cov = least_squares([kept.a, kept.x, kept.day == 1, kept.day == 2], kept.y)
    as_factor = pr.effects(table, "y", ["a", "x"], "day", order=1)
    for result in as_factor, pr.effects(table, "y", ["a"], "day", covariates="x"):
        assert [each.effect for each in result] == approx(coefficients[:2])
        assert [each.stderr**2 for each in result] == approx(np.diagonal(cov)[:2])
        assert "slope" in str(result) and np.isnan(result.residuals).tolist() == table.y.isna().tolist()


@pytest.mark.parametrize("levels, replicates", [(12, 2), (600, 3)])
def test_numbered_varieties_stay_levels(levels, replicates, rng):
    table = {"variety": np.tile(np.arange(levels), replicates), "y": rng.normal(size=levels * replicates)}
    assert pr.effects(table, "y", ["variety"])["variety"].df == levels - 1


def test_two_unequal_spreads_get_welchs_test(rng):
    groups = rng.normal(0, 3, 10), rng.normal(1, 1, 40)
    term, welch = pr.effects(groups_table(groups), "y", ["g"])["g"], stats.ttest_ind(*groups, equal_var=False)
    assert (term.pvalue, term.error_df) == approx((welch.pvalue, welch.df))


def test_two_noisy_runs_get_welchs_test(rng):
    groups = [1.0, 9.0], rng.normal(0, 1, 20)
    term, welch = pr.effects(groups_table(groups), "y", ["g"])["g"], stats.ttest_ind(*groups, equal_var=False)
    assert (term.pvalue, term.error_df) == approx((welch.pvalue, welch.df))


def test_two_noisy_runs_seldom_make_a_discovery(rng):
    tables = (groups_table([rng.normal(0, 4, 2), rng.normal(0, 1, 20)]) for _ in range(150))
    assert np.mean([pr.effects(table, "y", ["g"])["g"].pvalue < 0.05 for table in tables]) < 0.13


def test_two_equal_runs_are_not_taken_for_exact(rng):
    result = pr.effects(groups_table([[2.0, 2.0], rng.normal(0, 1, 20)]), "y", ["g"])
    assert result["g"].error_df < 1.5
    assert result.compare("g").means[0].low < 1.5


def test_a_group_of_one_does_not_hide_the_others_spreads(rng):
    groups = rng.normal(0, 3, 10), rng.normal(1, 1, 40), [0.5]
    pair = pr.effects(groups_table(groups), "y", ["g"]).compare("g").pairs[0]
    welch = stats.ttest_ind(*groups[:2], equal_var=False)
    assert pair.pvalue == approx(stats.studentized_range.sf(2**0.5 * abs(welch.statistic), 3, welch.df), rel=1e-3)


def test_unequal_spreads_in_a_factorial_seldom_make_a_discovery(rng):
    a, b = np.repeat([0, 0, 1, 1], [5, 20, 20, 20]), np.repeat([0, 1, 0, 1], [5, 20, 20, 20])
    tables = ({"a": a, "b": b, "y": rng.normal(0, np.where(a + b, 1, 4))} for _ in range(100))
    assert np.mean([pr.effects(table, "y", ["a", "b"])["a:b"].pvalue < 0.05 for table in tables]) < 0.11


def test_a_spread_that_grows_along_a_slope_widens_its_error(rng):
    x = rng.exponential(size=2000)
    sd, centred = 0.2 + np.minimum(x, 1.6), x - x.mean()
    term = pr.effects({"x": x, "y": rng.normal(0, sd)}, "y", ["x"])["x"]
    assert term.stderr == approx(np.sqrt(centred**2 @ sd**2) / (centred @ centred), rel=0.1)


@pytest.mark.parametrize("count, dof", [(2, 1), (3, 4.5), (12, 30)])
def test_the_studentised_range_is_scipys(count, dof):
    q = np.array([0.5, 3, 7])
    assert studentised_range_tail(q, count, np.full(3, dof)) == approx(
        stats.studentized_range.sf(q, count, dof), rel=1e-3
    )
    (quantile,) = studentised_range_quantile(0.95, count, np.array([dof], float))
    assert stats.studentized_range.cdf(quantile, count, dof) == approx(0.95, abs=1e-4)


def test_pairs_are_tukeys(rng):
    groups = [shift + rng.permutation(stats.zscore(np.arange(n), ddof=1)) for shift, n in [(0, 6), (1, 9), (2, 7)]]
    found, tukey = pr.effects(groups_table(groups), "y", ["g"]).compare("G"), stats.tukey_hsd(*groups)
    assert [each.mean for each in found.means] == approx([0, 1, 2], abs=1e-12)
    assert [each.stderr for each in found.means] == approx(np.power([6, 9, 7], -0.5))
    assert found.to_frame()["pvalue"].to_numpy() == approx(tukey.pvalue[np.triu_indices(3, 1)], rel=1e-3)
    assert found.to_frame()["low"].to_numpy() == approx(
        tukey.confidence_interval().low.T[np.triu_indices(3, 1)], abs=1e-3
    )


def test_pairs_with_unequal_spreads_are_games_and_howells(rng):
    groups = rng.normal(0, 5, 8), rng.normal(3, 1, 20), rng.normal(4, 1, 12)
    pairs = pr.effects(groups_table(groups), "y", ["g"]).compare("g").pairs
    for pair, two in zip(pairs, combinations(groups, 2), strict=True):
        welch = stats.ttest_ind(*two, equal_var=False)
        assert pair.pvalue == approx(stats.studentized_range.sf(2**0.5 * abs(welch.statistic), 3, welch.df), rel=1e-3)


@pytest.fixture
def field(rng):
    table = factorial(block=range(4), seed=["a", "b", "c"], feed=[0, 1])
    return table.assign(plot=np.arange(24) // 2, y=np.repeat(rng.normal(0, 3, 12), 2) + rng.normal(size=24))


def test_a_split_plot_tests_plots_means_and_differences_within_plots(field):
    result = pr.effects(field, "y", ["seed", "feed"], "block", whole_plots="seed")
    means = field.groupby(["block", "seed"]).y.mean().unstack().to_numpy()
    error = ((means - means.mean(0) - means.mean(1)[:, None] + means.mean()) ** 2).sum() / 6
    assert result["seed"].pvalue == approx(stats.f.sf(4 * means.mean(0).var(ddof=1) / error, 2, 6))
    differences = np.diff(field.y.to_numpy().reshape(4, 3, 2))[..., 0]
    assert result["seed:feed"].pvalue == approx(stats.f_oneway(*differences.T).pvalue)
    unblocked = pr.effects(field, "y", ["seed", "feed"], whole_plots=["seed", "plot"])
    assert unblocked["seed"].pvalue == approx(stats.f_oneway(*means.T).pvalue)


def test_a_split_plot_with_lost_runs_is_generalised_least_squares(field):
    kept = field.drop([3, 10])
    result = pr.effects(kept, "y", ["seed", "feed"], "block", order=1, whole_plots="seed")
    x = np.column_stack([kept.feed, pd.get_dummies(kept.seed).iloc[:, 1:], pd.get_dummies(kept.block)]).astype(float)
    z, y = pd.get_dummies(kept["plot"]).to_numpy(float), kept.y.to_numpy()
    outside, within = linalg.null_space(x.T), linalg.null_space(np.c_[x, z].T)
    variance = np.mean((y @ within) ** 2)
    plot_variance = (np.sum((y @ outside) ** 2) - outside.shape[1] * variance) / np.sum((z.T @ outside) ** 2)
    weights = np.linalg.inv(variance * np.eye(len(y)) + plot_variance * z @ z.T)
    cov = np.linalg.inv(x.T @ weights @ x)
    assert (result["feed"].effect, result["feed"].stderr ** 2) == approx(((cov @ x.T @ weights @ y)[0], cov[0, 0]))


def test_a_whole_plot_factor_that_varies_within_a_plot_is_named(field):
    field.loc[1, "seed"] = "b"
    with pytest.raises(pr.InputError, match="'seed' varies within a plot: runs 1 and 2"):
        pr.effects(field, "y", ["seed", "feed"], whole_plots=["seed", "plot"])
    assert "seed varies" in " ".join(pr.effects(field, "y", ["seed", "feed"], "block", whole_plots="seed").concerns)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_a_surface_has_its_top_where_the_gradient_vanishes(unit, rng):
    sheet = pr.design({"a": [10, 20], "b": [1, 3]}, curved=True, rng=0).to_frame()
    a, b = sheet["a"].to_numpy(), sheet["b"].to_numpy()
    y = -((a - 16) ** 2) / 25 - (b - 1.8) ** 2 + (a - 16) * (b - 1.8) / 10 + rng.normal(0, 0.02, len(a))
    result = pr.effects({"a": a * unit, "b": b, "y": y * unit}, "y", ["a", "b"], curved=True)
    coefficients, cov = least_squares([a, b, a * b, a * a, b * b], y)

    def top(c):
        return -np.linalg.solve([[2 * c[3], c[2]], [c[2], 2 * c[4]]], c[:2])

    jacobian = optimize.approx_fprime(coefficients, top, 1e-8)
    assert result.best.mean / [unit, 1] == approx(top(coefficients))
    assert result.best.sd / [unit, 1] == approx(np.sqrt(np.diagonal(jacobian @ cov @ jacobian.T)), rel=1e-3)
    assert result["b^2"].effect / unit == approx(coefficients[4]) and "maximum" in str(result)


@pytest.mark.parametrize(
    "surface, words",
    [("a * a - b * b", "saddle"), ("(a - 3) ** 2 + b * b", "outside"), ("a * a + b * b + a * a * b", "lack of fit")],
)
def test_a_doubtful_stationary_point_keeps_the_doubt(surface, words, rng):
    table = factorial(2, a=[-1, 0, 1], b=[-1, 0, 1])
    table["y"] = table.eval(surface) + rng.normal(0, 0.02, 18)
    assert words in " ".join(pr.effects(table, "y", ["a", "b"], curved=True).best.concerns)


def test_lenths_error_comes_from_the_small_effects():
    table = factorial(a=[-1, 1], b=[-1, 1], c=[-1, 1])
    table["y"] = table.eval("40 * a + b - 2 * c + 3 * a * b + 4 * a * c - 5 * b * c + 6 * a * b * c") / 2
    term = pr.effects(table, "y", list("abc"), order=3)["a"]
    assert (term.stderr, term.pvalue) == approx((1.5 * 3.5, 2 * stats.t.sf(40 / (1.5 * 3.5), 7 / 3)))


def test_a_plackett_burman_sheet_is_analysed_for_its_main_effects(rng):
    factors = {f"f{k}": [0, 1] for k in range(11)}
    sheet = pr.design(factors, runs=12, rng=0).to_frame()
    result = pr.effects(sheet.with_columns(y=pl.col("f3") * 9 + rng.normal(size=12)), "y", list(factors))
    assert len(result.terms) == 11 and result["f3"].pvalue < 0.01 and "Lenth" in str(result)


@pytest.mark.parametrize("counts", [[30, 10, 22, 25], [0, 40, 12, 35]])
def test_one_factor_and_a_yes_or_no_is_pearsons_test_from_counts_or_rows(counts):
    table = factorial(arm=["a", "b"], cured=["Yes", "no"]).assign(n=counts)
    rows = table.loc[table.index.repeat(counts)].copy()
    rows.iloc[-1, 1] = "NO"
    for result in pr.effects(table, "cured", ["arm"], counts="n"), pr.effects(rows, "cured", ["arm"]):
        assert result["arm"].effect == approx(counts[2] / 47 - counts[0] / 40) and result.runs == 87
        assert result["arm"].pvalue == approx(
            stats.chi2_contingency(np.reshape(counts, (2, 2)), False).pvalue, rel=1e-4
        )
        odds_ratio = counts[2] * counts[1] / counts[3] / counts[0] if counts[0] else np.nan
        assert result["arm"].odds_ratio == approx(odds_ratio, rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("rows", [400, 40_000])
def test_odds_ratios_are_those_of_the_likelihoods_maximum(rows, rng):
    arm, site, age = rng.integers(2, size=rows), rng.integers(3, size=rows), rng.normal(size=rows)
    y = rng.random(rows) < special.expit(arm * 4 / rows**0.5 + site - 1 + age)
    x = np.column_stack([arm, age, *(site == k for k in range(3))])
    best = optimize.root(lambda b: (y - special.expit(x @ b)) @ x, np.zeros(5)).x
    chances = special.expit(x @ best)
    stderr = np.sqrt(np.linalg.inv((x.T * chances * (1 - chances)) @ x)[0, 0])
    result = pr.effects({"arm": arm, "site": site, "age": age, "y": y}, "y", ["arm"], "site", covariates="age")
    assert [each.odds_ratio for each in result] == approx(np.exp(best[:2]), rel=1e-4)
    assert stats.norm.isf(result["arm"].pvalue / 2) == approx(abs(best[0]) / stderr, rel=0.02)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda table: pr.effects(table, "seed", ["feed"]), "two labels.*'a', 'b' and 'c'"),
        (lambda table: pr.effects(table, "y", ["feed"], covariates="seed"), "'seed' holds text"),
        (lambda table: pr.effects(table, "y", ["feed"], curved=True), "three or more levels"),
        (lambda table: pr.effects(table, "y", ["feed"]).best, "curved=True"),
        (lambda table: pr.effects(table, "feed", ["seed"], counts="y"), "'y' has .* in row 1"),
        (lambda table: pr.effects(table, "y", ["feed"], covariates="plot").compare("plot"), "slope"),
        (lambda table: pr.effects(table, "y", ["seed", "feed"]).compare("seed:feed"), "interaction"),
    ],
)
def test_what_cannot_be_done_is_named(call, words, field):
    with pytest.raises(pr.InputError, match=words):
        call(field)


@pytest.mark.parametrize("values", [[-128, 0, 127], [0.5, -1.5], [True, False], range(256), [2**63 + 1, 2**63 + 4]])
def test_narrow_ranks_are_ranks(values, rng):
    column = rng.choice(np.array(values, np.int8 if -128 in values else None), 3000)
    assert narrow_ranks(column).tolist() == np.unique(column, return_inverse=True)[1].tolist()


@pytest.mark.parametrize("factors", [["a"], ["a", "x"]])
def test_a_long_table_is_analysed_in_twice_its_size(factors, rng):
    rows = 1_000_000
    table = {"a": rng.integers(3, size=rows), "x": rng.normal(size=rows), "y": rng.normal(size=rows)}
    pr.effects({name: column[:100] for name, column in table.items()}, "y", factors)
    tracemalloc.start()
    pr.check_confounding(table, factors)
    confounding = tracemalloc.get_traced_memory()[1]
    pr.effects(table, "y", factors)
    effects = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert confounding < 2 * 8 * rows * len(factors) and effects < 8 * rows * (2 * (len(factors) + 1) + 1)


def test_the_command_takes_plots_pairs_surfaces_and_outcomes(run, field, tmp_path):
    field.assign(grew=np.where(field.y > 0, "yes", "no")).to_csv("field.csv", index=False)
    line = "effects field.csv --response y --factor seed --factor feed --whole-plot seed --whole-plot plot"
    pairs = pd.read_csv(io.StringIO(run(f"{line} --compare seed --output - --report pairs.html").out))
    expected = pr.effects(field, "y", ["seed", "feed"], whole_plots=["seed", "plot"]).compare("seed").to_frame()
    assert pairs.pvalue.tolist() == approx(expected.pvalue.tolist())
    assert "data:image/png" in (tmp_path / "pairs.html").read_text("utf-8")
    best = json.loads(run("effects field.csv --response y --factor block --curved --json").out)["best"]
    square, slope, _ = np.polyfit(field.block, field.y, 2)
    assert best["mean"]["block"] == approx(-slope / square / 2)
    assert "share of grew = yes" in run("effects field.csv --response grew --factor feed --covariate plot").out


@pytest.mark.parametrize("axial", ["face-centred", "inscribed", "circumscribed"])
@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_composite_design_gets_its_surface_unasked(names, axial):
    runs = pr.design({name: [-1, 1] for name in names}, curved=True, axial=axial, rng=0).to_frame().to_dict()
    runs = {name: runs[name].to_numpy() for name in names}
    noise = np.random.default_rng(0).normal(0, 1e-6, len(runs["a"]))
    runs["y"] = noise - sum((runs[name] - 0.3) ** 2 for name in names)
    assert pr.effects(runs, "y", list(names)).best.mean == pytest.approx([0.3] * len(names), abs=1e-4)


def test_a_grid_of_three_levels_keeps_its_levels():
    a, b = np.tile(np.indices((3, 3)).reshape(2, -1), 2)
    result = pr.effects({"a": a, "b": b, "y": np.random.default_rng(0).normal(size=18)}, "y", ["a", "b"])
    assert [(each.term, each.df) for each in result] == [("a", 2), ("b", 2), ("a:b", 4)]
