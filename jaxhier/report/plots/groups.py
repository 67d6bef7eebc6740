"""Each group's raw estimate and its posterior."""

from statistics import NormalDist
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from jaxhier.analysis.evaluation import evaluate, require_level, require_posterior
from jaxhier.analysis.groups import raw_estimates
from jaxhier.analysis.intervals import intervals
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.plots import canvas
from jaxhier.report.plots.canvas import BLUE, GREY, INK, ORANGE, SMALL
from jaxhier.report.scales import Scale, centre_row
from jaxhier.report.text import level_name, number
from jaxhier.runtime.devices import precise

Kind = Literal["central", "shortest"]

MOST_ROWS = 80
_MOST_INTERVALS = 300
_LONGEST_VALUES = 34  # characters that fit beside a forest plot


def estimated_rows(model: Model) -> np.ndarray:
    """The groups with a raw estimate, in ascending order of it, thinned to as many as a plot can hold."""
    rows = np.flatnonzero(model.informative)
    return rows[canvas.spaced(raw_estimates(model)[rows], canvas.MOST_DOTS)]


def labels_of(model: Model, rows: Any) -> list[str]:
    return [str(row + 1 if model.labels is None else model.labels[row]) for row in rows]


def _estimates(posterior: Posterior, level: float, kind: Kind) -> tuple[np.ndarray, str]:
    """Each row of the summary as (median, lower, upper), and what the interval is called."""
    found = intervals(posterior, level, kind)
    values = np.column_stack([posterior.table()[:, 3], found["lower"], found["upper"]])
    return values, f"median and {found['interval'].iloc[0]} interval"


def forest_height(groups: int) -> float:
    """In inches."""
    return 4.0 if groups > MOST_ROWS else 1.6 + (groups + 3) * (0.22 if groups <= 30 else 0.14)


@precise
def forest(
    posterior: Posterior,
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    kind: Kind = "central",
    measure: str | None = None,
) -> Axes:
    """Each group's posterior and raw estimate, above the population's mean and a new group.

    Past 80 groups, they are unnamed and in order of their medians, and at most 300 are shown.
    """
    model = require_posterior(posterior)
    scale = Scale.of(measure or model.measure)
    values, described = _estimates(posterior, level, kind)
    first, named = len(model.hyper) + 1, len(model) <= MOST_ROWS
    rows = np.arange(len(model)) if named else canvas.spaced(values[first:, 0], _MOST_INTERVALS)[::-1]
    centre = centre_row(model)
    footers = ({} if centre is None else {"Population mean": centre}) | {"New group": first - 1}
    groups, pooled, raw = values[first + rows], values[list(footers.values())], raw_estimates(model)[rows]
    step = 1 if named else len(rows) / 18
    places, below = np.arange(len(rows)), len(rows) - 1 + step * (1.5 + np.arange(len(pooled)))

    ax = canvas.prepare(ax, scale.name, height=forest_height(len(model)))
    canvas.use_scale(ax, scale, "x")
    canvas.bars(ax, "x", places, *scale.shown(groups[:, 1:].T), linewidths=1.4 if named else 0.5)
    canvas.dots(ax, scale.shown(groups[:, 0]), places, color=BLUE if named else INK, alpha=1, zorder=3)
    canvas.bars(ax, "x", below, *scale.shown(pooled[:, 1:].T), colors=ORANGE, linewidths=2.2)
    canvas.dots(ax, scale.shown(pooled[:, 0]), below, color=ORANGE, marker="D", s=28, alpha=1)
    ax.axvline(scale.shown(pooled[0, 0]), color=ORANGE, linewidth=0.6, linestyle=":")
    if named:
        canvas.dots(ax, scale.shown(raw), places, color=INK, marker="x", s=14, linewidths=0.8, zorder=4)
        canvas.name_rows(ax, "y", [*labels_of(model, rows), *footers], [*places, *below])
        canvas.heading(ax, f"Posterior {described}; × raw estimate")
    else:
        canvas.name_rows(ax, "y", list(footers), below)
        canvas.heading(ax, f"{canvas.share_shown(len(rows), len(model))}, by rank: {described}")
    if len(model) <= 30:
        _write_values(ax, [*places, *below], scale.shown(np.vstack([groups, pooled])))

    # With few groups, a new group's interval can be so wide that it would squash the others.
    seen = np.append(groups, raw if named else [])
    low, high = canvas.span(np.append(seen, np.clip(pooled, *canvas.span(seen, 1.0))))
    ax.set(xlim=scale.shown(np.array([low, high])), ylim=(below[-1] + step, -step))
    if not model.counts and low < 0 < high:
        ax.axvline(scale.shown(0.0), color=GREY, linewidth=0.6, zorder=0)
    ax.spines["left"].set_visible(False)
    return ax


def _write_values(ax: Axes, places: Any, values: np.ndarray) -> None:
    texts = ["{} [{}, {}]".format(*(number(value, np.ptp(row) / 2) for value in row)) for row in values]
    if max(map(len, texts)) <= _LONGEST_VALUES:
        for place, text in zip(places, texts, strict=True):
            ax.text(1.02, place, text, transform=ax.get_yaxis_transform(), va="center", fontsize=SMALL)


def shrinkage(
    posterior: Posterior,
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    kind: Kind = "central",
    measure: str | None = None,
) -> Axes:
    """Each group's posterior against its raw estimate. Without pooling they would lie on the diagonal.

    Equal raw estimates are set slightly apart. Past 300 groups only medians are shown, coloured by size.
    """
    model = require_posterior(posterior)
    scale = Scale.of(measure or model.measure)
    values, described = _estimates(posterior, level, kind)
    raw, rows, groups = raw_estimates(model), estimated_rows(model), values[-len(model) :]
    ax = canvas.prepare(ax, f"Raw estimate of {scale.name}", f"Posterior {scale.name}")
    canvas.use_scale(ax, scale, "x", "y")
    ends = np.array(canvas.span(raw))
    if len(rows) <= _MOST_INTERVALS:
        x = scale.shown(_set_apart(raw[rows], np.ptp(ends) / 40))
        canvas.bars(ax, "y", x, *scale.shown(groups[rows, 1:].T), linewidths=0.8, alpha=0.6)
        canvas.dots(ax, x, scale.shown(groups[rows, 0]), s=12, zorder=3)
        canvas.heading(ax, described.capitalize())
    else:
        precision = np.argsort(np.argsort(model.precisions()[rows]))
        x, y = scale.shown(raw[rows]), scale.shown(groups[rows, 0])
        canvas.dots(ax, x, y, color=None, c=precision, cmap="viridis_r", alpha=0.7)
        canvas.heading(ax, f"Medians of {canvas.share_shown(len(rows), len(model))}; darker is more data")
        ax.set_ylim(ax.get_ylim())  # the diagonal reaches as far as the wildest raw estimate
    diagonal = scale.shown(ends)
    ax.plot(diagonal, diagonal, color=GREY, linewidth=0.8, zorder=0)
    if (centre := centre_row(model)) is not None:
        ax.axhline(scale.shown(values[centre, 0]), color=ORANGE, linewidth=0.8, linestyle=":")
    return ax


def _set_apart(ascending: np.ndarray, room: float) -> np.ndarray:
    """Spread each run of equal values evenly about itself, over less than `room`."""
    _, start, run, count = np.unique(ascending, return_index=True, return_inverse=True, return_counts=True)
    place = np.arange(len(ascending)) - start[run] - (count[run] - 1) / 2
    return ascending + place * room / np.maximum(count[run], 5)


@precise
def funnel(posterior: Posterior, ax: Axes | None = None, *, level: float = 0.95, measure: str | None = None) -> Axes:
    """Raw estimates by size, and roughly where they would fall if every group had the population's mean."""
    model = require_posterior(posterior)
    scale = Scale.of(measure or model.measure)
    require_level(level)
    raw, rows = raw_estimates(model), estimated_rows(model)
    row = centre_row(model)
    centre = posterior.table()[len(model.hyper) if row is None else row, 3]
    least, most = (model.size[rows].min(), model.size[rows].max()) if len(rows) else (1.0, 1.0)
    log_sizes = model.counts or most > 100 * least
    sizes = np.geomspace(least / 1.2, most * 1.2, 64) if log_sizes else np.linspace(most / 1e3, most * 1.1, 64)
    stand_ins = model.new_group().take(np.zeros(len(sizes), int), False).replace(**{model.columns[1]: sizes})
    errors = evaluate(_standard_errors, model.effect.unconstrain(np.array([centre])), stand_ins, groups=len(sizes))[0]
    reach = NormalDist().inv_cdf((1 + level) / 2) * errors
    limits = np.clip([centre - reach, centre + reach], *model.effect.constrain(np.array([-np.inf, np.inf])))

    ax = canvas.prepare(ax, f"Raw estimate of {scale.name}", model.columns[1])
    canvas.use_scale(ax, scale, "x")
    if log_sizes:
        canvas.logarithmic(ax, "y")
    ax.fill_betweenx(sizes, *scale.shown(limits), color=GREY, alpha=0.2, linewidth=0)
    ax.axvline(scale.shown(centre), color=ORANGE, linewidth=0.8, linestyle=":")
    canvas.dots(ax, scale.shown(raw[rows]), model.size[rows])
    ax.set(ylim=sizes[[0, -1]] if errors[0] > errors[-1] else sizes[[-1, 0]])
    canvas.heading(ax, f"Shaded: about {level_name(level)} of groups, if all were alike")
    return ax


def _standard_errors(x: Array, groups: Model) -> Array:
    """The sd of each group's raw estimate, if its effect on the real line were x."""
    theta = groups.effect.constrain(x)
    return jnp.sqrt(groups.effect.unit_variance(theta) / groups.replace(y=groups.sampling(x).mean).precisions())
