"""Every reported quantity's mean, sd and quantiles, for the data sets of a grid."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxhier.errors import InputError
from jaxhier.inference import marginals
from jaxhier.inference.cases import GROUP, Cases, Request, leading_cases
from jaxhier.inference.grid import Grid
from jaxhier.models.contract import Hyper, Model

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


def column_names(levels: Any) -> list[str]:
    return ["mean", "sd", *(f"q{100 * level:.10g}" for level in levels)]


def hyper_values(hyper: Mapping[str, Hyper], spread: np.ndarray, coefficients: np.ndarray) -> dict[str, np.ndarray]:
    """Draws, or quantiles, of each hyperparameter from those of the spread and (first axis) the coefficients."""
    return {
        name: transform(spread if axis == "spread" else coefficients[coefficient])
        for name, (axis, transform, coefficient) in hyper.items()
    }


def summarise(grid: Grid, models: Sequence[Model], levels: np.ndarray, groups: bool = True) -> list[Summary]:
    """The summary of each of the grid's data sets, whose models these are."""
    distinct = [(model if groups else model.take(slice(0))).distinct()[:2] for model in models]
    requests: list[Request] = [
        [leading_cases(model), (unique, GROUP)] for model, (unique, _) in zip(models, distinct, strict=True)
    ]
    cases, leading = Cases.of(requests), len(requests[0][0][1])
    values, errors = marginals.describe(grid, cases, levels)

    first = values.T[cases.offsets[:-1] + np.arange(leading)[:, None], 2:]
    spreads = grid.spread_at(grid.spread_curves().inverse(levels))
    quantiles = np.stack([*hyper_values(grid.hyper, spreads, first).values(), first[-1]], axis=1)
    tops = np.concatenate([np.stack(grid.moments, axis=-1), quantiles], axis=-1)
    parts = zip(tops, cases.offsets[:-1] + leading, cases.offsets[1:], distinct, errors.tolist(), strict=True)
    return [
        Summary(np.concatenate([top, values.T[start:end][index]]), error)
        for top, start, end, (_, index), error in parts
    ]
