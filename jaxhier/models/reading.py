"""From a user's table to a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhier.data import effects, repeats
from jaxhier.data.covariates import Covariates, Term
from jaxhier.data.summaries import Summaries
from jaxhier.data.tables import Table, read_table
from jaxhier.errors import InputError
from jaxhier.models import catalogue, specs
from jaxhier.models.contract import Model

_UNCERTAINTIES = ("se", "variance", "margin")


class Reader:
    """How a table's columns become a model's arguments. See `read_model`."""

    def __init__(
        self,
        model: str | type[Model],
        source: Any,
        *,
        columns: Mapping[str, str] | None = None,
        measure: str | None = None,
        covariates: Sequence[str] = (),
        by: str | None = None,
        uncertainty: str | None = None,
        margin_multiple: float | None = None,
        sigma: float | None = None,
        independent: bool = False,
        sum: bool = False,
        keep_totals: bool = False,
        decimal: Any = None,
        sheet: str | None = None,
        encoding: str | None = None,
        **priors: Any,
    ) -> None:
        terms = list(map(Term.of, [covariates] if isinstance(covariates, str) else covariates or ()))
        columns = {name.strip().lower(): header for name, header in (columns or {}).items()}
        self.kind = catalogue.model_class(model, bool(terms))
        self.measure, self.by, self.sigma = None if measure is None else effects.measure_key(measure), by, sigma
        self.independent, self.sum, self.keep_totals = independent, sum, keep_totals
        self._summaries: Summaries | None = None
        self.estimates = self.kind.takes_variances
        self.options = priors
        if isinstance(model, str):  # so that a bad prior is one error, not one for each data set
            given = {name: prior for name, prior in priors.items() if prior is not None}
            self.options = dict(specs.parse_all(self.kind.name, catalogue.entry(model).priors, given))
        if "coefficient_prior" in priors and not terms:
            raise InputError("coefficient_prior needs covariates.")

        given = {"measure": measure, "uncertainty": uncertainty, "margin_multiple": margin_multiple, "sigma": sigma}
        given = {name: value for name, value in given.items() if value is not None}
        if given and not self.estimates:
            raise InputError(f"{next(iter(given))} is for the model normal-normal, not {self.kind.name}.")
        if len(given) > 1 and given.keys() != {"uncertainty", "margin_multiple"}:
            raise InputError(f"{' and '.join(given)} cannot be used together.")
        for name, number in ("sigma", sigma), ("margin_multiple", margin_multiple):
            if number is not None and not 0 < number < np.inf:
                raise InputError(f"{name} must be positive, not {number}.")
        if sigma is not None and terms:
            raise InputError("sigma and covariates cannot be used together: reduce the observations to means first.")

        self.values = list(self.kind.domains)
        if self.estimates:
            self.values = list(effects.MEASURES[self.measure].columns) if self.measure else ["y", *_UNCERTAINTIES]
        self.countable = self.kind.counts or "events_t" in self.values
        if sum and not self.countable:
            raise InputError("sum adds counts, and these data are not counts.")
        if independent and (sum or sigma is not None):
            raise InputError(f"independent and {'sum' if sum else 'sigma'} cannot be used together.")
        if unknown := columns.keys() - {"group", *self.values}:
            raise InputError(
                f"No column is called {min(unknown)!r} here; the names are group, {', '.join(self.values)}."
            )
        self.others = [term.column for term in terms] + ([by] if by else [])
        expected = [*self.values, *self.others]
        self.table = read_table(
            source, columns=columns, expected=expected, decimal=decimal, sheet=sheet, encoding=encoding
        )
        if sum and "n" in self.values and "n" not in self.table:
            self.table = self.table.with_ones("n")
        self.covariates = Covariates(terms, self.table)
        self.notes = self.covariates.notes()
        if "exposure" in self.values and self.table.column("exposure").time == "duration":
            self.notes.append("The exposure counts in days.")
        if self.estimates and not self.measure:
            chosen = uncertainty or next((name for name in columns if name in _UNCERTAINTIES), None)
            self.values = ["y"] if sigma is not None else ["y", self._uncertainty(chosen)]
            if sigma is not None and (found := [name for name in _UNCERTAINTIES if name in self.table]):
                raise InputError(
                    f"{self.table.name} has a column {found[0]}, which sigma would override. Use only one."
                )
            if margin_multiple is not None and "margin" not in self.values:
                raise InputError("margin_multiple needs a margin column.")
            self.options |= {} if margin_multiple is None else {"margin_multiple": margin_multiple}

    def _uncertainty(self, chosen: str | None) -> str:
        found = [name for name in _UNCERTAINTIES if name in self.table]
        if chosen is not None and chosen not in _UNCERTAINTIES:
            raise InputError(f"uncertainty must be one of {', '.join(_UNCERTAINTIES)}, not {chosen!r}.")
        if chosen is None and len(found) > 1:
            raise InputError(
                f"{self.table.name} has both {' and '.join(found)}. Choose one with uncertainty = {found[0]!r} "
                f"(--uncertainty {found[0]})."
            )
        if chosen is None and not found:
            raise InputError(
                f"{self.table.name} needs a column se, variance or margin; it has {', '.join(self.table.headers)}. "
                "Name yours with columns (--column variance=vi), or compute effects with a measure (--measure OR)."
            )
        return chosen or found[0]

    def read(self) -> Model | dict[str, Model | InputError]:
        parts = {"": self.table} if self.by is None else self.table.split(self.by)
        for name in self.values:  # a missing column is the whole file's error
            self.table.column(name)
        self.find_summaries(list(parts.values()))
        if self.by is None:
            return self._model(self.table)
        models: dict[str, Model | InputError] = {}
        for key, part in parts.items():
            try:
                models[key] = self._model(part)
            except InputError as error:
                models[key] = error
        return models

    def find_summaries(self, parts: Sequence[Table]) -> None:
        """Search all the data sets at once, since what is chance depends on how many there are."""
        if self.keep_totals:
            return
        found = {name: self.table.column(name) for name in self.values}
        columns = {name: each.days if each.time == "duration" else each.numbers for name, each in found.items()}
        for name in columns.keys() & {"variance", "margin"}:
            spread, multiple = columns.pop(name), self.options.get("margin_multiple", 2)
            columns["se"] = np.sqrt(np.abs(spread)) if name == "variance" else spread / multiple
        self._summaries = Summaries.of(self.table, parts, columns, self.others, self.sum)

    def groups_in(self, table: Table) -> Table:
        """The table with one row for each group or, with `sigma`, for each observation."""
        if self._summaries is not None:
            self._summaries.refuse(table)
        if self.sum:
            return repeats.summed(table, self.values, self.covariates.headers, self.others)
        return table

    def _model(self, rows: Table) -> Model:
        table, notes = self.groups_in(rows), list(self.notes)
        labels: Any = table.labels(exclude=self.others)
        if self.sum:
            shared = next((column.header for column in table.identifiers(self.others)), "") or "label"
            notes.append(f"Rows with the same {shared} were added: {len(rows):,} rows make {len(table):,} groups.")
        if self.measure:
            sizes = effects.effect_sizes(table, self.measure)
            arguments: dict[str, Any] = {"y": sizes.y, "variance": sizes.variance}
            if corrected := np.flatnonzero(sizes.corrected).tolist():
                names = ", ".join(f"row {row + 1}" if labels is None else labels[row] for row in corrected)
                notes.append(f"A zero cell led to 0.5 being added to each cell of: {names}.")
        else:
            arguments = {name: table.numbers(name, durations=name == "exposure") for name in self.values}
        if self.covariates.terms:
            arguments["covariates"] = self.covariates.read(table)
        if self.sigma is not None:
            labels, arguments["y"], arguments["se"] = effects.group_means(
                arguments["y"], table.groups(self.others), self.sigma
            )
        elif not self.independent:
            repeats.require_distinct(table, self.others, self.countable)
        with table.locating():
            model = self.kind(**arguments, labels=labels, **self.options)
        return model.replace(measure=self.measure, notes=tuple(notes)) if self.measure or notes else model


def read_model(model: str | type[Model], source: Any, **options: Any) -> Any:
    """The model of a file, a DataFrame or a bundled data set or, with `by`, a dict of them for `fit_many`.

    Options: `columns` (our names to your headers), `measure`, `covariates`, `by`, `uncertainty` (which of se,
    variance and margin to use), `margin_multiple`, `sigma` (rows are individual observations with this sd),
    `independent` or `sum` (rows that share a label are separate groups, or parts of one), `keep_totals` (rows
    that look like summaries are groups), `decimal`, `sheet`, `encoding`, and the model's priors.
    """
    return Reader(model, source, **options).read()


def effect_sizes(source: Any, measure: str, **options: Any) -> pd.DataFrame:
    """Each study's `y` and `variance` on a measure such as "OR", and whether a zero cell was `corrected`."""
    reader = Reader("normal-normal", source, measure=measure, **options)
    reader.find_summaries([reader.table])
    table = reader.groups_in(reader.table)
    sizes, labels = effects.effect_sizes(table, measure), table.labels()
    columns = {"y": sizes.y, "variance": sizes.variance, "corrected": sizes.corrected}
    return pd.DataFrame(columns if labels is None else {"group": labels, **columns})
