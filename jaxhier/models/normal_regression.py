"""Meta-regression: y_j ~ N(θ_j, se_j²), θ_j ~ N(x_j · β, τ²). Given τ, β integrates analytically."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import ImproperPosteriorError
from jaxhier.models import specs
from jaxhier.models.contract import Hyper, Point
from jaxhier.models.normal_normal import NormalNormal
from jaxhier.models.priors import NormalPrior
from jaxhier.models.regression import Regression, coefficient_key
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.special import HALF_LOG_2PI


class NormalRegression(Regression, NormalNormal):
    """`NormalNormal` with `covariates`, a DataFrame or a mapping of numeric and categorical columns.

    `mu_prior` is the intercept's prior and `coefficient_prior` that of every other coefficient, on the
    covariates' own scales. Both are flat by default.
    """

    columns = ("y", "se", "x")

    def __init__(
        self, y: Any, se: Any = None, *, covariates: Any, coefficient_prior: Any = None, **others: Any
    ) -> None:
        NormalNormal.__init__(self, y, se, **others)
        self._add_design(covariates, y)
        slopes = specs.parse_all(self.name, coefficient_prior=coefficient_prior)
        each = [self.location_prior] + [NormalPrior.of(slopes["coefficient_prior"])] * (self.x.shape[1] - 1)
        vars(self).update(priors={**(self.priors or {}), **slopes}, location_prior=NormalPrior(*np.array(each).T))

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return self._with_coefficients(super().hyper)

    def centre(self, point: Point) -> Normal:
        return self._linear(self.x, point)

    def log_prior(self, point: Point) -> Array:
        log_jacobian = jnp.sum(jnp.log(jnp.diagonal(self.to_user)))
        return self.location_prior(self.to_user @ point.location) + log_jacobian + self.spread_prior(point.spread)

    def collapse(self, spread: Array, weights: Array) -> tuple[Array, Point]:
        # Least squares by QR, with the priors as extra rows. Normal equations would square the range of se.
        prior, origin = self.location_prior, jnp.zeros(self.x.shape[1]).at[0].set(self.y[0])
        scale = jnp.sqrt(weights) / jnp.sqrt(self.se**2 + jnp.exp(2 * spread))
        prior_scale = jnp.sqrt(prior.precision)
        q, r = jnp.linalg.qr(jnp.vstack([prior_scale[:, None] * self.to_user, scale[:, None] * self.x]))
        response = jnp.append(prior_scale * (prior.mean - self.to_user @ origin), scale * (self.y - self.y[0]))
        root = jnp.linalg.inv(r)
        shift = root @ (response @ q)
        centred = self.replace(y=self.y - self.y[0])
        log_peak = jnp.sum(weights * centred.log_marginal(Point(shift, spread))) + self.log_prior(
            Point(origin + shift, spread)
        )
        return log_peak + jnp.sum(HALF_LOG_2PI - jnp.log(jnp.abs(jnp.diagonal(r)))), Point(origin + shift, spread, root)

    def _first_covariance(self, point: Point) -> Array:
        return self.x @ (point.root @ point.root[0]) if jnp.ndim(point.root) else jnp.zeros(())

    def _flat_coefficients(self) -> list[str]:
        flat = self.location_prior.precision == 0
        names = [name for name, is_flat in zip(self.coding.names, flat, strict=True) if is_flat]
        columns = self.x[:, flat] if flat[0] else (self.x + self.coding.centre / self.coding.scale)[:, flat]
        if names and np.linalg.matrix_rank(columns) < len(names):
            raise ImproperPosteriorError(
                f"The posterior is improper: {len(self)} groups are too few, or too alike, to determine the "
                f"coefficients {', '.join(names)} under flat priors. Drop a covariate, or give them a normal prior "
                "such as coefficient_prior = 'normal:0,1' (--coefficient-prior normal:0,1)."
            )
        return [coefficient_key(name) for name in names]

    def landmarks(self) -> tuple[Any, float, float]:
        prior = self.location_prior
        expected = self.x @ np.linalg.solve(self.to_user, prior.mean) if prior.precision.any() else self.y
        widest = max(self.se.max(), np.ptp(self.y), np.abs(self.y - expected).max())
        return np.eye(self.x.shape[1])[0] * self.y[0], math.log(self.se.min()) - 2, math.log(widest) + 1
