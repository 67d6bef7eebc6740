"""The self-refining quadrature grid, for a batch of data sets whose densities have one shape.

Kernels evaluate rows on the device. The few decisions between calls are made here, in NumPy, for the whole
batch at once: that keeps what must be compiled small, and the same for every size of grid.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxhier.errors import ConvergenceError, ImproperPosteriorError, InputError
from jaxhier.inference.density import Density, bounded_spread
from jaxhier.inference.devices import map_items, select
from jaxhier.inference.placement import BLOCK, Profile, place
from jaxhier.inference.rows import Frame, Row, evaluate_rows
from jaxhier.models.contract import Hyper, Model, Point
from jaxhier.numerics.curves import Curves, aliasing
from jaxhier.numerics.loops import cached

TOLERANCE = 2e-7  # for moments, in posterior sd
_HALF_RULE_TOLERANCE = 1e-5  # distribution functions are only as good as the rule on every second node
_FIRST_NODES, _MOST_NODES, MOST_ROWS = 32, 1024, 8192

MANY_GROUPS = 2048
_FEW_SETS = 32  # so many data sets take the kernels of one, which are likelier to be compiled already

Failure = tuple[int, InputError]


class Problem(NamedTuple):
    """What the engine needs of a data set. Leaves lead with an axis of data sets, once stacked."""

    index: Any  # the caller's number for it
    density: Density
    bounds: Any  # of exp(spread)
    span: Any  # the spreads between which the posterior can bend
    orders: Any  # how many moments each reported quantity has: hyperparameters, then a new group

    @classmethod
    def of(cls, model: Model, index: int = 0) -> "Problem":
        finite = model.finite_moments()
        start, *span = model.landmarks()
        if (landmark := model.spread_prior.landmark) is not None:
            span = [min(span[0], landmark - 1), max(span[1], landmark + 1)]
        return cls(
            index,
            Density(model.new_group(), model.likelihood(), np.asarray(start, float)),
            model.spread_prior.bounds,
            np.array(span),
            np.array([finite.get(name, 2) for name in (*model.hyper, "new_group")], int),
        )

    def spread(self, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return bounded_spread(coordinate, self.bounds[:, :1], self.bounds[:, 1:], np)

    def rows(self, coordinate: np.ndarray, nodes: int) -> Row:
        """The rows at these coordinates, with their mass per unit of coordinate."""
        spread, log_slope = self.spread(coordinate)
        count, blocks = len(spread), spread.shape[1] // BLOCK
        nodes = 1 if self.density.collapsible else nodes
        cost = BLOCK * nodes * self.density.cost // count

        def fetch(items: np.ndarray) -> tuple:
            owner = slice(None) if count == len(items) == 1 else items // blocks  # a slice copies nothing
            return select(self.density, owner), spread.reshape(-1, BLOCK)[items], self.orders[owner, -1]

        # A call takes enough rows that its overhead is lost.
        chunk = cached(max(cost // 8, 512)) if count > _FEW_SETS else 2 if cost <= 2048 else 1
        rows = map_items(evaluate_rows, fetch, count * blocks, chunk=chunk, cost=cost, nodes=nodes)
        rows = jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[2:]), rows)
        return rows._replace(log_mass=np.fmax(rows.log_mass + log_slope, -np.inf))


def profile(hyper: Mapping[str, Hyper], spread: np.ndarray, rows: Row) -> Profile:
    """Each reported quantity's mean and variance within each row."""
    means, variances = [], []
    for axis, transform, coefficient in hyper.values():
        if axis == "spread":
            means.append(transform(spread))
            variances.append(np.zeros_like(spread))
        else:
            values = transform(rows.coefficients.mean[..., coefficient])
            means.append((rows.share * values).sum(axis=-1))
            squares = (values - means[-1][..., None]) ** 2 + rows.coefficients.sd[..., coefficient] ** 2
            variances.append((rows.share * squares).sum(axis=-1))
    means.append(rows.new_group.mean)
    variances.append(rows.new_group.sd**2)
    return Profile(rows.log_mass, np.stack(means, axis=-1), np.stack(variances, axis=-1))


@dataclasses.dataclass(frozen=True)
class Grid:
    """Rows at the positions 0, 1/V, 2/V, … of `frame`. Arrays lead with data sets, then rows."""

    hyper: Mapping[str, Hyper]
    problem: Problem
    frame: Frame
    rows: Row

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows, and of nodes in each."""
        return self.rows.share.shape[1:]

    @cached_property
    def positions(self) -> np.ndarray:
        return np.arange(self.shape[0]) / self.shape[0]

    def spread_at(self, position: np.ndarray) -> np.ndarray:
        return self.problem.spread(self.frame.at(position)[0])[0]

    @cached_property
    def spread(self) -> np.ndarray:
        return self.spread_at(self.positions)

    @cached_property
    def log_mass(self) -> np.ndarray:
        """Each row's share of p(y), in logs."""
        return self.rows.log_mass + np.log(self.frame.at(self.positions)[1] / self.shape[0])

    @cached_property
    def log_evidence(self) -> np.ndarray:
        top = self.log_mass.max(axis=1)
        return top + np.log(np.exp(self.log_mass - top[:, None]).sum(axis=1))

    @cached_property
    def weight(self) -> np.ndarray:
        mass = np.exp(self.log_mass - self.log_mass.max(axis=1, keepdims=True))
        return mass / mass.sum(axis=1, keepdims=True)

    @cached_property
    def points(self) -> Point:
        """Every node. Their weights are `weight[..., None] * rows.share`."""
        return Point(self.rows.location, np.broadcast_to(self.spread[..., None], self.rows.share.shape), self.rows.root)

    def spread_curves(self) -> Curves:
        return Curves.through(self.weight)

    def location_curves(self, rows: Any) -> Curves:
        """The CDFs of the position within some rows, chosen by an index on the first two axes."""
        return Curves.through(self.rows.share[rows])

    @cached_property
    def profile(self) -> Profile:
        return profile(self.hyper, self.spread, self.rows)._replace(log_mass=self.log_mass)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of each reported quantity; NaN where they do not exist."""
        _, means, variances = self.profile
        weight = self.weight[..., None]
        origin = means[np.arange(len(means)), self.weight.argmax(axis=1)]
        mean = origin + np.where(weight > 0, weight * (means - origin[:, None]), 0).sum(axis=1)
        variance = np.where(weight > 0, weight * (variances + (means - mean[:, None]) ** 2), 0).sum(axis=1)
        orders = self.problem.orders
        return np.where(orders >= 1, mean, np.nan), np.where(orders >= 2, np.sqrt(variance), np.nan)

    @cached_property
    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Estimates of the moments' relative error from the spacing of rows, and of nodes within them."""
        integrands = self.profile.integrands(self.problem.orders)
        terms = np.exp(integrands - integrands.max(axis=1, keepdims=True)).transpose(0, 2, 1)
        terms /= terms.sum(axis=-1, keepdims=True)
        # A quantity whose sd is near the rounding of its mean has a noisy integrand, which no grid mends.
        mean, sd = self.moments
        noise = np.zeros(terms.shape[:2])
        noise[:, 1:] = np.fmax(1e-15 * np.abs(mean) / sd, 0)
        terms = smooth = np.where((noise[..., None] < 1) & (terms > 0), terms, 0)
        if (mean_only := self.problem.orders == 1).any():  # then the integrand is the signed deviation
            signs = np.nan_to_num(self.profile.deviation / np.hypot(self.profile.deviation, self.profile.variance**0.5))
            smooth = terms.copy()
            smooth[:, 1:] *= np.where(mean_only[..., None], signs.transpose(0, 2, 1), 1)
        half, quarter = (np.maximum(aliasing(smooth, stride) - noise, 1e-300) for stride in (2, 4))
        across = half * np.clip(half / quarter, TOLERANCE / _HALF_RULE_TOLERANCE, 1) + terms[..., [0, -1]].sum(axis=-1)
        if self.shape[1] == 1:
            return across.max(axis=1), np.zeros(len(across))
        share = self.rows.share
        rough = aliasing(share, 2) * TOLERANCE / _HALF_RULE_TOLERANCE + share[..., 0] + share[..., -1]
        return across.max(axis=1), (terms @ rough[..., None]).max(axis=(1, 2))

    def take(self, chosen: np.ndarray | slice) -> "Grid":
        """The grid of the data sets in a mask or a slice."""
        if isinstance(chosen, np.ndarray) and chosen.all():
            return self
        part = Grid(self.hyper, *select((self.problem, self.frame, self.rows), chosen))
        for name in vars(self).keys() & {"spread", "weight", "moments", "errors"}:
            vars(part)[name] = select(vars(self)[name], chosen)  # far cheaper than finding them again
        return part

    def for_groups(self, count: int) -> "Grid":
        """Every second row and node, if there are `count` groups to average over them and that loses nothing.

        Among many groups, each one's conditional posterior hardly changes across the grid.
        """
        if count < MANY_GROUPS or self.shape[1] == 1 or type(self) is not Grid:
            return self
        if max(aliasing(self.weight, 2).max(), np.vecdot(self.weight, aliasing(self.rows.share, 2)).max()) > TOLERANCE:
            return self
        kept = select(self.rows, np.s_[:, ::2])
        location, root, share, coefficients = select(
            (kept.location, kept.root, kept.share, kept.coefficients), np.s_[:, :, ::2]
        )
        share = np.nan_to_num(share / share.sum(axis=-1, keepdims=True))
        return dataclasses.replace(
            self, rows=kept._replace(location=location, root=root, share=share, coefficients=coefficients)
        )

    def with_more_rows(self) -> Self:
        between = self.problem.rows(self.frame.at(self.positions + 0.5 / self.shape[0])[0], self.shape[1])

        def interleave(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.stack([old, new], axis=2).reshape(len(old), -1, *old.shape[2:])

        return dataclasses.replace(self, rows=jax.tree.map(interleave, self.rows, between))

    def with_more_nodes(self) -> Self:
        return dataclasses.replace(self, rows=self.problem.rows(self.frame.at(self.positions)[0], 2 * self.shape[1]))


def solve(hyper: Mapping[str, Hyper], problem: Problem) -> Iterator[Grid | Failure]:
    """Converged grids that between them hold each data set once, or the reason that a data set has none."""

    def evaluate(chosen: np.ndarray, coordinate: np.ndarray) -> Profile:
        part = problem if len(chosen) == len(problem.index) else select(problem, chosen)
        return profile(hyper, part.spread(coordinate)[0], part.rows(coordinate, _FIRST_NODES))

    frame, orders, normalisable, least_rows = place(evaluate, problem.span, problem.orders)
    problem = problem._replace(orders=orders)
    least = dict(zip(problem.index.tolist(), least_rows.tolist(), strict=True))
    for index in problem.index[~normalisable]:
        yield int(index), ImproperPosteriorError(_IMPROPER)
    if not normalisable.any():
        return
    if not normalisable.all():
        problem, frame = select((problem, frame), normalisable)

    # Few groups leave long tails, which nearly always take two blocks; and their rows are cheap.
    first = 2 * BLOCK if problem.density.cost <= 64 * len(problem.index) else BLOCK
    pending = [Grid(hyper, problem, frame, problem.rows(frame.at(np.arange(first) / first)[0], _FIRST_NODES))]
    while pending:
        grid = pending.pop()
        (rows, nodes), (across, within) = grid.shape, grid.errors
        few_nodes = ~(within <= TOLERANCE)
        few_rows = ~few_nodes & (
            ~(across <= TOLERANCE) | [rows < least[index] for index in grid.problem.index.tolist()]
        )
        hopeless = (few_nodes & (nodes >= _MOST_NODES)) | (few_rows & (rows >= MOST_ROWS))
        for index, error in zip(grid.problem.index[hopeless], np.maximum(across, within)[hopeless], strict=True):
            yield int(index), unconverged(grid, error)
        if (done := ~few_nodes & ~few_rows).any():
            yield grid.take(done)
        if (chosen := few_nodes & ~hopeless).any():
            pending.append(grid.take(chosen).with_more_nodes())
        if (chosen := few_rows & ~hopeless).any():
            pending.append(grid.take(chosen).with_more_rows())


def unconverged(grid: Grid, error: float) -> ConvergenceError:
    return ConvergenceError(
        f"The grid did not converge: at {grid.shape[0]} x {grid.shape[1]} nodes its error is still about {error:.0e} "
        "posterior sd. A prior with a jump or a corner does this; choose a smooth one, or fix a window yourself."
    )


_IMPROPER = (
    "The posterior is improper, or too nearly so to integrate: its density does not die out along the spread "
    "axis. Give the spread a proper prior with lighter tails, such as a half-normal or a log-normal."
)
