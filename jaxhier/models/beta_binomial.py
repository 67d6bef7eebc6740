"""y_j ~ Binomial(n_j, θ_j), θ_j ~ Beta(α, β). BDA3 section 5.3."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxhier.models.contract import Model, Point, outer
from jaxhier.models.populations.beta import BetaPopulation, shapes
from jaxhier.models.validation import Requirement
from jaxhier.numerics import tally
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.chebyshev import interpolate_outer
from jaxhier.numerics.distributions import Beta, Binomial
from jaxhier.numerics.inversion import BetaBinomialCounts
from jaxhier.numerics.loops import largest
from jaxhier.numerics.special import deviance_term, factorial_rest, stirling_rest


class BetaBinomial(BetaPopulation):
    """Rates: `y` successes in `n` trials for each group.

    The default prior is p(α, β) ∝ (α + β)^-2.5, which is uniform on the mean α/(α + β) and on (α + β)^-½. Where
    successes or failures are rarer than 1 in 10, the mean's default follows the data: see `default_priors`.
    A prior is a NumPyro distribution or a string such as "beta:2,8" or "log-normal:3,2".
    """

    name = "beta-binomial"
    domains: ClassVar = {"y": "count", "n": "count"}

    n: Array

    def __init__(
        self,
        y: ArrayLike,
        n: ArrayLike,
        *,
        labels: Sequence[Any] | None = None,
        mean_prior: Any = None,
        concentration_prior: Any = None,
    ) -> None:
        super().__init__(y, n, labels=labels, mean_prior=mean_prior, concentration_prior=concentration_prior)

    def requirements(self) -> Iterator[Requirement]:
        yield from super().requirements()
        yield self.y <= self.n, "y", lambda j: f"y = {self.y[j]:.0f} is above n = {self.n[j]:.0f}; are they swapped?"

    def sufficient(self, y: Array) -> tuple[Array, Array]:
        return y, self.n - y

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

    def compressed(self, terms: int) -> "_Tallies":
        counts = jnp.stack([self.y, self.n - self.y, self.n])
        return _Tallies(jax.vmap(lambda each: tally.tally(each, self.weights, terms))(counts))

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        return _tallied_table(self, locations, spreads)

    def predictive(self, effect: Beta) -> BetaBinomialCounts:
        return BetaBinomialCounts(self.n, effect.a, effect.b)

    def outcome_moments(self, effect: Beta) -> tuple[Array, Array]:
        return self.n * effect.mean, self.n * effect.variance * (effect.a + effect.b + self.n)


@jax.custom_jvp
def _tallied_table(model: BetaBinomial, locations: Array, spreads: Array) -> Array:
    size, n = 96, jnp.asarray(model.n)
    tallies = model.compressed(size)
    # Either way each group may err by 1e-10: rounding costs a tally about 1e-15 · min(α + β, n).
    precise = (jnp.minimum(n, jnp.exp(spreads.max())).mean() <= 1e5) & (n.max() <= tally.largest_count(size))
    precise = ~largest(~precise)
    tables = partial(outer, tallies.log_likelihood, cost=size), partial(Model.likelihood_table, model)
    table = partial(jax.lax.cond, precise, *tables)
    return interpolate_outer(table, locations, spreads, jnp.where(precise, jnp.inf, 1e4 * len(model)))


@_tallied_table.defjvp
def _plain_derivative(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """A tally sorts small counts into bins, and so has no derivative by them."""

    def plain(model: BetaBinomial, locations: Array, spreads: Array) -> Array:
        return interpolate_outer(partial(Model.likelihood_table, model), locations, spreads, 1e4 * len(model))

    return jax.jvp(plain, primals, tangents)


class _Tallies(NamedTuple):
    """log p(y | α, β) = T(α, y) + T(β, n − y) − T(α + β, n), where T(a, k) = log Γ(a + k)/(Γ(a) k!)."""

    stacked: tally.Tally  # of the successes, the failures and the trials

    def log_likelihood(self, point: Point) -> Array:
        outcomes = shapes(point.location * np.array([1.0, -1.0]), point.spread).a
        both = jax.vmap(tally.Tally.__call__)(select(self.stacked, slice(2)), outcomes)
        return both[0] + both[1] - select(self.stacked, 2)(jnp.exp(point.spread))
