"""Replicated data sets: from a solution, or at given points."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, choose
from jaxhier.numerics.inversion import BetaBinomialCounts
from jaxhier.numerics.loops import chunked_map
from jaxhier.solvers.density import require_float64
from jaxhier.solvers.solution import Solution
from jaxhier.summaries.draws import draw_points
from jaxhier.summaries.statistics import require_kind
from jaxhier.summaries.summary import require_solution

_TILE = 2**13  # groups drawn at once, of very many; `padded` then gives a multiple of it


def simulate(key: jax.Array, solution: Solution, count: int, replicate: str = "same") -> Array:
    """Data sets from the posterior predictive, with shape (count, groups). NaN unless the solution's status is 0.

    "same" replicates the observed groups, and "new" draws new groups of the same sizes.
    """
    require_solution("simulate", solution)
    require_kind(replicate)
    limits.require("replicates", count, least=1)
    limits.require("values in memory", count * len(solution.model))
    return _simulate(key, solution, replicate == "same", count)


@partial(jax.jit, static_argnames="count")
def _simulate(key: jax.Array, solution: Solution, same: Array, count: int) -> Array:
    points = draw_points(random.derive(key, 0), solution, count)
    return draw_outcomes(random.derive(key, 1), solution.model, points, same, Route())[0] * solution.trusted


def replicate(key: jax.Array, model: Model, points: Any, replicate: str = "same") -> Array:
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
def _replicate(key: jax.Array, model: Model, points: Point, same: Array) -> Array:
    return draw_outcomes(key, model, points, same, Route())[0]


class Route(NamedTuple):
    """How replicates are drawn. Their kind is data, so that one compilation serves both."""

    with_effects: bool = False
    repeats: int = 1  # replicates at each point
    tabulated: bool = False  # whether they share a table of the predictive's CDF


def draw_outcomes(key: jax.Array, model: Model, points: Point, same: Array, route: Route) -> tuple[Array, Array | None]:
    """Outcomes with shape (replicates, groups) and, if the route asks, effects on the real line.

    Those have shape (replicates, 2, groups): the observed groups', then the replicated groups'.
    """
    if not route.tabulated:
        points, route = jax.tree.map(lambda leaf: leaf.repeat(route.repeats, axis=0), points), route._replace(repeats=1)
    # The groups of one replicate share one location, so what `root` leaves open is drawn here.
    noise = random.normal(random.derive(key, 0), jnp.shape(points.location))
    points = jax.vmap(lambda point, z: Point(point.location + jnp.dot(point.root, z), point.spread))(points, noise)
    tiles, rest = divmod(len(model), _TILE)
    if rest or tiles <= 4:
        return _draw_groups(key, model, points, same, route)

    def draw_tile(item: tuple[Array, dict[str, Array]]) -> tuple[Array, Array | None]:
        return _draw_groups(random.derive(key, item[0]), model.replace(**item[1]), points, same, route)

    columns = {name: values.reshape(tiles, _TILE, *values.shape[1:]) for name, values in model.data.items()}
    drawn = chunked_map(draw_tile, (3 + jnp.arange(tiles), columns), 4 * _TILE * len(points.spread) * route.repeats)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1), drawn)


def _draw_groups(key: jax.Array, model: Model, points: Point, same: Array, route: Route) -> tuple[Array, Array | None]:
    def effect(point: Point, same: Array) -> Any:
        point = Point(point.location, point.spread)  # with a root that is 0 at trace time
        return choose(jnp.broadcast_to(same, len(model)), model.conditional(point), model.population(point))

    if route.with_effects:
        both = jax.vmap(jax.vmap(effect, (None, 0)), (0, None))(points, jnp.array([True, False]))
        own, new = jnp.unstack(both.sample(random.derive(key, 1)), axis=1)
        x = jnp.where(same, own, new)
        return model.sampling(x).sample(random.derive(key, 2)), jnp.stack([own, x], axis=1)
    effects = jax.vmap(effect, (0, None))(points, same)
    predictive = jax.vmap(model.predictive)(effects)
    if isinstance(predictive, BetaBinomialCounts):
        if route.tabulated:
            return predictive.sample_each(random.derive(key, 1), route.repeats).reshape(-1, len(model)), None
    elif predictive is not None:
        return predictive.sample(random.derive(key, 1)), None
    x = effects.sample(random.derive(key, 1))
    return model.sampling(x).sample(random.derive(key, 2)), None
