"""Samplers that are exact in distribution and several times faster on a CPU than NumPy's.

Each takes a JAX key, then parameters that broadcast to `shape`, and needs float64 to be on.
Parameters outside a distribution's domain give NaN.

A proposal is one branch-free expression with one result, which XLA can vectorise. Calls of 10,000
to 100,000 elements stay in the cache and are the fastest for each draw.
"""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxhier.numerics.loops import where_active
from jaxhier.numerics.streams import Shape, elementwise, keep, open_streams, reject, uniform, word

_LEAST_REJECTION_MEAN = 10.0  # Hörmann's hat functions hold from here up


def key_for(seed: ArrayLike, *indices: ArrayLike) -> Array:
    """An independent key for each seed and each path of indices below it."""
    bits = jnp.asarray(seed, jnp.uint64)
    return reduce(
        derive, indices, jax.random.wrap_key_data(jnp.stack([bits >> 32, bits]).astype(jnp.uint32), impl="threefry2x32")
    )


def derive(key: Array, index: ArrayLike) -> Array:
    """An independent key for each `index`. It compiles far faster than `fold_in`."""
    return key_for(word(open_streams(key, ()) ^ word(jnp.asarray(index, jnp.uint64), 0), 0))


@partial(jax.jit, static_argnames="shape")
def bits(key: Array, shape: Shape) -> Array:
    """Uniform uint32 words."""
    return (word(open_streams(key, shape), 0) >> 32).astype(jnp.uint32)


@partial(jax.jit, static_argnames="shape")
def levels(key: Array, shape: Shape) -> Array:
    """Uniform draws on the open interval (0, 1)."""
    return uniform(open_streams(key, shape), 0)


@partial(jax.jit, static_argnames="shape")
def normal(key: Array, shape: Shape) -> Array:
    """Standard normal draws."""
    return _normal(open_streams(key, shape))


@partial(jax.jit, static_argnames="shape")
def log_gamma(key: Array, concentration: ArrayLike, shape: Shape) -> Array:
    """Logs of Gamma(concentration, 1) draws, finite even where the draw itself would round to 0."""
    a = _parameter(concentration)
    return jnp.log(_gamma_scale(a)) + _log_scaled_gamma(open_streams(key, shape), a)


@partial(jax.jit, static_argnames="shape")
def logit_beta(key: Array, a: ArrayLike, b: ArrayLike, shape: Shape) -> Array:
    """Logits of Beta(a, b) draws, finite even where the draw itself would round to 0 or 1."""
    a, b = _parameter(a), _parameter(b)
    both = jnp.stack([jnp.broadcast_to(a, shape), jnp.broadcast_to(b, shape)])
    draws = _log_scaled_gamma(open_streams(key, both.shape), both)
    return _log_ratio(_gamma_scale(a), _gamma_scale(b)) + (draws[0] - draws[1])


@partial(jax.jit, static_argnames="shape")
def binomial(key: Array, n: ArrayLike, p: ArrayLike, shape: Shape) -> Array:
    """Binomial(n, p) counts as float64, exact for n up to 1e15."""
    n, p = jnp.floor(_parameter(n)), _parameter(p)
    rarer = jnp.minimum(p, 1 - p)
    valid = (n >= 0) & (n < jnp.inf) & (rarer >= 0)
    count = _binomial(open_streams(key, shape), jnp.where(valid, n, 0.0), jnp.where(valid, rarer, 0.0))
    return jnp.where(valid, jnp.where(p > 0.5, n - count, count), jnp.nan)


@partial(jax.jit, static_argnames="shape")
def poisson(key: Array, rate: ArrayLike, shape: Shape) -> Array:
    """Poisson(rate) counts as float64, exact for rates up to 1e15 and rounded beyond."""
    rate = _parameter(rate)
    count = _poisson(open_streams(key, shape), jnp.where(rate >= 0, rate, 0.0))
    return jnp.where(rate >= 0, count, jnp.nan)


def _parameter(value: ArrayLike) -> Array:
    return lax.stop_gradient(jnp.asarray(value, float))


def _estrin(x: Array, coefficients: list[float]) -> Array:
    """Σ coefficients[i] x^i by Estrin's scheme, whose short chains keep the processor busy."""
    terms: list = coefficients
    while len(terms) > 1:
        terms = [terms[i] + x * terms[i + 1] if terms[i + 1 :] else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


@jax.jit
def _log_ratio(a: ArrayLike, b: ArrayLike) -> Array:
    """log(a / b) for positive finite a and b, with full relative accuracy as a approaches b.

    Before JAX 0.12, XLA's float64 log is a scalar call that stops the whole loop from vectorising.
    """
    a_bits, b_bits = lax.bitcast_convert_type(a, jnp.int64), lax.bitcast_convert_type(b, jnp.int64)
    octaves = (a_bits - b_bits + (1 << 51)) >> 52
    near = lax.bitcast_convert_type(b_bits + (octaves << 52), jnp.float64)
    s = (a - near) / (a + near)
    twice_artanh = s * _estrin(s * s, [2 / (2 * i + 1) for i in range(11)])
    return twice_artanh + math.log(2) * octaves.astype(jnp.int32).astype(jnp.float64)


@jax.jit
def _stirling_error(k: Array) -> Array:
    """log Γ(k) − (k − ½) log k + k − ½ log 2π, for whole k ≥ 1."""
    r = 1 / k
    error = r * _estrin(r * r, [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156])
    for i in range(1, 7):
        error = jnp.where(k == i, math.lgamma(i) - (i - 0.5) * math.log(i) + i - math.log(math.tau) / 2, error)
    return error


def _normal(stream: Array) -> Array:
    """Box and Muller (1958), with a series for the sine because XLA's is not vectorised."""
    angle = math.pi * (uniform(stream, 1) - 0.5)
    sine = angle * _estrin(angle * angle, [(-1) ** i / math.factorial(2 * i + 1) for i in range(11)])
    return jnp.sqrt(2 * _log_ratio(1.0, uniform(stream, 0))) * sine


def _gamma_scale(a: Array) -> Array:
    """Marsaglia and Tsang's d, with 1 added to concentrations under 1."""
    return jnp.where(a < 1, a + 1, jnp.minimum(a, 2.0**1022)) - 1 / 3


@elementwise
def _log_scaled_gamma(stream: Array, a: Array) -> Array:
    """Logs of gamma draws over `_gamma_scale(a)`, which keep their digits however large a is."""
    draws = reject(_propose_gamma, (a >= 0) & (a < jnp.inf), stream, a)
    # Gamma(a) is Gamma(a + 1) U^(1/a), and word -1 is one that no proposal uses.
    draws += where_active(a < 1, lambda: _log_ratio(uniform(stream, -1), 1.0) / a)
    return jnp.where(a == jnp.inf, a, jnp.where(a >= 0, draws, jnp.nan))


@jax.jit
def _propose_gamma(stream: Array, a: Array) -> Array:
    """Marsaglia and Tsang (2000, ACM TOMS 26)."""
    d = _gamma_scale(a)
    t = _normal(stream) * (lax.rsqrt(d) / 3)
    cubic = _estrin(t, [0, 1, -1 / 2, 1 / 3])
    # What is left of log(1 + t) after three terms, which cancel when a is large.
    remainder = jnp.where(
        jnp.abs(t) < 0.01,
        t**4 * _estrin(t, [(-1) ** (i + 1) / i for i in range(4, 10)]),
        _log_ratio(1 + t, 1.0) - cubic,
    )
    accept = (t > -1) & (_log_ratio(uniform(stream, 2), 1.0) < d * (3 * remainder))
    return keep(3 * (cubic + remainder), accept)


@elementwise
def _binomial(stream: Array, n: Array, p: Array) -> Array:
    def invert() -> Array:
        q = 1 - p
        log_q = _log_ratio(q, 1.0) + ((1 - q) - p) / q  # the second term undoes the rounding of q
        return jnp.minimum(_invert(stream, jnp.exp(n * log_q), (n + 1) * (p / q), p / q), n)

    small = n * p < _LEAST_REJECTION_MEAN
    return where_active(small, invert) + reject(_propose_binomial, ~small, stream, n, p)


@elementwise
def _poisson(stream: Array, rate: Array) -> Array:
    small = rate < _LEAST_REJECTION_MEAN
    huge = rate > 1e30  # the spread is no more than the rate's rounding error
    counts = where_active(small, lambda: _invert(stream, jnp.exp(-rate), rate, 0.0))
    return jnp.where(huge, rate, counts + reject(_propose_poisson, ~small & ~huge, stream, rate))


def _invert(stream: Array, mass: Array, scale: Array, odds: ArrayLike) -> Array:
    """Invert the CDF that has `mass` at 0 and P(k) / P(k − 1) = scale / k − odds.

    It finds a block of 7 counts, then the count. With a mean under 10, the mass beyond the
    seventh block is under 2^-53.
    """
    left = uniform(stream, 0)
    block = [left, mass, jnp.zeros_like(mass)]
    for start in range(0, 42, 7):
        ratios = [scale * (1 / k) - odds for k in range(start + 1, start + 8)]
        left -= mass * reduce(lambda rest, ratio: 1 + ratio * rest, ratios[-2::-1], jnp.ones(()))
        mass *= math.prod(ratios)
        following = [left, mass, jnp.full_like(mass, start + 7)]
        block = [jnp.where(left > 0, new, old) for new, old in zip(following, block, strict=True)]
    left, mass, first = block
    count = first
    for k in (first + i for i in range(1, 7)):
        left -= mass
        count = jnp.where(left > 0, k, count)
        left, mass = left * k, mass * (scale - odds * k)  # both times k, to save a division
    return count


def _hat(stream: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Hörmann's transformed uniform, and a uniform height under its density."""
    u = uniform(stream, 0) - 0.5
    stretch = 1 / (0.5 - jnp.abs(u))
    return (2 * a * stretch + b) * u, uniform(stream, 1) / (a * stretch**2 + b)


@jax.jit
def _propose_binomial(stream: Array, n: Array, p: Array) -> Array:
    """BTRS (Hörmann 1993, J. Statist. Comput. Simul. 46), for p ≤ ½."""
    sd = jnp.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * sd
    offset, height = _hat(stream, -0.0873 + 0.0248 * b + 0.01 * p, b)
    mode = jnp.floor((n + 1) * p)
    k = mode + jnp.floor(offset + (n * p - mode + 0.5))
    # log P(k) / P(mode) by Stirling's formula, arranged so that no term outgrows k − mode.
    log_mass = (k - mode) * _log_ratio(p * (n - mode + 1), (1 - p) * (mode + 1))
    for x, m in [(k + 1, mode + 1), (n - k + 1, n - mode + 1)]:
        log_mass += (x - 0.5) * _log_ratio(m, x) + _stirling_error(m) - _stirling_error(x)
    accept = (k >= 0) & (k <= n) & (_log_ratio(height * (2.83 * b + 5.1) * sd, b) <= log_mass)
    return keep(k, accept)


@jax.jit
def _propose_poisson(stream: Array, rate: Array) -> Array:
    """PTRS (Hörmann 1993, Insurance Math. Econom. 12)."""
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    offset, height = _hat(stream, -0.059 + 0.02483 * b, b)
    whole = jnp.floor(rate)
    k = whole + jnp.floor(offset + (rate - whole + 0.43))
    # log P(k) by Stirling's formula, less the square root, which joins the height.
    log_mass = k * _log_ratio(rate, k + 1) + (k + 1 - rate) - _stirling_error(k + 1)
    height *= (1.1239 + 1.1328 / (b - 3.4)) * jnp.sqrt(math.tau * (k + 1))
    return keep(k, (k >= 0) & (_log_ratio(height, 1.0) <= log_mass))
