"""Covariates as a design matrix, centred and scaled so that results follow their offsets and units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.data.arrays import is_absent
from jaxhier.data.columns import is_categorical
from jaxhier.data.notation import missing_level, missing_levels
from jaxhier.data.times import Time, from_days, kind_of_time, to_days
from jaxhier.errors import InputError, RowError, require_rows
from jaxhier.models import validation
from jaxhier.numerics.arrays import is_traced, namespace


class Level(str):
    """A category that a model already has, and so is no missing value however it is spelled."""


class Design(NamedTuple):
    """A categorical covariate gets one indicator for each level but the first in sorted order.

    Dates and durations count in days.
    """

    levels: dict[str, tuple[str, ...] | None]  # None for a numeric covariate
    centre: np.ndarray  # of each column, the intercept first
    scale: np.ndarray
    times: dict[str, Time]  # the covariates that are dates or durations

    @classmethod
    def of(cls, covariates: Any, size: int) -> "Design":
        """The coding of a DataFrame, or of a mapping from names to columns, with `size` rows."""
        columns = _columns(covariates)
        levels = {name: None if _is_numeric(values) else _levels(name, values) for name, values in columns.items()}
        for name, values in columns.items():
            if len(values) != size:
                raise InputError(f"There are {size} groups but the covariate {name!r} has {len(values)} values.")
        limits.require("covariates", sum(1 if found is None else len(found) - 1 for found in levels.values()), 1)
        times = {name: kind for name, values in columns.items() if (kind := kind_of_time(values))}
        raw = cls(levels, np.zeros(1), np.ones(1), times).matrix(covariates)
        xp = namespace(raw)
        centre, scale = raw.mean(axis=0), xp.where(xp.ptp(raw, axis=0) > 0, raw.var(axis=0), 1.0) ** 0.5
        design = cls(levels, xp.append(0.0, centre[1:]), scale, times)
        if len(set(design.names)) < len(design.names):
            raise InputError("A covariate may not be called 'intercept'; rename it.")
        if size >= len(centre) and xp is np:
            design._refuse_collinear((raw - design.centre) / scale)
        return design

    @property
    def names(self) -> list[str]:
        """The coefficients' names."""
        each = (
            [name] if found is None else [f"{name}={level}" for level in found[1:]]
            for name, found in self.levels.items()
        )
        return ["intercept", *(name for names in each for name in names)]

    @property
    def to_user(self) -> np.ndarray:
        """The matrix that takes coefficients of the standardised columns to those of the user's."""
        identity = np.eye(len(self.scale))
        return (identity - identity[:, :1] * self.centre) / self.scale

    def matrix(self, covariates: Any) -> np.ndarray:
        """The standardised design matrix of some covariates, with shape (rows, coefficients)."""
        columns, coded = _columns(covariates), []
        for name, found in self.levels.items():
            if name not in columns:
                raise InputError(f"The covariate {name!r} is missing; the model has {', '.join(self.levels)}.")
            if found is None:
                coded += validation.columns(**{name: _numbers(name, columns[name], self.times.get(name))})
                continue
            texts = np.array([str(value) for value in columns[name]], object)
            if len(unknown := np.flatnonzero(~np.isin(texts, found))):
                raise RowError(int(unknown[0]), name, f"{texts[unknown[0]]!r} is not one of {', '.join(found)}")
            coded += [texts == level for level in found[1:]]
        if len({len(column) for column in coded} - {1}) > 1:
            raise InputError("The covariates must have equal lengths, or be single values.")
        xp = namespace(*coded)
        return (xp.column_stack(xp.broadcast_arrays(1.0, *coded)) - self.centre) / self.scale

    def covariates(self, matrix: np.ndarray) -> dict[str, np.ndarray]:
        """The inverse of `matrix`."""
        raw, columns, at = matrix * self.scale + self.centre, {}, 1
        for name, found in self.levels.items():
            if found is None:
                columns[name] = from_days(raw[:, at], self.times[name]) if name in self.times else raw[:, at]
                at += 1
            else:
                indicators, at = raw[:, at : at + len(found) - 1], at + len(found) - 1
                codes = np.rint(indicators @ np.arange(1, len(found))).astype(int)
                columns[name] = np.fromiter(map(Level, found), object)[codes]
        return columns

    def _refuse_collinear(self, matrix: np.ndarray) -> None:
        triangle = np.linalg.qr(matrix, mode="r")
        for column in np.flatnonzero(np.abs(np.diag(triangle)) < 1e-7 * len(matrix) ** 0.5)[:1]:
            weights = np.linalg.solve(triangle[:column, :column], triangle[:column, column])
            others = [repr(name) for name, weight in zip(self.names, weights, strict=False) if abs(weight) > 1e-6]
            cause = f"is collinear with {' and '.join(others)}" if others else "is the same for every group"
            raise InputError(
                f"The covariate {self.names[column]!r} {cause}, so its effect cannot be told apart. Drop it."
            )


def _columns(covariates: Any) -> dict[str, np.ndarray]:
    if not isinstance(covariates, Mapping | pd.DataFrame):
        raise InputError("covariates must be a pandas DataFrame, or a mapping from names to columns.")
    columns = {}
    for name, values in covariates.items():
        if str(name) in columns:
            raise InputError(f"Two covariates are called {str(name)!r}; rename one.")
        columns[str(name)] = _cells(values)
    return columns


def _numbers(name: str, values: np.ndarray, kind: Time | None) -> np.ndarray:
    """A numeric covariate's values. A duration may also be given as its number of days, and a date as text."""
    found = kind_of_time(values)
    if found is not None and found != kind:
        raise RowError(0, name, f"this is a {found}, but the model was fitted to {kind or 'number'}s")
    if kind is None or (kind, found) == ("duration", None):
        return values
    if found is not None:
        return to_days(values, kind)
    days = to_days(np.array([value if isinstance(value, str) and "-" in value else None for value in values]), kind)
    require_rows(np.isfinite(days), name, values, lambda row: f"{values[row]} is not a date such as 2024-12-31")
    return days


def _cells(values: Any) -> np.ndarray:
    if is_traced(values):
        return values
    if is_categorical(values):
        return np.array([value if is_absent(value) else str(value) for value in values], object)
    array = np.atleast_1d(values)
    # NumPy would spell the numbers and missing values of a mixed list as text.
    return np.atleast_1d(np.array(values, object)) if array.dtype.kind == "U" else array


def _is_numeric(values: np.ndarray) -> bool:
    return values.dtype.kind in "biufMm" or not all(isinstance(value, str) or is_absent(value) for value in values)


def _levels(name: str, values: np.ndarray) -> tuple[str, ...]:
    missing = missing_levels({value for value in values if isinstance(value, str) and not isinstance(value, Level)})
    for index, value in enumerate(values):
        if is_absent(value) or value in missing:
            raise RowError(index, name, missing_level(str(value) if isinstance(value, str) else ""))
    found = tuple(sorted(set(map(str, values))))
    if len(found) < 2:
        raise InputError(
            f"The covariate {name!r} is the same for every group, so its effect cannot be told apart. Drop it."
        )
    return found
