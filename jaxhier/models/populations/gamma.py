"""θ_j ~ Gamma with mean m and sd m · cv, at the point (log m, log cv)."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxhier.models import default_priors, specs
from jaxhier.models.contract import Hyper, Impropriety, Model, Point, moments_below
from jaxhier.models.priors import PositivePrior
from jaxhier.models.specs import Spec, scales_about
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.distributions import Gamma
from jaxhier.numerics.special import exp

_HYPER = {"log_mean": Hyper("location"), "mean": Hyper("location", exp), "cv": Hyper("spread", exp)}


class GammaPopulation(Model):
    """Positive rates, under `mean_prior` and `cv_prior`. A subclass states its likelihood."""

    coordinates = ("log_mean", "log_cv")
    effect = Gamma
    prior_families = specs.GAMMA
    default_priors: ClassVar = {"cv_prior": "half-normal:2"}

    @abstractmethod
    def sufficient(self, y: Array) -> tuple[Array, Array]:
        """The events k and exposure t for which the likelihood of an outcome y is proportional to θᵏ exp(−tθ)."""

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return _HYPER

    def population(self, point: Point) -> Gamma:
        return Gamma(jnp.exp(-2 * point.spread), -2 * point.spread - self.centre(point).mean)

    def conditional(self, point: Point) -> Gamma:
        (shape, log_rate), (events, exposure) = self.population(point), self.sufficient(self.y)
        return Gamma(shape + events, jnp.logaddexp(log_rate, jnp.log(exposure)))

    def estimate(self, y: Array) -> Array:
        events, exposure = self.sufficient(y)
        return events / exposure

    def precisions(self) -> Array:
        return self.sufficient(self.y)[1]

    def own_share(self, point: Point) -> Array:
        return jax.nn.sigmoid(jnp.log(self.precisions()) - self.population(point).log_rate)

    def with_densities(self, priors: dict[str, Spec]) -> dict[str, Any]:
        if priors["mean_prior"].family == "default":
            priors["mean_prior"] = default_priors.for_event_rates(*self.sufficient(self.y))
        location, spread = (PositivePrior.of(priors[name]) for name in ("mean_prior", "cv_prior"))
        return {"priors": priors, "location_prior": location, "spread_prior": spread}

    def landmarks(self) -> tuple[Array, Array, Array]:
        xp = namespace(self.y)
        events, exposure = ((self.weights * column).sum() for column in self.sufficient(self.y))
        return xp.log((events + 0.5) / exposure), -xp.log(events + 1.5) / 2 - 2, xp.array(3.0)

    def telling_groups(self) -> tuple[Array, str]:
        return self.sufficient(self.y)[0] > 0, "events"

    def improprieties(self) -> Iterator[Impropriety]:
        yield (
            ~self.location_prior.proper & ((self.weights * self.telling_groups()[0]).sum() == 0),
            lambda: (
                "The posterior is improper: there are no events, so under a flat prior nothing keeps the log of the "
                "mean rate from falling. Give it a proper prior, such as mean_prior = 'default' (--mean-prior default)."
            ),
        )

    def finite_moments(self) -> Mapping[str, Array]:
        # As cv grows, each of the K groups with events gives the likelihood a factor cv⁻². And p(m | cv, y)
        # falls only like p(m) m^(−J/cv²), so a flat prior leaves log m a tail of length cv²/J.
        xp, flat = namespace(self.y), ~self.location_prior.proper
        decay = self.spread_prior.decay + 2 * ((self.weights * self.telling_groups()[0]).sum() - flat)
        of_mean = xp.where(flat, moments_below(self.weights.sum() / self.spread_prior.bounds[1] ** 2), 2)
        return {
            "cv": moments_below(decay),
            "log_mean": xp.where(flat, moments_below(decay / 2), 2),
            "mean": of_mean,
            "new_group": xp.minimum(of_mean, 1 + (decay > 2)),
        }

    def weak_priors(self) -> tuple[list[str], list[str]]:
        log_rate = round(float(self.landmarks()[0]))
        return [f"log-normal:{log_rate},2", "default", "log-flat", f"log-normal:{log_rate},1"], scales_about(1.0)
