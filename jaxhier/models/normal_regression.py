"""Meta-regression: y_j ~ N(θ_j, se_j²), θ_j ~ N(x_j · β, τ²). Given τ, β integrates analytically."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jaxhier.models.contract import Hyper, Impropriety, Point
from jaxhier.models.normal_normal import NormalNormal
from jaxhier.models.priors import NormalPrior
from jaxhier.models.regression import Regression, coefficient_key
from jaxhier.numerics.arrays import Array, namespace, root
from jaxhier.numerics.special import HALF_LOG_2PI


class NormalRegression(Regression, NormalNormal):
    """`NormalNormal` with `covariates`, a DataFrame or a mapping of numeric and categorical columns.

    `mu_prior` is the intercept's prior and `coefficient_prior` that of every other coefficient, on the
    covariates' own scales. Both are flat by default.
    """

    columns = ("y", "se", "x")

    def __init__(
        self,
        y: ArrayLike,
        se: ArrayLike | None = None,
        *,
        covariates: Any,
        coefficient_prior: Any = None,
        **others: Any,
    ) -> None:
        NormalNormal.__init__(self, y, se, **others)
        slope = self._add_design(covariates, y, coefficient_prior)
        each = [self.location_prior] + [slope] * (self.x.shape[1] - 1)
        vars(self).update(location_prior=NormalPrior(*namespace(*self.location_prior, *slope).array(each).T))

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return self._with_coefficients(super().hyper)

    def log_prior(self, point: Point) -> Array:
        log_jacobian = jnp.sum(jnp.log(jnp.diagonal(self.to_user)))
        return self.location_prior(self.to_user @ point.location) + log_jacobian + self.spread_prior(point.spread)

    def collapse(self, spread: Array) -> tuple[Array, Point]:
        # Least squares by QR, with the priors as extra rows. Normal equations would square the range of se.
        prior, identity = self.location_prior, np.eye(self.x.shape[1])
        origin, prior_scale = identity[0] * self.y[0], root(prior.precision)
        scale = root(self.weights) / jnp.sqrt(self.se**2 + jnp.exp(2 * spread))
        q, r = jnp.linalg.qr(jnp.vstack([prior_scale[:, None] * self.to_user, scale[:, None] * self.x]))
        response = jnp.append(prior_scale * (prior.mean - self.to_user @ origin), scale * (self.y - self.y[0]))
        inverse = solve_triangular(r, identity)
        shift, centred = inverse @ (response @ q), self.replace(y=self.y - self.y[0])
        # With a positive diagonal, the root changes smoothly with τ and the data.
        point = Point(origin + shift, spread, inverse * jnp.sign(jnp.diagonal(r)))
        log_peak = jnp.sum(self.weights * centred.log_marginal(Point(shift, spread))) + self.log_prior(point)
        return log_peak + jnp.sum(HALF_LOG_2PI + jnp.log(jnp.diagonal(point.root))), point

    def _first_covariance(self, point: Point) -> Array:
        return self.x @ (point.root @ point.root[0]) if jnp.ndim(point.root) else jnp.zeros(())

    def flat_coefficients(self) -> dict[str, Array]:
        return dict(zip(map(coefficient_key, self.coefficient_names), self.location_prior.precision == 0, strict=True))

    def improprieties(self) -> Iterator[Impropriety]:
        has_prior = self.location_prior.precision > 0
        yield (
            self.undetermined(self.weights > 0, has_prior),
            lambda: (
                f"The posterior is improper: {len(self)} groups are too few, or too alike, to determine the "
                f"coefficients {', '.join(np.array(self.coefficient_names)[~has_prior])} under flat priors. Drop a "
                "covariate, or give them a normal prior such as coefficient_prior = 'normal:0,1' "
                "(--coefficient-prior normal:0,1)."
            ),
        )
        yield from super().improprieties()

    def landmarks(self) -> tuple[Array, Array, Array]:
        xp, prior = namespace(self.y, self.location_prior.mean), self.location_prior
        # `to_user` is diagonal but for its first row.
        slopes = prior.mean[1:] / xp.diagonal(self.to_user)[1:]
        expected = prior.mean[0] + (self.x[:, 1:] - self.to_user[0, 1:]) @ slopes
        widest = xp.maximum(
            xp.maximum(self.se.max(), xp.ptp(self.y)), abs(self.y - expected).max() * prior.precision.any()
        )
        return np.eye(self.x.shape[1])[0] * self.y[0], xp.log(self.se.min()) - 2, xp.log(widest) + 1
