"""Beta-binomial regression: the logit of each group's population mean is x_j · β."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from jaxhier.models.beta_binomial import BetaBinomial
from jaxhier.models.contract import Hyper, Impropriety, Point
from jaxhier.models.priors import NormalPrior
from jaxhier.models.regression import Regression
from jaxhier.numerics import tally
from jaxhier.numerics.arrays import Array
from jaxhier.numerics.special import log_rising


class BetaRegression(Regression, BetaBinomial):
    """`BetaBinomial` with `covariates`, a DataFrame or a mapping of numeric and categorical columns.

    `mean_prior` applies at the average covariates. `coefficient_prior` is that of every coefficient but the
    intercept, on the covariates' own scales, and is flat by default. There is no grid: `fit` uses HMC.
    """

    columns = ("y", "n", "x")

    slope_prior: NormalPrior

    def __init__(
        self, y: ArrayLike, n: ArrayLike, *, covariates: Any, coefficient_prior: Any = None, **others: Any
    ) -> None:
        BetaBinomial.__init__(self, y, n, **others)
        vars(self).update(slope_prior=self._add_design(covariates, y, coefficient_prior))

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return self._with_coefficients(super().hyper)

    def log_prior(self, point: Point) -> Array:
        scales = jnp.diagonal(self.to_user)[1:]
        slopes = self.slope_prior(scales * point.location[1:]) + jnp.sum(jnp.log(scales))
        return self.location_prior(point.location[0]) + slopes + self.spread_prior(point.spread)

    def improprieties(self) -> Iterator[Impropriety]:
        yield from super().improprieties()
        # Groups at 0 or n bound a coefficient from one side only.
        mixed = self.telling_groups()[0] & (self.weights > 0)
        yield (
            ~self.slope_prior.proper & self.undetermined(mixed, np.zeros(self.x.shape[1])),
            lambda: (
                f"The posterior may be improper: the {mixed.sum()} groups with 0 < y < n are too few, or too alike, to "
                f"determine the coefficients {', '.join(self.coefficient_names)} under flat priors. Drop a covariate, "
                "or give them a normal prior such as coefficient_prior = 'normal:0,1' (--coefficient-prior normal:0,1)."
            ),
        )

    def landmarks(self) -> tuple[Array, Array, Array]:
        start, low, high = super().landmarks()
        return np.eye(self.x.shape[1])[0] * start, low, high

    def compressed(self, terms: int) -> "_Separated":  # type: ignore[override]
        constant = -jnp.sum(self.weights * (gammaln(self.y + 1) + gammaln(self.n - self.y + 1)))
        return _Separated(self, tally.tally(self.n, self.weights, terms), constant)


class _Separated(NamedTuple):
    """The likelihood in a few logs a group. Each group has its own α and β, so only the trials can be tallied."""

    groups: BetaRegression
    trials: tally.Tally
    constant: Array

    def log_likelihood(self, point: Point) -> Array:
        groups, (a, b) = self.groups, self.groups.population(point)
        outcomes = log_rising(a, groups.y) + log_rising(b, groups.n - groups.y)
        return jnp.sum(groups.weights * outcomes) + self.constant - self.trials(jnp.exp(point.spread))
