"""Arrays and pytrees of them, on the host or on a device."""

from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

# A model's data and a solution's nodes are NumPy arrays on the host, and JAX arrays inside a pure function.
Array: TypeAlias = jax.Array | np.ndarray


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any of these is JAX's, else `numpy`, so that a formula compiles nothing on the host."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def is_traced(value: object) -> bool:
    return type(value) is not np.ndarray and isinstance(value, jax.core.Tracer)


def select(tree: T, index: Any) -> T:
    """Index every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stack(trees: list[T]) -> T:
    if len(trees) == 1:  # which need not be copied
        return jax.tree.map(lambda leaf: np.asarray(leaf)[None], trees[0])
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def choose(condition: Array, yes: T, no: T) -> T:
    """`where`, leaf by leaf."""
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), yes, no)


def root(x: Array) -> jax.Array:
    """The square root, with a derivative of 0 at 0 in place of one that would turn every other into NaN."""
    return jnp.where(x == 0, 0.0, jnp.sqrt(jnp.where(x == 0, 1.0, x)))
