"""Effect sizes and their sampling variances from raw study tables, as metafor's `escalc` defines them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxhier.errors import InputError, RowError, require_known, require_rows

if TYPE_CHECKING:
    from jaxhier.data.tables import Table

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Estimate = tuple[Floats, Floats, Flags]


@dataclass(frozen=True, eq=False)
class Effects:
    """Each study's estimate, its variance and whether it had a zero-cell correction; shapes (studies,)."""

    measure: str
    y: Floats
    variance: Floats
    corrected: Flags


@dataclass(frozen=True)
class Measure:
    """An effect measure. `natural` names its own scale and gives the increasing map back to it.

    `tau_scale` is that of a weakly informative half-normal prior on τ, for a measure that has no units.
    """

    columns: tuple[str, ...]
    title: str
    estimate: Callable[..., Estimate]
    natural: tuple[str, Callable[[Any], Any]] | None = None
    tau_scale: float | None = None


def measure_key(measure: str) -> str:
    """The key in `MEASURES` of a measure as the user wrote it."""
    require_known("measure", key := str(measure).strip().upper(), MEASURES)
    return key


def effect_sizes(table: "Table", measure: str) -> Effects:
    """The effect of treatment against control, or the correlation, in each row of `table`."""
    key = measure_key(measure)
    columns = [table.numbers(name) for name in MEASURES[key].columns]
    with table.locating():
        return Effects(key, *MEASURES[key].estimate(*columns))


def group_means(values: ArrayLike, groups: ArrayLike, sigma: ArrayLike) -> tuple[list[str], Floats, Floats]:
    """Labels, means and standard errors of groups of observations with known sd, in order of appearance.

    With one `sigma` the standard error is σ/√n_j. With one for each observation, the mean is weighted by
    1/σ_ij², and its variance is 1/Σ_i σ_ij⁻².
    """
    import pandas as pd  # `MEASURES` is read by the command line before it needs pandas

    from jaxhier.data.arrays import floats

    y, sd, names = floats("y", values), floats("sigma", sigma), np.asarray(groups, object)
    if y.ndim != 1 or not y.size or names.shape != y.shape or sd.shape not in ((), y.shape):
        raise InputError(
            "values and groups need one entry for each observation, and so does sigma unless it is a single "
            f"number; their shapes are {y.shape}, {names.shape} and {sd.shape}"
        )
    if sd.ndim == 0 and not 0 < sd < np.inf:
        raise InputError(f"sigma must be positive and finite, not {sd:g}")
    sd = np.broadcast_to(sd, y.shape)
    _require(np.isfinite(y), "y", y, "a finite number")
    _require(np.isfinite(sd) & (sd > 0), "sigma", sd, "positive and finite")
    codes, labels = pd.factorize(names)
    if codes.min() < 0:
        raise RowError(int(codes.argmin()), "group", "the value is missing")

    unit = sd.min()  # keeps the weights in range whatever the units
    weights = (unit / sd) ** 2
    totals = np.bincount(codes, weights)
    return [str(label) for label in labels], np.bincount(codes, weights * y) / totals, unit / np.sqrt(totals)


def _require(valid: Flags, column: str, values: Floats, requirement: str) -> None:
    require_rows(valid, column, values, f"must be {requirement}, but is {{}}")


def _require_count(column: str, values: Floats, least: int) -> None:
    _require((values >= least) & (values % 1 == 0), column, values, f"a whole number of at least {least}")


def _from_counts(arm: Callable[[Floats, Floats], tuple[Floats, Floats]]) -> Callable[..., Estimate]:
    """The difference between two arms in a quantity that `arm(events, n)` estimates, with its variance."""

    def estimate(events_t: Floats, n_t: Floats, events_c: Floats, n_c: Floats) -> Estimate:
        for side, events, n in (("t", events_t, n_t), ("c", events_c, n_c)):
            _require_count(f"events_{side}", events, 0)
            _require_count(f"n_{side}", n, 1)
            _require(events <= n, f"events_{side}", events, "no more than the size of its arm")
        corrected = (events_t == 0) | (events_t == n_t) | (events_c == 0) | (events_c == n_c)
        half = corrected / 2
        y_t, variance_t = arm(events_t + half, n_t + 2 * half)
        y_c, variance_c = arm(events_c + half, n_c + 2 * half)
        return y_t - y_c, variance_t + variance_c, corrected

    return estimate


def _log_odds(events: Floats, n: Floats) -> tuple[Floats, Floats]:
    return np.log(events / (n - events)), 1 / events + 1 / (n - events)


def _log_risk(events: Floats, n: Floats) -> tuple[Floats, Floats]:
    return np.log(events / n), (n - events) / (events * n)


def _risk(events: Floats, n: Floats) -> tuple[Floats, Floats]:
    return events / n, events * (n - events) / n**3


def _require_spreads(sd_t: Floats, n_t: Floats, sd_c: Floats, n_c: Floats) -> None:
    for side, sd, n in (("t", sd_t, n_t), ("c", sd_c, n_c)):
        _require(sd > 0, f"sd_{side}", sd, "positive")
        _require_count(f"n_{side}", n, 2)


def _uncorrected(y: Floats, variance: Floats) -> Estimate:
    return y, variance, np.zeros(y.shape, bool)


def _mean_difference(mean_t: Floats, sd_t: Floats, n_t: Floats, mean_c: Floats, sd_c: Floats, n_c: Floats) -> Estimate:
    _require_spreads(sd_t, n_t, sd_c, n_c)
    return _uncorrected(mean_t - mean_c, sd_t**2 / n_t + sd_c**2 / n_c)


def _hedges_g(mean_t: Floats, sd_t: Floats, n_t: Floats, mean_c: Floats, sd_c: Floats, n_c: Floats) -> Estimate:
    from scipy.special import poch

    _require_spreads(sd_t, n_t, sd_c, n_c)
    df = n_t + n_c - 2
    pooled_sd = np.sqrt(((n_t - 1) * sd_t**2 + (n_c - 1) * sd_c**2) / df)
    unbiasing = poch((df - 1) / 2, 0.5) / np.sqrt(df / 2)  # Γ(df/2) / (√(df/2) Γ((df−1)/2))
    g = unbiasing * (mean_t - mean_c) / pooled_sd
    return _uncorrected(g, 1 / n_t + 1 / n_c + g**2 / (2 * (n_t + n_c)))


def _log_ratio_of_means(
    mean_t: Floats, sd_t: Floats, n_t: Floats, mean_c: Floats, sd_c: Floats, n_c: Floats
) -> Estimate:
    _require_spreads(sd_t, n_t, sd_c, n_c)
    _require(mean_t > 0, "mean_t", mean_t, "positive for a ratio of means")
    _require(mean_c > 0, "mean_c", mean_c, "positive for a ratio of means")
    return _uncorrected(np.log(mean_t / mean_c), (sd_t / mean_t) ** 2 / n_t + (sd_c / mean_c) ** 2 / n_c)


def _fisher_z(r: Floats, n: Floats) -> Estimate:
    _require(np.abs(r) < 1, "r", r, "strictly between -1 and 1")
    _require_count("n", n, 4)
    return _uncorrected(np.arctanh(r), 1 / (n - 3))


_COUNTS = ("events_t", "n_t", "events_c", "n_c")
_MEANS = ("mean_t", "sd_t", "n_t", "mean_c", "sd_c", "n_c")

MEASURES: dict[str, Measure] = {
    "OR": Measure(_COUNTS, "log odds ratio", _from_counts(_log_odds), ("odds ratio", np.exp), 0.5),
    "RR": Measure(_COUNTS, "log risk ratio", _from_counts(_log_risk), ("risk ratio", np.exp), 0.5),
    "RD": Measure(_COUNTS, "risk difference", _from_counts(_risk)),
    "MD": Measure(_MEANS, "mean difference", _mean_difference),
    "SMD": Measure(_MEANS, "standardised mean difference", _hedges_g, tau_scale=0.5),
    "ROM": Measure(_MEANS, "log ratio of means", _log_ratio_of_means, ("ratio of means", np.exp), 0.5),
    "ZCOR": Measure(("r", "n"), "Fisher's z", _fisher_z, ("correlation", np.tanh), 0.2),
}
