"""What the results of checks and of leave-one-out share: strict JSON, and one table for a batch."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from jaxhier.errors import InputError
from jaxhier.inference.batch import Batch


class Result(Protocol):
    def columns(self) -> dict[str, Any]:
        """The columns of the summary, the first of which is its index."""

    def to_dict(self) -> dict[str, Any]: ...


R = TypeVar("R", bound=Result)


def frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    """A table whose index is its first column."""
    return pd.DataFrame(columns).set_index(next(iter(columns)))


def strict(value: Any) -> Any:
    """A value as strict JSON has it: null in place of NaN and the infinities."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A table's rows as strict JSON."""
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, map(strict, row), strict=True)) for row in rows]


class BatchResults(Mapping[Hashable, R]):
    """Each data set's result, by key, and in `errors` the reason for each that has none."""

    def __init__(self, batch: Batch, outcomes: Mapping[Hashable, R | InputError]) -> None:
        self.order = batch.order
        self._results = {key: result for key, result in outcomes.items() if not isinstance(result, InputError)}
        self.errors = batch.errors | {key: error for key, error in outcomes.items() if isinstance(error, InputError)}

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._results)

    def __contains__(self, key: object) -> bool:
        return key in self._results

    def __getitem__(self, key: Hashable) -> R:
        if key in self.errors:
            raise self.errors[key]
        return self._results[key]

    def __repr__(self) -> str:
        return f"<{len(self)} results and {len(self.errors)} errors>"

    def summary(self) -> pd.DataFrame:
        """One tidy table. A data set without a result has one row, which holds its `error`."""
        tables = {key: result.columns() for key, result in self._results.items()}
        sizes = [len(next(iter(tables[key].values()))) if key in tables else 1 for key in self.order]
        filled = np.flatnonzero(np.repeat([key in tables for key in self.order], sizes))
        names = next(iter(tables.values()), {})
        columns = {name: np.concatenate([table[name] for table in tables.values()]) for name in names}
        summary = pd.DataFrame(columns, filled).reindex(range(sum(sizes)))
        summary.insert(0, "dataset", pd.Index(self.order, tupleize_cols=False).repeat(sizes))
        errors = [str(self.errors[key]) if key in self.errors else None for key in self.order]
        summary["error"] = pd.Categorical(errors).repeat(sizes)
        return summary

    def to_dict(self) -> dict[str, Any]:
        """Each data set's document, or {"error": message}."""
        return {
            str(key): self[key].to_dict() if key in self else {"error": str(self.errors[key])} for key in self.order
        }
