"""Mid-p values and their Monte Carlo errors, from a stream of replicated statistics."""

import numpy as np

_LEAST_PAIRS = 100  # to estimate a covariance from


class Tally:
    """How many of each node's replicates exceed the observed statistic, tie with it, and are not NaN."""

    def __init__(self, statistics: int, shares: np.ndarray, discrete: bool) -> None:
        self._counts = np.zeros((3, statistics, len(shares)), int)
        self._replicates = shares.sum()
        self._discrete = discrete
        # The observed value is averaged as its drift from the first, which leaves a constant as it is.
        self._first, self._drift, self._usual_gap = np.zeros((3, statistics, 1))

    def add(self, nodes: np.ndarray, observed: np.ndarray, replicated: np.ndarray) -> None:
        """Count values of shape (statistics, replicates), whose `nodes` ascend."""
        gap = replicated - observed
        if not self._counts[..., 0].any():
            self._first = observed[:, :1].copy()
            self._usual_gap = np.nan_to_num(np.median(np.abs(gap[:, :16]), axis=1)[:, None], posinf=0.0)
        tied = (np.abs(gap) < self._rounding(observed)) | (replicated == observed)
        events = np.stack([(gap > 0) & ~tied, tied, tied | ~np.isnan(gap)])
        starts = np.flatnonzero(np.diff(nodes, prepend=-1))
        self._counts[..., nodes[starts]] += np.add.reduceat(events, starts, axis=-1, dtype=int)
        self._drift += np.where(observed == self._first, 0.0, observed - self._first).sum(axis=1)[:, None]

    def _rounding(self, observed: np.ndarray) -> np.ndarray:
        """How far apart two evaluations of one value may lie."""
        if not self._discrete:
            return 1e-15 * np.abs(observed)
        # Cancellation, as in the sd of rates near 1, leaves more error than a value's own size suggests.
        return np.maximum(1e-13 * np.abs(observed), 1e-7 * self._usual_gap)

    def columns(self, ess: float) -> dict[str, np.ndarray]:
        """The summary, when the nodes are worth `ess` independent draws."""
        greater, tied, defined = self._counts
        total = defined.sum(axis=1)
        p_greater, p_tied = greater.sum(axis=1) / total, tied.sum(axis=1) / total
        p_value = p_greater + p_tied / 2
        variance = np.maximum(p_greater + p_tied / 4 - p_value**2, 0)
        # Two replicates of one node covary by the variance of the p-value across nodes.
        products = ((greater + tied / 2 - defined * p_value[:, None]) ** 2).sum(axis=1) - total * variance
        pairs = (defined * (defined - 1.0)).sum(axis=1)
        between = np.where(pairs >= _LEAST_PAIRS, np.clip(products / pairs, 0, variance), variance)
        return {
            "observed": (self._first + self._drift / self._replicates)[:, 0],
            "p_value": p_value,
            "p_tied": p_tied,
            # When every replicate falls on one side, a chance of about one in their number may have been missed.
            "mc_error": np.where(variance > 0, np.sqrt(variance / total + between / ess), 1 / total),
            "p_greater": p_greater,
        }
