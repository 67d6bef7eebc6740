"""Seeded goodness of fit of beta-binomial draws from shared tables."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxhier.numerics import random
from jaxhier.numerics.inversion import MOST_TRIALS, BetaBinomialCounts

pytestmark = pytest.mark.usefixtures("x64")

REPEATS = 100_000
sample_each = jax.jit(BetaBinomialCounts.sample_each, static_argnums=2)


def draw(n, a, b):
    """Draws for this element, beside neighbours whose tables are shorter and turn the other way."""
    counts = BetaBinomialCounts(np.array([n, 0.0, 3.0]), np.array([a, 1.0, 9.0]), np.array([b, 1.0, 2.0]))
    draws = np.asarray(sample_each(counts, jax.random.key(0), REPEATS))
    assert draws.shape == (REPEATS, 3)
    assert not draws[:, 1].any()
    assert set(draws[:, 2]) == {0, 1, 2, 3}
    return draws[:, 0]


def assert_follows(draws, pmf):
    observed, expected = np.bincount(draws.astype(int), minlength=len(pmf)), len(draws) * pmf
    common = expected > 10
    assert abs(observed[~common].sum() - expected[~common].sum()) <= 5 * expected[~common].sum() ** 0.5
    assert stats.chi2.sf(np.sum((observed - expected)[common] ** 2 / expected[common]), common.sum()) > 1e-4


@pytest.mark.parametrize("n", [1, 15, 16, 17, 52, MOST_TRIALS])
@pytest.mark.parametrize(("a", "b"), [(2.4, 14.3), (30, 0.7), (1, 1), (1e-3, 1e-3), (1e-3, 5), (500, 500)])
def test_draws_follow_the_beta_binomial(n, a, b):
    assert_follows(draw(n, a, b), stats.betabinom.pmf(np.arange(n + 1), n, a, b))


@pytest.mark.parametrize("n", [20, MOST_TRIALS])
@pytest.mark.parametrize("scale", [1e9, 1e130])
@pytest.mark.parametrize("p", [0.01, 0.5, 0.9])
def test_huge_shapes_give_the_binomial(n, scale, p):
    assert_follows(draw(n, scale * p, scale * (1 - p)), stats.binom.pmf(np.arange(n + 1), n, p))


def test_vanishing_shapes_give_all_or_nothing():
    assert set(draw(40, 1e-280, 1.0)) == {0}
    assert set(draw(40, 1.0, 1e-280)) == {40}
    assert_follows(draw(40, 1e-280, 3e-280), np.r_[0.75, np.zeros(39), 0.25])


def test_a_nan_parameter_ends_the_search():
    assert draw(40, np.nan, 1.0).shape == (REPEATS,)


def test_the_first_element_depends_on_the_key():
    first = jax.vmap(lambda key: random.normal(key, (2,))[0])(jax.random.split(jax.random.key(0), 5000))
    assert stats.kstest(np.asarray(first), "norm").pvalue > 1e-4


def test_derived_keys_give_independent_streams():
    def streams(index):
        key = random.derive(jax.random.key(0), index)
        return [random.normal(random.derive(key, part), ()) for part in range(2)]

    first, second = np.array(jax.jit(jax.vmap(streams))(np.arange(20_000)))
    assert stats.kstest(np.append(first, second), "norm").pvalue > 1e-4
    assert np.abs(np.corrcoef([first[1:], first[:-1], second[1:], second[:-1]]) - np.eye(4)).max() < 0.03
