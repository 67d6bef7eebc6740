"""Kernels that average a chunk of cases over weighted nodes: moments, CDFs and quantiles."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.inference.cases import Target
from jaxhier.inference.devices import select
from jaxhier.models.contract import Point
from jaxhier.numerics import mixtures
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.loops import sum_blocks

BLOCK = 8  # rows in one step of a kernel's loop
FURTHEST = 600.0  # on the real line; a bounded θ is then within e⁻⁶⁰⁰ of its bound
_ALTERNATING = (-1.0) ** np.arange(BLOCK)


class Nodes(NamedTuple):
    """Weighted points in blocks of rows, with shape (blocks, nodes in a row, BLOCK)."""

    points: Point
    weight: Any
    blocks: Any  # how many are in use
    typical: Point

    @classmethod
    def of(cls, points: Point, weight: np.ndarray, rows: np.ndarray) -> "Nodes":
        """From arrays of (data sets, rows, nodes), of which each data set uses its first `rows`."""
        count, size, nodes = weight.shape
        capacity = 16
        while capacity * BLOCK < size:
            capacity *= 4

        def blocked(values: np.ndarray, filler: Any) -> np.ndarray:
            used = -(-size // BLOCK) * BLOCK
            padded = np.concatenate([values, np.broadcast_to(filler, (count, used - size, *values.shape[2:]))], axis=1)
            whole = np.zeros((count, capacity, nodes, BLOCK, *values.shape[3:]))
            whole[:, : used // BLOCK] = padded.reshape(count, -1, BLOCK, *values.shape[2:]).swapaxes(2, 3)
            return whole

        typical = select(points, (np.arange(count), *np.divmod(weight.reshape(count, -1).argmax(axis=1), nodes)))
        # A node without weight may lie where the model overflows, and 0 · NaN is not 0.
        spare = jax.tree.map(lambda leaf: leaf[:, None, None], typical)
        unused = lambda leaf: (weight == 0).reshape(weight.shape + (1,) * (leaf.ndim - 3))  # noqa: E731
        points = jax.tree.map(lambda leaf, filler: blocked(np.where(unused(leaf), filler, leaf), filler), points, spare)
        return cls(points, blocked(weight, 0.0), -(-rows // BLOCK), typical)

    @classmethod
    def at(cls, point: Point) -> "Nodes":
        return cls.of(select(point, (None, None, None)), np.ones((1, 1, 1)), np.ones(1, int))

    def average(self, function: Any, shape: tuple[int, ...]) -> Array:
        """The weighted sum over all nodes of `function(point)`, which has this shape."""

        def block(part: tuple[Point, Array]) -> Array:
            values = jax.vmap(jax.vmap(function))(part[0])
            return jnp.tensordot(part[1], values, axes=2)

        return sum_blocks(block, (self.points, self.weight), self.blocks, shape)


def moments_kernel(item: tuple[Target, Nodes]) -> Array:
    target, nodes = item
    origin = target.moments(nodes.typical)[0]

    def powers(point: Point) -> Array:
        mean, variance = target.moments(point)
        return jnp.stack([mean - origin, variance + (mean - origin) ** 2])

    first, second = nodes.average(powers, (2, *origin.shape))
    return jnp.stack([origin + first, jnp.sqrt(second - first**2)])


def _tail(target: Target, nodes: Nodes, x: Array, level: Array) -> mixtures.Tail:
    def block(part: tuple[Point, Array]) -> Array:
        points, weight = part[0], part[1].sum(axis=0)
        cdf, density, error = mixtures.row_probability(*jax.vmap(jax.vmap(lambda at: target.score(at, x)))(points))
        terms = jnp.stack([cdf, density, (cdf - level) * _ALTERNATING[:, None, None], error], axis=1)
        return jnp.tensordot(weight, terms, axes=1)

    return mixtures.Tail(*sum_blocks(block, (nodes.points, nodes.weight), nodes.blocks, (4, *x.shape)))


def cdf_kernel(item: tuple[Target, Nodes, Array]) -> Array:
    """The CDF at each x, and its two errors."""
    target, nodes, x = item
    tail = _tail(target, nodes, x, jnp.zeros(()))
    # The rows' own weights do not alternate to exactly 0, and that part is no error in a ratio.
    imbalance = jnp.sum(nodes.weight * _ALTERNATING)
    return jnp.stack([tail.cdf, jnp.abs(tail.row_error - imbalance * tail.cdf), jnp.abs(tail.node_error)])


def quantiles_kernel(item: tuple[Target, Nodes, Array, Array]) -> Array:
    """The quantiles on the real line, their two errors there, and the scale to judge those by."""
    target, nodes, level, score = item
    origin = target.outline(nodes.typical)[0]

    def powers(point: Point) -> Array:
        centre, sd, lean = target.outline(point)
        # On a logit or a log scale, a heavy tail must not drag the start out of reach of the bulk.
        gap = centre - origin if target.model.effect is Normal else jnp.clip(centre - origin, -50, 50)
        return jnp.stack([gap, gap**2, sd, lean])

    shift, square, sd, lean = nodes.average(powers, (4, *origin.shape))
    scale = jnp.sqrt(jnp.maximum(square - shift**2, 0) + sd**2)
    bounded = (target.kind < 0) & (target.model.effect is not Normal)
    limit = jnp.where(bounded, FURTHEST, 1e200)
    start = jnp.clip(origin + shift + scale * score + lean * (score**2 - 1) / 6, -limit, limit)
    found = mixtures.invert(lambda x: _tail(target, nodes, x, level), score, start, scale, limit)
    return jnp.stack([*found, jnp.maximum(scale, jnp.abs(found.x - origin - shift) / 2)])
