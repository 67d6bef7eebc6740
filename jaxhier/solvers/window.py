"""A grid whose window and resolution the user fixes. Each node stands for the cell around it."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.numerics.curves import Curves, aliasing
from jaxhier.solvers.density import evaluate_grid
from jaxhier.solvers.rows import Frame, Rows
from jaxhier.solvers.solution import Solution

_BINS = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Window(Solution):
    """The user's rows, each reduced to two nodes for each of `_BINS` runs of columns. Every moment exists."""

    row_cdf: Array
    location_axis: Array
    location_weight: Array

    @classmethod
    def on(cls, model: Model, frame: Frame, rows: Rows, **columns: Array) -> Self:
        """Its errors are how far the total mass moves when every second row, or column, is dropped."""
        # A cell counts only as far as it lies within the prior's bounds.
        spreads = _within_bounds(model, frame.at(np.linspace(0, 1, 2 * len(rows.log_mass) + 1))[0])
        orders = np.full(len(model.hyper) + 1, 2)
        window = cls.of(model, frame, rows, spreads[1::2], jnp.diff(spreads[::2]), orders, **columns)[0]
        return window.replace(errors=jnp.array([aliasing(window.weights, 2), aliasing(window.location_weight, 2), 0]))

    def spread_at(self, position: Array) -> Array:
        return _within_bounds(self.model, self.frame.at(position)[0])

    def row_at(self, position: Array) -> Array:
        return position * self.shape[0] - 0.5

    def spread_curve(self) -> Curves:
        return Curves.steps(self.weights.cumsum()[None])

    def location_curves(self, rows: Array | slice) -> Curves:
        return Curves.steps(self.row_cdf[rows])

    def location_quantiles(self, levels: Array) -> Array:
        """A window's edges are corners, which the location's own marginal follows better than the rows do."""
        return cells(self.location_axis).at(Curves.steps(self.location_weight.cumsum()[None]).inverse(levels))[0]


def _within_bounds(model: Model, spread: Array) -> Array:
    xp = namespace(spread, model.spread_prior.terms)
    return xp.clip(spread, *xp.log(xp.maximum(model.spread_prior.bounds, 1e-300)))


def cells(axis: Array, first: Array | int = 0, last: Array | int = -1) -> Frame:
    """The straight frame over the cells `first` to `last` of an evenly spaced axis."""
    step = (axis[-1] - axis[0]) / (len(axis) - 1)
    low, high = axis[first] - step / 2, axis[last] + step / 2
    return Frame.spanning(low, 1e5 * (high - low), low, high)


def window_rows(item: tuple[Array, Array], model: Model, locations: Array) -> tuple[Rows, Array, Array]:
    """The rows at some spreads, each one's CDF, and the log mass of each column over those that are no padding."""
    spreads, real = item
    table = jnp.nan_to_num(evaluate_grid(model, locations, spreads), nan=-jnp.inf, neginf=-jnp.inf)
    step = (locations[-1] - locations[0]) / (len(locations) - 1)

    def row(values: Array) -> tuple[Rows, Array]:
        top = values.max()
        mass = jnp.where(top > -jnp.inf, jnp.exp(values - top), 1.0)
        share = mass / mass.sum()
        first, last = jnp.argmax(share > 1e-15), len(share) - 1 - jnp.argmax(share[::-1] > 1e-15)
        offset, extent = np.arange(len(share)) - first, last + 1 - first
        # Running sums, since a GPU's scattered sums differ from run to run.
        sums = [jnp.cumulative_sum(share * offset**power, include_initial=True) for power in range(3)]
        edges = -(-extent * np.arange(_BINS + 1) // _BINS)
        total, linear, square = (jnp.diff(running[first + edges]) for running in sums)
        mean = jnp.clip(linear / jnp.maximum(total, 1e-300), edges[:-1], edges[1:])
        sd = jnp.sqrt(jnp.clip(square / jnp.maximum(total, 1e-300) - mean**2, 0, jnp.diff(edges) ** 2))
        nodes, weights = locations[first] + step * jnp.append(mean - sd, mean + sd), jnp.tile(total.clip(0), 2) / 2
        cdf = jnp.interp(first + extent * np.arange(1, 2 * _BINS + 1) / (2 * _BINS), np.arange(len(share) + 1), sums[0])
        log_mass = top + jnp.log(mass.sum() * step)
        return Rows(log_mass, nodes, jnp.zeros(2 * _BINS), weights, cells(locations, first, last)), cdf

    return *jax.vmap(row, 1)(table), jax.nn.logsumexp(jnp.where(real, table, -jnp.inf), axis=1)
