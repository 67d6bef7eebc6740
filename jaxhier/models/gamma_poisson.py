"""y_j ~ Poisson(exposure_j · θ_j), θ_j ~ Gamma with mean m and sd m · cv."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxhier.models.contract import Point
from jaxhier.models.populations.gamma import GammaPopulation
from jaxhier.numerics import chebyshev, tally
from jaxhier.numerics.arrays import Array
from jaxhier.numerics.distributions import Gamma, Poisson
from jaxhier.numerics.loops import total
from jaxhier.numerics.special import deviance_term, factorial_rest, stirling_rest


class GammaPoisson(GammaPopulation):
    """Event rates: `y` events over an `exposure` for each group.

    The default prior on m is exponential about ten times the observed rate, so results follow the exposure's
    units. That on the coefficient of variation is half-normal(2), which allows anything from equal rates to a few
    groups having all the events.
    """

    name = "gamma-poisson"
    domains: ClassVar = {"y": "count", "exposure": "positive"}

    exposure: Array

    def __init__(
        self,
        y: ArrayLike,
        exposure: ArrayLike,
        *,
        labels: Sequence[Any] | None = None,
        mean_prior: Any = None,
        cv_prior: Any = None,
    ) -> None:
        super().__init__(y, exposure, labels=labels, mean_prior=mean_prior, cv_prior=cv_prior)

    def sufficient(self, y: Array) -> tuple[Array, Array]:
        return y, self.exposure

    def sampling(self, x: Array) -> Poisson:
        return Poisson(self.exposure * Gamma.constrain(x))

    def log_marginal(self, point: Point) -> Array:
        """The negative binomial, as minus the deviance of (shape, y) against (shape, expected), plus remainders."""
        y, shape = self.y, jnp.exp(-2 * point.spread)
        # Beyond these limits the log density is linear in log m, and the expected count would overflow.
        log_expected = point.location + jnp.log(self.exposure)
        held = jnp.clip(log_expected, -200, 200)
        beyond = jnp.where(log_expected > held, -shape, y) * (log_expected - held)
        expected = jnp.exp(held)
        ratio = (shape + y) / (shape + expected)
        excess = shape / (shape + expected) * (expected - y)
        deviance = deviance_term(shape, shape * ratio, excess) + deviance_term(y, expected * ratio, -excess)
        return stirling_rest(shape + y) - stirling_rest(shape) - factorial_rest(y) - deviance + beyond

    def compressed(self, terms: int) -> "_Gathered":
        logs, weights = chebyshev.gather(
            jnp.log(self.exposure), jnp.stack([self.weights, self.weights * self.y]), terms
        )
        return _Gathered(tally.tally(self.y, self.weights, terms), logs, *weights)

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        plain = super().likelihood_table  # which is smooth enough in log shape, twice the spread
        return chebyshev.interpolate_outer(lambda u, v: plain(u, v / 2), locations, 2 * spreads, 1e4 * len(self))

    def outcome_moments(self, effect: Gamma) -> tuple[Array, Array]:
        return self.exposure * effect.mean, self.exposure * (effect.mean + self.exposure * effect.variance)


class _Gathered(NamedTuple):
    """With z = log(exposure · m / shape), log p(y) = T(shape, y) − shape · log(1 + eᶻ) − y · log(1 + e⁻ᶻ).

    The last two are smooth in z, so a few log exposures stand for any number.
    """

    counts: tally.Tally
    log_exposure: Array
    groups: Array  # how many each stands for
    events: Array

    def log_likelihood(self, point: Point) -> Array:
        shape, z = jnp.exp(-2 * point.spread), self.log_exposure + (point.location + 2 * point.spread)
        above = z > 0
        bend = jnp.log1p(jnp.exp(jnp.where(above, -z, z)))
        terms = shape * self.groups * (bend + jnp.where(above, z, 0)) + self.events * (bend - jnp.where(above, 0, z))
        return self.counts(shape) - total(terms)
