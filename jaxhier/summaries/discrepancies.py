"""The test statistics of one data set, observed or replicated."""

import dataclasses
import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array
from jaxhier.summaries.statistics import Statistic, quantile_level


@dataclasses.dataclass
class Outcomes:
    """Outcomes `y` of a padded model's groups, whose effects on the real line are `x`.

    Each built-in statistic is the property of its name. Most describe the groups' raw estimates, such as y/n.
    """

    model: Model
    used: Array  # the groups that built-in statistics see: those that are informative, and not padding
    common: Array  # the θ that the observed groups would share if pooled
    y: Array
    x: Any  # None unless a statistic needs θ

    def evaluate(self, statistics: Sequence[Statistic], groups: int | None) -> Array:
        """The statistics as a vector. The user's own see the first `groups` groups."""
        return jnp.stack([jnp.asarray(self._value(statistic, groups), float) for statistic in statistics])

    def _value(self, statistic: Statistic, groups: int | None) -> Array:
        name, function, needs_theta, _ = statistic
        if function is not None:
            theta = [self.model.effect.constrain(self.x[:groups])] if needs_theta else []
            return _call(name, function, self.y[:groups], *theta)
        level = quantile_level(name)
        return getattr(self, name) if level is None else self._quantile(level)

    @cached_property
    def mean(self) -> Array:
        return self._sum(self._estimates) / self._count

    @property
    def sd(self) -> Array:
        return jnp.sqrt(self._squares / jnp.maximum(self._count - 1, 1))

    @property
    def min(self) -> Array:
        return jnp.where(self.used, self._estimates, jnp.inf).min()

    @property
    def max(self) -> Array:
        return jnp.where(self.used, self._estimates, -jnp.inf).max()

    @property
    def zeros(self) -> Array:
        return self._sum(jnp.where(self.y == 0, 1.0, 0.0))

    @property
    def skewness(self) -> Array:
        return jnp.where(self._count > 2, self._sum(self._standardised**3) / self._count, 0.0)

    @property
    def correlation(self) -> Array:
        """Pearson's correlation of the estimates with the log of the groups' sizes."""
        log_size = jnp.log(jnp.where(self.used, self.model.size, 1.0))
        centred = log_size - self._sum(log_size) / self._count
        scores = _over(centred, jnp.sqrt(self._sum(centred**2) / self._count), floor=1e-12)
        return self._sum(self._standardised * scores) / self._count

    @property
    def cochran_q(self) -> Array:
        """Σ w (estimate − weighted mean)², with the estimates' precisions at the `common` effect as w."""
        variance = self.model.effect.unit_variance(self.common)
        weight = self.model.replace(y=self.y).precisions() / jnp.where(variance > 0, variance, 1)
        deviations = self._estimates - self.mean
        return self._sum(weight * (deviations - self._sum(weight * deviations) / self._sum(weight)) ** 2)

    @property
    def chi_square(self) -> Array:
        """Σ (y − E[y | θ])² / var(y | θ)."""
        sampling = self.model.sampling(self.x)
        residual = self.y - sampling.mean
        return self._sum(jnp.where(residual == 0, 0.0, residual**2 / sampling.variance))

    @property
    def deviance(self) -> Array:
        """−2 Σ log p(y | θ)."""
        return -2 * self._sum(self.model.sampling(self.x).log_prob(self.y))

    def _quantile(self, level: float) -> Array:
        position = level * (self._count - 1)
        below, above = (self._sorted[index.astype(int)] for index in (jnp.floor(position), jnp.ceil(position)))
        return below + (above - below) * (position - jnp.floor(position))

    def _sum(self, terms: Any) -> Array:
        return jnp.where(self.used, terms, 0.0).sum()

    @cached_property
    def _count(self) -> Array:
        return self._sum(1.0)

    @cached_property
    def _estimates(self) -> Array:
        return self.model.estimate(self.y)

    @cached_property
    def _squares(self) -> Array:
        return self._sum((self._estimates - self.mean) ** 2)

    @cached_property
    def _standardised(self) -> Array:
        # Equal estimates differ from their mean by its rounding error, which has no shape to measure.
        scale = jnp.sqrt(self._squares / self._count)
        return _over(self._estimates - self.mean, scale, floor=1e-14 * jnp.abs(self.mean))

    @cached_property
    def _sorted(self) -> Array:
        return jnp.sort(jnp.where(self.used, self._estimates, jnp.inf), stable=False)


def as_of_now(statistic: Statistic, groups: int) -> Statistic:
    """The statistic with its `program`, so that JAX compiles it again if that has changed."""
    if statistic.function is None:
        return statistic
    arguments = [jax.ShapeDtypeStruct((groups,), float)] * (1 + statistic.needs_theta)
    text = jax.jit(lambda *arrays: _call(statistic.name, statistic.function, *arrays)).lower(*arguments).as_text()
    return statistic._replace(program=hashlib.sha256(text.encode()).hexdigest())


def _over(deviations: Array, scale: Array, floor: Any) -> Array:
    return deviations * jnp.where(scale > floor, 1 / scale, 0.0)


def _call(name: str, function: Any, *arguments: Array) -> Array:
    try:
        value = function(*arguments)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"statistics: JAX cannot trace {name!r}. Write it with jax.numpy, and with jnp.where in place "
            f"of `if` and of boolean indexing. ({str(error).splitlines()[0]})"
        ) from error
    if not (jnp.isscalar(value) and jnp.isrealobj(value)):
        raise InputError(f"statistics: {name!r} must return one real number, not {value!r}.")
    return value
