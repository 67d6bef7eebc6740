"""Sources whose cells carry their own types: workbooks, Parquet files and DataFrames."""

import hashlib
import io
import json
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxhier.data.columns import SAMPLE, Column, Sheet, cell_text, filled_rows, is_categorical
from jaxhier.data.headers import filled, find_header, matches, value_cells
from jaxhier.data.notation import Mark, Notation
from jaxhier.errors import InputError

Range = tuple[tuple[int, int], tuple[int, int]]  # the row and column of its first cell and of its last


class _Tab(NamedTuple):
    rows: list[list[Any]]
    merged: list[Range]


def read_workbook(content: bytes, name: str, wanted: Set[str], decimal: Mark | None, sheet: str | None) -> Sheet:
    """The table on the named sheet of a workbook, else on the only sheet that could hold it."""
    tabs = _tabs(content, name, sheet)
    tops = {title: [list(map(cell_text, row)) for row in tab.rows[:SAMPLE]] for title, tab in tabs.items()}
    titles = [title for title, top in tops.items() if any(map(filled, top))]
    # A sheet of notes has none of the wanted headers, and so is no rival to a sheet that has.
    titles = [title for title in titles if any(matches(row, wanted) for row in tops[title])] or titles
    if not titles:
        raise InputError(f"{name} has no data" + (f" on sheet {sheet!r}" if sheet else ""))
    if len(titles) > 1:
        raise InputError(f"{name} has data on sheets {', '.join(map(repr, titles))}; choose one with --sheet")

    (rows, merged), top = tabs[titles[0]], tops[titles[0]]
    index = find_header(top, wanted)
    cells = np.array(rows, dtype=object)
    # A merged label belongs to each of its rows. A merged number may be their total, so it stays on the first.
    shown = cells.copy()
    for (first, column), (last, _) in merged:
        if first > index and first < len(cells) and column < cells.shape[1]:
            shown[first : last + 1, column] = cells[first, column]
    body, spellings = list(cells[index + 1 :].T), list(shown[index + 1 :].T)
    return _sheet(name, top[index], body, wanted, decimal, lambda row: f"row {index + 2 + row}", spellings=spellings)


def _tabs(content: bytes, name: str, sheet: str | None) -> dict[str, _Tab]:
    """The named sheet, or every visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

    def tab(title: str) -> _Tab:
        try:
            found = book.get_sheet_by_name(title, load_merged_cells=True)
        except MergedCellsNotSupported:  # OpenDocument, where the lower rows of a merged cell are then empty
            return _Tab(book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False), [])
        return _Tab(found.to_python(skip_empty_area=False), found.merged_cell_ranges)

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if sheet is None:
            titles = [tab.name for tab in book.sheets_metadata if tab.visible == SheetVisibleEnum.Visible]
        elif not (titles := [title for title in book.sheet_names if title.casefold() == sheet.casefold()]):
            known = ", ".join(map(repr, book.sheet_names))
            raise InputError(f"{name} has no sheet {sheet!r}; its sheets are {known}")
        return {title: tab(title) for title in titles}
    except CalamineError as error:
        raise InputError(f"{name} cannot be read as a workbook: {error}") from None


def read_parquet(content: bytes, name: str, wanted: Set[str], decimal: Mark | None) -> Sheet:
    """The table in a Parquet file."""
    import arro3.io
    from arro3.core import DataType

    def array(column: Any) -> NDArray[Any]:
        is_number = DataType.is_integer(column.type) or DataType.is_floating(column.type)
        if is_number and len(column) and not column.null_count:
            return column.to_numpy()
        return np.fromiter(column.to_pylist(), object, len(column))

    if not content.endswith(b"PAR1"):
        raise InputError(f"{name} cannot be read as a Parquet file: it is cut short or encrypted")
    try:
        table = arro3.io.read_parquet(io.BytesIO(content)).read_all()
        headers, cells = table.column_names, list(map(array, table.columns))
        # Parquet has no categories of its own. Arrow notes them as dictionaries, and pandas in its metadata.
        noted = json.loads(table.schema.metadata.get(b"pandas", "{}"))
        categorical = {
            column["field_name"]
            for column in noted.get("columns", ())
            if column["pandas_type"] == "categorical" or str(column.get("numpy_type")).startswith("period")
        }
        categorical |= {
            name for name, kind in zip(headers, table.schema.types, strict=True) if DataType.is_dictionary(kind)
        }
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # arro3 reports some damage as a Rust panic, which is not an Exception
        raise InputError(f"{name} cannot be read as a Parquet file: {error}") from None
    if "__index_level_0__" in headers:  # the unnamed index of a DataFrame
        index = headers.index("__index_level_0__")
        headers, cells = ["", *headers[:index], *headers[index + 1 :]], [cells.pop(index), *cells]
    named = [level for level in noted.get("index_columns", ()) if level in headers]
    row_names = (named[0], cells[headers.index(named[0])]) if len(named) == 1 else None
    return _sheet(name, headers, cells, wanted, decimal, row_names=row_names, categorical=categorical)


def read_frame(frame: pd.DataFrame, wanted: Set[str], decimal: Mark | None) -> Sheet:
    """The table in a DataFrame. Named levels of its index are columns too."""
    index = frame.index
    levels = [level for level in index.names if level is not None and level not in frame.columns]
    series = [*map(index.get_level_values, levels), *(column for _, column in frame.items())]
    headers, cells = [cell_text(column.name) for column in series], [_array(column) for column in series]
    categorical = {cell_text(column.name) for column in series if is_categorical(column)}
    sheet = partial(_sheet, "the DataFrame", headers, cells, wanted, decimal, categorical=categorical)
    if index.nlevels > 1:
        names = np.fromiter((" / ".join(map(cell_text, key)) for key in index), object, len(index))
    elif index.name is None and index.equals(pd.RangeIndex(len(index))):
        return sheet()
    else:
        names = _array(index)
    return sheet(row_names=(index.name or "", names))


def frame_digest(frame: pd.DataFrame) -> str:
    """A SHA-256 of a DataFrame's headers, index and cells."""
    digest = hashlib.sha256(repr(list(frame.columns)).encode())
    digest.update(pd.util.hash_pandas_object(frame).to_numpy().tobytes())
    return digest.hexdigest()


def _array(column: pd.Series | pd.Index) -> NDArray[Any]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return column.to_numpy()
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy()
    return column.to_numpy(object)


def _sheet(
    name: str,
    headers: Sequence[str],
    cells: Sequence[NDArray[Any]],
    wanted: Set[str],
    decimal: Mark | None,
    place: Callable[[int], str] = lambda row: f"row {row + 1}",
    row_names: tuple[str, NDArray[Any]] | None = None,
    spellings: Sequence[NDArray[Any]] = (),
    categorical: Collection[str] = (),
) -> Sheet:
    if not any(headers):
        raise InputError(f"{name} has no columns")
    evidence = value_cells(headers, zip(*(column[:SAMPLE] for column in cells), strict=True), wanted)
    notation = Notation(decimal, stated=True) if decimal else Notation.infer(evidence, ".")
    # A row that has a name and no values is missing data, not an empty row.
    is_named = row_names is not None and (row_names[0] or row_names[1].dtype == object)
    kept = slice(None) if is_named else filled_rows(cells)
    columns = [
        Column(header, column[kept], notation, partial(shown.__getitem__, kept), header in categorical)
        for header, column, shown in zip(headers, cells, spellings or cells, strict=True)
    ]
    sheet = Sheet(name, columns, lambda row: place(row if isinstance(kept, slice) else kept[row]))
    if row_names is None:
        return sheet
    return replace(sheet, row_names=Column(str(row_names[0]), row_names[1][kept], notation))
