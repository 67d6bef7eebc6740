"""Kernels that average a chunk of cases over weighted nodes: moments, CDFs and quantiles."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.inference.cases import Target, either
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

        heaviest, used = (np.arange(count), *np.divmod(weight.reshape(count, -1).argmax(axis=1), nodes)), weight != 0
        typical = Point(*(leaf[heaviest] for leaf in points))

        def blocked(values: np.ndarray, filler: np.ndarray) -> np.ndarray:
            whole = np.empty((count, capacity * BLOCK, *values.shape[2:]))
            whole[:] = filler[:, None, None]
            # A node without weight may lie where the model overflows, and 0 · NaN is not 0.
            np.copyto(whole[:, :size], values, where=used.reshape(used.shape + (1,) * (values.ndim - 3)))
            return whole.reshape(count, capacity, BLOCK, *values.shape[2:]).swapaxes(2, 3)

        return cls(Point(*map(blocked, points, typical)), blocked(weight, np.zeros(count)), -(-rows // BLOCK), typical)

    @classmethod
    def at(cls, point: Point) -> "Nodes":
        return cls.of(select(point, (None, None, None)), np.ones((1, 1, 1)), np.ones(1, int))

    def average(self, function: Any, shape: tuple[int, ...]) -> Array:
        """The weighted sum over all nodes of each of the arrays in `function(point)`, stacked to this shape."""

        def block(part: tuple[Point, Array]) -> list[Array]:
            return [jnp.sum(part[1][..., None] * values, axis=0) for values in jax.vmap(jax.vmap(function))(part[0])]

        zero = [jnp.zeros((BLOCK, *shape[1:]))] * shape[0]
        return jnp.stack(sum_blocks(block, (self.points, self.weight), self.blocks, zero)).sum(axis=1)


def moments_kernel(item: tuple[Target, Nodes]) -> Array:
    target, nodes = item
    origin = target.moments(nodes.typical)[0]

    def powers(point: Point) -> list[Array]:
        mean, variance = target.moments(point)
        return [mean - origin, variance + (mean - origin) ** 2]

    first, second = nodes.average(powers, (2, *origin.shape))
    return jnp.stack([origin + first, jnp.sqrt(second - first**2)])


def _tail(target: Target, nodes: Nodes, x: Array) -> mixtures.Tail:
    # XLA vectorises only a long last axis, so the rows of a block join the cases there.
    lanes, kind = jax.lax.optimization_barrier((jnp.tile(x, BLOCK), jnp.tile(target.kind, BLOCK)))

    def block(part: tuple[Point, Array]) -> list[Array]:
        both = jax.vmap(jax.vmap(target.distributions))(part[0])
        both = jax.lax.optimization_barrier(jax.tree.map(lambda leaf: leaf.reshape(len(leaf), 1, -1), both))
        scores = jax.lax.optimization_barrier(either(kind, both, lambda distribution: distribution.score(lanes)))
        weight = jnp.repeat(part[1].sum(axis=0), len(target.kind))
        return [weight * term for term in mixtures.row_probability(*scores)]

    sums = sum_blocks(block, (nodes.points, nodes.weight), nodes.blocks, [jnp.zeros_like(lanes)] * 3)
    sums = jnp.stack(sums).reshape(3, len(x), BLOCK, -1)
    cdf, density, node_error = sums.sum(axis=2)
    # The rows' own weights do not alternate to exactly 0, and that part is no error in a ratio.
    row_error = jnp.sum(_ALTERNATING[:, None] * sums[0], axis=1) - cdf * jnp.sum(nodes.weight * _ALTERNATING)
    return mixtures.Tail(cdf, density, jnp.abs(row_error), jnp.abs(node_error))


def cdf_kernel(item: tuple[Target, Nodes, Array]) -> Array:
    """The CDF at each x, and its two errors."""
    target, nodes, x = item
    tail = _tail(target, nodes, x)
    return jnp.stack([tail.cdf, tail.row_error, tail.node_error])


def quantiles_kernel(item: tuple[Target, Nodes, Array, Array]) -> Array:
    """The quantiles on the real line, their two errors there, and the scale to judge those by.

    The item ends with their normal scores, and with earlier answers or NaN.
    """
    target, nodes, score, before = item
    origin = target.outline(nodes.typical)[0]

    def powers(point: Point) -> list[Array]:
        centre, sd, lean = target.outline(point)
        # On a logit or a log scale, a heavy tail must not drag the start out of reach of the bulk.
        gap = centre - origin if target.model.effect is Normal else jnp.clip(centre - origin, -50, 50)
        return [gap, gap**2, sd, lean]

    shift, square, sd, lean = nodes.average(powers, (4, *origin.shape))
    scale = jnp.sqrt(jnp.maximum(square - shift**2, 0) + sd**2)
    bounded = (target.kind < 0) & (target.model.effect is not Normal)
    limit = jnp.where(bounded, FURTHEST, 1e200)
    guess = origin + shift + scale * score + lean * (score**2 - 1) / 6
    start = jnp.clip(jnp.where(jnp.isnan(before), guess, before), -limit, limit)
    found = mixtures.invert(lambda x: _tail(target, nodes, x), score, start, scale, limit)
    return jnp.stack([*found, jnp.maximum(scale, jnp.abs(found.x - origin - shift) / 2)])
