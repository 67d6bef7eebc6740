"""Mid-p values and their Monte Carlo errors, from a stream of replicated statistics."""

import jax.numpy as jnp
import numpy as np

from jaxhier.numerics.arrays import Array

_LEAST_PAIRS = 100  # to estimate a covariance from


def count_exceedances(observed: Array, replicated: Array, filled: Array, discrete: bool) -> Array:
    """Of the first `filled` replicates in each block: how many exceed the observed statistic, tie with it and are
    not NaN, and how far the observed values lie in all from the block's first.

    The statistics have the shape (blocks, replicates, statistics), and the result (blocks, 4, statistics).
    """
    gap, rounding = replicated - observed, 1e-15 * jnp.abs(observed)
    if discrete:
        # Cancellation, as in the sd of rates near 1, leaves more error than a value's own size suggests.
        some = jnp.abs(gap.reshape(-1, gap.shape[-1])[:16])
        median = jnp.where((some[:, None] >= some).sum(axis=1) > len(some) // 2, some, jnp.inf).min(axis=0)
        rounding = jnp.maximum(100 * rounding, 1e-7 * jnp.where(median < jnp.inf, median, 0))
    tied = (jnp.abs(gap) < rounding) | (replicated == observed)
    drift = jnp.where(observed == observed[:, :1], 0.0, observed - observed[:, :1])
    used = (np.arange(gap.shape[1]) < filled[:, None])[..., None]
    events = (gap > 0) & ~tied, tied, tied | ~jnp.isnan(gap), drift
    return jnp.stack([jnp.where(used, event, 0.0).sum(axis=1) for event in events], axis=1)


class Tally:
    """`count_exceedances`, added up for each node."""

    def __init__(self, statistics: int, shares: np.ndarray) -> None:
        self._sums, self._replicates = np.zeros((len(shares), 4, statistics)), shares.sum()
        # The observed value is averaged as its drift from the first, which leaves a constant as it is.
        self._first, self._drift = np.zeros((2, statistics))

    def add(self, nodes: np.ndarray, filled: np.ndarray, counts: np.ndarray, observed: np.ndarray) -> None:
        """Blocks whose `nodes` ascend, each with its first `observed` values."""
        if not self._sums[0].any():
            self._first = observed[0].copy()
        starts = np.flatnonzero(np.diff(nodes, prepend=-1))
        self._sums[nodes[starts]] += np.add.reduceat(counts, starts)
        self._drift += filled @ np.where((observed == self._first) | (filled[:, None] == 0), 0, observed - self._first)

    def columns(self, ess: float) -> dict[str, np.ndarray]:
        """The summary, when the nodes are worth `ess` independent draws."""
        greater, tied, defined, drift = self._sums.transpose(1, 2, 0)
        total = defined.sum(axis=1)
        p_greater, p_tied = greater.sum(axis=1) / total, tied.sum(axis=1) / total
        p_value = p_greater + p_tied / 2
        variance = np.maximum(p_greater + p_tied / 4 - p_value**2, 0)
        # Two replicates of one node covary by the variance of the p-value across nodes.
        products = ((greater + tied / 2 - defined * p_value[:, None]) ** 2).sum(axis=1) - total * variance
        pairs = (defined * (defined - 1.0)).sum(axis=1)
        between = np.where(pairs >= _LEAST_PAIRS, np.clip(products / pairs, 0, variance), variance)
        return {
            "observed": self._first + (self._drift + drift.sum(axis=1)) / self._replicates,
            "p_value": p_value,
            "p_tied": p_tied,
            # When every replicate falls on one side, a chance of about one in their number may have been missed.
            "mc_error": np.where(variance > 0, np.sqrt(variance / total + between / ess), 1 / total),
            "p_greater": p_greater,
        }
