"""Moments, CDFs and quantiles of any cases, on as few of a grid's rows and nodes as their accuracy allows."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from jaxhier.inference.cases import NEW_GROUP, Cases
from jaxhier.inference.devices import select, stream_items
from jaxhier.inference.grid import MANY_GROUPS, MOST_ROWS, Grid
from jaxhier.inference.mixing import BLOCK, FURTHEST, Nodes, cdf_kernel, moments_kernel, quantiles_kernel
from jaxhier.inference.thinning import Location, Thinned, widest_stride
from jaxhier.models.contract import Point
from jaxhier.numerics.distributions import Normal
from jaxhier.numerics.loops import cached

TOLERANCE = 1e-4  # for quantiles, in posterior sd
_HALF_RULE_TOLERANCE = 5e-3  # for the rule on every second row, whose error is about the root of the full rule's
_MORE_NODES = {5: 8, 8: 14, 14: 513, 513: 4097}  # in a row, for the cases that need them
_LEVELS_AT_ONCE = 3  # fixed, so that other quantiles compile nothing
_MOST_NODES = 2**22  # held at once, for all data sets
_CDF_SCALE = 0.1  # a density in a tail, which turns an error in probability into one in sd
_TRIFLING = 4096  # cases times nodes, which cost less than a second call would
_MANY = 2048  # cases, which repay the compiling of kernels that take more of them in a call


class _Work(NamedTuple):
    """Some cases in order, each with the position of its data set among those of the nodes."""

    rows: np.ndarray
    owner: np.ndarray
    sets: np.ndarray  # those data sets

    @classmethod
    def everything(cls, cases: Cases) -> "_Work":
        sets = np.arange(len(cases.offsets) - 1)
        return cls(np.arange(len(cases.kind)), sets.repeat(cases.offsets[1:] - cases.offsets[:-1]), sets)

    def only(self, chosen: np.ndarray) -> tuple["_Work", np.ndarray]:
        """The cases in a mask, and the mask of their data sets."""
        kept = np.bincount(self.owner[chosen], minlength=len(self.sets)) > 0
        return _Work(self.rows[chosen], (np.cumsum(kept) - 1)[self.owner[chosen]], self.sets[kept]), kept


def _shapes(nodes: int, cases: int, sets: int) -> tuple[int, int]:
    """How many cases make a chunk, and how many chunks a call, with this many nodes in a row."""
    if nodes > 256:  # few cases need so many, and padding is then dear
        return 4, 1
    if cases <= _MANY:
        return 16, 1
    width = 16 if cases < MANY_GROUPS * sets else 64 if nodes > 1 else 256
    return width, (512 if nodes > 1 else 2048) // width


def _run(kernel: Any, cases: Cases, work: _Work, nodes: Nodes, *inputs: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Apply a kernel in chunks of one data set's cases. Yields positions in `work`, and their results.

    Each of the `inputs` has a column for each case, or one for all.
    """
    sizes, count = np.bincount(work.owner), nodes.weight.shape[2]
    # Cases that are asked again on the fewest nodes keep the shapes that are compiled already.
    width, chunk = _shapes(count, len(cases.kind if count <= 5 else work.rows), len(sizes))
    chunks, ends = -(-sizes // width), sizes.cumsum()
    owner = np.arange(len(sizes)).repeat(chunks)
    first = (ends - sizes - width * (chunks.cumsum() - chunks))[owner] + width * np.arange(len(owner))

    def positions(items: Any) -> np.ndarray:
        return np.minimum(first[items, None] + np.arange(width), ends[owner[items], None] - 1)

    def fetch(items: np.ndarray) -> tuple:
        rows, sets = work.rows[positions(items)], owner[items]
        chunks = (columns.take(rows, axis=1, mode="clip").swapaxes(0, 1) for columns in inputs)
        return cases.target(work.sets[sets], rows), select(nodes, sets), *chunks

    # A CPU takes chunks one by one at this cost, which is several times faster than vectorising across them.
    cost = max(_LEVELS_AT_ONCE * BLOCK * count * width, cached(1))
    for items, values in stream_items(kernel, fetch, len(owner), chunk=chunk, cost=cost, title="Summaries"):
        yield positions(items).ravel(), np.concatenate(values, axis=-1)


class _Question(NamedTuple):
    """A kernel, the same for the location on the host, their arguments, and what stores their results for some cases.

    `store` gives, in posterior sd, their two estimated errors and how far they are from those it held before.
    """

    kernel: Any
    of_location: Callable[[Location, np.ndarray], np.ndarray]
    arguments: tuple[np.ndarray, ...]
    least_tail: float
    store: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def at_nodes(self, cases: Cases, work: _Work, nodes: Nodes) -> np.ndarray:
        errors = np.empty((3, len(work.rows)))
        for positions, found in _run(self.kernel, cases, work, nodes, *self.arguments):
            errors[:, positions] = self.store(work.rows[positions], found).max(axis=1)
        return errors

    def on_rows(self, cases: Cases, work: _Work, rows: Thinned, count: int) -> np.ndarray:
        if rows.curves is None or not (located := cases.kind[work.rows] >= 0).any():
            return self.at_nodes(cases, work, rows.nodes(count))
        errors, chosen = np.zeros((3, len(work.rows))), work.rows[located]
        found = self.of_location(
            rows.location(work.owner[located]), self.arguments[0].take(chosen, axis=1, mode="clip")
        )
        errors[0, located] = self.store(chosen, found)[0].max(axis=0)
        if not located.all():
            others = _Work(work.rows[~located], work.owner[~located], work.sets)
            errors[:, ~located] = self.at_nodes(cases, others, rows.nodes(count))
        return errors


def _answer(question: _Question, source: Grid | Point, cases: Cases) -> np.ndarray:
    """Ask on few rows and nodes, then again on more for the cases that need them. Gives each data set's error."""
    work = _Work.everything(cases)
    if isinstance(source, Point):
        question.at_nodes(cases, work, Nodes.at(source))
        return np.zeros(1)
    refinable, errors = type(source) is Grid, np.empty(len(work.rows))
    # Among thousands of groups, the hyperparameters hardly move any one of them.
    coarsest = (BLOCK, 0.2) if len(work.rows) > MANY_GROUPS * len(work.sets) else (2 * BLOCK, 2e-3)
    thinning_pays = refinable and len(work.rows) * math.prod(source.shape) > _TRIFLING
    stride = widest_stride(source, *coarsest) if thinning_pays else np.ones(len(work.sets), int)

    pending = [(source, work, stride, 5 if refinable and len(work.rows) > _MANY else 8)]
    while pending:
        grid, work, stride, count = pending.pop()
        if len(work.sets) > 1 and len(work.sets) * grid.shape[0] * count > _MOST_NODES:
            for half in work.owner % 2 == 0, work.owner % 2 == 1:
                again, kept = work.only(half)
                pending.append((grid.take(kept), again, stride[kept], count))
            continue
        across, within, change = question.on_rows(cases, work, Thinned.of(grid, stride, question.least_tail), count)
        # A polynomial that is in doubt is a poor judge of itself, so the last must also agree with the one before.
        within = np.maximum(within, change) if count == 14 else within
        errors[work.rows] = worst = np.maximum(across * (TOLERANCE / _HALF_RULE_TOLERANCE), within)
        if worst.max() <= TOLERANCE:
            continue
        few_nodes = ~(within <= TOLERANCE) & (count in _MORE_NODES and refinable and grid.shape[1] > 1)
        few_rows = ~few_nodes & ~(across <= _HALF_RULE_TOLERANCE)
        if few_nodes.any():
            again, kept = work.only(few_nodes)
            pending.append((grid.take(kept), again, stride[kept], _MORE_NODES[count]))
        if (chosen := few_rows & (stride[work.owner] > 1)).any():
            again, kept = work.only(chosen)
            pending.append((grid.take(kept), again, stride[kept] // 2, count))
        if (chosen := few_rows & ~chosen).any() and refinable and grid.shape[0] < MOST_ROWS:
            again, kept = work.only(chosen)
            pending.append((grid.take(kept).with_more_rows(), again, stride[kept], count))
    return np.maximum.reduceat(errors, cases.offsets[:-1])


def cdf(source: Grid | Point, cases: Cases, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """P(X ≤ x), of shape (len(x), cases), and each data set's error in posterior sd.

    x is on the real line: a vector for all cases, or a matrix with a column for each.
    """
    out = np.zeros((len(x), len(cases.kind)))

    def store(rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        change, out[:, rows] = np.abs(found[0] - out[:, rows]), np.clip(found[0], 0, 1)
        return np.stack([*found[1:], change]) / _CDF_SCALE

    return out, _answer(_Question(cdf_kernel, Location.cdf, (x.reshape(len(x), -1),), 1e-4, store), source, cases)


def describe(source: Grid | Point, cases: Cases, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, sd and quantiles of each case (last axis), and each data set's quantile error in posterior sd."""
    out = np.zeros((2 + len(levels), len(cases.kind)))
    if isinstance(source, Point):
        nodes = Nodes.at(source)
    else:
        grid = source.for_groups(len(cases.kind) // len(source.weight))
        weight = grid.weight[..., None] * grid.rows.share
        nodes = Nodes.of(grid.points, weight, np.full(len(weight), grid.shape[0]))
    for rows, moments in _run(moments_kernel, cases, _Work.everything(cases), nodes):
        out[:2, rows] = moments
    if not isinstance(source, Point) and (lacking := source.problem.orders[:, -1] < 2).any():
        new = np.flatnonzero(cases.kind == NEW_GROUP)
        out[1, new[lacking[np.searchsorted(cases.offsets, new, "right") - 1]]] = np.nan

    def store(places: np.ndarray, before: np.ndarray, rows: np.ndarray, found: np.ndarray) -> np.ndarray:
        x, scale, effect = found[0], found[3], cases.template.effect
        if analytic:
            out[2 + places, rows] = x
            return found[[1, 2, 2]] / scale
        errors, before[:, rows] = np.stack([*found[1:3], np.abs(x - before[:, rows])]), x
        (mean, sd), is_effect = out[:2, rows], cases.kind[rows] < 0
        theta = np.where(is_effect, effect.constrain(x), x)
        out[2 + places, rows] = theta if effect is Normal else np.where(is_effect & (x < 1 - FURTHEST), 0.0, theta)
        moved = (effect.constrain(x + errors) - effect.constrain(x - errors)) / 2
        return np.where(is_effect & np.isfinite(sd), moved / np.maximum(sd, np.abs(theta - mean) / 2), errors / scale)

    analytic = cases.template.effect is Normal and nodes.weight.shape[2] == 1  # then nothing is worth keeping
    errors = np.zeros(len(cases.offsets) - 1)
    for start in range(0, len(levels), _LEVELS_AT_ONCE):
        places = np.minimum(start + np.arange(_LEVELS_AT_ONCE), len(levels) - 1)
        asked = levels[places].tolist()
        scores, least_tail = np.array([[NormalDist().inv_cdf(level)] for level in asked]), min(*asked, 1 - max(asked))
        before = np.full((_LEVELS_AT_ONCE, 1 if analytic else len(cases.kind)), np.nan)
        keep = partial(store, places[:, None], before)
        question = _Question(quantiles_kernel, Location.quantiles, (scores, before), least_tail, keep)
        errors = np.maximum(errors, _answer(question, source, cases))
    return out, errors
