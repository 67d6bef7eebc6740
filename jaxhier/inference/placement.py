"""Where the grid's rows go: a scan of the whole spread axis, then a zoom on each peak that matters.

Arrays lead with an axis of data sets, then one of rows, then one of reported quantities.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxhier.inference.rows import Frame

BLOCK = 32  # rows in one call of the kernel
DEPTH = 26.0  # an integrand this far below its peak, in logs, counts as nothing
_OUTWARD = np.array([1.5, 3, 6, 12, 25, 50, 100, 200])
_BOTH_MOMENTS = np.array([1, 2])[:, None, None]
_LONGEST_STEP = 1.5  # a likelihood bends on a scale of 1 or more in the spread, however sharp its peak


class Profile(NamedTuple):
    """Rows, reduced to their mass and each reported quantity's moments."""

    log_mass: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @property
    def deviation(self) -> np.ndarray:
        """Each row's mean less that of the heaviest row."""
        return self.mean - self.mean[np.arange(len(self.mean)), self.log_mass.argmax(axis=1), None]

    def integrands(self, orders: np.ndarray) -> np.ndarray:
        """The logs of the mass, and of the mass times each quantity's deviation to the power `orders`.

        `orders` has a row for each data set, and may have more axes before that.
        """
        orders = orders[..., None, :]
        lift = np.zeros((*orders.shape[:-2], self.mean.shape[1], 1 + self.mean.shape[2]))
        np.multiply(orders / 2, np.log(self.variance + self.deviation**2), out=lift[..., 1:], where=orders > 0)
        return np.fmax(self.log_mass[..., None] + lift, -np.inf)


class Placement(NamedTuple):
    frame: Frame
    orders: np.ndarray  # those asked for, less the moments whose integrals do not converge
    normalisable: np.ndarray
    least_rows: np.ndarray  # how many rows it takes to step on every peak


def place(evaluate: Callable[[np.ndarray, np.ndarray], Profile], span: np.ndarray, orders: np.ndarray) -> Placement:
    """`evaluate(data_sets, coordinates)` gives rows; `span` is where each data set's posterior can bend."""
    low, high = span[:, :1], span[:, 1:]
    inner = -(-int(np.max(high - low) / _LONGEST_STEP + 2 * len(_OUTWARD) + 2) // BLOCK) * BLOCK - 2 * len(_OUTWARD)
    x = np.hstack([low - _OUTWARD[::-1], low + (high - low) * (np.arange(inner) / (inner - 1)), high + _OUTWARD])
    everyone = np.arange(len(x))
    profile = evaluate(everyone, x)

    has_mean, has_sd = _dies_out(profile.integrands(np.ones_like(orders) * _BOTH_MOMENTS))
    orders = np.minimum(orders, has_mean[:, 1:] * (1 + has_sd[:, 1:]))

    for _ in range(16):
        integrands = profile.integrands(orders)
        height = np.fmax.reduce(integrands - integrands.max(axis=1, keepdims=True), axis=-1, initial=-np.inf)
        peaks = _peaks(x, profile.log_mass, height)
        rough = np.flatnonzero(peaks.rough.any(axis=1) & has_mean[:, 0])
        if not len(rough):
            break
        at = np.where(peaks.rough, height[:, 1:-1], -np.inf)[rough].argmax(axis=1) + 1
        x, profile = _zoom(evaluate, x, profile, rough, at)

    main = np.clip(profile.log_mass.argmax(axis=1) - 1, 0, x.shape[1] - 3)
    matters = height > -DEPTH
    first = x[everyone, np.maximum(matters.argmax(axis=1) - 1, 0)]
    last = x[everyone, np.minimum(x.shape[1] - matters[:, ::-1].argmax(axis=1), x.shape[1] - 1)]
    columns = peaks.centre[everyone, main], 3 * peaks.sd[everyone, main], first, last
    frame = Frame.spanning(*(column[:, None] for column in columns))
    stretch = np.hypot(frame.width, peaks.centre - frame.centre) * (frame.high - frame.low)
    least_rows = np.where(peaks.matters, stretch / (3 * peaks.sd), 0).max(axis=1)
    return Placement(frame, orders, has_mean[:, 0], least_rows)


def _dies_out(integrands: np.ndarray) -> np.ndarray:
    """Whether each integrand is negligible, and still falling, at both ends of the scan."""
    ends, inside = integrands.take([0, -1], axis=-2), integrands.take([1, -2], axis=-2)
    top = integrands.max(axis=-2)
    depth = top[..., None, :] - ends  # at a vast one, rounding hides the fall
    fallen = (ends == -np.inf) | (depth > 1e9) | ((depth > DEPTH) & (ends < inside - 1))
    return fallen.all(axis=-2) & (top < np.inf) & np.isfinite(top[..., :1])


class _Peaks(NamedTuple):
    """The parabola through each interior row and its two neighbours."""

    centre: np.ndarray
    sd: np.ndarray
    matters: np.ndarray  # it is a peak that may hold something
    rough: np.ndarray  # and its neighbours are too far away to give its shape


def _peaks(x: np.ndarray, log_mass: np.ndarray, height: np.ndarray) -> _Peaks:
    log_mass = np.maximum(log_mass, -1e250)
    gaps, rises = x[:, 1:] - x[:, :-1], log_mass[:, 1:] - log_mass[:, :-1]
    slopes, across = rises / gaps, gaps[:, :-1] + gaps[:, 1:]
    bend = 2 * (slopes[:, :-1] - slopes[:, 1:]) / across
    sd = np.fmin(np.maximum(bend, 0) ** -0.5, 1.0)
    is_peak = (rises[:, :-1] > 0) & (rises[:, 1:] <= 0) & (gaps[:, 1:] > 0)
    centre = np.where(is_peak, x[:, 1:-1] - gaps[:, :-1] / 2 + slopes[:, :-1] / bend, x[:, 1:-1])
    hidden = np.maximum(rises[:, :-1], -rises[:, 1:])  # the summit between the rows is no higher than this
    matters = is_peak & (height[:, 1:-1] + hidden > -DEPTH)
    return _Peaks(centre, sd, matters, matters & (across > 9 * sd) & (across > 1e-9))


def _zoom(
    evaluate: Callable[[np.ndarray, np.ndarray], Profile],
    x: np.ndarray,
    profile: Profile,
    rough: np.ndarray,
    at: np.ndarray,
) -> tuple[np.ndarray, Profile]:
    """Add rows on both sides of row `at` for the `rough` data sets. The others repeat their last row."""
    before, here, after = (x[rough, at + step, None] for step in (-1, 0, 1))
    part = np.arange(1, BLOCK // 2 + 1) / (BLOCK // 2 + 1)
    added = np.hstack([here + (before - here) * part, here + (after - here) * part])
    merged = []
    for old, new in zip((x, *profile), (added, *evaluate(rough, added)), strict=True):
        merged.append(np.concatenate([old, old[:, -1:].repeat(BLOCK, axis=1)], axis=1))
        merged[-1][rough, -BLOCK:] = new
    order = np.arange(len(x))[:, None], merged[0].argsort(axis=1, kind="stable")
    return merged[0][order], Profile(*(values[order] for values in merged[1:]))
