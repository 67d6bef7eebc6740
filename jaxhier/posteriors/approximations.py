"""Two approximations at the marginal mode, offered so that users can see what each loses."""

from typing import Any

import jax
import numpy as np

from jaxhier.errors import ConvergenceError
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, stack
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.mode import mode_without_grid
from jaxhier.posteriors.posterior import Posterior
from jaxhier.posteriors.sampled import SampledPosterior
from jaxhier.runtime import answers
from jaxhier.runtime.devices import precise
from jaxhier.runtime.grids import Grids
from jaxhier.runtime.padding import padded
from jaxhier.solvers.mode import Mode, unpack
from jaxhier.solvers.solution import Solution
from jaxhier.summaries.marginals import Quantity
from jaxhier.summaries.summary import hyper_values

_LAPLACE_DRAWS = 20_000


def _summit(model: Model) -> tuple[Mode, Array]:
    """The mode, and how many moments each quantity has."""
    exact = GridPosterior.of(model) if model.gridded else None
    mode = exact.mode if exact else mode_without_grid(model)[1]
    if not mode.converged:
        raise ConvergenceError(
            "The posterior has no clear mode: it may lie on a bound of the prior. Use another method."
        )
    return mode, (exact or model).orders


def _diagnostics(method: str, caveat: str) -> dict[str, Any]:
    return {"method": method, "converged": True, "warnings": [f"This is an approximation: {caveat}."]}


class LaplacePosterior(SampledPosterior):
    """The hyperparameters are normal about the mode, in the model's coordinates."""

    @classmethod
    @precise
    def of(cls, model: Model, seed: int) -> "LaplacePosterior":
        mode, orders = _summit(model)
        noise = np.random.default_rng(seed).standard_normal((1, _LAPLACE_DRAWS, len(mode.vector)))
        points = unpack(mode.vector + noise @ mode.root.T, model)[0]
        return cls(model, "laplace", orders, points)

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

    def spread_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.full(len(levels), self.point.spread)

    def _stacked(self, groups: Model) -> tuple[Grids, Model, np.ndarray]:
        stacked, solution = stack([(padded(groups), Solution.at(self.point, len(self.orders)))])
        return Grids(np.zeros(1, int), stacked, solution, None), stacked, np.array([len(groups)])

    def describe(self, quantity: Quantity, groups: Model, levels: np.ndarray) -> np.ndarray:
        if quantity == "centre":
            return _known(groups.centres(self.point.location[None])[0], levels)
        return np.asarray(answers.describe(*self._stacked(groups), quantity, levels).values[0, : len(groups)])

    def cdf(self, quantity: Quantity, groups: Model, x: np.ndarray) -> np.ndarray:
        grids, stacked, counts = self._stacked(groups)
        below = answers.cdf(grids, stacked, counts, quantity, np.resize(x, stacked.y.shape)).values
        return np.asarray(below[0, : len(groups)])

    def _table(self, levels: np.ndarray) -> np.ndarray:
        model = self.model
        hyper = hyper_values(model.hyper, self.point.spread, model.coefficients().centres(self.point.location[None])[0])
        theta = self.describe("theta", model.new_group().followed_by(model), levels)
        return np.vstack([_known(np.array(list(hyper.values())), levels), theta])


def _known(values: Array, levels: np.ndarray) -> np.ndarray:
    """The summaries of constants."""
    return np.outer(values, np.arange(2 + len(levels)) != 1)
