"""What the results of checks and of leave-one-out share: strict JSON, and one table for a batch."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from jaxhier.errors import InputError
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.keyed import Keyed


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


class BatchResults(Keyed[R]):
    def __init__(self, batch: Batch, outcomes: Mapping[Hashable, R | InputError]) -> None:
        super().__init__(batch.order, batch.errors | dict(outcomes))

    def __repr__(self) -> str:
        return f"<{len(self)} results and {len(self.errors)} errors>"

    def summary(self) -> pd.DataFrame:
        """One tidy table. A data set without a result has one row, which holds its `error`."""
        tables = {key: result.columns() for key, result in self.items()}
        sizes = [len(next(iter(tables[key].values()))) if key in tables else 1 for key in self.order]
        filled = np.flatnonzero(np.repeat([key in tables for key in self.order], sizes))
        names = next(iter(tables.values()), {})
        columns = {name: np.concatenate([table[name] for table in tables.values()]) for name in names}
        return self._tidy(pd.DataFrame(columns, filled).reindex(range(sum(sizes))), sizes)

    def to_dict(self) -> dict[str, Any]:
        return self.documents(lambda result: result.to_dict())
