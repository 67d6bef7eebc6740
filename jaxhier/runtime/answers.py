"""Summaries of any groups under stacked solutions: a tile of groups at a time, and again for those that need more."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.loops import cached
from jaxhier.runtime.devices import as_slice, stream_items
from jaxhier.runtime.grids import FEW_SETS, Grids, more_rows, solve_all
from jaxhier.runtime.padding import TILE
from jaxhier.solvers.solution import Status
from jaxhier.summaries import marginals
from jaxhier.summaries.marginals import NODES, TOLERANCE, Answer, Quantity, Rule
from jaxhier.summaries.summary import table_rows

MANY_GROUPS = 2048  # among so many, each one's conditional posterior hardly changes across the grid
_LEVELS_AT_ONCE = 3  # fixed, so that other quantiles compile nothing
_FEW_STEPS, _MOST_STEPS = 10, 120


class _Question(NamedTuple):
    """`function(solution, groups, *shared, *own, quantity, rule)`, for the first `counts` of each data set's groups."""

    function: Callable[..., Answer]
    quantity: Quantity
    groups: Model  # stacked, in whole tiles
    counts: np.ndarray
    shared: tuple[np.ndarray, ...] = ()
    own: tuple[np.ndarray, ...] = ()  # each with a value for every group


def tables(grids: Grids, levels: np.ndarray, groups: bool = True) -> Answer:
    """Each data set's summary, in the rows of its packed model, and its worst error."""
    models = grids.models
    counts = len(models.hyper) + 1 + groups * np.count_nonzero(models.weights, axis=1)
    rows = np.broadcast_to(np.arange(models.y.shape[1], dtype=np.int32), models.y.shape)
    return _by_levels(_Question(table_rows, "theta", models, counts, own=(rows,)), grids, levels)


def describe(grids: Grids, groups: Model, counts: np.ndarray, quantity: Quantity, levels: np.ndarray) -> Answer:
    """The mean, sd and quantiles, with shape (data sets, groups, 2 + levels), and each data set's worst error."""
    return _by_levels(_Question(marginals.describe, quantity, groups, counts), grids, levels)


def cdf(grids: Grids, groups: Model, counts: np.ndarray, quantity: Quantity, x: np.ndarray) -> Answer:
    """P(X ≤ x) for an x on the real line for each group, and each data set's worst error."""
    values, errors = _ask(_Question(marginals.cdf, quantity, groups, counts, own=(x,)), grids)
    return Answer(values[..., 0], errors)


def _by_levels(question: _Question, grids: Grids, levels: np.ndarray) -> Answer:
    starts = range(0, len(levels), _LEVELS_AT_ONCE)
    runs = (levels.take(np.arange(start, start + _LEVELS_AT_ONCE), mode="clip") for start in starts)
    (values, errors), *others = (_ask(question._replace(shared=(run,)), grids) for run in runs)
    if others:
        values = np.concatenate([values, *(other.values[..., 2:] for other in others)], axis=-1)
        errors = np.max([errors, *(other.errors for other in others)], axis=0)
    return Answer(values[..., : 2 + len(levels)], errors)


def _ask(question: _Question, grids: Grids) -> Answer:
    """Start with a rule that suits most data. A large job starts leaner, and can afford to compile a second."""
    (rows, nodes), counts = grids.solutions.shape, question.counts
    # Few groups leave the location's posterior far from normal, which takes more nodes to follow.
    lean = grids.resolution is not None and (counts.min() > 32 or counts.sum() > MANY_GROUPS)
    nodes = 1 if nodes == 1 else NODES[0 if lean else 1]
    if grids.resolution is None:
        rule = Rule(rows, nodes, _MOST_STEPS)
    elif counts.max() > MANY_GROUPS and question.quantity == "theta":
        rule = Rule(8, nodes, _FEW_STEPS, stride=max(rows // 16, 1))
    else:
        rule = Rule(min(rows, max(48, rows // 2)), nodes, _FEW_STEPS, roughness=1e-3)
    values, errors = _refined(question, grids, rule)
    return Answer(values, errors.reshape(len(counts), -1).max(axis=1))


def _refined(question: _Question, grids: Grids, rule: Rule) -> Answer:
    answer = _in_tiles(question, grids, rule)
    if answer.errors.max() <= TOLERANCE or grids.resolution is None:
        return answer

    def again(wanted: Array, rule: Rule, finer: Grids | None = None) -> None:
        """Ask again for the wanted groups, moved to the front of their data sets."""
        sets = np.flatnonzero(wanted.any(axis=1)) if finer is None else finer.positions
        counts = np.count_nonzero(wanted[sets], axis=1)
        order = np.argsort(~wanted[sets], axis=1, kind="stable")[:, : -(-counts.max() // TILE) * TILE]
        place, kept = (sets[:, None], order), np.arange(order.shape[1]) < counts[:, None]
        groups = select(_without_data(question.groups), sets).replace(**select(question.groups.data, place))
        asked = question._replace(groups=groups, counts=counts, own=select(question.own, place))
        if question.function is table_rows and (asked.own[0][kept] > len(groups.hyper)).all():
            asked = asked._replace(function=marginals.describe, own=())  # which compiles faster
        for old, new in zip(answer, _refined(asked, finer or grids.take(sets), rule), strict=True):
            old[place] = np.where(kept[..., None], new, old[place])

    rows, few_nodes = grids.solutions.shape[0], ~(answer.errors[..., 1] <= TOLERANCE)
    few_rows = ~few_nodes & ~(answer.errors[..., 0] <= TOLERANCE)
    more = next((count for count in NODES if count > rule.nodes > 1 and question.quantity == "theta"), rule.nodes)
    if few_nodes.any() and (more, _MOST_STEPS) != (rule.nodes, rule.steps):
        again(few_nodes, replace(rule, nodes=more, steps=_FEW_STEPS if rule.nodes < more == NODES[1] else _MOST_STEPS))
    if not few_rows.any():
        return answer
    if rule.roughness and rule.nodes > 1:
        again(few_rows, replace(rule, roughness=0.0))
    elif rule.rows < rows:
        again(few_rows, replace(rule, rows=rows if rule.stride == 1 else min(rows, 48), stride=1, roughness=0.0))
    elif resolution := more_rows(grids.resolution):
        sets = np.flatnonzero(few_rows.any(axis=1))
        for finer in solve_all(sets, select(grids.models, sets), resolution):
            if (solved := finer.solutions.status == Status.OK).any():
                again(few_rows, replace(rule, rows=finer.solutions.shape[0]), finer.take(solved))
    return answer


def _without_data(groups: Model) -> Model:
    return groups.replace(**dict.fromkeys(groups.data))


def _in_tiles(question: _Question, grids: Grids, rule: Rule) -> Answer:
    """Each group's values and its two errors, which are 0 if it was not asked for."""
    counts, size = question.counts, question.groups.y.shape[1]
    few = len(counts) <= FEW_SETS and counts.sum() <= MANY_GROUPS
    alone = len(counts) == 1 and not few
    width = 4 if rule.nodes > 256 else TILE  # few groups need so many nodes, and padding is then dear
    if rule.stride > 1 and not few:
        width = np.gcd(size, 256 if rule.nodes == 1 else 64).item()
    elif size <= 64 and counts.min() > size - width and not few:  # then each data set is one tile
        width = size
    used = np.minimum(counts[:, None] - np.arange(0, size, width), width).ravel()
    tiles = np.flatnonzero(used > 0)
    columns = {name: values.reshape(-1, width, *values.shape[2:]) for name, values in question.groups.data.items()}
    own = [values.reshape(-1, width) for values in question.own]
    # The rest goes with each tile, unless they are many and all of one data set.
    solutions = grids.solutions.replace(
        rows=grids.solutions.rows._replace(log_mass=np.zeros((len(counts), 0)))
    )  # which is not needed
    rest = solutions, _without_data(question.groups)

    def fetch(items: np.ndarray) -> tuple:
        sets = None if alone else select(rest, as_slice(tiles[items] // (size // width)))
        return *select((columns, own, used), as_slice(tiles[items])), sets

    cost = _LEVELS_AT_ONCE * rule.rows * rule.nodes * width
    runs = stream_items(
        _tile,
        fetch,
        len(tiles),
        rest if alone else None,
        question.shared,
        rule,
        chunk=1 if few else cached(cost // (32 if len(tiles) > 512 or not alone else 2)),
        cost=max(cost, cached(1)),  # a CPU takes tiles one by one, which is faster than vectorising across them
        title="Summaries",
        long_sums=False,
        function=question.function,
        quantity=question.quantity,
    )
    found: list[np.ndarray] = []
    for items, parts in runs:
        found = found or [np.zeros((len(used), *part.shape[1:])) for part in parts]
        for whole, part in zip(found, parts, strict=True):
            whole[as_slice(tiles[items])] = part
    return Answer(*(whole.reshape(len(counts), size, -1) for whole in found))


def _tile(
    item: tuple, rest: Any, shared: tuple[Array, ...], rule: Rule, function: Callable[..., Answer], quantity: Quantity
) -> Answer:
    columns, own, used, sent = item
    solution, groups = sent or select(rest, 0)
    groups = groups.replace(**columns)
    values, errors = function(solution.replace(model=groups.new_group()), groups, *shared, *own, quantity, rule)
    return Answer(values.T, jnp.where(np.arange(len(groups)) < used, errors, 0).T)
