"""Any number of counts, reduced to a few dozen weighted ones.

Count likelihoods are made of T(a, k) = log Γ(a + k) − log Γ(a) − log k!. As a function of log k this is
analytic within π of the real axis, whatever a is. So Σ_j T(a, k_j) equals a weighted sum over Chebyshev
nodes in log k, with one set of weights for every a, and costs the same for a million groups as for ten.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.numerics import chebyshev
from jaxhier.numerics.loops import chunked_map, total
from jaxhier.numerics.special import STIRLING_FROM, stirling_rest, stirling_series

_STEPS = np.arange(STIRLING_FROM - 1.0)
_SIZES = (32, 64, 128)


class Tally(NamedTuple):
    beyond: Any  # for i = 0, 1, …, how many of the counts below STIRLING_FROM exceed i
    nodes: Any  # stand-ins for the other counts
    weights: Any

    def __call__(self, a: Array) -> Array:
        """Σ_j T(a, k_j) for a scalar a. Rounding errs by about 1e-15 · Σ_j min(a, k_j)."""
        k, log_k, log_a = self.nodes, jnp.log(self.nodes), jnp.log(a)
        below = a < k
        smaller, larger = jnp.where(below, a, k), jnp.where(below, k, a)
        terms = (
            (a + k - 0.5) * jnp.log1p(smaller / larger)
            + smaller * jnp.where(below, log_k - log_a, log_a - log_k)
            - 0.5 * (jnp.where(below, log_k, log_a) + log_k)
            + (stirling_series(a + k) - stirling_series(k))
        )
        small = sum(self.beyond[i] * jnp.log((a + i) * (1 / (1 + i))) for i in range(len(_STEPS)))
        return small + total(self.weights * terms) - jnp.sum(self.weights) * stirling_rest(a)


def largest_count(size: int) -> float:
    """The largest count that a tally of `size` nodes holds."""
    return STIRLING_FROM * math.exp(chebyshev.reach(size))


def size_for(counts: np.ndarray, dispersions: Callable[[], np.ndarray], favoured: float) -> int | None:
    """The fewest nodes that hold these counts, or None if a tally's rounding error would show.

    That error follows Σ_j min(a, k_j). `dispersions()` gives each group's moment estimate of 1/a, and the
    prior may hold a as high as `favoured` against them.
    """
    if counts.sum() > 1e8:
        if len(counts) < 1000:
            return None
        estimates = dispersions()
        least = estimates.mean() - 5 * estimates.std() / math.sqrt(len(estimates)) if len(estimates) else 0.0
        if not np.minimum(counts, max(1 / max(least, 1e-300), favoured)).sum() <= 2e9:
            return None
    most = counts.max()
    return next((size for size in _SIZES if most <= largest_count(size)), None)


def tally(counts: np.ndarray, size: int) -> Tally:
    """The tally of concrete counts."""
    values, times = (counts, np.ones(len(counts))) if len(counts) <= size else np.unique(counts, return_counts=True)
    beyond, large = _beyond(values, times), values >= STIRLING_FROM
    values, times = values[large], times[large]
    if len(values) > size:
        logs, weights = chebyshev.gather(np.log(values), times, size)
        return Tally(beyond, np.exp(logs), weights)
    nodes, weights = np.zeros((2, size))
    nodes[: len(values)], nodes[len(values) :], weights[: len(values)] = values, STIRLING_FROM, times
    return Tally(beyond, nodes, weights)


def traced_tally(counts: Array, size: int) -> Tally:
    """The tally of counts that are known only when the computation runs."""
    chunk = min(len(counts), chebyshev.CHUNK)
    counts = jnp.pad(counts, (0, -len(counts) % chunk))
    logs = jnp.log(jnp.maximum(counts, STIRLING_FROM))
    at, barycentric = chebyshev.nodes(math.log(STIRLING_FROM), logs.max() + 0.01, size)
    large = (counts >= STIRLING_FROM).astype(float)
    weights = chunked_map(
        lambda part: part[0] @ chebyshev.basis(part[1], at, barycentric, jnp),
        (large.reshape(-1, chunk), logs.reshape(-1, chunk)),
        cost=chunk * size,
    )
    return Tally(_beyond(counts, jnp.ones_like(counts)), jnp.exp(at), weights.sum(axis=0))


def _beyond(values: Any, times: Any) -> Any:
    return (times * (values < STIRLING_FROM)).astype(float) @ (values[:, None] > _STEPS)
