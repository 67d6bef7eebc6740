"""Moments, CDFs and quantiles of any cases, on as few of a grid's rows and nodes as their accuracy allows."""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from jaxhier.inference.cases import NEW_GROUP, Cases
from jaxhier.inference.devices import select, stream_items
from jaxhier.inference.grid import MOST_ROWS, Grid, batch_size
from jaxhier.inference.mixing import BLOCK, FURTHEST, Nodes, cdf_kernel, moments_kernel, quantiles_kernel
from jaxhier.models.contract import Point
from jaxhier.numerics import mixtures
from jaxhier.numerics.curves import aliasing
from jaxhier.numerics.distributions import Normal

TOLERANCE = 1e-4  # for quantiles, in posterior sd
_HALF_RULE_TOLERANCE = 5e-3  # for the rule on every second row, whose error is about the root of the full rule's
_NODE_COUNTS = (8, 14, 513, 4097)
_LEVELS_AT_ONCE = 3  # fixed, so that other quantiles compile nothing
_MOST_NODES = 2**22  # held at once, for all data sets
_NEGLIGIBLE = 1e-5  # of the smallest tail asked for
_CDF_SCALE = 0.1  # a density in a tail, which turns an error in probability into one in sd


class _Work(NamedTuple):
    """Some cases in order, each with the position of its data set among those of the nodes."""

    rows: np.ndarray
    owner: np.ndarray
    sets: np.ndarray  # those data sets

    @classmethod
    def everything(cls, cases: Cases) -> "_Work":
        sets = np.arange(len(cases.offsets) - 1)
        return cls(np.arange(len(cases.kind)), np.repeat(sets, np.diff(cases.offsets)), sets)

    def only(self, chosen: np.ndarray) -> tuple["_Work", np.ndarray]:
        """The cases in a mask, and the mask of their data sets."""
        kept = np.bincount(self.owner[chosen], minlength=len(self.sets)) > 0
        return _Work(self.rows[chosen], (np.cumsum(kept) - 1)[self.owner[chosen]], self.sets[kept]), kept


def _run(
    kernel: Any, cases: Cases, work: _Work, nodes: Nodes, record: Callable[..., None], *inputs: np.ndarray
) -> None:
    """Apply a kernel in chunks of one data set's cases. `record` takes positions in `work` and their results.

    Each of the `inputs` has a column for each case.
    """
    sizes = np.bincount(work.owner)
    width = 16 if sizes.max() <= 2048 or nodes.weight.shape[2] > 256 else 256
    chunks, ends = -(-sizes // width), np.cumsum(sizes)
    owner = np.repeat(np.arange(len(sizes)), chunks)
    first = (ends - sizes - width * (np.cumsum(chunks) - chunks))[owner] + width * np.arange(len(owner))

    def positions(items: Any) -> np.ndarray:
        return np.minimum(first[items, None] + np.arange(width), ends[owner[items], None] - 1)

    def fetch(items: np.ndarray) -> tuple:
        rows = work.rows[positions(items)]
        chunks = (columns[:, rows].swapaxes(0, 1) for columns in inputs)
        return cases.target(work.sets[owner[items]], rows), select(nodes, owner[items]), *chunks

    # A CPU takes chunks one by one at this cost, which is several times faster than vectorising across them.
    cost = 256 * BLOCK * nodes.weight.shape[2] * width
    chunk = 1 if len(cases.offsets) == 2 and width == 16 else batch_size(cost // 32)
    for items, values in stream_items(kernel, fetch, len(owner), chunk=chunk, cost=cost, title="Summaries"):
        record(positions(items).ravel(), np.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1))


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


class _Question(NamedTuple):
    """A kernel, its arguments, and what stores its results for some cases.

    `store` gives, in posterior sd, their two estimated errors and how far they are from those it held before.
    """

    kernel: Any
    arguments: tuple
    least_tail: float
    store: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def ask(self, cases: Cases, work: _Work, nodes: Nodes) -> np.ndarray:
        errors = np.empty((3, len(work.rows)))

        def record(positions: np.ndarray, found: np.ndarray) -> None:
            errors[:, positions] = self.store(work.rows[positions], found).max(axis=1)

        _run(
            self.kernel,
            cases,
            work,
            nodes,
            record,
            *(np.broadcast_to(x, (len(x), len(cases.kind))) for x in self.arguments),
        )
        return errors


def _answer(question: _Question, source: Grid | Point, cases: Cases) -> np.ndarray:
    """Ask on few rows and nodes, then again on more for the cases that need them. Gives each data set's error."""
    work = _Work.everything(cases)
    if isinstance(source, Point):
        question.ask(cases, work, Nodes.at(source))
        return np.zeros(1)
    refinable, errors = type(source) is Grid, np.empty(len(work.rows))
    stride, smooth = np.ones(len(work.sets), int), np.full(len(work.sets), refinable)
    for wider in range(1, source.shape[0].bit_length() - 3):
        smooth &= aliasing(source.weight, 2 << wider) < 2e-3
        stride <<= smooth

    pending = [(source, work, stride, 0)]
    while pending:
        grid, work, stride, tier = pending.pop()
        if len(work.sets) > 1 and len(work.sets) * grid.shape[0] * _NODE_COUNTS[tier] > _MOST_NODES:
            for half in work.owner % 2 == 0, work.owner % 2 == 1:
                again, kept = work.only(half)
                pending.append((grid.take(kept), again, stride[kept], tier))
            continue
        across, within, change = question.ask(
            cases, work, _score_nodes(grid, stride, _NODE_COUNTS[tier], question.least_tail)
        )
        # A polynomial that is in doubt is a poor judge of itself, so the second must also agree with the first.
        within = np.maximum(within, change / 3) if tier == 1 else within
        errors[work.rows] = np.maximum(across * TOLERANCE / _HALF_RULE_TOLERANCE, within)
        few_nodes = ~(within <= TOLERANCE) & (tier + 1 < len(_NODE_COUNTS) * refinable) & (grid.shape[1] > 1)
        few_rows = ~few_nodes & ~(across <= _HALF_RULE_TOLERANCE)
        if few_nodes.any():
            again, kept = work.only(few_nodes)
            pending.append((grid.take(kept), again, stride[kept], tier + 1))
        if (chosen := few_rows & (stride[work.owner] > 1)).any():
            again, kept = work.only(chosen)
            pending.append((grid.take(kept), again, stride[kept] // 2, tier))
        if (chosen := few_rows & ~chosen).any() and refinable and grid.shape[0] < MOST_ROWS:
            again, kept = work.only(chosen)
            pending.append((grid.take(kept).with_more_rows(), again, stride[kept], tier))
    return np.maximum.reduceat(errors, cases.offsets[:-1])


def cdf(source: Grid | Point, cases: Cases, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """P(X ≤ x), of shape (len(x), cases), and each data set's error in posterior sd.

    x is on the real line: a vector for all cases, or a matrix with a column for each.
    """
    out = np.zeros((len(x), len(cases.kind)))

    def store(rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        change, out[:, rows] = np.abs(found[0] - out[:, rows]), np.clip(found[0], 0, 1)
        return np.stack([*found[1:], change]) / _CDF_SCALE

    return out, _answer(_Question(cdf_kernel, (x.reshape(len(x), -1),), 1e-4, store), source, cases)


def describe(source: Grid | Point, cases: Cases, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, sd and quantiles of each case (last axis), and each data set's quantile error in posterior sd."""
    out = np.zeros((2 + len(levels), len(cases.kind)))
    if isinstance(source, Point):
        nodes = Nodes.at(source)
    else:
        weight = source.weight[..., None] * source.rows.share
        nodes = Nodes.of(source.points, weight, np.full(len(weight), source.shape[0]))

    def record(rows: np.ndarray, moments: np.ndarray) -> None:
        out[:2, rows] = moments

    _run(moments_kernel, cases, _Work.everything(cases), nodes, record)
    if not isinstance(source, Point):
        new = np.flatnonzero(cases.kind == NEW_GROUP)
        out[1, new[source.problem.orders[np.searchsorted(cases.offsets, new, "right") - 1, -1] < 2]] = np.nan

    def store(places: np.ndarray, rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        x, scale, effect = found[0], found[3], cases.template.effect
        if effect is Normal and nodes.weight.shape[2] == 1:  # one node a row: the short way
            out[2 + places, rows] = x
            return found[[1, 2, 2]] / scale
        (mean, sd), is_effect, before = out[:2, rows], cases.kind[rows] < 0, out[2 + places, rows]
        errors = np.stack([*found[1:3], np.abs(x - np.where(is_effect, effect.unconstrain(before), before))])
        theta = np.where(is_effect, effect.constrain(x), x)
        out[2 + places, rows] = theta if effect is Normal else np.where(is_effect & (x < 1 - FURTHEST), 0.0, theta)
        moved = (effect.constrain(x + errors) - effect.constrain(x - errors)) / 2
        moved[2] = np.abs(theta - before)
        return np.where(is_effect & np.isfinite(sd), moved / np.maximum(sd, np.abs(theta - mean) / 2), errors / scale)

    scores = np.array([NormalDist().inv_cdf(level) for level in levels])
    errors = []
    for start in range(0, len(levels), _LEVELS_AT_ONCE):
        places = np.minimum(start + np.arange(_LEVELS_AT_ONCE), len(levels) - 1)[:, None]
        least_tail = np.minimum(levels[places], 1 - levels[places]).min()
        question = _Question(quantiles_kernel, (scores[places],), least_tail, partial(store, places))
        errors.append(_answer(question, source, cases))
    return out, np.max(errors, axis=0)
