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
    distinct, index, kept = _distinct_groups(models, sizes)
    stand_ins, kinds = grid.problem.density.model, leading_kinds(grid.hyper)
    asked = _Layout.of(len(kinds), kept)
    columns = {name: asked.merge(getattr(stand_ins, name), getattr(distinct, name)) for name in distinct.columns}
    kind = asked.merge(kinds, np.full(len(distinct), GROUP, np.int32))
    values, errors = marginals.describe(grid, Cases(stand_ins, columns, kind, asked.offsets), levels)

    leading, spreads = values.T[asked.leading.T, 2:], grid.spread_at(grid.spread_curves().inverse(levels))
    tops = np.empty((len(grid.hyper) + 1, len(models), len(values)))
    tops[..., 0], tops[..., 1] = (moment.T for moment in grid.moments)
    tops[..., 2:] = *hyper_values(grid.hyper, spreads, leading).values(), leading[-1]
    values = values.T[np.flatnonzero(asked.is_group)[index]]
    shown = _Layout.of(len(tops), sizes)
    table, ends = shown.merge(tops.swapaxes(0, 1), values), pairwise(shown.offsets.tolist())
    return [Summary(table[start:stop], error) for (start, stop), error in zip(ends, errors.tolist(), strict=True)]


def _distinct_groups(models: Sequence[Model], sizes: np.ndarray) -> tuple[Model, Any, np.ndarray]:
    """Each data set's distinct groups end to end, the index of every group among them, and how many each set has."""
    first = models[0]
    if not sizes.any():
        return first.take(slice(0)), slice(None), sizes
    if len(models) > 1:
        first = first.replace(**{name: np.concatenate([vars(one)[name] for one in models]) for name in first.columns})
    if not first.counts:
        return first, slice(None), sizes
    distinct, index, times = first.distinct(np.arange(len(models)).repeat(sizes))
    return distinct, index, np.diff(times.cumsum().searchsorted(sizes.cumsum(), "right"), prepend=0)


class _Layout(NamedTuple):
    """Data sets end to end, each with some leading rows and then its groups."""

    offsets: np.ndarray
    leading: np.ndarray  # the indices of those rows, with shape (data sets, rows)
    is_group: np.ndarray

    @classmethod
    def of(cls, leading: int, sizes: np.ndarray) -> "_Layout":
        offsets = np.zeros(len(sizes) + 1, int)
        offsets[1:] = (leading + sizes).cumsum()
        rows, is_group = offsets[:-1, None] + np.arange(leading), np.ones(offsets[-1], bool)
        is_group[rows] = False
        return cls(offsets, rows, is_group)

    def merge(self, leading: np.ndarray, groups: np.ndarray) -> np.ndarray:
        whole = np.empty((len(self.is_group), *groups.shape[1:]), groups.dtype)
        whole[self.leading], whole[self.is_group] = leading, groups
        return whole
