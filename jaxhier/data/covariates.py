"""Covariates as a user names them (dose, log(n), factor(site)), and their values in a table."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxhier.data.headers import header_key
from jaxhier.data.notation import missing_level, missing_levels
from jaxhier.data.tables import Table
from jaxhier.data.times import from_days
from jaxhier.errors import InputError, RowError, require_rows

_LOCAL_DATE = re.compile(r"\d\d?([ /.-])(\d\d?|[A-Za-z]{3,9})\1(\d\d){1,2}( \d\d?:.*)?")


class Term(NamedTuple):
    function: str | None  # "log" or "factor"
    column: str

    @classmethod
    def of(cls, text: str) -> "Term":
        match = re.fullmatch(r"(log|factor)\((.+)\)", text.strip())
        return cls(match[1], match[2]) if match else cls(None, text)

    @property
    def name(self) -> str:
        """What its coefficients are called."""
        return f"log({self.column})" if self.function == "log" else self.column


class Covariates:
    """Reads the terms from any part of a table, so that a coefficient means the same in every part."""

    def __init__(self, terms: Sequence[Term], whole: Table) -> None:
        self.terms, self.whole = terms, whole.as_headed()
        self._baselines: dict[str, str] = {}
        # A file may have taken the log itself.
        self.headers = [term.name if term.name in self.whole else term.column for term in terms]
        names = [term.name for term in terms]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"The covariate {name!r} is given twice. Give it once.")

    def notes(self) -> list[str]:
        """The units that dates and durations are given. A column that is not there is an error."""
        return [
            f"{column.header} counts in days{' from 1970-01-01' * (column.time == 'date')}."
            for term, column in zip(self.terms, map(self.whole.column, self.headers), strict=True)
            if term.function != "factor" and not column.categorical and column.time
        ]

    def read(self, table: Table) -> dict[str, NDArray[Any]]:
        table, terms = table.as_headed(), zip(self.terms, self.headers, strict=True)
        with table.locating():
            return {term.name: self._values(table, term, header) for term, header in terms}

    def _values(self, table: Table, term: Term, header: str) -> NDArray[Any]:
        column = table.column(header)
        if term.function == "log" and header == term.column:
            values = table.numbers(header, durations=True)
            require_rows(values > 0, header, values, "its log is a covariate, so it must be positive, not {}")
            return np.log(values)
        if term.function == "factor" or column.categorical:
            return self._levels(table, header)
        advice = f"If it holds categories, name it as factor({header})"
        if column.time:
            days = table.rows_of(column.days)
            table.require_values(column, np.isfinite(days), lambda text: f"{text!r} is not a {column.time}. {advice}.")
            return from_days(days, column.time)
        if column.is_numeric:
            table.require_values(
                column,
                np.isfinite(table.rows_of(column.numbers)),
                lambda text: f"{column.notation.problem(text)}. {advice}.",
            )
            return table.numbers(header)
        levels = self._levels(table, header)
        if all(map(_LOCAL_DATE.fullmatch, levels)):
            raise RowError(
                0, header, f"{levels[0]!r} is a date that could be misread; write it as 2024-12-31. {advice}."
            )
        spellings: dict[str, str] = {}
        for level in dict.fromkeys(levels):
            # Short codes, such as the genotypes AA, Aa and aa, are often told apart by their case.
            key = header_key(level).rstrip(".") if len(level) > 2 else level
            if (first := spellings.setdefault(key, level)) != level:
                problem = f"{level!r} may be {first!r} misspelled. If they differ, name the column as factor({header})."
                raise RowError(int((levels == level).argmax()), header, problem)
        return levels

    def _levels(self, table: Table, header: str) -> NDArray[np.object_]:
        column = table.column(header)
        texts = table.rows_of(column.texts)
        if missing := missing_levels(set(texts)):
            index = next(index for index, text in enumerate(texts) if text in missing)
            raise RowError(index, header, missing_level(texts[index]))
        if header not in self._baselines:
            levels = set(column.texts)
            self._baselines[header] = min(levels - missing_levels(levels))
        if (baseline := self._baselines[header]) not in texts:
            raise InputError(f"No group has {header} = {baseline!r}, the level that others are compared with.")
        return texts
