"""Dates and durations as numbers of days, whatever their dtype."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Time = Literal["date", "duration"]

_INFERRED: dict[str, Time] = {
    "date": "date",
    "datetime": "date",
    "datetime64": "date",
    "timedelta": "duration",
    "timedelta64": "duration",
}
_EPOCH, _DAY = np.datetime64("1970-01-01", "us"), np.timedelta64(1, "D")


def kind_of_time(values: NDArray[Any]) -> Time | None:
    """What the values that are present hold, if that is dates or durations."""
    if values.dtype.kind not in "OMm":
        return None
    return _INFERRED.get(pd.api.types.infer_dtype(values[~pd.isna(values)] if values.dtype == object else values))


def to_days(values: NDArray[Any], kind: Time) -> NDArray[np.float64]:
    """Dates count from 1970-01-01 in UTC, and may be ISO 8601 text. What is missing or is neither gives NaN."""
    if kind == "duration":
        spans = values if values.dtype.kind == "m" else pd.to_timedelta(values, errors="coerce").to_numpy()
    elif values.dtype.kind == "M":
        spans = values - _EPOCH
    else:
        spans = (
            pd.to_datetime(values, errors="coerce", utc=True, format="ISO8601").tz_localize(None).to_numpy() - _EPOCH
        )
    return spans.astype("m8[us]") / _DAY


def from_days(days: NDArray[np.float64], kind: Time) -> NDArray[Any]:
    spans = np.rint(days * 86_400e6).astype("m8[us]")
    return _EPOCH + spans if kind == "date" else spans
