"""The posterior cut down to the user's window."""

import math
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import stack
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.runtime.devices import call, in_blocks, precise, stream_items
from jaxhier.runtime.grids import Grids
from jaxhier.runtime.padding import packed_alone
from jaxhier.solvers.density import Density
from jaxhier.solvers.mode import Mode
from jaxhier.solvers.rows import Frame, Rows
from jaxhier.solvers.settings import window_axes
from jaxhier.solvers.window import Window, cells, window_rows
from jaxhier.summaries.summary import hyper_values

_POINTS_AT_ONCE = 2**20


class WindowPosterior(GridPosterior):
    solution: Window

    def __init__(self, model: Model, frame: Frame, rows: Rows, mass_outside: float, **columns: np.ndarray) -> None:
        models, index = packed_alone(model)
        window = call(_weighed, model.new_group(), frame, rows, columns)
        grids = Grids(np.zeros(1, int), models, stack([window]), None)
        super().__init__(model, grids, index)
        self.mass_outside = mass_outside

    @classmethod
    @precise
    def on(cls, model: Model, bounds: Any, resolution: Any) -> Self:
        locations, spreads = window_axes(bounds, resolution)
        if model.coefficient_names:
            raise InputError("A window needs a model without covariates.")
        whole = GridPosterior.of(model)
        rows, columns = _evaluate(model, locations, spreads)
        return cls(model, cells(spreads), rows, _mass_outside(whole, locations, spreads), **columns)

    @cached_property
    def exact(self) -> GridPosterior:
        return GridPosterior.of(self.model)

    @property
    def density(self) -> Density:
        return self.exact.density

    @property
    def mode(self) -> Mode:
        return self.exact.mode

    @property
    def diagnostics(self) -> dict[str, Any]:
        diagnostics, warnings = super().diagnostics, []
        if self.mass_outside > 1e-3:
            warnings.append(f"The window cuts off {self.mass_outside:.2%} of the posterior. Widen it, or leave it out.")
        if diagnostics["error"] > 0.05:
            warnings.append("The grid is too coarse for this posterior. Raise the resolution, or leave out the window.")
        sizes = [len(self.solution.location_axis), self.solution.shape[0]]
        return diagnostics | {
            "converged": not warnings,
            "warnings": warnings,
            "grid": sizes,
            "mass_outside": self.mass_outside,
        }

    def _table(self, levels: np.ndarray) -> np.ndarray:
        values, window = super()._table(levels), self.solution
        quantiles = hyper_values(
            self.model.hyper, window.spread_quantiles(levels), window.location_quantiles(levels)[None]
        )
        values[: len(quantiles), 2:] = list(quantiles.values())
        return values


def _weighed(model: Model, frame: Frame, rows: Rows, columns: dict[str, jax.Array]) -> Window:
    return Window.on(model, frame, rows, **columns).replace(model=None)


def _evaluate(model: Model, locations: np.ndarray, spreads: np.ndarray) -> tuple[Rows, dict[str, np.ndarray]]:
    height = min(len(spreads), max(_POINTS_AT_ONCE // len(locations), 1))
    blocks = in_blocks(np.arange(-(-len(spreads) // height)), height, len(spreads))
    real = np.arange(blocks.size).reshape(blocks.shape) < len(spreads)
    parts, log_columns = [], np.full(len(locations), -np.inf)
    fetch = lambda items: (spreads[blocks[items]], real[items])  # noqa: E731
    runs = stream_items(
        window_rows, fetch, len(blocks), model, locations, chunk=1, cost=8 * _POINTS_AT_ONCE, title="Grid"
    )
    for _, (*part, columns) in runs:
        parts.append(jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), part))
        log_columns = np.logaddexp(log_columns, np.logaddexp.reduce(columns))
    if not np.isfinite(log_columns.max()):
        raise InputError("The window holds none of the posterior: the prior gives it no mass.")
    rows, row_cdf = jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(spreads)], *parts)
    weight = np.exp(log_columns - log_columns.max())
    return rows, {"row_cdf": row_cdf, "location_axis": locations, "location_weight": weight / weight.sum()}


def _mass_outside(whole: GridPosterior, locations: np.ndarray, spreads: np.ndarray) -> float:
    """The posterior probability that the window leaves out, from a grid on its strip of spreads."""
    model, prior = whole.model, whole.model.spread_prior
    lower, upper = max(float(prior.bounds[0]), math.exp(spreads[0])), min(float(prior.bounds[1]), math.exp(spreads[-1]))
    if lower >= upper:
        return 1.0
    strip = GridPosterior.of(model.replace(spread_prior=prior.between(lower, upper)))
    below, above = strip.cdf("centre", model.new_group().take([0, 0]), locations[[0, -1]])
    share = np.exp(strip.solution.log_evidence - whole.solution.log_evidence)
    return float(np.clip(1 - (above - below) * share, 0, 1))
