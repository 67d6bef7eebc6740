"""Chebyshev interpolation of functions that are analytic within π of the real axis."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

CHUNK = 4096  # values whose basis is held at once
PANEL_NODES = 16
_NODE_COUNTS = (48, 128)


def reach(count: int) -> float:
    """The widest interval on which `count` nodes give such a function to about 1e-14."""
    return 2 * math.pi / math.sinh(32 / count)


def nodes(low: Any, high: Any, count: int) -> Any:
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(count) + 0.5) / count)


def basis(x: Any, at: Any, xp: Any) -> Any:
    """The Lagrange polynomials of the Chebyshev nodes `at`, evaluated at x: shape (len(x), len(at))."""
    count = len(at)
    weights = (-1.0) ** np.arange(count) * np.sin(np.pi * (np.arange(count) + 0.5) / count)
    gap = x[:, None] - at
    terms = weights / xp.where(gap == 0, 1e-100, gap)
    return terms / terms.sum(axis=1, keepdims=True)


def gather(x: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and weights on the last axis, that give Σ_j weights_j f(x_j) for any such f. x spans `reach` at most."""
    at = nodes(x.min(), x.max() + 1e-3, count)
    chunks = (slice(start, start + CHUNK) for start in range(0, len(x), CHUNK))
    return at, np.sum([weights[..., chunk] @ basis(x[chunk], at, np) for chunk in chunks], axis=0)


def panels(x: np.ndarray) -> list[np.ndarray]:
    """The indices of x in each of the short intervals that `PANEL_NODES` serve.

    Across one of them e^x changes little, so a sum that `gather` makes of it has no terms that cancel.
    """
    panel = ((x - x.min()) / reach(PANEL_NODES)).astype(np.int16)
    order, sizes = panel.argsort(kind="stable"), np.bincount(panel)
    return np.split(order, sizes[sizes > 0].cumsum()[:-1])


def interpolate_outer(table: Callable[[Array, Array], Array], first: Array, second: Array) -> Array:
    """`table(first, second)`, from a small table on Chebyshev nodes wherever the axes are short enough."""

    def thin(axis: Array, count: int) -> tuple[Array, Callable[[Array], Array]]:
        if len(axis) <= count:
            return axis, lambda values: values
        ends = jax.lax.stop_gradient(axis)
        at = nodes(ends.min() - 0.01, ends.max() + 0.01, count)
        return at, lambda values: basis(axis, at, jnp) @ values

    def through(count: int) -> Array:
        (rows, expand_rows), (columns, expand_columns) = thin(first, count), thin(second, count)
        return expand_rows(expand_columns(table(rows, columns).T).T)

    counts = [count for count in _NODE_COUNTS if count < max(len(first), len(second))]
    width = jnp.maximum(jnp.ptp(first), jnp.ptp(second))
    branch = sum(jnp.where(width <= reach(count), 0, 1) for count in counts)
    return jax.lax.switch(branch, [*(partial(through, count) for count in counts), lambda: table(first, second)])
