"""From a user's table to a model."""

import importlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhier.data import effects
from jaxhier.data.tables import Table, read_table
from jaxhier.errors import InputError, require_known
from jaxhier.models import specs, validation
from jaxhier.models.contract import Model

_CLASSES = {  # without covariates, and with them
    "beta-binomial": ("beta_binomial.BetaBinomial", "beta_regression.BetaRegression"),
    "normal-normal": ("normal_normal.NormalNormal", "normal_regression.NormalRegression"),
    "gamma-poisson": ("gamma_poisson.GammaPoisson", None),
}
_UNCERTAINTIES = ("se", "variance", "margin")


def model_class(model: str | type[Model], covariates: bool = False) -> type[Model]:
    if not isinstance(model, str):
        return model
    require_known("model", model, _CLASSES)
    if (path := _CLASSES[model][covariates]) is None:
        raise InputError(f"{model} takes no covariates.")
    module, name = path.split(".")
    return getattr(importlib.import_module(f"jaxhier.models.{module}"), name)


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
        decimal: Any = None,
        sheet: str | None = None,
        encoding: str | None = None,
        **priors: Any,
    ) -> None:
        self.covariates = [covariates] if isinstance(covariates, str) else list(covariates or ())
        columns = {name.strip().lower(): header for name, header in (columns or {}).items()}
        if isinstance(source, pd.DataFrame):
            factors = {str(name).strip().lower() for name in source.select_dtypes("category")}
            self.covariates = [
                f"factor({name})" if name.strip().lower() in factors else name for name in self.covariates
            ]
        self.kind = model_class(model, bool(self.covariates))
        self.measure, self.by, self.sigma = None if measure is None else effects.measure_key(measure), by, sigma
        self._references: dict[str, str] = {}
        self.estimates = "se" in self.kind.columns
        self.options = dict(specs.parse_all(model, **priors)) if isinstance(model, str) else priors
        if "coefficient_prior" in priors and not self.covariates:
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
        if sigma is not None and self.covariates:
            raise InputError("sigma and covariates cannot be used together: reduce the observations to means first.")

        self.values = [name for name in self.kind.columns if name != "x"]
        if self.estimates:
            self.values = list(effects.MEASURES[self.measure].columns) if self.measure else ["y", *_UNCERTAINTIES]
        if unknown := columns.keys() - {"group", *self.values}:
            raise InputError(
                f"No column is called {min(unknown)!r} here; the names are group, {', '.join(self.values)}."
            )
        self.others = [_term(name)[1] for name in self.covariates] + ([by] if by else [])
        expected = [*self.values, *self.others]
        self.table = read_table(
            source, columns=columns, expected=expected, decimal=decimal, sheet=sheet, encoding=encoding
        )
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
        if self.by is None:
            return self._model(self.table)
        if not all(name in self.table for name in (*self.values, *self.others)):
            self._model(self.table.split(self.by).popitem()[1])  # a missing column is the whole file's error
        models: dict[str, Model | InputError] = {}
        for key, part in self.table.split(self.by).items():
            try:
                models[key] = self._model(part)
            except InputError as error:
                models[key] = error
        return models

    def _model(self, table: Table) -> Model:
        labels, notes = table.labels(exclude=self.others), []
        if self.measure:
            sizes = effects.effect_sizes(table, self.measure)
            arguments: dict[str, Any] = {"y": sizes.y, "variance": sizes.variance}
            if rows := np.flatnonzero(sizes.corrected).tolist():
                names = ", ".join(f"row {row + 1}" if labels is None else labels[row] for row in rows)
                notes.append(f"A zero cell led to 0.5 being added to each cell of: {names}.")
        else:
            arguments = {name: table.numbers(name) for name in self.values}
        with table.locating():
            if self.sigma is not None:
                if labels is None:
                    raise InputError("Individual observations need a group column.")
                labels, arguments["y"], arguments["se"] = effects.group_means(arguments["y"], labels, self.sigma)
            if self.covariates:
                arguments["covariates"] = dict(self._covariate(table, name) for name in self.covariates)
            model = self.kind(**arguments, labels=labels, **self.options)
        return model.replace(measure=self.measure, notes=tuple(notes)) if self.measure else model

    def _covariate(self, table: Table, name: str) -> tuple[str, np.ndarray]:
        function, column = _term(name)
        if function == "log" and name in table:
            return name, table.numbers(name)
        if function == "log":
            values = table.numbers(column)
            validation.require(values > 0, column, values, "its log is a covariate, so it must be positive, not {}")
            return name, np.log(values)
        if function is None and table.is_numeric(column):
            try:
                return name, table.numbers(column)
            except InputError as error:
                raise InputError(f"{error}. If it holds categories, name it as factor({column}).") from None
        texts = table.texts(column)
        # Coefficients of one name must mean the same in every data set.
        if column not in self._references:
            self._references[column] = min(self.table.texts(column))
        if self._references[column] not in texts:
            raise InputError(
                f"No group has {column} = {self._references[column]!r}, the level that others are compared with."
            )
        return column, texts


def _term(name: str) -> tuple[str | None, str]:
    """The function, if any, and the column in a covariate such as log(n) or factor(dose)."""
    match = re.fullmatch(r"(log|factor)\((.+)\)", name.strip())
    return (match[1], match[2]) if match else (None, name)


def read_model(model: str | type[Model], source: Any, **options: Any) -> Any:
    """The model of a file, a DataFrame or a bundled data set or, with `by`, a dict of them for `fit_many`.

    Options: `columns` (our names to your headers), `measure`, `covariates`, `by`, `uncertainty` (which of se,
    variance and margin to use), `margin_multiple`, `sigma` (rows are individual observations with this sd),
    `decimal`, `sheet`, `encoding`, and the model's priors.
    """
    return Reader(model, source, **options).read()


def effect_sizes(source: Any, measure: str, **options: Any) -> pd.DataFrame:
    """Each study's `y` and `variance` on a measure such as "OR", and whether a zero cell was `corrected`."""
    table = Reader("normal-normal", source, measure=measure, **options).table
    sizes, labels = effects.effect_sizes(table, measure), table.labels()
    columns = {"y": sizes.y, "variance": sizes.variance, "corrected": sizes.corrected}
    return pd.DataFrame(columns if labels is None else {"group": labels, **columns})
