"""θ_j ~ Beta(α, β), at the point (log(α/β), log(α + β))."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.models import default_priors, specs
from jaxhier.models.contract import Hyper, Impropriety, Model, Point, moments_below
from jaxhier.models.priors import PositivePrior, ProportionPrior
from jaxhier.models.specs import Spec, scaled
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.distributions import Beta
from jaxhier.numerics.special import exp, expit

_HYPER = {
    "logit_mean": Hyper("location"),
    "log_concentration": Hyper("spread"),
    "mean": Hyper("location", expit),
    "concentration": Hyper("spread", exp),
}


class BetaPopulation(Model):
    """Proportions, under `mean_prior` and `concentration_prior`. A subclass states its likelihood."""

    coordinates = ("logit_mean", "log_concentration")
    effect = Beta
    prior_families = specs.BETA
    pools_upward = True

    @abstractmethod
    def sufficient(self, y: Array) -> tuple[Array, Array]:
        """The successes s and failures f for which the likelihood of an outcome y is proportional to θˢ (1 − θ)ᶠ."""

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return _HYPER

    def population(self, point: Point) -> Beta:
        return shapes(self.centre(point).mean, point.spread)

    def conditional(self, point: Point) -> Beta:
        (a, b), (successes, failures) = self.population(point), self.sufficient(self.y)
        return Beta(a + successes, b + failures)

    def estimate(self, y: Array) -> Array:
        successes, failures = self.sufficient(y)
        return successes / (successes + failures + (successes + failures == 0))

    def precisions(self) -> Array:
        successes, failures = self.sufficient(self.y)
        return successes + failures

    def own_share(self, point: Point) -> Array:
        return self.precisions() / (self.precisions() + jnp.exp(point.spread))

    def with_densities(self, priors: dict[str, Spec]) -> dict[str, Any]:
        if priors["mean_prior"].family == "default":
            priors["mean_prior"] = self._default_mean_prior()
        return {
            "priors": priors,
            "location_prior": ProportionPrior.of(priors["mean_prior"]),
            "spread_prior": PositivePrior.of(priors["concentration_prior"], default_power=-0.5),
        }

    def _default_mean_prior(self) -> Spec:
        successes, failures = self.sufficient(self.y)
        return default_priors.for_proportions(successes, successes + failures)

    def landmarks(self) -> tuple[Array, Array, Array]:
        xp, (successes, failures) = namespace(self.y), self._totals()
        return xp.log((successes + 0.5) / (failures + 0.5)), xp.array(-5.0), xp.log(successes + failures + 1) + 3

    def _totals(self) -> list[Array]:
        return [(self.weights * count).sum() for count in self.sufficient(self.y)]

    def improprieties(self) -> Iterator[Impropriety]:
        # As α + β → 0 the likelihood falls like (α + β)^K, where K groups have both successes and failures.
        yield (
            ~self.spread_prior.proper & ((self.weights * self.telling_groups()[0]).sum() == 0),
            lambda: (
                "The posterior is improper: no group has 0 < y < n, so under the default prior nothing keeps the "
                "concentration from 0. Give it a proper prior, such as concentration_prior = 'log-normal:3,2' "
                "(--concentration-prior log-normal:3,2)."
            ),
        )

    def finite_moments(self) -> Mapping[str, Array]:
        # As α + β grows the likelihood levels off, which leaves the prior's tail.
        return {"concentration": moments_below(self.spread_prior.decay)}

    def telling_groups(self) -> tuple[Array, str]:
        successes, failures = self.sufficient(self.y)
        return (successes > 0) & (failures > 0), "both events and failures"

    def weak_priors(self) -> tuple[list[str], list[str]]:
        logit = float(np.ravel(self.landmarks()[0])[0])
        scale = 8 * (1 + math.cosh(logit))  # a concentration at which the groups' logits have an sd near ½
        middle = round(math.log(scale))
        locations = [
            f"logit-normal:{round(logit)},2",
            "default",
            "beta:0.5,0.5",
            "logit-normal:0,1.5",
            "logit-normal:0,5",
        ]
        spreads = [f"log-normal:{middle + shift},{sd}" for sd in (2, 1) for shift in (0, -2, 2)]
        spreads += [f"log-normal:{middle},3", "pareto:1,0.5", "pareto:1,1.5", "default"]
        return locations, spreads + scaled("half-cauchy:{}", scale, 0.25, 1, 4) + scaled(
            "exponential:{}", 1 / scale, 1, 0.1
        )

    def swamped_by_prior(self, centres: np.ndarray, weights: np.ndarray) -> str | None:
        successes, failures = (count[self.informative] for count in self.sufficient(self.y))
        if not len(trials := successes + failures):
            return None
        rare, what, sign = (failures, "failures", -1) if successes.sum() > failures.sum() else (successes, "events", 1)
        seen, rates = default_priors.observed_rate(rare, trials, trials.sum()), expit(sign * centres)
        # A default that follows the data is meant to leave room above them.
        follows = (self.priors or {})["mean_prior"] == self._default_mean_prior() != specs.UNIFORM_PROPORTION
        if np.sqrt(weights @ rates**2) < (10 if follows else 3) * seen:
            return None
        mean = weights @ rates
        return (
            f"{what} are rare in these data, at a rate of {rare.sum() / trials.sum():.2g}, "
            f"yet their mean rate comes out as {mean:.2g} with sd {np.sqrt(weights @ (rates - mean) ** 2):.2g}"
        )


def shapes(logit_mean: Array, log_concentration: Array) -> Beta:
    return Beta(
        *(jnp.maximum(jnp.exp(log_concentration) * jax.nn.sigmoid(x), 1e-280) for x in (logit_mean, -logit_mean))
    )
