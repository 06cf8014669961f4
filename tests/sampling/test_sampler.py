"""The sampler against posteriors that are known, and on those that it must give up on."""

import _thread
import signal
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import stats
from scipy.special import expit, gammaln, softmax
from traced_blocks import block

import priorly as pr
from priorly import tasks
from priorly.sampling import sampler
from priorly.sampling.algebra import product, singular_rows
from priorly.sampling.blocks import Unknown
from priorly.sampling.density import LogDensity
from priorly.sampling.sampler import sample

A, B, C = map(Unknown, range(3))


def standard(*indices):
    return block(lambda z: -z * z / 2, Unknown(np.array(indices)))


def run(size, *blocks, function=None, seed=0, **options):
    starts = np.random.default_rng(seed).normal(size=(4, size))
    return sample(LogDensity(size, blocks, function), starts, seed, **options)


def flat(chains):
    return chains.draws.reshape(-1, chains.draws.shape[2])


@pytest.mark.slow
def test_simulation_based_calibration(monkeypatch):
    """If the truth is drawn from the prior, its rank among the posterior's draws is uniform.

    Talts, Betancourt, Simpson, Vehtari and Gelman (2018), Validating Bayesian inference algorithms with
    simulation-based calibration.
    """

    def log_likelihood(mean, log_sd, slope, own, x, y):
        logit = mean + np.exp(log_sd / 2) * own + slope * x
        return y * logit - np.log1p(np.exp(logit))

    monkeypatch.setattr(sampler, "_CHEAP_COST", 0)
    rng, group, ranks = np.random.default_rng(0), np.repeat(np.arange(3, 7), 10), []
    for seed in range(80):
        truth, x = rng.normal(size=7), rng.normal(size=40)
        y = 1.0 * (rng.random(40) < expit(truth[0] + np.exp(truth[1] / 2) * truth[group] + truth[2] * x))
        likelihood = block(log_likelihood, A, B, C, Unknown(group), x, y)
        chains = run(7, standard(*range(7)), likelihood, seed=seed, effective_size=200)
        at_truth = LogDensity(7, [standard(*range(7)), likelihood])(truth[None])
        ranks.append([*np.mean(flat(chains) < truth, axis=0), np.mean(chains.log_densities < at_truth)])
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.01 / 8


def test_a_skewed_posterior_has_the_right_quantiles():
    chains = run(1, block(lambda u: 2 * u - np.exp(u), A), quantities=np.exp, effective_size=20_000)
    levels = [0.005, 0.1, 0.5, 0.9, 0.995]
    assert chains.converged and chains.effective_size >= 20_000
    assert stats.gamma(2).cdf(np.quantile(chains.quantities, levels)) == approx(levels, abs=0.006)


@pytest.mark.parametrize("size", [3, 40, 120])
@pytest.mark.slow
def test_a_regression_with_any_scales_and_correlations_is_found_from_afar(size):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(400, size)) + 30 * rng.normal(size=(400, 1))) * np.geomspace(1e-6, 1e6, size)
    y = rng.normal(size=400)

    def term(y, *inputs):
        return -((y - sum(b * column for b, column in zip(inputs[:size], inputs[size:], strict=True))) ** 2) / 2

    chains = run(size, block(term, y, *map(Unknown, range(size)), *x.T), effective_size=400)
    q, r = np.linalg.qr(x)
    scores = flat(chains) @ r.T - y @ q
    assert chains.converged and not chains.diverged.any()
    assert np.abs(scores.mean(axis=0)).max() < 0.2 and np.abs(scores.std(axis=0) - 1).max() < 0.15


@pytest.mark.parametrize("beyond", [-np.inf, np.nan])
def test_an_edge_is_no_divergence(beyond):
    chains = run(2, block(lambda a: np.where(a > -4, -20 * a, beyond), A), standard(1))
    assert chains.converged and not chains.divergent
    assert (flat(chains)[:, 0] + 4).mean() == approx(1 / 20, rel=0.1)
    assert chains.undefined.any() == np.isnan(beyond) == (chains.undefined_at is not None)


def test_a_change_point_at_any_time_makes_the_density_jump():
    year, counts = np.arange(60), np.random.default_rng(0).poisson(np.repeat([3.0, 1.0], [25, 35]))

    def term(time, before, after, year, count):
        log_rate = np.where(year < 59 * expit(time), before, after)
        return count * log_rate - np.exp(log_rate)

    priors = block(lambda u, a, b: u - 2 * np.log1p(np.exp(u)) + a - np.exp(a) + b - np.exp(b), A, B, C)
    chains = run(3, priors, block(term, A, B, C, 1.0 * year, 1.0 * counts), effective_size=500)
    k, early, late = year[1:], counts.cumsum()[:-1] + 1, counts.sum() - counts.cumsum()[:-1] + 1
    exact = softmax(gammaln(early) - early * np.log(k + 1) + gammaln(late) - late * np.log(61 - k))
    assert chains.converged
    assert np.mean(59 * expit(flat(chains)[:, :1]) <= k, axis=0) == approx(exact.cumsum(), abs=0.06)


def test_divergences_are_met_with_smaller_steps(monkeypatch):
    banana = block(lambda a, b: -a * a / 2 - ((b - a * a) / 0.2) ** 2 / 2, A, B)
    chains = run(2, banana)
    assert chains.converged and not chains.divergent
    assert flat(chains)[:, 1].mean() == approx(1, abs=0.15)
    monkeypatch.setattr(sampler, "_TARGETS", sampler._TARGETS[:1])
    unmended = run(2, banana)
    assert unmended.divergent and chains.step_sizes.mean() < unmended.step_sizes.mean()
    assert np.abs(unmended.draws[unmended.diverged][:, 0]).mean() > 1  # out in the arms


def test_chains_that_stay_in_two_modes_are_given_up_on():
    density = LogDensity(1, [block(lambda a: -50 * (a * a - 9) ** 2, A)])
    chains = sample(density, np.array([[-2.0], [-4], [1], [3]]), 0)
    assert not chains.converged and chains.r_hat > 1.5


def test_an_improper_posterior_escapes():
    chains = run(2, standard(0))
    assert not chains.converged and list(chains.escaped) == [False, True]


def test_a_python_function_is_sampled_too():
    cov = np.array([[1e-6, 0.95e-3], [0.95e-3, 1]])
    chains = run(2, function=lambda u: -np.sum(u @ np.linalg.inv(cov) * u, axis=1) / 2, effective_size=300, cov=cov)
    assert chains.converged
    assert_allclose(np.cov(flat(chains).T), cov, rtol=0.2)


def test_an_error_in_a_python_function_is_raised():
    def function(u):
        if (u > 2.5).any():
            raise KeyError("too far")
        return -(u[:, 0] ** 2) / 2

    with pytest.raises(KeyError, match="too far"):
        run(1, function=function)


def test_threads_do_not_change_the_draws_and_progress_is_reported():
    stages = []
    watcher = SimpleNamespace(
        start=lambda description, rows: stages.append((rows, [])), advance=lambda rows: stages[-1][1].append(rows)
    )
    blocks = standard(*range(50)), block(lambda a, z: -np.cosh(a - z), A, Unknown(np.arange(1, 50)))
    with tasks.alone():
        alone = run(50, *blocks)
    with tasks.watched(watcher):
        assert_array_equal(run(50, *blocks).draws, alone.draws)
    assert [sum(done) for rows, done in stages if rows] == [rows for rows, _ in stages if rows] != []
    assert not np.array_equal(run(50, *blocks, seed=1).draws[:, :9], alone.draws[:, :9])


@pytest.mark.parametrize("terminal", [True, False])
def test_a_bar_is_shown_in_a_terminal_and_then_erased(terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(tasks._TextBar, "_WAIT", 0)
    monkeypatch.setattr(tasks._TextBar, "_INTERVAL", 0)
    run(1, standard(0))
    text = capsys.readouterr().err
    assert ("Sampling [" + "#" * 30 + "] 100%" in text and text.endswith(" \r")) if terminal else not text


@pytest.fixture
def interruptible():
    """A shell starts a job in the background with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_long_run(interruptible):
    long = block(lambda a, b, x: -(np.tanh(a * x + b) ** 2), A, B, np.linspace(-1, 1, 100_000))
    run(1, standard(0))  # so that nothing is left to compile
    threading.Timer(0.1, _thread.interrupt_main).start()
    started = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        run(2, standard(0, 1), long)
    assert time.perf_counter() - started < 3


def test_what_cannot_be_sampled_is_refused():
    with pytest.raises(pr.InputError, match="at most 10,000"):
        run(10_001)
    with pytest.raises(pr.InputError, match="not finite where the sampler starts"):
        run(1, block(lambda a: np.log(a - 9), A))


def test_the_algebra_agrees_with_numpy():
    matrix = np.random.default_rng(0).normal(size=(11, 19))
    values, vectors = singular_rows(matrix)
    assert_allclose(np.sort(values)[::-1], np.linalg.svd(matrix, compute_uv=False), rtol=1e-12)
    assert_allclose(product(vectors.T * values**2, vectors), matrix.T @ matrix, atol=1e-11)
