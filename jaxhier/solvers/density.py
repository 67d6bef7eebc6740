"""The log posterior of the hyperparameters."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.models.contract import Likelihood, Model, Point, outer
from jaxhier.numerics.arrays import Array
from jaxhier.numerics.loops import chunked_map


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
    if model.coefficient_names:
        raise InputError("A model with covariates has no two-dimensional grid; use log_posterior.")
    limits.require("grid points", np.size(first_axis) * np.size(second_axis))
    return _evaluate_grid(model, jnp.asarray(first_axis, float), jnp.asarray(second_axis, float))


@jax.jit
def _log_posterior(model: Model, location: Array, spread: Array) -> Array:
    point = model.point(location, spread)
    return model.log_prior(point) + jnp.sum(model.weights * model.log_marginal(point))


@jax.jit
def _evaluate_grid(model: Model, locations: Array, spreads: Array) -> Array:
    return outer(model.log_prior, locations, spreads, cost=0) + model.likelihood_table(locations, spreads)


def require_float64(name: str) -> None:
    if not jax.config.jax_enable_x64:
        raise RuntimeError(f'{name} is wrong in float32. Call jax.config.update("jax_enable_x64", True) at start-up.')


class Density(NamedTuple):
    """A model reduced to what the hyperparameters' posterior needs, in shapes that rarely change."""

    model: Model  # of a new group, for the priors and the population
    likelihood: Likelihood

    @classmethod
    def of(cls, model: Model, terms: int | None) -> "Density":
        """With the likelihood compressed to about so many terms or, without `terms`, as the plain sum."""
        return cls(model.new_group(), model if terms is None else model.compressed(terms))

    def __call__(self, point: Point) -> Array:
        return self.model.log_prior(point) + self.likelihood.log_likelihood(point)

    def collapse(self, spread: Array) -> tuple[Array, Point]:
        return cast(Model, self.likelihood).collapse(spread)

    @property
    def cost(self) -> int:
        """Array elements in one evaluation."""
        return max(np.size(leaf) for leaf in jax.tree.leaves(self.likelihood))

    def error(self, model: Model, points: Point, weights: Array) -> Array:
        """What the compression may cost the moments, in posterior sd, from a few weighted points."""
        if self.likelihood is model:
            return jnp.zeros(())
        both = lambda point: (self.likelihood.log_likelihood(point), model.log_likelihood(point))  # noqa: E731
        (compressed, plain), heaviest = chunked_map(both, points, len(model)), weights.argmax()
        # A gap that is the same everywhere moves only the evidence. A light tail still counts for much in an sd.
        gaps = compressed - plain
        varying = jnp.max(jnp.abs(gaps - gaps[heaviest]) * jnp.sqrt(weights / weights[heaviest]))
        constant = jnp.maximum(jnp.abs(gaps[heaviest]) - 1e-11 * jnp.abs(plain[heaviest]), 0)
        # With many groups the gaps are their sum's rounding, which averages out over the hundreds of nodes.
        return (varying + constant) / min(max(len(model) / 128, 1), 20)
