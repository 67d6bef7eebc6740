"""Log prior densities in a model's coordinates, Jacobians included.

The families for one kind of parameter are all cases of one formula, with their numbers as data. So changing
a prior compiles nothing, and different priors stack under `vmap`.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import InputError
from jaxhier.models.specs import Spec
from jaxhier.numerics.special import HALF_LOG_2PI


class _Terms(NamedTuple):
    """With z = log x − knot, log p(log x) = constant + power·z − linear·eᶻ − square·e²ᶻ
    − tail·log(1 + e²ᶻ) − precision·z²/2, for x between lower and upper."""

    constant: Any = 0.0
    knot: Any = 0.0
    power: Any = 1.0
    linear: Any = 0.0
    square: Any = 0.0
    tail: Any = 0.0
    precision: Any = 0.0
    lower: Any = 0.0
    upper: Any = math.inf


class PositivePrior(NamedTuple):
    """A prior on a positive quantity, as the density of its logarithm."""

    terms: Any
    custom: Any = None

    @classmethod
    def of(cls, spec: Spec, default_power: float = 0.0) -> "PositivePrior":
        """The prior that `spec` names. "default" is the improper p(log x) ∝ x^default_power."""
        if spec.custom is not None:
            return cls(np.array(_support(spec), float), spec.custom)
        return cls(_namespace(spec).array(_terms(spec, default_power), float))

    def __call__(self, log_x: Array) -> Array:
        t = _Terms(*self.terms)
        z = log_x - t.knot
        grown = jnp.exp(jnp.minimum(z, 340.0))
        density = t.constant + t.power * z - (t.linear + t.square * grown) * grown - t.precision * z * z / 2
        density -= t.tail * jnp.log1p(grown * grown)
        if self.custom is not None:
            density += self.custom.log_prob(jnp.clip(grown, t.lower, t.upper))
        inside = (log_x >= jnp.log(t.lower) - 1e-12) & (log_x <= jnp.log(t.upper) + 1e-12)
        return jnp.where(inside, density, -jnp.inf)

    @property
    def proper(self) -> bool:
        t = _Terms(*self.terms.tolist())
        falls_to_zero = t.power > 0 or t.precision > 0 or t.lower > 0
        return type(self.custom).__name__ != "ImproperUniform" and self.decay > 0 and falls_to_zero

    @property
    def bounds(self) -> np.ndarray:
        return self.terms[-2:]

    @property
    def landmark(self) -> float | None:
        """A value of log x where the density bends, if it does."""
        t = _Terms(*self.terms.tolist())
        if t.upper < math.inf or t.lower > 0:
            return math.log(t.upper - t.lower if t.upper < math.inf else t.lower)
        if t.linear:
            return t.knot + math.log(t.power)
        return t.knot if t.square or t.tail or t.precision else None

    @property
    def decay(self) -> float:
        """The r with which p(log x) falls like x⁻ʳ as x grows. Infinite if it falls faster, or is not known."""
        t = _Terms(*self.terms.tolist())
        light = self.custom is not None or t.linear or t.square or t.precision or t.upper < math.inf
        return math.inf if light else 2 * t.tail - t.power


def _namespace(spec: Spec) -> Any:
    """NumPy, unless the prior took its numbers from data that JAX is tracing."""
    return np if not spec.numbers or isinstance(spec.numbers[0], float) else jnp


def _terms(spec: Spec, default_power: float) -> _Terms:
    log = _namespace(spec).log
    match spec.family, *spec.numbers:
        case ("flat",):
            return _Terms()
        case ("log-flat",):
            return _Terms(power=0.0)
        case ("default",):
            return _Terms(power=default_power)
        case "uniform", float(low), float(high):
            return _Terms(-log(high - low), lower=low, upper=high)
        case "half-normal", float(scale):
            return _Terms(log(2) - HALF_LOG_2PI, log(scale), square=0.5)
        case "half-cauchy", float(scale):
            return _terms(Spec("half-t", (1.0, scale)), default_power)
        case "half-t", float(df), float(scale):
            constant = log(2) + math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - log(math.pi) / 2
            return _Terms(constant, log(scale) + log(df) / 2, tail=(df + 1) / 2)
        case "exponential", rate:
            return _Terms(knot=-log(rate), linear=1)
        case "gamma", float(shape), float(rate):
            return _Terms(-math.lgamma(shape), -log(rate), power=shape, linear=1)
        case "log-normal", float(mean), float(sd):
            return _Terms(-log(sd) - HALF_LOG_2PI, mean, power=0, precision=sd**-2)
        case "pareto", float(low), float(shape):
            return _Terms(log(shape), log(low), power=-shape, lower=low)
    raise InputError(f"{spec} is not a prior for a positive quantity.")


def _support(spec: Spec) -> _Terms:
    support = spec.custom.support
    lower, upper = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
    if support.is_discrete or not lower >= 0:
        raise InputError(f"The prior {spec} must be continuous, on positive values only.")
    return _Terms(lower=float(lower), upper=float(upper))


class ProportionPrior(NamedTuple):
    """A beta or logit-normal prior on a proportion, as the density of its logit."""

    terms: Any

    @property
    def proper(self) -> bool:
        return True

    @classmethod
    def of(cls, spec: Spec) -> "ProportionPrior":
        if spec.family == "logit-normal":
            mean, sd = spec.numbers
            return cls(np.array([-math.log(sd) - HALF_LOG_2PI, 0.0, 0.0, mean, sd**-2]))
        (a, b), xp = spec.numbers, _namespace(spec)
        if xp is jnp or 1 in (a, b):  # a default: the other shape may be so large that log-gammas would cancel
            return cls(xp.array([xp.log(a * b), a, b, 0.0, 0.0]))
        return cls(np.array([math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b), a, b, 0.0, 0.0]))

    def __call__(self, logit: Array) -> Array:
        constant, a, b, mean, precision = self.terms
        above = logit > 0  # each side has its own form, so that a large shape is never subtracted from itself
        outward = jnp.where(above, logit, -logit)
        beta = jnp.where(above, b, a) * outward + (a + b) * jnp.log1p(jnp.exp(-outward))
        return constant - beta - precision * (logit - mean) ** 2 / 2


class NormalPrior(NamedTuple):
    """Independent normal priors on real parameters. A precision of 0 is flat."""

    mean: Any
    precision: Any

    @property
    def proper(self) -> bool:
        return bool(np.all(self.precision > 0))

    @classmethod
    def of(cls, spec: Spec) -> "NormalPrior":
        mean, sd = spec.numbers or (0.0, math.inf)
        return cls(np.float64(mean), np.float64(sd**-2))

    def __call__(self, x: Array) -> Array:
        constant = jnp.where(self.precision > 0, jnp.log(self.precision) / 2 - HALF_LOG_2PI, 0.0)
        return jnp.sum(constant - self.precision * (x - self.mean) ** 2 / 2)
