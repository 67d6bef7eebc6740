"""θ_j ~ N(μ, τ²), at the point (μ, log τ)."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxhier.data.effects import MEASURES
from jaxhier.models import specs
from jaxhier.models.contract import Hyper, Impropriety, Model, Point, moments_below
from jaxhier.models.priors import NormalPrior, PositivePrior
from jaxhier.models.specs import Spec, rounded, scales_about
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.special import exp

_HYPER = {"mu": Hyper("location"), "tau": Hyper("spread", exp)}


class NormalPopulation(Model):
    """Effects on the real line, under `mu_prior` and `tau_prior`. A subclass states its likelihood."""

    coordinates = ("mu", "log_tau")
    effect = Normal
    prior_families = specs.NORMAL

    location_prior: NormalPrior

    @abstractmethod
    def sufficient(self, y: Array) -> tuple[Array, Array]:
        """The estimate and standard error of the normal curve in θ that is the likelihood of an outcome y."""

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return _HYPER

    def population(self, point: Point) -> Normal:
        centre = self.centre(point)
        return Normal(centre.mean, jnp.sqrt(jnp.exp(2 * point.spread) + centre.variance))

    def conditional(self, point: Point) -> Normal:
        (estimate, se), centre, between = self.sufficient(self.y), self.centre(point), jnp.exp(2 * point.spread)
        total = 1 / (se**2 + between)
        shrinkage, gap = se**2 * total, centre.mean - estimate
        # Step from the nearer end, so that a distant estimate or μ costs no digits.
        mean = jnp.where(shrinkage < 0.5, estimate + shrinkage * gap, centre.mean - between * total * gap)
        return Normal(mean, jnp.sqrt(shrinkage * (between + shrinkage * centre.variance)))

    def estimate(self, y: Array) -> Array:
        return self.sufficient(y)[0]

    def precisions(self) -> Array:
        return self.sufficient(self.y)[1] ** -2

    def own_share(self, point: Point) -> Array:
        return 1 / (1 + jnp.exp(-2 * point.spread) / self.precisions())

    def with_densities(self, priors: dict[str, Spec]) -> dict[str, Any]:
        location, spread = NormalPrior.of(priors["mu_prior"]), PositivePrior.of(priors["tau_prior"])
        return {"priors": priors, "location_prior": location, "spread_prior": spread}

    def landmarks(self) -> tuple[Array, Array, Array]:
        xp, (estimate, se), (mean, precision) = namespace(self.y), self.sufficient(self.y), self.location_prior
        widest = xp.maximum(xp.maximum(se.max(), xp.ptp(estimate)), xp.abs(mean - estimate[0]) * (precision > 0))
        return estimate[0], xp.log(se.min()) - 2, xp.log(widest) + 1

    def weighted_mean(self, spread: Array) -> tuple[Array, Array, Array]:
        """Given τ: each estimate's precision about μ, their total, and the mean that they weight."""
        estimate, se = self.sufficient(self.y)
        precision, origin = self.weights / (se**2 + jnp.exp(2 * spread)), estimate[jnp.argmin(se)]
        return precision, precision.sum(), origin + jnp.sum(precision * (estimate - origin)) / precision.sum()

    def location_guess(self, spread: Array) -> Normal:
        (_, total, mean), prior = self.weighted_mean(spread), self.location_prior
        precision = total + prior.precision
        return Normal(mean + prior.precision * (prior.mean - mean) / precision, 10 * precision**-0.5)

    def flat_coefficients(self) -> dict[str, Array]:
        """Whether each location parameter has a flat prior."""
        return {"mu": self.location_prior.precision == 0}

    def _decay(self) -> Array:
        """p(τ | y) falls like p(τ) τ^-d, where d is the number of groups less the flat-prior coefficients."""
        return self.weights.sum() - (self.location_prior.precision == 0).sum() + self.spread_prior.decay

    def improprieties(self) -> Iterator[Impropriety]:
        yield (
            self._decay() <= 0,
            lambda: (
                "The posterior is improper: a flat prior on tau needs at least "
                f"{np.sum(self.location_prior.precision == 0) + 2} groups, and there "
                f"{'is' if len(self) == 1 else 'are'} {len(self)}. {_tau_advice(self.measure)}"
            ),
        )

    def finite_moments(self) -> Mapping[str, Array]:
        xp, order = namespace(self.y), moments_below(self._decay())
        located = {name: xp.where(flat, order, 2) for name, flat in self.flat_coefficients().items()}
        return {"tau": order, "new_group": order, **located}

    def weak_priors(self) -> tuple[list[str], list[str]]:
        estimate, se = self.sufficient(self.y)
        scale = float(rounded(float(max(np.std(estimate), np.median(se))), 1))
        widest = rounded(4 * max(float(np.abs(estimate).max()), scale), 1)
        return [f"normal:0,{widest}", "flat", f"normal:0,{rounded(scale)}"], [*scales_about(scale), "flat"]

    def spread_advice(self) -> str | None:
        """Never a prior from the estimates: a few that agree by chance would then seem certain."""
        return _tau_advice(self.measure)


def _tau_advice(measure: str | None) -> str:
    known = MEASURES.get(measure or "")
    if known and known.tau_scale:
        prior = f"half-normal:{known.tau_scale}"
        return f"Unless you know better, for the {known.title} try tau_prior = {prior!r} (--tau-prior {prior})."
    advice = (
        "From what you know of the field, not from these estimates, judge how far a true effect could plausibly lie "
        "from the mean, and give half of that distance as the SCALE in half-normal:SCALE"
    )
    if known:
        return f"{advice}, for tau_prior (--tau-prior)."
    return (
        f"{advice}. Only if y is a log ratio or a standardised difference, try tau_prior = 'half-normal:0.5' "
        "(--tau-prior half-normal:0.5)."
    )
