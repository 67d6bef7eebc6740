"""Rows that share a label. They may be parts of one group or separate groups, and only the user knows which."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from jaxhier.data.headers import TRIALS
from jaxhier.data.tables import Table
from jaxhier.errors import require_rows


def require_distinct(table: Table, others: Collection[str], countable: bool) -> None:
    """Refuse a table in which a label repeats. The columns in `others` have another use."""
    for rank, column in enumerate(table.identifiers(others)):
        texts = table.rows_of(column.texts)
        if (distinct := len(set(texts.tolist()))) == len(texts):
            continue
        blank = texts == ""
        if distinct + max(blank.sum() - 1, 0) < len(texts):
            repeats = pd.Series(texts, dtype=object).duplicated().to_numpy() & ~blank
            index = int(repeats.argmax())
            first = table.place(int((texts == texts[index]).argmax()))
            problem = (
                f"{texts[index]!r} is also on {first}, and {repeats.sum():,} of {len(texts):,} rows repeat a label"
            )
        elif not blank[0] and 2 <= blank.sum() <= len(texts) - 2:  # as merged cells are saved in a text file
            index = int(blank.argmax())
            problem = f"{blank.sum():,} labels are empty, and may continue those above them; if so, fill them in"
        else:
            continue
        together = f"--column group={column.header} --sum" if rank else "--sum (sum = true)"
        advice = (
            f"If rows with one label are parts of one group, add them with {together}"
            if countable
            else "Estimates from one study are seldom independent, so keep one or combine them (--sum adds only counts)"
        )
        raise table.error(
            index,
            column.header,
            f"{problem}. {advice}. If they are separate groups, give --independent (independent = true), or name a "
            "column that tells them apart with --column group=HEADER.",
        )


def summed(table: Table, counts: Sequence[str], covariates: Collection[str], others: Collection[str]) -> Table:
    """One row for each label, with the totals of its `counts`. The `covariates` must not vary within a label."""
    codes, _ = pd.factorize(table.groups(others))
    first = np.unique(codes, return_index=True)[1]
    parts = {name: table.numbers(name, durations=name == "exposure") for name in counts}
    with table.locating():  # a sum would hide a row that is impossible
        for name, values in parts.items():
            require_rows(values >= 0, name, values, "cannot be negative, but this is {}")
            if name != "exposure":
                require_rows(values % 1 == 0, name, values, "{} is not a whole number; give counts")
            if (size := TRIALS.get(name, "")) in parts:
                advice = "; with no column n, each row is one trial" * (not table.column(size).header)
                require_rows(values <= parts[size], name, values, f"{{}} is above {size}{advice}")
    totals = {table.column(name): np.bincount(codes, values) for name, values in parts.items()}
    for column in map(table.as_headed().column, covariates):
        texts = table.rows_of(column.texts)
        if column not in totals and (differs := texts != texts[first][codes]).any():
            index = int(differs.argmax())
            other = first[codes[index]]
            raise table.error(
                index,
                column.header,
                f"{texts[index]!r} differs from {texts[other]!r} on {table.place(other)}, but --sum makes these rows "
                "one group, which has one value of each covariate",
            )
    return table.take(first, totals)
