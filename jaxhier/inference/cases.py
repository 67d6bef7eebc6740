"""The quantities that a posterior describes: groups, new groups and coefficients, in chunks of one shape."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.inference.devices import select, stack
from jaxhier.models.contract import Hyper, Model, Point
from jaxhier.numerics.distributions import Normal

GROUP, NEW_GROUP = -1, -2  # kinds of case; the others are indices of coefficients

Request = Sequence[tuple[Model, Any]]  # models whose groups are cases, each with the kind of its cases


class Cases(NamedTuple):
    """Quantities to summarise, each with a row of data and a kind. `columns` hold all data sets' end to end."""

    template: Any  # the data sets' other fields, stacked
    columns: dict[str, np.ndarray]
    kind: np.ndarray
    offsets: np.ndarray  # where each data set's cases begin, and where the last one's end

    @classmethod
    def of(cls, requests: Sequence[Request]) -> "Cases":
        """The cases of one request for each data set."""
        flat = [pair for request in requests for pair in request]
        template = stack([request[0][0].take(slice(1), labelled=False) for request in requests])
        return cls(
            template,
            {name: np.concatenate([getattr(model, name) for model, _ in flat]) for name in template.columns},
            np.concatenate([np.full(len(model), kind, np.int32) for model, kind in flat]),
            np.cumsum([0, *(sum(len(model) for model, _ in request) for request in requests)]),
        )

    def target(self, sets: np.ndarray, rows: np.ndarray) -> "Target":
        """Stacked chunks of cases: each row of `rows` holds cases of the data set that `sets` gives for it."""
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Target(select(self.template, sets).replace(**columns), self.kind[rows])


class Target(NamedTuple):
    """A chunk of cases, inside a kernel."""

    model: Any
    kind: Any

    def effect(self, point: Point) -> Any:
        pick = lambda new, own: jnp.where(self.kind == NEW_GROUP, new, own)  # noqa: E731
        return jax.tree.map(pick, self.model.population(point), self.model.conditional(point))

    def distributions(self, point: Point) -> tuple[Normal, Any]:
        """Each case as a coefficient and as an effect, of which its kind chooses one."""
        return select(self.model.coefficients(point), jnp.maximum(self.kind, 0)), self.effect(point)

    def moments(self, point: Point) -> tuple[Array, ...]:
        return either(self.kind, self.distributions(point), lambda one: (one.mean, one.variance))

    def outline(self, point: Point) -> tuple[Array, ...]:
        return either(self.kind, self.distributions(point), lambda one: one.outline())

    def sample(self, key: Array, points: Point) -> Array:
        """One draw of each case on the real line for each of the points, which have no `root`."""
        located = jax.vmap(lambda point: self.model.coefficients(point).mean[jnp.maximum(self.kind, 0)])(points)
        return jnp.where(self.kind >= 0, located, jax.vmap(self.effect)(points).sample(key))


def either(kind: Array, distributions: tuple[Normal, Any], ask: Callable[[Any], tuple]) -> tuple[Array, ...]:
    """What `ask` gives for the one of `Target.distributions` that each case is."""
    pairs = zip(*map(ask, distributions), strict=True)
    return tuple(jnp.broadcast_arrays(*(jnp.where(kind >= 0, located, effect) for located, effect in pairs)))


def leading_kinds(hyper: Mapping[str, Hyper]) -> np.ndarray:
    """Each coefficient, then a new group."""
    return np.array([*range(1 + max(one.coefficient for one in hyper.values())), NEW_GROUP])


def leading_cases(model: Model) -> tuple[Model, np.ndarray]:
    kinds = leading_kinds(model.hyper)
    return model.new_group().take(np.zeros(len(kinds), int), labelled=False), kinds
