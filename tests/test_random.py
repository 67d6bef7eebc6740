"""Seeded goodness of fit of the samplers. Nearly all draw one shape, so that little compiles."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxhier.numerics import random

SHAPE = ROWS, COLUMNS = (100_003, 4)
LEVEL = 1e-4  # a few hundred comparisons share this file


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def draw(sampler, *parameters, seed=0):
    """Draws of SHAPE, given each parameter as one value or as one for each column."""
    parameters = [np.broadcast_to(np.asarray(x, float), COLUMNS) for x in parameters]
    return np.asarray(sampler(jax.random.key(seed), *parameters, SHAPE))


def assert_uniform(u):
    assert stats.kstest(u.ravel(), "uniform").pvalue > LEVEL
    # Kolmogorov's statistic barely sees the tails.
    edges = np.array([0, 1e-4, 1e-3, 1e-2, 0.5, 1 - 1e-2, 1 - 1e-3, 1 - 1e-4, 1])
    assert stats.chisquare(np.histogram(u, edges)[0], u.size * np.diff(edges)).pvalue > LEVEL


def assert_counts_follow(counts, law):
    assert np.array_equal(counts, np.floor(counts))
    assert law.support()[0] <= counts.min() <= counts.max() <= law.support()[1]
    edges = np.unique(np.floor(law.mean() + law.std() * np.linspace(-6, 6, 97)))
    edges = edges[np.minimum(law.cdf(edges), law.sf(edges)) * counts.size > 10]
    expected = counts.size * np.diff(law.cdf(edges), prepend=0, append=1)
    observed = np.bincount(np.searchsorted(edges, counts.ravel()), minlength=expected.size)
    assert stats.chisquare(observed, expected).pvalue > LEVEL


def gamma_cdf(log_x, a):
    leading_term = np.exp(a * np.minimum(log_x, -100) - special.gammaln(a + 1))
    return np.where(log_x < -100, leading_term, special.gammainc(a, np.exp(log_x)))


def beta_cdf(logit, a, b):
    def lower_tail(z, a, b):
        leading_term = np.exp(np.minimum(a * z - np.log(a) - special.betaln(a, b), 0))
        return np.where(z < -100, leading_term, special.betainc(a, b, special.expit(z)))

    return np.where(logit < 0, lower_tail(logit, a, b), 1 - lower_tail(-logit, b, a))


def test_bits_are_uniform_in_every_byte():
    words = draw(random.bits)
    assert words.dtype == np.uint32
    for byte in words.view(np.uint8).reshape(-1, 4).T:
        assert stats.chisquare(np.bincount(byte, minlength=256)).pvalue > LEVEL


def test_normal():
    assert_uniform(special.ndtr(draw(random.normal)))


@pytest.mark.parametrize("a", [1e-12, 1e-3, 0.3, 0.999, 1, 1.7, 12, 1e3, 1e5, 1e9])
def test_log_gamma(a):
    assert_uniform(gamma_cdf(draw(random.log_gamma, a), a))


@pytest.mark.parametrize("a", [1e14, 1e20])
def test_log_gamma_is_normal_at_huge_concentrations(a):
    assert_uniform(special.ndtr((draw(random.log_gamma, a) - np.log(a)) * np.sqrt(a)))


@pytest.mark.parametrize(("a", "b"), [(1e-3, 1e-3), (1e-3, 40), (0.5, 0.5), (1, 1), (2.4, 14.3), (900, 0.2), (3, 1e9)])
def test_logit_beta(a, b):
    assert_uniform(beta_cdf(draw(random.logit_beta, a, b), a, b))


def test_logit_beta_keeps_its_spread_at_huge_concentrations():
    a = np.array([1e9, 1e15, 1e22, 1e30])
    assert draw(random.logit_beta, a, a).std(0) * np.sqrt(a / 2) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("n", "p"),
    [
        *[(1, 0.3), (5, 0.9), (19, 0.5), (52, 0.15), (1e3, 0.00999), (1e9, 2e-9), (1e15, 3e-15)],
        *[(20, 0.5), (25, 0.6), (1e3, 0.01), (5e3, 0.14), (1e7, 0.999), (1e9, 2e-8), (1e9, 0.37)],
        (1e15, 2e-14),
    ],
)
def test_binomial(n, p):
    assert_counts_follow(draw(random.binomial, n, p), stats.binom(n, p))


@pytest.mark.parametrize("rate", [1e-3, 0.7, 9.99, 10, 14.5, 300, 1e5])
def test_poisson(rate):
    assert_counts_follow(draw(random.poisson, rate), stats.poisson(rate))


@pytest.mark.parametrize("size", [1e9, 1e12, 1e15])
def test_huge_counts_are_normal_with_fair_last_digits(size):
    for counts, mean, variance in [
        (draw(random.binomial, size, 0.3), 0.3 * size, 0.21 * size),
        (draw(random.poisson, size), size, size),
    ]:
        assert_uniform(special.ndtr((counts - mean) / np.sqrt(variance)))
        assert stats.chisquare(np.bincount((counts % 16).astype(int).ravel())).pvalue > LEVEL


def test_one_call_mixes_every_regime():
    n, p = [3, 40, 1e4, 1e9], [0.5, 0.7, 1e-4, 0.2]
    for counts, *parameters in zip(draw(random.binomial, n, p).T, n, p, strict=True):
        assert_counts_follow(counts, stats.binom(*parameters))
    rates = [0.1, 10, 5, 1e4]
    for counts, rate in zip(draw(random.poisson, rates).T, rates, strict=True):
        assert_counts_follow(counts, stats.poisson(rate))
    a = np.array([1e-3, 1e6, 1, 0.5])
    assert_uniform(gamma_cdf(draw(random.log_gamma, a), a))


def test_degenerate_parameters_give_the_one_possible_value():
    assert (draw(random.binomial, [0, 0, 1e9, 1e9], [0.4, 1, 0, 1]) == [0, 0, 0, 1e9]).all()
    assert (draw(random.poisson, [0, 1e40, 1e300, np.inf]) == [0, 1e40, 1e300, np.inf]).all()
    assert (draw(random.log_gamma, [0, np.inf, 0, np.inf]) == [-np.inf, np.inf] * 2).all()


def test_rates_beyond_whole_numbers_keep_their_spread():
    rates = np.array([1e17, 1e20, 1e24, 1e28])
    z = (draw(random.poisson, rates) - rates) / np.sqrt(rates)
    assert z.mean(0) == pytest.approx(0, abs=0.02)
    assert z.std(0) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("sampler", "parameters"),
    [
        (random.log_gamma, [[np.nan, -1, -np.inf, 2]]),
        (random.logit_beta, [[np.nan, 1, np.inf, 2], [1, -1, np.inf, 2]]),
        (random.binomial, [[np.nan, np.inf, -50, 50], 0.5]),
        (random.binomial, [50, [np.nan, np.inf, -0.1, 0.5]]),
        (random.binomial, [[-50, -np.inf, np.inf, 50], [-1, 2, 0, 0.5]]),
        (random.poisson, [[np.nan, -1, -np.inf, 50]]),
    ],
)
def test_invalid_parameters_end_and_spoil_only_their_own_draws(sampler, parameters):
    assert (np.isnan(draw(sampler, *parameters)) == [True, True, True, False]).all()


@pytest.mark.parametrize(
    ("sampler", "parameters"),
    [
        (random.bits, []),
        (random.normal, []),
        (random.log_gamma, [1]),
        (random.logit_beta, [0.5, 2]),
        (random.binomial, [21, 0.5]),
        (random.poisson, [10]),
    ],
)
def test_neighbouring_elements_and_seeds_are_independent(sampler, parameters):
    x, y = (draw(sampler, *parameters, seed=seed).ravel() for seed in (1, 2))
    edges = np.unique(np.quantile(x, np.linspace(0.1, 0.9, 9)))
    x, y = np.searchsorted(edges, x), np.searchsorted(edges, y)
    for pair in [(x, y), (x[1:], y[:-1]), *((x[lag:], x[:-lag]) for lag in (1, 2, 3, 4, 64))]:
        table = np.histogram2d(*pair, bins=edges.size + 1)[0]
        assert stats.chi2_contingency(table).pvalue > LEVEL


def test_vmap_gives_the_draws_of_a_loop():
    def beta_binomial(key, n, shape):
        first, second = jax.random.split(key)
        return random.binomial(second, n, jax.nn.sigmoid(random.logit_beta(first, a, a, shape)), shape)

    a, keys, sizes = np.ones(COLUMNS), jax.random.split(jax.random.key(0), 3), np.array([5.0, 300.0])
    over_keys = jax.vmap(lambda key, n: beta_binomial(key, n, (50, COLUMNS)), (0, None))
    batched = jax.jit(jax.vmap(over_keys, (None, 0)))(keys, sizes)
    looped = [[beta_binomial(key, n, (50, COLUMNS)) for key in keys] for n in sizes]
    np.testing.assert_array_equal(batched, looped)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalar_and_empty_shapes(shape):
    counts = random.poisson(jax.random.key(0), 12, shape)
    assert (counts.shape, counts.dtype) == (shape, np.float64)
    assert np.isfinite(counts).all()


def test_other_kinds_of_key():
    np.testing.assert_array_equal(random.normal(jax.random.PRNGKey(0), SHAPE), draw(random.normal))
    assert_uniform(special.ndtr(np.asarray(random.normal(jax.random.key(0, impl="rbg"), SHAPE))))


def test_float32_is_refused_with_the_fix():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        random.normal(jax.random.key(0), (3,))
