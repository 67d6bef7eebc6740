"""Posterior predictive checks: how statistics of the data stand among those of replicated data."""

import functools
import numbers
from collections.abc import Hashable
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.analysis.evaluation import require_posterior
from jaxhier.analysis.p_values import Tally, count_exceedances
from jaxhier.analysis.replication import FairSample, Replicates
from jaxhier.analysis.results import BatchResults, frame, records
from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.posterior import Posterior
from jaxhier.progress import track
from jaxhier.runtime.compilation import compile_hastily
from jaxhier.runtime.devices import precise
from jaxhier.runtime.padding import padded
from jaxhier.summaries.discrepancies import Outcomes, as_of_now
from jaxhier.summaries.statistics import Request, Statistic, choose, require_kind

_KEPT_VALUES = 4000
_KEPT_FOR_INTERVALS = 2**15
_STATISTICS, _EXAMPLES, _GROUPS = range(3)  # one random stream for each


class Check:
    """The p-values of some statistics, and on request the replicates behind them."""

    def __init__(
        self,
        posterior: Posterior,
        replicates: int,
        replicate: str,
        statistics: tuple[Statistic, ...],
        seed: int,
        keep_values: bool = True,
    ) -> None:
        self.posterior, self.model = posterior, posterior.model
        self.replicates, self.replicate, self.seed = replicates, replicate, seed
        self.statistics = statistics
        self._columns, values = self._run()
        self._values = values if keep_values else None
        self._groups: dict[float, pd.DataFrame] = {}

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.4g}".format)
        return f"<check of {self.model!r}: {self.replicates:,} replicates of {self.replicate} groups>\n{table}"

    def columns(self) -> dict[str, Any]:
        return {"statistic": [statistic.name for statistic in self.statistics], **self._columns}

    def summary(self) -> pd.DataFrame:
        """For each statistic, its mid-p value `p_greater` + `p_tied`/2 and that value's Monte Carlo error.

        Where a statistic needs θ, `observed` is its posterior mean.
        """
        return frame(self.columns())

    def to_dict(self) -> dict[str, Any]:
        """The document that `jaxhier check --json` prints."""
        statistics = {row.pop("statistic"): row for row in records(self.columns())}
        settings = {"replicate": self.replicate, "replicates": int(self.replicates)}
        return {"statistics": statistics, **settings, "priors": self.model.stated_priors}

    def values(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A statistic of the observed and of the replicated data, for a fair sample of the replicates."""
        names = [statistic.name for statistic in self.statistics]
        if name not in names:
            raise InputError(f"This check has no statistic {name!r}. It has: {', '.join(names)}.")
        if self._values is None:
            self._values = self._run()[1]
        observed, replicated = self._values[..., names.index(name)].T.copy()
        return observed, replicated

    @precise
    def examples(self, count: int) -> np.ndarray:
        """Independent replicates of the outcomes, with shape (count, groups)."""
        limits.require("replicates", count, least=1)
        limits.require("values in memory", count * len(self.model))
        replicates = Replicates(self.posterior, count, self.replicate, (self.seed, _EXAMPLES))
        sample = FairSample(replicates, count, (len(self.model),))
        for y in replicates.outcomes(padded(self.model)):
            sample.add(y[None, :, : len(self.model)], np.array([len(y)]))
        return sample.values

    def groups(self, level: float = 0.95) -> pd.DataFrame:
        """Each group's outcome among its replicates: their central interval, the upper mid-p value, the PIT.

        Ties are broken at random in the PIT, so that it is uniform under the predictive for counts too.
        """
        if not (isinstance(level, numbers.Real) and 0 < level < 1):
            raise InputError(f"level must lie between 0 and 1, not {level!r}.")
        if level not in self._groups:
            self._groups = {level: self._place_groups(level)}
        return self._groups[level].copy()

    @precise
    @compile_hastily(False)
    def _run(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        model, statistics = self.model, self.statistics
        with_effects = any(statistic.needs_theta for statistic in statistics)
        seed = self.seed, _STATISTICS
        replicates = Replicates(self.posterior, self.replicates, self.replicate, seed, with_effects)
        tally = Tally(len(statistics), replicates.shares)
        sample = FairSample(replicates, _KEPT_VALUES, (2, len(statistics)))

        precisions = model.precisions()
        common = np.sum(model.estimate(model.y) * precisions) / precisions.sum()
        # Only a user's function needs the true number of groups, and so a compilation for each number.
        size = len(model) if any(statistic.function for statistic in statistics) else None
        runs = replicates.stream(padded(model), _compared, common, statistics=statistics, size=size)
        for nodes, filled, (counts, values) in runs:
            tally.add(nodes, filled, counts, values[:, 0, 0])
            sample.add(values, filled)
        return tally.columns(self.posterior.ess), sample.values

    @precise
    @compile_hastily(False)
    def _place_groups(self, level: float) -> pd.DataFrame:
        model, count = self.model, self.replicates
        replicates = Replicates(self.posterior, count, self.replicate, (self.seed, _GROUPS))
        kept = min(count, _KEPT_FOR_INTERVALS)
        width = min(len(padded(model)), 2**14, 2**23 >> (kept - 1).bit_length())
        above, tied, lower, upper = np.zeros((4, len(model)))
        for start in track(range(0, len(model), width), "Groups"):
            rows = slice(start, start + width)
            observed = model.y[rows]
            sample = FairSample(replicates, kept, (len(observed),))
            for y in replicates.outcomes(padded(model, rows, width)):
                y = y[:, : len(observed)]
                above[rows] += np.count_nonzero(y > observed, axis=0)
                tied[rows] += np.count_nonzero(y == observed, axis=0)
                sample.add(y[None], np.array([len(y)]))
            outside = int(kept * (1 - level) / 2)
            lower[rows], upper[rows] = np.sort(np.ascontiguousarray(sample.values.T))[:, [outside, -1 - outside]].T
        rank = count - above - tied + replicates.rng.random(len(model)) * (tied + 1)
        columns = {"group": model.group_labels(), "observed": model.y, "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"p_upper": (above + tied / 2) / count, "pit": rank / (count + 1)})


@overload
def check(
    posterior: Posterior,
    replicates: int = ...,
    *,
    replicate: str = ...,
    statistics: Request = ...,
    seed: int = ...,
) -> Check: ...
@overload
def check(
    posterior: Batch,
    replicates: int = ...,
    *,
    replicate: str = ...,
    statistics: Request = ...,
    seed: int = ...,
) -> BatchResults[Check]: ...
@precise
def check(
    posterior: Posterior | Batch,
    replicates: int = 10_000,
    *,
    replicate: str = "same",
    statistics: Request = None,
    seed: int = 0,
) -> Check | BatchResults[Check]:
    """Compare the data with replicates from the posterior predictive, in one pass for all statistics.

    `replicate` is "same" for the observed groups again, or "new" for new groups of the same sizes.
    `statistics` holds built-in names, "default" or "all", and mappings of names to your own JAX functions
    of (y) or of (y, theta).
    """
    limits.require("replicates", replicates, least=1)
    limits.require_seed(seed)
    require_kind(replicate)

    @functools.cache
    def current(chosen: tuple[Statistic, ...], groups: int) -> tuple[Statistic, ...]:
        return tuple(as_of_now(statistic, groups) for statistic in chosen)

    if not isinstance(posterior, Batch):
        model = require_posterior(posterior)
        return Check(posterior, replicates, replicate, current(choose(statistics, model.counts), len(model)), seed)

    choose(statistics)  # a bad request is one error, not one for each data set
    results: dict[Hashable, Check | InputError] = {}
    for index, key in enumerate(track(posterior.order, "Checks")):
        try:
            member = posterior[key]
            chosen = choose(statistics, member.model.counts)
        except InputError as error:
            results[key] = error
        else:
            chosen = current(chosen, len(member.model))
            # Thousands of data sets' values would fill the memory; the seed gives them back on request.
            results[key] = Check(member, replicates, replicate, chosen, seed + index, keep_values=False)
    return BatchResults(posterior, results)


def _compared(
    y: Array,
    x: Array | None,
    filled: Array,
    model: Model,
    common: Array,
    statistics: tuple[Statistic, ...],
    size: int | None,
) -> tuple[Array, Array]:
    """The blocks' `count_exceedances`, and the statistics with shape (blocks, replicates, 2, statistics)."""
    used = model.informative & (model.weights > 0)

    def both(y: Array, x: Array | None) -> Array:
        pairs = zip((model.y, y), (None, None) if x is None else x, strict=True)
        return jnp.stack([Outcomes(model, used, common, *pair).evaluate(statistics, size) for pair in pairs])

    values = jax.vmap(both)(*jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), (y, x)))
    values = jax.lax.optimization_barrier(values).reshape(*y.shape[:2], 2, -1)
    return count_exceedances(values[:, :, 0], values[:, :, 1], filled, model.counts), values
