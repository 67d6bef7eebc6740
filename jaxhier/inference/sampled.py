"""Posteriors that are held as draws of the hyperparameters."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxhier.inference import audit
from jaxhier.inference.cases import GROUP, Cases, Request
from jaxhier.inference.devices import precise, select
from jaxhier.inference.draws import stream_effects
from jaxhier.inference.exact import GridPosterior
from jaxhier.inference.posterior import Posterior, without_missing_moments
from jaxhier.inference.settings import Settings
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import chains

_MOST_RHAT, _LEAST_ESS = 1.01, 400


class SampledPosterior(Posterior):
    """`points` lead with (chains, draws). Each θ_j is drawn exactly, given each point."""

    def __init__(self, model: Model, method: str, orders: np.ndarray, points: Point) -> None:
        super().__init__(model, method, orders)
        self.points, self.shape = points, points.spread.shape
        self._flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), points)
        # θ's random numbers follow from the draws', so that a saved run gives the same summary again.
        self.seed = int(self._flat.spread[-1:].view(np.uint64)[0] >> np.uint64(1))

    @property
    def ess(self) -> float:
        """The least bulk effective sample size."""
        return float(len(self._flat.spread))

    def nodes(self) -> tuple[Point, np.ndarray]:
        count = len(self._flat.spread)
        return self._flat, np.full(count, 1 / count)

    def draw_points(self, count: int, seed: int = 0) -> Point:
        """The draws themselves, in order, if `count` is their number. Otherwise each is used about equally often."""
        total = len(self._flat.spread)
        if count == total:
            return self._flat
        return select(self._flat, np.resize(np.random.default_rng(seed).permutation(total), count))

    @cached_property
    def hyper_draws(self) -> dict[str, np.ndarray]:
        """Each hyperparameter and a new group, with shape (chains, draws)."""
        return {
            name: values.reshape(self.shape) for name, values in self.complete(self._flat, self.seed, False).items()
        }

    def _stream(self, request: Request) -> Iterator[np.ndarray]:
        """Draws of runs of cases on their own scales, with shape (cases, draws)."""
        cases = Cases.of([request])
        for columns, draws in stream_effects(cases, self._flat, self.seed ^ 1):
            yield np.where(cases.kind[columns, None] < 0, self.model.effect.constrain(draws.T), draws.T)

    def describe_cases(self, request: Request, levels: np.ndarray) -> np.ndarray:
        return np.vstack([_describe_draws(draws, levels) for draws in self._stream(request)])

    def cdf_of_cases(self, request: Request, x: np.ndarray) -> np.ndarray:
        runs = stream_effects(Cases.of([request]), self._flat, self.seed ^ 1)
        return np.hstack([np.mean(draws <= x[:, None, None], axis=1) for _, draws in runs])

    def _groups(self, levels: np.ndarray) -> np.ndarray:
        distinct, index, _ = self.model.distinct()
        return self.describe_cases([(distinct, GROUP)], levels)[index]

    def _table(self, levels: np.ndarray) -> np.ndarray:
        top = _describe_draws(np.array([draws.ravel() for draws in self.hyper_draws.values()]), levels)
        return np.vstack([without_missing_moments(top, self.orders), self._groups(levels)])


def _describe_draws(draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
    ordered = np.sort(draws, axis=1)  # quicker than the partitions that np.quantile would make
    place = levels * (ordered.shape[1] - 1)
    below, above = ordered[:, np.floor(place).astype(int)], ordered[:, np.ceil(place).astype(int)]
    return np.column_stack([ordered.mean(axis=1), ordered.std(axis=1, ddof=1), below + (above - below) * (place % 1)])


class ChainPosterior(SampledPosterior):
    """The result of HMC. `exact` is the grid that started the chains and audits them, if there is one."""

    def __init__(
        self,
        model: Model,
        orders: np.ndarray,
        points: Point,
        statistics: dict[str, np.ndarray],
        settings: Settings,
        exact: GridPosterior | None,
        effects: np.ndarray | None = None,
    ) -> None:
        super().__init__(model, "hmc", orders if exact is None else exact.orders, points)
        self.statistics, self.settings, self.exact = statistics, settings, exact
        self.effects = effects  # θ on the real line, where the chains sampled it

    @cached_property
    def coordinates(self) -> dict[str, np.ndarray]:
        """What the chains move in, each with shape (chains, draws)."""
        return self.model.named(self.points)

    @cached_property
    def ess(self) -> float:  # type: ignore[override]
        return float(chains.ess_bulk(np.stack(list(self.coordinates.values()), axis=-1)).min())

    @cached_property
    @precise
    def diagnostics(self) -> dict[str, Any]:  # type: ignore[override]
        watched = np.stack(list(self.coordinates.values()), axis=-1)
        if self.effects is not None:
            watched = np.concatenate([watched, self.effects], axis=-1)
        measures = {
            "rhat": chains.rhat,
            "ess_bulk": chains.ess_bulk,
            "ess_tail": chains.ess_tail,
            "mcse_mean": chains.mcse_mean,
        }
        found = {name: measure(watched) for name, measure in measures.items()}
        rhat, bulk, tail = found["rhat"].max(), found["ess_bulk"].min(), found["ess_tail"].min()
        divergences = int(self.statistics["diverging"].sum())
        scores = {} if self.exact is None else audit.chain_errors(self.exact.grid, self.hyper_draws, self.points.spread)

        problems = [f"{divergences} of the transitions diverged"] if divergences else []
        if not rhat <= _MOST_RHAT:
            problems.append(f"R-hat is {rhat:.3f}, above {_MOST_RHAT}")
        if not min(bulk, tail) >= _LEAST_ESS:
            problems.append(f"the effective sample size is {min(bulk, tail):.0f}, below {_LEAST_ESS}")
        if scores and not abs(scores[worst := max(scores, key=lambda name: abs(scores[name]))]) <= audit.MOST_ERRORS:
            problems.append(f"the chains' {worst} is {abs(scores[worst]):.1f} Monte Carlo errors from the grid's")
        advice = "Take more warm-up steps" if divergences else "Take more draws"
        advice = advice if self.settings.form == "marginal" else "Use the marginal form"
        return {
            "method": self.method,
            "converged": not problems,
            "warnings": [f"HMC HAS NOT CONVERGED: {'; '.join(problems)}. {advice}."] if problems else [],
            "divergences": divergences,
            "max_rhat": _finite(rhat),
            "min_ess_bulk": _finite(bulk),
            "min_ess_tail": _finite(tail),
            "parameters": {
                name: {measure: _finite(values[index]) for measure, values in found.items()}
                for index, name in enumerate(self.coordinates)
            },
            "errors_from_grid": {name: _finite(score) for name, score in scores.items()},
            "settings": dataclasses.asdict(self.settings),
        }

    def _groups(self, levels: np.ndarray) -> np.ndarray:
        if self.effects is None:
            return super()._groups(levels)
        return _describe_draws(self.model.effect.constrain(self.effects.reshape(-1, len(self.model)).T), levels)


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
