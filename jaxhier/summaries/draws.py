"""Independent draws from a solution: of the hyperparameters, and of the groups given those."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier import limits
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.loops import chunked_map
from jaxhier.solvers.rows import Frame
from jaxhier.solvers.solution import Solution
from jaxhier.summaries.summary import hyper_values, require_solution


def draw(key: jax.Array, solution: Solution, count: int) -> dict[str, Array]:
    """Joint draws of each hyperparameter, and of "theta" with shape (count, groups). NaN unless the status is 0.

    A draw keeps its quantile as the data and the priors move, so the gradient of an average of draws is unbiased.
    """
    require_solution("draw", solution)
    limits.require("draws", count, least=1)
    limits.require("values in memory", count * len(solution.model))
    return _draw(key, solution, count)


@partial(jax.jit, static_argnames="count")
def _draw(key: jax.Array, solution: Solution, count: int) -> dict[str, Array]:
    model, points = solution.model, draw_points(random.derive(key, 0), solution, count)
    named = hyper_values(model.hyper, points.spread, model.coefficients().centres(points.location).T)
    named["theta"] = model.effect.constrain(draw_theta(random.derive(key, 1), model, points))
    return {name: values * solution.trusted for name, values in named.items()}


def draw_theta(key: jax.Array, groups: Model, points: Point) -> Array:
    """Each group's θ on the real line at each of the points, whose `root` is 0: shape (points, groups)."""
    return jax.vmap(lambda location, spread: groups.theta(Point(location, spread)))(*points[:2]).sample(key)


def draw_points(key: jax.Array, solution: Solution, count: int) -> Point:
    """Draws of the hyperparameters. They are continuous, not snapped to the nodes."""
    model, (first, second) = solution.model, random.levels(random.derive(key, 0), (2, count))
    position = solution.spread_curve().inverse(first)
    spread = solution.spread_at(position)
    if solution.rows.frame is not None:
        return Point(_between_rows(solution, solution.rows.frame, position, second), spread, jnp.zeros(count))

    def locate(item: tuple[Array, Array]) -> Array:
        point = model.collapse(item[0])[1]
        return point.location + jnp.dot(point.root, item[1])

    noise = random.normal(random.derive(key, 1), (count, *solution.rows.location.shape[2:]))
    cost = sum(values.size for values in model.data.values())
    return Point(chunked_map(jax.checkpoint(locate), (spread, noise), cost), spread, jnp.zeros(count))


def _between_rows(solution: Solution, frame: Frame, position: Array, level: Array) -> Array:
    """The location's quantile at a spread between rows: the cubic through the four nearest rows' quantiles."""
    index = solution.row_at(position)
    first = jnp.clip(jnp.floor(index).astype(int) - 1, 0, solution.shape[0] - 4)
    rows, t = first + np.arange(4)[:, None], index - first
    quantiles = select(frame, rows).at(solution.location_curves(slice(None)).inverse(level, rows))[0]
    lagrange = [math.prod((t - other) / (row - other) for other in range(4) if other != row) for row in range(4)]
    return jnp.sum(jnp.array(lagrange) * quantiles, axis=0)
