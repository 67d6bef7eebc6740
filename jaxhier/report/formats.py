"""Results for other programs: strict JSON, and CSV that a spreadsheet will not evaluate."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pandas as pd

from jaxhier.errors import InputError
from jaxhier.report.tables import with_index

if TYPE_CHECKING:
    from jaxhier.posteriors.posterior import Posterior

_ROWS_AT_ONCE = 2**16
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@＝＋－＠]|[\t\r\n])")  # a negative number is none


def writable(path: str | Path, overwrite: bool) -> Path:
    """The path, if a file may be written there."""
    path = Path(path)
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path} must name a file in a folder that exists.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    return path


def encode(document: Any) -> str:
    """Strict JSON, in ASCII so that it survives any terminal's encoding."""
    text = msgspec.json.encode(document, enc_hook=lambda scalar: scalar.item()).decode()
    return text if text.isascii() else json.dumps(json.loads(text))


def encode_with_groups(document: Mapping[str, Any], posterior: "Posterior", quantiles: Any) -> Iterator[str]:
    """The document with every one of the posterior's groups, a run at a time, so that millions need little memory."""
    yield encode({key: value for key, value in document.items() if key != "groups"})[:-1] + ',"groups":['
    for start in range(0, len(posterior.model), _ROWS_AT_ONCE):
        groups = posterior.to_dict(quantiles, slice(start, start + _ROWS_AT_ONCE))["groups"]
        yield "," * (start > 0) + encode(groups)[1:-1]
    yield "]}"


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write UTF-8 at full precision, with an apostrophe before text that a spreadsheet would evaluate."""
    import arro3.io
    from arro3.core import Array, DataType, Table

    def array(column: pd.Series) -> Array:
        values = column.to_numpy(object, na_value=None, copy=True).tolist()
        if column.dtype.kind in "fiu":
            return Array(values, DataType.float64() if column.dtype.kind == "f" else DataType.int64())
        return Array([None if value is None else _inert(value) for value in values], DataType.string())

    frame = with_index(frame, "quantity")
    names = [_inert(str(name)) for name in frame.columns]
    with Path(path).open("wb") as file:
        for start in range(0, max(len(frame), 1), _ROWS_AT_ONCE):
            columns = [array(column) for _, column in frame.iloc[start : start + _ROWS_AT_ONCE].items()]
            # Through memory, so that a full disk is Python's own error.
            arro3.io.write_csv(Table.from_arrays(columns, names=names), text := io.BytesIO(), header=not start)
            file.write(text.getvalue())


def _inert(value: Any) -> str:
    formula = isinstance(value, str) and not value[:1].isalnum() and _FORMULA.match(value)
    return f"'{value}" if formula else str(value)
