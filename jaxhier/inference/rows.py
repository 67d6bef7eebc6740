"""One row of the grid: the location integrated out at a fixed spread.

Each row finds its own centre and width, because funnels and second modes move the location a long way.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.inference.density import Density
from jaxhier.models.contract import Point
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.loops import chunked_map

_PROBES = np.array([2.0, 4, 6, 9, 14, 28, 100, 1e4])


class Frame(NamedTuple):
    """The map centre + width · sinh(t), with t from low to high as a position goes from 0 to 1."""

    centre: Any
    width: Any
    low: Any
    high: Any

    @classmethod
    def spanning(cls, centre: Any, width: Any, first: Any, last: Any, xp: Any = np) -> "Frame":
        return cls(centre, width, xp.arcsinh((first - centre) / width), xp.arcsinh((last - centre) / width))

    def at(self, position: Any, xp: Any = np) -> tuple[Any, Any]:
        """The value at a position, and its derivative."""
        grown = xp.exp(self.low + (self.high - self.low) * position)
        half = self.width / 2
        return self.centre + half * (grown - 1 / grown), half * (grown + 1 / grown) * (self.high - self.low)

    def position(self, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `at`, and its derivative."""
        offset, length = (value - self.centre) / self.width, self.high - self.low
        return (np.arcsinh(offset) - self.low) / length, 1 / (np.sqrt(1 + offset**2) * self.width * length)


class Row(NamedTuple):
    log_mass: Any  # log p(y, spread)
    location: Any  # the nodes: one only, with its `root`, if the location integrates analytically
    root: Any
    share: Any  # their weights, which sum to 1
    frame: Frame | None
    coefficients: Normal  # for each node
    new_group: Normal  # its mean and sd over the row


def evaluate_rows(item: tuple[Density, Array, Array], nodes: int) -> Row:
    """The rows at some spreads. `order` is the highest moment of a new group that they must cover."""
    density, spreads, order = item
    if density.collapsible:
        return chunked_map(lambda spread: _collapsed_row(density, spread), spreads, density.cost)
    return chunked_map(lambda spread: _sampled_row(density, spread, order, nodes), spreads, density.cost * nodes)


def _collapsed_row(density: Density, spread: Array) -> Row:
    log_mass, point = density.collapse(spread)
    return finish_row(density.model, log_mass, Point(point.location[None], spread, point.root[None]), jnp.ones(1), None)


def _sampled_row(density: Density, spread: Array, order: Array, nodes: int) -> Row:
    def log_density(locations: Array) -> Array:
        values = chunked_map(lambda location: density(Point(location, spread)), locations, density.cost)
        return jnp.where(jnp.isnan(values), -jnp.inf, values)

    centre, peak, unit = _climb(log_density, *density.origin(spread))
    probes = centre + unit * np.concatenate([-_PROBES, _PROBES])
    # A stretch of little mass may still hold much of a new group's variance.
    means = jax.vmap(lambda location: density.model.population(Point(location, spread)).mean.ravel()[0])(
        jnp.append(probes, centre)
    )
    distance = jnp.abs(means[:-1] - means[-1])
    lift = order * jnp.nan_to_num(jnp.log(distance / jnp.maximum(distance[0], distance[len(_PROBES)])), posinf=1e4)
    fall = (peak - log_density(probes) - jnp.maximum(lift, 0)).reshape(2, -1)
    left, right = unit * jax.vmap(lambda fall: _reach(fall, 21.0 + nodes.bit_length()))(fall)

    frame = Frame.spanning(centre, jnp.minimum(left, right) / 2, centre - left, centre + right, jnp)
    locations, stretch = frame.at(np.arange(nodes) / nodes, jnp)
    values = log_density(locations)
    top = jnp.maximum(values.max(), -1e300)
    mass = jnp.exp(values - top) * stretch / nodes
    point = Point(locations, spread, jnp.zeros(nodes))
    return finish_row(density.model, top + jnp.log(mass.sum()), point, jnp.nan_to_num(mass / mass.sum()), frame)


def finish_row(model: Any, log_mass: Array, nodes: Point, share: Array, frame: Frame | None) -> Row:
    def describe(point: Point) -> tuple[Normal, Array, Array]:
        population = model.population(point)
        return model.coefficients(point), population.mean.ravel()[0], population.variance.ravel()[0]

    coefficients, means, variances = jax.vmap(describe, (Point(0, None, 0),))(nodes)
    mean = jnp.sum(share * means)
    new_group = Normal(mean, jnp.sqrt(jnp.sum(share * (variances + (means - mean) ** 2))))
    return Row(log_mass, nodes.location, nodes.root, share, frame, coefficients, new_group)


def _climb(log_density: Callable[[Array], Array], start: Array, widest: Array) -> tuple[Array, Array, Array]:
    """A point near the mode, its log density, and the sd there (at most `widest`): bracketed Newton steps."""

    def step(state: tuple) -> tuple:
        count, _, x, _, unit, low, high = state
        before, here, after = log_density(x + unit * np.array([-1.0, 0.0, 1.0]))
        slope, bend = (after - before) / 2, jnp.maximum(2 * here - before - after, 1e-300)
        low, high = jnp.where(slope > 0, x - unit, low), jnp.where(slope > 0, high, x + unit)
        trust = widest * jnp.exp2(jnp.minimum(count + 1.0, 6.0))
        move = jnp.clip(unit * slope / bend, -trust, trust)
        sd = jnp.clip(unit * jax.lax.rsqrt(bend), unit / 1000, widest)
        done = ~((jnp.abs(move) > 0.5 * sd) | (unit > 3 * sd) | (unit < sd / 30))  # also ends on NaN
        moved = jnp.where((x + move > low) & (x + move < high), x + move, (low + high) / 2)
        return count + 1, done, jnp.where(done, x, moved), here, sd, low, high

    state = (0.0, False, start, jnp.zeros(()), jnp.full((), 0.1) * widest, -jnp.inf, jnp.inf)
    return jax.lax.while_loop(lambda state: (state[0] < 40) & ~state[1], step, state)[2:5]


def _reach(fall: Array, depth: float) -> Array:
    """The distance at which the log density has fallen by `depth`, from its falls at the probes."""
    outside = jnp.clip(jnp.max(jnp.where(fall < depth, np.arange(1, len(_PROBES) + 1), 0)), 1, len(_PROBES) - 1)
    log_fall, log_probe = jnp.log(jnp.clip(fall, 1.0, 1e30)), jnp.log(_PROBES)
    part = (np.log(depth) - log_fall[outside - 1]) / jnp.maximum(log_fall[outside] - log_fall[outside - 1], 1e-3)
    furthest = jnp.where(outside == len(_PROBES) - 1, 20, 1)
    return jnp.exp(log_probe[outside - 1] + jnp.clip(part, 0, furthest) * (log_probe[outside] - log_probe[outside - 1]))
