"""Refusing a table that holds totals or pooled estimates among its groups."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxhier.data.summary_labels import Claim, claims
from jaxhier.data.summary_rows import summary_rows
from jaxhier.data.tables import Table

_MOST_NAMED = 8
_ELSEWHERE = np.array([Claim.NONE, Claim.HINT, Claim.HINT, Claim.LIKELY, Claim.LIKELY], np.int8)  # for each claim


class Summaries(NamedTuple):
    reasons: NDArray[np.object_]  # for each row of the source, why it is taken for a summary, or None

    @classmethod
    def of(
        cls,
        whole: Table,
        parts: Sequence[Table],
        columns: Mapping[str, NDArray[np.float64]],
        others: Collection[str],
        summed: bool,
    ) -> "Summaries | None":
        """Those in any of the data sets `parts`, whose values are in `columns`. `others` hold no labels.

        Where rows are to be `summed`, a row may also total just those with its label, wherever they stand.
        """
        everything, claimed = np.arange(len(whole)), _claims(whole, others)
        order, sizes = np.concatenate([part.rows_of(everything) for part in parts]), np.array(list(map(len, parts)))
        layouts = [(order, sizes)]
        if summed and (labels := whole.identifiers(others)):
            label, names = pd.factorize(labels[0].texts[order])
            group = np.repeat(np.arange(len(sizes)), sizes) * len(names) + label
            layouts.append((order[group.argsort(kind="stable")], np.unique(group, return_counts=True)[1]))
        found: dict[int, str] = {}
        for order, sizes in layouts:
            ordered = {name: values[order] for name, values in columns.items()}
            found |= {int(order[row]): why for row, why in summary_rows(ordered, claimed[order], sizes).items()}
        if not found:
            return None
        reasons = np.full(len(whole), None)
        reasons[list(found)] = list(found.values())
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
    """The first column of text speaks for a row. The others count for less, unless the first is empty."""
    columns = table.descriptions(others)
    unnamed = columns[0].texts == "" if columns else np.zeros(len(table), bool)
    found = (unnamed * Claim.HINT).astype(np.int8)  # a spreadsheet's row of sums often has no label
    for rank, column in enumerate(columns):
        claimed = claims(column.texts.tolist())
        if 2 * np.count_nonzero(claimed > Claim.HINT) <= len(table):  # what most rows say is a description
            found = np.maximum(found, np.where(unnamed | (rank == 0), claimed, _ELSEWHERE[claimed]))
    return found
