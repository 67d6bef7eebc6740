"""y_j ~ N(θ_j, se_j²), θ_j ~ N(μ, τ²). BDA3 section 5.4."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxhier.data.effects import group_means
from jaxhier.errors import InputError
from jaxhier.models import validation
from jaxhier.models.contract import Point
from jaxhier.models.populations.normal import NormalPopulation
from jaxhier.numerics import chebyshev
from jaxhier.numerics.arrays import Array, is_traced
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.loops import chunked_map
from jaxhier.numerics.special import HALF_LOG_2PI

_PANEL = 16  # Chebyshev nodes in each short range of variances
_SIDES = np.array([[-1.0], [0.0], [1.0]])


class NormalNormal(NormalPopulation):
    """Estimates `y` with known standard errors, given as one of `se`, `variance` and `margin`.

    A margin is `margin_multiple` standard errors. The default priors are flat on μ and on τ. A prior is a
    NumPyro distribution or a string such as "normal:0,4" or "half-normal:0.5".
    """

    name = "normal-normal"
    domains: ClassVar = {"y": "real", "se": "positive"}
    takes_variances = True

    se: Array

    def __init__(
        self,
        y: ArrayLike,
        se: ArrayLike | None = None,
        *,
        variance: ArrayLike | None = None,
        margin: ArrayLike | None = None,
        margin_multiple: float = 2.0,
        labels: Sequence[Any] | None = None,
        mu_prior: Any = None,
        tau_prior: Any = None,
    ) -> None:
        named = {"se": se, "variance": variance, "margin": margin}
        given = {name: values for name, values in named.items() if values is not None}
        if len(given) != 1:
            raise InputError(f"Give exactly one of se, variance and margin; got {' and '.join(given) or 'none'}.")
        if not 0 < margin_multiple < math.inf:
            raise InputError(f"margin_multiple must be positive, not {margin_multiple}.")
        if se is None:
            (name,), (y, spread) = given, validation.columns(y=y, **given)
            validation.enforce(() if is_traced(y) else validation.within("positive", name, spread), {name: spread})
            se = spread**0.5 if margin is None else spread / margin_multiple
        super().__init__(y, se, labels=labels, mu_prior=mu_prior, tau_prior=tau_prior)

    @classmethod
    def from_observations(cls, values: ArrayLike, groups: Sequence[Any], sigma: ArrayLike, **priors: Any) -> Self:
        """The model of individual observations with a known sd, reduced to group means with σ²/n_j."""
        labels, means, se = group_means(values, groups, sigma)
        return cls(means, se, labels=labels, **priors)

    def sufficient(self, y: Array) -> tuple[Array, Array]:
        return y, self.se

    def sampling(self, x: Array) -> Normal:
        return Normal(x, self.se)

    def predictive(self, effect: Normal) -> Normal:
        return _with_error(effect, self.se)

    def outcome_moments(self, effect: Normal) -> tuple[Array, Array]:
        return effect.mean, effect.variance + self.se**2

    def log_marginal(self, point: Point) -> Array:
        return _with_error(self.population(point), self.se).log_density(self.y)

    def collapse(self, spread: Array) -> tuple[Array, Point]:
        (total, mean, log_peak), prior = self._peak(spread), self.location_prior
        precision = total + prior.precision
        shift = prior.precision * (prior.mean - mean) / precision
        point = Point(mean + shift, spread, precision**-0.5)
        # p(y, τ) = p(y, μ, τ) / p(μ | τ, y) at any μ; take the mode.
        return log_peak - total * shift**2 / 2 + self.log_prior(point) + jnp.log(point.root) + HALF_LOG_2PI, point

    def _peak(self, spread: Array) -> tuple[Array, Array, Array]:
        """Given τ: the total precision, the weighted mean of y, and the log likelihood with μ at that mean."""
        precision, total, mean = self.weighted_mean(spread)
        log_variance = jnp.log(self.se**2 + jnp.exp(2 * spread)) + 2 * HALF_LOG_2PI
        return total, mean, -jnp.sum(precision * (self.y - mean) ** 2 + self.weights * log_variance) / 2

    def compressed(self, terms: int) -> Self:
        """A few weighted groups with the likelihood of these.

        A group's log likelihood is smooth in log se², and a quadratic in y, which three values of y determine.
        """
        panels = terms // 4
        if len(self) <= 6 * panels * _PANEL:
            return self
        centre = self.weighted_mean(jnp.log(self.se) @ self.weights / self.weights.sum())[2]
        powers = jnp.stack([self.weights * (self.y - centre) ** power for power in range(3)])
        log_variance, (count, first, second) = chebyshev.gather(2 * jnp.log(self.se), powers, panels * _PANEL, panels)
        # The outer values lie about as far out as the groups that they stand for, or their weights would cancel.
        mean_square = second.reshape(panels, -1).sum(axis=1) / jnp.maximum(count.reshape(panels, -1).sum(axis=1), 1)
        y = centre + jnp.sqrt(mean_square.repeat(_PANEL) + jnp.exp(log_variance) + (1e-15 * centre) ** 2) * _SIDES
        below, _, above = y - centre
        lower, upper = (
            (second - above * first) / (below * (below - above)),
            (second - below * first) / (above * (above - below)),
        )
        weights = jnp.concatenate([lower, count - lower - upper, upper])
        return self.replace(y=y.ravel(), se=jnp.tile(jnp.exp(log_variance / 2), 3), weights=weights)

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        total, mean, log_peak = chunked_map(self._peak, spreads, len(self))
        return log_peak - total * (locations[:, None] - mean) ** 2 / 2

    def held_out(self, point: Point) -> tuple[Array, Array]:
        # Removing a group from a weighted least-squares fit needs only its leverage.
        centre, variance = self.centre(point), self.se**2 + jnp.exp(2 * point.spread)
        remaining = 1 - centre.variance / variance
        remaining = jnp.where(remaining > 1e-7, remaining, jnp.nan)  # too few digits are left: refit instead
        residual = (self.y - centre.mean) / remaining
        first = jnp.ravel(point.location)[0] - self._first_covariance(point) * residual / variance
        return Normal(jnp.zeros(()), jnp.sqrt(variance / remaining)).log_density(residual), first

    def _first_covariance(self, point: Point) -> Array:
        """The covariance of the first coefficient with each group's centre."""
        return point.root**2


def _with_error(effect: Normal, se: Array) -> Normal:
    return Normal(effect.mean, jnp.sqrt(effect.variance + se**2))
