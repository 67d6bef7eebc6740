"""Distribution functions and quantiles of mixtures over the rows of a quadrature grid.

Within a row, let η be the normal score of the mixing variable, and ζ(η) the normal score of x under the
component at η. Then P(X ≤ x) = P(Z ≤ ζ(η)) for independent standard normals Z and η. When components are
narrow their CDF is a step in η, which no fixed rule integrates, but ζ stays smooth and nearly linear. So
a few nodes give ζ, and the probability under that boundary is integrated along the boundary. Where a
row has a plateau or a cliff no polynomial follows ζ, and many short chords take its place.
"""

import functools
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import hermite_e

from jaxhier.numerics.arrays import Array, choose
from jaxhier.numerics.loops import iterate
from jaxhier.numerics.special import horner, normal_cdf, normal_pdf, normal_score

_WIDEST_SCORE, _WIDEST_CHORD = 4.5, 5.3
# A polynomial of 14 nodes is a poor judge of itself, so it comes with one of 8 that it must agree with.
TWO_POLYNOMIALS = 14 + 8
# The last two terms understate the error by up to these factors: of 5, by chance; 14 are used only where ζ is rough.
_CAUTION = {5: 10, 14: 10}


class Tail(NamedTuple):
    """A mixture's CDF at x, and what is needed to invert it and to judge it."""

    cdf: Array
    density: Array
    row_error: Array  # the change in `cdf` when every second row is dropped
    node_error: Array  # what the spacing of the nodes within rows may cost


@functools.cache
def score_nodes(count: int) -> np.ndarray:
    """The values of η at which a row's components are evaluated."""
    if count == TWO_POLYNOMIALS:
        return np.append(score_nodes(14), score_nodes(8))
    if count > TWO_POLYNOMIALS:
        return np.linspace(-_WIDEST_CHORD, _WIDEST_CHORD, count)
    nodes = hermite_e.hermegauss(count)[0]
    return nodes * min(1.0, _WIDEST_SCORE / max(nodes[-1], 1.0))


def score_weights(count: int) -> np.ndarray:
    """Rough weights for an average over the `score_nodes`."""
    nodes = score_nodes(count)
    weights = np.exp(-(nodes**2) / 2) * (np.abs(np.gradient(nodes)) if count > 1 else 1)
    return weights / weights.sum()


@functools.cache
def _fits(count: int) -> np.ndarray:
    """The map from values at the nodes to power coefficients, then the overall slope and two last terms."""
    nodes = score_nodes(count)
    to_hermite = np.linalg.inv(hermite_e.hermevander(nodes, count - 1))
    sizes = np.sqrt(np.mean(hermite_e.hermevander(np.linspace(-2.5, 2.5, 11), count - 1) ** 2, axis=0))
    to_powers = np.linalg.inv(np.vander(nodes, increasing=True))
    return np.vstack([to_powers, to_hermite[1], to_hermite[-2:] * sizes[-2:, None]])


def row_probability(score: Array, slope: Array) -> tuple[Array, Array, Array]:
    """P(X ≤ x), its derivative and its error, from ζ and dζ/dx at the `score_nodes` on the first axis."""
    count = len(score)
    if count == 1:
        return normal_cdf(score[0]), normal_pdf(score[0]) * slope[0], jnp.zeros_like(score[0])
    if count == TWO_POLYNOMIALS:
        cdf, density, error = row_probability(score[:14], slope[:14])
        return cdf, density, jnp.maximum(error, jnp.abs(cdf - row_probability(score[14:], slope[14:])[0]))
    if count > TWO_POLYNOMIALS:
        return _under_chords(score, slope)
    *powers, tilt, next_to_last, last = jnp.tensordot(_fits(count), score, axes=1)
    slope_powers = list(jnp.tensordot(_fits(count)[:count], slope, axes=1))
    cos = jax.lax.rsqrt(1 + tilt * tilt)
    sin, edge = tilt * cos, score_nodes(count)[-1]
    along, weights = (part.reshape(-1, *[1] * tilt.ndim) for part in hermite_e.hermegauss(count - 2))

    def boundary(eta: Array) -> tuple[Array, Array]:
        """ζ, continued as a line past the last node, and how fast the boundary advances with η."""
        inside = jnp.clip(eta, -edge, edge)
        value, derivative = _polynomial(powers, inside)
        derivative = jnp.where(eta == inside, derivative, tilt)
        return value + tilt * (eta - inside), jnp.maximum(cos + derivative * sin, 0.1 / cos)

    def newton(_: Array, eta: Array) -> Array:
        zeta, advance = boundary(eta)
        return eta - (eta * cos + zeta * sin - along) / advance

    eta = jax.lax.fori_loop(0, 3, newton, (along - powers[0] * sin) * cos)
    zeta, advance = boundary(eta)
    eta_error = (eta * cos + zeta * sin - along) / advance
    correction = eta_error * ((advance - 1 / cos) * cos / jnp.where(sin == 0, 1, sin))
    across = jax.lax.optimization_barrier(zeta * cos - eta * sin - correction)
    rate = jnp.abs(horner(jnp.clip(eta, -edge, edge), slope_powers)) / advance

    # A wiggle in ζ mostly averages out where the boundary is level, but not wholly, since Φ is not linear.
    wiggle = (jnp.abs(last) + jnp.abs(next_to_last) / 4) * (jnp.abs(sin) ** (count - 1) + 0.1 * sin**2 + 0.01)
    # Where ζ bends sharply, Newton's steps along the boundary may stray.
    doubt = wiggle * cos * _CAUTION.get(count, 1) + jnp.abs(correction) * jnp.minimum(jnp.abs(eta_error), 1)
    error = jnp.minimum(doubt, 2.5) * normal_pdf(jnp.maximum(jnp.abs(across) - doubt, 0))
    terms = jax.lax.optimization_barrier((normal_cdf(across), normal_pdf(across) * rate, error))
    cdf, density, error = (functools.reduce(jnp.add, map(jnp.multiply, weights / weights.sum(), t)) for t in terms)
    return cdf, density, error


def _under_chords(score: Array, slope: Array) -> tuple[Array, Array, Array]:
    """`row_probability` with ζ straight between an odd number of nodes, on which Φ(ζ) integrates exactly."""
    below, area = normal_cdf(score), score * normal_cdf(score) + normal_pdf(score)
    levels = np.array([NormalDist().cdf(node) for node in score_nodes(len(score))])

    def total(stride: int, primitive: Array, flat: Array, factor: Array | float = 1.0) -> Array:
        rise, mass = jnp.diff(score[::stride], axis=0), np.diff(levels[::stride])
        mean = jnp.where(jnp.abs(rise) > 1e-4, jnp.diff(primitive[::stride], axis=0) / rise, _midpoints(flat[::stride]))
        return jnp.tensordot(mass / mass.sum(), mean * factor, axes=1)

    cdf = total(1, area, below)
    return cdf, total(1, below, normal_pdf(score), _midpoints(slope)), (cdf - total(2, area, below)) / 3


def _midpoints(values: Array) -> Array:
    return (values[1:] + values[:-1]) / 2


def _polynomial(powers: Sequence[Array], x: Array) -> tuple[Array, Array]:
    """Its value and its derivative."""
    value, derivative = powers[-1], jnp.zeros_like(x)
    for degree in range(len(powers) - 2, -1, -1):
        value, derivative = value * x + powers[degree], derivative * x + value
    return value, derivative


class Mixture(Protocol):
    """A pytree that stands for several distributions."""

    def tail(self, x: Array) -> Tail: ...


class Quantiles(NamedTuple):
    x: Array
    row_error: Array  # both in units of x, and infinite if the search failed
    node_error: Array


class _Search(NamedTuple):
    t: Array  # x is its start plus its scale times sinh t
    x: Array
    low: Array  # the bracket on t
    high: Array
    row_error: Array
    node_error: Array
    done: Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(4, 5))
def invert(mixture: Mixture, score: Array, start: Array, scale: Array, limit: float, steps: int) -> Quantiles:
    """The x within ±limit at which Φ⁻¹(CDF) equals `score`, elementwise.

    Newton's method within a bracket, on axes that make light and heavy tails alike nearly straight.
    """
    shape = start.shape
    # XLA vectorises a step only if its arrays have one shape, and the dear ones are kept apart by barriers.
    score, start, scale = jax.lax.optimization_barrier(
        [x.ravel() for x in jnp.broadcast_arrays(score, start, 3 * scale)]
    )

    def place(t: Array) -> Array:
        grown = jnp.exp(t)
        return start + scale * (grown - 1 / grown) / 2

    def step(count: Array, state: _Search) -> _Search:
        t, x, low, high, _, _, done = state
        here = Tail(*(part.ravel() for part in mixture.tail(x.reshape(shape))))
        reached = jax.lax.optimization_barrier(normal_score(jnp.log(jnp.clip(here.cdf, 1e-15, 1))))
        miss, density = score - reached, jnp.maximum(here.density, 1e-300)
        low, high = jnp.where(miss > 0, t, low), jnp.where(miss > 0, high, t)
        stretch = jnp.sqrt(scale**2 + jnp.minimum(jnp.abs(x - start), 1e150) ** 2)
        move = jax.lax.optimization_barrier(jnp.clip(miss * normal_pdf(reached) / (density * stretch), -2, 2))
        # Bisecting now and then ends the cycles that Newton's method can enter between two modes.
        bisect = (t + move < low) | (t + move > high) | ((count > 8) & (count % 2 == 0) & jnp.isfinite(high - low))
        settled = (jnp.abs(miss) < 4e-3) & (jnp.abs(move) < 1.5e-3)
        t = jnp.where(done, t, jnp.where(bisect & ~settled, (low + high) / 2, t + move))
        moved = jax.lax.optimization_barrier(jnp.clip(place(t), -limit, limit))
        pinned = ~(jnp.abs(moved - x) > 4e-16 * jnp.abs(x))  # NaN too
        # A CDF that jumps past its level may be a polynomial gone astray, whose density means nothing.
        rate = jnp.where(pinned & ~settled, 0.1 / scale, density)
        errors = choose(done, state[4:6], (here.row_error / rate, here.node_error / rate))
        return _Search(t, moved, low, high, *errors, done | settled | pinned)

    zero = jnp.zeros_like(start)
    found = iterate(
        step,
        _Search(zero, start, zero - jnp.inf, zero + jnp.inf, zero, zero, zero > 0),
        lambda state: state.done,
        steps,
    )
    return Quantiles(
        *(part.reshape(shape) for part in (found.x, *choose(found.done, found[4:6], (zero + jnp.inf,) * 2)))
    )


@invert.defjvp
def _implicit_derivative(limit: float, steps: int, primals: tuple, tangents: tuple) -> tuple[Quantiles, Quantiles]:
    """A quantile moves so as to keep the CDF at its level, however it was found."""
    found = invert(*primals, limit, steps)
    here, moved = jax.jvp(lambda mixture: mixture.tail(found.x), primals[:1], tangents[:1])
    slope = jnp.where(here.density > 1e-200, here.density, jnp.inf)
    still = jnp.zeros_like(found.x)
    return found, Quantiles(-moved.cdf / slope, still, still)
