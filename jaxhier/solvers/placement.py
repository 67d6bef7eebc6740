"""Where the grid's rows go: a scan of the whole spread axis, then passes that close in on its highest peak."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array, choose, namespace
from jaxhier.numerics.loops import iterate
from jaxhier.solvers.rows import Frame, Rows
from jaxhier.solvers.solution import Profile

DEPTH = 24.0  # an integrand this far below its peak, in logs, counts as nothing
_OUTWARD = np.array([1.5, 3, 6, 12, 25, 50, 100, 200])
_LONGEST_STEP = 1.5  # a likelihood bends on a scale of 1 or more in the spread, however sharp its peak
_MOST_PASSES = 5


class Placement(NamedTuple):
    frame: Frame
    rows: Rows
    orders: Array  # the model's, less the moments whose integrals do not converge
    normalisable: Array
    thorough: Array  # whether the rows are close enough to have stepped on every peak


class _Survey(NamedTuple):
    """What one pass shows."""

    exists: Array  # whether the mass, then each quantity's first and second moment, die out at both ends
    ends: Array  # of the stretch that matters
    peaks: Array  # the centre and sd of the parabola through each interior row, the sd infinite unless it is a peak
    summit: Array  # the same for the highest


_State = tuple[Array, Frame, Rows, _Survey]  # whether the passes are done, the last one, and what the scan showed


def bends(model: Model) -> tuple[Array, Array]:
    """The spreads between which the posterior can bend."""
    xp, (_, low, high), (bend, bound) = namespace(model.y), model.landmarks(), model.spread_prior.landmarks
    return xp.fmin(low, xp.fmin(bend, bound) - 1), xp.fmax(high, xp.fmax(bend, bound) + 1)


def place(model: Model, evaluate: Callable[[Array], tuple[Rows, Profile]], count: int) -> Placement:
    """`evaluate(coordinates)` gives `count` rows. Every pass goes through one loop, so it compiles once."""
    (low, high), scanned_rows, stated = bends(model), max(count // 2, 32), model.orders
    inner = scanned_rows - 2 * len(_OUTWARD)
    along = np.concatenate([np.zeros(len(_OUTWARD)), np.linspace(0, 1, inner), np.ones(len(_OUTWARD))])
    scan = low + (high - low) * along + np.concatenate([-_OUTWARD[::-1], np.zeros(inner), _OUTWARD])
    scan = jnp.pad(scan, (0, count - scanned_rows), constant_values=np.nan)

    def orders_of(survey: _Survey) -> Array:
        has_mean, has_sd = survey.exists[1:].reshape(2, -1)
        return jnp.minimum(stated, has_mean * (1 + has_sd))

    @jax.jit
    def look(x: Array, scanning: Array, scanned: Array) -> tuple[Rows, _Survey]:
        rows, profile = evaluate(x)
        integrands = profile.integrands(np.arange(1, 3)[:, None])
        exists = jnp.where(scanning, _dies_out(integrands[:, :scanned_rows]), scanned)
        counted = exists & jnp.append(True, (stated >= np.arange(1, 3)[:, None]).ravel())
        heights = integrands - integrands.max(axis=1, keepdims=True)
        return rows, _survey(x, profile.log_mass, jnp.where(counted[:, None], heights, -jnp.inf).max(axis=0), exists)

    def step(number: Array, state: _State) -> _State:
        _, frame, _, first = state
        x = jnp.where(number == 0, scan, frame.at(np.arange(count) / count)[0])
        rows, survey = look(x, number == 0, first.exists)
        first = choose(number == 0, survey, first)
        # Rows that crowd about the highest peak could lose sight of a second.
        ends = jnp.where(jnp.isfinite(first.peaks[1]).sum() > 1, first.ends, survey.ends)
        better = Frame.spanning(survey.summit[0], 2.5 * survey.summit[1], *ends)
        gain = _stretch(frame, better.centre) / _stretch(better, better.centre)
        done = (number > 0) & (~(gain > 1.3) | ~first.exists[0] | (number == _MOST_PASSES - 1))
        return done, choose(done, frame, better), rows, first

    shapes = look.eval_shape(scan, jnp.array(True), jnp.zeros(1 + 2 * len(stated), bool))
    rows, survey = jax.tree.map(jnp.zeros_like, shapes)
    blank: _State = jnp.array(False), Frame(*jnp.zeros(4)), rows, survey
    _, frame, rows, first = iterate(step, blank, lambda state: state[0], _MOST_PASSES)
    on_every_peak = ~(_stretch(frame, first.peaks[0]) > 3 * first.peaks[1] * count).any()
    return Placement(
        frame, rows, orders_of(first), first.exists[0], on_every_peak & (high - low <= _LONGEST_STEP * inner)
    )


def _stretch(frame: Frame, x: Array) -> Array:
    """The spacing of rows near x, times their number."""
    return jnp.hypot(frame.width, x - frame.centre) * (frame.high - frame.low)


def _dies_out(integrands: Array) -> Array:
    """Whether each integrand is negligible, and still falling, at both ends of the scan."""
    top = integrands.max(axis=1)

    def fallen(end: Array, inside: Array) -> Array:
        # At a vast depth, rounding hides the fall.
        return (end == -jnp.inf) | (top - end > 1e9) | ((top - end > DEPTH) & (end < inside - 1))

    both = fallen(integrands[:, 0], integrands[:, 1]) & fallen(integrands[:, -1], integrands[:, -2])
    return both & (top < jnp.inf) & jnp.isfinite(top[0])


def _survey(x: Array, log_mass: Array, height: Array, exists: Array) -> _Survey:
    """`height` is the log of the integrand that is nearest its own peak at each row."""
    gaps, rises = jnp.diff(x), jnp.diff(jnp.maximum(log_mass, -1e250))
    slopes = rises / gaps
    bend = 2 * (slopes[:-1] - slopes[1:]) / (gaps[:-1] + gaps[1:])
    sd = jnp.fmin(jax.lax.rsqrt(bend), 1.0)
    is_peak = (rises[:-1] > 0) & (rises[1:] <= 0)
    centre = jnp.where(is_peak, x[1:-1] - gaps[:-1] / 2 + slopes[:-1] / bend, x[1:-1])
    # The summit between rows rises above the middle one by less than its neighbours fall below it.
    is_peak &= height[1:-1] + jnp.maximum(rises[:-1], -rises[1:]) > -DEPTH
    matters = (height[1:-1] > -DEPTH) | is_peak
    ends = jnp.stack([jnp.where(matters, x[:-2], jnp.inf).min(), jnp.where(matters, x[2:], -jnp.inf).max()])
    summit = jnp.stack([centre, sd])[:, jnp.argmax(log_mass[1:-1])]
    return _Survey(exists, ends, jnp.stack([centre, jnp.where(is_peak, sd, jnp.inf)]), summit)
