"""The normal beliefs, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import priorly as pr


def test_a_normal_matches_scipy():
    belief, twin = pr.Normal(3, 2), stats.norm(3, 2)
    assert_allclose(belief.pdf([-9, 0, 4]), twin.pdf([-9, 0, 4]))
    assert_allclose(belief.interval(0.9), twin.interval(0.9))
    assert stats.kstest(belief.sample(2000, rng=0), twin.cdf).pvalue > 0.01


def test_an_ellipse_holds_its_share_of_the_draws():
    belief = pr.MultivariateNormal([1, 2], [[4, -1.5], [-1.5, 1]])
    center, semi_axes, angle = belief.ellipse(0.8)
    turned = (belief.sample(20_000, rng=0) - center) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    assert np.mean(np.square(turned / semi_axes).sum(axis=1) < 1) == pytest.approx(0.8, abs=0.012)


def test_scipys_normals_serve_as_a_start():
    start = stats.multivariate_normal([1, 2], [[2, 1], [1, 3]])
    assert_allclose(pr.constant_velocity(1, 1, initial=start).filter([np.nan]).cov[0], start.cov)
    assert pr.local_level(1, 1, initial=stats.norm(5, 2)).filter([np.nan])[0] == pr.Normal(5, 2)
