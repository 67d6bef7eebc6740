"""What a hierarchical model must state. The engines use nothing else."""

import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import InputError
from jaxhier.models import validation
from jaxhier.models.design import Design
from jaxhier.models.priors import PositivePrior
from jaxhier.models.specs import Spec
from jaxhier.numerics.distributions import Effect, Normal, Observation
from jaxhier.numerics.loops import bucket, chunked_map, padding, total


class Point(NamedTuple):
    """A value of the hyperparameters, on the real line.

    Where the location integrates analytically, a point may stand for all of p(location | spread, y), which
    is then location + root · N(0, I).
    """

    location: Any
    spread: Any
    root: Any = 0.0


class Hyper(NamedTuple):
    """A reported hyperparameter: an increasing NumPy function of the spread or of one coefficient."""

    axis: Literal["location", "spread"]
    transform: Callable[[np.ndarray], np.ndarray] = np.positive
    coefficient: int = 0


_HOST_ONLY = {"leaf": False}
_MATHEMATICS = "log_marginal", "population", "conditional", "sampling"
_FASTER_ROUTES = (
    "likelihood",
    "likelihood_table",
    "predictive",
    "held_out",
    "own_share",
    "precisions",
    "outcome_moments",
)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Model(ABC):
    """y_j ~ sampling(θ_j), θ_j ~ population(point), point ~ prior.

    A subclass becomes a frozen dataclass and a pytree whose leaves are its annotated fields, so new data of
    the same shape compiles nothing. Methods take one point and return arrays over the groups.
    """

    name: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]  # the fields with one entry for each group: y, then its size
    coordinates: ClassVar[tuple[str, str]]  # the names of a point's location and spread
    effect: ClassVar[type[Effect]]  # the family of `population` and `conditional`
    counts: ClassVar[bool] = False  # whether y is a count
    pools_upward: ClassVar[bool] = False  # whether a larger spread coordinate makes the groups more alike
    gridded: ClassVar[bool] = True  # whether the location is a scalar or integrates analytically
    collapsible: ClassVar[bool] = False  # whether it does the latter: see `Collapsible`

    y: Any
    location_prior: Any
    spread_prior: PositivePrior
    labels: np.ndarray | None = dataclasses.field(default=None, metadata=_HOST_ONLY)
    priors: Mapping[str, Spec] | None = dataclasses.field(default=None, metadata=_HOST_ONLY)
    design: Design | None = dataclasses.field(default=None, metadata=_HOST_ONLY)  # codes the covariates
    measure: str | None = dataclasses.field(default=None, metadata=_HOST_ONLY)  # of y, such as "OR"
    notes: tuple[str, ...] = dataclasses.field(default=(), metadata=_HOST_ONLY)  # on how the data were read

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)(cls)
        for route in _FASTER_ROUTES:
            if not cls._proves(route, _MATHEMATICS):
                setattr(cls, route, vars(Model)[route])
        leaves = [field.name for field in dataclasses.fields(cls) if field.metadata.get("leaf", True)]
        flatten = operator.attrgetter(*leaves)
        jax.tree_util.register_pytree_node(
            cls,
            lambda model: (flatten(model), None),
            lambda _, values: cls._assemble(dict(zip(leaves, values, strict=True))),
        )

    @classmethod
    def _proves(cls, route: str, statements: Sequence[str]) -> bool:
        """Whether the class that wrote a faster route states these as this one does. Otherwise it would ignore them."""
        author = next(kind for kind in cls.__mro__ if route in vars(kind))
        return all(getattr(cls, name) is getattr(author, name) for name in statements)

    def __init__(self, *, labels: Sequence[Any] | None = None, **fields: Any) -> None:
        """Store fields that the subclass has checked. JAX rebuilds models without calling this."""
        vars(self).update(fields, labels=validation.labels(labels, len(fields["y"])))

    # ---- The mathematics ----

    @property
    @abstractmethod
    def hyper(self) -> Mapping[str, Hyper]:
        """The hyperparameters to report."""

    @abstractmethod
    def log_marginal(self, point: Point) -> Array:
        """log p(y_j | point), with θ_j integrated out."""

    @abstractmethod
    def population(self, point: Point) -> Effect:
        """p(θ_j | point)."""

    @abstractmethod
    def conditional(self, point: Point) -> Effect:
        """p(θ_j | point, y_j)."""

    @abstractmethod
    def sampling(self, x: Array) -> Observation:
        """p(y_j | θ_j), where x is θ on the real line."""

    @abstractmethod
    def finite_moments(self) -> Mapping[str, int]:
        """How many of the mean and sd exist, for hyperparameters and "new_group" that lack some.

        Raises ImproperPosteriorError when the posterior cannot be normalised.
        """

    @abstractmethod
    def landmarks(self) -> tuple[float, float, float]:
        """A location that suits the data, and two spreads between which the likelihood does its bending."""

    def log_prior(self, point: Point) -> Array:
        return self.location_prior(point.location) + self.spread_prior(point.spread)

    def point(self, location: Array, spread: Array) -> Point:
        """The point for a location on the user's scale."""
        return Point(location, spread)

    def coefficients(self, point: Point) -> Normal:
        """The location parameters on the user's scale, as a vector."""
        return Normal(jnp.atleast_1d(point.location), jnp.atleast_1d(point.root))

    def estimate(self, y: Any) -> Any:
        """Each group's raw estimate of θ from an outcome y. Only `informative` groups have one."""
        return y / (self.size + (self.size == 0)) if self.counts else y

    def new_group(self) -> Self:
        """A model whose one group stands for an unobserved one: `population` is all that is asked of it."""
        return self.take(slice(1))

    # ---- Faster routes that a model may supply; each has a plain statement here or in the tests ----

    def likelihood(self) -> Any:
        """Σ_j log_marginal as a callable pytree, whose shapes change rarely as the data do."""
        distinct, _, times = self.distinct()
        return Weighted.of(distinct, times)

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        """Σ_j log_marginal on the outer product of two axes."""
        # Without the checkpoint, a gradient would keep every group's terms at every point.
        total = jax.checkpoint(lambda point: jnp.sum(self.log_marginal(point)))
        return outer(total, locations, spreads, len(self))

    def predictive(self, effect: Any) -> Any:
        """p(y_j) with θ_j ~ `effect` integrated out, if it has a form that is quicker to draw from."""
        return None

    def held_out(self, point: Point) -> tuple[Array, Array]:
        """log p(y_j | point, other groups) and the mean of the first coefficient without group j."""
        return self.log_marginal(point), self.coefficients(point).mean[0]

    def own_share(self, point: Point) -> Array:
        """The weight that each group's conditional mean puts on its raw estimate: one less its shrinkage."""
        prior, posterior = self.population(point), self.conditional(point)
        return -jnp.expm1(prior.log_information - posterior.log_information)

    def precisions(self) -> np.ndarray:
        """How much each group's data say of its θ, up to a factor that they share."""
        location, low, high = self.landmarks()
        share = np.asarray(self.own_share(Point(location, (low + high) / 2)))
        return share / (1 - share)

    def outcome_moments(self, effect: Any) -> tuple[Array, Array] | None:
        """The mean and variance of y_j with θ_j ~ `effect`, if they have a closed form."""
        return None

    # ---- The same for every model ----

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        priors = "".join(f", {name}={prior!r}" for name, prior in self.stated_priors.items())
        return f"{type(self).__name__}({np.shape(self.y)[-1]} groups{priors})"

    @property
    def size(self) -> Any:
        """The second column: each group's number of trials, standard error or exposure."""
        return getattr(self, self.columns[1])

    @property
    def informative(self) -> Any:
        return self.size > 0

    @property
    def proper(self) -> bool:
        """Whether every prior is proper."""
        if self.priors is not None:
            return all(spec.proper for spec in self.priors.values())
        # A model that has been through JAX has only their numbers.
        return all(getattr(prior, "proper", False) for name, prior in vars(self).items() if name.endswith("_prior"))

    @property
    def prior_names(self) -> list[str]:
        """The constructor's arguments for priors: the location's, the spread's, then any others."""
        return list(self.priors or {})

    @property
    def stated_priors(self) -> dict[str, str]:
        """The priors in use, defaults included, as the constructor takes them."""
        return {name: str(spec) for name, spec in (self.priors or {}).items()}

    def named(self, points: Point) -> dict[str, Any]:
        """The coordinates of NumPy points by name, with any coefficients on the user's scale."""
        location, spread = self.coordinates
        if self.design is None:
            return {location: points.location, spread: points.spread}
        coefficients = np.moveaxis(points.location @ self.design.to_user.T, -1, 0)
        return dict(zip(self.design.names, coefficients, strict=True)) | {spread: points.spread}

    def group_labels(self, rows: slice = slice(None)) -> list[str]:
        return list(map(str, range(1, len(self) + 1)[rows])) if self.labels is None else self.labels[rows].tolist()

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields changed, unchecked."""
        return self._assemble(vars(self) | fields)

    def take(self, rows: Any, labelled: bool = True) -> Self:
        """Some of the groups, unchecked and in this model's coordinates. To fit them on their own, use `subset`."""
        fields = vars(self).copy()
        fields["labels"] = self.labels[rows] if labelled and self.labels is not None else None
        for name in self.columns:
            fields[name] = fields[name][rows]
        return self._assemble(fields)

    def subset(self, rows: Any) -> Self:
        """The model that the constructor gives for some of the groups, under the same priors."""
        return self.take(rows).with_priors()

    def distinct(self, *sets: np.ndarray) -> tuple[Self, Any, np.ndarray]:
        """The model of the distinct groups, the index of each group among them, and how often each occurs.

        Given each group's data set, those of different sets stay apart, and in the order of their sets.
        """
        if not self.counts or len(self) <= 16:
            return self, slice(None), np.ones(len(self))
        keys = [*(key for name in self.columns for key in np.atleast_2d(getattr(self, name).T)), *sets]
        order = np.lexsort(keys)
        first = np.append(True, np.any([np.diff(key[order]) != 0 for key in keys], axis=0))
        index = np.empty(len(self), np.intp)
        index[order] = np.cumsum(first) - 1
        return self.take(order[first], labelled=False), index, np.bincount(index).astype(float)

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments from which the constructor builds this model."""
        return {name: getattr(self, name) for name in self.columns} | {
            "labels": self.labels,
            **(self.priors or {}),
        }

    def with_priors(self, **priors: Any) -> Self:
        """The same data under other priors."""
        for name in priors.keys() - (self.priors or {}).keys():
            raise InputError(f"{self.name} has no {name}. Its priors are: {', '.join(self.prior_names)}.")
        return type(self)(**self.arguments() | priors).replace(measure=self.measure, notes=self.notes)

    def pooled(self) -> Self:
        """The same data under complete pooling: a prior holds the spread where the groups do not differ."""
        _, low, high = self.landmarks()
        # Only a bounded prior holds against any amount of data.
        least = float(np.clip(np.exp(high + 20 if self.pools_upward else low - 20), 1e-50, 1e49))
        return self.with_priors(**{self.prior_names[1]: Spec("uniform", (least, 2 * least))})

    @classmethod
    def _assemble(cls, fields: dict[str, Any]) -> Self:
        model = object.__new__(cls)
        object.__setattr__(model, "__dict__", fields)
        return model


class Collapsible(Model):
    """A model whose location, given the spread, has a normal posterior in closed form.

    A subclass that restates the model but not `collapse` has its location integrated numerically instead.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.collapsible = cls._proves("collapse", ("log_marginal", "population", "log_prior"))
        cls.gridded = cls.collapsible or "x" not in cls.columns

    @abstractmethod
    def collapse(self, spread: Array, weights: Array) -> tuple[Array, Point]:
        """log p(y, spread) with the location integrated out, and the point for p(location | spread, y).

        Each group counts `weights` times.
        """


class Weighted(NamedTuple):
    """The likelihood of groups that each count some number of times, padding not at all."""

    groups: Any
    times: Any

    @classmethod
    def of(cls, groups: Model, times: np.ndarray) -> Self:
        rows, real = padding(len(times), bucket(len(times)))
        return cls(groups.take(rows, labelled=False), times[rows] * real)

    def __call__(self, point: Point) -> Array:
        return total(self.times * self.groups.log_marginal(point))


def outer(function: Any, locations: Array, spreads: Array, cost: int) -> Array:
    """`function` on the outer product of two axes, in bounded memory."""

    def row(location: Array) -> Array:
        return chunked_map(lambda spread: function(Point(location, spread)), spreads, cost)

    return chunked_map(row, locations, cost * len(spreads))
