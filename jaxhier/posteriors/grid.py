"""The posterior that a grid gives, with no Monte Carlo error."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, select, stack
from jaxhier.posteriors.mode import find_mode
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime import answers
from jaxhier.runtime.devices import call, in_blocks, map_items, precise
from jaxhier.runtime.draws import points_from
from jaxhier.runtime.grids import Grids, failure, solve_all, unconverged
from jaxhier.runtime.padding import packed_alone, padded, trimmed
from jaxhier.solvers.density import Density
from jaxhier.solvers.grid import Resolution, require_grid
from jaxhier.solvers.mode import Mode
from jaxhier.solvers.rows import Rows, evaluate_rows
from jaxhier.solvers.solution import TOLERANCE, Solution
from jaxhier.summaries.marginals import WORST_ERROR, Answer, Quantity

_ROWS_AT_ONCE = 32


class GridPosterior(Posterior):
    """`grids` holds this one data set, as its distinct groups. `index` is each group's place among those."""

    def __init__(self, model: Model, grids: Grids, index: np.ndarray | slice, method: str = "grid") -> None:
        super().__init__(model, method, grids.solutions.orders[0])
        self.grids, self.index = grids, index
        self._quantile_error: float | None = None

    @classmethod
    @precise
    def of(cls, model: Model) -> Self:
        require_grid(model)
        models, index = packed_alone(model)
        (grids,) = solve_all(np.zeros(1, int), models)
        if grids.solutions.status[0]:
            raise failure(grids, 0, model)
        return cls(model, grids, index)

    @classmethod
    def stored(cls, model: Model, solution: Solution) -> Self:
        """The posterior whose solution was found earlier."""
        models, index = packed_alone(model)
        # Which compression was safe is not known, so whatever evaluates the likelihood again takes the plain sum.
        resolution = Resolution(solution.shape[0], max(solution.shape[1], 32), None)
        return cls(
            model, Grids(np.zeros(1, int), trimmed(models), stack([solution.replace(model=None)]), resolution), index
        )

    @cached_property
    def solution(self) -> Solution:
        """On the host, with the packed model."""
        return self.grids.solution(0)

    @property
    def diagnostics(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "converged": True,
            "warnings": [],
            "grid": list(self.grids.solutions.shape),
            "error": float(self.grids.solutions.errors.max()),
            "quantile_error": self._quantile_error,
        }

    @property
    def log_evidence(self) -> float | None:
        return float(self.grids.solutions.log_evidence[0]) if self.model.proper else None

    @cached_property
    @precise
    def density(self) -> Density:
        """The log posterior, with the likelihood as far compressed as the grid found safe."""
        model, terms = self.solution.model, self.grids.resolution and self.grids.resolution.terms
        return call(Density.of, model, terms=terms) if terms else Density.of(model, None)

    @cached_property
    def mode(self) -> Mode:
        """The highest point of the hyperparameters' posterior, in the model's coordinates."""
        return find_mode(self.density, self.solution)

    @precise
    def rows_at(self, spreads: Array) -> Rows:
        """Rows like the grid's at other spreads."""
        count, model = len(spreads), self.solution.model
        fetch = lambda items: spreads[in_blocks(items, _ROWS_AT_ONCE, count)]  # noqa: E731
        options = {"chunk": 1, "cost": 2**15, "nodes": max(self.solution.shape[1], 32)}
        rows = map_items(_rows, fetch, -(-count // _ROWS_AT_ONCE), model, self.density, **options)
        return select(rows, np.divmod(np.arange(count), _ROWS_AT_ONCE))

    def nodes(self) -> tuple[Point, np.ndarray]:
        return self.nodes_for(1)

    @precise
    def nodes_for(self, groups: int) -> tuple[Point, np.ndarray]:
        points, weights = self.coarsened(groups).nodes()
        return select((points, np.asarray(weights)), weights > 1e-200)

    def coarsened(self, groups: int) -> Solution:
        """The grid with about 32 rows, or 16 and half of its nodes for very many groups, if that loses nothing."""
        solution, many = self.solution, groups > answers.MANY_GROUPS
        if groups <= 64 or self.grids.resolution is None:
            return solution
        strides = max(solution.shape[0] // (16 if many else 32), 1), 1 + many
        return solution.every(*strides) if solution.loss(*strides) <= TOLERANCE else solution

    @precise
    def spread_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.asarray(self.solution.spread_quantiles(levels))

    @precise
    def draw_points(self, count: int, seed: int = 0) -> Point:
        # Only a location that integrates analytically is drawn from the data, and a few groups can stand for those.
        analytic = self.solution.rows.frame is None
        model = self.density.likelihood if analytic else self.solution.model.new_group()
        return points_from(self.solution.replace(model=model), count, seed)

    def adopt(self, levels: Sequence[float], table: np.ndarray, error: float) -> None:
        """Take a summary that was computed with other data sets'."""
        self._tables[tuple(levels)] = self._accepted(Answer(table[None], np.array([error])))

    def _accepted(self, answer: Answer) -> np.ndarray:
        error = float(answer.errors[0])
        if not error <= WORST_ERROR and self.grids.resolution is not None:
            raise unconverged(self.grids.solutions, error)
        self._quantile_error = max(error, self._quantile_error or 0.0) if np.isfinite(error) else None
        return np.asarray(answer.values[0])

    def _table(self, levels: np.ndarray) -> np.ndarray:
        table, top = self._accepted(answers.tables(self.grids, levels)), len(self.model.hyper) + 1
        return (
            table[: top + len(self.model)]
            if isinstance(self.index, slice)
            else table[np.append(np.arange(top), top + self.index)]
        )

    def describe(self, quantity: Quantity, groups: Model, levels: np.ndarray) -> np.ndarray:
        counts, stacked = np.array([len(groups)]), stack([padded(groups)])
        return self._accepted(answers.describe(self.grids, stacked, counts, quantity, levels))[: len(groups)]

    def cdf(self, quantity: Quantity, groups: Model, x: np.ndarray) -> np.ndarray:
        counts, stacked = np.array([len(groups)]), stack([padded(groups)])
        x = np.resize(x, stacked.y.shape)
        return self._accepted(answers.cdf(self.grids, stacked, counts, quantity, x))[: len(groups)]


def _rows(spreads: Array, model: Model, density: Density, nodes: int) -> Rows:
    return evaluate_rows(model, density, spreads, nodes)
