"""Chebyshev interpolation of functions that are analytic within π of the real axis."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.loops import breadth, chunked_map, largest

_CHUNK = 512  # values whose basis is held at once
_MOST_NODES = 128


def reach(count: int, digits: float = 14) -> float:
    """The widest interval on which `count` nodes give such a function to about so many digits."""
    return 2 * math.pi / math.sinh(digits * math.log(10) / count)


def nodes(low: Array | float, high: Array | float, count: Array | int, size: int) -> tuple[Array, Array]:
    """`count` Chebyshev nodes and their barycentric weights. Any more, up to `size`, have no weight."""
    steps, xp = np.arange(size), namespace(count)
    angles = np.pi * (steps + 0.5) / count
    return (low + high) / 2 + (high - low) / 2 * xp.cos(angles), (-1.0) ** steps * xp.sin(angles) * (steps < count)


def basis(x: Array, at: Array, weights: Array) -> Array:
    """The Lagrange polynomials of some `nodes`, evaluated at x: shape (len(at), len(x))."""
    gap = x - at[:, None]
    terms = weights[:, None] / jnp.where(gap == 0, 1e-100, gap)
    return terms / terms.sum(axis=0)


def gather(x: Array, weights: Array, count: int, panels: int = 1) -> tuple[Array, Array]:
    """At most `count` nodes, and weights on the last axis, that give Σ_j weights_j f(x_j) for any such f.

    The nodes are shared among `panels` equal intervals, so that where f is small it errs little. If x spans too
    much for even eight digits, they are NaN.
    """
    if len(x) <= count:
        return x, weights
    low, length, order = x.min(), (jnp.ptp(x) + 1e-3) / panels, count // panels
    at, barycentric = nodes(0.0, 1.0, order, order)

    def add_up(chunk: tuple[Array, Array]) -> Array:
        panel, place = jnp.divmod(chunk[0], 1.0)
        return (chunk[1][..., None, :] * (panel == np.arange(panels)[:, None])) @ basis(place, at, barycentric).T

    def in_chunks(values: Array) -> Array:
        size = min(len(x), _CHUNK)
        whole = jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -len(x) % size)])
        return jnp.moveaxis(whole.reshape(*values.shape[:-1], -1, size), -2, 0)

    sums = chunked_map(add_up, (in_chunks((x - low) / length), in_chunks(weights)), _CHUNK * count).sum(axis=0)
    length = jnp.where(length <= reach(order, 8), length, jnp.nan)
    return low + length * (np.arange(panels)[:, None] + at).ravel(), sums.reshape(*weights.shape[:-1], -1)


def interpolate_outer(table: Callable[[Array, Array], Array], first: Array, second: Array, widest: ArrayLike) -> Array:
    """`table(first, second)`, from a small table on Chebyshev nodes wherever the axes are short enough.

    That errs by about 1e-14 of the range of the table's values, and is done only if the range is within `widest`.
    """
    if max(len(first), len(second)) <= _MOST_NODES:
        return table(first, second)
    side = 16 * breadth(_MOST_NODES // 16)  # a GPU would sooner make every tile than ask for each

    def thin(axis: Array) -> tuple[Array, Array, Array]:
        low, high = (jax.lax.stop_gradient(end) for end in (axis.min() - 0.01, axis.max() + 0.01))
        count = largest(side * jnp.ceil(32 / jnp.arcsinh(2 * math.pi / (high - low)) / side))
        at, weights = nodes(low, high, count, _MOST_NODES)
        return at.reshape(-1, side), count, basis(axis, at, weights).T

    (rows, height, to_first), (columns, width, to_second) = thin(first), thin(second)
    short, tiles = jnp.maximum(height, width) <= _MOST_NODES, _MOST_NODES // side

    def tile(index: Array) -> tuple[Array, Array]:
        row, column = jnp.divmod(index, tiles)
        needed = short & (row * side < height) & (column * side < width)
        return jax.lax.cond(needed, table, lambda *_: jnp.zeros((side, side)), rows[row], columns[column]), needed

    small, needed = jax.lax.map(tile, jnp.arange(tiles**2))
    origin = small[0, 0, 0]
    small = jnp.where(needed[:, None, None], small - origin, 0.0)
    small = small.reshape(tiles, tiles, side, side).swapaxes(1, 2).reshape(_MOST_NODES, _MOST_NODES)
    serves = short & ~largest(jax.lax.stop_gradient(~(jnp.ptp(small) <= widest)))
    return jax.lax.cond(serves, lambda: to_first @ (small @ to_second.T) + origin, lambda: table(first, second))
