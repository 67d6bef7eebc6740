"""Posteriors that are held as draws of the hyperparameters."""

from collections.abc import Iterator
from functools import cached_property

import jax
import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.special import identity
from jaxhier.posteriors.posterior import Posterior, without_missing_moments
from jaxhier.runtime.draws import stream_theta
from jaxhier.summaries.marginals import Quantity


class SampledPosterior(Posterior):
    """`points` lead with (chains, draws). Each θ_j is drawn exactly, given each point."""

    def __init__(self, model: Model, method: str, orders: Array, points: Point) -> None:
        super().__init__(model, method, orders)
        self.points, self.shape = points, points.spread.shape
        self._flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), points)
        # θ's random numbers follow from the draws', so that a saved run gives the same summary again.
        self.seed = int(self._flat.spread[-1:].view(np.uint64)[0] >> np.uint64(1))

    @property
    def ess(self) -> float:
        """The least bulk effective sample size."""
        return float(len(self._flat.spread))

    def nodes(self) -> tuple[Point, np.ndarray]:
        count = len(self._flat.spread)
        return self._flat, np.full(count, 1 / count)

    def draw_points(self, count: int, seed: int = 0) -> Point:
        """The draws themselves, in order, if `count` is their number. Otherwise each is used about equally often."""
        total = len(self._flat.spread)
        if count == total:
            return self._flat
        return select(self._flat, np.resize(np.random.default_rng(seed).permutation(total), count))

    @cached_property
    def hyper_draws(self) -> dict[str, np.ndarray]:
        """Each hyperparameter and a new group, with shape (chains, draws)."""
        return {
            name: values.reshape(self.shape) for name, values in self.complete(self._flat, self.seed, False).items()
        }

    def spread_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.quantile(self._flat.spread, levels)

    def _stream(self, quantity: Quantity, groups: Model) -> Iterator[tuple[slice, Array]]:
        """For runs of groups, draws on the real line with shape (draws, groups)."""
        if quantity == "theta":
            return stream_theta(groups, self._flat, self.seed ^ 1)
        runs = (slice(start, start + 32) for start in range(0, len(groups), 32))
        return ((run, groups.take(run).centres(self._flat.location)) for run in runs)

    def describe(self, quantity: Quantity, groups: Model, levels: np.ndarray) -> np.ndarray:
        constrain = self.model.effect.constrain if quantity == "theta" else identity
        return np.vstack([describe_draws(constrain(draws.T), levels) for _, draws in self._stream(quantity, groups)])

    def cdf(self, quantity: Quantity, groups: Model, x: np.ndarray) -> np.ndarray:
        return np.hstack([np.mean(draws <= x[run], axis=0) for run, draws in self._stream(quantity, groups)])

    def _groups(self, levels: np.ndarray) -> np.ndarray:
        distinct, index = self.model.distinct()
        return self.describe("theta", distinct, levels)[index]

    def _table(self, levels: np.ndarray) -> np.ndarray:
        top = describe_draws(np.array([draws.ravel() for draws in self.hyper_draws.values()]), levels)
        return np.vstack([without_missing_moments(top, self.orders), self._groups(levels)])


def describe_draws(draws: Array, levels: np.ndarray) -> np.ndarray:
    ordered = np.sort(draws, axis=1)  # quicker than the partitions that np.quantile would make
    place = levels * (ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(place).astype(int)], ordered[:, np.ceil(place).astype(int)]
    return np.column_stack([ordered.mean(axis=1), ordered.std(axis=1, ddof=1), below + (above - below) * (place % 1)])
