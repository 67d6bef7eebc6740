"""Replicated data sets: drawn at given points, or streamed from a posterior in bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.analysis.statistics import require_kind
from jaxhier.errors import InputError
from jaxhier.inference.density import require_float64
from jaxhier.inference.devices import select, stream_items
from jaxhier.inference.posterior import Posterior
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.inversion import MOST_TRIALS, BetaBinomialCounts
from jaxhier.numerics.loops import cached, chunked_map

_BLOCK = 64  # replicates that share one table of the CDF
_ITEMS_IN_A_CALL = 8
_TILE = 2**13  # groups drawn at once, of very many; `padded` then gives a multiple of it
_LEAST_COST = 64  # keeps a call for a few groups from drawing far more replicates than were asked for


def replicate(key: Array, model: Model, points: Any, replicate: str = "same") -> Array:
    """One replicated data set at each of the points, with shape (points, groups).

    `points` is what `Posterior.draw_points` gives, or (locations, spreads) as `log_posterior` takes them.
    "same" draws each θ_j from its posterior at the point, and "new" from the population.
    """
    require_float64("replicate")
    require_kind(replicate)
    location, spread = (jnp.asarray(part, float) for part in points[:2])
    if spread.ndim != 1 or location.shape[:1] != spread.shape:
        raise InputError(
            f"points: give one location for each spread, not the shapes {location.shape} and {spread.shape}."
        )
    if isinstance(points, Point):
        root = jnp.full_like(spread, points.root) if np.ndim(points.root) == 0 else points.root
        points = Point(location, spread, root)
    else:
        points = jax.vmap(model.point)(location, spread)
    return _replicate(key, model, points, replicate == "same")


@jax.jit
def _replicate(key: Array, model: Model, points: Point, same: Array) -> Array:
    return _draw(key, model, points, same, Route())[0]


class Route(NamedTuple):
    """How replicates are drawn. Their kind is data, so that one compilation serves both."""

    with_effects: bool = False
    repeats: int = 1  # replicates at each point; more than one needs a predictive that has tables


def _draw(key: Array, model: Model, points: Point, same: Array, route: Route) -> tuple[Array, Array | None]:
    """Outcomes with shape (replicates, groups) and, if the route asks, effects on the real line.

    Those have shape (replicates, 2, groups): the observed groups', then the replicated groups'.
    """
    # The groups of one replicate share one location, so what `root` leaves open is drawn here.
    noise = random.normal(random.derive(key, 0), jnp.shape(points.location))
    points = jax.vmap(lambda point, z: Point(point.location + jnp.dot(point.root, z), point.spread))(points, noise)
    tiles, rest = divmod(len(model), _TILE)
    if rest or tiles <= 4:
        return _draw_groups(key, model, points, same, route)

    def draw_tile(item: tuple[Array, dict[str, Array]]) -> tuple[Array, Array | None]:
        return _draw_groups(random.derive(key, item[0]), model.replace(**item[1]), points, same, route)

    columns = {name: vars(model)[name].reshape(tiles, _TILE, *vars(model)[name].shape[1:]) for name in model.columns}
    drawn = chunked_map(draw_tile, (3 + jnp.arange(tiles), columns), 4 * _TILE * len(points.spread) * route.repeats)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1), drawn)


def _draw_groups(key: Array, model: Model, points: Point, same: Array, route: Route) -> tuple[Array, Array | None]:
    def effect(point: Point, same: Array) -> Any:
        point = Point(point.location, point.spread)  # with a root that is 0 at trace time
        pick = lambda own, new: jnp.broadcast_to(jnp.where(same, own, new), len(model))  # noqa: E731
        return jax.tree.map(pick, model.conditional(point), model.population(point))

    if route.with_effects:
        both = jax.vmap(jax.vmap(effect, (None, 0)), (0, None))(points, jnp.array([True, False]))
        own, new = jnp.unstack(both.sample(random.derive(key, 1)), axis=1)
        x = jnp.where(same, own, new)
        return jax.vmap(model.sampling)(x).sample(random.derive(key, 2)), jnp.stack([own, x], axis=1)
    effects = jax.vmap(effect, (0, None))(points, same)
    predictive = jax.vmap(model.predictive)(effects)
    if isinstance(predictive, BetaBinomialCounts):
        if route.repeats > 1:
            return predictive.sample_each(random.derive(key, 1), route.repeats).reshape(-1, len(model)), None
    elif predictive is not None:
        return predictive.sample(random.derive(key, 1)), None
    x = effects.sample(random.derive(key, 1))
    return jax.vmap(model.sampling)(x).sample(random.derive(key, 2)), None


class Replicates:
    """A seeded sequence of independent replicates, in the order of the posterior's nodes.

    One multinomial draw says how many each node has, which is the same as picking a node for each.
    """

    def __init__(self, posterior: Posterior, count: int, kind: str, seed: Any, with_effects: bool = False) -> None:
        self.count, self.same, self.rng = count, kind == "same", np.random.default_rng(seed)
        points, weight = posterior.nodes()
        heaviest_first = np.argsort(-weight, kind="stable")
        shares = self.rng.multinomial(count, weight[heaviest_first] / weight.sum())
        self.points, self.shares = select(points, heaviest_first[shares > 0]), shares[shares > 0]
        tabulated = not with_effects and self._tables_pay(posterior.model)
        self.route = Route(with_effects, _BLOCK if tabulated else 1)

    def _tables_pay(self, model: Model) -> bool:
        if not model.counts or np.any(self.points.root) or len(model) * _BLOCK > 2**22:
            return False
        predictive = _predictive.eval_shape(model.new_group(), select(self.points, 0))
        if not isinstance(predictive, BetaBinomialCounts) or model.size.max() > MOST_TRIALS:
            return False
        # In nanoseconds on a CPU core. A small job takes the tables, which compile faster.
        from_tables = np.ceil(self.shares / _BLOCK).sum() * _BLOCK * (2 + model.size.max() / 25)
        return from_tables * len(model) < 25 * self.count * len(model) + 2e6

    def stream(
        self, model: Model, measure: Callable[..., Array], *shared: Any, **options: Any
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For runs of replicates of `model`: each one's node, and `measure(y, x, model, *shared, **options)`.

        `measure` takes one replicate, and its results are stacked along a last axis.
        """
        repeats = self.route.repeats
        blocks = -(-self.shares // repeats)
        ends = np.cumsum(blocks)
        cost = max(len(model), np.size(self.points.root[0]), _LEAST_COST)
        width = max(cached(cost // 2) // repeats, 1)
        count = -(-int(ends[-1]) // width)

        def locate(items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            block = items[:, None] * width + np.arange(width)
            return block, np.searchsorted(ends[:-1], block, side="right")

        runs = stream_items(
            _measured,
            lambda items: (items, select(self.points, locate(items)[1])),
            count,
            self.rng.integers(2**63),
            np.bool_(self.same),
            model,
            shared,
            chunk=min(_ITEMS_IN_A_CALL, cached(cost // 256 + 1)) if count > _ITEMS_IN_A_CALL**2 else 1,
            cost=cost * width * repeats,
            title="Replicates",
            route=self.route,
            measure=measure,
            options=tuple(options.items()),
        )
        for items, values in runs:
            block, node = (part.ravel() for part in locate(np.arange(items.start, items.stop)))
            filled = np.clip(self.shares[node] - (block - ends[node] + blocks[node]) * repeats, 0, repeats)
            real = (np.arange(repeats) < filled[:, None]).ravel()
            values = values.reshape(-1, *values.shape[2:]).compress(real, axis=0)
            yield np.repeat(node, filled), np.ascontiguousarray(np.moveaxis(values, 0, -1))


def outcomes(y: Array, x: Array | None, model: Model) -> Array:
    """The measure that is the replicate itself."""
    return y


@jax.jit
def _predictive(model: Model, point: Point) -> Any:
    return model.predictive(model.population(point))


def _measured(
    item: tuple[Array, Point],
    seed: Array,
    same: Array,
    model: Model,
    shared: tuple,
    route: Route,
    measure: Callable[..., Array],
    options: tuple,
) -> Array:
    number, points = item
    key = random.key_for(seed, number)
    # Without the barrier, XLA repeats the end of the sampler inside each statistic.
    y, x = jax.lax.optimization_barrier(_draw(key, model, points, same, route))
    return jax.vmap(lambda y, x: measure(y, x, model, *shared, **dict(options)))(y, x)


class FairSample:
    """Up to `size` of a stream's replicates, picked at random and put in random order."""

    def __init__(self, replicates: Replicates, size: int, shape: tuple[int, ...]) -> None:
        picks = replicates.rng.choice(replicates.count, min(size, replicates.count), replace=False)
        self.values = np.empty((*shape, len(picks)))
        self._places = picks.argsort()
        self._ahead = picks[self._places]  # how far each pick lies past the replicates seen so far

    def add(self, values: np.ndarray) -> None:
        reached = np.searchsorted(self._ahead, values.shape[-1])
        self.values[..., self._places[:reached]] = values[..., self._ahead[:reached]]
        self._places, self._ahead = self._places[reached:], self._ahead[reached:] - values.shape[-1]
