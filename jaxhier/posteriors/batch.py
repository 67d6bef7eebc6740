"""Many data sets in one call: those of one kind and of like size go through `solve` together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array, select
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.keyed import Keyed
from jaxhier.posteriors.posterior import Posterior, quantity_names
from jaxhier.runtime import answers
from jaxhier.runtime.devices import precise
from jaxhier.runtime.grids import FEW_SETS, Grids, failure, solve_all, unconverged
from jaxhier.runtime.padding import on_host, packed, packed_size, packed_stack
from jaxhier.summaries.marginals import WORST_ERROR
from jaxhier.summaries.summary import LEVELS, check_levels, column_names

_GROUPS_AT_ONCE = 2**22  # with their padding, in one stack
_SMALL = 48  # groups; data sets up to this size share one shape, which saves more compiling than it costs


class _Members(Mapping[Hashable, Model]):
    """The data sets of a stacked model by position, each made only when it is asked for."""

    def __init__(self, stacked: Model) -> None:
        self.stacked = stacked

    def __len__(self) -> int:
        return len(self.stacked.y)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, key: Any) -> Model:
        if key not in range(len(self)):
            raise KeyError(key)
        return select(self.stacked, key)


class Tables(NamedTuple):
    """Every data set's summary, end to end in the batch's order. One without a summary has a row of NaN."""

    values: np.ndarray
    offsets: np.ndarray  # where each begins, and where the last one ends
    errors: np.ndarray  # of each one's quantiles

    def of(self, position: int) -> np.ndarray:
        return self.values[self.offsets[position] : self.offsets[position + 1]]


class Batch(Keyed[Posterior]):
    """The posterior of each data set that has one. Those on a grid are kept as their row of a stack."""

    def __init__(self, models: Model | Iterable[Model | InputError] | Mapping[Any, Model | InputError]) -> None:
        self.models: Mapping[Hashable, Model]
        if isinstance(models, Model):
            self.models = _Members(_checked(models))
            super().__init__(list(self.models), {})
        else:
            keyed = _keyed(models)
            self.models = {key: model for key, model in keyed.items() if isinstance(model, Model)}
            super().__init__(list(keyed), {key: error for key, error in keyed.items() if key not in self.models})
        self.grids: list[Grids] = []  # whose `positions` are in `order`
        self._places = np.full((len(self.order), 2), -1)  # of each data set: which of the grids, and its row there
        self._indices: dict[int, np.ndarray] = {}  # of its groups among the distinct ones, if any are alike
        self._alone: dict[int, Posterior] = {}  # by position, those that another method gave
        self._latest: tuple[tuple[float, ...], Tables] | None = None

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} posteriors and {len(self.errors)} errors>"

    def kinds(self) -> list[Model]:
        """One model of each class."""
        models = [self.models[0]] if isinstance(self.models, _Members) else self.models.values()
        return list({type(model): model for model in models}.values())

    def pending(self) -> list[int]:
        """The positions of the data sets that have neither a posterior nor an error yet."""
        unplaced = np.flatnonzero(self._places[:, 0] < 0).tolist()
        return [position for position in unplaced if self.order[position] not in self.errors]

    def add(self, position: int, posterior: Posterior) -> None:
        self._alone[position], self._found[self.order[position]] = posterior, position

    def __getitem__(self, key: Hashable) -> Posterior:
        position: Any = super().__getitem__(key)
        if position in self._alone:
            return self._alone[position]
        part, row = self._places[position]
        grids = self.grids[part].take(slice(row, row + 1))
        posterior = GridPosterior(self.models[key], grids, self._indices.get(position, slice(None)))
        if self._latest is not None:
            levels, tables = self._latest
            posterior.adopt(levels, tables.of(position), tables.errors[position])
        return posterior

    @precise
    def solve(self) -> None:
        """Give each data set that can have a grid its grid, or its error."""
        for positions, models in self._stacks():
            for grids in solve_all(positions, models):
                for row in np.flatnonzero(grids.solutions.status).tolist():
                    key = self.order[grids.positions[row]]
                    self.errors[key] = failure(grids, row, self.models[key])
                if len((grids := grids.take(grids.solutions.status == 0)).positions):
                    self._places[grids.positions, 0] = len(self.grids)
                    self._places[grids.positions, 1] = np.arange(len(grids.positions))
                    self.grids.append(grids)
        solved = np.flatnonzero(self._places[:, 0] >= 0).tolist()
        self._found.update(zip(map(self.order.__getitem__, solved), solved, strict=True))

    def _stacks(self) -> Iterator[tuple[np.ndarray, Model]]:
        if isinstance(self.models, _Members):
            stacked = self.models.stacked
            size = packed_size(stacked, stacked.y.shape[1], tight=len(stacked.y) > FEW_SETS)
            for run in _runs(len(stacked.y), size) if stacked.gridded else ():
                yield np.arange(len(stacked.y))[run], packed_stack(select(stacked, run), size)
            return
        alike: dict[tuple, list[tuple[int, Model]]] = defaultdict(list)
        for position, key in enumerate(self.order):
            if (model := self.models.get(key)) is not None and model.gridded:
                model, index = model.distinct()
                if not isinstance(index, slice):
                    self._indices[position] = index
                alike[jax.tree.structure(model), packed_size(model, max(len(model), _SMALL))].append((position, model))
        for members in alike.values():
            positions, models = zip(*members, strict=True)
            size = packed_size(models[0], max(map(len, models)), tight=len(models) > FEW_SETS)
            for run in _runs(len(models), size):
                yield np.array(positions[run]), packed(models[run], size)

    @precise
    def summaries(self, quantiles: Sequence[float] = LEVELS, groups: bool = True) -> Tables:
        """With or without the groups' rows. A data set whose quantiles do not converge moves to `errors`."""
        levels = check_levels(quantiles)
        if groups and self._latest is not None and self._latest[0] == tuple(levels):
            return self._latest[1]
        sizes, errors = np.ones(len(self.order), int), np.zeros(len(self.order))
        parts: list[tuple[np.ndarray, Array]] = []  # positions, and a padded table for each
        for position, posterior in self._alone.items():
            table = posterior.table(quantiles)[: None if groups else len(posterior.model.hyper) + 1]
            sizes[position] = len(table)
            parts.append((np.array([position]), table[None]))
        for grids in self.grids:
            values, errors[grids.positions] = answers.tables(grids, levels, groups)
            good = (errors[grids.positions] <= WORST_ERROR) & (self._places[grids.positions, 0] >= 0)
            for position in grids.positions[~good].tolist():
                self.errors.setdefault(self.order[position], unconverged(grids.solutions, errors[position]))
                self._found.pop(self.order[position], None)
                self._places[position] = -1
            top, counts = len(grids.models.hyper) + 1, grids.models.weights.sum(axis=1).astype(int)
            sizes[grids.positions[good]] = top + groups * counts[good]
            if groups and self._indices:
                values = self._with_every_group(values, grids.positions, top, int(counts.max()))
            parts.append((grids.positions, values) if good.all() else (grids.positions[good], values[good]))
        tables = _end_to_end(parts, sizes, errors, 2 + len(levels))
        if groups:
            self._latest = tuple(levels), tables
        return tables

    def _with_every_group(self, tables: Array, positions: np.ndarray, top: int, most: int) -> Array:
        """Padded tables of distinct groups, below `top` other rows, as tables of all the groups."""
        rows = np.tile(np.minimum(np.arange(top + most), tables.shape[1] - 1), (len(tables), 1))
        for own, position in zip(rows, positions.tolist(), strict=True):
            if (index := self._indices.get(position)) is not None:
                own[top : top + len(index)] = top + index
        return np.take_along_axis(tables, rows[..., None], axis=1)

    def tables(self, quantiles: Sequence[float] = LEVELS) -> dict[Hashable, np.ndarray]:
        """Each data set's `Posterior.table`."""
        tables = self.summaries(quantiles)
        return {key: tables.of(position) for position, key in enumerate(self.order) if key in self}

    def summary(self, quantiles: Sequence[float] = LEVELS, groups: bool = True) -> pd.DataFrame:
        """One tidy table. A data set without a posterior has one row, which holds its `error`."""
        tables = self.summaries(quantiles, groups)
        frame = pd.DataFrame(tables.values, columns=column_names(check_levels(quantiles)), copy=True)
        frame.insert(0, "quantity", self._quantities(tables.offsets))
        return self._tidy(frame, np.diff(tables.offsets))

    def _quantities(self, offsets: np.ndarray) -> Any:
        """The name of each row. Data sets without labels share theirs, so there is little text to make."""
        names: list[str | None] = [None]
        starts, known = np.zeros(len(self.order), int), {}
        if isinstance(self.models, _Members):
            names += quantity_names(self.models[0])
            starts[:] = 1
            starts[np.array(list(self.errors), int)] = 0
        else:
            for position, key in enumerate(self.order):
                if key in self:
                    model = self.models[key]
                    kind = (type(model), model.coefficient_names, len(model)) if model.labels is None else position
                    if kind not in known:
                        known[kind] = len(names)
                        names += quantity_names(model)
                    starts[position] = known[kind]
        return pd.Series(names).array.take(np.repeat(starts - offsets[:-1], np.diff(offsets)) + np.arange(offsets[-1]))

    @precise
    def to_dict(self, quantiles: Sequence[float] = LEVELS) -> dict[str, Any]:
        """The document that `jaxhier fit --by --json` prints."""
        self.summaries(quantiles)
        return self.documents(lambda posterior: posterior.to_dict(quantiles))


def _end_to_end(parts: list[tuple[np.ndarray, Array]], sizes: np.ndarray, errors: np.ndarray, width: int) -> Tables:
    offsets = np.append(0, sizes.cumsum())
    whole = np.full((offsets[-1], width), np.nan)
    row = np.dtype((np.void, whole.strides[0]))
    for positions, values in parts:
        steps = np.arange(values.shape[1])
        real = steps < sizes[positions, None]
        # NumPy moves whole rows several times faster as single items.
        rows = np.ascontiguousarray(values).view(row)[..., 0]
        whole.view(row)[(offsets[positions, None] + steps)[real], 0] = rows[real]
    whole.flags.writeable = False
    return Tables(whole, offsets, errors)


def _runs(count: int, size: int) -> Iterator[slice]:
    step = max(_GROUPS_AT_ONCE // size, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _checked(stacked: Model) -> Model:
    if np.ndim(stacked.y) != 2:
        raise InputError("fit_many takes a list or a dict of models, or a stacked one. For one data set, use fit.")
    limits.require("data sets", len(stacked.y), least=1)
    return on_host(stacked)


def _keyed(models: Any) -> dict[Hashable, Model | InputError]:
    """A sequence is keyed by position."""
    if not isinstance(models, Iterable):
        raise InputError(f"fit_many takes a list or a dict of models, not a {type(models).__name__}.")
    if isinstance(models, Sequence | Mapping):
        limits.require("data sets", len(models))
    keyed: dict[Any, Any] = dict(models) if isinstance(models, Mapping) else dict(enumerate(models))
    limits.require("data sets", len(keyed), least=1)
    for key, model in keyed.items():
        if not isinstance(model, Model | InputError):
            raise InputError(f"Data set {key!r} is a {type(model).__name__}, not a model.")
    return keyed
