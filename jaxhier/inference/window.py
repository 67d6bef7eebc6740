"""A grid whose window and resolution the user fixes. Each node stands for the cell around it."""

import dataclasses
import math
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.errors import InputError
from jaxhier.inference import marginals
from jaxhier.inference.cases import Cases
from jaxhier.inference.density import evaluate_grid
from jaxhier.inference.devices import in_blocks, select, stack, stream_items
from jaxhier.inference.grid import Grid, Problem, solve
from jaxhier.inference.rows import Frame, Row, finish_row
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.curves import Curves, aliasing

_BINS = 64
_POINTS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True)
class Window(Grid):
    """The user's rows, each reduced to two nodes for each of `_BINS` runs of columns."""

    row_cdf: np.ndarray
    location_axis: np.ndarray
    location_weight: np.ndarray

    @cached_property
    def positions(self) -> np.ndarray:
        return (np.arange(self.shape[0]) + 0.5) / self.shape[0]

    def spread_at(self, position: np.ndarray) -> np.ndarray:
        return np.clip(self.frame.at(position)[0], *np.log(np.maximum(self.problem.bounds[0], 1e-300)))

    @cached_property
    def log_mass(self) -> np.ndarray:
        """A cell counts only as far as it lies within the prior's bounds."""
        return self.rows.log_mass + np.log(np.diff(self.spread_at(np.linspace(0, 1, self.shape[0] + 1))))

    def spread_curves(self) -> Curves:
        return _steps(np.cumsum(self.weight, axis=-1))

    def location_curves(self, rows: Any) -> Curves:
        return _steps(self.row_cdf[rows])

    def location_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return _cells(self.location_axis).at(_steps(np.cumsum(self.location_weight)).inverse(levels))[0]

    @cached_property
    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the total mass moves when every second row, or column, is dropped."""
        return aliasing(self.weight, 2), aliasing(self.location_weight[None], 2)


def _steps(cumulative: np.ndarray) -> Curves:
    cdf = np.concatenate([np.zeros_like(cumulative[..., :1]), cumulative], axis=-1)
    return Curves(cdf, np.gradient(cdf, axis=-1))


def _cells(axis: Any, first: Any = 0, last: Any = None, xp: Any = np) -> Frame:
    """The straight frame over the cells `first` to `last` of an evenly spaced axis."""
    step = (axis[-1] - axis[0]) / (len(axis) - 1)
    low, high = axis[first] - step / 2, axis[-1 if last is None else last] + step / 2
    return Frame.spanning(low, 1e5 * (high - low), low, high, xp)


def evaluate_window(model: Model, problem: Problem, locations: np.ndarray, spreads: np.ndarray) -> Window:
    height = min(len(spreads), max(_POINTS_AT_ONCE // len(locations), 1))
    blocks = in_blocks(np.arange(-(-len(spreads) // height)), height, len(spreads))
    real = np.arange(blocks.size).reshape(blocks.shape) < len(spreads)
    parts, log_columns = [], np.full(len(locations), -np.inf)
    fetch = lambda items: (spreads[blocks[items]], real[items])  # noqa: E731
    shared = model, model.new_group(), locations
    runs = stream_items(_rows, fetch, len(blocks), *shared, chunk=1, cost=8 * _POINTS_AT_ONCE, title="Grid")
    for _, (*part, columns) in runs:
        parts.append(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), part))
        log_columns = np.logaddexp(log_columns, np.logaddexp.reduce(columns))
    if not np.isfinite(log_columns.max()):
        raise InputError("The window holds none of the posterior: the prior gives it no mass.")
    rows, row_cdf = jax.tree.map(lambda *leaves: np.concatenate(leaves)[None, : len(spreads)], *parts)
    weight = np.exp(log_columns - log_columns.max())
    frame = select(stack([_cells(spreads)]), (slice(None), None))
    problem = problem._replace(orders=np.full_like(problem.orders, 2))
    return Window(model.hyper, problem, frame, rows, row_cdf, locations, weight / weight.sum())


def _rows(item: tuple[Array, Array], model: Model, new_group: Model, locations: Array) -> tuple[Row, Array, Array]:
    spreads, real = item
    table = jnp.nan_to_num(evaluate_grid(model, locations, spreads), nan=-jnp.inf, neginf=-jnp.inf)
    step, column = (locations[-1] - locations[0]) / (len(locations) - 1), jnp.arange(len(locations))

    def row(values: Array, spread: Array) -> tuple[Row, Array]:
        top = values.max()
        mass = jnp.where(top > -jnp.inf, jnp.exp(values - top), 1.0)
        share = mass / mass.sum()
        first, last = jnp.argmax(share > 1e-15), len(share) - 1 - jnp.argmax(share[::-1] > 1e-15)
        offset, extent = column - first, last + 1 - first
        bins = jnp.clip(offset * _BINS // extent, 0, _BINS - 1)
        total, linear, square = (jax.ops.segment_sum(share * offset**power, bins, _BINS) for power in range(3))
        mean = linear / jnp.maximum(total, 1e-300)
        sd = jnp.sqrt(jnp.maximum(square / jnp.maximum(total, 1e-300) - mean**2, 0))
        nodes = Point(locations[first] + step * jnp.append(mean - sd, mean + sd), spread, jnp.zeros(2 * _BINS))
        edges = first + extent * jnp.arange(1, 2 * _BINS + 1) / (2 * _BINS)
        cdf = jnp.interp(edges, jnp.arange(len(share) + 1), jnp.cumulative_sum(share, include_initial=True))
        frame = _cells(locations, first, last, jnp)
        return finish_row(new_group, top + jnp.log(mass.sum() * step), nodes, jnp.tile(total, 2) / 2, frame), cdf

    return *jax.vmap(row, (1, 0))(table, spreads), jax.nn.logsumexp(jnp.where(real, table, -jnp.inf), axis=1)


def mass_outside(model: Model, whole: Grid, locations: np.ndarray, spreads: np.ndarray) -> float:
    """The posterior probability that the window leaves out, from self-refining grids."""
    problem = Problem.of(model)
    lower, upper = max(problem.bounds[0], math.exp(spreads[0])), min(problem.bounds[1], math.exp(spreads[-1]))
    if lower >= upper:
        return 1.0
    span = np.array([min(problem.span[0], math.log(lower)), max(problem.span[1], math.log(upper))])
    (strip,) = solve(model.hyper, stack([problem._replace(bounds=np.array([lower, upper]), span=span)]))
    if not isinstance(strip, Grid):
        raise strip[1]
    below, above = marginals.cdf(strip, Cases.of([[(model.new_group(), 0)]]), locations[[0, -1]])[0][:, 0]
    return float(np.clip(1 - (above - below) * np.exp(strip.log_evidence - whole.log_evidence)[0], 0, 1))
