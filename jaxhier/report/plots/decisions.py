"""Ranks, other priors, and the effect of a covariate."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from jaxhier.analysis.evaluation import require_level, require_posterior
from jaxhier.analysis.groups import raw_estimates
from jaxhier.analysis.ranking import Ranks, require_end
from jaxhier.analysis.sensitivity import Sensitivity
from jaxhier.data.times import from_days, to_days
from jaxhier.errors import InputError, require_known
from jaxhier.models.regression import Regression
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.plots import canvas
from jaxhier.report.plots.canvas import BLUE, GREY, INK, ORANGE, SMALL
from jaxhier.report.plots.groups import estimated_rows
from jaxhier.report.scales import Scale, centre_row
from jaxhier.report.text import level_name

MOST_RANKED, MOST_PRIORS = 30, 60
_RANK_BINS = 60


def rows_height(rows: int) -> float:
    """In inches."""
    return 1.4 + 0.2 * max(rows, 5)


def rank_probabilities(ranks: Ranks, ax: Axes | None = None, *, best: Literal["highest", "lowest"] = "highest") -> Axes:
    """The chance of each place, counted from the `best` end, for the 30 groups with the best mean rank."""
    canvas.expect(ranks, Ranks, "ranks")
    require_end(best)
    total, draws = ranks.draws.shape
    order = np.argsort(ranks.draws.mean(axis=1), kind="stable")
    rows = (order[::-1] if best == "highest" else order)[:MOST_RANKED]
    places = total - ranks.draws[rows].astype(int) if best == "highest" else ranks.draws[rows].astype(int) - 1
    reach = total if total <= _RANK_BINS else max(int(np.quantile(places, 0.95)), MOST_RANKED)
    step = -(-reach // _RANK_BINS)
    bins = -(-reach // step)
    chances = np.array([np.bincount(row // step, minlength=bins)[:bins] for row in places]) / draws

    ax = canvas.prepare(ax, f"Place (1 is the {best})", height=rows_height(len(rows)))
    extent = 0.5, bins * step + 0.5, len(rows) - 0.5, -0.5
    ax.imshow(chances, "Blues", aspect="auto", interpolation="none", vmin=0, extent=extent)
    ax.locator_params("x", integer=True)
    canvas.name_rows(ax, "y", [ranks.labels[row] for row in rows])
    for row, column in np.argwhere(chances >= 0.05).tolist() if total <= 15 else ():
        colour = "white" if chances[row, column] > 0.6 * chances.max() else INK
        ax.text(column + 1, row, f"{chances[row, column]:.2f}", ha="center", va="center", size=SMALL, color=colour)
    shown = "" if len(rows) == total else f" for the first {canvas.share_shown(len(rows), total)}"
    canvas.heading(ax, f"Rank probabilities{shown}; darkest is {chances.max():.2f}")
    return ax


def sensitivity(
    result: Sensitivity,
    ax: Axes | None = None,
    *,
    quantity: str = "new_group",
    level: float = 0.95,
    measure: str | None = None,
) -> Axes:
    """A hyperparameter, or a new group, under each of up to 60 priors. The first prior is the reference."""
    canvas.expect(result, Sensitivity, "sensitivity")
    require_level(level)
    model = next(iter(result.posteriors.models.values()))
    names = [*model.hyper, "new_group"]
    require_known("quantity", quantity, names, "quantities")
    table = result.summary([(1 - level) / 2, 0.5, (1 + level) / 2])
    table = table[(table["quantity"] == quantity) | table["error"].notna()].iloc[:MOST_PRIORS]
    is_theta = names.index(quantity) in (centre_row(model), len(model.hyper))
    scale = Scale.of(measure or model.measure) if is_theta else Scale()
    lower, median, upper = scale.shown(table.iloc[:, 4:7].to_numpy(float).T)
    places, colours = np.arange(len(table)), [ORANGE, *[BLUE] * (len(table) - 1)]

    label = quantity if scale == Scale() else f"{quantity}: {scale.name}"
    ax = canvas.prepare(ax, label, height=rows_height(len(table)))
    canvas.use_scale(ax, scale, "x")
    canvas.bars(ax, "x", places, lower, upper, colors=colours, linewidths=1.4)
    canvas.dots(ax, median, places, color=colours, alpha=1)
    if np.isfinite(median[0]):
        ax.axvline(median[0], color=ORANGE, linewidth=0.6, linestyle=":")
    for place in places[np.isnan(median)]:
        ax.text(0.02, place, "no posterior", transform=ax.get_yaxis_transform(), va="center", size=SMALL, color=GREY)
    canvas.name_rows(ax, "y", table["prior"].tolist(), most=42)
    ax.set_ylim(len(table), -1)
    canvas.heading(ax, f"Median and {level_name(level)} central interval")
    return ax


def bubble(
    posterior: Posterior,
    ax: Axes | None = None,
    *,
    covariate: str | None = None,
    level: float = 0.95,
    measure: str | None = None,
) -> Axes:
    """Raw estimates against a covariate, with bands for the population's mean and for a new group.

    A bubble's area follows the group's precision. Other covariates are held at their mean or commonest level.
    """
    model = require_posterior(posterior)
    scale = Scale.of(measure or model.measure)
    require_level(level)
    if not isinstance(model, Regression):
        raise InputError("A bubble plot needs a model with covariates.")
    columns = model.coding.covariates(np.asarray(model.x))
    covariate = next(iter(columns)) if covariate is None else covariate
    require_known("covariate", covariate, columns)
    levels, x = model.coding.levels[covariate], columns[covariate]
    time = model.coding.times.get(covariate)
    x = to_days(x, time) if time else x
    along = np.linspace(*canvas.span(x, 0.03), 32) if levels is None else np.array(levels, object)
    if time == "date":
        x, along = from_days(x, time), from_days(along, time)
    at = {name: _usual(values) for name, values in columns.items()} | {covariate: along}
    quantiles = [(1 - level) / 2, 0.5, (1 + level) / 2]
    new, mean = (scale.shown(posterior.predict(at, quantiles, kind).to_numpy()[:, 2:].T) for kind in (False, True))

    ax = canvas.prepare(ax, covariate + " (days)" * (time == "duration"), scale.name)
    canvas.use_scale(ax, scale, "y")
    if levels is None:
        for band, alpha in (new, 0.1), (mean, 0.25):
            ax.fill_between(along, band[0], band[2], color=ORANGE, alpha=alpha, linewidth=0)
        ax.plot(along, mean[1], color=ORANGE, zorder=3)
        if time == "date":
            ax.xaxis.set(major_locator=(ticks := AutoDateLocator()), major_formatter=ConciseDateFormatter(ticks))
    else:
        places = np.arange(len(levels))
        x = np.searchsorted(along, x) + np.random.default_rng(0).uniform(-0.2, 0.2, len(x))
        for band, alpha in (new, 0.15), (mean, 0.4):
            canvas.bars(ax, "y", places, band[0], band[2], colors=ORANGE, alpha=alpha, linewidths=10)
        canvas.bars(ax, "x", mean[1], places - 0.3, places + 0.3, colors=ORANGE, linewidths=1.5, zorder=3)
        named = places[:: len(levels) // 12 + 1]
        canvas.name_rows(ax, "x", [levels[place] for place in named], named, most=max(70 // len(named), 6))
    raw, rows = raw_estimates(model), estimated_rows(model)
    precision = model.precisions()[rows]
    largest = 400 / max(len(rows) / 30, 1) ** 0.5
    areas = largest * (precision / precision.max(initial=1e-300)).clip(0.03)
    canvas.dots(ax, x[rows], scale.shown(raw[rows]), s=areas, alpha=0.55 if len(rows) < 500 else 0.3)
    canvas.heading(ax, f"{level_name(level)} central bands: the population's mean (dark) and a new group (light)")
    return ax


def _usual(values: np.ndarray) -> object:
    if values.dtype != object:
        return values[0] + (values - values[0]).mean() if values.dtype.kind == "M" else values.mean()
    levels, counts = np.unique(values.astype(str), return_counts=True)
    return str(levels[counts.argmax()])
