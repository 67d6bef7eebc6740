"""What models with covariates share: a population whose centre is x_j · β."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import InputError, require_known
from jaxhier.models import validation
from jaxhier.models.contract import Hyper, Model, Point
from jaxhier.models.design import Design
from jaxhier.numerics.distributions import Normal


def coefficient_key(name: str) -> str:
    """A coefficient's name among the hyperparameters."""
    return f"beta[{name}]"


class Regression(Model):
    """A point's location holds the coefficients of the standardised design `x`.

    Its first entry is then the population's centre at the average covariates, where the plain model's
    hyperparameters and the new group are reported.
    """

    x: Any
    to_user: Any
    reported: Any  # the linear functions of the location that `coefficients` gives

    def _add_design(self, covariates: Any, y: Any) -> None:
        design = Design.of(covariates, len(self))
        validation.require_aligned({"y": y} | {f"the covariate {name!r}": each for name, each in covariates.items()})
        reported = np.vstack([np.eye(len(design.names))[0], design.to_user])
        vars(self).update(design=design, x=design.matrix(covariates), to_user=design.to_user, reported=reported)

    @property
    def coding(self) -> Design:
        assert self.design is not None, "a model that has been through JAX keeps only its numbers"
        return self.design

    def _with_coefficients(self, hyper: Mapping[str, Hyper]) -> Mapping[str, Hyper]:
        added = enumerate(self.coding.names, start=1)
        return {
            **hyper,
            **{coefficient_key(name): Hyper("location", coefficient=index) for index, name in added},
        }

    def point(self, location: Array, spread: Array) -> Point:
        return Point(jnp.linalg.solve(self.to_user, location), spread)

    def coefficients(self, point: Point) -> Normal:
        return self._linear(self.reported, point)

    @staticmethod
    def _linear(weights: Array, point: Point) -> Normal:
        mean = weights @ point.location
        exact = jnp.ndim(point.root) == 0
        return Normal(mean, jnp.zeros_like(mean) if exact else jnp.linalg.norm(weights @ point.root, axis=-1))

    def new_group(self) -> Self:
        return self.at(np.eye(self.x.shape[1])[:1])

    def at(self, x: np.ndarray) -> Self:
        """Stand-in groups with these rows of the standardised design."""
        return self.take(np.zeros(len(x), int), labelled=False).replace(x=x)

    def contrast_rows(self, weights: Mapping[str, float]) -> np.ndarray:
        """Σ weight · coefficient as a linear function of the location."""
        names = self.coding.names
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
