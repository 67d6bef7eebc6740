"""The rows of the grid. Each integrates the location out at one spread.

A row finds its own centre and width, because funnels and second modes move the location a long way.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, choose, namespace
from jaxhier.numerics.loops import chunked_map, iterate, where_active
from jaxhier.solvers.density import Density

_PROBES = np.array([2.0, 4, 6, 9, 14, 28, 100, 1e4])  # distances from the mode, in sd
_MOST_STEPS = 30


class Frame(NamedTuple):
    """The map centre + width · sinh(t), with t from low to high as a position goes from 0 to 1."""

    centre: Array
    width: Array
    low: Array
    high: Array

    @classmethod
    def spanning(cls, centre: Array, width: Array, first: Array, last: Array) -> Self:
        xp = namespace(centre)
        return cls(centre, width, *xp.arcsinh((xp.stack([first, last]) - centre) / width))

    def at(self, position: Array) -> tuple[Array, Array]:
        """The value at a position, and its derivative."""
        grown = namespace(self.low, position).exp(self.low + (self.high - self.low) * position)
        half = self.width / 2
        return self.centre + half * (grown - 1 / grown), half * (grown + 1 / grown) * (self.high - self.low)

    def position(self, value: Array) -> tuple[Array, Array]:
        """The inverse of `at`, and its derivative."""
        xp, offset, length = namespace(self.low, value), (value - self.centre) / self.width, self.high - self.low
        return (xp.arcsinh(offset) - self.low) / length, 1 / (xp.sqrt(1 + offset**2) * self.width * length)


class Rows(NamedTuple):
    """Arrays lead with an axis of rows, then one of each row's nodes."""

    log_mass: Array  # log p(y, spread)
    location: Array  # one node only, with its `root`, if the location integrates analytically
    root: Array
    share: Array  # the nodes' weights, which sum to 1 in each row
    frame: Frame | None  # otherwise the nodes are at the positions 0, 1/N, 2/N, … of this


def evaluate_rows(model: Model, density: Density, spreads: Array, nodes: int) -> Rows:
    """The rows at some spreads. A spread of NaN asks for no row."""
    if model.collapsible:
        log_mass, point = chunked_map(density.collapse, spreads, density.cost)
        return Rows(log_mass, point.location[:, None], point.root[:, None], jnp.ones((len(spreads), 1)), None)

    def row(spread: Array) -> Rows:
        return _integrate(density, spread, _enclose(model, density, spread, nodes), nodes)

    return chunked_map(
        lambda spread: where_active(~jnp.isnan(spread), partial(row, spread)), spreads, density.cost * nodes // 2
    )


def reweigh_rows(model: Model, spreads: Array, rows: Rows) -> Rows:
    """The rows on the same nodes, from the model's plain statement, which has a derivative by everything."""
    density, nodes = Density.of(model, None), rows.share.shape[1]
    if rows.frame is None:
        return evaluate_rows(model, density, spreads, nodes)
    # Without the checkpoint, a gradient would keep every group's terms at every node.
    row = jax.checkpoint(lambda item: _integrate(density, item[0], item[1], nodes))
    return chunked_map(row, (spreads, rows.frame), density.cost * nodes)


def _along_row(density: Density, spread: Array, locations: Array) -> Array:
    values = chunked_map(lambda location: density(Point(location, spread)), locations, density.cost)
    return jnp.where(jnp.isnan(values), -jnp.inf, values)


def _integrate(density: Density, spread: Array, frame: Frame, nodes: int) -> Rows:
    locations, stretch = frame.at(np.arange(nodes) / nodes)
    values = _along_row(density, spread, locations)
    top = jax.lax.stop_gradient(jnp.maximum(values.max(), -1e300))
    mass = jnp.exp(values - top) * stretch / nodes
    share = jnp.where(mass.sum() > 0, mass / mass.sum(), 1 / nodes)
    return Rows(top + jnp.log(mass.sum()), locations, jnp.zeros(nodes), share, frame)


def _enclose(model: Model, density: Density, spread: Array, nodes: int) -> Frame:
    """A frame about the location's mode that reaches as far as its density matters."""
    centre, peak, unit = _climb(lambda x: _along_row(density, spread, x), *model.location_guess(spread))
    probes = centre + unit * np.concatenate([-_PROBES, _PROBES])
    # A stretch of little mass may still hold much of the variance of the population's mean.
    order = jnp.where(
        np.array([hyper.axis == "location" for hyper in model.hyper.values()]), model.orders[:-1], 2
    ).min()
    means = model.effect.constrain(jnp.append(probes, centre))
    distance = jnp.abs(means[:-1] - means[-1])
    lift = order * jnp.nan_to_num(jnp.log(distance / jnp.maximum(distance[0], distance[len(_PROBES)])), posinf=1e4)
    fall = (peak - _along_row(density, spread, probes) - jnp.maximum(lift, 0)).reshape(2, -1)
    left, right = unit * _reach(fall, 21.0 + nodes.bit_length())
    return Frame.spanning(centre, jnp.minimum(left, right) / 2, centre - left, centre + right)


def _climb(log_density: Callable[[Array], Array], start: Array, widest: Array) -> tuple[Array, ...]:
    """A point near the mode, its log density, and the sd there (at most `widest`): bracketed Newton steps."""

    def step(count: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, _, unit, low, high, finished = state
        before, here, after = log_density(x + unit * np.array([-1.0, 0.0, 1.0]))
        slope, bend = (after - before) / 2, jnp.maximum(2 * here - before - after, 1e-300)
        low, high = jnp.where(slope > 0, x - unit, low), jnp.where(slope > 0, high, x + unit)
        trust = widest * jnp.exp2(jnp.minimum(count + 1.0, 6.0))
        move = jnp.clip(unit * slope / bend, -trust, trust)
        sd = jnp.clip(unit * jax.lax.rsqrt(bend), unit / 1000, widest)
        done = ~((jnp.abs(move) > 0.5 * sd) | (unit > 3 * sd) | (unit < sd / 30))  # also ends on NaN
        moved = jnp.where((x + move > low) & (x + move < high), x + move, (low + high) / 2)
        return choose(finished, state, (jnp.where(done, x, moved), here, sd, low, high, done))

    first = *jnp.array([start, 0.0, 0.1 * widest, -np.inf, np.inf]), jnp.array(False)
    return iterate(step, first, lambda state: state[-1], _MOST_STEPS)[:3]


def _reach(fall: Array, depth: float) -> Array:
    """The distances at which the log density has fallen by `depth`, from its falls at the probes on the last axis."""
    last, log_probe = len(_PROBES) - 2, jnp.asarray(np.log(_PROBES))
    inner = jnp.minimum(jnp.where(fall < depth, np.arange(len(_PROBES)), 0).max(axis=-1, keepdims=True), last)
    log_fall = jax.lax.optimization_barrier(jnp.log(jnp.clip(fall, 1.0, 1e30)))
    near, far = (jnp.take_along_axis(log_fall, inner + step, axis=-1, mode="clip") for step in (0, 1))
    part = jnp.clip((np.log(depth) - near) / jnp.maximum(far - near, 1e-3), 0, jnp.where(inner == last, 20, 1))
    return jnp.exp(log_probe[inner] + part * (log_probe[inner + 1] - log_probe[inner]))[..., 0]
