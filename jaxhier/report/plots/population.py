"""The hyperparameters' posterior, and how the groups depend on their spread."""

from typing import NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes

from jaxhier import limits
from jaxhier.analysis import groups
from jaxhier.analysis.evaluation import evaluate, on_grid, require_posterior
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array
from jaxhier.numerics.special import exp
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.posteriors.window import WindowPosterior
from jaxhier.report.plots import canvas
from jaxhier.report.plots.canvas import BLUE, GREY, PALETTE, SMALL
from jaxhier.report.plots.groups import labels_of
from jaxhier.report.plots.lettering import literal
from jaxhier.report.scales import Scale
from jaxhier.runtime.devices import precise
from jaxhier.solvers.density import Density

_HEIGHTS = np.arange(0.05, 1, 0.1)  # of the contours, as shares of the highest density, as in BDA3
_CELLS = 96
_DEAREST_DENSITY = 20_000  # array elements at each cell
_MOST_CURVES, _MOST_NAMED = 60, 15


class _SpreadAxis(NamedTuple):
    """Evenly spaced values of the spread: of its coordinate or, if `natural`, of the exponential of that."""

    name: str
    values: np.ndarray
    natural: bool

    @classmethod
    def around(cls, model: Model, low: float, middle: float, high: float) -> "_SpreadAxis":
        """A standard deviation reads best on its own scale, unless its tail is very long."""
        natural = [name for name, hyper in model.hyper.items() if hyper[:2] == ("spread", exp)]
        if model.pools_upward or not natural or high - middle > np.log(15):
            return cls(model.coordinates[1], np.linspace(*canvas.span([low, high], 0.15), _CELLS), False)
        low, high = canvas.span(np.exp([low, high]), 0.15)
        return cls(natural[0], np.linspace(low if low > high / 3 else high / 1e4, high, _CELLS), True)

    @property
    def spreads(self) -> np.ndarray:
        return np.log(self.values) if self.natural else self.values

    @property
    def jacobian(self) -> np.ndarray:
        return 1 / self.values if self.natural else np.ones(len(self.values))

    @property
    def limits(self) -> tuple[float, float]:
        low, high = self.values[[0, -1]]
        return 0 if self.natural and low < high / 1e3 else low, high

    def of(self, spreads: np.ndarray) -> np.ndarray:
        return np.exp(spreads) if self.natural else spreads


def _exact(posterior: Posterior) -> Posterior:
    """The grid of the same model, if it can have one."""
    return on_grid(posterior) if posterior.model.gridded and not isinstance(posterior, GridPosterior) else posterior


def _spread_axis(posterior: Posterior) -> _SpreadAxis:
    return _SpreadAxis.around(posterior.model, *posterior.spread_quantiles(np.array([0.005, 0.5, 0.99])))


def _draws(posterior: Posterior, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Locations and spreads. With covariates, the location is the population's centre at their average."""
    points = posterior.draw_points(count, seed)
    return np.reshape(points.location, (count, -1))[:, 0], points.spread


@precise
def contours(posterior: Posterior, ax: Axes | None = None, *, draws: int = 0, seed: int = 0) -> Axes:
    """The joint density of the location and the spread at 5%, 15%, … 95% of its peak, under some `draws`.

    The density is exact, unless the model has no grid or very many distinct counts; then it is smoothed.
    """
    model = require_posterior(posterior)
    limits.require("draws", draws)
    limits.require_seed(seed)
    exact = _exact(posterior)
    joint = exact.density if isinstance(exact, GridPosterior) else None
    if joint is not None and not joint.model.collapsible and joint.cost > _DEAREST_DENSITY:
        joint = None
    sample = _draws(exact, 50_000 if joint is None else 1000, seed)
    if isinstance(exact, WindowPosterior):
        x, spreads = (np.linspace(a[0], a[-1], _CELLS) for a in (exact.solution.location_axis, exact.solution.spreads))
        axis = _SpreadAxis(model.coordinates[1], spreads, False)
    else:
        # Fences keep a heavy tail from shrinking the contours to a dot.
        low, first, third, high = np.quantile(sample[0], [0.005, 0.25, 0.75, 0.995])
        ends = np.clip([low, high], first - 3 * (third - first), third + 3 * (third - first))
        x, axis = np.linspace(*canvas.span(ends, 0.15), _CELLS), _spread_axis(exact)
    if joint is None:
        density = _smoother(axis.values, axis.of(sample[1])) @ _smoother(x, sample[0]).T
    else:
        cost = joint.cost * (1 if joint.model.collapsible else _CELLS)
        log_density = np.fmax(evaluate(_log_density, axis.spreads, x, joint, groups=max(cost, 1024)), -np.inf)
        density = np.exp(log_density - log_density.max()) * axis.jacobian[:, None]

    where = " at the average covariates" * bool(model.coefficient_names)
    ax = canvas.prepare(ax, model.coordinates[0] + where, axis.name)
    ax.contour(x, axis.values, density / density.max(), _HEIGHTS, colors=BLUE, linewidths=0.8)
    if draws:
        location, spread = _draws(posterior, min(draws, canvas.MOST_DOTS), seed)
        canvas.dots(ax, location, axis.of(spread), color=GREY, zorder=0)
    ax.set(xlim=x[[0, -1]], ylim=axis.limits)
    canvas.heading(ax, "Joint posterior density" + " and draws" * bool(draws))
    return ax


def _log_density(spread: Array, locations: Array, joint: Density) -> Array:
    """One row of the plot, with any other coefficients integrated out."""
    if not joint.model.collapsible:
        return jax.vmap(lambda location: joint(Point(location, spread)))(locations)
    log_mass, point = joint.collapse(spread)
    return log_mass + joint.model.centre(point).log_density(locations)


def _smoother(axis: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """A Gaussian kernel about each draw, corrected for what the ends cut off: shape (len(axis), draws)."""
    first, third = np.quantile(draws, [0.25, 0.75])
    width = max((third - first) * len(draws) ** (-1 / 6), axis[1] - axis[0])
    kernel = lambda centres: np.exp(-(((axis[:, None] - centres) / width) ** 2) / 2)  # noqa: E731
    return kernel(draws) / kernel(axis).sum(axis=1, keepdims=True)


@precise
def spread_density(posterior: Posterior, ax: Axes | None = None) -> Axes:
    """The spread's marginal posterior density, such as p(τ | y). Without a grid it is smoothed from draws."""
    model = require_posterior(posterior)
    exact = on_grid(posterior) if model.gridded else posterior
    axis = _spread_axis(exact)
    if model.gridded:
        density = groups.spread_density(exact, axis.spreads) * axis.jacobian
    else:
        draws = axis.of(_draws(posterior, 20_000, 0)[1])
        density = _smoother(axis.values, draws).mean(axis=1) / (axis.values[1] - axis.values[0])
    ax = canvas.prepare(ax, axis.name, f"p({axis.name} | y)")
    ax.fill_between(axis.values, density, color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(axis.values, density, color=BLUE)
    ax.set(xlim=axis.limits, ylim=(0, None))
    canvas.heading(ax, "Posterior density of the spread")
    return ax


@precise
def conditional_means(posterior: Posterior, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
    """E(θ_j | spread, y) across the plausible spreads, for up to 60 groups at evenly spaced raw estimates."""
    model = require_posterior(posterior)
    scale = Scale.of(measure or model.measure)
    exact = on_grid(posterior, "The plot of conditional means")
    axis, rows = _spread_axis(exact), canvas.spaced(groups.raw_estimates(model), _MOST_CURVES)
    # Every group's mean is computed at each spread, so many groups get a coarser curve.
    kept = np.linspace(0, _CELLS - 1, min(max(2**22 // len(model), 8), _CELLS // 2)).round().astype(int)
    x, means = axis.values[kept], scale.shown(groups.conditional_means(exact, axis.spreads[kept])[:, rows])
    named = len(model) <= _MOST_NAMED

    ax = canvas.prepare(ax, axis.name, scale.name)
    canvas.use_scale(ax, scale, "y")
    curves = np.stack(np.broadcast_arrays(x, means.T), axis=-1)
    canvas.lines(ax, curves, colors=PALETTE if named else BLUE, alpha=1 if named else 0.45)
    ax.set_xlim(axis.limits)
    shown = "" if len(rows) == len(model) else f", {canvas.share_shown(len(rows), len(model))}"
    canvas.heading(ax, f"E(θ | {axis.name}, y){shown}")
    if named:
        _name_curves(ax, labels_of(model, rows), means[np.isfinite(means[:, 0])], model.pools_upward)
    return ax


def _name_curves(ax: Axes, labels: list[str], means: np.ndarray, at_left: bool) -> None:
    """Write the names beside the axes, as near as they fit to where the curves are furthest apart."""
    ax.get_ylim()  # settles the limits
    ends = means[0 if at_left else -1]
    heights = (ax.transScale + ax.transLimits).transform(np.column_stack([np.zeros(len(ends)), ends]))[:, 1]
    order, gap = np.argsort(heights), min(0.055, 1 / len(labels))
    steps = gap * np.arange(len(labels))
    raised = np.maximum.accumulate(heights[order] - steps)
    lowered = np.minimum.accumulate((heights[order] - steps)[::-1])[::-1]
    places = np.clip((raised + lowered) / 2, 0, 1 - steps[-1]) + steps
    texts, style = literal(labels, 20)
    for row, place in zip(order, places, strict=True):
        colour = PALETTE[row % len(PALETTE)]
        ax.text(1.01, place, texts[row], transform=ax.transAxes, va="center", size=SMALL, color=colour, **style)
