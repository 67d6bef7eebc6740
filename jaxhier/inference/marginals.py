"""Moments and quantiles of groups, new groups and coefficients, as mixtures over a grid's nodes."""

from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.inference.cases import Cases, Target
from jaxhier.inference.devices import select, stream_items
from jaxhier.inference.grid import MOST_ROWS, Grid, batch_size
from jaxhier.models.contract import Point
from jaxhier.numerics import mixtures
from jaxhier.numerics.curves import aliasing
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.loops import sum_blocks

TOLERANCE = 1e-4  # for quantiles, in posterior sd
_HALF_RULE_TOLERANCE = 5e-3
_SCORE_NODES = (8, 14)
_BLOCK = 8  # rows in one step of a kernel's loop
_NEGLIGIBLE = 1e-5  # of the smallest tail asked for
_ALTERNATING = (-1.0) ** np.arange(_BLOCK)


class Nodes(NamedTuple):
    """Weighted points in blocks of rows, with shape (blocks, nodes in a row, _BLOCK)."""

    points: Point
    weight: Any
    blocks: Any  # how many are in use
    typical: Point

    @classmethod
    def of(cls, points: Point, weight: np.ndarray, rows: np.ndarray) -> "Nodes":
        """From arrays of (data sets, rows, nodes), of which each data set uses its first `rows`."""
        count, size, nodes = weight.shape
        capacity = 16
        while capacity * _BLOCK < size:
            capacity *= 4

        def blocked(values: np.ndarray, filler: Any) -> np.ndarray:
            used = -(-size // _BLOCK) * _BLOCK
            padded = np.concatenate(
                [values, np.broadcast_to(filler, (count, used - size, *values.shape[2:]))], axis=1
            )
            whole = np.zeros((count, capacity, nodes, _BLOCK, *values.shape[3:]))
            whole[:, : used // _BLOCK] = padded.reshape(count, -1, _BLOCK, *values.shape[2:]).swapaxes(2, 3)
            return whole

        typical = select(
            points, (np.arange(count), *np.divmod(weight.reshape(count, -1).argmax(axis=1), nodes))
        )
        # A node without weight may lie where the model overflows, and 0 · NaN is not 0.
        spare = jax.tree.map(lambda leaf: leaf[:, None, None], typical)
        unused = lambda leaf: (weight == 0).reshape(weight.shape + (1,) * (leaf.ndim - 3))  # noqa: E731
        points = jax.tree.map(
            lambda leaf, filler: blocked(np.where(unused(leaf), filler, leaf), filler), points, spare
        )
        return cls(points, blocked(weight, 0.0), -(-rows // _BLOCK), typical)

    @classmethod
    def at(cls, point: Point) -> "Nodes":
        return cls.of(select(point, (None, None, None)), np.ones((1, 1, 1)), np.ones(1, int))

    def average(self, function: Any, shape: tuple[int, ...]) -> Array:
        """The weighted sum over all nodes of `function(point)`, which has this shape."""

        def block(part: tuple[Point, Array]) -> Array:
            values = jax.vmap(jax.vmap(function))(part[0])
            return jnp.tensordot(part[1], values, axes=2)

        return sum_blocks(block, (self.points, self.weight), self.blocks, shape)


def _moments_kernel(item: tuple[Target, Nodes]) -> Array:
    target, nodes = item
    origin = target.moments(nodes.typical)[0]

    def powers(point: Point) -> Array:
        mean, variance = target.moments(point)
        return jnp.stack([mean - origin, variance + (mean - origin) ** 2])

    first, second = nodes.average(powers, (2, *origin.shape))
    return jnp.stack([origin + first, jnp.sqrt(second - first**2)])


def _tail(target: Target, nodes: Nodes, x: Array, level: Array) -> mixtures.Tail:
    def block(part: tuple[Point, Array]) -> Array:
        points, weight = part[0], part[1].sum(axis=0)
        cdf, density, error = mixtures.row_probability(
            *jax.vmap(jax.vmap(lambda at: target.score(at, x)))(points)
        )
        terms = jnp.stack([cdf, density, (cdf - level) * _ALTERNATING[:, None, None], error], axis=1)
        return jnp.tensordot(weight, terms, axes=1)

    return mixtures.Tail(*sum_blocks(block, (nodes.points, nodes.weight), nodes.blocks, (4, *x.shape)))


def _cdf_kernel(item: tuple[Target, Nodes], x: Array) -> Array:
    target, nodes = item
    x = jnp.broadcast_to(x[:, None], (len(x), len(target.kind)))
    return _tail(target, nodes, x, jnp.zeros(())).cdf


def _quantiles_kernel(item: tuple[Target, Nodes], levels: Array, scores: Array) -> Array:
    """The quantiles on the real line, their two errors there, and the scale to judge those by."""
    target, nodes = item
    origin = target.outline(nodes.typical)[0]

    def powers(point: Point) -> Array:
        centre, sd, lean = target.outline(point)
        return jnp.stack([centre - origin, (centre - origin) ** 2, sd, lean])

    shift, square, sd, lean = nodes.average(powers, (4, *origin.shape))
    scale, score = jnp.sqrt(jnp.maximum(square - shift**2, 0) + sd**2), scores[:, None]
    bounded = (target.kind < 0) & (target.model.effect is not Normal)
    limit = jnp.where(bounded, 600.0, 1e200)  # θ is then within e⁻⁶⁰⁰ of its bound
    start = jnp.clip(origin + shift + scale * score + lean * (score**2 - 1) / 6, -limit, limit)
    found = mixtures.invert(lambda x: _tail(target, nodes, x, levels[:, None]), score, start, scale, limit)
    return jnp.stack([*found, jnp.maximum(scale, jnp.abs(found.x - origin - shift) / 2)])


def _run(kernel: Any, cases: Cases, sets: np.ndarray, nodes: Nodes, out: np.ndarray, *shared: Any) -> None:
    """Apply a kernel to the cases of some data sets, whose nodes these are. Cases are the last axis of `out`."""
    begin, end = cases.offsets[sets], cases.offsets[sets + 1]
    width = 16 if np.max(end - begin) <= 2048 else 256
    chunks = -(-(end - begin) // width)
    owner = np.repeat(np.arange(len(sets)), chunks)
    first = begin[owner] + width * (np.arange(len(owner)) - (np.cumsum(chunks) - chunks)[owner])
    rows = lambda items: np.minimum(first[items, None] + np.arange(width), end[owner[items], None] - 1)  # noqa: E731

    def fetch(items: np.ndarray) -> tuple[Target, Nodes]:
        return cases.target(sets[owner[items]], rows(items)), select(nodes, owner[items])

    cost = 4 * _BLOCK * nodes.weight.shape[2] * width * 4
    chunk = 1 if len(sets) == 1 and width == 16 else batch_size(cost)
    for items, values in stream_items(
        kernel, fetch, len(owner), *shared, chunk=chunk, cost=cost, title="Summaries"
    ):
        out[..., rows(items)] = np.moveaxis(values, 0, -2)


def weighted_moments(
    cases: Cases, sets: np.ndarray, points: Point, weight: np.ndarray, out: np.ndarray
) -> None:
    """Write the mean and sd of the cases of these data sets into `out`, of shape (2, cases)."""
    _run(_moments_kernel, cases, sets, Nodes.of(points, weight, np.full(len(sets), weight.shape[1])), out)


def _score_nodes(grid: Grid, stride: np.ndarray, count: int, least_tail: float) -> Nodes:
    """Every `stride`-th row that has mass, with its nodes moved to the scores that `mixtures` wants."""
    total = np.cumsum(grid.weight, axis=1)
    cut = _NEGLIGIBLE * least_tail
    first, last = (total > cut).argmax(axis=1), (total > 1 - cut).argmax(axis=1)
    used = (last - first) // stride + 1
    steps = np.arange(used.max())
    index = (
        np.arange(len(used))[:, None],
        first[:, None] + stride[:, None] * np.minimum(steps, used[:, None] - 1),
    )
    weight = np.where(steps < used[:, None], grid.weight[index], 0)
    weight = (weight / weight.sum(axis=1, keepdims=True))[..., None]
    if grid.rows.frame is None:
        return Nodes.of(select(grid.points, index), weight, used)
    scores = mixtures.score_nodes(count)
    position = grid.location_curves(index).inverse(np.array([NormalDist().cdf(score) for score in scores]))
    location = select(grid.rows.frame, (*index, None)).at(position)[0]
    share = np.exp(-(scores**2) / 2) * np.gradient(scores)
    spread = np.broadcast_to(grid.spread[index][..., None], location.shape)
    return Nodes.of(Point(location, spread, np.zeros_like(location)), weight * share / share.sum(), used)


def cdf(nodes: Nodes, cases: Cases, x: np.ndarray) -> np.ndarray:
    """P(X ≤ x) for one data set's cases, with x on the real line: shape (len(x), cases)."""
    out = np.empty((len(x), len(cases.kind)))
    _run(_cdf_kernel, cases, np.zeros(1, int), nodes, out, x)
    return np.clip(out, 0, 1)


def grid_cdf(grid: Grid, cases: Cases, x: np.ndarray) -> np.ndarray:
    return cdf(_score_nodes(grid, np.ones(1, int), _SCORE_NODES[0], 1e-4), cases, x)


def grid_quantiles(
    grid: Grid, cases: Cases, sets: np.ndarray, levels: np.ndarray, moments: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Write the quantiles of the cases of `sets`, whose grid this is, into `out`, of shape (levels, cases).

    They are on θ's own scale. Starts with as few rows and nodes as might do, and adds more for the data sets
    that need them. Returns each data set's estimated error in posterior sd.
    """
    least_tail, refinable = min(levels.min(), 1 - levels.max()), type(grid) is Grid
    strides = [stride for stride in 2 ** np.arange(1, 8) if refinable and grid.shape[0] >= 8 * stride]
    fine = np.cumprod([aliasing(grid.weight, 2 * stride) < 2e-3 for stride in strides], axis=0)
    stride = 2 ** np.broadcast_to(fine.sum(axis=0), len(sets)).astype(int)
    found, errors = np.empty((4, *out.shape)), np.empty(len(sets))

    pending = [(grid, np.arange(len(sets)), stride, _SCORE_NODES[0])]
    while pending:
        grid, chosen, stride, count = pending.pop()
        _run(
            _quantiles_kernel,
            cases,
            sets[chosen],
            _score_nodes(grid, stride, count, least_tail),
            found,
            *_with_scores(levels),
        )
        across, within = _record(cases, sets[chosen], found, moments, out)
        errors[chosen] = np.maximum(across * TOLERANCE / _HALF_RULE_TOLERANCE, within)
        few_nodes = ~(within <= TOLERANCE) & (count < _SCORE_NODES[-1])
        few_rows = ~few_nodes & ~(across <= _HALF_RULE_TOLERANCE)
        if (mask := few_nodes).any():
            pending.append((grid.take(mask), chosen[mask], stride[mask], _SCORE_NODES[-1]))
        if (mask := few_rows & (stride > 1)).any():
            pending.append((grid.take(mask), chosen[mask], stride[mask] // 2, count))
        if (mask := few_rows & (stride == 1)).any() and refinable and grid.shape[0] < MOST_ROWS:
            pending.append((grid.take(mask).with_more_rows(), chosen[mask], stride[mask], count))
    return errors


def describe_at(point: Point, cases: Cases, levels: np.ndarray) -> np.ndarray:
    """The mean, sd and quantiles of one data set's cases given one point, with the cases last."""
    sets, nodes, size = np.zeros(1, int), Nodes.at(point), len(cases.kind)
    values, found = np.empty((2 + len(levels), size)), np.empty((4, len(levels), size))
    _run(_moments_kernel, cases, sets, nodes, values[:2])
    _run(_quantiles_kernel, cases, sets, nodes, found, *_with_scores(levels))
    _record(cases, sets, found, values[:2], values[2:])
    return values


def _with_scores(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return levels, np.array([NormalDist().inv_cdf(level) for level in levels])


def _record(
    cases: Cases, sets: np.ndarray, found: np.ndarray, moments: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Store these data sets' quantiles, and return the worst of each kind of error in posterior sd."""
    sizes = cases.offsets[sets + 1] - cases.offsets[sets]
    starts = np.cumsum(sizes) - sizes
    rows = np.repeat(cases.offsets[sets] - starts, sizes) + np.arange(sizes.sum())
    x, errors, scale = found[0][:, rows], found[1:3, :, rows], found[3][:, rows]
    out[:, rows], relative = x, errors / scale
    if (effect := cases.template.effect) is not Normal:
        (mean, sd), is_effect = moments[:, rows], cases.kind[rows] < 0
        out[:, rows] = value = np.where(is_effect, effect.constrain(np.where(x < -599, -np.inf, x)), x)
        moved = (effect.constrain(x + errors) - effect.constrain(x - errors)) / 2
        relative = np.where(
            is_effect & np.isfinite(sd), moved / np.maximum(sd, np.abs(value - mean) / 2), relative
        )
    return np.maximum.reduceat(relative.max(axis=1), starts, axis=1)
