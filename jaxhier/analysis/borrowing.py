"""A new group's distribution as a small conjugate mixture, to be the prior of a later study."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxhier.analysis.evaluation import effective_draws, finite_number, require_posterior
from jaxhier.analysis.heterogeneity import typical_precision
from jaxhier.errors import InputError
from jaxhier.numerics.distributions import Beta, Gamma, Normal
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import precise

_CLOSE_ENOUGH = 0.005
_MOST_COMPONENTS = 8


class _Local(NamedTuple):
    """Components at values x on the real line."""

    log_density: np.ndarray
    score: np.ndarray  # its derivative
    log_information: np.ndarray  # of one observation about x


class _Normals(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, width: np.ndarray) -> "_Normals":
        """The components that have roughly this centre and sd on the real line."""
        return cls(centre, width)

    def distribution(self) -> Any:
        from scipy import stats

        return stats.norm(self.mean, self.sd)

    def cdf(self, theta: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr((theta - self.mean) / self.sd)

    def sizes(self) -> np.ndarray:
        """How many observations each component is worth."""
        return self.sd**-2

    def shapes(self) -> list[np.ndarray]:
        """For each bounded end of θ, the powers with which the components' probabilities vanish there."""
        return []

    def at(self, x: np.ndarray) -> _Local:
        z = (x - self.mean) / self.sd
        return _Local(-(z**2) / 2 - np.log(self.sd * math.sqrt(2 * math.pi)), -z / self.sd, np.zeros(1))


class _Betas(NamedTuple):
    a: np.ndarray
    b: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, width: np.ndarray) -> "_Betas":
        return cls((1 + np.exp(centre)) / width**2, (1 + np.exp(-centre)) / width**2)

    def distribution(self) -> Any:
        from scipy import stats

        return stats.beta(self.a, self.b)

    def cdf(self, theta: np.ndarray) -> np.ndarray:
        from scipy.special import betainc

        return betainc(self.a, self.b, np.clip(theta, 0, 1))

    def sizes(self) -> np.ndarray:
        return self.a + self.b

    def shapes(self) -> list[np.ndarray]:
        return [self.a, self.b]

    def at(self, x: np.ndarray) -> _Local:
        from scipy.special import betaln

        log_p, log_q = -np.logaddexp(0, -x), -np.logaddexp(0, x)
        log_density = self.a * log_p + self.b * log_q - betaln(self.a, self.b)
        return _Local(log_density, self.a * np.exp(log_q) - self.b * np.exp(log_p), log_p + log_q)


class _Gammas(NamedTuple):
    shape: np.ndarray
    rate: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, width: np.ndarray) -> "_Gammas":
        return cls(width**-2, width**-2 * np.exp(-centre))

    def distribution(self) -> Any:
        from scipy import stats

        return stats.gamma(self.shape, scale=1 / self.rate)

    def cdf(self, theta: np.ndarray) -> np.ndarray:
        from scipy.special import gammainc

        return gammainc(self.shape, self.rate * np.maximum(theta, 0))

    def sizes(self) -> np.ndarray:
        return self.rate

    def shapes(self) -> list[np.ndarray]:
        return [self.shape]

    def at(self, x: np.ndarray) -> _Local:
        from scipy.special import gammaln

        scaled = np.minimum(x + np.log(self.rate), 300)
        return _Local(self.shape * scaled - np.exp(scaled) - gammaln(self.shape), self.shape - np.exp(scaled), x)


# The components, the unit of their effective sample size, and where on the real line θ still has its digits.
_FAMILIES: dict[Any, tuple[Any, str, tuple[float, float]]] = {
    Normal: (_Normals, "", (-np.inf, np.inf)),
    Beta: (_Betas, "trials", (-590, 28)),
    Gamma: (_Gammas, "units of exposure", (-590, 590)),
}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class MixturePrior:
    """Σ weight · component, heaviest first."""

    family: str  # "normal", "beta" or "gamma"
    weights: np.ndarray
    components: Any  # a named tuple of arrays: (mean, sd), (a, b) or (shape, rate)
    distance: float  # the largest gap between its distribution function and the exact one
    ess: float  # the effective sample size by the expected local information ratio; NaN if there is none
    ess_unit: str

    def __repr__(self) -> str:
        return (
            f"<{self.family} mixture prior: effective sample size (ELIR) {self.ess:.4g} {self.ess_unit}, "
            f"distance {self.distance:.2g}>\n{self.summary().to_string(float_format='{:.4g}'.format)}"
        )

    def summary(self) -> pd.DataFrame:
        """Each component's weight, parameters, mean and sd."""
        each = self.components.distribution()
        columns = {"weight": self.weights, **self.components._asdict(), "mean": each.mean(), "sd": each.std()}
        return pd.DataFrame(columns, pd.RangeIndex(1, len(self.weights) + 1, name="component"))

    def cdf(self, theta: Any) -> np.ndarray:
        return self.components.cdf(np.asarray(theta, float)[..., None]) @ self.weights

    def pdf(self, theta: Any) -> np.ndarray:
        return self.components.distribution().pdf(np.asarray(theta, float)[..., None]) @ self.weights


@precise
def mixture_prior(posterior: Posterior, components: int | None = None, *, sigma: float | None = None) -> MixturePrior:
    """The mixture nearest in Hellinger distance to a new group's θ: a meta-analytic predictive prior.

    By default it has the fewest components, up to 4, whose distribution function is within 0.005 of the exact
    one. The effective sample size counts trials, or exposure, or for normal effects observations whose sd is
    `sigma`, which defaults to a typical group's standard error.
    """
    from scipy.special import ndtr

    model = require_posterior(posterior)
    family, unit, (least, most) = _FAMILIES[model.effect]
    if components is not None and components not in range(1, _MOST_COMPONENTS + 1):
        raise InputError(f"components must be a whole number from 1 to {_MOST_COMPONENTS}, not {components!r}.")
    if sigma is not None and (unit or finite_number("sigma", sigma) <= 0):
        raise InputError("sigma is the sd of one observation: it must be positive, and needs normal effects.")

    levels = ndtr(np.linspace(-3.5, 3.5, 71))
    theta = posterior.describe("theta", model.new_group(), levels)[0, 2:]
    x = model.effect.unconstrain(theta)
    usable = (x > least) & (x < most)
    if len(np.unique(x[usable])) < 8:
        raise InputError("No mixture prior describes this posterior: a new group's θ is all but a fixed value.")
    theta, x, levels = theta[usable], x[usable], levels[usable]
    first, centre, third = np.interp([0.25, 0.5, 0.75], levels, x)
    frame = centre, (third - first) / 1.35

    for count in range(1, 5) if components is None else [int(components)]:
        weights, parts = _fit(family, count, theta, levels, *frame)
        distance = float(np.abs(parts.cdf(theta[:, None]) @ weights - levels).max())
        if distance <= max(_CLOSE_ENOUGH, effective_draws(posterior) ** -0.5):  # more would fit noise
            break
    ess = _elir(weights, parts, *frame)
    if not unit:
        sigma = sigma or typical_precision(model) ** -0.5
        ess, unit = ess * sigma**2, f"observations with sd {sigma:.4g}"
    return MixturePrior(model.effect.__name__.lower(), weights, parts, distance, ess, unit)


def _fit(
    family: Any, count: int, theta: np.ndarray, levels: np.ndarray, centre: float, scale: float
) -> tuple[np.ndarray, Any]:
    """Match the probabilities between the quantiles `theta`. Unlike moments, they always exist."""
    from scipy.optimize import least_squares
    from scipy.special import softmax

    def mixture(free: np.ndarray) -> tuple[np.ndarray, Any]:
        log_weight, shift, log_width = np.clip(free, -25, 25).reshape(3, count)
        return softmax(log_weight), family.around(centre + scale * shift, scale * np.exp(log_width))

    def root_masses(cdf: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(np.diff(np.nan_to_num(cdf), prepend=0, append=1), 0))

    def misses(free: np.ndarray) -> np.ndarray:
        weights, parts = mixture(free)
        # The slight pull towards 0 keeps a component that the fit does not need from wandering.
        return np.append(root_masses(parts.cdf(theta[:, None]) @ weights) - root_masses(levels), 1e-4 * free)

    zero, steps = np.zeros(count), np.arange(count) - (count - 1) / 2
    starts = [np.concatenate([zero, zero, 0.7 * steps]), np.concatenate([zero, steps / count, 0.1 * steps])]
    fits = [least_squares(misses, start, ftol=1e-6, max_nfev=100) for start in starts]
    weights, parts = mixture(min(fits, key=lambda fit: fit.cost).x)
    order = np.argsort(-weights)
    return weights[order], family(*(parameter[order] for parameter in parts))


def _elir(weights: np.ndarray, parts: Any, centre: float, scale: float) -> float:
    """E[−(log p)″ / Fisher information] (Neuenschwander et al. 2020), on the real line.

    That is the components' average size, less what their scores' disagreement costs.
    """
    if any(np.sum(shape <= 1) > 1 for shape in parts.shapes()):
        return math.nan  # the cost is infinite
    t, step = np.linspace(-12, 12, 9601, retstep=True)
    log_density, score, log_information = parts.at((centre + scale * np.sinh(t))[:, None])
    joint = log_density + np.log(weights)
    log_measure = np.log(scale * np.cosh(t) * step) - np.logaddexp.reduce(joint, axis=1) - np.ravel(log_information)
    cost = sum(
        np.exp(joint[:, i] + joint[:, j] + log_measure) @ (score[:, i] - score[:, j]) ** 2
        for i, j in itertools.combinations(range(len(weights)), 2)
    )
    size = float(weights @ parts.sizes() - cost)
    return size if size > 0 else math.nan
