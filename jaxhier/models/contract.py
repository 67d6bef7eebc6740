"""What a hierarchical model must state. The solvers and summaries use nothing else."""

import dataclasses
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxhier.errors import ImproperPosteriorError, InputError
from jaxhier.models import specs, validation
from jaxhier.models.design import Design
from jaxhier.models.priors import PositivePrior, Prior
from jaxhier.models.specs import Spec
from jaxhier.models.validation import Domain, Requirement
from jaxhier.numerics.arrays import Array, choose, is_traced, namespace, select
from jaxhier.numerics.distributions import Effect, Normal, Observation
from jaxhier.numerics.loops import chunked_map, total
from jaxhier.numerics.special import identity


class Point(NamedTuple):
    """A value of the hyperparameters, on the real line.

    Where the location integrates analytically, a point may stand for all of p(location | spread, y), which
    is then location + root · N(0, I).
    """

    location: Any
    spread: Any
    root: Any = 0.0


class Hyper(NamedTuple):
    """A reported hyperparameter: an increasing function of the spread or of one coefficient."""

    axis: Literal["location", "spread"]
    transform: Callable[[Array], Array] = identity
    coefficient: int = 0


class Likelihood(Protocol):
    """A pytree that stands for all of a model's data."""

    def log_likelihood(self, point: Point) -> Array: ...


# A condition under which the posterior cannot be normalised, and what to tell the user.
Impropriety = tuple[Array, Callable[[], str]]

_HOST_ONLY = {"leaf": False}
_MARGINAL = "log_marginal", "population", "centre", "sufficient"
# Each faster route, and the statements that it relies on.
_ROUTES = {
    "compressed": _MARGINAL,
    "likelihood_table": _MARGINAL,
    "held_out": ("log_marginal", "population"),
    "predictive": ("sampling",),
    "outcome_moments": ("sampling",),
    "own_share": ("population", "conditional"),
    "precisions": ("population", "conditional"),
}


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Model(ABC):
    """y_j ~ sampling(θ_j), θ_j ~ population(point), point ~ prior.

    A subclass becomes a frozen pytree whose leaves are its columns and its annotated fields, so new data of the
    same shape compiles nothing. Methods take one point and return arrays over the groups.
    """

    # What a likelihood states:
    name: ClassVar[str]
    domains: ClassVar[Mapping[str, Domain]]  # the columns of data: y, then its size
    default_priors: ClassVar[Mapping[str, str]] = {}
    takes_variances: ClassVar[bool] = False  # or margins, in place of se; effect sizes can then be read into it
    # What a population states:
    coordinates: ClassVar[tuple[str, str]]  # the names of a point's location and spread
    effect: ClassVar[type[Effect]]  # the family of `population` and `conditional`
    prior_families: ClassVar[specs.Families]
    pools_upward: ClassVar[bool] = False  # whether a larger spread coordinate makes the groups more alike
    # What follows from those:
    columns: ClassVar[tuple[str, ...]]  # the fields with data on each group
    counts: ClassVar[bool]  # whether y is a count
    leaf_names: ClassVar[tuple[str, ...]]
    gridded: ClassVar[bool] = True  # whether the location is a scalar or integrates analytically
    collapsible: ClassVar[bool] = False  # whether it does the latter: see `collapse`

    y: Array
    weights: Array  # how many times each group counts. One that does not count stands for a new group.
    location_prior: Prior
    spread_prior: PositivePrior
    coefficient_names: tuple[str, ...] = dataclasses.field(default=(), metadata=_HOST_ONLY)  # static under JAX
    labels: np.ndarray | None = dataclasses.field(default=None, metadata=_HOST_ONLY)
    priors: Mapping[str, Spec] | None = dataclasses.field(default=None, metadata=_HOST_ONLY)
    design: Design | None = dataclasses.field(default=None, metadata=_HOST_ONLY)  # codes the covariates
    measure: str | None = dataclasses.field(default=None, metadata=_HOST_ONLY)  # of y, such as "OR"
    notes: tuple[str, ...] = dataclasses.field(default=(), metadata=_HOST_ONLY)  # on how the data were read

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)(cls)
        if "domains" in vars(cls):
            cls.columns, cls.counts = tuple(cls.domains), cls.domains["y"] == "count"
        cls.default_priors = functools.reduce(
            operator.or_, (vars(c).get("default_priors", {}) for c in cls.__mro__[::-1])
        )
        for route, statements in _ROUTES.items():
            if not cls._proves(route, statements):
                setattr(cls, route, vars(Model)[route])
        cls.collapsible = cls.collapse is not Model.collapse and cls._proves("collapse", (*_MARGINAL, "log_prior"))
        cls.gridded = vars(cls).get("gridded", cls.collapsible or "x" not in getattr(cls, "columns", ()))

        fields = [field.name for field in dataclasses.fields(cls) if field.metadata.get("leaf", True)]
        cls.leaf_names = leaves = tuple(dict.fromkeys([*getattr(cls, "columns", ()), *fields]))
        flatten = operator.attrgetter(*leaves)
        jax.tree_util.register_pytree_node(
            cls,
            lambda model: (flatten(model), model.coefficient_names),
            lambda names, values: cls._assemble(dict(zip(leaves, values, strict=True), coefficient_names=names)),
        )

    @classmethod
    def _proves(cls, route: str, statements: Sequence[str]) -> bool:
        """Whether the class that wrote a faster route states these as this one does. Otherwise it would ignore them."""
        author = next(kind for kind in cls.__mro__ if route in vars(kind))
        return all(getattr(cls, name, None) is getattr(author, name, None) for name in statements)

    def __init__(self, *columns: ArrayLike, labels: Sequence[Any] | None = None, **named: Any) -> None:
        """The columns, in order or by name, then the priors. JAX rebuilds models without calling this."""
        data = dict(zip(self.domains, columns, strict=False))
        data |= {name: named.pop(name) for name in self.domains if name in named and name not in data}
        if len(data) < max(len(columns), len(self.domains)):
            raise InputError(f"{type(self).__name__} takes the columns {', '.join(self.domains)}.")
        vars(self).update(zip(data, validation.columns(**data), strict=True))
        if not is_traced(self.y):  # otherwise `solve` reports on them
            validation.enforce(self.requirements(), vars(self))
        given = dict.fromkeys(self.prior_families) | dict(self.default_priors)
        given |= {name: prior for name, prior in named.items() if prior is not None}
        priors = specs.parse_all(self.name, self.prior_families, given)
        vars(self).update(self.with_densities(priors), weights=np.ones(len(self)))
        vars(self).update(labels=validation.labels(labels, len(self)))

    # ---- The likelihood ----

    @abstractmethod
    def sampling(self, x: Array) -> Observation:
        """p(y_j | θ_j), where x is θ on the real line."""

    def requirements(self) -> Iterator[Requirement]:
        """What valid data satisfy. The constructor enforces them, and `solve` reports them in its status."""
        for name, domain in self.domains.items():
            yield from validation.within(domain, name, getattr(self, name))

    # ---- The population and its priors ----

    @property
    @abstractmethod
    def hyper(self) -> Mapping[str, Hyper]:
        """The hyperparameters to report."""

    @abstractmethod
    def population(self, point: Point) -> Effect:
        """p(θ_j | point)."""

    @abstractmethod
    def with_densities(self, priors: dict[str, Spec]) -> dict[str, Any]:
        """The fields `priors`, with any default that follows the data settled, `location_prior` and `spread_prior`."""

    @abstractmethod
    def estimate(self, y: Array) -> Array:
        """Each group's raw estimate of θ from an outcome y. Only `informative` groups have one."""

    @abstractmethod
    def landmarks(self) -> tuple[Array, Array, Array]:
        """A location that suits the data, and two spreads between which the likelihood does its bending."""

    @abstractmethod
    def weak_priors(self) -> tuple[list[str], list[str]]:
        """Priors on the scale of the data to compare, for the location and for the spread, the best suited first."""

    def improprieties(self) -> Iterable[Impropriety]:
        """Known causes of an improper posterior. The grid sees for itself any that lie along the spread."""
        return ()

    def finite_moments(self) -> Mapping[str, Array]:
        """How many of the mean and sd exist, for hyperparameters and "new_group" that are known to lack some."""
        return {}

    def centre(self, point: Point) -> Normal:
        """The population's location for each group, on the real line."""
        return Normal(point.location, point.root)

    def centres(self, locations: Array) -> Array:
        """The `centre` at each of some locations, with shape (locations, groups)."""
        return locations[:, None].repeat(len(self), axis=1)

    def log_prior(self, point: Point) -> Array:
        return self.location_prior(point.location) + self.spread_prior(point.spread)

    def point(self, location: Array, spread: Array) -> Point:
        """The point for a location on the user's scale."""
        return Point(location, spread)

    def location_guess(self, spread: Array) -> Normal:
        """Where to start the search for the location at a spread, and the unit in which to search."""
        return Normal(self.landmarks()[0], jnp.ones(()))

    # ---- How θ is integrated ----

    @abstractmethod
    def conditional(self, point: Point) -> Effect:
        """p(θ_j | point, y_j)."""

    def log_marginal(self, point: Point) -> Array:
        """log p(y_j | point), with θ_j integrated out: Bayes' rule gives it from the densities at any one θ."""
        prior, posterior = self.population(point), self.conditional(point)
        x = jax.lax.stop_gradient(posterior.outline()[0])
        # Where the data move nothing the two densities are equal, and so sharp that their difference would be noise.
        moved = posterior.log_information - prior.log_information > 1e-12
        return self.sampling(x).log_prob(self.y) + jnp.where(moved, prior.log_density(x) - posterior.log_density(x), 0)

    def log_likelihood(self, point: Point) -> Array:
        return total(self.weights * self.log_marginal(point))

    def theta(self, point: Point) -> Effect:
        """Each group's θ given the point: `conditional`, or `population` for one that stands for a new group."""
        return choose(self.weights > 0, self.conditional(point), self.population(point))

    # ---- Faster routes that a model may supply; each has a plain statement here or in the tests ----

    def collapse(self, spread: Array) -> tuple[Array, Point]:
        """log p(y, spread) with the location integrated out, and the point for a normal p(location | spread, y)."""
        raise NotImplementedError

    def compressed(self, terms: int) -> Likelihood:
        """The likelihood as a sum of about `terms` terms, however many groups there are. The grid checks it."""
        return self

    def likelihood_table(self, locations: Array, spreads: Array) -> Array:
        """`log_likelihood` on the outer product of two axes."""
        # Without the checkpoint, a gradient would keep every group's terms at every point.
        plain = jax.checkpoint(lambda point: jnp.sum(self.weights * self.log_marginal(point)))
        return outer(plain, locations, spreads, len(self))

    def predictive(self, effect: Any) -> Any:
        """p(y_j) with θ_j ~ `effect` integrated out, if it has a form that is quicker to draw from."""
        return None

    def outcome_moments(self, effect: Any) -> tuple[Array, Array] | None:
        """The mean and variance of y_j with θ_j ~ `effect`, if they have a closed form."""
        return None

    def held_out(self, point: Point) -> tuple[Array, Array]:
        """log p(y_j | point, other groups) and the mean of the first coefficient without group j."""
        return self.log_marginal(point), jnp.ravel(point.location)[0]

    def own_share(self, point: Point) -> Array:
        """The weight that each group's conditional mean puts on its raw estimate: one less its shrinkage."""
        return -jnp.expm1(self.population(point).log_information - self.conditional(point).log_information)

    def precisions(self) -> Array:
        """The information in each group's data: its trials, its exposure or its inverse variance."""
        location, low, high = self.landmarks()
        point = Point(location, (low + high) / 2)
        gained = jnp.exp(self.conditional(point).log_information) - jnp.exp(self.population(point).log_information)
        return namespace(self.y).asarray(gained)

    # ---- Advice that a population may give ----

    def telling_groups(self) -> tuple[Array, str]:
        """Which groups bound their θ from both sides, and what those show."""
        return self.informative, ""

    def swamped_by_prior(self, centres: np.ndarray, weights: np.ndarray) -> str | None:
        """In words, how the posterior of the location, on these nodes, reaches far past what the groups showed."""
        return None

    def spread_advice(self) -> str | None:
        """Which prior to give the spread, where `weak_priors` must not be the answer."""
        return None

    # ---- The same for every model ----

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        priors = "".join(f", {name}={prior!r}" for name, prior in self.stated_priors.items())
        return f"{type(self).__name__}({np.shape(self.y)[-1]} groups{priors})"

    @property
    def size(self) -> Array:
        """The second column: each group's number of trials, standard error or exposure."""
        return getattr(self, self.columns[1])

    @property
    def informative(self) -> Array:
        return self.size > 0

    @property
    def valid(self) -> Array:
        """Which groups meet the `requirements`."""
        return functools.reduce(operator.and_, (holds for holds, *_ in self.requirements()))

    @property
    def proper(self) -> bool:
        """Whether every prior is proper."""
        return all(prior.proper for name, prior in vars(self).items() if name.endswith("_prior"))

    @property
    def orders(self) -> Array:
        """`finite_moments` for each hyperparameter, then for a new group."""
        finite = self.finite_moments()
        return namespace(self.y).array([finite.get(name, 2) for name in (*self.hyper, "new_group")], int)

    def require_valid(self) -> None:
        """The constructor's checks, for a model that was built from traced data."""
        validation.columns(**{name: getattr(self, name) for name in self.domains})
        validation.enforce(self.requirements(), vars(self))

    def require_proper_posterior(self) -> None:
        for applies, message in self.improprieties():
            if applies:
                raise ImproperPosteriorError(message())

    @property
    def prior_names(self) -> list[str]:
        """The constructor's arguments for priors: the location's, the spread's, then any others."""
        return list(self.priors or {})

    @property
    def stated_priors(self) -> dict[str, str]:
        """The priors in use, defaults included, as the constructor takes them."""
        return {name: str(spec) for name, spec in (self.priors or {}).items()}

    def named(self, points: Point) -> dict[str, np.ndarray]:
        """The coordinates of NumPy points by name, with any coefficients on the user's scale."""
        return dict(zip(self.coordinates, points, strict=False))

    def leverages(self, weights: Array) -> Array:
        """Each group's weight in its own fitted centre, by weighted least squares."""
        return weights / weights.sum()

    def group_labels(self, rows: slice = slice(None)) -> list[str]:
        return list(map(str, range(1, len(self) + 1)[rows])) if self.labels is None else self.labels[rows].tolist()

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments from which the constructor builds this model."""
        return {name: getattr(self, name) for name in self.columns} | {"labels": self.labels, **(self.priors or {})}

    def with_priors(self, **priors: Any) -> Self:
        """The same data under other priors."""
        if self.priors is None:
            raise InputError("A model that has been through JAX has only its priors' numbers. Build it again.")
        for name in priors.keys() - self.priors.keys():
            raise InputError(f"{self.name} has no {name}. Its priors are: {', '.join(self.prior_names)}.")
        return type(self)(**self.arguments() | priors).replace(measure=self.measure, notes=self.notes)

    def subset(self, rows: Any) -> Self:
        """The model that the constructor gives for some of the groups, under the same priors."""
        return self.take(rows).with_priors()

    def pooled(self) -> Self:
        """The same data under complete pooling: a prior holds the spread where the groups do not differ."""
        _, low, high = self.landmarks()
        # Only a bounded prior holds against any amount of data.
        least = float(np.clip(np.exp(high + 20 if self.pools_upward else low - 20), 1e-50, 1e49))
        return self.with_priors(**{list(self.prior_families)[1]: Spec("uniform", (least, 2 * least))})

    # ---- Other sets of groups in the same coordinates, unchecked ----

    def replace(self, **fields: Any) -> Self:
        return self._assemble(vars(self) | fields)

    @property
    def data(self) -> dict[str, Array]:
        """Every field that has an entry for each group."""
        return {name: vars(self)[name] for name in (*self.columns, "weights")}

    def take(self, rows: Any, labelled: bool = True) -> Self:
        """Some of the groups. To fit them on their own, use `subset`."""
        labels = self.labels[rows] if labelled and self.labels is not None else None
        return self.replace(labels=labels, **{name: values[rows] for name, values in self.data.items()})

    def followed_by(self, other: Self) -> Self:
        xp, more = namespace(self.y, other.y), other.data
        return self.replace(labels=None, **{name: xp.concatenate([own, more[name]]) for name, own in self.data.items()})

    def new_group(self) -> Self:
        """One group that has not been observed."""
        return self.take(slice(1), labelled=False).replace(**select(self.unobserved(), None))

    def unobserved(self) -> dict[str, np.ndarray]:
        """The data that make a group a new one. Its other columns do not matter."""
        return {"weights": np.zeros(())}

    def coefficients(self) -> Self:
        """Stand-in groups, of which the `centre` is the coefficient that each `Hyper` names."""
        return self.new_group()

    def distinct(self) -> tuple[Self, np.ndarray | slice]:
        """The distinct groups, weighted by how often each occurs, and the index of every group among them."""
        if not self.counts or len(self) < 16:
            return self, slice(None)
        keys = [key for name in self.columns for key in np.atleast_2d(getattr(self, name).T)]
        order = np.lexsort(keys)
        first = np.append(True, np.any([np.diff(key[order]) != 0 for key in keys], axis=0))
        index = np.empty(len(self), np.intp)
        index[order] = np.cumsum(first) - 1
        return self.take(order[first], labelled=False).replace(weights=np.bincount(index, self.weights)), index

    @classmethod
    def _assemble(cls, fields: dict[str, Any]) -> Self:
        model = object.__new__(cls)
        object.__setattr__(model, "__dict__", fields)
        return model


def moments_below(decay: Array) -> Array:
    """How many of the mean and sd a quantity has, if the density of its log falls like its power of −decay."""
    return 1 * (decay > 1) + 1 * (decay > 2)


def outer(function: Callable[[Point], Array], locations: Array, spreads: Array, cost: int) -> Array:
    """`function` on the outer product of two axes, in bounded memory."""

    def row(location: Array) -> Array:
        return chunked_map(lambda spread: function(Point(location, spread)), spreads, cost)

    return chunked_map(row, locations, cost * len(spreads))
