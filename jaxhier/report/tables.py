"""Tables as text, for terminals and pages."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxhier.escapes import harmless
from jaxhier.report.text import chance, number, shorten

NO_MOMENT = "none"
_BOUND = re.compile(r"q[\d.e-]+|lower|upper")
_MOMENTS, _CENTRES = ("mean", "sd"), ("mean", "raw", "observed")


class Cells(NamedTuple):
    """A table in words. The first row is the header, and `textual` marks the columns that are not numbers."""

    rows: list[list[str]]
    textual: list[bool]
    notes: list[str]


def cells(frame: pd.DataFrame, most: int | None = 100) -> Cells:
    """The first `most` rows, each to the digits that its own uncertainty warrants."""
    shown = with_index(frame.iloc[:most])
    columns = [(str(name), column.to_numpy()) for name, column in shown.items()]
    textual = [values.dtype.kind not in "fiu" for _, values in columns]
    bounds = [values for name, values in columns if _BOUND.fullmatch(name) and values.dtype.kind == "f"]
    with np.errstate(invalid="ignore"):
        widths = np.ptp(bounds, axis=0) / 4 if len(bounds) > 1 else dict(columns).get("sd")
    texts = [_column(name, values, widths) for name, values in columns]
    notes = []
    if any(NO_MOMENT in found for (name, _), found in zip(columns, texts, strict=True) if name in _MOMENTS):
        notes.append(f"{NO_MOMENT}: the moment does not exist, because the posterior's tail is too heavy.")
    if len(shown) < len(frame):
        notes.append(f"The first {len(shown):,} of {len(frame):,} rows.")
    header = [harmless(name) for name, _ in columns]
    return Cells([header, *map(list, zip(*texts, strict=True))], textual, notes)


def _column(name: str, values: np.ndarray, widths: np.ndarray | None) -> list[str]:
    missing = NO_MOMENT if name in _MOMENTS else "-"
    if values.dtype.kind != "f":
        return [missing if pd.isna(value) is True else _text(value) for value in values.tolist()]
    return [
        missing if math.isnan(value) else text
        for value, text in zip(values, _numbers(name, values, widths), strict=True)
    ]


def _numbers(name: str, values: np.ndarray, widths: np.ndarray | None) -> list[str]:
    """`widths` is roughly each row's sd, which sets how many digits of a distant location matter."""
    finite = values[np.isfinite(values)]
    if name.endswith("_error"):
        return [number(value, digits=2) for value in values]
    if name.startswith(("p_", "P(")):
        return list(map(chance, values))
    if not np.any(finite % 1) and np.all(np.abs(finite) < 1e15):
        return [f"{value + 0:.0f}" for value in values]
    if not (name in _CENTRES or _BOUND.fullmatch(name)):
        return list(map(number, values))
    if widths is None:
        gaps = np.diff(np.unique(finite))
        widths = np.full(len(values), np.median(gaps) * len(gaps) / 4 if len(gaps) else np.nan)
    return list(map(number, values, widths))


def _text(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else harmless(str(value))


def with_index(frame: pd.DataFrame, unnamed: str = "") -> pd.DataFrame:
    """The frame with its index as leading columns, unless that only counts the rows."""
    if frame.index.name is None and frame.index.dtype.kind in "iu":
        return frame
    return frame.reset_index(names=[name or unnamed for name in frame.index.names], allow_duplicates=True)


def format_table(frame: pd.DataFrame, most: int | None = 100) -> str:
    """A table for a terminal, cut after `most` rows."""
    rows, textual, notes = cells(frame, most)
    # A last column of text, such as an error, pushes nothing aside and so is left whole.
    rows = [[*(shorten(text, 48) for text in row[:-1]), *row[-1:]] for row in rows]
    widths = [max(map(_columns_taken, column)) for column in zip(*rows, strict=True)]

    def padded(text: str, width: int, left: bool) -> str:
        space = " " * (width - _columns_taken(text))
        return text + space if left else space + text

    return "\n".join([*("  ".join(map(padded, row, widths, textual)).rstrip() for row in rows), *notes])


def _columns_taken(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(bool(unicodedata.combining(character)) for character in text)


def as_warnings(warnings: Iterable[str]) -> str:
    return paragraphs(warnings, "WARNING: ")


def paragraphs(texts: Iterable[str], lead: str) -> str:
    wrapper = textwrap.TextWrapper(110, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(harmless(text)) for text in texts if text)


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(block.strip("\n").rstrip() for block in blocks if block.strip())
