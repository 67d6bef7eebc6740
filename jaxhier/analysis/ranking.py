"""Comparing groups with each other, from joint draws: ranks and pairwise differences."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.analysis.evaluation import (
    effective_draws,
    require_level,
    require_posterior,
    stream,
)
from jaxhier.errors import InputError
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import precise
from jaxhier.runtime.padding import padded
from jaxhier.summaries.summary import LEVELS, check_levels, column_names

_VALUES_AT_ONCE = 2**21


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Ranks:
    """Draws of every group's rank. Rank 1 is the lowest θ, and rank J the highest."""

    labels: list[str]
    draws: np.ndarray  # (groups, draws), in the smallest integer type that holds them
    effective_draws: float

    def __repr__(self) -> str:
        return f"<Ranks of {len(self.labels)} groups from {self.draws.shape[1]:,} draws; 1 is the lowest>"

    def summary(self, best: Literal["highest", "lowest"] | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each group's mean rank, central interval, and chances of the highest and of the lowest θ.

        Say which end is `best` to add `p_best` and `p_worst`. A column that ends in `_error` holds Monte
        Carlo standard errors.
        """
        if best is not None:
            require_end(best)
        require_level(level)
        count, tails, parts = len(self.labels), [(1 - level) / 2, (1 + level) / 2], []
        for run in _runs(*self.draws.shape):
            ranks = self.draws[run]
            interval = np.quantile(ranks, tails, axis=1, method="inverted_cdf")
            ends = (ranks == count).mean(axis=1), (ranks == 1).mean(axis=1)
            parts.append([ranks.mean(axis=1), ranks.std(axis=1), *interval, *ends])
        mean, sd, lower, upper, highest, lowest = np.concatenate(parts, axis=1)
        columns = {
            "mean_rank": mean,
            "lower": lower.astype(int),
            "upper": upper.astype(int),
            "p_highest": highest,
            "p_lowest": lowest,
        }
        if best is not None:
            columns["p_best"], columns["p_worst"] = (highest, lowest) if best == "highest" else (lowest, highest)
        errors = {
            "mean_rank_error": sd / self.effective_draws**0.5,
            "p_highest_error": _chance_error(highest, self.effective_draws),
            "p_lowest_error": _chance_error(lowest, self.effective_draws),
        }
        return pd.DataFrame(columns | errors, pd.Index(self.labels, name="group"))

    def distribution(self) -> pd.DataFrame:
        """P(rank = r), with a row for each group and a column for each r."""
        count, draws = self.draws.shape
        limits.require("values in memory", count**2)
        chances = np.empty((count, count))
        for row, ranks in zip(chances, self.draws, strict=True):
            row[:] = np.bincount(ranks, minlength=count + 1)[1:] / draws
        ranks = pd.RangeIndex(1, count + 1, name="rank")
        return pd.DataFrame(chances, pd.Index(self.labels, name="group"), ranks, copy=False)


def require_end(best: str) -> None:
    if best not in ("highest", "lowest"):
        raise InputError(f"best must be 'highest' or 'lowest', not {best!r}.")


@precise
def ranks(posterior: Posterior, draws: int | None = None, seed: int = 0) -> Ranks:
    """The groups' ranks by θ. The default is 100,000 draws, falling to 1,000 as the groups grow many."""
    model = require_posterior(posterior)
    draws = _draw_count(draws, len(model), seed)
    kept = np.empty((draws, len(model)), np.min_scalar_type(len(model)))
    rng, places = np.random.default_rng([seed, 1]), np.arange(1, len(model) + 1)
    for run, x in _joint_draws(posterior, model, draws, seed):
        order = x.argsort(axis=1)
        # A sort alone would settle ties by the groups' positions.
        tied = (np.diff(np.take_along_axis(x, order, axis=1)) == 0).any(axis=1)
        order[tied] = np.lexsort((rng.random(x[tied].shape), x[tied]))
        np.put_along_axis(kept[run], order, places, axis=1)
    return Ranks(model.group_labels(), kept.T, effective_draws(posterior, draws))


@precise
def differences(
    posterior: Posterior,
    pairs: Iterable[tuple[Any, Any]] | None = None,
    *,
    quantiles: Sequence[float] = LEVELS,
    draws: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """θ_a − θ_b for each pair of labels (a, b), or for all J(J − 1)/2 pairs.

    `p_greater` is P(θ_a > θ_b), and `p_greater_error` its Monte Carlo standard error.
    """
    model, levels = require_posterior(posterior), check_levels(quantiles)
    labels = np.array(model.group_labels(), object)
    chosen = None if pairs is None else _positions(pairs, labels)
    count = len(model) * (len(model) - 1) // 2 if chosen is None else len(chosen)
    if not count:
        raise InputError("pairs: there is no pair of groups to compare.")
    draws = _draw_count(draws, count, seed, " Name the pairs that you need.")
    chosen = np.column_stack(np.triu_indices(len(model), 1)) if chosen is None else chosen

    involved, local = np.unique(chosen, return_inverse=True)
    x = np.empty((len(involved), draws))
    for run, part in _joint_draws(posterior, model.take(involved), draws, seed):
        x[:, run] = part.T
    theta, parts = model.effect.constrain(x), []
    for run in _runs(count, draws):
        a, b = local[run].T
        gap = theta[a] - theta[b]
        # Rates that round to 0 or 1 still differ on the real line.
        greater = (1 + np.sign(x[a] - x[b]).mean(axis=1)) / 2
        parts.append([gap.mean(axis=1), gap.std(axis=1), *np.quantile(gap, levels, axis=1), greater])
    frame = pd.DataFrame(np.concatenate(parts, axis=1).T, columns=[*column_names(levels), "p_greater"])
    frame["p_greater_error"] = _chance_error(frame["p_greater"], effective_draws(posterior, draws))
    frame.insert(0, "a", labels[chosen[:, 0]])
    frame.insert(1, "b", labels[chosen[:, 1]])
    return frame


def _positions(pairs: Iterable[tuple[Any, Any]], labels: np.ndarray) -> np.ndarray:
    rows = defaultdict(list)
    for row, label in enumerate(labels):
        rows[label].append(row)
    named = np.array(list(pairs) if isinstance(pairs, Iterable) else pairs, object)
    if named.ndim != 2 or named.shape[1] != 2:
        raise InputError("pairs must be a list of pairs of labels, such as [('A', 'B')].")
    for label in map(str, named.flat):
        if len(rows[label]) != 1:
            raise InputError(f"pairs: {len(rows[label]) or 'no'} groups have the label {label!r}.")
    return np.array([rows[str(label)] for label in named.flat]).reshape(-1, 2)


def _draw_count(draws: int | None, width: int, seed: int, advice: str = "") -> int:
    """The number of draws for `width` quantities, if that many are allowed."""
    draws = min(max(2**25 // width, 1000), 100_000) if draws is None else draws
    limits.require("draws", draws, least=1)
    limits.require_seed(seed)
    try:
        limits.require("values in memory", draws * width)
    except InputError as error:
        raise InputError(f"{draws:,} draws of {width:,} quantities: {error}{advice}") from None
    return draws


def _joint_draws(posterior: Posterior, model: Model, draws: int, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of draws of all of `model`'s groups on the real line, with shape (draws, groups)."""
    items, groups = (np.arange(draws), posterior.draw_points(draws, seed)), padded(model)
    for run, x in stream(_draw, items, groups, np.int64(seed), groups=len(groups), title="Draws"):
        yield run, x[:, : len(model)]


def _draw(item: tuple[Array, Point], model: Model, seed: Array) -> Array:
    return model.conditional(item[1]).sample(random.key_for(seed, item[0]), (len(model),))


def _runs(count: int, draws: int) -> Iterator[slice]:
    step = max(_VALUES_AT_ONCE // draws, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _chance_error(chance: Any, draws: float) -> Any:
    # An event that no draw showed is not known to be impossible.
    return np.sqrt(np.maximum(chance * (1 - chance), 1 / draws) / draws)
