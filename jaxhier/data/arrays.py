"""A user's arrays, lists and Series as float64."""

import datetime
import math
import operator
from typing import Any

import numpy as np

from jaxhier import limits
from jaxhier.data.times import kind_of_time, to_days
from jaxhier.errors import RowError


def floats(name: str, values: Any) -> np.ndarray:
    """A copy, with NaN for what is missing. NumPy alone would read a date as a count of its dtype's unit."""
    limits.require("groups", operator.length_hint(values, 1))
    if hasattr(type(values), "filled"):  # a masked array
        return np.where(np.ma.getmaskarray(values), np.nan, floats(name, values.data))
    try:
        cells = np.asarray(values)
    except ValueError:  # of uneven shape
        cells = np.array(values, dtype=object)
    if cells.dtype.kind in "biuf":
        return cells.astype(float)
    cells = np.array(values, object) if isinstance(values, list | tuple) else cells  # or NumPy gives all one type
    if name == "exposure" and kind_of_time(cells.ravel()) == "duration":
        return to_days(cells.ravel(), "duration").reshape(cells.shape)
    return np.reshape([_float(name, index, value) for index, value in enumerate(cells.flat)], cells.shape)


def is_absent(value: Any) -> bool:
    """Whether a cell is one of the objects that mark a missing value in Python, NumPy or pandas."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def _float(name: str, index: int, value: Any) -> float:
    if is_absent(value):
        return math.nan
    if isinstance(value, np.datetime64 | np.timedelta64 | datetime.date | datetime.timedelta):
        raise RowError(index, name, f"{value} is a date or a duration; give a number, in a unit of your choice")
    try:
        return float(value)
    except (TypeError, ValueError):
        raise RowError(index, name, f"{str(value) if isinstance(value, str) else value!r} is not a number") from None
