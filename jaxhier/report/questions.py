"""What a report asks of a posterior. Imports neither JAX nor pandas, so a config is validated at once."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.report.scales import Scale
from jaxhier.summaries.statistics import choose


@dataclasses.dataclass(frozen=True, kw_only=True)
class Questions:
    """The defaults are cheap, and none of them costs more than in proportion to the number of groups."""

    title: str | None = None
    measure: str | None = None  # what θ is, such as "OR"; ratios are then also shown on their own scale
    quantiles: tuple[float, ...] = (0.025, 0.5, 0.975)
    level: float = 0.95
    interval: Literal["central", "shortest"] = "central"
    thresholds: tuple[float | Literal["mean"], ...] = ()  # on the scale shown; "mean" is the raw estimates'
    replicates: int | None = None  # of each kind; 0 for no checks; by default 10,000, or fewer of many groups
    statistics: tuple[str | dict[str, Any], ...] = ("default",)
    loo: bool = True
    compare: bool = False  # with complete pooling, by leave-one-out
    bayes_factors: bool = True  # given where every prior is proper and the model has a grid
    ranks: bool = False
    best: Literal["highest", "lowest"] | None = None  # implies `ranks`
    differences: bool | tuple[tuple[str, str], ...] = False  # all pairs, or these
    new_size: float | tuple[float, ...] = ()  # a new group's n, standard error or exposure
    new_threshold: float | None = None  # for that group's observed y
    mixture: bool | int = False  # a mixture prior for a new group; a number fixes its components
    sensitivity: bool | tuple[str | dict[str, Any], ...] = False  # about twenty other priors, or these
    contrasts: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)  # weights, by name
    predictions: dict[str, Any] = dataclasses.field(default_factory=dict)  # a column for each covariate
    figures: bool = True
    seed: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in options.keys() - set(names):
            raise InputError(f"{name!r} is not a question. The questions are: {', '.join(names)}.")
        return cls(**options)

    def __post_init__(self) -> None:
        for name in "quantiles", "thresholds", "new_size":
            object.__setattr__(self, name, _several(getattr(self, name)))
        self._require(
            "quantiles",
            self.quantiles and all(_within(q, limits.SMALLEST_TAIL, 1 - limits.SMALLEST_TAIL) for q in self.quantiles),
            "probabilities from 0.000001 to 0.999999",
        )
        self._require("quantiles", len(set(self.quantiles)) == len(self.quantiles), "different")
        self._require("level", _within(self.level, 0.01, 0.9999), "a probability from 0.01 to 0.9999")
        self._require("interval", self.interval in ("central", "shortest"), "'central' or 'shortest'")
        self._require("best", self.best in (None, "highest", "lowest"), "'highest' or 'lowest'")
        self._require("thresholds", all(t == "mean" or _within(t) for t in self.thresholds), "numbers or 'mean'")
        self._require("new_size", all(_within(size) and size > 0 for size in self.new_sizes), "positive")
        self._require("new_threshold", self.new_threshold is None or self.new_sizes, "given with a new_size")
        self._require("mixture", self.mixture in range(9), "true, false or a number of components up to 8")
        limits.require("replicates", self.replicates or 0)
        limits.require_seed(self.seed)
        choose(self.statistics)
        scale = self.scale
        for threshold in self.thresholds:
            if threshold != "mean":
                scale.theta(threshold)

    def _require(self, name: str, valid: Any, wanted: str) -> None:
        if not valid:
            raise InputError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")

    @property
    def scale(self) -> Scale:
        return Scale.of(self.measure)

    @property
    def new_sizes(self) -> tuple[float, ...]:
        return _several(self.new_size)

    def replicates_for(self, groups: int) -> int:
        return min(max(20_000_000 // groups, 200), 10_000) if self.replicates is None else self.replicates


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)


def _within(value: Any, low: float = -math.inf, high: float = math.inf) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high
