"""Loops that keep temporaries small enough for the device, and shapes few enough to compile once."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.numerics.arrays import Array

T = TypeVar("T")

_CACHED = 2**15  # array elements; a few such temporaries fit a core's cache


@functools.cache
def _elements_on(device: Any) -> int:
    if device.platform == "cpu":
        return _CACHED
    # A kernel holds some dozens of float64 temporaries at once.
    return min(2**26, (device.memory_stats() or {}).get("bytes_limit", 2**32) // 2**10)


def current_device() -> Any:
    """The device that JAX would use now."""
    device = jax.config.jax_default_device
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def fitting(cost: int) -> int:
    """How many items of `cost` array elements the device works on at once: a power of two, or all if free."""
    return _within(_elements_on(current_device()), cost)


def cached(cost: int) -> int:
    """`fitting` for a CPU. Work is cut into pieces of this size on every device, and a GPU takes many at once."""
    return _within(_CACHED, cost)


def breadth(most: int) -> int:
    """How many of those pieces the device takes at once, up to `most`: 1 on a CPU."""
    return min(fitting(_CACHED), most)


def _within(elements: int, cost: int) -> int:
    return 1 << max(0, (elements // cost).bit_length() - 1) if cost else 2**62


def padding(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Indices of `count` items and then of the last again, `size` in all; and 1 for each that is no repeat."""
    steps = np.arange(size)
    return np.minimum(steps, count - 1), (steps < count).astype(float)


def chunked_map(function: Callable[[Any], Any], items: Any, cost: int) -> Any:
    """`vmap(function)(items)`, a few items at a time when each takes `cost` array elements."""
    count, width = len(jax.tree.leaves(items)[0]), fitting(cost)
    if count == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(jax.tree.map(lambda leaf: leaf[0], items)))
    if count <= width:
        return jax.vmap(function)(items)
    if width == 1:
        return jax.lax.map(function, items)

    def split(leaf: Array) -> Array:
        # Padding, unlike lax.map's own remainder, compiles the function once.
        padding = [(0, -count % width)] + [(0, 0)] * (leaf.ndim - 1)
        return jnp.pad(leaf, padding, mode="edge").reshape(-1, width, *leaf.shape[1:])

    results = jax.lax.map(jax.vmap(function), jax.tree.map(split, items))
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], results)


def total(terms: Array) -> Array:
    """`jnp.sum` of dear terms. XLA would compute them inside the sum's loop, which a CPU cannot vectorise."""
    return jax.lax.optimization_barrier(jnp.sum(jax.lax.optimization_barrier(terms)))


def iterate(step: Callable[[Array, T], T], state: T, finished: Callable[[T], Array], most: int) -> T:
    """`state = step(count, state)`, `most` times. A step must leave alone whatever has finished.

    A CPU stops once everything has. A GPU takes every step, since to ask would be to wait for the host.
    """

    def goes_on(carry: tuple[Array, T]) -> Array:
        return (carry[0] < most) & (~_on_cpu() | largest(~finished(carry[1]).all()))

    return jax.lax.while_loop(goes_on, lambda carry: (carry[0] + 1, step(*carry)), (jnp.zeros((), int), state))[1]


def where_active(active: Array, compute: Callable[[], T]) -> T:
    """`compute()` where active and 0 elsewhere. A CPU skips it if nothing is active; a GPU does not ask."""
    traced = jax.jit(compute)  # once, for its shapes and for the branch
    shapes = traced.eval_shape()
    found = jax.lax.cond(~_on_cpu() | largest(active.any()), traced, lambda: jax.tree.map(jnp.zeros_like, shapes))
    return jax.tree.map(lambda leaf: jnp.where(active, leaf, 0.0), found)


def _on_cpu() -> Array:
    """A constant by the time that XLA sees it."""
    return jax.lax.platform_dependent(cpu=lambda: jnp.array(True), default=lambda: jnp.array(False))


@jax.custom_batching.custom_vmap
def largest(value: Array) -> Array:
    """`value`, or under `vmap` the largest in the batch, so that a loop or a branch on it stays one."""
    return value


@largest.def_vmap
def _largest_in_batch(axis_size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return largest(value.max()), False
