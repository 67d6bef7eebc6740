"""Simulation-based calibration: where the truth falls in posteriors of data simulated from the model."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.analysis.evaluation import evaluate, require_level, require_proper
from jaxhier.analysis.evidence import covers_coefficients
from jaxhier.analysis.prediction import simulate_groups
from jaxhier.errors import ConvergenceError, InputError
from jaxhier.escapes import harmless_lines
from jaxhier.models.contract import Model, Point
from jaxhier.models.specs import spelled
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, select, stack
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.fitting import fit_many
from jaxhier.posteriors.posterior import Posterior
from jaxhier.progress import track
from jaxhier.runtime import answers
from jaxhier.runtime.devices import precise
from jaxhier.runtime.grids import unconverged
from jaxhier.runtime.padding import padded
from jaxhier.solvers.solution import Solution
from jaxhier.summaries.marginals import WORST_ERROR, Quantity

_COVERAGES = (50, 80, 95)
_POSITIONS = 100
_GROUPS_AT_ONCE = 2**22


class Failure(NamedTuple):
    """A simulation that has no ranks: the reason, and its data."""

    error: InputError
    y: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """`ranks` holds P(quantity ≤ its true value | y) for each simulation. A right fit makes it uniform."""

    ranks: pd.DataFrame
    failures: dict[int, Failure]  # by simulation; these have no row in `ranks`
    unconverged: list[int]  # simulations whose own diagnostics warned; these do have a row
    priors: dict[str, str] = dataclasses.field(default_factory=dict)  # of every simulation and every fit

    def __repr__(self) -> str:
        return harmless_lines(
            f"<Calibration {'passed' if self.passed else 'failed'}: {len(self.ranks):,} simulations ranked, "
            f"{len(self.failures)} not fitted, {len(self.unconverged)} unconverged>",
            spelled(self.priors),
            self.summary().to_string(float_format="{:.3f}".format),
        )

    def band(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Positions, and limits that hold one quantity's ECDF at all of them with probability `level`."""
        require_level(level, highest=1 - 1e-12)
        positions, lower, upper = _band(len(self.ranks), level)
        return positions.copy(), lower / len(self.ranks), upper / len(self.ranks)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """How often central intervals held the truth, and whether each ECDF stays `in_band`.

        The band is widened so that a correct fit keeps them all inside with probability `level` or more.
        """
        require_level(level)
        positions, lower, upper = self.band(1 - (1 - level) / self.ranks.shape[1])
        ranks = np.sort(self.ranks.to_numpy(), axis=0).T
        ecdf = np.array([np.searchsorted(column, positions, "right") for column in ranks]) / len(self.ranks)
        columns = {f"coverage{c}": np.mean(np.abs(ranks - 0.5) <= c / 200, axis=1) for c in _COVERAGES}
        columns["in_band"] = np.all((lower <= ecdf) & (ecdf <= upper), axis=1)
        return pd.DataFrame(columns, pd.Index(self.ranks.columns, name="quantity"))

    @property
    def passed(self) -> bool:
        """Whether every simulation was fitted and every ECDF is in its band."""
        return not self.failures and bool(self.summary()["in_band"].all())


@precise
def calibrate(
    model: Model, simulations: int = 1000, *, method: str | None = None, seed: int = 0, **options: Any
) -> Calibration:
    """Simulate data sets like the model's from its priors, fit each by `method`, and rank the truth.

    Every fit has the model's priors, so its own y matters only where it scaled a default one. The quantities are
    its coordinates, any coefficients, and θ for the groups of the least, the middle and the greatest size.
    `options` go to `fit_many`.
    """
    if not isinstance(model, Model):
        raise InputError(f"calibrate takes a model, not a {type(model).__name__}.")
    require_proper(model, "Calibration")
    limits.require("simulations", simulations, least=1)
    limits.require_seed(seed)
    groups = np.unique(np.argsort(model.size, kind="stable")[[0, len(model) // 2, -1]])
    names, arguments = _names(model, groups), model.arguments() | {"labels": None}
    drawn, step = _draw_priors(model, simulations, seed), min(max(_GROUPS_AT_ONCE // len(model), 1), 1024)

    ranks, failures, doubtful = np.empty((simulations, len(names))), {}, []
    rng = np.random.default_rng([seed, 1])
    for start in track(range(0, simulations, step), "Simulations"):
        numbers = np.arange(start, min(start + step, simulations))
        items = numbers, *select(drawn, numbers)
        truth, y = evaluate(_simulate, items, model, groups, np.int64(seed), groups=len(model))
        models = [_rebuilt(model, arguments | {"y": row}) for row in y]
        batch = fit_many(models, method, seed=(seed + start) % 2**62, **options)
        furthest = model.effect.furthest() * 5 / 6  # past which distribution functions soon underflow
        beyond = (np.abs(truth) > furthest) & (np.arange(len(names)) >= len(names) - len(groups))
        found, warned = _rank_batch(batch, groups, np.where(beyond, np.sign(truth) * furthest, truth))
        # A rank is uniform within the tail that its value is known to lie in.
        ranks[numbers] = found + beyond * rng.random(truth.shape) * ((truth > 0) - found)
        doubtful += numbers[warned].tolist()
        for row in np.flatnonzero(np.isnan(ranks[numbers]).any(axis=1)).tolist():
            error = batch.errors.get(row) or ConvergenceError("The posterior gives a true value no rank.")
            failures[start + row] = Failure(error, y[row].copy())
    if len(failures) == simulations:
        raise failures[0].error
    # A truth can fall below every one of finitely many draws, but the band allows no rank of exactly 0.
    ranks = np.clip(ranks, 1e-12, 1 - 1e-12)
    frame = pd.DataFrame(ranks, pd.RangeIndex(simulations, name="simulation"), names)
    return Calibration(frame.drop(index=list(failures)), failures, doubtful, model.stated_priors)


def _names(model: Model, groups: np.ndarray) -> list[str]:
    """The spread, each coefficient, then the groups."""
    coefficients = {hyper.coefficient: name for name, hyper in model.hyper.items()} | {0: model.coordinates[0]}
    labels = [model.group_labels()[row] for row in groups]
    if len(set(labels)) < len(labels):
        labels = [f"{label}, row {row + 1}" for label, row in zip(labels, groups, strict=True)]
    thetas = [f"theta[{label}]" for label in labels]
    return [model.coordinates[1], *(coefficients[index] for index in sorted(coefficients)), *thetas]


def _draw_priors(model: Model, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Locations on the user's scale, and spreads.

    NumPyro draws them, so that a fault in the model's own prior density cannot cancel out.
    """
    shapes = [(count,), (count,)] + [(count, len(model.coefficient_names) - 1)] * bool(model.coefficient_names)
    priors = [spec.distribution() for spec in (model.priors or {}).values()]
    if len(priors) != len(shapes):
        raise InputError(
            f"Calibration needs one prior for the location, one for the spread and, with covariates, one for "
            f"their coefficients; this model has {', '.join(model.prior_names)}."
        )

    @jax.jit
    def draw(seed: Array) -> list[Array]:
        keys = jax.random.split(random.key_for(seed, 2**31), len(priors))
        return [prior.sample(key, shape) for prior, key, shape in zip(priors, keys, shapes, strict=True)]

    first, spread, *slopes = map(np.asarray, draw(np.int64(seed)))
    # A prior on the whole line is already one for the coordinate; any other is for θ's own scale.
    if hasattr(priors[0].support, "lower_bound"):
        first = model.effect.unconstrain(first)
    return np.column_stack([first, *slopes]) if slopes else first, np.log(spread)


def _simulate(item: tuple[Array, Array, Array], model: Model, groups: Array, seed: Array) -> tuple[Array, Array]:
    """The quantities' true values on the real line, and the data."""
    number, location, spread = item
    point = model.point(location, spread)
    if location.ndim and not covers_coefficients(model):
        point = Point(point.location.at[0].set(location[0]), spread)
    x, y = simulate_groups(random.key_for(seed, number), point, model)
    return jnp.concatenate([spread[None], model.coefficients().centres(point.location[None])[0], x[groups]]), y


def _rebuilt(model: Model, arguments: dict[str, Any]) -> Model | InputError:
    try:
        return type(model)(**arguments)
    except InputError as error:
        return error


def _rank_batch(batch: Batch, groups: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Each data set's ranks, and those whose diagnostics warn. One with an error in the batch has NaN."""
    ranks, warned, first_theta = np.full(truth.shape, np.nan), [], truth.shape[1] - len(groups)
    alone = np.array([row in batch for row in range(len(truth))])
    for grids in batch.grids:
        rows, models = grids.positions, [batch.models[row] for row in grids.positions.tolist()]
        questions: list[tuple[Quantity, slice, list[Model]]] = [
            ("centre", slice(1, first_theta), [model.coefficients() for model in models]),
            ("theta", slice(first_theta, None), [model.take(groups) for model in models]),
        ]
        for quantity, columns, asked in questions:
            count, stacked = len(asked[0]), stack([padded(each) for each in asked])
            x = np.pad(truth[rows, columns], ((0, 0), (0, stacked.y.shape[1] - count)), "edge")
            values, errors = answers.cdf(grids, stacked, np.full(len(rows), count), quantity, x)
            ranks[rows, columns] = np.where(errors[:, None] <= WORST_ERROR, values[:, :count], np.nan)
            for place in np.flatnonzero(~(errors <= WORST_ERROR)).tolist():
                batch.errors[int(rows[place])] = unconverged(grids.solutions, errors[place])
        solutions = grids.solutions.replace(model=grids.models)
        ranks[rows, 0], alone[rows] = evaluate(_spread_cdf, (solutions, truth[rows, 0]), groups=2**8), False
    for row in np.flatnonzero(alone).tolist():
        ranks[row] = _rank_alone(batch[row], groups, truth[row], row)
        if not batch[row].diagnostics["converged"]:
            warned.append(row)
    return ranks, warned


def _rank_alone(posterior: Posterior, groups: np.ndarray, truth: np.ndarray, seed: int) -> np.ndarray:
    model, spread = posterior.model, np.mean(posterior.draw_points(8192, seed).spread <= truth[0])
    centres = posterior.cdf("centre", model.coefficients(), truth[1 : -len(groups)])
    return np.hstack([spread, centres, posterior.cdf("theta", model.take(groups), truth[-len(groups) :])])


def _spread_cdf(item: tuple[Solution, Array]) -> Array:
    """Bisection on the quantile function, so that the ranks test what a summary reports."""
    solution, spread = item
    curve = solution.spread_curve()

    def halve(count: Array, level: Array) -> Array:
        return level + jnp.where(solution.spread_at(curve.inverse(level)) < spread, 1, -1) * 0.5**count

    return jax.lax.fori_loop(2, 32, halve, jnp.array(0.5))


@functools.lru_cache(maxsize=16)
def _band(count: int, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions, and limits on how many of `count` uniform ranks lie below each.

    They are the narrowest pointwise binomial limits that hold together with probability `level` (Säilynoja,
    Bürkner and Vehtari 2022).
    """
    from scipy.stats import binom, poisson

    positions, rate = np.arange(_POSITIONS + 1) / _POSITIONS, count / _POSITIONS
    arrivals = poisson.pmf(np.arange(rate + 12 * rate**0.5 + 30), rate)

    def pointwise(tail: float) -> tuple[np.ndarray, np.ndarray]:
        lower = binom.ppf(tail, count, positions).astype(int)
        return lower, count - lower[::-1]

    def coverage(lower: np.ndarray, upper: np.ndarray) -> float:
        # Uniform points are a Poisson process given its total, so each step is one convolution.
        chances = np.ones(1)
        for before, low, high in zip(lower, lower[1:], upper[1:], strict=False):
            chances = np.convolve(chances, arrivals)[low - before : high - before + 1]
        return chances[0] / poisson.pmf(count, count)

    safe, narrow = (1 - level) / (2 * _POSITIONS), 0.5
    for _ in range(16):
        middle = (safe * narrow) ** 0.5
        safe, narrow = (middle, narrow) if coverage(*pointwise(middle)) >= level else (safe, middle)
    return positions, *pointwise(safe)
