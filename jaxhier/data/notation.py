"""What the text of a cell means as a number, given that people differ over points and commas."""

import math
import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Literal, Self

Mark = Literal[".", ","]

_MISSING = re.compile(
    r"[-–—.?]*|\\N|#[\w/]+[!?]"  # a dash, a database's null, a spreadsheet's error
    r"|[(<\[#]?(n ?[/.]? ?[ar]|n[/.][ds]|nan|nat|null|none|blank|missing|no data|un(reported|specified|available)"
    r"|not[ _-](reported|available|applicable|stated|recorded|specified|given|known|described|mentioned|provided))"
    r"[)>\].*]*",
    re.IGNORECASE,
)

_SPACERS = " \u00a0\u2009\u202f'’"
_THOUSANDS: dict[Mark, str] = {".": "," + _SPACERS, ",": "." + _SPACERS}
_SPELLINGS: dict[Mark, re.Pattern[str]] = {
    mark: re.compile(
        rf"[+-]?(\d+[{mark}]?\d*|[{mark}]\d+|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{mark}]\d*)?)"
        r"([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, thousands in _THOUSANDS.items()
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", thousands) for mark, thousands in _THOUSANDS.items()}


def is_missing(text: str) -> bool:
    """Whether `text` is empty, or stands for a number that is: "NA", "n/a", "NR", "Not reported" and the like."""
    return _MISSING.fullmatch(text.strip()) is not None


def missing_levels(levels: Set[str]) -> set[str]:
    """Those of a covariate's levels that stand for a missing value. "None" is a real one, as is "-" beside "+"."""
    real = ("none", "-") if "+" in levels else ("none",)
    return {level for level in levels if is_missing(level) and level.lower() not in real}


def missing_value(text: str) -> str:
    return f"the value is missing ({text!r})" if text else "the value is missing"


def missing_level(text: str) -> str:
    return f"{missing_value(text)}; fill it in or delete the row" + (
        ", or rename it if it is a category" if text else ""
    )


def readings(text: str) -> dict[Mark, float]:
    """The value of `text` under each decimal mark that makes it a number: two values for "1,234"."""
    text = text.strip().replace("−", "-")
    return {
        mark: float(text.translate(_TO_PYTHON[mark]))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


@dataclass(frozen=True)
class Notation:
    """A table's decimal mark, or None where nothing settles it. `stated` says that the user chose it."""

    mark: Mark | None
    stated: bool = False

    @classmethod
    def infer(cls, texts: Iterable[str], default: Mark | None) -> Self:
        """The mark shown by cells such as "0,5" that have one reading, or `default` if there are none."""
        candidates = (readings(text) for text in texts if "." in text or "," in text)
        marks = {mark for values in candidates if len(values) == 1 for mark in values}
        if not marks:
            return cls(default)
        return cls(marks.pop() if len(marks) == 1 else None)

    def value(self, text: str) -> float:
        """The number that `text` spells, or NaN if it spells none or is ambiguous."""
        values = readings(text)
        if self.stated:
            return values.get(self.mark, math.nan) if self.mark else math.nan
        if len(set(values.values())) == 1:
            return values.popitem()[1]
        # An inferred mark may confirm a decimal, but only the user may turn "1,234" into a thousand.
        return values[self.mark] if values and self.mark and self.mark in text else math.nan

    def problem(self, text: str) -> str:
        """Why `text`, which is not missing, has no finite value."""
        values = readings(text)
        if not values or not all(map(math.isfinite, values.values())):
            return f"{text!r} is not a finite number"
        if self.stated:
            return f"{text!r} is not a number when the decimal mark is {self.mark!r}"
        return (
            f"{text!r} is ambiguous: it is {values['.']:.15g} with --decimal . "
            f"and {values[',']:.15g} with --decimal , so give one of those options"
        )
