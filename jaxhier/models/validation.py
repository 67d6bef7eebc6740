"""Checks on a model's columns. Each failure names the row and the column."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from jaxhier.data.arrays import floats
from jaxhier.errors import InputError, require_rows
from jaxhier.numerics.arrays import Array, is_traced

Domain = Literal["real", "positive", "count"]
# Where it holds, the column to blame, and the problem: a template for the value, or a function of the row.
Requirement = tuple[Array, str, str | Callable[[int], str]]


def columns(**named: Any) -> list[Array]:
    """Finite float64 copies of equally long columns. A scalar after the first stands for every group."""
    if any(map(is_traced, named.values())):
        return list(jnp.broadcast_arrays(*(jnp.array(values, float, ndmin=1) for values in named.values())))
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
        require_rows(np.isfinite(array), name, array, "the value is missing or not finite ({})")
        array.setflags(write=False)
    return list(arrays)


def require_aligned(named: Mapping[str, Any]) -> None:
    """Columns are paired by position, which for pandas Series in different orders would mismatch them."""
    indexes = [(name, values.index) for name, values in named.items() if hasattr(values, "iloc")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]) and len(index) == len(indexes[0][1]) and index.isin(indexes[0][1]).all():
            raise InputError(f"{indexes[0][0]} and {name} list their rows in different orders. Sort them alike.")


def within(domain: Domain, name: str, values: Array) -> Iterator[Requirement]:
    if domain == "real":
        yield (values >= -1e50) & (values <= 1e50), name, "{} is beyond the limit of 1e50"
    elif domain == "positive":
        yield values > 0, name, "must be positive, but is {}"
        yield (values >= 1e-50) & (values <= 1e50), name, "{} is outside the limits of 1e-50 to 1e50"
    else:
        yield values >= 0, name, "a count cannot be negative, but this is {}"
        yield values % 1 == 0, name, "{} is not a whole number; give counts, not proportions or rates"
        yield values <= 1e15, name, "{} is above the limit of 1e15"


def enforce(requirements: Iterable[Requirement], data: Mapping[str, Array]) -> None:
    """Raise for the first that fails."""
    for holds, name, problem in requirements:
        require_rows(holds, name, data[name], problem)


def labels(names: Sequence[Any] | None, size: int) -> np.ndarray | None:
    if names is None:
        return None
    if isinstance(names, str) or not np.iterable(names):
        raise InputError(f"labels must be a sequence with one entry for each group, not {names!r}.")
    if len(names) != size:
        raise InputError(f"There are {size} groups but {len(names)} labels.")
    return np.fromiter(map(str, names), dtype=object, count=size)
