"""Each group's leave-one-out scores from the posterior with all of them: on its grid, or on its draws."""

import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.importance import pareto_smooth
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.progress import track
from jaxhier.runtime.devices import call, in_blocks, map_items
from jaxhier.runtime.padding import padded
from jaxhier.solvers.placement import bends
from jaxhier.solvers.solution import Solution
from jaxhier.summaries.leave_one_out import Scores, held_out, reweight

TOLERANCE = 1e-7  # a group whose reweighted elpd may err by more is refitted


def reweight_grid(groups: Model, exact: GridPosterior) -> Scores:
    lookouts, coarse = _lookouts(exact), exact.coarsened(len(groups))
    scores = _in_tiles(groups, coarse, *lookouts)
    if coarse is not exact.solution and (doubtful := ~(scores.error <= TOLERANCE)).any():
        for column, better in zip(scores, _in_tiles(groups.take(doubtful), exact.solution, *lookouts), strict=True):
            column[doubtful] = better
    return scores


def _in_tiles(groups: Model, solution: Solution, lookouts: Point, log_lookout: np.ndarray) -> Scores:
    count, width = len(groups), 16 if len(groups) <= 64 or solution.rows.share.size > 512 else 128
    tiles = -(-count // width)
    fetch = lambda items: select(groups.data, in_blocks(items, width, count))  # noqa: E731
    shared = padded(groups, slice(1)), solution.replace(model=None), lookouts, log_lookout
    chunk, cost = 1 if tiles <= 64 else 32, max(width * solution.rows.share.size, 2**15)
    found = map_items(_tile, fetch, tiles, *shared, chunk=chunk, cost=cost, title="Leave-one-out")
    return Scores(*(column.flatten()[:count] for column in found))


def _tile(data: dict[str, Array], template: Model, solution: Solution, lookouts: Point, log_lookout: Array) -> Scores:
    return reweight(template.replace(**data), solution, lookouts, log_lookout)


def _lookouts(exact: GridPosterior) -> tuple[Point, np.ndarray]:
    """Points on the posterior's ridge wherever it can bend, and the log of its density at those beyond the grid."""
    solution = exact.solution
    spreads = solution.model.spread_prior.from_line(np.linspace(*bends(solution.model), 32))[0]
    rows, outside = exact.rows_at(spreads), (spreads < solution.spreads[0]) | (spreads > solution.spreads[-1])
    location, root = select((rows.location, rows.root), (np.arange(len(spreads)), rows.share.argmax(axis=1)))
    return Point(location, spreads, root), np.where(outside, rows.log_mass - solution.log_evidence, -np.inf)


def reweight_draws(groups: Model, points: Point) -> Scores:
    """Scores from equally weighted draws, by Pareto-smoothed importance sampling."""
    from scipy.special import logsumexp

    parts, width = [], 128 if len(groups) > 64 and len(points.spread) <= 2**15 else 16
    for start in track(range(0, len(groups), width), "Leave-one-out"):
        found = call(held_out, padded(groups, slice(start, start + width), width), points)
        log_density, location = select(found, np.s_[:, : len(groups) - start])
        log_weight, k_hat = pareto_smooth(-log_density)
        k_hat = np.where(np.ptp(log_density, axis=0) < 1e-9, 0.0, k_hat)  # equal ratios have no tail to fit
        elpd, weight = logsumexp(log_weight + log_density, axis=0), np.exp(log_weight)
        parts.append((elpd, np.sum(weight * location, axis=0), points.spread @ weight, k_hat))
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def coordinate_moments(points: Point, weights: np.ndarray) -> tuple[Normal, Normal]:
    """The mean and sd of the first coefficient, and of the spread, on nodes along one axis."""

    def moments(values: np.ndarray, variances: np.ndarray) -> Normal:
        mean = values[weights.argmax()] + weights @ (values - values[weights.argmax()])
        return Normal(mean, np.sqrt(weights @ (variances + (values - mean) ** 2)))

    first_root = points.root.reshape(len(weights), -1)[:, : np.size(points.location[0])]
    location = moments(points.location.reshape(len(weights), -1)[:, 0], np.sum(first_root**2, axis=1))
    return location, moments(points.spread, np.zeros(len(weights)))
