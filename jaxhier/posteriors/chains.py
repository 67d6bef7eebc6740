"""Running HMC, and judging its chains: by their own diagnostics, and against the grid."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxhier import limits
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import chains
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.loops import current_device, fitting
from jaxhier.numerics.special import identity
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.mode import mode_without_grid
from jaxhier.posteriors.sampled import SampledPosterior, describe_draws
from jaxhier.runtime.devices import devices, map_items, precise
from jaxhier.solvers.hmc import joint_chain, marginal_chain
from jaxhier.solvers.settings import Settings
from jaxhier.solvers.transport import Transport
from jaxhier.summaries.summary import column_names

_MOST_RHAT, _LEAST_ESS, _MOST_ERRORS = 1.01, 400, 5.0
_AUDITED_LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])


@precise
def run_chains(model: Model, settings: Settings, seed: int) -> "ChainPosterior":
    import numpyro  # noqa: F401 (before the grid, since this import makes JAX compile every earlier kernel again)

    joint = settings.form != "marginal"
    if settings.warmup is None:
        # With this many groups the Laplace approximation starts and scales the chains as well as a grid would.
        guided = model.gridded or np.sum(model.y > 0) >= 200 * np.size(model.landmarks()[0])
        settings = dataclasses.replace(settings, warmup=1000 if joint else 0 if guided else 100)
    steps = settings.draws + (settings.warmup or 0)
    limits.require("values in memory", settings.chains * steps * (len(model) if joint else 1))

    if exact := GridPosterior.of(model) if model.gridded else None:
        density, transport = exact.density, Transport.from_grid(exact.solution)
    else:
        density, mode = mode_without_grid(model)
        transport = Transport.from_mode(mode)
    rng = np.random.default_rng(seed)
    seeds, cost = rng.integers(2**63, size=settings.chains), len(model) if joint else density.cost
    whole = not joint and not settings.warmup and cost <= 128 and _compiles_whole(model)
    items: tuple = seeds, transport.propose(rng, (settings.chains, 32 if joint else 1 + steps * settings.jumps))
    if not joint:
        items += (np.log(rng.random((settings.chains, steps * settings.jumps))),)
    points, effects, statistics = map_items(
        joint_chain if joint else marginal_chain,
        lambda rows: select(items, rows),
        settings.chains,
        model if joint else density,
        transport,
        chunk=min(-(-settings.chains // len(devices())), fitting(4 * cost)),
        cost=2**30 if whole else 4 * cost,
        title="Chains",
        settings=dataclasses.replace(settings, chains=1),
        **({} if joint else {"whole": whole}),
    )
    return ChainPosterior(model, model.orders, points, statistics, settings, exact, effects)


def _compiles_whole(model: Model) -> bool:
    """Whether to ask XLA for each chain's loop as one function, which triples a small model's speed on a CPU.

    Later versions do so by themselves. JAX 0.10 can only for one chain at a time, and only for simple
    operations, which other people's models and priors may not keep to.
    """
    own = type(model).__module__.startswith("jaxhier.") and model.spread_prior.custom is None
    return own and not model.coefficient_names and jax.__version_info__ < (0, 11) and current_device().platform == "cpu"


class ChainPosterior(SampledPosterior):
    """The result of HMC. `exact` is the grid that started the chains and audits them, if there is one."""

    def __init__(
        self,
        model: Model,
        orders: Array,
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
        scores = {} if self.exact is None else _errors_from_grid(self.exact, self.hyper_draws, self.points.spread)

        problems = [f"{divergences} of the transitions diverged"] if divergences else []
        if not rhat <= _MOST_RHAT:
            problems.append(f"R-hat is {rhat:.3f}, above {_MOST_RHAT}")
        if not min(bulk, tail) >= _LEAST_ESS:
            problems.append(f"the effective sample size is {min(bulk, tail):.0f}, below {_LEAST_ESS}")
        if scores and not abs(scores[worst := max(scores, key=lambda name: abs(scores[name]))]) <= _MOST_ERRORS:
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
        return describe_draws(self.model.effect.constrain(self.effects.reshape(-1, len(self.model)).T), levels)


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _errors_from_grid(exact: GridPosterior, draws: Mapping[str, np.ndarray], spread: np.ndarray) -> dict[str, float]:
    """How far the chains are from the grid, in Monte Carlo errors, for means and for the spread's quantiles.

    A sampler's own diagnostics cannot see a mode that every chain has missed. Errors use the grid's variances,
    since chains that miss a region also underrate their own.
    """
    errors, levels = {}, _AUDITED_LEVELS
    for (name, hyper), mean, sd in zip(exact.model.hyper.items(), *exact.solution.moments, strict=False):
        # A transformed mean can hang on draws too rare for any chain to have made.
        if hyper.transform is identity and np.isfinite(sd):
            errors[f"{name} mean"] = (draws[name].mean() - mean) / sd * np.sqrt(chains.ess_mean(draws[name]))
    name = next(name for name, hyper in exact.model.hyper.items() if hyper.axis == "spread")
    below = (spread[..., None] <= exact.spread_quantiles(levels)).astype(float)
    gaps = (below.mean(axis=(0, 1)) - levels) * np.sqrt(chains.ess_mean(below) / (levels * (1 - levels)))
    errors |= {f"{name} {column}": gap for column, gap in zip(column_names(levels)[2:], gaps, strict=True)}
    return {name: float(error) for name, error in errors.items()}
