"""Chebyshev interpolation of functions that are analytic within π of the real axis."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.numerics.loops import breadth, largest

CHUNK = 4096  # values whose basis is held at once
PANEL_NODES = 16
_MOST_NODES = 128


def reach(count: int) -> float:
    """The widest interval on which `count` nodes give such a function to about 1e-14."""
    return 2 * math.pi / math.sinh(32 / count)


def nodes(low: Any, high: Any, count: Any, size: int = 0, xp: Any = np) -> tuple[Any, Any]:
    """`count` Chebyshev nodes and their barycentric weights. Any more, up to `size`, have no weight."""
    steps = np.arange(size or count)
    angles = np.pi * (steps + 0.5) / count
    return (low + high) / 2 + (high - low) / 2 * xp.cos(angles), (-1.0) ** steps * xp.sin(angles) * (steps < count)


def basis(x: Any, at: Any, weights: Any, xp: Any) -> Any:
    """The Lagrange polynomials of some `nodes`, evaluated at x: shape (len(x), len(at))."""
    gap = x[:, None] - at
    terms = weights / xp.where(gap == 0, 1e-100, gap)
    return terms / terms.sum(axis=1, keepdims=True)


def gather(x: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and weights on the last axis, that give Σ_j weights_j f(x_j) for any such f. x spans `reach` at most."""
    at, barycentric = nodes(x.min(), x.max() + 1e-3, count)
    chunks = (slice(start, start + CHUNK) for start in range(0, len(x), CHUNK))
    return at, np.sum([weights[..., chunk] @ basis(x[chunk], at, barycentric, np) for chunk in chunks], axis=0)


def panels(x: np.ndarray) -> list[np.ndarray]:
    """The indices of x in each of the short intervals that `PANEL_NODES` serve.

    Across one of them e^x changes little, so a sum that `gather` makes of it has no terms that cancel.
    """
    panel = ((x - x.min()) / reach(PANEL_NODES)).astype(np.int16)
    order, sizes = panel.argsort(kind="stable"), np.bincount(panel)
    return np.split(order, sizes[sizes > 0].cumsum()[:-1])


def interpolate_outer(table: Callable[[Array, Array], Array], first: Array, second: Array, widest: Any) -> Array:
    """`table(first, second)`, from a small table on Chebyshev nodes wherever the axes are short enough.

    That errs by about 1e-14 of the range of the table's values, and is done only if the range is within `widest`.
    """
    if max(len(first), len(second)) <= _MOST_NODES:
        return table(first, second)
    side = 16 * breadth(_MOST_NODES // 16)  # a GPU would sooner make every tile than ask for each

    def thin(axis: Array) -> tuple[Array, Array, Array]:
        low, high = (jax.lax.stop_gradient(end) for end in (axis.min() - 0.01, axis.max() + 0.01))
        count = largest(side * jnp.ceil(32 / jnp.arcsinh(2 * math.pi / (high - low)) / side))
        at, weights = nodes(low, high, count, _MOST_NODES, jnp)
        return at.reshape(-1, side), count, basis(axis, at, weights, jnp)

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
