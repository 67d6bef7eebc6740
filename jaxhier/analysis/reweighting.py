"""The posterior without each group in turn, by reweighting the nodes of the posterior with all of them.

With weights w and l = log p(y_j | node, other groups), the weights without group j are proportional to
w e⁻ˡ, and their sum is 1 / p(y_j | other groups).
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.analysis.replication import padded
from jaxhier.inference.devices import map_items, select
from jaxhier.inference.grid import Grid
from jaxhier.inference.placement import BLOCK
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.curves import aliasing
from jaxhier.numerics.importance import pareto_smooth
from jaxhier.progress import track

_NODES_IN_AN_ITEM = 128


class Scores(NamedTuple):
    """For each group, what holds without it."""

    elpd: np.ndarray
    location: np.ndarray  # the posterior mean of the first coefficient
    spread: np.ndarray  # and of the spread
    error: np.ndarray  # of elpd on a grid; k̂ for draws


def reweight_grid(model: Model, grid: Grid) -> Scores:
    """Scores from one data set's grid. The error is large, or NaN, where the grid does not serve."""
    log_weight = (grid.log_mass[..., None] - grid.log_evidence[0] + np.log(grid.rows.share))[0]
    points = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), grid.points)
    parts = []
    for log_density, location in _held_out(model, points):
        log_ratios = np.where(log_weight.ravel() > -np.inf, log_weight.ravel() - log_density, -np.inf)
        top = log_ratios.max(axis=1)
        weight = np.exp(log_ratios - top[:, None])
        total = weight.sum(axis=1)
        weight /= total[:, None]
        error = _quadrature_error(weight.reshape(-1, *grid.shape))
        parts.append((-top - np.log(total), _mean(weight, location), weight @ points.spread, error))
    scores = Scores(*map(np.concatenate, zip(*parts, strict=True)))
    return scores._replace(error=scores.error + np.exp(_log_mass_beyond(model, grid) + scores.elpd))


def reweight_draws(model: Model, points: Point) -> Scores:
    """Scores from equally weighted draws, by Pareto-smoothed importance sampling."""
    parts = []
    for log_density, location in _held_out(model, points):
        log_weight, k_hat = pareto_smooth(-log_density.T)
        terms, weight = log_weight.T + log_density, np.exp(log_weight.T)
        top = terms.max(axis=1)
        elpd = top + np.log(np.exp(terms - top[:, None]).sum(axis=1))
        k_hat = np.where(np.ptp(log_density, axis=1) < 1e-9, 0.0, k_hat)  # equal ratios have no tail to fit
        parts.append((elpd, _mean(weight, location), weight @ points.spread, k_hat))
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def _mean(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    origin = np.take_along_axis(values, weight.argmax(axis=1)[:, None], axis=1)
    return origin[:, 0] + np.einsum("gn,gn->g", weight, values - origin)


def _quadrature_error(weight: np.ndarray) -> np.ndarray:
    """For weights of shape (groups, rows, nodes): the mass at the edges, and the error of the spacing."""
    rows = weight.sum(axis=2)
    # Halving the trapezoid rule's step at least squares its error.
    error = rows[:, 0] + rows[:, -1] + aliasing(rows, 2) ** 2
    if weight.shape[2] > 1:
        error += (weight[..., 0] + weight[..., -1]).sum(axis=1) + aliasing(weight[:, :, None], 2).sum(
            axis=(1, 2)
        ) ** 2
    return error


def _log_mass_beyond(model: Model, grid: Grid) -> np.ndarray:
    """Roughly, the log of the most weight w e⁻ˡ in a unit of spread outside the grid.

    A group can hide a second mode, which lies beyond a trough and so leaves no mass at the grid's edge.
    """
    coordinate = np.linspace(*grid.problem.span[0], BLOCK)
    first, last = grid.frame.at(grid.positions[[0, -1]])[0][0]
    outside = (coordinate < first) | (coordinate > last)
    if not outside.any():
        return np.full(len(model), -np.inf)
    rows = select(grid.problem.rows(coordinate[None], grid.shape[1]), (0, outside))
    peak = np.arange(outside.sum()), rows.share.argmax(axis=1)
    spread = grid.problem.spread(coordinate[None])[0][0, outside]
    points = Point(rows.location[peak], spread, rows.root[peak])
    log_weight = rows.log_mass - grid.log_evidence[0]
    return np.concatenate(
        [
            np.fmax.reduce(log_weight - log_density, axis=1, initial=-np.inf)
            for log_density, _ in _held_out(model, points)
        ]
    )


def _held_out(model: Model, points: Point) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`Model.held_out` for runs of groups, with shape (groups, points)."""
    count, width = len(points.spread), 16 if len(model) <= 64 else 128

    def fetch(items: np.ndarray) -> Point:
        return select(
            points, np.minimum(items[:, None] * _NODES_IN_AN_ITEM + np.arange(_NODES_IN_AN_ITEM), count - 1)
        )

    for start in track(range(0, len(model), width), "Leave-one-out"):
        groups = padded(model, slice(start, start + width), width)
        tiles = map_items(
            _tile, fetch, -(-count // _NODES_IN_AN_ITEM), groups, chunk=1, cost=width * _NODES_IN_AN_ITEM
        )
        log_density, location = (np.hstack(part)[: len(model) - start, :count] for part in tiles)
        yield log_density, location


def _tile(points: Point, model: Model) -> list[Array]:
    return jax.vmap(lambda point: jnp.broadcast_arrays(*model.held_out(point)), out_axes=1)(points)
