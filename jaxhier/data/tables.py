"""A user's table, from any source, with errors that point at the user's own rows and headers."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import pairwise, takewhile
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxhier.data import typed
from jaxhier.data.columns import SAMPLE, Column, Sheet, cell_text
from jaxhier.data.datasets import CREDITS, dataset_path
from jaxhier.data.delimited import read_delimited
from jaxhier.data.headers import header_key
from jaxhier.data.notation import Mark, Notation, is_missing, missing_value
from jaxhier.errors import InputError, RowError
from jaxhier.escapes import harmless

T = TypeVar("T", bound=np.generic)

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_QUALIFIER = r"([_.,]*(id|name|label|no\.?|number|\(?year\)|or_subgroup))?"
_STUDY = re.compile(f"study{_QUALIFIER}|studlab")
_SOURCE = re.compile(f"(trial|(first_)?authors?){_QUALIFIER}")
_NOTES = re.compile("(note|comment|remark)s?")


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

    contents = _Contents(cells, mapping, set(map(header_key, expected)), cache(digest))
    table = Table(contents, contents.ours)
    if not len(table):
        raise InputError(f"{cells.name} has no rows of data below its header")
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
    """A sheet's columns under our names and under its own headers, shared by a table and all of its parts."""

    def __init__(self, sheet: Sheet, mapping: Mapping[str, str], expected: Set[str], digest: Callable[[], str]) -> None:
        self.sheet, self.digest, self.mapped = sheet, digest, mapping.keys()
        self.named = [column for column in sheet.columns if column.header]
        self.headed: dict[str, list[Column]] = {}
        for column in self.named:
            self.headed.setdefault(header_key(column.header), []).append(column)

        # With se=variance, the column headed "variance" must not also count as a variance.
        taken = (expected | self.mapped) & set(map(header_key, mapping.values()))
        self.ours = {key: columns for key, columns in self.headed.items() if key not in taken}
        self.ours |= {name: [self.column(header, self.headed)] for name, header in mapping.items()}
        self.values = {
            self.column(name, self.ours) for name in (expected | self.mapped) - {"group"} if name in self.ours
        }
        self.label_columns = cache(self._label_columns)

    def column(self, name: str, among: Mapping[str, list[Column]]) -> Column:
        found = among.get(name) or among.get(header_key(name), [])
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{self.sheet.name} has {len(found)} columns headed {name!r}; rename all but one")
        headers = ", ".join(repr(column.header) for column in self.named)
        raise InputError(
            f"{self.sheet.name} has no column {name!r}; its headers are {headers}. "
            "Use --column NAME=HEADER to say which is which"
        )

    def unused(self, exclude: Collection[str]) -> list[Column]:
        """The columns that hold neither the model's values nor one of `exclude`."""
        excluded = {column for name in exclude for column in (self.ours | self.headed).get(header_key(name), [])}
        return [column for column in self.named if column not in excluded and column not in self.values]

    def _label_columns(self, exclude: tuple[str, ...]) -> list[Column]:
        """The column of labels, if there is one, and then any other that names a study."""
        if "group" in self.mapped:
            return self.ours["group"]
        unused, names = self.unused(exclude), self.row_names
        studies = [column for column in unused if _STUDY.fullmatch(header_key(column.header))]
        texts = [column for column in unused if column.is_text and not _NOTES.fullmatch(header_key(column.header))]
        if names and header_key(names.header) in map(header_key, exclude):
            names = None

        has_group = any(column in unused for column in self.ours.get("group", ()))
        choices = [
            *([self.column("group", self.ours)] if has_group else []),
            *([names] if names and (names.header or names.is_text) else []),
            *studies,
            *(texts if len(texts) == 1 else []),
            *(column for column in unused if _SOURCE.fullmatch(header_key(column.header))),
            *([names] if names else []),
        ]
        return list(dict.fromkeys([*choices[:1], *studies]))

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
    _columns: Mapping[str, list[Column]]
    _rows: NDArray[np.intp] | None = None
    _totals: Mapping[Column, NDArray[np.float64]] = field(default_factory=dict)  # in place of the rows' own numbers

    def __len__(self) -> int:
        return len(self._contents.named[0].cells if self._rows is None else self._rows)

    def __contains__(self, name: str) -> bool:
        return header_key(name) in self._columns

    def __repr__(self) -> str:
        return harmless(f"<Table of {self.name}: {len(self)} rows of {', '.join(self.headers)}>")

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

    # ---- Columns ----

    def column(self, name: str) -> Column:
        """A column of the whole source. `rows_of` gives this table's part of its arrays."""
        return self._contents.column(name, self._columns)

    def rows_of(self, values: NDArray[T]) -> NDArray[T]:
        return values if self._rows is None else values[self._rows]

    def numbers(self, name: str, durations: bool = False) -> NDArray[np.float64]:
        """A column of finite numbers, shape (rows,). With `durations`, it may hold those, which count in days."""
        column = self.column(name)
        if column in self._totals:
            return self._totals[column].copy()
        values = self.rows_of(column.days if durations and column.time == "duration" else column.numbers)
        self.require_values(column, np.isfinite(values), column.notation.problem)
        return values.copy()

    def texts(self, name: str) -> NDArray[np.object_]:
        """A column of non-empty strings, as the source spells them, shape (rows,)."""
        return self._texts(self.column(name))

    def _texts(self, column: Column) -> NDArray[np.object_]:
        texts = self.rows_of(column.texts).copy()
        if (empty := texts == "").any():
            raise self.error(int(empty.argmax()), column.header, "the cell is empty")
        return texts

    # ---- Labels. The columns in `exclude` have another use. ----

    def labels(self, exclude: Collection[str] = ()) -> list[str] | None:
        """Each row's label, or its number where that is empty. None if no column holds labels."""
        if not (columns := self._contents.label_columns(tuple(exclude))):
            return None
        labels = self.rows_of(columns[0].texts).tolist()
        if "" in labels:
            return [label or str(number) for number, label in enumerate(labels, 1)]
        return labels

    def groups(self, exclude: Collection[str] = ()) -> NDArray[np.object_]:
        """The labels, where they decide which rows belong together and so none may be empty."""
        if not (columns := self._contents.label_columns(tuple(exclude))):
            raise InputError(
                f"{self.name} needs a group column, to say which rows belong together (--column group=HEADER)"
            )
        return self._texts(columns[0])

    def identifiers(self, exclude: Collection[str] = ()) -> list[Column]:
        """The columns that name a row's group or its study. Unnamed row numbers repeat when tables are joined."""
        return [column for column in self._contents.label_columns(tuple(exclude)) if column.header or column.is_text]

    def descriptions(self, exclude: Collection[str] = ()) -> list[Column]:
        """The column of labels, then every other column of text, those that best tell the rows apart first."""
        texts = [column for column in self._contents.unused(exclude) if column.is_text]
        texts.sort(key=lambda column: -len(set(map(cell_text, column.cells[:SAMPLE]))))
        return list(dict.fromkeys([*self.identifiers(exclude)[:1], *texts]))

    # ---- Other views of the source ----

    def as_headed(self) -> "Table":
        """The table in which the source's own headers come before our names for its columns."""
        return replace(self, _columns={**self._columns, **self._contents.headed})

    def with_ones(self, name: str) -> "Table":
        """The table with one more column, which has no header."""
        ones = Column("", np.ones(len(self._contents.named[0].cells)), Notation("."))
        return replace(self, _columns={**self._columns, name: [ones]})

    def take(self, rows: NDArray[np.intp], totals: Mapping[Column, NDArray[np.float64]] | None = None) -> "Table":
        """Some rows, with `totals` in place of those columns' numbers."""
        return Table(self._contents, self._columns, rows if self._rows is None else self._rows[rows], totals or {})

    def split(self, name: str) -> dict[str, "Table"]:
        """One table for each value under a header, in order of first appearance."""
        codes, values = pd.factorize(self.as_headed().texts(name))
        order, bounds = np.argsort(codes, kind="stable"), pairwise([0, *np.bincount(codes).cumsum().tolist()])
        return {value: self.take(order[a:b]) for value, (a, b) in zip(values, bounds, strict=True)}

    # ---- Errors ----

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Restate a `RowError` about this table's rows with the source's own line and header."""
        try:
            yield
        except RowError as error:
            header = self.column(error.column).header if error.column in self else error.column
            raise self.error(error.index, header, error.problem) from None

    def require_values(self, column: Column, present: NDArray[np.bool_], problem: Callable[[str], str]) -> None:
        """Raise for the first row that has no value. `problem` says what is wrong with a cell's text."""
        if present.all():
            return
        row = self._row(index := int(present.argmin()))
        if (text := column.texts[row]) and column.cells.dtype == object and not cell_text(column.cells[row]):
            raise self.error(index, column.header, "the cell is merged with the one above; give each row its own value")
        raise self.error(index, column.header, missing_value(text) if is_missing(text) else problem(text))

    def place(self, index: int) -> str:
        """The source's own name for a row, such as "line 5"."""
        return self._contents.sheet.place(self._row(index))

    def error(self, index: int, header: str, problem: str) -> InputError:
        labels = [column.texts[self._row(index)] for column in self._contents.label_columns(())[:1]]
        label, column = f" ({labels[0]})" if any(labels) else "", f", column {header!r}" if header else ""
        return InputError(f"{self.name}, {self.place(index)}{label}{column}: {problem}")

    def _row(self, index: int) -> int:
        return index if self._rows is None else int(self._rows[index])
