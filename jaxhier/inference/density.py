"""The log posterior of the hyperparameters."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.models.contract import Collapsible, Model, Point, outer


def log_posterior(model: Model, point: Any) -> Array:
    """log p(point, y), which is the log posterior up to a constant, Jacobian included.

    `point` is (location, spread) in `model.coordinates`. With covariates the location is the vector of
    coefficients, intercept first.
    """
    require_float64("log_posterior")
    location, spread = point[:2] if isinstance(point, Point) else point
    return _log_posterior(model, jnp.asarray(location, float), jnp.asarray(spread, float))


def evaluate_grid(model: Model, first_axis: ArrayLike, second_axis: ArrayLike) -> Array:
    """`log_posterior` on the outer product of two axes, with shape (len(first_axis), len(second_axis))."""
    require_float64("evaluate_grid")
    if np.ndim(first_axis) != 1 or np.ndim(second_axis) != 1 or not (np.size(first_axis) and np.size(second_axis)):
        raise InputError("evaluate_grid takes two one-dimensional axes, neither of them empty.")
    if len(model.columns) > 2:
        raise InputError("A model with covariates has no two-dimensional grid; use log_posterior.")
    limits.require("grid points", np.size(first_axis) * np.size(second_axis))
    return _evaluate_grid(model, jnp.asarray(first_axis, float), jnp.asarray(second_axis, float))


@jax.jit
def _log_posterior(model: Model, location: Array, spread: Array) -> Array:
    point = model.point(location, spread)
    return model.log_prior(point) + jnp.sum(model.log_marginal(point))


@jax.jit
def _evaluate_grid(model: Model, locations: Array, spreads: Array) -> Array:
    return outer(model.log_prior, locations, spreads, cost=0) + model.likelihood_table(locations, spreads)


def require_float64(name: str) -> None:
    if not jax.config.jax_enable_x64:
        raise RuntimeError(f'{name} is wrong in float32. Call jax.config.update("jax_enable_x64", True) at start-up.')


class Density(NamedTuple):
    """A model reduced to what the hyperparameters' posterior needs, in shapes that rarely change."""

    model: Any  # one group: the priors and a new group's population
    likelihood: Any
    start: Any  # a location that suits the data

    def __call__(self, point: Point) -> Array:
        return self.model.log_prior(point) + self.likelihood(point)

    @property
    def collapsible(self) -> bool:
        return self.model.collapsible

    def collapse(self, spread: Array) -> tuple[Array, Point]:
        return self.likelihood.groups.collapse(spread, self.likelihood.times)

    def origin(self, spread: Array) -> tuple[Any, Any]:
        """Where to start the search for the location at a spread, and the unit in which to search."""
        if not isinstance(self.model, Collapsible):
            return self.start, 1.0
        guess = self.collapse(spread)[1]  # that of the model which this one restates, in the data's units
        return guess.location, 10 * guess.root

    @property
    def cost(self) -> int:
        """Array elements in one evaluation."""
        return max(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(self.likelihood))


def bounded_spread(coordinate: Any, lower: Any, upper: Any, xp: Any) -> tuple[Any, Any]:
    """The spread at a coordinate on the real line, and the log of its derivative.

    The two are the same unless the prior bounds exp(spread); then the density dies out smoothly at each bound.
    """
    log_excess = -xp.logaddexp(-coordinate, -xp.log(upper - lower))
    spread = xp.logaddexp(xp.log(lower), log_excess)
    return spread, 2 * log_excess - coordinate - spread
