"""Distribution functions and quantiles of mixtures over the rows of a quadrature grid.

Within a row, let η be the normal score of the mixing variable, and ζ(η) the normal score of x under the
component at η. Then P(X ≤ x) = P(Z ≤ ζ(η)) for independent standard normals Z and η. When components are
narrow their CDF is a step in η, which no fixed rule integrates, but ζ stays smooth and nearly linear. So
a few nodes give ζ, and the probability under that boundary is integrated along the boundary. Where a
row has a plateau or a cliff no polynomial follows ζ, and many short chords take its place.
"""

import functools
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import hermite_e

from jaxhier.numerics.loops import largest
from jaxhier.numerics.special import horner, normal_cdf, normal_pdf, normal_score

_WIDEST_SCORE, _WIDEST_CHORD = 4.5, 5.3
_MOST_POLYNOMIAL_NODES = 16
_MOST_STEPS = 120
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
    if count > _MOST_POLYNOMIAL_NODES:
        return np.linspace(-_WIDEST_CHORD, _WIDEST_CHORD, count)
    nodes = hermite_e.hermegauss(count)[0]
    return nodes * min(1.0, _WIDEST_SCORE / max(nodes[-1], 1.0))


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
    if count > _MOST_POLYNOMIAL_NODES:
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
    across = zeta * cos - eta * sin - correction
    rate = jnp.abs(horner(jnp.clip(eta, -edge, edge), slope_powers)) / advance

    # A wiggle in ζ mostly averages out where the boundary is level, but not wholly, since Φ is not linear.
    wiggle = (jnp.abs(last) + jnp.abs(next_to_last) / 4) * (jnp.abs(sin) ** (count - 1) + 0.1 * sin**2 + 0.01)
    # Where ζ bends sharply, Newton's steps along the boundary may stray.
    doubt = wiggle * cos * _CAUTION.get(count, 1) + jnp.abs(correction) * jnp.minimum(jnp.abs(eta_error), 1)
    error = jnp.minimum(doubt, 2.5) * normal_pdf(jnp.maximum(jnp.abs(across) - doubt, 0))
    terms = normal_cdf(across), normal_pdf(across) * rate, error
    cdf, density, error = (jnp.sum(weights / weights.sum() * term, axis=0) for term in terms)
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


def _polynomial(powers: list[Array], x: Array) -> tuple[Array, Array]:
    """Its value and its derivative."""
    value, derivative = powers[-1], jnp.zeros_like(x)
    for degree in range(len(powers) - 2, -1, -1):
        value, derivative = value * x + powers[degree], derivative * x + value
    return value, derivative


class Solution(NamedTuple):
    x: Array
    row_error: Array  # both in units of x, and infinite if the search failed
    node_error: Array


def invert(tail: Callable[[Any], Tail], score: Any, start: Any, scale: Any, limit: Any, xp: Any = jnp) -> Solution:
    """The x within ±limit at which Φ⁻¹(tail(x).cdf) equals `score`, elementwise.

    Newton's method within a bracket, on axes that make light and heavy tails alike nearly straight.
    """
    scale = 3 * scale
    lowest, highest = xp.arcsinh((-limit - start) / scale), xp.arcsinh((limit - start) / scale)

    def position(t: Array) -> tuple[Array, Array]:
        grown = xp.exp(t)
        return start + scale * (grown - 1 / grown) / 2, scale * (grown + 1 / grown) / 2

    def step(state: tuple) -> tuple:
        count, done, t, low, high, errors = state
        x, stretch = position(t)
        here = tail(x)
        reached = normal_score(xp.log(xp.clip(here.cdf, 1e-15, 1)), xp)
        miss = score - reached
        low, high = xp.where(miss > 0, t, low), xp.where(miss > 0, high, t)
        density = xp.maximum(here.density, 1e-300)
        moved = t + xp.clip(miss * normal_pdf(reached, xp) / (density * stretch), -2, 2)
        # Bisecting now and then ends the cycles that Newton's method can enter between two modes.
        bisect = (moved < low) | (moved > high) | ((count > 8) & (count % 2 == 0) & xp.isfinite(high - low))
        settled = (xp.abs(miss) < 4e-3) & (xp.abs(moved - t) < 1.5e-3)
        moved = xp.clip(xp.where(bisect & ~settled, (low + high) / 2, moved), lowest, highest)
        pinned = xp.abs(position(moved)[0] - x) <= 4e-16 * xp.abs(x)
        # A CDF that jumps past its level may be a polynomial gone astray, whose density means nothing.
        rate = xp.where(pinned & ~settled, 3 * normal_pdf(score, xp) / scale, density)
        found = xp.stack([here.row_error, here.node_error]) / rate
        return (
            count + 1,
            done | settled | pinned,
            xp.where(done, t, moved),
            low,
            high,
            xp.where(done, errors, found),
        )

    zero = xp.zeros_like(start)
    state = (0, zero > 0, zero, zero - xp.inf, zero + xp.inf, xp.stack([zero, zero]))
    if xp is jnp:
        state = jax.lax.while_loop(lambda state: (state[0] < _MOST_STEPS) & largest(~state[1].all()), step, state)
    else:
        while state[0] < _MOST_STEPS and not state[1].all():
            state = step(state)
    _, done, t, _, _, errors = state
    return Solution(position(t)[0], *xp.where(done, errors, xp.inf))
