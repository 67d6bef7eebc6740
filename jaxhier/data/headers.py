"""Comparing headers, and finding the header row among titles and notes."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence, Set
from statistics import median_high

from jaxhier.data.notation import readings

Row = Sequence[str]

TRIALS = {"y": "n", "events_t": "n_t", "events_c": "n_c"}  # for each column of events, the column they are out of


def header_key(header: str) -> str:
    """The form in which headers are compared: " Events T" and "events_t" agree."""
    return "_".join(unicodedata.normalize("NFKC", header).casefold().split())


def matches(row: Row, wanted: Set[str]) -> int:
    """How many of the `wanted` header keys are in `row`."""
    return len(wanted & set(map(header_key, row)))


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Row], wanted: Set[str]) -> int:
    """The index of the row with the most `wanted` headers, else of the first full row of words."""
    candidates = [index for index, row in enumerate(rows) if filled(row)]
    typical = median_high(filled(rows[index]) for index in candidates)

    def merit(index: int) -> tuple[bool, int, bool, bool]:
        row = rows[index]
        # R leaves the row names without a header, so a full header may be one cell short.
        is_full = filled(row) >= typical - 1
        is_wordy = not readings(row[-1]) and not any(map(readings, row))
        return filled(row) >= min(2, typical), matches(row, wanted), is_full, is_wordy

    return max(candidates, key=merit)


def value_cells(headers: Row, rows: Iterable[Sequence[object]], wanted: Set[str]) -> Iterator[str]:
    """The text cells that may show the decimal mark. Labels such as "1.1" must have no say in it."""
    keys = [header_key(header) for header in headers]
    values = (wanted - {"group"}) & set(keys) or set(keys) - {"group", "study", ""}
    for row in rows:
        for key, cell in zip(keys, row, strict=False):
            if key in values and isinstance(cell, str):
                yield cell
