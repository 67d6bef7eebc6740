"""Special functions that keep their accuracy where differences of `gammaln` and `betainc` lose it."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.loops import where_active

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
STIRLING_FROM = 8  # the series below is good to 1e-14 from here on
_SADDLEPOINT_FROM = 80.0  # with both shapes above this, the saddlepoint score errs by about 1e-5
_FRACTION_TERMS = 16
_HART_TOP = (220.206867912376, 221.213596169931, 112.079291497871, 33.912866078383, 6.37396220353165,
             0.700383064443688, 0.0352624965998911)  # fmt: skip
_HART_BOTTOM = (440.413735824752, 793.826512519948, 637.333633378831, 296.564248779674, 86.7807322029461,
                16.064177579207, 1.75566716318264, 0.0883883476483184)  # fmt: skip


def identity(x: Array) -> Array:
    return x


def exp(x: Array) -> Array:
    return namespace(x).exp(x)


def expit(x: Array) -> Array:
    """1 / (1 + e⁻ˣ)."""
    return np.exp(-np.logaddexp(0, -x)) if namespace(x) is np else jax.nn.sigmoid(x)


def horner(x: Any, coefficients: Sequence[Any]) -> Any:
    """The polynomial with these coefficients, constant term first."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def stirling_series(x: Array) -> Array:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π, for x ≥ STIRLING_FROM."""
    r = 1 / x
    return r * horner(r * r, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360))


def stirling_rest(x: Array) -> Array:
    """log Γ(x) − x log x + x, for any x > 0, without cancellation."""
    small = x < STIRLING_FROM
    low = jnp.where(small, x, 1.0)
    shifted = jnp.where(small, x + STIRLING_FROM, x)
    pair = low * (low + 7)  # x(x+1)…(x+7) is a product of four such pairs
    rising = pair * (pair + 6) * (pair + 10) * (pair + 12)
    factor = jnp.where(small, (low + STIRLING_FROM) ** 8 / jnp.maximum(rising, 1e-300), 1.0)
    shift = jnp.where(small, low * jnp.log1p(STIRLING_FROM / low) - STIRLING_FROM, 0.0)
    return stirling_series(shifted) + jnp.log(factor * jax.lax.rsqrt(shifted)) + shift + HALF_LOG_2PI


@jax.custom_jvp
def log_rising(a: Array, k: Array) -> Array:
    """log Γ(a + k) − log Γ(a), to about 1e-15 · k log(a + k) however large a is. Differentiable in a."""
    return _rising(a, k)[0]


@log_rising.defjvp
def _log_rising_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value, slope = _rising(*primals)
    return value, slope * tangents[0]


def _rising(a: Array, k: Array) -> tuple[Array, Array]:
    """`log_rising` and its derivative, from Stirling's series at a + 8 and a + k + 8 and the factors between."""

    def factors(x: Array) -> tuple[Array, Array]:
        x = jnp.minimum(x, 1e35)  # beyond which the two products are equal to rounding, and would overflow
        pair = x * (x + 7)
        return pair * horner(pair, (720.0, 252.0, 28.0, 1.0)), (2 * x + 7) * horner(pair, (720.0, 504.0, 84.0, 4.0))

    def series_slope(x: Array) -> Array:
        r = 1 / x
        return -r * (0.5 + r * horner(r * r, (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132)))

    (below, below_slope), (above, above_slope) = factors(a), factors(a + k)
    between = below_slope / below - above_slope / above  # of order k/a², and all rounding once a is huge
    low, high = a + STIRLING_FROM, a + k + STIRLING_FROM
    log_ratio = jnp.log1p(k / low)
    value = (low - 0.5) * log_ratio + k * (jnp.log(high) - 1) + jnp.log(jnp.maximum(below / above, 1e-300))
    slope = log_ratio + (series_slope(high) - series_slope(low)) + jnp.where(a < 1e12, between, 0.0)
    return value + stirling_series(high) - stirling_series(low), slope


def factorial_rest(k: Array) -> Array:
    """log k! − k log k + k, for k ≥ 0. See `deviance_term` for its derivatives at 0."""
    positive = jnp.where(k > 0, k, 1.0)
    return jnp.where(k > 0, stirling_rest(positive) + jnp.log(positive), k * (1 - np.euler_gamma + k * math.pi**2 / 12))


def deviance_term(cell: Array, expected: Array, excess: Array) -> Array:
    """cell · log(cell / expected), given excess = cell − expected to full precision.

    At 0, cell · log(cell) has an infinite slope, which the same term in `factorial_rest` cancels. Both leave it
    out there, so that a likelihood has the right derivatives by its counts.
    """
    filled = cell > 0
    excess, above = jnp.where(filled, excess, 1 - expected), jnp.where(filled, excess >= 0, expected <= 1)
    smaller = jnp.where(above, jnp.where(filled, expected, jnp.maximum(expected, 1e-150)), jnp.where(filled, cell, 1.0))
    return jnp.where(above, cell, -cell) * jnp.log1p(jnp.where(above, excess, -excess) / smaller)


def normal_cdf(z: Array) -> Array:
    """Φ(z) to 1e-14, by Hart's rational function (Computer Approximations, 1968). Unlike erfc, it vectorises."""
    distance = jnp.minimum(jnp.abs(z), 40.0)
    tail = jnp.exp(-0.5 * z * z) * horner(distance, _HART_TOP) / horner(distance, _HART_BOTTOM)
    return jnp.where(z > 0, 1 - tail, tail)


def normal_pdf(z: Array) -> Array:
    return jnp.exp(-0.5 * z * z - HALF_LOG_2PI)


def normal_score(log_p: Array) -> Array:
    """Φ⁻¹(p) from log p, which may lie far below the underflow of p.

    The rational approximation of Odeh and Evans (1974, Applied Statistics 23:96): within 2e-8 down to
    p = 1e-20, and smooth beyond.
    """
    upper = log_p > math.log(0.5)
    log_tail = jnp.where(upper, jnp.log(jnp.maximum(1 - jnp.exp(log_p), 1e-15)), log_p)
    t = jnp.sqrt(-2 * log_tail)
    r = jnp.minimum(t, 1e30)
    top = horner(r, (0.322232431088, 1.0, 0.342242088547, 0.0204231210245, 4.53642210148e-5))
    bottom = horner(r, (0.099348462606, 0.588581570495, 0.531103462366, 0.10353775285, 0.0038560700634))
    return jnp.where(upper, 1.0, -1.0) * (t - top / bottom)


@jax.custom_jvp
def beta_score(x: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """ζ = Φ⁻¹(P(logit θ ≤ x)) for θ ~ Beta(a, b), and dζ/dx.

    Good to about 1e-5 for any shapes, and finite however far x lies in a tail.
    """
    total = a + b
    m, k = jnp.maximum(a / total, 1e-280), jnp.maximum(b / total, 1e-280)
    p, q = 1 / (1 + jnp.exp(-x)), 1 / (1 + jnp.exp(x))
    gap = m * q - k * p  # m − p, exact near 0 and near 1
    (left, left_slope), (right, right_slope) = _bend(p / m, gap / m), _bend(q / k, -gap / k)
    ratio = k * left + m * right  # the deviance over its quadratic approximation
    root = -gap * jnp.sqrt(ratio / (m * k)) * jnp.sqrt(total)
    root_slope = jnp.sqrt(total * m * k / ratio)

    # Barndorff-Nielsen's r*, arranged so that nothing cancels at x = logit m.
    log_factor = jnp.where(jnp.abs(ratio - 1) < 1e-5, 1.5 - ratio / 2, jnp.log(ratio) / (ratio - 1))
    saddlepoint = root + 0.5 * (k / m * left_slope - m / k * right_slope) * log_factor * root_slope / total

    log_density = stirling_rest(total) - stirling_rest(a) - stirling_rest(b) - 0.5 * root * root
    flip = gap * total < p - q
    pick = lambda kept, flipped: jnp.where(flip, flipped, kept)  # noqa: E731
    large = jnp.minimum(a, b) > _SADDLEPOINT_FROM
    turned = pick(a, b), pick(b, a), pick(p, q), pick(q, p), pick(gap, -gap) * total
    fraction = where_active(~large, lambda: _beta_fraction(*turned))
    exact = pick(1.0, -1.0) * normal_score(log_density - jnp.log(fraction))
    exact_slope = jnp.exp(log_density + 0.5 * exact * exact + HALF_LOG_2PI)
    return jnp.where(large, saddlepoint, exact), jnp.where(large | (exact**2 > 60), root_slope, exact_slope)


@beta_score.defjvp
def _beta_score_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[tuple, tuple]:
    """Partial derivatives in forward mode. In reverse mode, a NaN in a branch that is not taken would spread."""
    slopes = jax.jacfwd(lambda shift: beta_score.fun(*map(jnp.add, primals, shift)))(jnp.zeros(3))
    moved = (sum(slope[..., index] * tangent for index, tangent in enumerate(tangents)) for slope in slopes)
    return beta_score(*primals), tuple(moved)


def _bend(ratio: Array, gap: Array) -> tuple[Array, Array]:
    """g = (−log ratio − gap) / (gap²/2), where gap = 1 − ratio, and (g − 1) / gap."""
    near = jnp.abs(gap) < 0.02
    inverse = 1 / gap
    far = -2 * (jnp.log(ratio) * inverse + 1) * inverse
    series = horner(gap, (2 / 3, 2 / 4, 2 / 5, 2 / 6, 2 / 7))
    return jnp.where(near, 1 + gap * series, far), jnp.where(near, series, (far - 1) * inverse)


def _beta_fraction(a: Array, b: Array, p: Array, q: Array, excess: Array) -> Array:
    """pᵃqᵇ / (B(a, b) · I_p(a, b)), where excess = a − (a + b)p.

    The continued fraction of DiDonato and Morris (1992, ACM TOMS 18:360), summed from its far end.
    """

    unit = 1 / (a + 1)  # keeps the products below from overflowing

    def step(i: Array, tail: Array) -> Array:
        # Over a common denominator a term takes one division, and XLA can then fuse several terms.
        n = (_FRACTION_TERMS - i).astype(tail.dtype)
        before, after, rest = (a + (2 * n - 1)) * unit, (a + (2 * n + 1)) * unit, n * (b - n) * p * unit
        top = (a + (n - 1)) * unit * (a + b + (n - 1)) * p * rest * after
        bottom = ((n + tail) * before + rest) * after + (a + n) * unit * (excess + 1 + n * (1 + q)) * before
        return top / (bottom * before)

    return a * (excess + 1) * unit + jax.lax.fori_loop(0, _FRACTION_TERMS, step, jnp.zeros_like(excess), unroll=4)
