"""What every result for many data sets shares: a value or an error for each key."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

import pandas as pd
from numpy.typing import ArrayLike

from jaxhier.errors import InputError

T = TypeVar("T")


class Keyed(Mapping[Hashable, T]):
    """Each data set's result, by key, and in `errors` the reason for each that has none."""

    def __init__(self, order: list[Hashable], outcomes: Mapping[Hashable, Any]) -> None:
        self.order = order  # every key, as given
        self.errors = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, InputError)}
        self._found = {key: outcome for key, outcome in outcomes.items() if key not in self.errors}

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[Hashable]:
        return (key for key in self.order if key in self._found)

    def __contains__(self, key: object) -> bool:
        return key in self._found

    def __getitem__(self, key: Hashable) -> T:
        if key in self.errors:
            raise self.errors[key]
        return self._found[key]

    def documents(self, document: Callable[[T], dict[str, Any]]) -> dict[str, Any]:
        """Each data set's document, or {"error": message}."""
        return {
            str(key): document(self[key]) if key in self else {"error": str(self.errors[key])} for key in self.order
        }

    def _tidy(self, rows: pd.DataFrame, sizes: ArrayLike) -> pd.DataFrame:
        """Say of each row, of which each data set has `sizes`, whose it is and what its `error` is."""
        rows.insert(0, "dataset", pd.Index(self.order, tupleize_cols=False).repeat(sizes))
        errors = [str(self.errors[key]) if key in self.errors else None for key in self.order]
        rows["error"] = pd.Categorical(errors).repeat(sizes)
        return rows
