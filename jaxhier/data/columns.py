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

from jaxhier.data.notation import Notation, is_missing, readings
from jaxhier.data.times import Time, kind_of_time, to_days

SAMPLE = 200  # rows from which a layout, a decimal mark or a column's type is judged

_CODE = re.compile(r"0\d+")
_ISO_DATE = re.compile(r"\d{4}([-/])\d\d?\1\d\d?([ T]\d.*)?")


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


def is_categorical(values: Any) -> bool:
    """Whether a pandas column's type declares categories. Months and other periods are such."""
    return str(getattr(values, "dtype", "")).startswith(("category", "dictionary", "period"))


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
    """One column. `cells` is numeric, or holds objects.

    `spelling` fetches the cells as a reader sees them: the text behind parsed numbers, or a merged cell on each of
    its rows. `categorical` says that the source declares categories, even if they are numbers.
    """

    header: str
    cells: NDArray[Any]
    notation: Notation
    spelling: Callable[[], NDArray[Any]] | None = None
    categorical: bool = False

    @cached_property
    def texts(self) -> NDArray[np.object_]:
        cells = self.spelling() if self.spelling else self.cells
        if pd.api.types.infer_dtype(cells, skipna=False) == "string" and "\u00a0" not in "".join(cells):
            return np.fromiter(map(str.strip, cells), object, len(cells))  # the same, but quicker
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
        return self._is_mostly(readings)

    @cached_property
    def time(self) -> Time | None:
        """Whether the column holds dates, stored as such or spelled as 2024-12-31, or durations."""
        if self.cells.dtype != object:
            return None
        return "date" if self._is_mostly(_ISO_DATE.fullmatch) else kind_of_time(self.cells)

    @cached_property
    def days(self) -> NDArray[np.float64]:
        """The dates or durations, with NaN where a cell has none."""
        if self.time == "date":
            return to_days(
                np.where([_ISO_DATE.fullmatch(text) is not None for text in self.texts], self.texts, ""), "date"
            )
        return to_days(self.cells, "duration")

    def _is_mostly(self, test: Callable[[str], Any]) -> bool:
        present = [text for text in self._sample if not is_missing(text)]
        return bool(present) and 2 * sum(bool(test(text)) for text in present) >= len(present)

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
