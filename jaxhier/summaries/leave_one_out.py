"""The posterior without each group in turn, by reweighting the nodes of the posterior with all of them.

With weights w and l = log p(y_j | node, other groups), the weights without group j are proportional to
w e⁻ˡ, and their sum is 1 / p(y_j | other groups).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array
from jaxhier.numerics.curves import aliasing
from jaxhier.numerics.loops import chunked_map
from jaxhier.solvers.solution import Solution


class Scores(NamedTuple):
    """For each group, what holds without it."""

    elpd: Array
    location: Array  # the posterior mean of the first coefficient
    spread: Array  # and of the spread
    error: Array  # of elpd on a grid, and large or NaN where the grid does not serve; k̂ for draws


def held_out(groups: Model, points: Point) -> list[Array]:
    """`Model.held_out` at points along one axis, each with shape (points, groups)."""
    found = chunked_map(lambda point: jnp.broadcast_arrays(*groups.held_out(point)), points, len(groups))
    return jax.lax.optimization_barrier(found)  # fused with what follows, the densities would not be vectorised


def reweight(groups: Model, solution: Solution, lookouts: Point, log_lookout: Array) -> Scores:
    """The scores of some of the solution's groups.

    A group can hide a second mode, which lies past a trough and so leaves no mass at the grid's edge. `lookouts`
    are points on the posterior's ridge beyond the grid, and `log_lookout` the log of the spread's density there.
    """
    nodes, before = solution.nodes()
    points = jax.tree.map(lambda near, far: jnp.concatenate([near.reshape(-1, *far.shape[1:]), far]), nodes, lookouts)
    log_density, location = held_out(groups, points)
    log_weights = jnp.append(jnp.log(before), log_lookout)[:, None]
    log_terms, size = jnp.where(log_weights > -jnp.inf, log_weights - log_density, -jnp.inf), before.size
    top = log_terms[:size].max(axis=0)
    terms = jax.lax.optimization_barrier(jnp.exp(log_terms - top))
    total = jnp.ones(size) @ terms[:size]
    after, origin = terms[:size] / total, location[before.argmax()]
    error = (
        _quadrature_error(after.T.reshape(-1, *before.shape), before) + jnp.fmax(terms[size:], 0).max(axis=0) / total
    )
    centre = origin + jnp.sum(after * (location[:size] - origin), axis=0)
    return Scores(-top - jnp.log(total), centre, nodes.spread.ravel() @ after, error)


def _quadrature_error(after: Array, before: Array) -> Array:
    """For weights of shape (groups, rows, nodes): the mass past the edges, and the error of the spacing."""

    def along(after: Array, before: Array) -> Array:
        # Halving the trapezoid rule's step about squares its error. What it had `before` cancels in an elpd.
        change, last = aliasing(after - before, 2).sum(axis=-1), after[..., -1]
        # The last node is a step short of its end, so its fall is continued.
        beyond = after[..., 0] + jnp.fmin(last, last**2 / jnp.maximum(after[..., -2] - last, 0))
        return beyond.sum(axis=-1) + change * (change + 4 * aliasing(before, 2).sum())

    error = along(after.sum(axis=2)[:, None], before.sum(axis=1))
    return error + along(after, before) if after.shape[2] > 1 else error
