"""The one interface that every method's result has."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.escapes import harmless_lines
from jaxhier.models.contract import Model, Point
from jaxhier.models.regression import Regression, coefficient_key
from jaxhier.numerics.arrays import Array
from jaxhier.runtime.devices import precise
from jaxhier.runtime.draws import stream_theta
from jaxhier.summaries.marginals import Quantity
from jaxhier.summaries.summary import LEVELS, check_levels, column_names, hyper_values

_NUMBERED = [f"theta[{number}]" for number in range(1, 129)]


class Posterior(ABC):
    """The posterior of a model's hyperparameters, of its groups and of a new group."""

    def __init__(self, model: Model, method: str, orders: Array) -> None:
        self.model, self.method = model, method
        self.orders = orders  # how many moments exist, for each hyperparameter and then a new group
        self._tables: dict[tuple[float, ...], np.ndarray] = {}

    # ---- What a method supplies ----

    @property
    @abstractmethod
    def diagnostics(self) -> dict[str, Any]:
        """How far to trust the result. Always holds "method", "converged" and "warnings"."""

    @abstractmethod
    def nodes(self) -> tuple[Point, np.ndarray]:
        """Points along one axis, and weights that sum to 1, for averages of smooth functions."""

    @abstractmethod
    def draw_points(self, count: int, seed: int = 0) -> Point:
        """Draws of the hyperparameters, whose `root` is 0."""

    @abstractmethod
    def _table(self, levels: np.ndarray) -> np.ndarray:
        """The values of `summary`."""

    @abstractmethod
    def describe(self, quantity: Quantity, groups: Model, levels: np.ndarray) -> np.ndarray:
        """The mean, sd and quantiles of θ, or of the population's centre, for any groups in the model's coordinates."""

    @abstractmethod
    def cdf(self, quantity: Quantity, groups: Model, x: np.ndarray) -> np.ndarray:
        """P(X ≤ x) for the same, with an x on the real line for each group."""

    @abstractmethod
    def spread_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Those of the model's second coordinate."""

    def nodes_for(self, groups: int) -> tuple[Point, np.ndarray]:
        """`nodes`, or fewer if they serve as well for an average of each of so many groups."""
        return self.nodes()

    @property
    def ess(self) -> float:
        """How many independent draws it is worth."""
        return math.inf

    @property
    def log_evidence(self) -> float | None:
        """log p(y), where the method gives it and every prior is proper."""
        return None

    # ---- The same for every method ----

    def __repr__(self) -> str:
        table = self.summary().to_string(max_rows=20, float_format="{:.4g}".format)
        warnings = (f"WARNING: {warning}" for warning in self.diagnostics["warnings"])
        return harmless_lines(f"<{self.method} posterior of {self.model!r}>", *warnings, table)

    def _repr_html_(self) -> str:
        from html import escape

        notes = "".join(f"<p><b>Warning:</b> {escape(note)}</p>" for note in self.diagnostics["warnings"])
        table = self.summary().to_html(max_rows=30, float_format="{:.4g}".format, na_rep="none")
        return f"<p>{escape(self.method)} posterior of <code>{escape(repr(self.model))}</code></p>{notes}{table}"

    @precise
    def table(self, quantiles: Sequence[float] = LEVELS) -> np.ndarray:
        """`summary` as an array, which is not yours to change."""
        levels = check_levels(quantiles)
        for known, table in self._tables.items():
            if known == tuple(levels):
                return table
            if (same := np.abs(levels[:, None] - known) < 1e-15).any(axis=1).all():
                return table[:, [0, 1, *(2 + same.argmax(axis=1))]]
        limits.require("values in memory", len(self.model) * (2 + len(levels)))
        if len(self._tables) >= 4:
            self._tables.clear()
        self._tables[tuple(levels)] = table = self._table(levels)
        table.flags.writeable = False
        return table

    def summary(self, quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """Mean, sd and quantiles of each hyperparameter, of `new_group`, and of each `theta[label]`.

        A moment that does not exist is NaN.
        """
        return _frame(self.table(quantiles), quantity_names(self.model), quantiles)

    def to_dict(self, quantiles: Sequence[float] = LEVELS, groups: slice = slice(None)) -> dict[str, Any]:
        """The document that `jaxhier fit --json` prints or, with `groups`, that with only some of them."""
        table, names, count = self.table(quantiles), column_names(check_levels(quantiles)), len(self.model.hyper)

        def columns(rows: np.ndarray) -> list[list[float | None]]:
            finite = np.isfinite(rows)
            return (rows if finite.all() else np.where(finite, rows.astype(object), np.array(None))).T.tolist()

        *hyper, new_group = (
            dict(zip(names, row, strict=True)) for row in zip(*columns(table[: count + 1]), strict=True)
        )
        document: dict[str, Any] = {"hyper": dict(zip(self.model.hyper, hyper, strict=True))}
        if self.model.coefficient_names:
            document["coefficients"] = {
                name: document["hyper"].pop(coefficient_key(name)) for name in self.model.coefficient_names
            }
        keys, rows = (
            ["group", *names],
            zip(self.model.group_labels(groups), *columns(table[count + 1 :][groups]), strict=True),
        )
        return document | {
            "new_group": new_group,
            "groups": [dict(zip(keys, row, strict=False)) for row in rows],
            "log_evidence": self.log_evidence,
            "priors": self.model.stated_priors,
            "diagnostics": self.diagnostics,
        }

    @precise
    def exceedance(self, threshold: float) -> pd.Series:
        """P(θ > threshold) for `new_group` and for each `theta[label]`."""
        distinct, index = self.model.distinct()
        above = self._above("theta", self.model.new_group().followed_by(distinct), threshold)
        above = np.append(above[0], above[1:][index])
        return pd.Series(above, quantity_names(self.model)[len(self.model.hyper) :], name=f"P(> {threshold:g})")

    @precise
    def mean_exceedance(self, threshold: float) -> float:
        """P(the population's mean > threshold), at the average covariates if there are any."""
        return float(self._above("centre", self.model.new_group(), threshold)[0])

    def _above(self, quantity: Quantity, groups: Model, threshold: float) -> np.ndarray:
        if np.ndim(threshold) or isinstance(threshold, str) or not math.isfinite(threshold):
            raise InputError(f"The threshold must be one finite number, not {threshold}.")
        x = self.model.effect.unconstrain(np.full(len(groups), threshold, float))
        return 1 - self.cdf(quantity, groups, x) if np.isfinite(x[0]) else 1.0 * (x < 0)

    @precise
    def sample(self, draws: int = 4000, seed: int = 0, groups: bool = True) -> dict[str, np.ndarray]:
        """Joint draws of each hyperparameter, of "new_group", and of "theta" with shape (draws, groups)."""
        limits.require("draws", draws, least=1)
        limits.require("values in memory", draws * len(self.model) if groups else draws)
        limits.require_seed(seed)
        return self.complete(self.draw_points(draws, seed), seed, groups)

    @precise
    def complete(self, points: Point, seed: int, groups: bool = True) -> dict[str, np.ndarray]:
        """`sample`, at these points."""
        model, coefficients = self.model, self.model.coefficients()
        # A new group and the groups follow the coefficients, so that each keeps its random numbers in a saved run.
        asked = coefficients.followed_by(model.new_group())
        count, asked = len(asked), asked.followed_by(model) if groups else asked
        values = np.empty((len(points.spread), len(asked)))
        for columns, draws in stream_theta(asked, points, seed):
            values[:, columns] = model.effect.constrain(draws)
        hyper = hyper_values(model.hyper, points.spread, coefficients.centres(points.location).T)
        named = {name: np.asarray(draws) for name, draws in hyper.items()} | {"new_group": values[:, count - 1]}
        return named | ({"theta": values[:, count:]} if groups else {})

    @precise
    def predict(self, covariates: Any, quantiles: Sequence[float] = LEVELS, mean: bool = False) -> pd.DataFrame:
        """A new group's θ at each row of `covariates` or, with `mean`, the population's mean there."""
        model = self._regression()
        x = model.coding.matrix(covariates)
        if not mean:
            values = self.describe("theta", model.at(x), check_levels(quantiles))
            return _frame(without_missing_moments(values, self.orders[-1]), None, quantiles)
        return self._linear(x, quantiles, None, model.effect.constrain)

    @precise
    def contrast(self, weights: Mapping[str, float], quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """Σ weight · coefficient, such as {"dose=high": 1, "dose=low": -1}."""
        return self._linear(self._regression().contrast_rows(weights), quantiles, ["contrast"], None)

    def _regression(self) -> Regression:
        if not isinstance(self.model, Regression):
            raise InputError("This needs a model with covariates.")
        return self.model

    def _linear(self, rows: np.ndarray, quantiles: Sequence[float], index: Any, transform: Any) -> pd.DataFrame:
        model = self._regression()
        values = self.describe("centre", model.at(rows), check_levels(quantiles))
        if transform is not None and not model.collapsible:
            points, weight = self.nodes()
            means = transform(points.location @ rows.T)
            values[:, 0], values[:, 2:] = weight @ means, transform(values[:, 2:])
            values[:, 1] = np.sqrt(weight @ (means - values[:, 0]) ** 2)
        # A combination has a moment if every coefficient in it does.
        used = np.abs(np.linalg.solve(model.to_user.T, rows.T).T * np.diag(model.to_user)) > 1e-12 * np.abs(rows).max()
        orders = np.where(used, self.orders[-1 - rows.shape[1] : -1], 2).min(axis=1)
        return _frame(without_missing_moments(values, orders), index, quantiles)


def quantity_names(model: Model) -> list[str]:
    if model.labels is None and len(model) <= len(_NUMBERED):
        return [*model.hyper, "new_group", *_NUMBERED[: len(model)]]
    labels = range(1, len(model) + 1) if model.labels is None else model.labels
    return [*model.hyper, "new_group", *[f"theta[{label}]" for label in labels]]


def without_missing_moments(values: np.ndarray, orders: Any) -> np.ndarray:
    values[:, :2] = np.where(np.reshape(orders, (-1, 1)) > np.arange(2), values[:, :2], np.nan)
    return values


def _frame(values: np.ndarray, index: Any, quantiles: Sequence[float]) -> pd.DataFrame:
    columns = _columns(tuple(np.atleast_1d(quantiles).tolist())).view()
    return pd.DataFrame(values, None if index is None else pd.Index(index, columns.dtype), columns, copy=True)


@functools.lru_cache(16)
def _columns(levels: tuple[float, ...]) -> pd.Index:
    return pd.Index(column_names(levels))  # which takes as long as the rest of a small frame
