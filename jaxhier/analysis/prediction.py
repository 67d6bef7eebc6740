"""What a new group of a given size will show: its count, or its estimate."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.analysis.evaluation import (
    effective_draws,
    evaluate,
    finite_number,
    finite_numbers,
    new_group_of,
    require_posterior,
    stream,
)
from jaxhier.errors import InputError
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, select
from jaxhier.posteriors.posterior import Posterior, without_missing_moments
from jaxhier.runtime.devices import precise
from jaxhier.summaries.summary import LEVELS, check_levels, column_names

_COUNTS_AT_ONCE, _MOST_COUNTS = 128, 2048


class _Tails(NamedTuple):
    quantiles: Any
    above: float  # P(outcome > threshold)
    draws: float = math.inf


@precise
def new_outcome(
    posterior: Posterior,
    size: Any,
    *,
    threshold: float | None = None,
    quantiles: Sequence[float] = LEVELS,
    draws: int = 400_000,
    seed: int = 0,
) -> pd.DataFrame:
    """The observed y of a new group, with a row for each `size`: its n, standard error or exposure.

    `p_above` is P(y > threshold). Where no exact sum is cheap, quantiles and `p_above` come from `draws`, and
    `mc_error` bounds the standard error of any probability; otherwise it is 0. A moment that does not
    exist is NaN. For a model of your own, the moments come from those draws too.
    """
    model, levels, sizes = require_posterior(posterior), check_levels(quantiles), finite_numbers("size", size)
    whole = model.domains[model.columns[1]] == "count"
    if np.any(sizes <= 0) or sizes.max() > 1e15 or (whole and np.any(sizes % 1)):
        wanted = "whole number" if whole else "number"
        raise InputError(f"size is the new group's {model.columns[1]}: a positive {wanted}, up to 1e15.")
    cut = -1.0 if threshold is None else finite_number("threshold", threshold)
    limits.require("draws", draws, least=1)
    limits.require_seed(seed)

    (points, weight), rows = posterior.nodes(), []
    for each in sizes:
        group, tails = new_group_of(model, each), None
        moments = evaluate(_moments, points, group)
        if moments is not None and model.collapsible and not model.counts:
            tails = _normal_tails(moments[0], moments[1] ** 0.5, weight, levels, cut)
        elif moments is not None and model.counts and each <= 4 * model.size.sum():
            tails = _count_tails(group, points, weight, levels, cut)  # a sharper outcome would fall between the nodes
        if tails is None:
            y = evaluate(_outcome, (np.arange(draws), posterior.draw_points(draws, seed)), group, np.int64(seed))
            tails = _Tails(np.quantile(y, levels, method="inverted_cdf"), np.mean(y > cut), draws)
        if moments is None:
            mean, sd = _sample_moments(y)
        else:
            mean = weight @ moments[0]
            sd = np.sqrt(weight @ (moments[1] + (moments[0] - mean) ** 2))
        error = 0.5 / effective_draws(posterior, tails.draws) ** 0.5
        rows.append([mean, sd, *tails.quantiles, tails.above, error])
    frame = pd.DataFrame(
        without_missing_moments(np.array(rows), posterior.orders[-1]),
        pd.Index(sizes, name=model.columns[1]),
        [*column_names(levels), "p_above", "mc_error"],
    )
    return frame.drop(columns="p_above") if threshold is None else frame


def _moments(point: Point, group: Model) -> tuple[Array, Array] | None:
    """The outcome's mean and variance at a point, if the model states them."""
    return jax.tree.map(lambda moment: jnp.ravel(moment)[0], group.outcome_moments(group.population(point)))


def _sample_moments(y: np.ndarray) -> tuple[float, float]:
    """The mean and sd of draws, or NaN where their tail is too heavy: one of Pareto shape k has moments below 1/k."""
    distance = np.abs(y - np.median(y))
    largest = np.sort(distance)[-math.isqrt(len(y)) - 1 :]
    shape = np.mean(np.log(largest[1:] / largest[0])) if largest[0] > 0 else 0.0  # Hill's estimator
    return y.mean() if shape < 1 else math.nan, y.std() if shape < 0.5 else math.nan


def _normal_tails(
    means: np.ndarray, sds: np.ndarray, weight: np.ndarray, levels: np.ndarray, threshold: float
) -> _Tails:
    from scipy.optimize import brentq
    from scipy.special import ndtr

    centre, scale = means[weight.argmax()], sds[weight.argmax()]

    def miss(t: float, level: float) -> float:
        return weight @ ndtr((centre - means + scale * math.sinh(t)) / sds) - level

    roots = np.array([brentq(miss, -400, 400, (level,)) for level in levels])
    return _Tails(centre + scale * np.sinh(roots), weight @ ndtr((means - threshold) / sds))


def _count_tails(
    group: Model, points: Point, weight: np.ndarray, levels: np.ndarray, threshold: float
) -> _Tails | None:
    """Sum the probabilities of 0, 1, 2, … as far as the questions reach, if that is not too far."""
    points, weight = select((points, weight), weight > 1e-13)
    outcomes, masses = group.take(np.zeros(_COUNTS_AT_ONCE, int), labelled=False), []
    for start in range(0, _MOST_COUNTS, _COUNTS_AT_ONCE):
        counts = np.arange(start, start + _COUNTS_AT_ONCE, dtype=float)
        possible = outcomes.replace(y=counts).valid
        runs = stream(_mass, points, outcomes.replace(y=counts * possible), groups=len(counts))
        masses.append(sum(weight[rows] @ values for rows, values in runs) * possible)
        cdf = np.cumsum(masses)
        if cdf[-1] >= levels.max() and (counts[-1] >= threshold or not possible[-1]):
            exceeded = threshold < 0 or group.replace(y=np.floor([threshold + 1])).valid[0]
            above = 1.0 if threshold < 0 else 1 - cdf[int(threshold)] if exceeded else 0.0
            return _Tails(np.searchsorted(cdf, levels), max(above, 0.0))
    return None


def _mass(point: Point, outcomes: Model) -> Array:
    return jnp.exp(outcomes.log_marginal(point))


def simulate_groups(key: jax.Array, point: Point, model: Model) -> tuple[Array, Array]:
    """Each group's θ on the real line, drawn from the population, and its y."""
    x = model.population(point).sample(random.derive(key, 0), (len(model),))
    return x, model.sampling(x).sample(random.derive(key, 1))


def _outcome(item: tuple[Array, Point], group: Model, seed: Array) -> Array:
    return simulate_groups(random.key_for(seed, item[0]), item[1], group)[1][0]
