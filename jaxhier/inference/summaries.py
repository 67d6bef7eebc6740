"""Every reported quantity's mean, sd and quantiles, for the data sets of a grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxhier.errors import InputError
from jaxhier.inference import marginals
from jaxhier.inference.grid import Grid
from jaxhier.models.contract import Model

LEVELS = (0.025, 0.5, 0.975)
WORST_QUANTILE_ERROR = 5e-4
_SMALLEST_TAIL = 1e-6


class Summary(NamedTuple):
    """Rows of hyperparameters, a new group and every group; columns of mean, sd and quantiles."""

    values: np.ndarray
    error: float = 0.0  # of the quantiles, in posterior sd


def check_levels(levels: Any) -> np.ndarray:
    array = np.atleast_1d(np.asarray(levels, float))
    if array.ndim != 1 or not len(array) or not np.all(np.minimum(array, 1 - array) >= _SMALLEST_TAIL * 0.999):
        raise InputError(f"Quantiles must be probabilities from 0.000001 to 0.999999, such as 0.025; got {levels}.")
    return array


def column_names(levels: Sequence[float]) -> list[str]:
    return ["mean", "sd", *(f"q{100 * level:.10g}" for level in levels)]


def summarise(grid: Grid, models: Sequence[Model], levels: np.ndarray, groups: bool = True) -> list[Summary]:
    """The summary of each of the grid's data sets, whose models these are."""
    located = sorted({hyper.coefficient for hyper in grid.hyper.values() if hyper.axis == "location"})
    leading, sets = len(located) + 1, np.arange(len(models))
    kinds, stand_ins = np.array([*located, marginals.NEW_GROUP]), np.zeros(leading, int)
    distinct = [(model if groups else model.take(slice(0))).distinct()[:2] for model in models]
    cases = marginals.Cases.of(
        [
            [(model.new_group().take(stand_ins, labelled=False), kinds), (unique, marginals.GROUP)]
            for model, (unique, _) in zip(models, distinct, strict=True)
        ]
    )
    starts = cases.offsets[:-1]
    values = np.empty((2 + len(levels), len(cases.kind)))
    marginals.weighted_moments(cases, sets, grid.points, grid.weight[..., None] * grid.rows.share, values[:2])
    values[:2, starts + leading - 1] = [moment[:, -1] for moment in grid.moments]
    errors = marginals.quantiles(grid, cases, sets, levels, values[:2], values[2:])

    spreads = grid.spread_at(grid.spread_curves().inverse(levels))
    hyper = np.empty((len(models), len(grid.hyper), len(values)))
    hyper[..., :2] = np.stack(grid.moments, axis=-1)[:, :-1]
    for row, (axis, transform, coefficient) in enumerate(grid.hyper.values()):
        hyper[:, row, 2:] = transform(spreads if axis == "spread" else values[2:, starts + located.index(coefficient)].T)

    summaries = []
    for index, (start, end) in enumerate(zip(starts + leading, cases.offsets[1:], strict=True)):
        parts = hyper[index], values.T[start - 1 : start], values.T[start:end][distinct[index][1]]
        summaries.append(Summary(np.concatenate(parts), float(errors[index])))
    return summaries
