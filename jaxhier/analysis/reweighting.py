"""The posterior without each group in turn, by reweighting the nodes of the posterior with all of them.

With weights w and l = log p(y_j | node, other groups), the weights without group j are proportional to
w e⁻ˡ, and their sum is 1 / p(y_j | other groups).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.analysis.evaluation import padded
from jaxhier.inference.devices import in_blocks, map_items, select
from jaxhier.inference.grid import Grid
from jaxhier.inference.placement import BLOCK
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.curves import aliasing
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.importance import pareto_smooth
from jaxhier.numerics.loops import breadth
from jaxhier.progress import track

TOLERANCE = 1e-7  # a group whose reweighted elpd may err by more is refitted
_TILE = 128  # points in one item of work


class Scores(NamedTuple):
    """For each group, what holds without it."""

    elpd: np.ndarray
    location: np.ndarray  # the posterior mean of the first coefficient
    spread: np.ndarray  # and of the spread
    error: np.ndarray  # of elpd on a grid; k̂ for draws


def reweight_grid(model: Model, grid: Grid) -> Scores:
    """Scores from one data set's grid. The error is large, or NaN, where the grid does not serve."""
    scores = _reweight(model, coarse := grid.for_groups(len(model)))
    if coarse is not grid and (doubtful := ~(scores.error <= TOLERANCE)).any():
        for column, better in zip(scores, _reweight(model.take(doubtful), grid), strict=True):
            column[doubtful] = better
    return scores


def _reweight(model: Model, grid: Grid) -> Scores:
    log_weight = (grid.log_mass[..., None] + np.log(grid.rows.share) - grid.log_evidence[0]).ravel()
    nodes = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), grid.points)
    lookouts, log_far_weight = _lookouts(grid)
    points = jax.tree.map(lambda *leaves: np.concatenate(leaves), nodes, lookouts)
    parts = []
    for log_density, location in _held_out(model, points):
        near, far = np.hsplit(log_density, [len(log_weight)])
        log_total, weight = _normalise(np.where(log_weight > -np.inf, log_weight - near, -np.inf))
        error = _quadrature_error(weight.reshape(-1, *grid.shape), np.exp(log_weight).reshape(grid.shape))
        error += np.exp(np.fmax.reduce(log_far_weight - far, axis=1, initial=-np.inf) - log_total)
        parts.append((-log_total, _mean(weight, location[:, : len(log_weight)]), weight @ nodes.spread, error))
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def reweight_draws(model: Model, points: Point) -> Scores:
    """Scores from equally weighted draws, by Pareto-smoothed importance sampling."""
    parts = []
    for log_density, location in _held_out(model, points):
        log_weight, k_hat = pareto_smooth(-log_density.T)
        elpd, weight = _normalise(log_weight.T + log_density)[0], np.exp(log_weight.T)
        k_hat = np.where(np.ptp(log_density, axis=1) < 1e-9, 0.0, k_hat)  # equal ratios have no tail to fit
        parts.append((elpd, _mean(weight, location), weight @ points.spread, k_hat))
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def grid_moments(grid: Grid) -> tuple[Normal, Normal]:
    """Each data set's posterior mean and sd of the first coefficient, and of the spread."""
    weight = (grid.weight[..., None] * grid.rows.share).reshape(len(grid.weight), -1)

    def moments(means: np.ndarray, sds: np.ndarray) -> Normal:
        means, sds = (np.where(weight > 0, values.reshape(weight.shape), 0) for values in (means, sds))
        mean = _mean(weight, means)
        return Normal(mean, np.sqrt(np.vecdot(weight, sds**2 + (means - mean[:, None]) ** 2)))

    mean, sd = moments(*select(grid.rows.coefficients, (..., 0)))
    reported = [hyper.axis for hyper in grid.hyper.values()].index("location")
    location = Normal(mean, np.where(grid.problem.orders[:, reported] == 2, sd, np.nan))
    return location, moments(grid.points.spread, np.zeros_like(weight))


def draw_moments(model: Model, points: Point) -> tuple[Normal, Normal]:
    """`grid_moments` for equally weighted draws."""
    location = next(_held_out(model.new_group(), points))[1]
    return Normal(location.mean(), location.std()), Normal(points.spread.mean(), points.spread.std())


def _normalise(log_terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each row's sum, and each term's share of it."""
    top = log_terms.max(axis=1, keepdims=True)
    terms = np.exp(log_terms - top)
    total = terms.sum(axis=1, keepdims=True)
    return (top + np.log(total))[:, 0], terms / total


def _mean(weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    origin = np.take_along_axis(values, weight.argmax(axis=1)[:, None], axis=1)
    return origin[:, 0] + np.vecdot(weight, values - origin)


def _quadrature_error(weight: np.ndarray, before: np.ndarray) -> np.ndarray:
    """For weights of shape (groups, rows, nodes): the mass past the edges, and the error of the spacing."""

    def along(weight: np.ndarray, before: np.ndarray) -> np.ndarray:
        # Halving the trapezoid rule's step about squares its error. What it had `before` cancels in an elpd.
        change = aliasing(weight - before, 2).sum(axis=-1)
        return _beyond(weight).sum(axis=-1) + change * (change + 4 * aliasing(before, 2).sum())

    error = along(weight.sum(axis=2)[:, None], before.sum(axis=1))
    return error + along(weight, before) if weight.shape[2] > 1 else error


def _beyond(mass: np.ndarray) -> np.ndarray:
    """The mass past both ends of the last axis. The last node is a step short of its end, so its fall is continued."""
    last = mass[..., -1]
    return mass[..., 0] + np.fmin(last, last**2 / np.maximum(mass[..., -2] - last, 0))


def _lookouts(grid: Grid) -> tuple[Point, np.ndarray]:
    """Points on the ridge of the posterior beyond the grid, and the log of its density in the spread there.

    A group can hide a second mode, which lies past a trough and so leaves no mass at the grid's edge.
    """
    coordinate = np.linspace(grid.problem.span[:, 0], grid.problem.span[:, 1], BLOCK, axis=1)
    first, last = grid.frame.at(grid.positions[[0, -1]])[0][0]
    outside = np.nonzero((coordinate < first) | (coordinate > last))
    rows = grid.problem.rows(coordinate, grid.shape[1])
    peak = *outside, rows.share[outside].argmax(axis=1)
    points = Point(rows.location[peak], grid.problem.spread(coordinate)[0][outside], rows.root[peak])
    return points, rows.log_mass[outside] - grid.log_evidence[0]


def _held_out(model: Model, points: Point) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`Model.held_out` for runs of groups, with shape (groups, points)."""
    count = len(points.spread)
    width = 128 * breadth(16) if len(model) > 64 and count <= 2**15 else 16
    chunk = 9 if count > 8 * _TILE else 1  # 32² nodes and the lookouts fill nine tiles
    fetch = lambda items: select(points, in_blocks(items, _TILE, count))  # noqa: E731
    for start in track(range(0, len(model), width), "Leave-one-out"):
        groups = padded(model, slice(start, start + width), width)
        parts = map_items(_tile, fetch, -(-count // _TILE), groups, chunk=chunk, cost=width * _TILE)
        log_density, location = (np.hstack(part)[: len(model) - start, :count] for part in parts)
        yield log_density, location


def _tile(points: Point, model: Model) -> Sequence[Array]:
    # Fused with the transpose, the densities would not be vectorised.
    found = jax.lax.optimization_barrier(jax.vmap(lambda point: jnp.broadcast_arrays(*model.held_out(point)))(points))
    return [part.T for part in found]
