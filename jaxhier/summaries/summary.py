"""`summarize`: the mean, sd and quantiles of everything that a fit reports."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.models.contract import Hyper, Model
from jaxhier.numerics.arrays import Array
from jaxhier.numerics.loops import cached, chunked_map, padding, where_active
from jaxhier.solvers.density import require_float64
from jaxhier.solvers.solution import Solution
from jaxhier.summaries.marginals import NODES, WORST_ERROR, Answer, Quantity, Rule, describe

LEVELS = (0.025, 0.5, 0.975)


def check_levels(levels: Any) -> np.ndarray:
    array = np.atleast_1d(np.asarray(levels, float))
    if array.ndim != 1 or not len(array) or not np.minimum(array, 1 - array).min() >= limits.SMALLEST_TAIL * 0.999:
        raise InputError(f"Quantiles must be probabilities from 0.000001 to 0.999999, such as 0.025; got {levels}.")
    return array


def column_names(levels: Any) -> list[str]:
    return ["mean", "sd", *(f"q{100 * level:.10g}" for level in levels)]


def hyper_values(hyper: Mapping[str, Hyper], spread: Array, coefficients: Array) -> dict[str, Array]:
    """Draws, or quantiles, of each hyperparameter from those of the spread and (first axis) the coefficients."""
    return {
        name: transform(spread if axis == "spread" else coefficients[coefficient])
        for name, (axis, transform, coefficient) in hyper.items()
    }


def require_solution(name: str, solution: Any) -> None:
    require_float64(name)
    if not isinstance(solution, Solution):
        raise InputError(f"{name} takes a result of solve(model), not a {type(solution).__name__}.")
    if np.ndim(solution.status):
        raise InputError(f"{name} takes one solution. For stacked ones, use jax.vmap.")


def summarize(solution: Solution, quantiles: Sequence[float] = LEVELS, *, nodes: int = 8) -> dict[str, Any]:
    """{"hyper": {NAME: summary}, "new_group": summary, "groups": summary of arrays}, as a pure function.

    A summary is {"mean", "sd", "q2.5", …}. It holds NaN for a moment that does not exist, for everything unless
    the solution's status is 0, and for quantiles that `nodes` in each row cannot give to their tolerance.
    """
    require_solution("summarize", solution)
    if nodes not in NODES:
        raise InputError(f"nodes must be one of {', '.join(map(str, NODES))}; got {nodes!r}.")
    levels = check_levels(quantiles)
    rule = Rule(solution.shape[0], nodes, 48 if nodes <= 8 else 120)
    return _summarize(solution, levels, tuple(column_names(levels)), rule)


@partial(jax.jit, static_argnames="names")
def _summarize(solution: Solution, levels: Array, names: tuple[str, ...], rule: Rule) -> dict[str, Any]:
    model, top = solution.model, len(solution.model.hyper) + 1
    groups = model.new_group().take(np.zeros(top, int)).followed_by(model)

    @jax.checkpoint
    def tile(rows: Array) -> Array:
        values, errors = table_rows(solution, groups.take(rows), levels, rows, "theta", rule)
        return jnp.vstack([values[:2], values[2:] * jnp.where(errors.max(axis=0) <= WORST_ERROR, 1.0, jnp.nan)]).T

    # Tiles keep the memory bounded, however many groups there are.
    cost = rule.rows * min(rule.nodes, solution.shape[1]) * len(levels)
    tiles = -(-len(groups) // max(cached(cost), 16))
    rows = padding(len(groups), tiles * -(-len(groups) // tiles))[0].reshape(tiles, -1)
    table = chunked_map(tile, jnp.asarray(rows), max(cost * rows.shape[1], cached(1))).reshape(rows.size, -1)
    table = table[: len(groups)] * solution.trusted
    *hyper, new_group = (dict(zip(names, row, strict=True)) for row in table[:top])
    theta = dict(zip(names, table[top:].T, strict=True))
    return {"hyper": dict(zip(model.hyper, hyper, strict=True)), "new_group": new_group, "groups": theta}


def table_rows(solution: Solution, groups: Model, levels: Array, rows: Array, quantity: Quantity, rule: Rule) -> Answer:
    """Some `rows` of a summary table: those of the hyperparameters and a new group, then those of the groups.

    `groups` has one for each row, which for the first rows is a new group.
    """
    model, count = solution.model, len(solution.model.hyper)

    def hyperparameters() -> Array:
        # Even many groups, which hardly feel the rows, leave the location's distribution needing them.
        own_rule = dataclasses.replace(rule, rows=max(rule.rows, min(solution.shape[0], 48)), stride=1)
        values, errors = describe(solution, model.coefficients(), levels, "centre", own_rule)
        quantiles = hyper_values(model.hyper, solution.spread_quantiles(levels), values[2:].T).values()
        errors = errors[:, [hyper.coefficient for hyper in model.hyper.values()]]
        return jnp.vstack([jnp.stack(list(quantiles), axis=1), errors]).at[:, rows].get(mode="clip")

    values, errors = describe(solution, groups, levels, quantity, rule)
    moments = jnp.where(rows <= count, jnp.take(solution.moments, rows, axis=1, mode="clip"), values[:2])
    rest = jnp.vstack([values[2:], errors])
    rest = jnp.where(rows < count, where_active(rows < count, hyperparameters), rest)
    return Answer(jnp.vstack([moments, rest[:-2]]), rest[-2:])
