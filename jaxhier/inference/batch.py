"""Many data sets in one call: those whose densities have one shape go through the grid engine together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.inference.devices import precise
from jaxhier.inference.exact import GridPosterior
from jaxhier.inference.grid import Grid, Problem, solve, unconverged
from jaxhier.inference.keyed import Keyed
from jaxhier.inference.posterior import Posterior, quantity_names
from jaxhier.inference.summaries import (
    LEVELS,
    WORST_QUANTILE_ERROR,
    Summary,
    check_levels,
    column_names,
    summarise,
)
from jaxhier.models.contract import Model
from jaxhier.numerics.loops import breadth
from jaxhier.progress import track

_SETS_AT_ONCE = 512  # so that the arrays of a CPU's batch stay in its cache


class Batch(Keyed[Posterior]):
    """The posterior of each data set that has one. Those on a grid are kept as their row of it."""

    def __init__(self, models: Mapping[Hashable, Model | InputError]) -> None:
        self.models = {key: model for key, model in models.items() if not isinstance(model, InputError)}
        super().__init__(list(models), {key: error for key, error in models.items() if key not in self.models})
        self.grids: list[tuple[Grid, list[Hashable]]] = []
        self._summaries: tuple[tuple[float, ...], dict[Hashable, Summary]] = (), {}

    def add(self, key: Hashable, posterior: Posterior) -> None:
        self._found[key] = posterior

    def add_grid(self, grid: Grid, keys: list[Hashable]) -> None:
        self.grids.append((grid, keys))
        self._found.update({key: (grid, row) for row, key in enumerate(keys)})

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} posteriors and {len(self.errors)} errors>"

    def __getitem__(self, key: Hashable) -> Posterior:
        place: Any = super().__getitem__(key)
        if isinstance(place, Posterior):
            return place
        grid, row = place
        posterior = GridPosterior(self.models[key], grid.take(slice(row, row + 1)))
        levels, summaries = self._summaries
        if key in summaries:
            posterior.adopt(levels, summaries[key])
        return posterior

    @precise
    def tables(self, quantiles: Sequence[float] = LEVELS) -> dict[Hashable, np.ndarray]:
        """Each data set's `Posterior.table`. One whose quantiles do not converge moves to `errors`."""
        levels = check_levels(quantiles)
        if self._summaries[0] != tuple(levels):
            summaries = {
                key: Summary(place.table(quantiles))
                for key, place in self._found.items()
                if isinstance(place, Posterior)
            }
            for grid, keys in track(self.grids, "Summaries"):
                for key, summary in zip(keys, summarise(grid, [self.models[key] for key in keys], levels), strict=True):
                    summaries[key] = summary
                    if not summary.error <= WORST_QUANTILE_ERROR:
                        self.errors[key] = unconverged(grid, summary.error)
                        self._found.pop(key, None)
            self._summaries = tuple(levels), summaries
        return {key: self._summaries[1][key].values for key in self}

    def summary(self, quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """One tidy table. A data set without a posterior has one row, which holds its `error`."""
        tables, columns = self.tables(quantiles), column_names(check_levels(quantiles))
        blank = np.full((1, len(columns)), np.nan)
        blocks = [tables.get(key, blank) for key in self.order]
        sizes = [len(block) for block in blocks]
        names = [name for key in self.order for name in (quantity_names(self.models[key]) if key in tables else [None])]
        frame = pd.DataFrame(np.concatenate(blocks), columns=columns, copy=False)
        frame.insert(0, "quantity", names)
        return self._tidy(frame, sizes)

    @precise
    def to_dict(self, quantiles: Sequence[float] = LEVELS) -> dict[str, Any]:
        """The document that `jaxhier fit --by --json` prints."""
        self.tables(quantiles)
        return self.documents(lambda posterior: posterior.to_dict(quantiles))


def collect(models: Iterable[Model | InputError] | Mapping[Any, Model | InputError]) -> Batch:
    """An empty batch of these models. A sequence is keyed by position."""
    if not isinstance(models, Iterable):
        raise InputError(f"fit_many takes a list or a dict of models, not a {type(models).__name__}.")
    if isinstance(models, Sequence | Mapping):
        limits.require("data sets", len(models))
    keyed: dict[Any, Any] = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
    limits.require("data sets", len(keyed), least=1)
    for key, model in keyed.items():
        if not isinstance(model, Model | InputError):
            raise InputError(f"Data set {key!r} is a {type(model).__name__}, not a model.")
    return Batch(keyed)


@precise
def fit_grids(batch: Batch, keys: Sequence[Hashable]) -> None:
    """Give each of these data sets its grid, or its error."""
    buckets: dict[tuple, list[list[Any]]] = defaultdict(list)  # the leaves of problems that stack
    most = _SETS_AT_ONCE * breadth(16)  # a GPU takes more, as far as the host's memory allows

    def flush(kind: tuple) -> None:
        problem = kind[0].unflatten(map(np.array, zip(*buckets.pop(kind), strict=True)))
        for outcome in solve(batch.models[keys[problem.index[0]]].hyper, problem):
            if isinstance(outcome, Grid):
                batch.add_grid(outcome, [keys[index] for index in outcome.problem.index.tolist()])
            else:
                batch.errors[keys[outcome[0]]] = outcome[1]

    for index in track(range(len(keys)), "Grids"):
        model = batch.models[keys[index]]
        try:
            leaves, structure = jax.tree.flatten(Problem.of(model, index))
        except InputError as error:
            batch.errors[keys[index]] = error
            continue
        kind = structure, *[getattr(leaf, "shape", ()) for leaf in leaves], *model.hyper
        (bucket := buckets[kind]).append(leaves)
        if len(bucket) >= most or len(bucket) * len(model) >= 2**22:
            flush(kind)
    for kind in list(buckets):
        flush(kind)
