"""Text tables. pandas reads the body; `csv` studies the top and, unlike pandas, can tell lines and widths."""

import codecs
import csv
import io
import warnings
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxhier.data.columns import SAMPLE, Column, Sheet, filled_rows, is_code
from jaxhier.data.headers import Row, filled, find_header, header_key, matches, value_cells
from jaxhier.data.notation import Mark, Notation
from jaxhier.errors import InputError

# In order of preference: commas and spaces also turn up inside cells.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}

# Before 3.1, the default parser of pandas loses the last digits of a float.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}


def read_delimited(content: bytes, name: str, wanted: Set[str], decimal: Mark | None, encoding: str | None) -> Sheet:
    """The table in the bytes of a text file."""
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        text = _Text(name, content, "utf-8-sig" if codec == "utf-8" else codec)
        with text.open() as stream:
            top = list(islice(stream, SAMPLE))
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding; try --encoding cp1252 or utf-16") from None
    except UnicodeError:
        raise _undecodable(name, encoding) from None
    if any("\0" in line for line in top):
        raise _undecodable(name, encoding)
    try:
        return _read(text, _find_layout(name, top, wanted), wanted, decimal)
    except UnicodeError:
        raise _undecodable(name, encoding) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{name} cannot be read as a table; look for an unclosed quote ({error})") from None


def _undecodable(name: str, encoding: str | None) -> InputError:
    return InputError(
        f"{name} is not {encoding or 'UTF-8'} text; save it as UTF-8, or name its encoding "
        "with an option such as --encoding cp1252 or --encoding utf-16"
    )


@dataclass(frozen=True)
class _Text:
    name: str
    content: bytes
    encoding: str

    def open(self, skip: int = 0) -> io.TextIOWrapper:
        stream = io.TextIOWrapper(io.BytesIO(self.content), self.encoding)
        for _ in range(skip):
            stream.readline()
        return stream


@dataclass(frozen=True)
class _Layout:
    """How the text is cut into cells. The header ends on line `skip`, and `sample` follows it."""

    separator: str
    headers: Row
    skip: int
    sample: list[Row]

    @property
    def width(self) -> int:
        """The number of columns up to the last that has a header."""
        return max(index for index, header in enumerate(self.headers, 1) if header)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each record, with the line (from 1) on which it ends."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, **_quoting(separator))
    return ((reader.line_num, row) for row in reader)


def _quoting(separator: str) -> dict[str, Any]:
    return {"skipinitialspace": True, "escapechar": "\\" if separator == " " else None}


def _find_layout(name: str, top: list[str], wanted: Set[str]) -> _Layout:
    """The separator that reveals the wanted headers, else the one under which most rows fit the header."""

    def merit(layout: _Layout) -> tuple[int, int]:
        found = matches(layout.headers, wanted)
        fitting = sum(0 <= len(row) - len(layout.headers) <= 1 for row in layout.sample)
        return found if found > 1 else 0, fitting if len(layout.headers) > 1 else -1

    joined = "".join(top)
    if not joined.strip("".join(SEPARATORS) + '"\n'):
        raise InputError(f"{name} is empty")
    separators = [separator for separator in SEPARATORS if separator in joined] or [","]
    layouts = [layout for separator in separators if (layout := _layout(top, separator, wanted))]
    if not layouts:
        raise InputError(f"{name} has no header in its first {SAMPLE} lines")
    return max(layouts, key=merit)


def _layout(top: list[str], separator: str, wanted: Set[str]) -> _Layout | None:
    records = [(line, row) for line, row in _records(top, separator) if filled(row)]
    if not records:
        return None
    rows = [row for _, row in records]
    index = find_header(rows, wanted)
    layout = _Layout(separator, [cell.strip() for cell in rows[index]], records[index][0], rows[index + 1 :])

    # R's row names make every row one cell longer than the header, but so could decimal commas.
    sample = layout.sample
    if sample and all(len(row) == len(layout.headers) + 1 for row in sample) and any(r[-1] for r in sample):
        is_quoted = all(line.startswith('"') for line in top[layout.skip - 1 :] if line.strip())
        if separator in " \t" or is_quoted:
            return replace(layout, headers=["", *layout.headers])
    return layout


def _checked_lines(text: _Text, layout: _Layout) -> Iterator[int]:
    """The first line of each record below the header, provided that every record fits the header."""
    width, start = layout.width, layout.skip + 1
    with text.open(layout.skip) as stream:
        for count, row in _records(stream, layout.separator):
            end = layout.skip + count
            if (end > start or len(row) < width) and _swallows_rows(row, layout):
                raise InputError(f"{text.name}, line {start}: a quote is opened and not closed on that line")
            if len(row) != width and filled(row) and (len(row) < width or filled(row[width:])):
                raise InputError(f"{text.name}, line {start}: {_misfit(row, layout)}")
            yield start
            start = end + 1


def _swallows_rows(row: Row, layout: _Layout) -> bool:
    """Whether a cell of several lines begins with what should have been the rest of its row."""
    for position, cell in enumerate(row, 1):
        first, newline, _ = cell.partition("\n")
        if newline and 0 < first.count(layout.separator) == layout.width - position:
            return True
    return False


def _misfit(row: Row, layout: _Layout) -> str:
    advice = (
        "fill in the missing cells, or delete the line if it is a note"
        if len(row) < layout.width
        else f"give every column a header, and quote cells that hold {SEPARATORS[layout.separator]}"
    )
    return (
        f"the header on line {layout.skip} has {layout.width} cells separated by "
        f"{SEPARATORS[layout.separator]}, but this line has {len(row)}; {advice}"
    )


def _parse(text: _Text, layout: _Layout, positions: Iterable[int], **options: Any) -> list[NDArray[Any]]:
    """The columns at `positions`, with a cell for every record, blank ones included."""
    with text.open(layout.skip) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # a column of mixed types is read again
        # pandas sizes the table by its first line, which must therefore be full, whatever follows it.
        frame = pd.read_csv(
            _Headed(layout.separator.join(map(str, range(layout.width))) + "\n", stream),
            sep=r"\s+" if layout.separator == " " else layout.separator,
            usecols=list(positions),
            index_col=False,
            skip_blank_lines=False,
            keep_default_na=False,
            na_values=[""],
            **_quoting(layout.separator),
            **_EXACT,
            **options,
        )
    return [column.to_numpy() for _, column in frame.items()]


class _Headed(io.TextIOBase):
    """A stream with one more line in front."""

    def __init__(self, line: str, rest: io.TextIOWrapper) -> None:
        self.line, self.rest = line, rest

    def read(self, size: int | None = -1) -> str:
        line, self.line = self.line, ""
        return line + self.rest.read(size)


def _text_positions(layout: _Layout) -> set[int]:
    """The columns that are plainly labels or codes, and so are not worth trying as numbers."""
    return {
        position
        for position, header in enumerate(layout.headers[: layout.width])
        if header_key(header) in ("group", "study")
        or any(is_code(cell) or cell[:1].isalpha() for row in layout.sample for cell in row[position:][:1])
    }


def _read(text: _Text, layout: _Layout, wanted: Set[str], decimal: Mark | None) -> Sheet:
    # Semicolons come from places where "1.234" is as likely to be a thousand as a decimal.
    default: Mark | None = None if layout.separator == ";" else "."
    evidence = value_cells(layout.headers, layout.sample, wanted)
    notation = Notation(decimal, stated=True) if decimal else Notation.infer(evidence, default)

    @cache
    def lines() -> NDArray[np.int64]:
        return np.fromiter(_checked_lines(text, layout), np.int64)

    as_text = _text_positions(layout)
    try:
        dtypes = {str(position): object for position in as_text}
        cells = _parse(text, layout, range(layout.width), dtype=dtypes, decimal=notation.mark or ".")
    except pd.errors.ParserError:
        lines()  # names the line, if it can
        raise

    # pandas pads short rows and cuts long ones. The first leave a gap, and the second a separator too many.
    blank = pd.isna(cells[-1])
    separators = text.content.count(layout.separator.encode(), _offset(text, layout))
    if layout.separator == " " or blank.any() or separators != len(blank) * (layout.width - 1):
        lines()
    kept = filled_rows(cells)

    def spelling(position: int) -> NDArray[Any]:
        return _parse(text, layout, [position], dtype=object)[0][kept]

    def column(position: int) -> Column:
        header, values = layout.headers[position], cells[position][kept]
        if position in as_text:
            return Column(header, values, notation)
        if values.dtype.kind in "iu" or (values.dtype.kind == "f" and notation.mark):
            return Column(header, values, notation, partial(spelling, position))
        return Column(header, spelling(position), notation)

    columns = [column(position) for position in range(layout.width)]
    kept_lines = cache(lambda: lines()[kept])
    return Sheet(text.name, columns, lambda row: f"line {kept_lines()[row]}")


def _offset(text: _Text, layout: _Layout) -> int:
    """The byte at which the body starts."""
    return sum(map(len, islice(io.BytesIO(text.content), layout.skip)))
