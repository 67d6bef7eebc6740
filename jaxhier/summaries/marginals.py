"""Moments, CDFs and quantiles of each group's θ, or of the population's centre, averaged over a solution."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics import mixtures
from jaxhier.numerics.arrays import Array, root, select
from jaxhier.numerics.curves import Curves, aliasing
from jaxhier.numerics.distributions import Effect, Normal
from jaxhier.numerics.loops import cached, chunked_map, where_active
from jaxhier.numerics.special import normal_score
from jaxhier.solvers import solution as grid
from jaxhier.solvers.rows import Frame
from jaxhier.solvers.solution import Solution

TOLERANCE = 1e-4  # for quantiles, in posterior sd
WORST_ERROR = 5e-4  # beyond which they are withheld
_HALF_RULE_TOLERANCE = 5e-3  # for the rule on every second row, whose error is about the root of the full rule's
NODES = 5, 8, mixtures.TWO_POLYNOMIALS, 513, 4097  # in a row; each serves harder cases than the one before
_NEGLIGIBLE = 1e-5  # of the smallest tail asked for
_BLOCK = 8  # rows that are evaluated together, or skipped together
_STRIDES = np.arange(1, 7)
_CDF_SCALE = 0.1  # a density in a tail, which turns an error in probability into one in sd

Quantity = Literal["theta", "centre"]  # the method of a model that gives its distribution at a point


@partial(jax.tree_util.register_dataclass, data_fields=["roughness"], meta_fields=["rows", "nodes", "steps", "stride"])
@dataclasses.dataclass(frozen=True)
class Rule:
    """How much of a solution a mixture takes. Distribution functions need far less of it than moments do."""

    rows: int  # at most
    nodes: int  # in each row: see `numerics.mixtures`
    steps: int  # of Newton's method for a quantile
    roughness: float = 0.0  # it takes fewer rows still, while every second one of them gives the mass to within this
    stride: int = 1  # moments take every so many rows and, if that is not 1, every second node


class Answer(NamedTuple):
    """The last axis is that of the groups."""

    values: Array
    errors: Array  # in posterior sd: from the rule's rows, and from its nodes or steps


def describe(solution: Solution, groups: Model, levels: Array, quantity: Quantity, rule: Rule) -> Answer:
    """Each group's mean, sd and quantiles. A centre's are on the real line."""
    mean, sd, stride_error = _moments(solution, groups, quantity, rule.stride)
    mixture = _mixture(solution, groups, quantity, rule, jnp.minimum(levels, 1 - levels).min())
    family, score = groups.effect if quantity == "theta" else Normal, normal_score(jnp.log(levels))[:, None]
    centre, scale, lean = jax.lax.stop_gradient(mixture.outline())
    start = jnp.clip(centre + scale * score + lean * (score**2 - 1) / 6, -family.furthest(), family.furthest())
    x, *both = mixtures.invert(mixture, score, start, scale, family.furthest(), rule.steps)
    theta, errors = jnp.where(x < 1 - family.furthest(), 0.0, family.constrain(x)), jnp.stack(both)

    # A far quantile is judged by half its distance from the centre, and one without an sd on the real line.
    if quantity == "theta":
        sd = jnp.where((groups.weights == 0) & (solution.orders[-1] < 2), jnp.nan, sd)
    on_line = errors / jnp.maximum(scale, jnp.abs(x - centre) / 2)
    moved = (family.constrain(x + errors) - family.constrain(x - errors)) / 2 / jnp.maximum(sd, abs(theta - mean) / 2)
    errors = jax.lax.optimization_barrier(on_line if family is Normal else jnp.where(jnp.isfinite(sd), moved, on_line))
    across, within = errors.max(axis=1)
    across = jnp.maximum(across * (TOLERANCE / _HALF_RULE_TOLERANCE), stride_error * (TOLERANCE / grid.TOLERANCE))
    return Answer(jnp.vstack([mean, sd, theta]), jax.lax.stop_gradient(jnp.stack([across, within])))


def cdf(solution: Solution, groups: Model, x: Array, quantity: Quantity, rule: Rule) -> Answer:
    """P(X ≤ x), for x on the real line for each group."""
    tail = _mixture(solution, groups, quantity, rule, np.array(1e-4)).tail(x[None])
    errors = jnp.stack([tail.row_error * (TOLERANCE / _HALF_RULE_TOLERANCE), tail.node_error])
    return Answer(jnp.clip(tail.cdf, 0, 1), errors.max(axis=1) / _CDF_SCALE)


def _at(groups: Model, quantity: Quantity, points: Point) -> Effect:
    """The distributions at points that have two leading axes, with the groups on a third."""
    found = jax.vmap(jax.vmap(getattr(groups, quantity)))(points)
    shape = *points.spread.shape, len(groups)
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf.reshape(*shape[:2], -1), shape), found)


def _moments(solution: Solution, groups: Model, quantity: Quantity, stride: int) -> tuple[Array, Array, Array]:
    """The mean, the sd, and the error that the stride costs them."""
    error: Array = jnp.zeros(())
    if stride > 1:
        error, solution = solution.loss(stride, 2), solution.every(stride, 2)
    points, weights = solution.nodes()
    heaviest = jnp.divmod(weights.argmax(), weights.shape[1])
    origin = jax.lax.stop_gradient(_at(groups, quantity, select(select(points, heaviest), (None, None))).mean[0, 0])

    def sums(block: tuple[Point, Array]) -> Array:
        each = _at(groups, quantity, block[0])
        return jnp.stack(_averages(block[1], each.mean - origin, each.variance + (each.mean - origin) ** 2))

    first, second = _in_blocks(sums, (points, weights), weights.shape[1] * len(groups)).sum(axis=0)
    return origin + first, root(second - first**2), error


def _averages(weights: Array, *terms: Array) -> list[Array]:
    """Weighted sums over the leading axes. XLA would compute the terms inside the sum, and not vectorise them."""
    return [jnp.tensordot(weights, term, weights.ndim) for term in jax.lax.optimization_barrier(terms)]


def _in_blocks(function: Callable[[Any], Any], rows: Any, cost: int) -> Any:
    """`function` of as many of the rows at a time as fit a cache, when each takes `cost` array elements."""
    count = len(jax.tree.leaves(rows)[0])
    size = count if count <= cached(cost) else math.gcd(count, max(cached(cost), 2))
    return chunked_map(function, jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), rows), size * cost)


def _mixture(
    solution: Solution, groups: Model, quantity: Quantity, rule: Rule, least_tail: Array
) -> "_Components | _Location":
    """The mixture over evenly spaced rows among those that have mass."""
    first, last = solution.rows_above(_NEGLIGIBLE * least_tail)
    stride, count = (last - first) // rule.rows + 1, -(-rule.rows // _BLOCK) * _BLOCK
    if solution.rows.frame is not None and quantity == "theta":  # elsewhere a row costs too little to bother
        rough = ~(aliasing(solution.weights, *(2 * _STRIDES + 2)) < rule.roughness)
        stride = jnp.maximum(stride, jnp.where(rough, _STRIDES, len(_STRIDES)).min())
    rows = first + stride * np.arange(count)
    weights, rows = jnp.take(solution.weights, rows, mode="clip") * (rows <= last), jnp.minimum(rows, last)
    rows = jnp.where(weights > 1e-200, rows, last)  # between two modes, the model may overflow
    weights /= weights.sum()
    if solution.rows.frame is None:
        points = Point(solution.rows.location[rows], solution.spreads[rows, None], solution.rows.root[rows])
        return _Components(_at(groups, quantity, points), weights)
    curves, frame = solution.location_curves(rows), select(solution.rows.frame, (rows, None))
    if quantity == "centre":
        return _Location(curves, select(frame, np.s_[:, 0]), weights)
    levels = np.array([NormalDist().cdf(score) for score in mixtures.score_nodes(rule.nodes)])
    # Without the barrier, XLA would find each node again for every group.
    location = jax.lax.optimization_barrier(frame.at(curves.inverse(levels, np.arange(count)[:, None]))[0])
    spread = jnp.broadcast_to(solution.spreads[rows, None], location.shape)
    return _Components(_at(groups, quantity, Point(location, spread, jnp.zeros_like(location))), weights)


def _tail(weights: Array, below: Array, density: Array, node_error: Array | None = None) -> mixtures.Tail:
    """The weighted sum over the first axis, which is that of the rows."""
    alternating = weights * (-1.0) ** np.arange(len(weights))
    cdf, density = (jnp.tensordot(weights, term, 1) for term in (below, density))
    node_error = jnp.zeros_like(cdf) if node_error is None else jnp.tensordot(weights, node_error, 1)
    # The weights do not alternate to exactly 0, and that part is no error in a ratio.
    row_error = jnp.tensordot(alternating, below, 1) - cdf * alternating.sum()
    return mixtures.Tail(cdf, density, jnp.abs(row_error), jnp.abs(node_error))


class _Components(NamedTuple):
    """Each group's distribution at the `score_nodes` of each row: shape (rows, nodes, groups)."""

    each: Effect
    weights: Array

    def outline(self) -> tuple[Array, Array, Array]:
        """Roughly, the mixture's mean on the real line, its sd, and its third cumulant over its variance."""
        centre, sd, lean = jnp.broadcast_arrays(*self.each.outline())
        share = mixtures.score_weights(centre.shape[1])
        origin = centre[self.weights.argmax(), share.argmax()]
        # On a logit or a log scale, a heavy tail must not drag the start out of reach of the bulk.
        gap = jnp.clip(centre - origin, -self.each.furthest() / 12, self.each.furthest() / 12)
        shift, square, width, skew = _averages(self.weights[:, None] * share, gap, gap**2, sd, lean)
        return origin + shift, jnp.sqrt(jnp.maximum(square - shift**2, 0) + width**2), skew

    def tail(self, x: Array) -> mixtures.Tail:
        if self.each[0].shape[1] == 1:
            scores = select(self.each, np.s_[:, None, 0]).score(x)
            return _tail(
                self.weights, *jax.lax.optimization_barrier(mixtures.row_probability(*select(scores, None))[:2])
            )
        # XLA vectorises only a long last axis, so the rows of a block join the groups there.
        lanes, nodes = jax.lax.optimization_barrier(jnp.tile(x, _BLOCK)), self.each[0].shape[1]

        def block(item: tuple[Effect, Array]) -> Array:
            def terms() -> Array:
                scores = jax.lax.optimization_barrier(jnp.broadcast_arrays(*item[0].score(lanes)))
                return jnp.stack(jax.lax.optimization_barrier(mixtures.row_probability(*scores)))

            return where_active(jnp.any(item[1]), terms)

        def flat(leaf: Array) -> Array:
            return leaf.reshape(-1, _BLOCK, *leaf.shape[1:]).swapaxes(1, 2).reshape(-1, nodes, 1, lanes.shape[1])

        blocks = jax.tree.map(flat, self.each), self.weights.reshape(-1, _BLOCK) > 0
        terms = chunked_map(block, blocks, max(nodes * lanes.size, cached(1)))
        terms = terms.reshape(-1, 3, len(x), _BLOCK, x.shape[1]).transpose(1, 0, 3, 2, 4).reshape(3, -1, *x.shape)
        return _tail(self.weights, *terms)


class _Location(NamedTuple):
    """The mixture of the rows' own curves. At a node the location has no spread, so no polynomial would follow it."""

    curves: Curves
    frame: Frame
    weights: Array

    def outline(self) -> tuple[Array, Array, Array]:
        centre = self.weights @ self.frame.centre
        # A frame's width is about 3.5 sd. Absolute deviations keep a heavy tail from swamping the scale.
        scale = self.weights @ jnp.hypot(self.frame.width / 3.5, self.frame.centre - centre)
        return centre[None], scale[None], jnp.zeros(1)

    def tail(self, x: Array) -> mixtures.Tail:
        position, stretch = select(self.frame, np.s_[:, None, None]).position(x)
        below, slope = self.curves.at(position, np.arange(len(self.weights))[:, None, None])
        return _tail(self.weights, below, slope * stretch)
