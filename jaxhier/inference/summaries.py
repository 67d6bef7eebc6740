"""Every reported quantity's mean, sd and quantiles, for the data sets of a grid."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.inference import marginals
from jaxhier.inference.cases import GROUP, Cases, leading_kinds
from jaxhier.inference.grid import Grid
from jaxhier.models.contract import Hyper, Model

LEVELS = (0.025, 0.5, 0.975)
WORST_QUANTILE_ERROR = 5e-4


class Summary(NamedTuple):
    """Rows of hyperparameters, a new group and every group; columns of mean, sd and quantiles."""

    values: np.ndarray
    error: float = 0.0  # of the quantiles, in posterior sd


def check_levels(levels: Any) -> np.ndarray:
    array = np.atleast_1d(np.asarray(levels, float))
    if array.ndim != 1 or not len(array) or not np.minimum(array, 1 - array).min() >= limits.SMALLEST_TAIL * 0.999:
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
    sizes = np.array([len(model) * groups for model in models])
    joined = models[0] if groups else models[0].take(slice(0))
    if len(models) > 1 and groups:
        joined = joined.replace(
            **{name: np.concatenate([vars(one)[name] for one in models]) for name in joined.columns}
        )
    distinct, index, kept = joined, slice(None), sizes
    if joined.counts and groups:
        distinct, index, times = joined.distinct(np.arange(len(models)).repeat(sizes))
        kept = np.diff(times.cumsum().searchsorted(sizes.cumsum(), "right"), prepend=0)

    stand_ins, kinds = grid.problem.density.model, leading_kinds(grid.hyper)
    offsets, leading, is_group = _layout(len(kinds), kept)

    def merged(first: Any, rest: np.ndarray, places: np.ndarray, others: np.ndarray) -> np.ndarray:
        whole = np.empty((len(others), *rest.shape[1:]), rest.dtype)
        whole[places], whole[others] = first, rest
        return whole

    columns = {name: merged(vars(stand_ins)[name], vars(distinct)[name], leading, is_group) for name in joined.columns}
    kind = merged(kinds, np.full(len(distinct), GROUP, np.int32), leading, is_group)
    values, errors = marginals.describe(grid, Cases(stand_ins, columns, kind, offsets), levels)

    first, spreads = values.T[leading.T, 2:], grid.spread_at(grid.spread_curves().inverse(levels))
    tops = np.empty((len(models), len(grid.hyper) + 1, len(values)))
    tops[..., 0], tops[..., 1] = grid.moments
    tops.swapaxes(0, 1)[..., 2:] = *hyper_values(grid.hyper, spreads, first).values(), first[-1]
    offsets, *places = _layout(tops.shape[1], sizes)
    values = values.T[np.flatnonzero(is_group)[index]]
    table = merged(tops, values, *places)
    return [
        Summary(table[slice(*ends)], error)
        for ends, error in zip(pairwise(offsets.tolist()), errors.tolist(), strict=True)
    ]


def _layout(leading: int, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For data sets end to end, each with leading rows and then groups: their offsets, those rows, the groups' mask."""
    offsets = np.zeros(len(sizes) + 1, int)
    offsets[1:] = (leading + sizes).cumsum()
    rows, is_group = offsets[:-1, None] + np.arange(leading), np.ones(offsets[-1], bool)
    is_group[rows] = False
    return offsets, rows, is_group
