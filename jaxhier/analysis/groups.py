"""How far each group is pooled: on average, and at each value of the spread."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.analysis.evaluation import finite_numbers, on_grid, require_posterior, stream
from jaxhier.errors import InputError
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, select
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import precise
from jaxhier.runtime.padding import padded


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
    distinct, index = model.distinct()
    groups, (points, weight) = padded(distinct), posterior.nodes_for(len(distinct))
    points, weight = select((points, weight), weight > 1e-12 * weight.max())
    total = np.zeros((2, len(groups)))
    for rows, values in stream(_pooling, points, groups, groups=len(groups), title="Shrinkage"):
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


def _pooling(point: Point, model: Model) -> Array:
    own = model.own_share(Point(point.location, point.spread))
    if not model.collapsible:
        # A raw estimate has the population's variance over `own`.
        return jnp.stack([own, own / jnp.maximum(model.weights @ own, 1e-300)])

    def estimate(y: Array) -> Array:
        return jnp.ravel(model.replace(y=y).collapse(point.spread)[1].location)[0]

    # The estimate is linear in y, so its gradient holds the weights, with any prior and any covariates.
    return jnp.stack([own, jax.grad(estimate)(model.y) / jnp.maximum(model.weights, 1)])


@precise
def conditional_means(posterior: Posterior, spreads: Any) -> np.ndarray:
    """E(θ_j | spread, y), with shape (len(spreads), groups). NaN where the prior rules the spread out.

    `spreads` are values of the model's second coordinate, such as log τ.
    """
    model, spreads = require_posterior(posterior), _spreads(spreads)
    limits.require("values in memory", len(spreads) * len(model))
    rows = on_grid(posterior, "conditional_means").rows_at(spreads)
    used = (rows.share > 1e-14) & (rows.log_mass > -np.inf)[:, None]
    owner, share = np.nonzero(used)[0], np.asarray(rows.share)[used]
    points = Point(rows.location[used], spreads[owner], rows.root[used])
    distinct, index = model.distinct()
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
    exact = on_grid(posterior, "spread_density")
    return np.nan_to_num(np.exp(exact.rows_at(_spreads(spreads)).log_mass - exact.solution.log_evidence))


def _spreads(spreads: Any) -> np.ndarray:
    spreads = finite_numbers("spreads", spreads)
    limits.require("grid points on one axis", len(spreads))
    if np.abs(spreads).max() > 300:
        raise InputError("spreads are logarithms, such as log tau, and must lie within ±300.")
    return spreads
