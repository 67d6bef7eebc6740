"""The data among its replicates, and each group's influence."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from jaxhier import limits
from jaxhier.analysis.checks import Check
from jaxhier.analysis.leave_one_out import Loo
from jaxhier.report.plots import canvas
from jaxhier.report.plots.canvas import BLUE, GREY, INK, ORANGE, SMALL
from jaxhier.report.plots.groups import labels_of
from jaxhier.report.plots.lettering import literal
from jaxhier.report.scales import Scale
from jaxhier.report.text import chance, level_name, number

_KINDS = {"same": "the same groups", "new": "new groups"}
_MOST_INTERVALS, _MOST_NAMED, _MOST_PANELS = 150, 25, 100


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Edges over all the finite values. Bins of whole numbers each hold equally many of them."""
    values = values[np.isfinite(values)]
    if len(np.unique(values)) > 1 and not np.any(values % 1) and np.abs(values).max() < 1e12:
        step = np.ptp(values) // bins + 1
        return np.arange(values.min() - 0.5, values.max() + step, step)
    return np.linspace(*canvas.span(values, 1e-3), bins + 1)


def statistic(check: Check | Sequence[Check], name: str, ax: Axes | None = None) -> Axes:
    """A statistic's replicated values and the observed one. A second check's are drawn as an outline.

    For a discrepancy that depends on θ, it is the replicated less the observed value, against 0.
    Far-flung values count in the outermost bins.
    """
    checks = [canvas.expect(one, Check, "check") for one in (check if isinstance(check, Sequence) else [check])]
    pairs = [one.values(name) for one in checks]
    varies = any(own.needs_theta for own in checks[0].statistics if own.name == name)
    observed = 0.0 if varies else float(pairs[0][0][0])
    with np.errstate(invalid="ignore"):
        samples = [replicated - seen if varies else replicated for seen, replicated in pairs]
    samples = [sample[np.isfinite(sample)] for sample in samples]
    edges = _edges(np.concatenate([[observed], *map(canvas.bulk, samples)]), 25)

    ax = canvas.prepare(ax, f"{name}: replicated − observed" if varies else name)
    for index, sample in enumerate(samples):
        shares = np.histogram(np.clip(sample, edges[0], edges[-1]), edges)[0] / max(len(sample), 1)
        ax.stairs(shares, edges, fill=not index, color=INK if index else BLUE, alpha=0.8 if index else 0.4)
    ax.axvline(observed, color=ORANGE, linewidth=1.8)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    each = (f"{chance(one.summary()['p_value'][name])} ({one.replicate})" for one in checks)
    canvas.heading(ax, f"p = {', '.join(each)}")
    return ax


def replicates(check: Check, ax: Axes | None = None, *, count: int = 19) -> Axes:
    """The raw estimates' histogram, first and in orange, among those of `count` replicated data sets."""
    model = canvas.expect(check, Check, "check").model
    limits.require("replicates", count, least=1)
    count = min(count, _MOST_PANELS - 1, max(2**24 // len(model), 1))
    # As many as the check itself drew take the route that it has compiled, which is quicker than a new one.
    examples = check.examples(max(count, min(check.replicates, 2**20 // len(model))))[:count]
    estimates = model.estimate(np.vstack([model.y, examples]))[:, model.informative]
    ends = canvas.span(np.append(estimates[0], canvas.bulk(np.asarray(estimates))), 0)
    edges = np.linspace(*ends, min(max(round(1.5 * len(model) ** 0.5), 6), 40) + 1)
    heights = np.array([np.histogram(np.clip(row, *ends), edges)[0] for row in estimates])

    across = math.ceil(len(heights) ** 0.5)
    row, column = np.divmod(np.arange(len(heights)), across)
    x = column[:, None] + np.repeat(np.linspace(0, 0.88, len(edges)), 2)
    y = np.pad(np.repeat(0.85 * heights / heights.max(initial=1), 2, axis=1), [(0, 0), (1, 1)]) - row[:, None]
    low, high = (number(end, np.ptp(ends) / 4) for end in ends)
    ax = canvas.prepare(ax, f"Raw estimates, from {low} to {high}")
    colours = [ORANGE, *[BLUE] * count]
    ax.add_collection(PolyCollection(list(np.stack([x, y], axis=-1)), color=colours, linewidths=0.5, alpha=0.75))
    ax.set(xlim=(-0.05, across - 0.05), ylim=(-row[-1] - 0.05, 0.9), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    canvas.heading(ax, f"The data (orange) and {count} replicates of {_KINDS[check.replicate]}")
    return ax


def predictive_intervals(
    check: Check, ax: Axes | None = None, *, level: float = 0.95, measure: str | None = None
) -> Axes:
    """Each raw estimate, in orange if outside its predictive interval. Past 25 groups, up to 150 by size."""
    model = canvas.expect(check, Check, "check").model
    scale = Scale.of(measure or model.measure)
    table, rows, named = check.groups(level), np.flatnonzero(model.informative), len(model) <= _MOST_NAMED
    rows = rows if named else rows[canvas.spaced(np.asarray(model.size)[rows], _MOST_INTERVALS)]
    outcomes = table[["observed", "lower", "upper"]].to_numpy(float).T
    observed, lower, upper = scale.shown(model.estimate(outcomes)[:, rows])
    outside, places = (observed < lower) | (observed > upper), np.arange(len(rows))

    order = "" if named else f"{canvas.share_shown(len(rows), len(model))}, in order of {model.columns[1]}"
    what = f"Raw estimate of {scale.name}"
    ax = canvas.prepare(ax, what) if named else canvas.prepare(ax, order, what)
    canvas.use_scale(ax, scale, "x" if named else "y")
    canvas.bars(ax, "x" if named else "y", places, lower, upper, alpha=0.45, linewidths=2.5 if named else 1.2)
    for which, colour in (~outside, INK), (outside, ORANGE):
        x, y = (observed, places) if named else (places, observed)
        canvas.dots(ax, x[which], y[which], color=colour, s=16 if named else 8, alpha=1, zorder=3)
    if named:
        canvas.name_rows(ax, "y", labels_of(model, rows), most=18)
        ax.set_ylim(len(rows), -1)
    else:
        ax.set_xticks([])
    canvas.heading(ax, f"{level_name(level)} predictive intervals: {_KINDS[check.replicate]}")
    return ax


def pit(check: Check, ax: Axes | None = None, *, level: float = 0.95) -> Axes:
    """The groups' probability integral transforms, and roughly where a bar of uniform ones would end.

    Replicates of the same groups have already seen each outcome, so theirs crowd towards one half.
    """
    model = canvas.expect(check, Check, "check").model
    values = check.groups(level)["pit"].to_numpy()[model.informative]
    bins = min(max(round(len(values) ** 0.5), 3), 20)
    counts, edges = np.histogram(values, bins, (0, 1))
    alike = np.random.default_rng(0).binomial(len(values), 1 / bins, 4000)

    ax = canvas.prepare(ax, "PIT", "Groups")
    ax.axhspan(*np.quantile(alike, [(1 - level) / 2, (1 + level) / 2]), color=GREY, alpha=0.2, linewidth=0)
    ax.axhline(len(values) / bins, color=GREY, linewidth=0.8)
    ax.stairs(counts, edges, fill=True, color=BLUE, alpha=0.5)
    ax.set(xlim=(0, 1), ylim=(0, None))
    ax.locator_params("y", integer=True)
    canvas.heading(ax, f"PIT among {_KINDS[check.replicate]}; shaded: uniform")
    return ax


def influence(loo: Loo, ax: Axes | None = None, *, named: int = 3) -> Axes:
    """How far each group moves the population's mean and variation. The `named` strongest are labelled."""
    model = canvas.expect(loo, Loo, "loo").model
    rows = np.flatnonzero(np.isfinite(loo.influence_spread))
    measured = np.isfinite(loo.influence_mean).any()  # a mean without an sd has no unit
    x, y = np.nan_to_num(loo.influence_mean[rows]), loo.influence_spread[rows]
    kept = canvas.spaced(np.hypot(x, y), canvas.MOST_DOTS)
    rows, x, y = rows[kept], x[kept], y[kept]

    ax = canvas.prepare(ax, "Pull on the mean" + ("" if measured else ": not defined"), "Pull on the variation")
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.axvline(0, color=GREY, linewidth=0.6)
    canvas.dots(ax, x, y, zorder=3)
    xlim, ylim = canvas.span(np.append(x, 0), 0.1), canvas.span(np.append(y, 0), 0.12)
    ax.set(xlim=xlim, ylim=ylim)
    strongest, taken = np.arange(len(rows))[::-1][: max(named, 0)], np.empty((0, 2))
    texts, style = literal(labels_of(model, rows[strongest]), 22)
    for text, at in zip(texts, np.column_stack([x, y])[strongest], strict=True):
        if not np.any(np.all(np.abs(taken - at) < [0.3 * np.ptp(xlim), 0.05 * np.ptp(ylim)], axis=1)):
            side = "right" if at[0] > np.mean(xlim) else "left"
            ax.annotate(text, at, (0, 4), textcoords="offset points", ha=side, size=SMALL, **style)
            taken = np.vstack([taken, at])
    canvas.dots(ax, *taken.T, color=ORANGE, zorder=4)
    canvas.heading(ax, "Influence, in posterior sd" if len(rows) else "No group can be left out")
    return ax
