"""y_j ~ Poisson(exposure_j · θ_j), θ_j ~ Gamma with mean m and sd m · cv, at the point (log m, log cv)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import ImproperPosteriorError
from jaxhier.models import default_priors, specs, validation
from jaxhier.models.contract import Hyper, Model, Point
from jaxhier.models.priors import PositivePrior
from jaxhier.numerics import chebyshev, tally
from jaxhier.numerics.distributions import Gamma, Poisson
from jaxhier.numerics.loops import bucket, padding, total
from jaxhier.numerics.special import deviance_term, factorial_rest, stirling_rest

_FEW_EXPOSURES = 128
_HYPER = {"log_mean": Hyper("location"), "mean": Hyper("location", np.exp), "cv": Hyper("spread", np.exp)}


class GammaPoisson(Model):
    """Event rates: `y` events over an `exposure` for each group.

    The default prior on m is exponential about ten times the observed rate, so results follow the exposure's
    units. That on the coefficient of variation is half-normal(2), which allows anything from equal rates to a few
    groups having all the events.
    """

    name = "gamma-poisson"
    columns = ("y", "exposure")
    coordinates = ("log_mean", "log_cv")
    effect = Gamma
    counts = True

    exposure: Any

    def __init__(
        self,
        y: Any,
        exposure: Any,
        *,
        labels: Sequence[Any] | None = None,
        mean_prior: Any = None,
        cv_prior: Any = None,
    ) -> None:
        y, exposure = validation.columns(y=y, exposure=exposure)
        validation.require_counts("y", y)
        validation.require_scale("exposure", exposure)
        cv_prior = "half-normal:2" if cv_prior is None else cv_prior
        priors = specs.parse_all(self.name, mean_prior=mean_prior, cv_prior=cv_prior)
        if priors["mean_prior"] == specs.DEFAULT:
            priors["mean_prior"] = default_priors.for_event_rates(y, exposure)
        super().__init__(
            y=y,
            exposure=exposure,
            labels=labels,
            priors=priors,
            location_prior=PositivePrior.of(priors["mean_prior"]),
            spread_prior=PositivePrior.of(priors["cv_prior"]),
        )

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return _HYPER

    def population(self, point: Point) -> Gamma:
        return Gamma(jnp.exp(-2 * point.spread), -2 * point.spread - point.location)

    def conditional(self, point: Point) -> Gamma:
        shape, log_rate = self.population(point)
        return Gamma(shape + self.y, jnp.logaddexp(log_rate, jnp.log(self.exposure)))

    def sampling(self, x: Array) -> Poisson:
        return Poisson(self.exposure * Gamma.constrain(x, jnp))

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

    def finite_moments(self) -> Mapping[str, int]:
        # As cv grows, each of the K groups with events gives the likelihood a factor cv⁻². And p(m | cv, y)
        # falls only like p(m) m^(−J/cv²), so a flat prior leaves log m a tail of length cv²/J.
        eventful = np.count_nonzero(self.y)
        flat = not self.location_prior.proper
        if flat and not eventful:
            raise ImproperPosteriorError(
                "The posterior is improper: there are no events, so under a flat prior nothing keeps the log of the "
                "mean rate from falling. Give it a proper prior, such as mean_prior = 'default' (--mean-prior default)."
            )
        decay = self.spread_prior.decay + 2 * (eventful - flat)
        below = lambda bound: int(bound > 1) + int(bound > 2)  # noqa: E731
        of_mean = below(len(self) / self.spread_prior.bounds[1] ** 2) if flat else 2
        return {
            "cv": below(decay),
            "log_mean": below(decay / 2) if flat else 2,
            "mean": of_mean,
            "new_group": min(of_mean, 1 + int(decay > 2)),
        }

    def landmarks(self) -> tuple[float, float, float]:
        events = self.y.sum() + 0.5
        return math.log(events / self.exposure.sum()), -math.log(events + 1) / 2 - 2, 3.0

    def likelihood(self) -> Any:
        favoured = math.exp(min(-2 * (self.spread_prior.landmark or 0), 100))
        if (size := tally.size_for(self.y, self._dispersions, favoured)) is None:
            return super().likelihood()
        logs, weights = np.log(self.exposure), np.array([np.ones(len(self)), self.y])
        if len(self) > _FEW_EXPOSURES:
            parts = [
                chebyshev.gather(logs[rows], weights[:, rows], chebyshev.PANEL_NODES) for rows in chebyshev.panels(logs)
            ]
            logs, weights = map(np.hstack, zip(*parts, strict=True))
        rows, real = padding(len(logs), bucket(len(logs), least=32))
        return _Gathered(tally.tally(self.y, size), logs[rows], *weights[:, rows] * real)

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        plain = super().likelihood_table  # which is smooth enough in log shape, twice the spread
        return chebyshev.interpolate_outer(lambda u, v: plain(u, v / 2), locations, 2 * spreads, 1e4 * len(self))

    def own_share(self, point: Point) -> Array:
        return jax.nn.sigmoid(jnp.log(self.exposure) - self.population(point).log_rate)

    def precisions(self) -> np.ndarray:
        return self.exposure

    def outcome_moments(self, effect: Gamma) -> tuple[Array, Array]:
        return self.exposure * effect.mean, self.exposure * (effect.mean + self.exposure * effect.variance)

    def _dispersions(self) -> np.ndarray:
        """Moment estimates of cv²."""
        expected = self.exposure * np.mean(self.y / self.exposure)
        return ((self.y - expected) ** 2 - self.y) / expected**2


class _Gathered(NamedTuple):
    """With z = log(exposure · m / shape), log p(y) = T(shape, y) − shape · log(1 + eᶻ) − y · log(1 + e⁻ᶻ).

    The last two are smooth in z, so a few log exposures stand for any number.
    """

    counts: tally.Tally
    log_exposure: Any
    groups: Any  # how many each stands for
    events: Any

    def __call__(self, point: Point) -> Array:
        shape, z = jnp.exp(-2 * point.spread), self.log_exposure + (point.location + 2 * point.spread)
        above = z > 0
        bend = jnp.log1p(jnp.exp(jnp.where(above, -z, z)))
        terms = shape * self.groups * (bend + jnp.where(above, z, 0)) + self.events * (bend - jnp.where(above, 0, z))
        return self.counts(shape) - total(terms)
