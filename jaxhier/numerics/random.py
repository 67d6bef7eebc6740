"""Samplers that are exact in distribution and several times faster on a CPU than NumPy's.

Each takes a JAX key, then parameters that broadcast to `shape`, and needs float64 to be on.
Parameters outside a distribution's domain give NaN.

Every element owns a stream of random words that depends only on the key and its position, so a
draw is the same under `vmap` as in a loop. A proposal is one branch-free expression with one
result, which XLA compiles to a single vectorised loop.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike

Shape = tuple[int, ...]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_WORDS_PER_PROPOSAL = np.uint64(3)
_LEAST_REJECTION_MEAN = 10.0  # Hörmann's hat functions hold from here up
_INVERSION_TERMS = 46  # with a mean under 10, the mass beyond is under 2^-53


@partial(jax.jit, static_argnames="shape")
def bits(key: Array, shape: Shape) -> Array:
    """Uniform uint32 words."""
    return (_word(_streams(key, shape), 0) >> 32).astype(jnp.uint32)


@partial(jax.jit, static_argnames="shape")
def normal(key: Array, shape: Shape) -> Array:
    """Standard normal draws."""
    return _normal(_streams(key, shape))


@partial(jax.jit, static_argnames="shape")
def log_gamma(key: Array, concentration: ArrayLike, shape: Shape) -> Array:
    """Logs of Gamma(concentration, 1) draws, finite even where the draw itself would round to 0."""
    draw, log_factor = _gamma(_streams(key, shape), _parameter(concentration, shape))
    return _log_ratio(draw, 1.0) + log_factor


@partial(jax.jit, static_argnames="shape")
def logit_beta(key: Array, a: ArrayLike, b: ArrayLike, shape: Shape) -> Array:
    """Logits of Beta(a, b) draws, finite even where the draw itself would round to 0 or 1."""
    concentration = jnp.stack([_parameter(a, shape), _parameter(b, shape)])
    draw, log_factor = _gamma(_streams(key, (2, *shape)), concentration)
    return _log_ratio(draw[0], draw[1]) + (log_factor[0] - log_factor[1])


@partial(jax.jit, static_argnames="shape")
def binomial(key: Array, n: ArrayLike, p: ArrayLike, shape: Shape) -> Array:
    """Binomial(n, p) counts as float64, exact for n up to 1e15."""
    n, p = jnp.floor(_parameter(n, shape)), _parameter(p, shape)
    rarer = jnp.minimum(p, 1 - p)
    valid = (n >= 0) & (n < jnp.inf) & (rarer >= 0)
    n, rarer = jnp.where(valid, n, 0.0), jnp.where(valid, rarer, 0.0)
    count = _count(_invert_binomial, _propose_binomial, _streams(key, shape), n * rarer, n, rarer)
    return jnp.where(valid, jnp.where(p > 0.5, n - count, count), jnp.nan)


@partial(jax.jit, static_argnames="shape")
def poisson(key: Array, rate: ArrayLike, shape: Shape) -> Array:
    """Poisson(rate) counts as float64, exact for rates up to 1e15 and rounded beyond."""
    rate = _parameter(rate, shape)
    count = _count(_invert_poisson, _propose_poisson, _streams(key, shape), rate, rate)
    return jnp.where(rate >= 0, count, jnp.nan)


def _parameter(value: ArrayLike, shape: Shape) -> Array:
    return jnp.broadcast_to(lax.stop_gradient(jnp.asarray(value, float)), shape)


def _mix(z: Array) -> Array:
    """SplitMix64's output function (Steele, Lea and Flood 2014, OOPSLA)."""
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def _streams(key: Array, shape: Shape) -> Array:
    """One SplitMix64 state for each element."""
    if jnp.result_type(float) != jnp.float64:
        raise RuntimeError('The samplers need float64: call jax.config.update("jax_enable_x64", True).')
    seed = jnp.uint64(0)
    for high, low in jax.random.key_data(key).astype(jnp.uint64).reshape(-1, 2):
        seed = _word(seed ^ (high << 32 | low), 0)
    position = jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)
    # The seed enters twice so that no two keys give shifted copies of one sequence.
    return _mix(seed + position * _GOLDEN) ^ _mix(seed)


def _word(stream: Array, index: int) -> Array:
    return _mix(stream + np.uint64((index + 1) * int(_GOLDEN) % 2**64))


def _uniform(stream: Array, index: int) -> Array:
    """Uniform on the open interval (0, 1), from the stream's word at `index`."""
    one_to_two = (_word(stream, index) >> 12) | np.float64(1).view(np.uint64)
    return lax.bitcast_convert_type(one_to_two, jnp.float64) - (1 - 2.0**-53)


def _polynomial(x: Array, coefficients: list[float]) -> Array:
    """Σ coefficients[i] x^i."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


@jax.jit
def _log_ratio(a: ArrayLike, b: ArrayLike) -> Array:
    """log(a / b) for positive finite a and b, with full relative accuracy as a approaches b.

    Before JAX 0.12, XLA's float64 log is a scalar call that stops the whole loop from vectorising.
    """
    a_bits, b_bits = lax.bitcast_convert_type(a, jnp.int64), lax.bitcast_convert_type(b, jnp.int64)
    octaves = (a_bits - b_bits + (1 << 51)) >> 52
    near = lax.bitcast_convert_type(b_bits + (octaves << 52), jnp.float64)
    s = (a - near) / (a + near)
    twice_artanh = s * _polynomial(s * s, [2 / (2 * i + 1) for i in range(11)])
    return twice_artanh + math.log(2) * octaves.astype(jnp.int32).astype(jnp.float64)


@jax.jit
def _stirling_error(k: Array) -> Array:
    """log Γ(k) − (k − ½) log k + k − ½ log 2π, for whole k ≥ 1."""
    r = 1 / k
    error = r * _polynomial(r * r, [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156])
    for i in range(1, 7):
        error = jnp.where(
            k == i, math.lgamma(i) - (i - 0.5) * math.log(i) + i - math.log(math.tau) / 2, error
        )
    return error


def _normal(stream: Array) -> Array:
    """Box and Muller (1958), with a series for the sine because XLA's is not vectorised."""
    angle = math.pi * (_uniform(stream, 1) - 0.5)
    sine = angle * _polynomial(angle * angle, [(-1) ** i / math.factorial(2 * i + 1) for i in range(11)])
    return jnp.sqrt(2 * _log_ratio(1.0, _uniform(stream, 0))) * sine


def _elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Make `vmap` hand `function` larger arrays, so that its loops and branches stay unbatched."""
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        pairs = zip(arrays, batched, strict=True)
        return wrapped(*(x if has_axis else lax.broadcast(x, (size,)) for x, has_axis in pairs)), True

    return wrapped


def _keep(draw: Array, accept: Array) -> Array:
    """`draw` where accepted, else NaN. XLA repeats a `where` in each consumer, but never a division."""
    return draw / jnp.where(accept, 1.0, jnp.nan)


def _retry(propose: Callable[..., Array], draws: Array, stream: Array, *parameters: Array) -> Array:
    """Replace each NaN in `draws` by the first later proposal of its stream that is not NaN."""
    shape, size = draws.shape, draws.size
    if size == 0:
        return draws
    depth = min(64, -(-size // 128))
    lanes = -(-size // depth)
    draws, *inputs = (x.ravel() for x in (draws, stream, *parameters))
    rejected = jnp.pad(jnp.isnan(draws), (0, depth * lanes - size)).reshape(depth, lanes)
    pending = (rejected.astype(jnp.uint64) << jnp.arange(depth, dtype=jnp.uint64)[:, None]).sum(0)

    def next_in_line(pending: Array) -> tuple[Array, list[Array]]:
        row = jnp.where(pending == 0, depth, 63 - lax.clz(pending).astype(jnp.int64))
        index = row * lanes + jnp.arange(lanes)
        return index, [x.at[index].get(mode="clip") for x in inputs]

    def step(carry: tuple) -> tuple:
        draws, pending, attempt, index, (stream, *parameters) = carry
        draw = propose(stream + attempt * _WORDS_PER_PROPOSAL * _GOLDEN, *parameters)
        again = jnp.isnan(draw)
        pending = jnp.where(again, pending, pending & (np.uint64(2**63 - 1) >> lax.clz(pending)))
        draws = draws.at[index].set(draw, mode="drop", unique_indices=True)
        return draws, pending, jnp.where(again, attempt, 0) + 1, *next_in_line(pending)

    start = (draws, pending, jnp.ones_like(pending), *next_in_line(pending))
    return lax.while_loop(lambda carry: carry[1].any(), step, start)[0].reshape(shape)


def _gamma(stream: Array, concentration: Array) -> tuple[Array, Array]:
    """A positive finite x and a log factor f such that x exp(f) is a gamma draw."""

    def sample(stream: Array, concentration: Array) -> Array:
        return _retry(_propose_gamma, _propose_gamma(stream, concentration), stream, concentration)

    # Gamma(a) is Gamma(a + 1) U^(1/a), and word -1 is the one that no proposal uses.
    log_factor = jnp.where(concentration < 1, _log_ratio(_uniform(stream, -1), 1.0) / concentration, 0.0)
    log_factor = jnp.where(concentration == jnp.inf, jnp.inf, log_factor)
    return _elementwise(sample)(stream, concentration), jnp.where(concentration >= 0, log_factor, jnp.nan)


@jax.jit
def _propose_gamma(stream: Array, concentration: Array) -> Array:
    """Marsaglia and Tsang (2000, ACM TOMS 26), with 1 added to concentrations under 1."""
    a = jnp.where(concentration > 0, jnp.minimum(concentration, 1e300), 1.0)
    d = jnp.where(a < 1, a + 1, a) - 1 / 3
    t = _normal(stream) / jnp.sqrt(9 * d)
    # What is left of log(1 + t) after three terms, which cancel when the concentration is large.
    remainder = jnp.where(
        jnp.abs(t) < 0.01,
        t**4 * _polynomial(t, [(-1) ** (i + 1) / i for i in range(4, 10)]),
        _log_ratio(1 + t, 1.0) - _polynomial(t, [0, 1, -1 / 2, 1 / 3]),
    )
    accept = (t > -1) & (_log_ratio(_uniform(stream, 2), 1.0) < 3 * d * remainder)
    return _keep(d * (1 + t) ** 3, accept)


def _count(
    invert: Callable[..., Array],
    propose: Callable[..., Array],
    stream: Array,
    mean: Array,
    *parameters: Array,
) -> Array:
    """Counts by inversion where the mean is small and by rejection elsewhere."""

    def sample(stream: Array, mean: Array, *parameters: Array) -> Array:
        small = mean < _LEAST_REJECTION_MEAN
        # From 1e30 the spread is as small as the mean's rounding error.
        large = (mean >= _LEAST_REJECTION_MEAN) & (mean < 1e30)
        draws = jnp.where(jnp.isnan(mean), 0.0, mean)
        draws = lax.cond(
            small.any(), lambda: jnp.where(small, invert(stream, *parameters), draws), lambda: draws
        )

        def reject() -> Array:
            return _retry(
                propose,
                _keep(jnp.where(large, propose(stream, *parameters), draws), draws == draws),
                stream,
                *parameters,
            )

        return lax.cond(large.any(), reject, lambda: draws)

    return _elementwise(sample)(stream, mean, *parameters)


def _invert(stream: Array, mass: Array, ratio: Callable[[int], Array]) -> Array:
    """Invert the CDF that has `mass` at 0 and P(k) / P(k − 1) = ratio(k)."""
    left, count = _uniform(stream, 0), jnp.zeros_like(mass)
    for k in range(1, _INVERSION_TERMS):
        left -= mass
        count = jnp.where(left > 0, k, count)
        mass *= ratio(k)
    return count


def _invert_binomial(stream: Array, n: Array, p: Array) -> Array:
    odds = p / (1 - p)
    scale = (n + 1) * odds
    q = 1 - p
    log_q = _log_ratio(q, 1.0) + ((1 - q) - p) / q
    return jnp.minimum(_invert(stream, jnp.exp(n * log_q), lambda k: scale * (1 / k) - odds), n)


def _invert_poisson(stream: Array, rate: Array) -> Array:
    return _invert(stream, jnp.exp(-rate), lambda k: rate * (1 / k))


def _hat(stream: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Hörmann's transformed uniform, and a uniform height under its density."""
    u = _uniform(stream, 0) - 0.5
    stretch = 1 / (0.5 - jnp.abs(u))
    return (2 * a * stretch + b) * u, _uniform(stream, 1) / (a * stretch**2 + b)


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
    return _keep(k, accept)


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
    return _keep(k, (k >= 0) & (_log_ratio(height, 1.0) <= log_mass))
