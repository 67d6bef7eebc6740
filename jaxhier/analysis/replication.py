"""Replicated data sets, streamed from a posterior in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.inversion import MOST_TRIALS, BetaBinomialCounts
from jaxhier.numerics.loops import cached
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import stream_items
from jaxhier.runtime.padding import padded
from jaxhier.summaries.replicates import Route, draw_outcomes

_BLOCK = 64  # replicates at one node, which the device counts together and which can share a table of the CDF
_LEAST_COST = 64  # keeps a call for a few groups from drawing far more replicates than were asked for


class Replicates:
    """A seeded sequence of independent replicates, in blocks at one node each, in the order of the posterior's nodes.

    One multinomial draw says how many each node has, which is the same as picking a node for each.
    """

    def __init__(self, posterior: Posterior, count: int, kind: str, seed: Any, with_effects: bool = False) -> None:
        self.count, self.same, self.rng = count, kind == "same", np.random.default_rng(seed)
        model, (points, weight) = posterior.model, posterior.nodes()
        heaviest_first = np.argsort(-weight, kind="stable")
        shares = self.rng.multinomial(count, weight[heaviest_first] / weight.sum())
        self.points, self.shares = select(points, heaviest_first[shares > 0]), shares[shares > 0]
        in_blocks = np.ceil(self.shares / _BLOCK).sum() * _BLOCK
        tabulated = not with_effects and self._tables_pay(model, in_blocks)
        blocked = tabulated or (in_blocks < 1.1 * count and count > 2**16 and len(model) * _BLOCK <= 2**16)
        self.route = Route(with_effects, _BLOCK if blocked else 1, tabulated)

    def _tables_pay(self, model: Model, in_blocks: float) -> bool:
        if not model.counts or len(model) * _BLOCK > 2**22 or model.size.max() > MOST_TRIALS:
            return False
        predictive = _predictive.eval_shape(padded(model, slice(1)), select(self.points, 0))
        # In nanoseconds on a CPU core. A small job takes the tables, which compile faster.
        quicker = in_blocks * (2 + model.size.max() / 25) * len(model) < 25 * self.count * len(model) + 2e6
        return isinstance(predictive, BetaBinomialCounts) and bool(quicker)

    def stream(
        self, model: Model, measure: Callable[..., Any], *shared: Any, **options: Any
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
        """For runs of blocks: each one's node, how many of its replicates are in use, and what `measure` gives.

        That is `measure(y, x, filled, model, *shared, **options)`, whose arrays lead with an axis of blocks.
        """
        repeats = self.route.repeats
        blocks = -(-self.shares // repeats)
        ends = np.cumsum(blocks)
        cost = max(len(model), np.size(self.points.root[0]), _LEAST_COST)
        width = max(cached(cost // 2) // repeats, 1)
        count = -(-int(ends[-1]) // width)

        def locate(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            block = items[:, None] * width + np.arange(width)
            node = np.searchsorted(ends[:-1], block, side="right")
            return node, np.clip(self.shares[node] - (block - ends[node] + blocks[node]) * repeats, 0, repeats)

        def fetch(items: np.ndarray) -> tuple:
            node, filled = locate(items)
            return items, select(self.points, node), filled

        runs = stream_items(
            _measured,
            fetch,
            count,
            self.rng.integers(2**63),
            np.bool_(self.same),
            model,
            shared,
            chunk=min(1 if count <= 64 else 8 if count <= 1024 else 128, cached(cost // 256 + 1)),
            cost=cost * width * repeats,
            title="Replicates",
            route=self.route,
            measure=measure,
            options=tuple(options.items()),
        )
        for items, found in runs:
            node, filled = (part.ravel() for part in locate(np.arange(items.start, items.stop)))
            yield node, filled, jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), found)

    def outcomes(self, model: Model) -> Iterator[np.ndarray]:
        """Runs of the replicates themselves, with shape (replicates, groups)."""
        for _, filled, y in self.stream(model, _outcomes):
            yield y[np.arange(y.shape[1]) < filled[:, None]]


def _outcomes(y: Array, x: Array | None, filled: Array, model: Model) -> Array:
    return y


@jax.jit
def _predictive(model: Model, point: Point) -> Any:
    return model.predictive(model.population(point))


def _measured(
    item: tuple[Array, Point, Array],
    seed: Array,
    same: Array,
    model: Model,
    shared: tuple,
    route: Route,
    measure: Callable[..., Any],
    options: tuple,
) -> Any:
    number, points, filled = item
    # Without the barrier, XLA repeats the end of the sampler inside each statistic.
    drawn = jax.lax.optimization_barrier(draw_outcomes(random.key_for(seed, number), model, points, same, route))
    y, x = jax.tree.map(lambda leaf: leaf.reshape(len(filled), route.repeats, *leaf.shape[1:]), drawn)
    return measure(y, x, filled, model, *shared, **dict(options))


class FairSample:
    """Up to `size` of a stream's replicates, picked at random and put in random order."""

    def __init__(self, replicates: Replicates, size: int, shape: tuple[int, ...]) -> None:
        picks = replicates.rng.choice(replicates.count, min(size, replicates.count), replace=False)
        self.values = np.empty((len(picks), *shape))
        self._places = picks.argsort()
        self._ahead = picks[self._places]  # how far each pick lies past the replicates seen so far

    def add(self, blocks: np.ndarray, filled: np.ndarray) -> None:
        """The first `filled` replicates of each block."""
        ends = filled.cumsum()
        picks = self._ahead[: np.searchsorted(self._ahead, ends[-1])]
        block = np.searchsorted(ends, picks, "right")
        self.values[self._places[: len(picks)]] = blocks[block, picks - ends[block] + filled[block]]
        self._places, self._ahead = self._places[len(picks) :], self._ahead[len(picks) :] - ends[-1]
