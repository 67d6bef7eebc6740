"""Finding the rows that total or pool others. Fitted as groups, they would count their data twice.

A row is suspect if its label says so, or if it equals a run of its neighbours more closely than chance explains.
Small counts often add up by chance, so each match is weighed by how many as close the table would hold anyway.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxhier.data.headers import TRIALS
from jaxhier.data.summary_labels import Claim

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

_FALSE_ALARMS = 2e-3  # roughly how often a table of real groups is refused
_HINT_ODDS = 2  # how much a label's hint counts for
_NEAR = 0.15  # standard errors, by which rounding may move a pooled estimate
_MOST_GATHERED = 100  # totals at one end of a table
_SIZES = "n", "n_t", "exposure"


class _Runs(NamedTuple):
    """Each `row` is to be compared with the rows from `start` to before `stop`, less itself."""

    row: Indices
    start: Indices
    stop: Indices

    def where(self, chosen: Flags) -> "_Runs":
        return _Runs(*(part[chosen] for part in self))

    @property
    def around(self) -> Flags:
        return (self.start <= self.row) & (self.row < self.stop)

    @property
    def length(self) -> Indices:
        return self.stop - self.start - self.around

    def total(self, values: Floats) -> Floats:
        if not len(self.row):
            return np.zeros(0)
        running = np.append(0, values.cumsum())
        return running[self.stop] - running[self.start] - self.around * values[self.row]


@np.errstate(all="ignore")  # the values are not yet known to be valid
def summary_rows(columns: Mapping[str, Floats], claims: NDArray[np.int8], sizes: Indices) -> dict[int, str]:
    """The suspect rows, each with its reason. The rows are in data sets of these `sizes`, one after another.

    `columns` are a model's, under our names, with NaN for a missing value. Estimates are `y` and `se`.
    """
    rows, last = np.arange(len(claims)), np.repeat(sizes.cumsum(), sizes)
    whole = _Runs(rows, last - np.repeat(sizes, sizes), last)
    incomplete = ~np.all([np.isfinite(values) for values in columns.values()], axis=0)
    columns = {name: np.where(np.isfinite(values), values, 0.0) for name, values in columns.items()}
    test = _Pooling(columns) if "se" in columns else _Totals(columns)

    labelled = (claims == Claim.PLAIN) | ((claims == Claim.LIKELY) & incomplete)
    if (claims > Claim.HINT).any():
        runs = _sections(whole, claims > Claim.HINT)
        labelled[runs.row[(runs.length > 0) & test.plausible(runs, claims[runs.row] >= Claim.LIKELY)]] = True
    reasons = dict.fromkeys(np.flatnonzero(labelled).tolist(), "its label marks this row as a summary of others")

    # How many matches as close as each one the table would hold by chance.
    candidates = [runs.where(runs.length > 1) for runs in _candidates(test.size, whole)]
    matches = list(map(test.matching, candidates))
    trials = np.repeat([2 * len(runs.row) for runs in candidates], [len(runs.row) for runs in matches])
    runs = _Runs(*map(np.concatenate, zip(*matches, strict=True)))
    chance = test.chance(runs)
    # A run from a row to the edge of its data set is the only one of its kind, and the longer the likelier a summary.
    anchored = (runs.start == whole.start[runs.row]) | (runs.stop == whole.stop[runs.row])
    anchored &= (runs.start - 1 <= runs.row) & (runs.row <= runs.stop)
    expected = chance * np.where(anchored, len(sizes) / (runs.length - 1), trials * runs.length)
    hinted = chance * np.count_nonzero(claims) / _HINT_ODDS / np.where(anchored, runs.length - 1, 1)
    expected = np.where(claims[runs.row] > Claim.NONE, np.minimum(expected, hinted), expected)
    # Subtotals come several together. Pooled estimates match only roughly, so each must convince alone.
    together = isinstance(test, _Totals)
    for index in _beyond_chance(runs.row, expected) if together else np.flatnonzero(expected < _FALSE_ALARMS):
        row, start, stop = (int(part[index]) for part in runs)
        others = "those below it" if start >= row else "those above it" if stop <= row + 1 else "the others"
        reasons[row] = f"this row {test.verb} {others} ({runs.length[index]:,} rows)"
    return reasons


def _candidates(size: Floats, whole: _Runs) -> Iterator[_Runs]:
    """For each row that is large enough, the runs whose sizes may add up to its.

    They lie just above it, just below it or around it; or at one end, where totals are gathered at the other.
    """
    running = np.append(0, size.cumsum())
    row, first, last = whole

    def nearest(target: Floats) -> Indices:
        after = np.searchsorted(running, target).clip(1, len(size))
        return after - (target - running[after - 1] < running[after] - target)

    pairs = 0.9 * np.pad(size[1:] + size[:-1], 2, constant_values=np.inf)
    above = whole.where((size > 0) & (size >= pairs[: len(size)]) & (row - first >= 2))
    yield _Runs(above.row, nearest(running[above.row] - size[above.row]).clip(above.start, above.row), above.row)
    below = whole.where((size > 0) & (size >= pairs[3:]) & (last - row > 2))
    start = below.row + 1
    yield _Runs(below.row, start, nearest(running[start] + size[below.row]).clip(start, below.stop))
    yield whole.where((size > 0.4 * (running[last] - running[first])) | (row == first) | (row == last - 1))
    far = whole.where((row > first + 2) & (row >= last - _MOST_GATHERED))
    far = far.where(size[far.row] >= pairs[far.start + 2])
    stop = nearest(running[far.start] + size[far.row]).clip(far.start)
    yield far._replace(stop=stop).where(stop < far.row)
    far = whole.where((row < last - 3) & (row < first + _MOST_GATHERED))
    far = far.where(size[far.row] >= pairs[far.stop])
    start = nearest(running[far.stop] - size[far.row]).clip(0, far.stop)
    yield far._replace(start=start).where(start > far.row + 1)


def _sections(whole: _Runs, named: Flags) -> _Runs:
    """For each named row, the rows up to the named one before it, down to the one after it, and all the others."""
    row, first, last = whole.where(named)
    start, stop = np.maximum(np.append(0, row[:-1] + 1), first), np.minimum(np.append(row[1:], len(named)), last)
    return _Runs(np.tile(row, 3), np.concatenate([start, row + 1, first]), np.concatenate([row, stop, last]))


def _beyond_chance(rows: Indices, expected: Floats) -> Indices:
    """The best matches, one for a row, as far as so many so close would be a surprise in a Poisson count."""
    order = np.argsort(expected, kind="stable")
    order = order[np.sort(np.unique(rows[order], return_index=True)[1])]
    distinct = np.unique(expected[order][expected[order] < 0.25])  # copies of the same rows are no more evidence
    count = np.arange(1, len(distinct) + 1)
    surprising = count * np.log(distinct) - np.log(count).cumsum() < math.log(_FALSE_ALARMS)
    return order[expected[order] <= distinct[surprising].max(initial=-1)]


def _last_digit(values: Floats) -> Floats:
    """The unit of each value's last decimal place: 1 for a whole number."""
    unit = np.full(len(values), 1e-9)
    for scale in 10.0 ** np.arange(8, -1, -1):
        unit[np.abs(values * scale - np.rint(values * scale)) < 1e-6] = 1 / scale
    return unit


class _Totals:
    """Counts, which a summary adds up. Means and correlations have only their sample sizes."""

    verb = "totals"

    def __init__(self, columns: Mapping[str, Floats]) -> None:
        self.columns = columns
        self.name = next((name for name in _SIZES if name in columns), list(columns)[-1])  # of the column of sizes
        self.size = np.maximum(columns[self.name], 0)
        self.others = [name for name in (*TRIALS, "n_c") if name in columns and name != self.name]

    def matching(self, runs: _Runs) -> _Runs:
        size = self.size[runs.row]
        rounded = self.name == "exposure" or (self.size % 1).any()
        runs = runs.where((np.abs(runs.total(self.size) - size) <= (2e-3 if rounded else 0) * size) & (size > 0))
        for name in self.others:
            runs = runs.where(np.isclose(runs.total(self.columns[name]), self.columns[name][runs.row], 1e-9))
        return runs

    def chance(self, runs: _Runs) -> Floats:
        """That a row's size falls as near to a given total, and that its events then do too."""
        size = self.size[runs.row]
        ends = self.size[[runs.row, runs.start, runs.stop - 1]]
        # Round sizes add up more easily.
        step = np.where((ends % 1).any(axis=0), _last_digit(size), np.gcd.reduce(ends.astype(np.int64)))
        gap = np.abs(runs.total(self.size) - size)
        chance = (step + np.where(gap <= step * runs.length / 2, 2, 40) * gap) / size  # rounding explains only so much
        for name in self.columns.keys() & TRIALS.keys() - {self.name}:
            variance = events = self.columns[name][runs.row]
            if TRIALS[name] in self.columns:
                variance = events * (1 - events / self.columns[TRIALS[name]][runs.row])
            chance /= np.sqrt(np.fmax(4 * np.pi * variance, 1))
        return chance

    def plausible(self, runs: _Runs, likely: Flags) -> Flags:
        """Whether the row is its run's total or its average. One that is `likely` need only look like a total."""
        values = np.array([column[runs.row] for column in self.columns.values()])
        totals = np.array([runs.total(column) for column in self.columns.values()])
        sums, size, length = _equal(totals, values), self.size[runs.row], runs.length
        exact = (sums | (values == totals))[np.isin(list(self.columns), [self.name, *self.others])].all(axis=0)
        average = (np.abs(totals / length - values) <= np.minimum(0.5, np.abs(values) / 20)).all(axis=0)
        varied = runs.total(self.size**2) > (length + 1e-3) * (runs.total(self.size) / length) ** 2
        large = (size >= 0.9 * runs.total(self.size)) & (len(self.columns) > 1)  # as when some rows were left out
        loose = likely & (length > 1) & (large | sums.any(axis=0))
        return (size > 1) & (exact & (likely | (length > 1)) | average & varied & (length > 2) | loose)


class _Pooling:
    """Estimates, of which a summary is the weighted mean under a common effect or under random effects."""

    verb = "is the pooled estimate of"

    def __init__(self, columns: Mapping[str, Floats]) -> None:
        self.y, self.se = columns["y"], columns["se"]
        self.centred = self.y - self.y[0]
        self.size = np.where(self.se > 0, self.se**-2, 0)

    def _common(self, runs: _Runs) -> tuple[Floats, Floats]:
        precision = runs.total(self.size)
        return runs.total(self.size * self.centred) / precision, precision**-0.5

    def _random(self, runs: _Runs, steps: int = 0) -> tuple[Floats, Floats]:
        """DerSimonian and Laird's estimate or, after some steps from it, the REML one."""
        mean, se = self._common(runs)
        excess = runs.total(self.size * self.centred**2) - (mean / se) ** 2 - (runs.length - 1)
        between = np.fmax(excess / (se**-2 - runs.total(self.size**2) * se**2), 0)
        lengths = runs.stop - runs.start
        owner = np.repeat(np.arange(len(lengths)), lengths)
        rows = np.arange(len(owner)) + np.repeat(runs.stop - lengths.cumsum(), lengths)
        y, within = self.centred[rows], 1 / self.size[rows]
        total = partial(np.bincount, owner, minlength=len(lengths))
        for _ in range(steps + 1):
            weight = (rows != runs.row[owner]) / (within + between[owner])
            precision = total(weight)
            mean = total(weight * y) / precision
            beyond = np.where(weight > 0, (y - mean[owner]) ** 2 - within, 0)
            between = np.fmax(total(weight**2 * beyond) / total(weight**2) + 1 / precision, 0)
        return mean, precision**-0.5

    def _gap(self, runs: _Runs, mean: Floats, se: Floats) -> Floats:
        """How far the row's estimate or its standard error is from these, in its standard errors."""
        return np.abs([self.centred[runs.row] - mean, self.se[runs.row] - se]).max(axis=0) / self.se[runs.row]

    def matching(self, runs: _Runs) -> _Runs:
        runs = runs.where((self._gap(runs, *self._common(runs)) < _NEAR) | runs.around)
        return runs.where(np.fmin(self._gap(runs, *self._common(runs)), self._gap(runs, *self._random(runs))) < 0.6)

    def chance(self, runs: _Runs) -> Floats:
        """That a study's estimate and standard error fall as near to the pooled ones; infinite if they are not near."""
        unit = np.minimum(_last_digit(self.y[runs.row]), _last_digit(self.se[runs.row])) / self.se[runs.row]
        pooled = self._common(runs), self._random(runs), self._random(runs, steps=25)
        gap = np.fmin.reduce([self._gap(runs, *each) for each in pooled])
        # A study is seldom many times as precise as the average of its neighbours.
        times = self.size[runs.row] * runs.length / runs.total(self.size)
        closeness = unit + 10 * np.maximum(gap - unit / 2, 0)  # a summary is seldom further off than its rounding
        return np.where(gap < _NEAR, 2 * closeness**2 * runs.length / times**2, np.inf)

    def plausible(self, runs: _Runs, likely: Flags) -> Flags:
        """Whether the row lies where some weighted mean would, and is as precise; or is a plain sum or mean."""
        y, se, count = self.centred[runs.row], self.se[runs.row], runs.length
        common, plain = self._common(runs)[0], runs.total(self.centred) / count
        spread = np.maximum(runs.total(self.se**2), runs.total(self.centred**2) - count * plain**2) / count
        near = (np.minimum(common, plain) - se / 2 <= y) & (y <= np.maximum(common, plain) + se / 2)
        plainly = _equal(runs.total(self.y), self.y[runs.row]) | (np.abs(y - plain) < se / 30)
        repeated = likely & _equal(runs.total(self.se), se) & plainly
        return np.where(count > 1, near & (se**2 <= np.where(likely, 4, 2) * spread / count) | plainly, repeated)


def _equal(total: Floats, value: Floats) -> Flags:
    return np.isclose(total, value, 1e-6, 0) & (value != 0)
