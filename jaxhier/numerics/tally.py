"""Any number of counts, reduced to a few dozen weighted ones.

Count likelihoods are made of T(a, k) = log Γ(a + k) − log Γ(a) − log k!. As a function of log k this is
analytic within π of the real axis, whatever a is. So Σ_j T(a, k_j) equals a weighted sum over Chebyshev
nodes in log k, with one set of weights for every a, and costs the same for a million groups as for ten.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxhier.numerics import chebyshev
from jaxhier.numerics.arrays import Array
from jaxhier.numerics.special import STIRLING_FROM, stirling_rest, stirling_series

_STEPS = np.arange(STIRLING_FROM - 1.0)


class Tally(NamedTuple):
    beyond: Array  # for i = 0, 1, …, how many of the counts below STIRLING_FROM exceed i
    nodes: Array  # stand-ins for the other counts
    weights: Array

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
        small = jnp.log((a + _STEPS) * (1 / (1 + _STEPS))) @ self.beyond
        return small + terms @ self.weights - jnp.sum(self.weights) * stirling_rest(a)


def largest_count(size: int) -> float:
    """The largest count that a tally of `size` nodes holds to rounding."""
    return STIRLING_FROM * math.exp(chebyshev.reach(size))


def tally(counts: Array, times: Array, size: int) -> Tally:
    """The tally of whole counts that each occur some number of times, on at most `size` nodes."""
    large = counts >= STIRLING_FROM
    nodes, weights = jnp.where(large, counts, jnp.maximum(counts.max(), STIRLING_FROM)), times * large
    if len(counts) > size:
        logs, weights = chebyshev.gather(jnp.log(nodes), weights, size)
        nodes = jnp.exp(logs)
    return Tally(jnp.sum(times * ~large * (counts > _STEPS[:, None]), axis=1), nodes, weights)
