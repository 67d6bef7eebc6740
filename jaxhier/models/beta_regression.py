"""Beta-binomial regression: the logit of each group's population mean is x_j · β."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import ImproperPosteriorError
from jaxhier.models import specs
from jaxhier.models.beta_binomial import BetaBinomial
from jaxhier.models.contract import Hyper, Model, Point, Weighted
from jaxhier.models.priors import NormalPrior
from jaxhier.models.regression import Regression
from jaxhier.numerics import tally
from jaxhier.numerics.special import log_rising


class BetaRegression(Regression, BetaBinomial):
    """`BetaBinomial` with `covariates`, a DataFrame or a mapping of numeric and categorical columns.

    `mean_prior` applies at the average covariates. `coefficient_prior` is that of every coefficient but the
    intercept, on the covariates' own scales, and is flat by default. There is no grid: `fit` uses HMC.
    """

    columns = ("y", "n", "x")
    gridded = False

    slope_prior: NormalPrior

    def __init__(self, y: Any, n: Any, *, covariates: Any, coefficient_prior: Any = None, **others: Any) -> None:
        BetaBinomial.__init__(self, y, n, **others)
        self._add_design(covariates, y)
        slopes = specs.parse_all(self.name, coefficient_prior=coefficient_prior)
        vars(self).update(priors={**(self.priors or {}), **slopes}, slope_prior=NormalPrior.of(*slopes.values()))

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return self._with_coefficients(super().hyper)

    def centre(self, point: Point) -> Array:
        return self.x @ point.location

    def log_prior(self, point: Point) -> Array:
        scales = jnp.diagonal(self.to_user)[1:]
        slopes = self.slope_prior(scales * point.location[1:]) + jnp.sum(jnp.log(scales))
        return self.location_prior(point.location[0]) + slopes + self.spread_prior(point.spread)

    def finite_moments(self) -> Mapping[str, int]:
        finite, mixed = super().finite_moments(), self.x[(self.y > 0) & (self.y < self.n)]
        # Groups at 0 or n bound a coefficient from one side only.
        if self.slope_prior.precision == 0 and (not len(mixed) or np.linalg.matrix_rank(mixed) < self.x.shape[1]):
            raise ImproperPosteriorError(
                f"The posterior may be improper: the {len(mixed)} groups with 0 < y < n are too few, or too alike, "
                f"to determine the coefficients {', '.join(self.coding.names)} under flat priors. Drop a covariate, or "
                "give them a normal prior such as coefficient_prior = 'normal:0,1' (--coefficient-prior normal:0,1)."
            )
        return finite

    def landmarks(self) -> tuple[Any, float, float]:
        start, low, high = super().landmarks()
        return np.eye(self.x.shape[1])[0] * start, low, high

    def likelihood(self) -> Any:
        plain = Model.likelihood(self)
        if self.n.sum() > 1e8 or self.n.max() > tally.largest_count(64):
            return plain
        from scipy.special import gammaln

        constant = -np.sum(gammaln(self.y + 1) + gammaln(self.n - self.y + 1))
        return _Separated(plain, tally.tally(self.n, 64), constant)


class _Separated(NamedTuple):
    """The likelihood in a few logs a group. Each group has its own α and β, so only the trials can be tallied."""

    plain: Weighted
    trials: tally.Tally
    constant: Any

    def __call__(self, point: Point) -> Array:
        groups, times = self.plain
        a, b = groups.population(point)
        outcomes = log_rising(a, groups.y) + log_rising(b, groups.n - groups.y)
        return jnp.sum(times * outcomes) + self.constant - self.trials(jnp.exp(point.spread))
