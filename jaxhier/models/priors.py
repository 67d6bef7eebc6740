"""Log prior densities in a model's coordinates, Jacobians included.

The families for one kind of parameter are all cases of one formula, with their numbers as data. So changing
a prior compiles nothing, and different priors stack under `vmap`. Traced numbers that no prior has give NaN.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from jaxhier.errors import InputError
from jaxhier.models.specs import Spec
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.special import HALF_LOG_2PI

Number = Array | float


class _Terms(NamedTuple):
    """With z = log x − knot, log p(log x) = constant + power·z − linear·eᶻ − square·e²ᶻ
    − tail·log(1 + e²ᶻ) − precision·z²/2, for x between lower and upper."""

    constant: Number = 0.0
    knot: Number = 0.0
    power: Number = 1.0
    linear: Number = 0.0
    square: Number = 0.0
    tail: Number = 0.0
    precision: Number = 0.0
    lower: Number = 0.0
    upper: Number = math.inf


class PositivePrior(NamedTuple):
    """A prior on a positive quantity, as the density of its logarithm."""

    terms: Array
    custom: Any = None  # a NumPyro distribution

    @classmethod
    def of(cls, spec: Spec, default_power: float = 0.0) -> "PositivePrior":
        """The prior that `spec` names. "default" is the improper p(log x) ∝ x^default_power."""
        if spec.custom is None and not spec.traced:
            return cls(_known_terms(spec, default_power))
        terms = _terms(spec, default_power) if spec.custom is None else _support(spec)
        return cls(namespace(*terms).array(terms, float), spec.custom)

    def __call__(self, log_x: Array) -> Array:
        t = _Terms(*self.terms)
        z = log_x - t.knot
        grown = jnp.exp(jnp.minimum(z, 340.0))
        density = t.constant + t.power * z - (t.linear + t.square * grown) * grown - t.precision * z * z / 2
        density -= t.tail * jnp.log1p(grown * grown)
        if self.custom is not None:
            density += self.custom.log_prob(jnp.clip(grown, t.lower, t.upper))
        outside = (log_x < jnp.log(t.lower) - 1e-12) | (log_x > jnp.log(t.upper) + 1e-12)
        return jnp.where(outside, -jnp.inf, density)

    def from_line(self, coordinate: Array) -> tuple[Array, Array]:
        """log x at a coordinate on the real line, and the log of its derivative.

        The two are the same unless the prior has bounds; then the coordinate's density dies out smoothly at each.
        """
        xp, (lower, upper) = namespace(coordinate, self.terms), self.bounds
        log_lower = xp.where(lower > 0, xp.log(xp.where(lower > 0, lower, 1.0)), -np.inf)
        log_excess = -xp.logaddexp(-coordinate, -xp.log(upper - lower))
        log_x = xp.logaddexp(log_lower, log_excess)
        return log_x, 2 * log_excess - coordinate - log_x

    @property
    def bounds(self) -> Array:
        return self.terms[-2:]

    def between(self, lower: float, upper: float) -> "PositivePrior":
        """The same density, cut off at other bounds."""
        return self._replace(terms=np.append(self.terms[:-2], [lower, upper]))

    @property
    def proper(self) -> Array:
        t = _Terms(*self.terms)
        falls_to_zero = (t.power > 0) | (t.precision > 0) | (t.lower > 0)
        return (self.decay > 0) & falls_to_zero & (type(self.custom).__name__ != "ImproperUniform")

    @property
    def landmarks(self) -> Array:
        """Where along `from_line` the density bends, and where its bounds make it do so. Each is NaN if it does not."""
        xp, t = namespace(self.terms), _Terms(*self.terms)
        bend = xp.where(t.linear > 0, t.power, xp.where(t.square + t.tail + t.precision > 0, 1.0, np.nan))
        bound = xp.where(t.upper < np.inf, t.upper - t.lower, xp.where(t.lower > 0, t.lower, np.nan))
        return xp.stack([t.knot + xp.log(bend), xp.log(bound)])

    @property
    def decay(self) -> Array:
        """The r with which p(log x) falls like x⁻ʳ as x grows. Infinite if it falls faster, or is not known."""
        t = _Terms(*self.terms)
        light = (t.linear + t.square + t.precision > 0) | (t.upper < np.inf) | (self.custom is not None)
        return namespace(self.terms).where(light, np.inf, 2 * t.tail - t.power)


@functools.lru_cache(256)
def _known_terms(spec: Spec, default_power: float) -> np.ndarray:
    terms = np.array(_terms(spec, default_power), float)
    terms.setflags(write=False)  # the models of a batch share them
    return terms


def _terms(spec: Spec, default_power: float) -> _Terms:
    log: Any
    log_gamma: Any
    log, log_gamma = (jnp.log, gammaln) if spec.traced else (math.log, math.lgamma)
    stated: tuple[Any, ...] = spec.family, *spec.numbers
    match stated:
        case ("flat",):
            return _Terms()
        case ("log-flat",):
            return _Terms(power=0.0)
        case ("default",):
            return _Terms(power=default_power)
        case "uniform", low, high:
            return _Terms(-log(high - low), lower=low, upper=high)
        case "half-normal", scale:
            return _Terms(math.log(2) - HALF_LOG_2PI, log(scale), square=0.5)
        case "half-cauchy", scale:
            return _terms(Spec("half-t", (1.0, scale)), default_power)
        case "half-t", df, scale:
            constant = log(2) + log_gamma((df + 1) / 2) - log_gamma(df / 2) - log(math.pi) / 2
            return _Terms(constant, log(scale) + log(df) / 2, tail=(df + 1) / 2)
        case "exponential", rate:
            return _Terms(knot=-log(rate), linear=1)
        case "gamma", shape, rate:
            return _Terms(log(shape) - log_gamma(shape + 1), -log(rate), power=shape, linear=1)
        case "log-normal", mean, sd:
            return _Terms(-log(sd) - HALF_LOG_2PI, mean, power=0, precision=sd**-2)
        case "pareto", low, shape:
            return _Terms(log(shape), log(low), power=-shape, lower=low)
    raise InputError(f"{spec} is not a prior for a positive quantity.")


def _support(spec: Spec) -> _Terms:
    support = spec.custom.support
    lower, upper = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
    ends = Spec("custom", (lower, upper)).concrete()
    if support.is_discrete or not (ends.traced or lower >= 0):
        raise InputError(f"The prior {spec} must be continuous, on positive values only.")
    return _Terms(lower=ends.numbers[0], upper=ends.numbers[1])


class ProportionPrior(NamedTuple):
    """A beta or logit-normal prior on a proportion, as the density of its logit."""

    terms: Array

    @property
    def proper(self) -> bool:
        return True

    @classmethod
    def of(cls, spec: Spec) -> "ProportionPrior":
        xp, log_gamma = (jnp, gammaln) if spec.traced else (np, math.lgamma)
        if spec.family == "logit-normal":
            mean, sd = spec.numbers
            return cls(xp.array([-xp.log(sd) - HALF_LOG_2PI, 0.0, 0.0, mean, sd**-2]))
        a, b = spec.numbers
        # A default has one shape of 1, and the other may be so large that log-gammas would cancel.
        default = ((a == 1) | (b == 1)) & (a + b > 1e5)
        constant = xp.log(a) + xp.log(b) + ~xp.array(default) * (log_gamma(a + b) - log_gamma(a + 1) - log_gamma(b + 1))
        return cls(xp.array([constant, a, b, 0.0, 0.0]))

    def __call__(self, logit: Array) -> Array:
        constant, a, b, mean, precision = self.terms
        above = logit > 0  # each side has its own form, so that a large shape is never subtracted from itself
        outward = jnp.where(above, logit, -logit)
        beta = jnp.where(above, b, a) * outward + (a + b) * jnp.log1p(jnp.exp(-outward))
        return constant - beta - precision * (logit - mean) ** 2 / 2


class NormalPrior(NamedTuple):
    """Independent normal priors on real parameters. A precision of 0 is flat."""

    mean: Array
    precision: Array

    @property
    def proper(self) -> Array:
        return namespace(self.precision).all(self.precision > 0)

    @classmethod
    def of(cls, spec: Spec) -> "NormalPrior":
        mean, sd = spec.numbers or (0.0, math.inf)
        if spec.traced:
            return cls(jnp.asarray(mean, float), jnp.where(sd > 0, sd**-2, jnp.nan))
        return cls(np.float64(mean), np.float64(sd**-2))

    def __call__(self, x: Array) -> Array:
        constant = jnp.log(jnp.where(self.precision > 0, self.precision, 2 * math.pi)) / 2 - HALF_LOG_2PI
        return jnp.sum(constant - self.precision * (x - self.mean) ** 2 / 2)


Prior = PositivePrior | ProportionPrior | NormalPrior
