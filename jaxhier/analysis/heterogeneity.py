"""I²: the share of a typical group's variance that is real variation between groups."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.analysis.evaluation import effective_draws, evaluate, require_posterior
from jaxhier.errors import InputError
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, select
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import precise
from jaxhier.summaries.summary import LEVELS, check_levels, column_names

_DRAWS = 200_000


def typical_precision(model: Model) -> float:
    """That of a typical group, as Higgins and Thompson (2002) define it.

    It is Σ w_j (1 − h_j) / (J − p), for precisions w and the leverages h of p coefficients.
    """
    groups = model.take(model.informative, labelled=False)
    if not len(groups):
        raise InputError(f"No group has {model.columns[1]} above 0, so none is typical.")
    precision = groups.precisions()
    spare, free = len(groups) - max(len(model.coefficient_names), 1), 1 - groups.leverages(precision)
    return float(precision @ np.where(free > 1e-14, free, 0) / spare if spare > 0 else precision.mean())


@precise
def heterogeneity(posterior: Posterior, quantiles: Sequence[float] = LEVELS, seed: int = 0) -> pd.DataFrame:
    """The posterior of I² = between / (between + within), from 0 to 1, in one row named "I2".

    For normal effects it is τ² / (τ² + s²), with s a typical standard error. `mc_error` bounds the standard
    error of the probability below a quantile, and is 0 where they are exact.
    """
    model, levels = require_posterior(posterior), check_levels(quantiles)
    limits.require_seed(seed)
    ratios = typical_precision(model) / model.precisions()
    nearest = np.abs(np.log(ratios)).argmin()
    group = model.take([nearest], labelled=False), ratios[nearest]
    points, weight = posterior.nodes()
    shares = evaluate(_share, points, *group)
    mean = weight @ shares

    def at(spreads: np.ndarray) -> np.ndarray:
        fixed = select(points, np.full(len(spreads), weight.argmax()))
        return evaluate(_share, fixed._replace(spread=spreads), *group)

    if isinstance(posterior, GridPosterior) and np.allclose(at(points.spread), shares, 0, 1e-9):
        values, error = at(posterior.spread_quantiles(1 - levels if model.pools_upward else levels)), 0.0
    else:
        values = np.quantile(evaluate(_share, posterior.draw_points(_DRAWS, seed), *group), levels)
        error = 0.5 / effective_draws(posterior, _DRAWS) ** 0.5
    row = [mean, np.sqrt(weight @ (shares - mean) ** 2), *values, error]
    return pd.DataFrame([row], ["I2"], [*column_names(levels), "mc_error"])


def _share(point: Point, group: Model, ratio: Array) -> Array:
    """The `own_share` of a group with `ratio` times this one's precision. Its odds are proportional to that."""
    share = jnp.ravel(group.own_share(Point(point.location, point.spread)))[0]
    return ratio * share / (ratio * share + (1 - share))
