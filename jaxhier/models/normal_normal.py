"""y_j ~ N(θ_j, se_j²), θ_j ~ N(μ, τ²), at the point (μ, log τ). BDA3 section 5.4."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.data.effects import MEASURES, group_means
from jaxhier.errors import ImproperPosteriorError, InputError
from jaxhier.models import specs, validation
from jaxhier.models.contract import Collapsible, Hyper, Point, Weighted
from jaxhier.models.priors import NormalPrior, PositivePrior
from jaxhier.models.validation import ends
from jaxhier.numerics import chebyshev
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.loops import chunked_map
from jaxhier.numerics.special import HALF_LOG_2PI

_FEW_GROUPS = 4096
_HYPER = {"mu": Hyper("location"), "tau": Hyper("spread", np.exp)}


class NormalNormal(Collapsible):
    """Estimates `y` with known standard errors, given as one of `se`, `variance` and `margin`.

    A margin is `margin_multiple` standard errors. The default priors are flat on μ and on τ. A prior is a
    NumPyro distribution or a string such as "normal:0,4" or "half-normal:0.5".
    """

    name = "normal-normal"
    columns: ClassVar[tuple[str, ...]] = ("y", "se")
    coordinates = ("mu", "log_tau")
    effect = Normal

    se: Any

    def __init__(
        self,
        y: Any,
        se: Any = None,
        *,
        variance: Any = None,
        margin: Any = None,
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
        y, spread = validation.columns(y=y, **given)
        validation.require_within("y", y, -1e50, 1e50, "{} is beyond the limit of 1e50")
        validation.require_scale(next(iter(given)), spread)
        priors = specs.parse_all(self.name, mu_prior=mu_prior, tau_prior=tau_prior)
        super().__init__(
            y=y,
            se=spread if se is not None else spread**0.5 if margin is None else spread / margin_multiple,
            labels=labels,
            priors=priors,
            location_prior=NormalPrior.of(priors["mu_prior"]),
            spread_prior=PositivePrior.of(priors["tau_prior"]),
        )

    @classmethod
    def from_observations(cls, values: Any, groups: Sequence[Any], sigma: Any, **priors: Any) -> Self:
        """The model of individual observations with a known sd, reduced to group means with σ²/n_j."""
        labels, means, se = group_means(values, groups, sigma)
        return cls(means, se, labels=labels, **priors)

    @property
    def hyper(self) -> Mapping[str, Hyper]:
        return _HYPER

    def centre(self, point: Point) -> Normal:
        """The population's mean for each group."""
        return Normal(point.location, point.root)

    def population(self, point: Point) -> Normal:
        centre = self.centre(point)
        return Normal(centre.mean, jnp.sqrt(jnp.exp(2 * point.spread) + centre.variance))

    def conditional(self, point: Point) -> Normal:
        centre, between = self.centre(point), jnp.exp(2 * point.spread)
        shrinkage = self.se**2 / (self.se**2 + between)
        variance = shrinkage * (between + shrinkage * centre.variance)
        gap = centre.mean - self.y  # step from the nearer end, so that a distant y or μ costs no digits
        kept = between / (self.se**2 + between)
        return Normal(
            jnp.where(shrinkage < 0.5, self.y + shrinkage * gap, centre.mean - kept * gap), jnp.sqrt(variance)
        )

    def sampling(self, x: Array) -> Normal:
        return Normal(x, self.se)

    def predictive(self, effect: Normal) -> Normal:
        return _with_error(effect, self.se)

    def own_share(self, point: Point) -> Array:
        return 1 / (1 + self.se**2 / jnp.exp(2 * point.spread))

    def precisions(self) -> np.ndarray:
        return self.se**-2

    def outcome_moments(self, effect: Normal) -> tuple[Array, Array]:
        return effect.mean, effect.variance + self.se**2

    def log_marginal(self, point: Point) -> Array:
        return _with_error(self.population(point), self.se).log_density(self.y)

    def collapse(self, spread: Array, weights: Array) -> tuple[Array, Point]:
        total, mean, log_peak = self._pooled(spread, weights)
        prior = self.location_prior
        precision = total + prior.precision
        shift = prior.precision * (prior.mean - mean) / precision
        point = Point(mean + shift, spread, precision**-0.5)
        # p(y, τ) = p(y, μ, τ) / p(μ | τ, y) at any μ; take the mode.
        return log_peak - total * shift**2 / 2 + self.log_prior(point) + jnp.log(point.root) + HALF_LOG_2PI, point

    def _pooled(self, spread: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Given τ: the total precision, the weighted mean of y, and the log likelihood with μ at that mean."""
        variance = self.se**2 + jnp.exp(2 * spread)
        precision, origin = weights / variance, self.y[jnp.argmin(self.se)]
        total = jnp.sum(precision)
        mean = jnp.sum(precision * (self.y - origin)) / total
        terms = precision * (self.y - origin - mean) ** 2 + weights * (jnp.log(variance) + 2 * HALF_LOG_2PI)
        return total, origin + mean, -jnp.sum(terms) / 2

    def likelihood(self) -> Any:
        if len(self) <= _FEW_GROUPS or len(self.columns) > 2:
            return super().likelihood()
        parts = [_stand_ins(self.y[rows], self.se[rows]) for rows in chebyshev.panels(2 * np.log(self.se))]
        y, se, times = np.hstack(parts)
        return Weighted.of(self.replace(y=y, se=se), times)

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        total, mean, log_peak = chunked_map(lambda spread: self._pooled(spread, jnp.ones(())), spreads, len(self))
        return log_peak - total * (locations[:, None] - mean) ** 2 / 2

    def held_out(self, point: Point) -> tuple[Array, Array]:
        # Removing a group from a weighted least-squares fit needs only its leverage.
        centre, variance = self.centre(point), self.se**2 + jnp.exp(2 * point.spread)
        remaining = 1 - centre.variance / variance
        remaining = jnp.where(remaining > 1e-7, remaining, jnp.nan)  # too few digits are left: refit instead
        residual = (self.y - centre.mean) / remaining
        first = self.coefficients(point).mean[0] - self._first_covariance(point) * residual / variance
        return Normal(0.0, jnp.sqrt(variance / remaining)).log_density(residual), first

    def _first_covariance(self, point: Point) -> Array:
        """The covariance of the first coefficient with each group's centre."""
        return point.root**2

    def finite_moments(self) -> Mapping[str, int]:
        # p(τ | y) falls like p(τ) τ^-d, where d is the number of groups less the flat-prior coefficients.
        flat = self._flat_coefficients()
        spare = len(self) - len(flat)
        decay = spare + self.spread_prior.decay
        if decay <= 0:
            raise ImproperPosteriorError(
                f"The posterior is improper: a flat prior on tau needs at least {len(self) - spare + 2} groups, "
                f"and there {'is' if len(self) == 1 else 'are'} {len(self)}. {tau_advice(self.measure)}"
            )
        return dict.fromkeys(["tau", "new_group", *flat], int(decay > 1) + int(decay > 2))

    def _flat_coefficients(self) -> list[str]:
        return ["mu"] if self.location_prior.precision == 0 else []

    def landmarks(self) -> tuple[float, float, float]:
        (low, high), (least, most), (mean, precision) = ends(self.y), ends(self.se), self.location_prior
        widest = max(most, high - low, abs(mean - self.y[0]) if precision > 0 else 0)
        return self.y[0], math.log(least) - 2, math.log(widest) + 1


def _with_error(effect: Normal, se: Array) -> Normal:
    return Normal(effect.mean, jnp.sqrt(effect.variance + se**2))


def tau_advice(measure: str | None) -> str:
    """Which prior to give τ. Never one from the estimates: a few that agree by chance would then seem certain."""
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


def _stand_ins(y: np.ndarray, se: np.ndarray) -> np.ndarray:
    """The y, se and weights of a few groups with the likelihood of these, whose standard errors are alike.

    A group's log likelihood is smooth in log se², and a quadratic in y, which three values of y determine.
    """
    centre = y.mean()
    unit = max(y.std(), se[0], 4 * np.spacing(abs(centre)))
    values = centre + unit * np.array([-1.0, 0.0, 1.0])
    powers, stand_in_powers = (np.vander((each - centre) / unit, 3).T for each in (y, values))
    log_variance, moments = chebyshev.gather(2 * np.log(se), powers, chebyshev.PANEL_NODES)
    weights = np.linalg.solve(stand_in_powers, moments)
    return np.reshape(np.broadcast_arrays(values[:, None], np.exp(log_variance / 2), weights), (3, -1))
