"""Beta-binomial draws by inverting a table of the CDF, which many draws share."""

from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhier.numerics import random
from jaxhier.numerics.loops import largest

MOST_TRIALS = 1000  # the mass at 0 is at least 2⁻ⁿ, and must not underflow
_STRIDE = 16  # entries of the table for each pass over the draws


class BetaBinomialCounts(NamedTuple):
    """Binomial(n, θ) counts with θ ~ Beta(a, b) integrated out."""

    n: Any
    a: Any
    b: Any

    def sample_each(self, key: Array, repeats: int) -> Array:
        """`repeats` draws for each element of the parameters, along a new axis before their last.

        Every probability is right to 2⁻³². The time grows with the largest count, and n must not
        exceed `MOST_TRIALS`.
        """
        n, a, b = jnp.broadcast_arrays(*(jnp.asarray(parameter, float) for parameter in self))
        words = random.bits(key, (*n.shape[:-1], repeats, n.shape[-1]))
        rarer = _search(words, n, jnp.minimum(a, b), jnp.maximum(a, b)).astype(float)
        return jnp.where((a > b)[..., None, :], n[..., None, :] - rarer, rarer)


def _search(words: Array, n: Array, a: Array, b: Array) -> Array:
    """How many entries of its CDF each word exceeds. The table grows only as far as some word needs it."""

    def extend(entry: tuple[Array, Array], ratio: Array) -> tuple[tuple[Array, Array], Array]:
        mass, cdf = entry[0] * ratio, entry[1] + entry[0]
        return (mass, cdf), jnp.minimum(cdf * 2.0**32, 2.0**32 - 1).astype(jnp.uint32)

    def advance(state: tuple) -> tuple:
        start, entry, count = state
        k = start + np.arange(_STRIDE).reshape(-1, *[1] * n.ndim)
        ratios = jnp.where(k < n, (n - k) * (a + k) / ((k + 1) * (b + (n - k - 1))), 0.0)
        entry, thresholds = lax.scan(extend, entry, ratios)
        passed = ((words > threshold[..., None, :]).astype(count.dtype) for threshold in thresholds)
        return start + _STRIDE, entry, reduce(jnp.add, passed, count)

    def unfinished(state: tuple) -> Array:
        start, _, count = state
        return largest((count.max() >= start) & (n.max() > start))

    first = _mass_at_zero(n, a, b), jnp.zeros_like(n)
    return lax.while_loop(unfinished, advance, (0, first, jnp.zeros(words.shape, jnp.int32)))[2]


def _mass_at_zero(n: Array, a: Array, b: Array) -> Array:
    """∏ (b + i) / (a + b + i) over i < n, which unlike log-gamma values keeps its digits at any a and b."""

    def multiply(step: Array, mass: Array) -> Array:
        for i in (4 * step + offset for offset in range(4)):
            mass *= jnp.where(i < n, (b + i) / (a + b + i), 1.0)
        return mass

    return lax.fori_loop(0, (n.max().astype(int) + 3) // 4, multiply, jnp.ones_like(n))
