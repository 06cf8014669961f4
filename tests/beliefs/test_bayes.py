"""Joint beliefs and Bayes' rule."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats

import priorly as pr
from priorly.beliefs.sensor import batches
from priorly.beliefs.updating import likelihoods_of

COIN, Z = pr.Table({0: 1, 1: 1}), pr.Normal(0, 1)


def witness(p):
    return lambda truth: pr.Table({truth: p, 1 - truth: 1 - p})


@pytest.mark.parametrize("number", [int, float])
@pytest.mark.parametrize("seed", range(8))
def test_a_network_answers_as_the_list_of_all_its_cells_does(seed, number):
    rng = np.random.default_rng(seed)
    names = list("abcdef")
    parts = {}
    weights = {}
    for k, name in enumerate(names):
        parents = rng.permutation(names[:k])[: rng.integers(3)].tolist()
        weights[name] = parents, rng.integers(0, 3, (3,) * (len(parents) + 1)) + np.array([1, 0, 0])

        def conditional(*values, name=name):
            return pr.Table({i: number(w) for i, w in enumerate(weights[name][1][values])})

        parts[name] = eval(f"lambda {', '.join(parents)}: f({', '.join(parents)})", {"f": conditional})

    def chance(row):
        at = dict(zip(names, row, strict=True))
        rows = {name: table[tuple(at[parent] for parent in parents)] for name, (parents, table) in weights.items()}
        return math.prod(Fraction(int(rows[name][at[name]]), int(rows[name].sum())) for name in names)

    network, listed = (
        pr.joint(**dict(reversed(parts.items()))),
        pr.Table({row: chance(row) for row in product(range(3), repeat=6)}, names),
    )
    for ask in (
        lambda t: t.marginal("e", "a"),
        lambda t: t.given(f=0, c=0).marginal("b"),
        lambda t: t.given(d=0).given(a=0).marginal("f", "b"),
    ):
        found, exact = ask(network), ask(listed)
        assert (
            found == exact if number is int else [found[cell] for cell in exact] == approx(list(exact._probabilities()))
        )
    assert network[(0,) * 6] == approx(listed[(0,) * 6])
    assert network.independent("a", "f", given=["c"]) == listed.independent("a", "f", given=["c"])


def test_thousands_of_witnesses_neither_fill_memory_nor_underflow():
    crowd = pr.joint(truth=COIN, **{f"w{k}": witness(0.9) for k in range(2001)})
    assert crowd.given(**{f"w{k}": int(k < 1001) for k in range(2000)}).marginal("truth")[1] == approx(81 / 82)
    assert crowd.marginal("w0", "w7")[1, 1] == approx(0.41)
    assert np.mean(crowd.sample(20, rng=0)[:, 1:] == crowd.sample(20, rng=0)[:, :1]) == approx(0.9, abs=0.01)
    with pytest.raises(pr.InputError, match="cells"):
        crowd.to_frame()


def test_symbols_stay_symbols():
    p, q = sympy.symbols("p q")
    both = pr.joint(truth=COIN, first=witness(p), second=witness(q))
    assert sympy.simplify(both.given(first=1, second=0)[1] - p * (1 - q) / (p * (1 - q) + q * (1 - p))) == 0
    assert both.independent("first", "second", given="truth") and not both.independent("first", "truth")
    assert float(both.mutual_information("truth", "first").subs(p, 0.9)) == approx(
        math.log(2) - stats.entropy([0.9, 0.1])
    )
    assert sympy.simplify(sympy.exp(pr.log_evidence(COIN, witness(p), [1, 1])) - (p**2 + (1 - p) ** 2) / 2) == 0


def test_a_function_need_not_be_defined_where_its_parents_cannot_be():
    chain = pr.joint(
        a=COIN, b=lambda a: pr.Table({a: 1}), c=lambda a, b: pr.Bernoulli({(0, 0): 0, (1, 1): Fraction(1, 3)}[a, b])
    )
    assert chain.marginal("c")[1] == Fraction(1, 6)
    with pytest.raises(pr.ImpossibleEvidence, match="a=0, b=1"):
        chain.given(a=0, b=1)
    with pytest.raises(pr.InputError, match="circle"):
        pr.joint(a=lambda b: COIN, b=lambda a: COIN)


def test_linear_normals_join_exactly_and_others_by_sampling():
    chain = pr.joint(c=lambda a, b: pr.Normal(a - 2 * b, 1), a=pr.Normal(1, 2), b=lambda a: pr.Normal(a / 2, 1))
    assert_allclose(chain.cov, [[5, 0, -2], [0, 4, 2], [-2, 2, 2]], atol=1e-12)
    counts = pr.joint(rate=pr.Gamma(3, 1), seen=lambda rate: pr.Poisson(rate))
    assert_allclose(counts.cov, [[3, 3], [3, 6]], rtol=0.03)
    assert (counts.marginal("seen")[2], counts.given(seen=2).mean) == approx(
        (stats.nbinom.pmf(2, 3, 0.5), 2.5), rel=0.03
    )
    people = pr.joint(
        kind=pr.Table({"short": 1, "tall": 3}), height=lambda kind: pr.Normal(160 if kind == "short" else 180, 5)
    )
    assert (people.marginal("height").mean, people.given(kind="short").sd, people.marginal("kind")["tall"]) == approx(
        (175, 5, 0.75), rel=0.02
    )
    with pytest.raises(pr.InputError, match="kind has labels"):
        _ = people.mean


CONJUGATE = {
    "failures": (pr.Uniform(0, 1), lambda x: pr.Binomial(5, 1 - x), [1, 2], pr.Beta(8, 4)),
    "an exposure": (pr.Exponential(1), lambda x: pr.Poisson(2.5 * x), [3, 0], pr.Gamma(4, 6)),
    "a gamma's rate": (stats.gamma(2, scale=0.5), lambda x: pr.Gamma(3, x / 2), [1.0, 5.0], pr.Gamma(8, 5)),
    "a precision": (pr.Gamma(2, 1), lambda x: pr.Normal(1, 1 / np.sqrt(x)), [3, 0], pr.Gamma(3, 3.5)),
    "a gain": (Z, lambda x: pr.Normal(3 * x - 1, 2), [2, 2, 5], pr.Normal(36 / 31, 2 / 31**0.5)),
}


@pytest.mark.parametrize("case", CONJUGATE)
def test_a_conjugate_pair_is_exact_and_agrees_with_the_numerical_way(case):
    prior, sensor, readings, exact = CONJUGATE[case]
    posterior = pr.update(prior, sensor, readings)
    assert type(posterior) is type(exact) and posterior._parameters() == approx(exact._parameters())

    def disguised(x):
        return sensor(np.maximum(x, -1e300))

    numerical = pr.update(prior, disguised, readings)
    levels = [1e-6, 0.3, 0.999]
    assert type(numerical) is not type(exact) and numerical.quantile(levels) == approx(exact.quantile(levels), rel=1e-6)
    assert pr.log_evidence(prior, sensor, readings) == approx(pr.log_evidence(prior, disguised, readings), abs=1e-7)


NUMERICAL = {
    "many aliases": (pr.Uniform(0, 30), lambda x: pr.Normal(np.sin(x), 0.01), [0.5], (0, 30)),
    "a narrow box": (pr.Normal(0, 100), lambda x: pr.Uniform(x - 1e-3, x + 1e-3), [37.0, 37.0015], (37, 37.002)),
    "a box behind a function": (pr.Uniform(0, 9), lambda x: pr.Uniform(x * x, x * x + 0.05), [30.0], (5.47, 5.48)),
    "a far offset": (pr.Normal(1e9, 10), lambda x: pr.StudentT(4, x, 0.1), [1e9 + 3, 1e9 + 3.2], (1e9 - 9, 1e9 + 15)),
    "a tiny unit": (pr.LogNormal(-20, 3), lambda x: pr.Weibull(2, x), [2e-9, 3e-9, 1e-9, 2e-9], (1e-12, 2e-7)),
    "a table as the sensor": (
        pr.Beta(2, 2),
        lambda x: pr.Table({"AA": x * x, "Aa": 2 * x * (1 - x), "aa": (1 - x) ** 2}),
        ["AA", "Aa", "Aa"],
        (0, 1),
    ),
    "a vector reading": (Z, lambda x: pr.MultivariateNormal([x, x**3], np.diag([1, 1 + x * x])), [[1, 2]], (-6, 6)),
    "a transformed prior": (pr.transform(Z, np.exp), lambda x: pr.Poisson(x), [3, 5], (1e-9, 30)),
}


@pytest.mark.parametrize("case", NUMERICAL)
@pytest.mark.slow
def test_a_posterior_with_no_family_matches_a_fine_grid(case):
    prior, sensor, readings, span = NUMERICAL[case]
    step = (span[1] - span[0]) / 20_000
    grid = span[0] + step * (np.arange(20_000) + 0.5)
    logs = prior.logpdf(grid) + [sum(map(sensor(x).logpdf, readings)) for x in grid]
    exact = pr.Samples(grid, np.exp(logs - logs.max()))
    posterior = pr.update(prior, sensor, readings)
    assert (posterior.mean, posterior.sd) == approx((exact.mean, exact.sd), abs=1e-3 * exact.sd, rel=0)
    assert pr.log_evidence(prior, sensor, readings) == approx(special.logsumexp(logs) + math.log(step), abs=1e-3)


def test_readings_one_by_one_or_apart_give_the_posterior_of_all_at_once():
    readings = np.random.default_rng(0).standard_cauchy(60) + 3

    def sensor(x):
        return pr.StudentT(1, x, 1)

    prior = stepwise = pr.Normal(0, 10)
    for reading in readings:
        stepwise = pr.update(stepwise, sensor, [reading])
    apart = pr.combine(*(pr.update(prior, sensor, part) for part in readings.reshape(3, -1)), prior=prior)
    for posterior in stepwise, apart:
        assert posterior.interval() == approx(pr.update(prior, sensor, readings).interval(), rel=1e-6)


def test_a_count_is_updated_even_where_its_prior_underflows():
    posterior = pr.update(pr.Poisson(3), lambda n: pr.Binomial(n, 0.5), [400])
    assert (posterior.mean, posterior.var) == approx((401.5, 1.5))


def test_an_exact_reading_pins_a_normal_and_cannot_be_contradicted():
    plane = pr.MultivariateNormal([0, 0], [[2, 1], [1, 2]])
    assert_allclose(pr.update(plane, lambda v: pr.Normal(v[0], 0), [4, 4]).cov, [[0, 0], [0, 1.5]])
    with pytest.raises(pr.ImpossibleEvidence, match=r"row 2: the reading 5 .* earlier readings"):
        pr.update(plane, lambda v: pr.Normal(v[0], 0), [4, 4, 5, 4])


@pytest.mark.parametrize(("size", "sd"), [(2, 1e-4), (6, 0.3)])
@pytest.mark.slow
def test_a_sampled_posterior_agrees_with_the_exact_one_at_once_and_in_turn(size, sd):
    rng = np.random.default_rng(size)
    prior, gains, readings = (
        pr.MultivariateNormal(np.zeros(size), 25 * np.eye(size)),
        rng.normal(size=(size, size)),
        rng.normal(size=(1, size)) + sd * rng.normal(size=(2, size)),
    )

    def sensor(state):
        return pr.MultivariateNormal(gains @ state, sd**2 * np.eye(size))

    def disguised(state):
        return sensor(np.array([np.maximum(part, -1e300) for part in state]))

    exact = pr.update(prior, sensor, readings)
    halves = [pr.update(prior, disguised, [row]) for row in readings]
    for posterior in pr.update(halves[0], disguised, readings[1:]), pr.combine(*halves, prior=prior):
        assert_allclose((posterior.mean - exact.mean) / exact.sd, 0, atol=0.02)
        assert_allclose(posterior.sd, exact.sd, rtol=0.02)
    assert pr.log_evidence(prior, disguised, readings) == approx(pr.log_evidence(prior, sensor, readings), abs=0.02)
    combined = pr.combine(*(pr.update(prior, sensor, [row]) for row in readings), prior=prior)
    assert_allclose((combined.mean - exact.mean) / exact.sd, 0, atol=1e-5)


def test_a_thin_ring_is_found_all_the_way_round():
    ring = pr.update(pr.MultivariateNormal([0, 0], 100 * np.eye(2)), lambda v: pr.Normal(np.hypot(*v), 0.05), [5])
    assert_allclose([ring.mean / ring.sd, ring.sd / (5 / 2**0.5) - 1], 0, atol=0.02)


def test_a_sensor_undefined_on_part_of_the_prior_is_a_concern():
    assert "undefined on part of the prior" in pr.update(pr.Normal(1, 1), pr.Poisson, [2]).concerns[0]


def test_families_combine_within_themselves_and_tables_exactly():
    assert pr.combine(pr.Gamma(5, 2), pr.Gamma(3, 4), prior=pr.Exponential(1)) == pr.Gamma(7, 5)
    prior = pr.Table({0: 9, 1: 1})
    once = pr.update(prior, witness(Fraction(4, 5)), [1])
    assert pr.combine(once, once, once, prior=prior) == pr.update(prior, witness(Fraction(4, 5)), [1, 1, 1])
    with pytest.raises(pr.InputError, match="vaguer"):
        pr.combine(pr.Normal(0, 3), pr.Normal(0, 3), prior=Z)
    with pytest.raises(pr.ImpossibleEvidence):
        pr.combine(pr.Table({0: 1}), pr.Table({1: 1}), prior=COIN)


@pytest.mark.parametrize(
    ("message", "sensor", "readings"),
    [
        ("must be a list", pr.Bernoulli, 1),
        ("must be a belief", lambda x: x, [1]),
        ("row 1: readings holds", pr.Bernoulli, [1, math.inf]),
        ("2 sensors for 1", [pr.Bernoulli] * 2, [1]),
        ("has shape", pr.Bernoulli, [[1, 0]]),
        ("'yes', which is not a number", pr.Bernoulli, ["yes"]),
    ],
)
def test_bad_input_is_refused_by_name(message, sensor, readings):
    with pytest.raises(pr.InputError, match=message):
        pr.update(pr.Beta(1, 1), sensor, readings)


def test_a_posterior_far_narrower_than_its_prior_has_its_moments():
    posterior = pr.update(pr.Uniform(0, 1), lambda x: pr.Normal(x, 1e-9), [0.3, 0.3])
    assert (posterior.mean, posterior.sd) == (approx(0.3), approx(1e-9 / math.sqrt(2), rel=1e-5, abs=0))


def test_a_scipy_sensor_is_called_on_many_states_at_once():
    calls = []
    readings = [0.3, 1.2, -0.4]
    grid = np.linspace(-8, 8, 160_001)

    def sensor(state):
        calls.append(state)
        return stats.laplace(state, 1)

    with pytest.warns(pr.UntracedWarning):
        posterior = pr.update(Z, sensor, readings)
    weights = np.exp(-(grid**2) / 2 - np.abs(grid[:, None] - readings).sum(axis=1))
    assert posterior.mean == approx(np.average(grid, weights=weights))
    assert len(calls) < 200


@pytest.mark.slow
def test_a_sampled_joint_prior_is_drawn_afresh_for_many_readings():
    readings = np.random.default_rng(0).normal(7, 0.5, 400)
    prior = pr.joint(precision=pr.Gamma(2, 1), mean=lambda precision: pr.Normal(0, 10 / np.sqrt(precision)))

    def sensor(state):
        return pr.Normal(state[1], 1 / np.sqrt(state[0]))

    weight, shape = 400.01, 202  # the normal-gamma posterior
    rate = 1 + 200 * readings.var() + 2 * readings.mean() ** 2 / weight
    mean, sd = [shape / rate, readings.sum() / weight], np.sqrt([shape / rate**2, rate / weight / (shape - 1)])
    parts = [pr.update(prior, sensor, part) for part in np.split(readings, 2)]
    for posterior in pr.update(parts[0], sensor, readings[200:]), pr.combine(*parts, prior=prior):
        assert_allclose((posterior.mean - mean) / sd, 0, atol=0.02)
        assert_allclose(posterior.sd, sd, rtol=0.02)
        assert posterior.concerns == ()
    assert pr.update(posterior.marginal("mean"), lambda mean: pr.Normal(mean, 10), [7]).sd == approx(sd[1], rel=0.02)


@pytest.mark.parametrize(
    ("family", "mean"),
    [
        (lambda a: pr.StudentT(4 + a, a, a), 1.5),
        (lambda a: pr.Uniform(0, a), 0.75),
        (lambda a: pr.Beta(a, 3 - a), 0.5),
        (lambda a: pr.Gamma(a, 2), 0.75),
        (lambda a: pr.Exponential(a), math.log(2)),
        (lambda a: pr.LogNormal(np.log(a), 0.5), 1.5 * math.exp(0.125)),
        (lambda a: pr.Weibull(2, a), 0.75 * math.sqrt(math.pi)),
    ],
)
def test_every_continuous_family_can_depend_on_a_parent(family, mean):
    assert pr.joint(b=family, a=pr.Uniform(1, 2)).mean == approx([mean, 1.5], rel=2e-3)


@pytest.mark.parametrize(
    ("prior", "sensor", "log_density"),
    [
        (pr.Normal(5, 3), lambda at: pr.StudentT(4, at, 0.01), lambda x, at: stats.t.logpdf(x, 4, at, 0.01)),
        (pr.Normal(5, 3), lambda at: pr.Laplace(at, 2), lambda x, at: stats.laplace.logpdf(x, at, 2)),
        (pr.Normal(30, 9), lambda top: pr.Uniform(0, top), lambda x, top: stats.uniform.logpdf(x, 0, top)),
        (pr.Gamma(2, 1), lambda k: pr.Weibull(k, 6), lambda x, k: stats.weibull_min.logpdf(x, k, scale=6)),
    ],
)
def test_many_readings_are_summed_to_rounding(prior, sensor, log_density):
    readings = np.random.default_rng(0).gamma(3, 2, 4000).round(3)
    states = np.linspace(0.1, 40, 60)
    (likelihood,) = likelihoods_of(prior, batches(sensor, readings))
    expected = log_density(readings, states[:, None]).sum(axis=1)
    np.testing.assert_allclose(likelihood.log_likelihood(states[None]), expected, rtol=1e-12)
