"""A user's table, from any source, with errors that point at the user's own rows and headers."""

import hashlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxhier.data import typed
from jaxhier.data.columns import Column, Sheet, cell_text
from jaxhier.data.datasets import CREDITS, dataset_path
from jaxhier.data.delimited import read_delimited
from jaxhier.data.headers import header_key
from jaxhier.data.notation import Mark
from jaxhier.errors import InputError, RowError

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "all", "overall"})


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    columns: Mapping[str, str] | None = None,
    expected: Collection[str] = (),
    decimal: Mark | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> "Table":
    """Read a text table, workbook, Parquet file, DataFrame or bundled data set.

    `columns` maps our names to the user's headers, as in `{"y": "Deaths"}`. `expected` holds the names that
    the caller may ask for, which tell the header row from a title. `decimal`, `sheet` and `encoding` settle
    what the file leaves open.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    mapping = {header_key(name): header for name, header in (columns or {}).items()}
    names = {*map(header_key, expected), *mapping}
    wanted = {header_key(mapping.get(name, name)) for name in names - {"group"}} | {"group"}

    if isinstance(source, pd.DataFrame):
        source = source.copy()  # parsing is lazy, and must not see later edits
        cells, digest = typed.read_frame(source, wanted, decimal), partial(typed.frame_digest, source)
    else:
        content = _content(source)
        cells, digest = (_read_file(content, str(source), wanted, decimal, sheet, encoding), partial(_sha, content))

    table = Table(_Contents(cells, mapping, names, cache(digest)))
    if not len(table):
        raise InputError(f"{cells.name} has no rows of data below its header")
    table._refuse_total()
    return table


def _sha(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _content(source: str | Path) -> bytes:
    path = Path(source).expanduser()
    if str(source) in CREDITS and not path.is_file():
        path = dataset_path(str(source))
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"there is no file {source}; the bundled data sets are {', '.join(CREDITS)}") from None
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}") from None


def _read_file(
    content: bytes, name: str, wanted: Set[str], decimal: Mark | None, sheet: str | None, encoding: str | None
) -> Sheet:
    """The content decides the format, since a ".xls" or ".csv" is often something else."""
    if content.startswith(_WORKBOOK_SIGNATURES):
        return typed.read_workbook(content, name, wanted, decimal, sheet)
    if sheet is not None:
        raise InputError(f"{name} is not a workbook, so it has no sheet {sheet!r}")
    if content.startswith(b"PAR1"):
        return typed.read_parquet(content, name, wanted, decimal)
    return read_delimited(content, name, wanted, decimal, encoding)


class _Contents:
    """A sheet's columns under our names, shared by a table and all of its parts."""

    def __init__(self, sheet: Sheet, mapping: Mapping[str, str], expected: Set[str], digest: Callable[[], str]) -> None:
        self.sheet, self.digest = sheet, digest
        self.named = [column for column in sheet.columns if column.header]
        self.by_key: dict[str, list[Column]] = {}
        for column in self.named:
            self.by_key.setdefault(header_key(column.header), []).append(column)

        mapped = {name: [self.column(header)] for name, header in mapping.items()}
        for header in mapping.values():
            # With se=variance, the column headed "variance" must not also count as a variance.
            if header_key(header) in expected:
                self.by_key.pop(header_key(header), None)
        self.by_key |= mapped
        self.values = {self.column(name) for name in expected if name in self.by_key}

    def column(self, name: str) -> Column:
        found = self.by_key.get(name) or self.by_key.get(header_key(name), [])
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{self.sheet.name} has {len(found)} columns headed {name!r}; rename all but one")
        headers = ", ".join(repr(column.header) for column in self.named)
        raise InputError(
            f"{self.sheet.name} has no column {name!r}; its headers are {headers}. "
            "Use --column NAME=HEADER to say which is which"
        )

    def label_column(self, exclude: Collection[str]) -> Column | None:
        if "group" in self.by_key:
            return self.column("group")
        excluded = {column for name in exclude for column in self.by_key.get(header_key(name), [])}
        names = self.row_names
        if names and (names.header or names.is_text) and header_key(names.header) not in map(header_key, exclude):
            return names
        texts = [column for column in self.named if column not in excluded | self.values and column.is_text]
        if len(texts) == 1:
            return texts[0]
        return names if names and not names.header else None

    @cached_property
    def row_names(self) -> Column | None:
        """An index, or a leading column without a header, unless it only counts the rows."""
        leading = takewhile(lambda column: not column.header, self.sheet.columns)
        for column in filter(None, [self.sheet.row_names, *leading]):
            if column.header or column.is_text:
                return column
            if np.isfinite(values := column.numbers).all():
                is_counter = values[0] in (0, 1) and (np.diff(values) == 1).all()
                return None if is_counter else column
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The rows of a source, or some of them. Names are compared ignoring case and spacing."""

    _contents: _Contents
    _rows: NDArray[np.intp] | None = None

    def __len__(self) -> int:
        return len(self._contents.named[0].cells if self._rows is None else self._rows)

    def __contains__(self, name: str) -> bool:
        return header_key(name) in self._contents.by_key

    def __repr__(self) -> str:
        return f"<Table of {self.name}: {len(self)} rows of {', '.join(self.headers)}>"

    @property
    def name(self) -> str:
        """The source, as messages name it."""
        return self._contents.sheet.name

    @property
    def headers(self) -> list[str]:
        """The user's own headers."""
        return [column.header for column in self._contents.named]

    @property
    def digest(self) -> str:
        """The SHA-256 of the whole source, in hexadecimal."""
        return self._contents.digest()

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column of finite numbers, shape (rows,)."""
        column = self._contents.column(name)
        values = self._take(column.numbers)
        finite = np.isfinite(values)
        if not finite.all():
            index = int(finite.argmin())
            raise self._error(index, column.header, column.notation.problem(column.texts[self._row(index)]))
        return values

    def texts(self, name: str) -> NDArray[np.object_]:
        """A column of non-empty strings, as the source spells them, shape (rows,)."""
        column = self._contents.column(name)
        texts = self._take(column.texts)
        if (empty := texts == "").any():
            raise self._error(int(empty.argmax()), column.header, "the cell is empty")
        return texts

    def is_numeric(self, name: str) -> bool:
        """Whether a column is mostly numbers in the whole source, so that any other cell is a mistake."""
        return self._contents.column(name).is_numeric

    def labels(self, exclude: Collection[str] = ()) -> list[str] | None:
        """The `group` column, else row names, else the one text column not in `exclude`, else None."""
        column = self._contents.label_column(exclude)
        if column is None:
            return None
        labels = (column.texts if self._rows is None else column.texts[self._rows]).tolist()
        if "" in labels:
            return [label or str(number) for number, label in enumerate(labels, 1)]
        return labels

    def split(self, name: str) -> dict[str, "Table"]:
        """One table for each value of a column, in order of first appearance."""
        codes, values = pd.factorize(self.texts(name))
        order = np.argsort(codes, kind="stable")
        rows = order if self._rows is None else self._rows[order]
        bounds = pairwise([0, *np.bincount(codes).cumsum().tolist()])
        return {value: Table(self._contents, rows[a:b]) for value, (a, b) in zip(values, bounds, strict=True)}

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Restate a `RowError` about this table's rows with the source's own line and header."""
        try:
            yield
        except RowError as error:
            header = self._contents.column(error.column).header if error.column in self else error.column
            raise self._error(error.index, header, error.problem) from None

    def _take(self, values: NDArray) -> NDArray:
        return values.copy() if self._rows is None else values[self._rows]

    def _row(self, index: int) -> int:
        return index if self._rows is None else int(self._rows[index])

    def _error(self, index: int, header: str, problem: str) -> InputError:
        row, labels = self._row(index), self._contents.label_column(())
        label = f" ({labels.texts[row]})" if labels and labels.texts[row] else ""
        return InputError(f"{self.name}, {self._contents.sheet.place(row)}{label}, column {header!r}: {problem}")

    def _refuse_total(self) -> None:
        """A closing row of sums would pass for one more group, and count every observation twice."""
        columns = self._contents.sheet.columns
        if not any(cell_text(column.cells[-1]).casefold().rstrip(":") in _TOTALS for column in columns):
            return
        for column in self._contents.named:
            total = column.numbers[-1]
            if len(self) > 2 and total and math.isclose(total, np.nansum(column.numbers[:-1]), rel_tol=1e-6):
                raise self._error(len(self) - 1, column.header, "this row totals those above it; delete it")
