"""The posterior that a grid gives, with no Monte Carlo error."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from jaxhier.errors import InputError
from jaxhier.inference import marginals, window
from jaxhier.inference.cases import Cases, Request
from jaxhier.inference.devices import precise, select, stack
from jaxhier.inference.draws import draw_points
from jaxhier.inference.grid import Grid, Problem, solve, unconverged
from jaxhier.inference.mode import Mode, find_mode
from jaxhier.inference.posterior import Posterior
from jaxhier.inference.settings import window_axes
from jaxhier.inference.summaries import WORST_QUANTILE_ERROR, Summary, hyper_values, summarise
from jaxhier.models.contract import Model, Point


class GridPosterior(Posterior):
    def __init__(self, model: Model, grid: Grid) -> None:
        super().__init__(model, "grid", grid.problem.orders[0])
        self.grid = grid
        self._quantile_error: float | None = None

    @classmethod
    @precise
    def of(cls, model: Model) -> "GridPosterior":
        if not model.gridded:
            raise InputError(f"{type(model).__name__} has too many hyperparameters for a grid; use the method hmc.")
        (outcome,) = solve(model.hyper, stack([Problem.of(model)]))
        if not isinstance(outcome, Grid):
            raise outcome[1]
        return cls(model, outcome)

    @property
    @precise
    def diagnostics(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "converged": True,
            "warnings": [],
            "grid": list(self.grid.shape),
            "error": float(max(self.grid.errors)[0]),
            "quantile_error": self._quantile_error,
        }

    @property
    @precise
    def log_evidence(self) -> float | None:
        return float(self.grid.log_evidence[0]) if self.model.proper else None

    @cached_property
    def mode(self) -> Mode:
        """The highest point of the hyperparameters' posterior, in the model's coordinates."""
        return find_mode(self.model, self.grid)

    @precise
    def nodes(self) -> tuple[Point, np.ndarray]:
        weight = (self.grid.weight[..., None] * self.grid.rows.share)[0]
        return select(self.grid.points, (0, weight > 0)), weight[weight > 0]

    @precise
    def draw_points(self, count: int, seed: int = 0) -> Point:
        return draw_points(self.grid, count, np.random.default_rng(seed))

    def adopt(self, levels: Sequence[float], summary: Summary) -> np.ndarray:
        """Take a summary that was computed with other data sets', if it is accurate enough."""
        self._tables[tuple(levels)] = self._accepted(summary.values, summary.error)
        summary.values.flags.writeable = False
        return summary.values

    def _accepted(self, values: np.ndarray, error: float) -> np.ndarray:
        if not error <= WORST_QUANTILE_ERROR and type(self.grid) is Grid:
            raise unconverged(self.grid, error)
        self._quantile_error = max(error, self._quantile_error or 0.0) if np.isfinite(error) else None
        return values

    def _table(self, levels: np.ndarray) -> np.ndarray:
        return self._accepted(*summarise(self.grid, [self.model], levels)[0])

    def describe_cases(self, request: Request, levels: np.ndarray) -> np.ndarray:
        values, errors = marginals.describe(self.grid, Cases.of([request]), levels)
        return self._accepted(values.T, float(errors[0]))

    def cdf_of_cases(self, request: Request, x: np.ndarray) -> np.ndarray:
        values, errors = marginals.cdf(self.grid, Cases.of([request]), x)
        return self._accepted(values, float(errors[0]))


class WindowPosterior(GridPosterior):
    """The posterior cut down to the user's window. On a window every moment exists."""

    grid: window.Window

    def __init__(self, model: Model, grid: window.Window, mass_outside: float) -> None:
        super().__init__(model, grid)
        self.mass_outside = mass_outside

    @classmethod
    @precise
    def on(cls, model: Model, bounds: Any, resolution: Any) -> "WindowPosterior":
        locations, spreads = window_axes(bounds, resolution)
        if model.design is not None:
            raise InputError("A window needs a model without covariates.")
        whole = GridPosterior.of(model).grid
        grid = window.evaluate_window(model, whole.problem, locations, spreads)
        return cls(model, grid, window.mass_outside(model, whole, locations, spreads))

    @property
    @precise
    def diagnostics(self) -> dict[str, Any]:
        diagnostics, warnings = super().diagnostics, []
        if self.mass_outside > 1e-3:
            warnings.append(f"The window cuts off {self.mass_outside:.2%} of the posterior. Widen it, or leave it out.")
        if diagnostics["error"] > 0.05:
            warnings.append("The grid is too coarse for this posterior. Raise the resolution, or leave out the window.")
        sizes = [len(self.grid.location_axis), self.grid.shape[0]]
        return diagnostics | {
            "converged": not warnings,
            "warnings": warnings,
            "grid": sizes,
            "mass_outside": self.mass_outside,
        }

    def _table(self, levels: np.ndarray) -> np.ndarray:
        values = super()._table(levels)
        # A window's edges are corners, which the location's own marginal follows better than the rows do.
        spreads = self.grid.spread_at(self.grid.spread_curves().inverse(levels))[0]
        quantiles = hyper_values(self.model.hyper, spreads, self.grid.location_quantiles(levels)[None])
        values[: len(quantiles), 2:] = list(quantiles.values())
        return values
