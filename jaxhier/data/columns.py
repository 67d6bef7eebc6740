"""The form to which every file format is reduced: columns of cells, each parsed at most once."""

import datetime
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxhier.data.notation import MISSING, Notation, readings

SAMPLE = 200  # rows from which a layout, a decimal mark or a column's type is judged

_CODE = re.compile(r"0\d+")


def cell_text(cell: Any) -> str:
    """A cell as its author would write it: "7" for 7.0, "" for a missing value."""
    if isinstance(cell, str):
        return cell.strip().replace("\u00a0", " ")
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def is_code(text: str) -> bool:
    """Whether `text` is an identifier such as "007", whose leading zeros matter."""
    return _CODE.fullmatch(text) is not None


def filled_rows(columns: Sequence[NDArray[Any]]) -> slice | NDArray[np.intp]:
    """An index for the rows that hold anything: a slice, which copies nothing, if all of them do."""
    blank = np.arange(len(columns[0]))
    for cells in sorted(columns, key=lambda cells: cells.dtype == object):  # numbers are quicker to test
        rest = cells[blank]
        blank = blank[[not cell_text(cell) for cell in rest] if rest.dtype == object else pd.isna(rest)]
    return np.delete(np.arange(len(columns[0])), blank) if len(blank) else slice(None)


@dataclass(frozen=True, eq=False)
class Column:
    """One column. `cells` is numeric, or holds objects; `spelling` fetches the text behind parsed numbers."""

    header: str
    cells: NDArray[Any]
    notation: Notation
    spelling: Callable[[], NDArray[Any]] | None = None

    @cached_property
    def texts(self) -> NDArray[np.object_]:
        cells = self.spelling() if self.spelling else self.cells
        return np.fromiter(map(cell_text, cells), object, len(cells))

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """The cells' values, with NaN where a cell has none."""
        if self.cells.dtype != object:
            return self.cells.astype(np.float64, copy=False)
        return np.fromiter(map(self._value, self.cells), np.float64, len(self.cells))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of the cells that hold anything are numbers."""
        if self.cells.dtype != object:
            return True
        present = [text for text in self._sample if text.casefold() not in MISSING]
        return bool(present) and 2 * sum(bool(readings(text)) for text in present) >= len(present)

    @cached_property
    def is_text(self) -> bool:
        """Whether the cells are words or codes, and so could be labels."""
        if self.cells.dtype != object:
            return False
        return any(map(is_code, self._sample)) if self.is_numeric else any(self._sample)

    @cached_property
    def _sample(self) -> list[str]:
        return [cell_text(cell) for cell in self.cells[:: max(1, len(self.cells) // SAMPLE)]]

    def _value(self, cell: Any) -> float:
        if isinstance(cell, str):
            return self.notation.value(cell)
        # Cells stored as numbers owe nothing to the notation. Booleans and dates fail here, as they should.
        return readings(cell_text(cell)).get(".", math.nan)


@dataclass(frozen=True, eq=False)
class Sheet:
    """The columns of one source, and how to name a row of it to the user."""

    name: str
    columns: Sequence[Column]
    place: Callable[[int], str]
    row_names: Column | None = None
