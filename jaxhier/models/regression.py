"""What models with covariates share: a population whose centre is x_j · β."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jaxhier.errors import InputError, require_known
from jaxhier.models import specs, validation
from jaxhier.models.contract import Hyper, Model, Point
from jaxhier.models.design import Design
from jaxhier.models.priors import NormalPrior
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.distributions import Normal


def coefficient_key(name: str) -> str:
    """A coefficient's name among the hyperparameters."""
    return f"beta[{name}]"


class Regression(Model):
    """A point's location holds the coefficients of the standardised design `x`.

    Its first entry is then the population's centre at the average covariates, where the plain model's
    hyperparameters and the new group are reported.
    """

    x: Array
    to_user: Array  # takes the location to the coefficients of the user's covariates

    def _add_design(self, covariates: Any, y: Any, coefficient_prior: Any) -> NormalPrior:
        """Store the covariates, and give the prior of each coefficient but the intercept."""
        design = Design.of(covariates, len(self))
        validation.require_aligned({"y": y} | {f"the covariate {name!r}": each for name, each in covariates.items()})
        slopes = specs.parse_all(self.name, specs.COEFFICIENTS, {"coefficient_prior": coefficient_prior})
        vars(self).update(design=design, x=design.matrix(covariates), to_user=design.to_user)
        vars(self).update(coefficient_names=tuple(design.names), priors={**(self.priors or {}), **slopes})
        return NormalPrior.of(slopes["coefficient_prior"])

    @property
    def coding(self) -> Design:
        if self.design is None:
            raise InputError("A model that has been through JAX has only its covariates' numbers. Build it again.")
        return self.design

    @property
    def valid(self) -> Array:
        return super().valid & namespace(self.x).isfinite(self.x).all(axis=-1)

    def _with_coefficients(self, hyper: Mapping[str, Hyper]) -> Mapping[str, Hyper]:
        added = enumerate(self.coefficient_names, start=1)
        return {**hyper, **{coefficient_key(name): Hyper("location", coefficient=index) for index, name in added}}

    def centre(self, point: Point) -> Normal:
        mean = self.x @ point.location
        if jnp.ndim(point.root) == 0:
            return Normal(mean, jnp.zeros_like(mean))
        return Normal(mean, jnp.linalg.norm(self.x @ point.root, axis=-1))

    def centres(self, locations: Array) -> Array:
        return locations @ self.x.T

    def point(self, location: Array, spread: Array) -> Point:
        return Point(solve_triangular(self.to_user, location), spread)

    def named(self, points: Point) -> dict[str, np.ndarray]:
        coefficients = np.moveaxis(points.location @ self.to_user.T, -1, 0)
        return dict(zip(self.coefficient_names, coefficients, strict=True)) | {self.coordinates[1]: points.spread}

    def at(self, x: Array) -> Self:
        """New groups with these rows of the standardised design."""
        return self.take(np.zeros(len(x), int), labelled=False).replace(x=x, weights=np.zeros(len(x)))

    def unobserved(self) -> dict[str, np.ndarray]:
        return super().unobserved() | {"x": np.eye(self.x.shape[-1])[0]}

    def coefficients(self) -> Self:
        return self.new_group().followed_by(self.at(self.to_user))

    def leverages(self, weights: Array) -> Array:
        return np.sum(np.linalg.qr(np.sqrt(weights)[:, None] * self.x)[0] ** 2, axis=1)

    def undetermined(self, groups: Array, has_prior: Array) -> Array:
        """Whether these groups, and the priors that some of the user's coefficients have, leave a direction free."""
        xp = namespace(self.x, groups, has_prior)
        priors = has_prior[:, None] * self.to_user / xp.diagonal(self.to_user)[:, None]
        triangle = xp.linalg.qr(xp.vstack([priors, groups[:, None] * self.x]), mode="r")
        return abs(xp.diagonal(triangle)).min() < 1e-9

    def contrast_rows(self, weights: Mapping[str, float]) -> np.ndarray:
        """Σ weight · coefficient as a linear function of the location."""
        names = self.coefficient_names
        for name in weights:
            require_known("coefficient", name, names)
        row = np.array([[weights.get(name, 0.0) for name in names]], float)
        if not row.any() or not np.isfinite(row).all():
            raise InputError(f"A contrast needs finite weights that are not all 0; got {dict(weights)}.")
        return row @ self.to_user

    def arguments(self) -> dict[str, Any]:
        arguments = super().arguments()
        arguments["covariates"] = self.coding.covariates(arguments.pop("x"))
        return arguments
