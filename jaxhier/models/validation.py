"""Checks on a model's columns. Each failure names the row and the column."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.data.arrays import floats
from jaxhier.errors import InputError, require_rows

LARGEST_COUNT = 1e15


def columns(**named: Any) -> list[Any]:
    """Finite float64 copies of equally long columns. A scalar after the first stands for every group."""
    for values in named.values():
        if type(values) is not np.ndarray and isinstance(values, jax.core.Tracer):
            return list(jnp.broadcast_arrays(*(jnp.asarray(values, float) for values in named.values())))
    require_aligned(named)
    first, *_ = named
    arrays = [floats(name, values) for name, values in named.items()]
    arrays[0] = arrays[0] if arrays[0].ndim else arrays[0][None]
    size = len(arrays[0])
    if size == 0:
        raise InputError("There are no groups: the data are empty.")
    for index, (name, array) in enumerate(zip(named, arrays, strict=True)):
        if array.ndim == 0:
            array = arrays[index] = np.full(size, array)
        if array.ndim != 1:
            raise InputError(f"{name} must hold one number for each group, but has shape {array.shape}.")
        if len(array) != size:
            raise InputError(f"{first} has {size} values but {name} has {len(array)}.")
        require(np.isfinite(array), name, array, "the value is missing or not finite ({})")
        array.setflags(write=False)
    return arrays


def require_aligned(named: Mapping[str, Any]) -> None:
    """Columns are paired by position, which for pandas Series in different orders would mismatch them."""
    indexes = [(name, values.index) for name, values in named.items() if hasattr(values, "iloc")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]) and len(index) == len(indexes[0][1]) and index.isin(indexes[0][1]).all():
            raise InputError(f"{indexes[0][0]} and {name} list their rows in different orders. Sort them alike.")


def require(holds: Any, name: str, values: Any, problem: str | Callable[[int], str]) -> None:
    """`require_rows`, unless the values are being traced."""
    if type(holds) is np.ndarray or not isinstance(holds, jax.core.Tracer):
        require_rows(holds, name, values, problem)


def require_within(name: str, values: Any, low: float, high: float, problem: str) -> None:
    if not _within(values, low, high):
        require((low <= values) & (values <= high), name, values, problem)


def require_counts(name: str, values: Any) -> None:
    require_within(name, values, 0, np.inf, "a count cannot be negative, but this is {}")
    require(values % 1 == 0, name, values, "{} is not a whole number; give counts, not proportions or rates")
    require_within(name, values, 0, LARGEST_COUNT, "{} is above the limit of 1e15")


def require_scale(name: str, values: Any) -> None:
    if not _within(values, 1e-50, 1e50):
        require(values > 0, name, values, "must be positive, but is {}")
        require_within(name, values, 1e-50, 1e50, "{} is outside the limits of 1e-50 to 1e50")


def _within(values: Any, low: float, high: float) -> bool:
    if type(values) is not np.ndarray or not values.size:
        return False
    least, most = ends(values)
    return low <= least and most <= high


def ends(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest. For a small data set, `min` and `max` take several times as long."""
    return values.item(values.argmin()), values.item(values.argmax())


def labels(names: Sequence[Any] | None, size: int) -> np.ndarray | None:
    if names is None:
        return None
    if isinstance(names, str) or not np.iterable(names):
        raise InputError(f"labels must be a sequence with one entry for each group, not {names!r}.")
    if len(names) != size:
        raise InputError(f"There are {size} groups but {len(names)} labels.")
    return np.fromiter(map(str, names), dtype=object, count=size)
