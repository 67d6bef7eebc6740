"""Two approximations at the marginal mode, offered so that users can see what each loses."""

from typing import Any

import jax
import numpy as np

from jaxhier.errors import ConvergenceError
from jaxhier.inference import marginals
from jaxhier.inference.cases import GROUP, Cases, Request, leading_cases
from jaxhier.inference.devices import precise, select
from jaxhier.inference.exact import GridPosterior
from jaxhier.inference.grid import Problem
from jaxhier.inference.mode import Mode, find_mode, unpack
from jaxhier.inference.posterior import Posterior
from jaxhier.inference.sampled import SampledPosterior
from jaxhier.inference.summaries import hyper_values
from jaxhier.models.contract import Model, Point

_LAPLACE_DRAWS = 20_000


def _summit(model: Model) -> tuple[Mode, Problem]:
    grid = GridPosterior.of(model).grid if model.gridded else None
    mode = find_mode(model, grid)
    if not mode.converged:
        raise ConvergenceError(
            "The posterior has no clear mode: it may lie on a bound of the prior. Use another method."
        )
    return mode, Problem.of(model) if grid is None else select(grid.problem, 0)


def _diagnostics(method: str, caveat: str) -> dict[str, Any]:
    return {"method": method, "converged": True, "warnings": [f"This is an approximation: {caveat}."]}


class LaplacePosterior(SampledPosterior):
    """The hyperparameters are normal about the mode, in the model's coordinates."""

    @classmethod
    @precise
    def of(cls, model: Model, seed: int) -> "LaplacePosterior":
        mode, problem = _summit(model)
        noise = np.random.default_rng(seed).standard_normal((1, _LAPLACE_DRAWS, len(mode.vector)))
        points = unpack(mode.vector + noise @ mode.root.T, problem.density, problem.bounds, np)[0]
        return cls(model, "laplace", problem.orders, points)

    @property
    def diagnostics(self) -> dict[str, Any]:
        return _diagnostics(self.method, "it ignores the skew and the tails of the hyperparameters' posterior")


class PlugInPosterior(Posterior):
    """Empirical Bayes: the hyperparameters are taken as known, at the mode."""

    def __init__(self, model: Model, point: Point) -> None:
        super().__init__(model, "empirical-bayes", np.full(len(model.hyper) + 1, 2))
        self.point = jax.tree.map(lambda leaf: np.asarray(leaf, float), point)

    @classmethod
    @precise
    def of(cls, model: Model) -> "PlugInPosterior":
        return cls(model, _summit(model)[0].point)

    @property
    def diagnostics(self) -> dict[str, Any]:
        return _diagnostics(self.method, "it takes the hyperparameters as known, so its intervals are too narrow")

    def nodes(self) -> tuple[Point, np.ndarray]:
        return self.draw_points(1), np.ones(1)

    def draw_points(self, count: int, seed: int = 0) -> Point:
        return jax.tree.map(lambda leaf: np.repeat(leaf[None], count, axis=0), self.point)

    def describe_cases(self, request: Request, levels: np.ndarray) -> np.ndarray:
        return marginals.describe(self.point, Cases.of([request]), levels)[0].T

    def cdf_of_cases(self, request: Request, x: np.ndarray) -> np.ndarray:
        return marginals.cdf(self.point, Cases.of([request]), x)[0]

    def _table(self, levels: np.ndarray) -> np.ndarray:
        leading = leading_cases(self.model)
        coefficients, effects = np.split(
            self.describe_cases([leading, (self.model, GROUP)], levels), [len(leading[1]) - 1]
        )
        known = np.array(list(hyper_values(self.model.hyper, self.point.spread, coefficients[:, 0]).values()))
        return np.vstack([known[:, None] * (np.arange(effects.shape[1]) != 1), effects])
