"""Refusing a table that holds totals or pooled estimates among its groups."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxhier.data.summary_labels import Claim, claims
from jaxhier.data.summary_rows import summary_rows
from jaxhier.data.tables import Table

_MOST_NAMED = 8


class Summaries(NamedTuple):
    reasons: NDArray[np.object_]  # for each row of the source, why it is taken for a summary, or None

    @classmethod
    def of(
        cls, whole: Table, parts: Sequence[Table], columns: Mapping[str, NDArray[np.float64]], others: Collection[str]
    ) -> "Summaries | None":
        """Those in any of the data sets `parts`, whose values are in `columns`. `others` hold no labels."""
        everything = np.arange(len(whole))
        order = np.concatenate([part.rows_of(everything) for part in parts])
        ordered = {name: values[order] for name, values in columns.items()}
        found = summary_rows(ordered, _claims(whole, others)[order], np.array(list(map(len, parts))))
        if not found:
            return None
        reasons = np.full(len(whole), None)
        reasons[order[list(found)]] = list(found.values())
        return cls(reasons)

    def refuse(self, part: Table) -> None:
        reasons = part.rows_of(self.reasons)
        if not (rows := np.flatnonzero(reasons).tolist()):
            return
        more = [part.place(row) for row in rows[1:_MOST_NAMED]] + ["others"] * (len(rows) > _MOST_NAMED)
        raise part.error(
            rows[0],
            "",
            f"{reasons[rows[0]]}, so their data would count twice"
            + (f". The same holds for {', '.join(more)}. Delete them" if more else ". Delete it")
            + ", or give --keep-totals (keep_totals = true) if every row is a group of its own.",
        )


def _claims(table: Table, others: Collection[str]) -> NDArray[np.int8]:
    """The first column of text speaks for a row. Another can only hint, unless the first is empty."""
    if not (columns := table.descriptions(others)):
        return np.zeros(len(table), np.int8)
    found, unnamed = claims(columns[0].texts.tolist()), columns[0].texts == ""
    for column in columns[1:]:
        found = np.maximum(found, np.minimum(claims(column.texts.tolist()), np.where(unnamed, Claim.PLAIN, Claim.HINT)))
    return np.maximum(found, unnamed * Claim.HINT).astype(np.int8)  # a spreadsheet's row of sums often has no label
