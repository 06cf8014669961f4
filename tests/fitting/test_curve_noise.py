"""Curves with Poisson's or Student's noise, against SciPy's densities and its optimiser."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import priorly as pr

BINS = np.linspace(-6, 6, 41)
X = np.arange(30.0)


def peak(x, area, centre, width, floor):
    return area * stats.norm.pdf(x, centre, width) + floor


def spoilt_line(wild=(3, 27, 28, 29)):
    y = 2 + 0.5 * X + np.random.default_rng(1).normal(0, 0.3, 30)
    y[list(wild)] -= 12
    return y


def maximum(log_likelihood, start):
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxiter": 5000}
    found = optimize.minimize(lambda v: -log_likelihood(*v).sum(), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


def test_a_histogram_with_empty_bins_keeps_its_area():
    counts = np.random.default_rng(0).poisson(peak(BINS, 30, 0.5, 1, 0.4))
    fit = pr.fit_curve(peak, BINS, counts, {"area": 10, "centre": 0, "width": 2, "floor": 1}, noise=pr.Poisson)
    best, height = maximum(lambda *v: stats.poisson.logpmf(counts, peak(BINS, *v)), [30, 0.5, 1, 0.4])
    assert list(fit.params.values()) == approx(best, rel=1e-4) and fit.log_likelihood == approx(height)
    assert fit.model(BINS).sum() == approx(counts.sum(), rel=1e-5) and not fit.concerns


def test_a_rate_has_the_closed_form():
    fit = pr.fit_curve("rate * x", [1, 2, 5, None], [2, 5, 9, 1], noise=pr.Poisson)
    assert (fit.params["rate"], fit.stderr["rate"]) == approx((2, 0.5), rel=1e-4)
    assert fit.interval("rate") == approx(pr.fit(pr.Poisson, [2] * 8).interval("rate"), rel=1e-4)
    assert (fit.predictive(3).mean, fit.predictive(3).var) == approx((6, 6 + 1.5**2), rel=0.01)
    assert fit.to_frame()["fitted_sd"].to_list()[:3] == approx([0.5, 1, 2.5], rel=1e-4)


def test_groups_that_share_a_parameter():
    x, group = np.tile(np.arange(8.0), 2), np.repeat(["u", "v"], 8)
    counts = np.random.default_rng(0).poisson(np.where(group == "u", 50, 20) * np.exp(-0.3 * x))
    fit = pr.fit_curve("top * exp(-k*x)", x, counts, by=group, shared=["k"], noise=pr.Poisson)
    regression = pr.fit("Poisson(top[g] * exp(-k*x))", {"x": x, "g": group, "n": counts})
    assert np.array([row[1:] for row in fit.entries()]) == approx(
        np.array([row[1:] for row in regression.entries()]), rel=1e-3
    )


def test_overdispersed_bins_are_a_concern():
    counts = pr.NegativeBinomial(30, 3).sample(30, rng=0)
    assert "overdispersed" in pr.fit_curve("a + b*x", X, counts, noise=pr.Poisson).concerns[0]


def test_the_noises_entries_are_not_taken_for_a_curves_constants():
    y = spoilt_line()
    fit = pr.fit_curve("a + b*(x - 10)/4", X, y, fixed={"df": 3}, noise=pr.StudentT)
    best, _ = maximum(lambda a, b, scale: stats.t.logpdf(y, 3, a + b * (X - 10) / 4, scale), [7, 2, 0.3])
    assert [*fit.params.values(), fit.noise["scale"]] == approx(best, rel=1e-3)


@pytest.mark.parametrize("unit", [1, 1e9, 1e-9])
def test_outliers_leave_a_line_alone(unit):
    y = spoilt_line()
    fit = pr.fit_curve("a + b*x", X, y * unit, bounds={"df": (0.3, None)}, noise=pr.StudentT)
    best, _ = maximum(lambda a, b, df, scale: stats.t.logpdf(y, df, a + b * X, scale), [2, 0.5, 1, 0.3])
    found = [*fit.params.values(), fit.noise["df"] * unit, fit.noise["scale"]]
    assert np.divide(found, unit) == approx(best, rel=1e-3)
    assert fit.cov.shape == (2, 2) and not fit.concerns and "StudentT, with df" in repr(fit)


def test_gross_outliers_leave_df_at_its_least_without_a_concern():
    y = spoilt_line()
    fit = pr.fit_curve("a + b*x", X, y, noise=pr.StudentT)
    best, _ = maximum(lambda a, b, scale: stats.t.logpdf(y, 2, a + b * X, scale), [2, 0.5, 0.3])
    assert [*fit.params.values(), *fit.noise.values()] == approx([*best[:2], 2, best[2]], rel=1e-3)
    assert not fit.concerns and fit.posterior.marginal("b").sd == approx(fit.stderr["b"], rel=0.3)
    assert fit.interval(lambda curve: curve(0)) == approx(fit.interval("a"), rel=1e-3)


def test_without_outliers_it_is_least_squares():
    y = 2 + 0.5 * X + np.random.default_rng(0).uniform(-1, 1, 30)
    fit, plain = (pr.fit_curve("a + scale*x", X, y, noise=noise) for noise in (pr.StudentT, pr.Normal))
    assert fit.params == approx(plain.params, rel=1e-4) and not fit.concerns
    assert fit.interval("scale") == approx(plain.interval("scale"), rel=1e-3)


def test_a_stated_sd_is_the_scale():
    y, sd = spoilt_line(), np.linspace(0.2, 0.4, 30)
    fit = pr.fit_curve("a + b*x", X, y, sd=sd, fixed={"df": 3}, noise=pr.StudentT)
    best, height = maximum(lambda a, b: stats.t.logpdf(y, 3, a + b * X, sd), [2, 0.5])
    assert [*fit.params.values(), fit.log_likelihood] == approx([*best, height], rel=1e-4)
    assert fit.predictive(0).quantile(0.5) == approx(best[0], rel=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"y": [1, 2.5, 3, 4]}, "row 1: y holds 2.5, but Poisson noise is for counts"),
        ({"sd": 1}, "sd does not go with noise=Poisson"),
        ({"sd": 1, "x_sd": 1}, "x_sd needs normal noise"),
        ({"noise": pr.Gamma}, "noise must be Normal, Poisson or StudentT"),
        ({"noise": pr.StudentT, "fixed": {"df": 0}}, "df is fixed at 0"),
        ({"f": "b*x"}, "row 0: at the start, the curve is 0 where the count is 1"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(pr.InputError, match=cause):
        pr.fit_curve(**{"f": "a + b*x", "x": [0, 1, 2, 3], "y": [1, 2, 3, 5], "noise": pr.Poisson} | options)
