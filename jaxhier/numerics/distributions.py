"""The distributions that models are written in.

`Normal`, `Beta` and `Gamma` describe an effect θ. Each works on the real line, through x = θ, logit θ or
log θ, where neither a tiny shape nor a huge one loses digits. `Normal`, `Binomial` and `Poisson` describe
an observation, as any NumPyro distribution can. All are pytrees whose parameters broadcast.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.special import (
    HALF_LOG_2PI,
    beta_score,
    deviance_term,
    expit,
    factorial_rest,
    stirling_rest,
)

_FURTHEST = 600.0  # a logit or a log at which θ is within e⁻⁶⁰⁰ of its bound


def _shape(distribution: tuple[Any, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    return jnp.broadcast_shapes(shape, *map(jnp.shape, distribution))


@jax.custom_jvp
def _reparameterised(distribution: "Beta | Gamma", x: Array) -> Array:
    """A draw x, which moves with the parameters so as to stay at its quantile (Figurnov, Mohamed and Mnih 2018)."""
    return x


@_reparameterised.defjvp
def _keep_quantile(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    distribution, x = primals
    (_, slope), (moved, _) = jax.jvp(lambda each: each.score(x), (distribution,), tangents[:1])
    return _reparameterised(distribution, x), -moved / slope


class Normal(NamedTuple):
    mean: Array
    sd: Array

    @property
    def variance(self) -> Array:
        return self.sd**2

    @property
    def log_information(self) -> Array:
        """The log of the parameter to which conjugate data add their size."""
        return -2 * jnp.log(self.sd)

    @staticmethod
    def constrain(x: Array) -> Array:
        """θ from its value x on the real line."""
        return x

    @staticmethod
    def furthest() -> float:
        """How far along the real line a quantile is sought."""
        return 1e200

    @staticmethod
    def unconstrain(theta: np.ndarray) -> np.ndarray:
        return theta

    @staticmethod
    def unit_variance(theta: Array) -> Array:
        """The variance of a raw estimate of θ from one unit of information."""
        return jnp.ones_like(theta)

    def log_density(self, x: Array) -> Array:
        """The log density of x."""
        return -0.5 * ((x - self.mean) / self.sd) ** 2 - jnp.log(self.sd) - HALF_LOG_2PI

    def log_prob(self, y: Array) -> Array:
        return self.log_density(y)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        """Draws of x."""
        return self.mean + self.sd * random.normal(key, _shape(self, shape))

    def score(self, x: Array) -> tuple[Array, Array]:
        """ζ = Φ⁻¹(CDF(x)) and dζ/dx."""
        slope = 1 / jnp.where(self.sd > 0, self.sd, 1e-60)  # a step, at sd = 0
        return (x - self.mean) * slope, slope

    def outline(self) -> tuple[Array, Array, Array]:
        """Roughly, the mean of x, its sd, and its third cumulant over its variance."""
        return self.mean, self.sd, jnp.zeros_like(self.sd)


class Beta(NamedTuple):
    a: Array
    b: Array

    @property
    def mean(self) -> Array:
        return self.a / (self.a + self.b)

    @property
    def variance(self) -> Array:
        total = self.a + self.b
        return self.mean * (self.b / total) / (total + 1)

    @property
    def log_information(self) -> Array:
        return jnp.log(self.a + self.b)

    @staticmethod
    def constrain(x: Array) -> Array:
        return expit(x)

    @staticmethod
    def furthest() -> float:
        return _FURTHEST

    @staticmethod
    def unconstrain(theta: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.clip(theta, 0, 1)) - np.log1p(-np.clip(theta, 0, 1))

    @staticmethod
    def unit_variance(theta: Array) -> Array:
        return theta * (1 - theta)

    def log_density(self, x: Array) -> Array:
        a, b, total = self.a, self.b, self.a + self.b
        # Measured from the side of the smaller shape, whose share of the total is known to full precision.
        share, offset = jnp.where(a < b, a, b) / total, jnp.where(a < b, 1, -1) * (x - jnp.log(a / b))
        held = jnp.minimum(offset, 700.0)
        deviance = total * (jnp.log1p(share * jnp.expm1(held)) + (offset - held) - share * offset)
        return stirling_rest(total) - stirling_rest(a) - stirling_rest(b) - deviance

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        return _reparameterised(self, random.logit_beta(key, self.a, self.b, _shape(self, shape)))

    def score(self, x: Array) -> tuple[Array, Array]:
        return beta_score(x, self.a, self.b)

    def outline(self) -> tuple[Array, Array, Array]:
        i, j = 1 / jnp.maximum(self.a, 0.3), 1 / jnp.maximum(self.b, 0.3)
        variance = i + j + (i * i + j * j) / 2
        return (
            jnp.log(j / i) + (j - i) / 2,
            jnp.sqrt(variance),
            (j * j * (1 + j) - i * i * (1 + i)) / variance,
        )


class Gamma(NamedTuple):
    shape: Array
    log_rate: Array

    @property
    def mean(self) -> Array:
        return self.shape * jnp.exp(-self.log_rate)

    @property
    def variance(self) -> Array:
        return self.mean**2 / self.shape

    @property
    def log_information(self) -> Array:
        return self.log_rate

    @staticmethod
    def constrain(x: Array) -> Array:
        xp = namespace(x)
        return xp.exp(xp.minimum(x, 700.0))

    @staticmethod
    def furthest() -> float:
        return _FURTHEST

    @staticmethod
    def unconstrain(theta: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(theta, 0))

    @staticmethod
    def unit_variance(theta: Array) -> Array:
        return theta

    def log_density(self, x: Array) -> Array:
        offset = x + self.log_rate - jnp.log(self.shape)
        return self.shape * (offset - jnp.expm1(offset)) - stirling_rest(self.shape)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        return _reparameterised(self, random.log_gamma(key, self.shape, _shape(self, shape)) - self.log_rate)

    def score(self, x: Array) -> tuple[Array, Array]:
        b = 1e18 * (1 + jax.lax.stop_gradient(self.shape))  # b · Beta(a, b) is Gamma(a) to the last digit
        return beta_score(jnp.clip(x + self.log_rate - jnp.log(b), -700, 0), self.shape, b)

    def outline(self) -> tuple[Array, Array, Array]:
        centre, sd, lean = Beta(self.shape, np.array(1e150)).outline()
        return centre + jnp.log(1e150) - self.log_rate, sd, lean


class Binomial(NamedTuple):
    n: Array
    logit: Array

    @property
    def mean(self) -> Array:
        return self.n * jax.nn.sigmoid(self.logit)

    @property
    def variance(self) -> Array:
        return self.mean * jax.nn.sigmoid(-self.logit)

    def log_prob(self, y: Array) -> Array:
        logit = jnp.clip(self.logit, -650, 650)
        p, q, failures = jax.nn.sigmoid(logit), jax.nn.sigmoid(-logit), self.n - y
        excess = y * q - failures * p
        deviance = deviance_term(y, self.n * p, excess) + deviance_term(failures, self.n * q, -excess)
        return factorial_rest(self.n) - factorial_rest(y) - factorial_rest(failures) - deviance

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        rarer = random.binomial(key, self.n, jax.nn.sigmoid(-jnp.abs(self.logit)), _shape(self, shape))
        return jnp.where(self.logit > 0, self.n - rarer, rarer)


class Poisson(NamedTuple):
    mean: Array

    @property
    def variance(self) -> Array:
        return self.mean

    def log_prob(self, y: Array) -> Array:
        excess = y - self.mean
        return excess - deviance_term(y, jnp.maximum(self.mean, 1e-290), excess) - factorial_rest(y)

    def sample(self, key: jax.Array, shape: tuple[int, ...] = ()) -> Array:
        return random.poisson(key, self.mean, _shape(self, shape))


Effect = Normal | Beta | Gamma


class Observation(Protocol):
    """What is asked of p(y | θ)."""

    @property
    def mean(self) -> Array: ...
    @property
    def variance(self) -> Array: ...
    def log_prob(self, y: Array) -> Array: ...
    def sample(self, key: jax.Array) -> Array: ...
