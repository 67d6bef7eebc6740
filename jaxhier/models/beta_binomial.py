"""y_j ~ Binomial(n_j, θ_j), θ_j ~ Beta(α, β), at the point (log(α/β), log(α + β)). BDA3 section 5.3."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import ImproperPosteriorError
from jaxhier.models import default_priors, specs, validation
from jaxhier.models.contract import Hyper, Model, Point, outer
from jaxhier.models.priors import PositivePrior, ProportionPrior
from jaxhier.numerics import tally
from jaxhier.numerics.chebyshev import interpolate_outer
from jaxhier.numerics.distributions import Beta, Binomial, expit
from jaxhier.numerics.inversion import BetaBinomialCounts
from jaxhier.numerics.loops import largest
from jaxhier.numerics.special import deviance_term, factorial_rest, stirling_rest

_HYPER = {
    "logit_mean": Hyper("location"),
    "log_concentration": Hyper("spread"),
    "mean": Hyper("location", expit),
    "concentration": Hyper("spread", np.exp),
}


class BetaBinomial(Model):
    """Rates: `y` successes in `n` trials for each group.

    The default prior is p(α, β) ∝ (α + β)^-2.5, which is uniform on the mean α/(α + β) and on (α + β)^-½. Where
    successes or failures are rarer than 1 in 10, the mean's default follows the data: see `default_priors`.
    A prior is a NumPyro distribution or a string such as "beta:2,8" or "log-normal:3,2".
    """

    name = "beta-binomial"
    columns: ClassVar[tuple[str, ...]] = ("y", "n")
    coordinates = ("logit_mean", "log_concentration")
    effect = Beta
    counts = True
    pools_upward = True

    n: Any

    def __init__(
        self,
        y: Any,
        n: Any,
        *,
        labels: Sequence[Any] | None = None,
        mean_prior: Any = None,
        concentration_prior: Any = None,
    ) -> None:
        y, n = validation.columns(y=y, n=n)
        validation.require_counts("y", y)
        validation.require_counts("n", n)
        validation.require(y <= n, "y", y, lambda j: f"y = {y[j]:.0f} is above n = {n[j]:.0f}; are they swapped?")
        priors = specs.parse_all(self.name, mean_prior=mean_prior, concentration_prior=concentration_prior)
        if priors["mean_prior"] == specs.DEFAULT:
            priors["mean_prior"] = default_priors.for_proportions(y, n)
        super().__init__(
            y=y,
            n=n,
            labels=labels,
            priors=priors,
            location_prior=ProportionPrior.of(priors["mean_prior"]),
            spread_prior=PositivePrior.of(priors["concentration_prior"], default_power=-0.5),
        )

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return _HYPER

    def centre(self, point: Point) -> Array:
        """The logit of the population's mean for each group."""
        return point.location

    def population(self, point: Point) -> Beta:
        return Beta(_shape(self.centre(point), point.spread), _shape(-self.centre(point), point.spread))

    def conditional(self, point: Point) -> Beta:
        a, b = self.population(point)
        return Beta(a + self.y, b + (self.n - self.y))

    def sampling(self, x: Array) -> Binomial:
        return Binomial(self.n, x)

    def log_marginal(self, point: Point) -> Array:
        """log C(n, y) + log B(α + y, β + n − y) − log B(α, β).

        Stirling's formula turns this into minus the deviance of the table [[α, β], [y, n − y]], plus
        remainders. Differences of log-gamma values would lose every digit by α + β = e³⁰.
        """
        a, b = self.population(point)
        y, n, failures, size = self.y, self.n, self.n - self.y, a + b
        p, q = (a + y) / (size + n), (b + failures) / (size + n)
        excess = (a * failures - b * y) / (size + n)  # every cell is this far from what its margins expect
        deviance = deviance_term(a, size * p, excess) + deviance_term(b, size * q, -excess)
        trials = jnp.where(n > 0, n, 1.0)  # log 0 counts as 0 throughout: see `deviance_term`
        deviance += deviance_term(y, trials * p, -excess) + deviance_term(failures, trials * q, excess)
        posterior = stirling_rest(a + y) + stirling_rest(b + failures) - stirling_rest(size + n)
        prior = stirling_rest(a) + stirling_rest(b) - stirling_rest(size)
        return factorial_rest(n) - factorial_rest(y) - factorial_rest(failures) + posterior - prior - deviance

    def finite_moments(self) -> Mapping[str, int]:
        # As α + β → 0 the likelihood falls like (α + β)^K, where K groups have 0 < y < n; as it grows the
        # likelihood levels off, which leaves the prior's tail.
        decay = self.spread_prior.decay
        if not self.spread_prior.proper and not np.count_nonzero(self.y * (self.n - self.y)):
            raise ImproperPosteriorError(
                "The posterior is improper: no group has 0 < y < n, so under the default prior nothing keeps the "
                "concentration from 0. Give it a proper prior, such as concentration_prior = 'log-normal:3,2' "
                "(--concentration-prior log-normal:3,2)."
            )
        return {"concentration": (decay > 1) + (decay > 2)}

    def landmarks(self) -> tuple[float, float, float]:
        successes, trials = self.y.sum(), self.n.sum()
        return math.log((successes + 0.5) / (trials - successes + 0.5)), -5.0, math.log(trials + 1) + 3

    def likelihood(self) -> Any:
        favoured = max(math.exp(min(self.spread_prior.landmark or 0, 100)), self.spread_prior.bounds[0])
        if (size := tally.size_for(self.n, self._dispersions, favoured)) is None:
            return super().likelihood()
        return _Tallies.of(self.y, self.n, lambda counts: tally.tally(counts, size))

    def _dispersions(self) -> np.ndarray:
        """Moment estimates of 1/(α + β + 1)."""
        y, n = self.y[self.n > 1], self.n[self.n > 1]
        mean = np.clip(np.mean(y / n), 1e-300, 1 - 1e-16)
        return ((y - n * mean) ** 2 / (mean * (1 - mean)) - n) / (n * (n - 1))

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        return _tallied_table(self, locations, spreads)

    def predictive(self, effect: Beta) -> BetaBinomialCounts:
        return BetaBinomialCounts(self.n, effect.a, effect.b)

    def own_share(self, point: Point) -> Array:
        return self.n / (self.n + jnp.exp(point.spread))

    def precisions(self) -> np.ndarray:
        return self.n

    def outcome_moments(self, effect: Beta) -> tuple[Array, Array]:
        return self.n * effect.mean, self.n * effect.variance * (effect.a + effect.b + self.n)


@jax.custom_jvp
def _tallied_table(model: BetaBinomial, locations: Array, spreads: Array) -> Array:
    size, n = 96, jnp.asarray(model.n)
    tallies = _Tallies.of(model.y, n, lambda counts: tally.traced_tally(counts, size))
    # Either way each group may err by 1e-10: rounding costs a tally about 1e-15 · min(α + β, n).
    precise = (jnp.minimum(n, jnp.exp(spreads.max())).mean() <= 1e5) & (n.max() <= tally.largest_count(size))
    precise = ~largest(~precise)
    tables = partial(outer, tallies, cost=size), partial(Model.likelihood_table, model)
    table = partial(jax.lax.cond, precise, *tables)
    return interpolate_outer(table, locations, spreads, jnp.where(precise, jnp.inf, 1e4 * len(model)))


@_tallied_table.defjvp
def _plain_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """A tally sorts small counts into bins, and so has no derivative by them."""

    def plain(model: BetaBinomial, locations: Array, spreads: Array) -> Array:
        return interpolate_outer(partial(Model.likelihood_table, model), locations, spreads, 1e4 * len(model))

    return jax.jvp(plain, primals, tangents)


def _shape(logit_share: Array, log_concentration: Array) -> Array:
    return jnp.maximum(jnp.exp(log_concentration) * jax.nn.sigmoid(logit_share), 1e-280)


class _Tallies(NamedTuple):
    """log p(y | α, β) = T(α, y) + T(β, n − y) − T(α + β, n), where T(a, k) = log Γ(a + k)/(Γ(a) k!)."""

    successes: tally.Tally
    failures: tally.Tally
    trials: tally.Tally

    @classmethod
    def of(cls, y: Any, n: Any, count: Callable[[Any], tally.Tally]) -> "_Tallies":
        return cls(count(y), count(n - y), count(n))

    def __call__(self, point: Point) -> Array:
        a, b = _shape(point.location, point.spread), _shape(-point.location, point.spread)
        return self.successes(a) + self.failures(b) - self.trials(jnp.exp(point.spread))
