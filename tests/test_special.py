import jax
import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxhier.numerics import mixtures, tally
from jaxhier.numerics.curves import Curves
from jaxhier.numerics.distributions import Beta, Binomial, Gamma, Poisson
from jaxhier.numerics.special import beta_score, log_rising, stirling_rest

pytestmark = pytest.mark.usefixtures("x64")
SHAPES = np.array([1e-6, 1e-3, 0.1, 1, 5, 50, 79, 81, 1e4, 1e9])


def test_stirling_rest_matches_high_precision():
    x = np.array([1e-200, 1e-5, 0.3, 1, 7.99, 8, 100, 1e9, 1e25])
    with mpmath.workdps(60):
        expected = [float(mpmath.loggamma(v) - v * mpmath.log(v) + v) for v in map(mpmath.mpf, x)]
    np.testing.assert_allclose(jax.jit(stirling_rest)(x), expected, atol=1e-13)


def test_log_rising_and_its_slope_match_high_precision():
    a, k = (axis.ravel() for axis in np.meshgrid([1e-30, 1e-3, 0.7, 9.0, 4e3, 1e12, 1e60], [0.0, 1, 7, 300, 1e5]))
    with mpmath.workdps(90):
        pairs = [(mpmath.mpf(x), mpmath.mpf(x) + int(count)) for x, count in zip(a, k, strict=True)]
        expected = [[float(f(high) - f(low)) for low, high in pairs] for f in (mpmath.loggamma, mpmath.digamma)]
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log_rising)))(a, k)
    np.testing.assert_allclose(value, expected[0], rtol=1e-13, atol=1e-13)
    np.testing.assert_allclose(a * slope, a * expected[1], rtol=1e-9, atol=1e-11)


def test_beta_score_matches_scipy_for_any_shapes():
    a, b, z = np.meshgrid(SHAPES, SHAPES, np.linspace(-5, 5, 41))
    with np.errstate(divide="ignore"):
        x = np.log(special.betaincinv(a, b, special.ndtr(z))) - np.log(special.betaincinv(b, a, special.ndtr(-z)))
    x = np.clip(x, -600, 600)
    lower, upper = special.betainc(a, b, special.expit(x)), special.betainc(b, a, special.expit(-x))
    expected = np.where(x < 0, special.ndtri(lower), -special.ndtri(upper))
    np.testing.assert_allclose(jax.jit(beta_score)(x, a, b)[0], expected, atol=2e-5)


def test_gamma_score_matches_scipy():
    shape, z = np.meshgrid(SHAPES[2:], np.linspace(-4, 4, 17))
    x = np.log(special.gammaincinv(shape, special.ndtr(z)) / 7)
    np.testing.assert_allclose(jax.jit(Gamma.score)(Gamma(shape, np.log(7)), x)[0], z, atol=2e-5)


def test_log_densities_match_scipy():
    x, y = np.linspace(-4, 3, 8), np.arange(8.0)
    p = special.expit(x)
    pairs = [
        (Beta(2.5, 7.0).log_density, x, stats.beta.logpdf(p, 2.5, 7) + np.log(p * (1 - p))),
        (Gamma(2.5, np.log(3)).log_density, x, stats.gamma.logpdf(np.exp(x), 2.5, scale=1 / 3) + x),
        (Binomial(7.0, x).log_prob, y, stats.binom.logpmf(y, 7, p)),
        (Poisson(np.exp(x)).log_prob, y, stats.poisson.logpmf(y, np.exp(x))),
    ]
    for density, value, expected in pairs:
        np.testing.assert_allclose(jax.jit(density)(value), expected, atol=1e-12)


@pytest.mark.parametrize(("largest", "size"), [(20, 32), (1000, 32), (10**5, 64), (10**9, 128)])
def test_a_tally_gives_the_sum_over_all_counts(largest, size):
    counts = np.floor(np.exp(np.random.default_rng(0).uniform(-1, np.log(largest), 200)))
    shapes = np.array([1e-9, 0.7, 40.0, 3e5, 1e20])
    with mpmath.workdps(50):
        term = lambda a, k: mpmath.loggamma(a + k) - mpmath.loggamma(a) - mpmath.loggamma(k + 1)  # noqa: E731
        expected = [float(sum(term(mpmath.mpf(a), mpmath.mpf(k)) for k in counts)) for a in shapes]
    np.testing.assert_allclose(
        jax.jit(lambda counts: jax.vmap(tally.tally(counts, 1, size))(shapes))(counts), expected, rtol=1e-12
    )


def test_curves_invert_a_skewed_density_from_few_nodes():
    x, levels = np.linspace(-14, 4, 96, endpoint=False), np.array([0.001, 0.025, 0.5, 0.999])
    found = -14 + 18 * Curves.through(special.softmax(stats.loggamma.logpdf(x, 2))[None]).inverse(levels)
    np.testing.assert_allclose(found, stats.loggamma.ppf(levels, 2), atol=1e-5)


def test_a_row_integrates_wide_and_step_like_components_alike():
    slopes, nodes = np.array([1e-3, 0.3, 1, 3, 1e3]), mixtures.score_nodes(8)[:, None]
    score = lambda eta, slope: 0.7 + slope * (0.5 - eta - 0.05 * eta**2)  # noqa: E731
    found = jax.jit(mixtures.row_probability)(score(nodes, slopes), np.ones((8, 5)))[0]
    expected = [
        integrate.quad(
            lambda eta, slope=slope: stats.norm.pdf(eta) * special.ndtr(score(eta, slope)), -8, 8, points=[0.48, 0.5]
        )[0]
        for slope in slopes
    ]
    np.testing.assert_allclose(found, expected, atol=2e-6)
