"""How far each group is pooled: on average, and at each value of the spread."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxhier import limits
from jaxhier.analysis.evaluation import finite_numbers, on_grid, padded, require_posterior, stream
from jaxhier.errors import InputError
from jaxhier.inference.devices import precise, select
from jaxhier.inference.exact import GridPosterior
from jaxhier.inference.grid import Grid
from jaxhier.inference.placement import BLOCK
from jaxhier.inference.posterior import Posterior
from jaxhier.inference.rows import Row
from jaxhier.models.contract import Collapsible, Model, Point


def raw_estimates(model: Model) -> np.ndarray:
    return np.where(model.informative, model.estimate(model.y), np.nan)


@precise
def shrinkage(posterior: Posterior) -> pd.DataFrame:
    """For each group: its `raw` estimate, its posterior `mean`, its `shrinkage` and its `weight`.

    Given the hyperparameters, E(θ_j) = B_j · population mean + (1 − B_j) · raw_j, and the shrinkage is the
    posterior mean of B_j. The weight is the posterior mean of the group's share in the inverse-variance
    estimate of the population mean. A normal prior on μ takes a share too, and the weights then sum to less
    than 1.
    """
    model = require_posterior(posterior)
    distinct, index, times = model.distinct()
    groups = padded(distinct)
    times = np.pad(times, (0, len(groups) - len(times)))
    coarse = type(posterior) is GridPosterior and GridPosterior(model, posterior.grid.for_groups(len(distinct)))
    points, weight = (coarse or posterior).nodes()
    points, weight = select((points, weight), weight > 1e-12 * weight.max())
    total = np.zeros((2, len(groups)))
    for rows, values in stream(_pooling, points, groups, times, groups=len(groups), title="Shrinkage"):
        total += np.tensordot(weight[rows], values, axes=1)
    own, share = total[:, : len(distinct)][:, index] / weight.sum()
    return pd.DataFrame(
        {
            "raw": raw_estimates(model),
            "mean": posterior.table()[-len(model) :, 0],
            "shrinkage": np.clip(1 - own, 0, 1),
            "weight": share,
        },
        pd.Index(model.group_labels(), name="group"),
    )


def _pooling(point: Point, model: Model, times: Array) -> Array:
    own = model.own_share(Point(point.location, point.spread))
    if not (isinstance(model, Collapsible) and model.collapsible):
        # A raw estimate has the population's variance over `own`.
        return jnp.stack([own, own / jnp.maximum(times @ own, 1e-300)])

    def estimate(y: Array) -> Array:
        return model.coefficients(model.replace(y=y).collapse(point.spread, times)[1]).mean[0]

    # The estimate is linear in y, so its gradient holds the weights, with any prior and any covariates.
    return jnp.stack([own, jax.grad(estimate)(model.y) / jnp.maximum(times, 1)])


@precise
def conditional_means(posterior: Posterior, spreads: Any) -> np.ndarray:
    """E(θ_j | spread, y), with shape (len(spreads), groups). NaN where the prior rules the spread out.

    `spreads` are values of the model's second coordinate, such as log τ.
    """
    model, spreads = require_posterior(posterior), _spreads(spreads)
    limits.require("values in memory", len(spreads) * len(model))
    rows = _rows(on_grid(posterior, "conditional_means").grid, spreads)
    used = (rows.share > 1e-14) & np.isfinite(rows.log_mass)[:, None]
    owner, share = np.nonzero(used)[0], rows.share[used]
    points = Point(rows.location[used], spreads[owner], rows.root[used])
    distinct, index, _ = model.distinct()
    groups, means = padded(distinct), np.zeros((len(spreads), len(distinct)))
    for run, values in stream(_conditional_mean, points, groups, groups=len(groups)):
        np.add.at(means, owner[run], share[run, None] * values[:, : len(distinct)])
    means[~used.any(axis=1)] = np.nan
    return means[:, index]


def _conditional_mean(point: Point, model: Model) -> Array:
    return model.conditional(point).mean


@precise
def spread_density(posterior: Posterior, spreads: Any) -> np.ndarray:
    """The marginal posterior density of the model's second coordinate, such as log τ, at these values."""
    require_posterior(posterior)
    grid = on_grid(posterior, "spread_density").grid
    return np.exp(_rows(grid, _spreads(spreads)).log_mass - grid.log_evidence[0])


def _spreads(spreads: Any) -> np.ndarray:
    spreads = finite_numbers("spreads", spreads)
    limits.require("grid points on one axis", len(spreads))
    if np.abs(spreads).max() > 300:
        raise InputError("spreads are logarithms, such as log tau, and must lie within ±300.")
    return spreads


def _rows(grid: Grid, spreads: np.ndarray) -> Row:
    # Without bounds, a row's coordinate is its spread.
    problem = grid.problem._replace(bounds=np.array([[0.0, np.inf]]))
    rows = problem.rows(np.pad(spreads, (0, -len(spreads) % BLOCK), "edge")[None], grid.shape[1])
    return select(rows, (0, slice(len(spreads))))
