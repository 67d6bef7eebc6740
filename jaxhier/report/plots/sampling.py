"""Whether an engine can be trusted: its chains, and its calibration on simulated data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from jaxhier.errors import InputError, require_known
from jaxhier.posteriors.chains import ChainPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.plots import canvas
from jaxhier.report.plots.canvas import GREY, ORANGE, PALETTE
from jaxhier.report.text import level_name

if TYPE_CHECKING:
    from jaxhier.analysis.calibration import Calibration

_CHAIN_COLOURS = [colour for colour in PALETTE if colour != ORANGE]  # orange marks divergences
_MOST_STEPS, _MOST_MARKS = 1000, 2000


def _chains(posterior: Posterior) -> ChainPosterior:
    return canvas.expect(posterior, ChainPosterior, "fit(model, 'hmc')")


def _draws(chains: ChainPosterior, name: str) -> np.ndarray:
    if name in chains.coordinates:
        return chains.coordinates[name]
    if name not in chains.hyper_draws:
        names = ", ".join(chains.coordinates | chains.hyper_draws)
        raise InputError(f"The chains have no {name!r}. They have: {names}.")
    return chains.hyper_draws[name]


def _thinned(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[:: max(-(-len(indices) // most), 1)]


def trace(posterior: Posterior, ax: Axes | None = None, *, name: str | None = None) -> Axes:
    """Up to seven chains of one hyperparameter, by default the spread. Ticks below mark divergences."""
    chains = _chains(posterior)
    name = name or chains.model.coordinates[1]
    draws = _draws(chains, name)
    steps = _thinned(np.arange(draws.shape[1]), _MOST_STEPS)
    shown = draws[: len(_CHAIN_COLOURS), steps]
    diverged = _thinned(np.flatnonzero(chains.statistics["diverging"].any(axis=0)), _MOST_MARKS)

    ax = canvas.prepare(ax, "Draw", name, height=2.8)
    curves = np.stack(np.broadcast_arrays(steps + 1, shown), axis=-1)
    canvas.lines(ax, curves, colors=_CHAIN_COLOURS, linewidths=0.4, alpha=0.7)
    if len(diverged):
        canvas.bars(ax, "y", diverged + 1, 0, 0.05, colors=ORANGE, transform=ax.get_xaxis_transform())
    ax.set(xlim=(1, draws.shape[1]), ylim=canvas.span(shown, 0.08))
    count = f"{len(draws)}" if len(shown) == len(draws) else f"{len(shown)} of {len(draws):,}"
    canvas.heading(ax, f"{count} chain{'s' * (len(draws) > 1)}")
    return ax


def pair(posterior: Posterior, ax: Axes | None = None, *, names: Sequence[str] | None = None) -> Axes:
    """Draws of two hyperparameters, by default the location and the spread. Divergences are orange."""
    chains = _chains(posterior)
    first, *_, last = chains.coordinates
    names = names or (first, last)
    if isinstance(names, str) or len(names) != 2:
        raise InputError(f"names must be two of the hyperparameters, not {names!r}.")
    x, y = (_draws(chains, name).ravel() for name in names)
    diverging = chains.statistics["diverging"].ravel().astype(bool)
    sound, diverged = (_thinned(np.flatnonzero(~diverging), 4000), _thinned(np.flatnonzero(diverging), _MOST_MARKS))

    ax = canvas.prepare(ax, names[0], names[1])
    canvas.dots(ax, x[sound], y[sound])
    canvas.dots(ax, x[diverged], y[diverged], color=ORANGE, s=14, alpha=0.9)
    canvas.heading(ax, f"Divergences: {diverging.sum():,} in {len(x):,} draws")
    return ax


def calibration(
    result: "Calibration", ax: Axes | None = None, *, quantity: str | None = None, level: float = 0.95
) -> Axes:
    """The ECDF of the true values' ranks less the uniform one, for one quantity or for all.

    If the fit is right, all the curves stay in the band together with probability `level` or more.
    """
    from jaxhier.analysis.calibration import Calibration

    ranks = canvas.expect(result, Calibration, "calibrate").ranks
    names = list(ranks) if quantity is None else [quantity]
    require_known("quantity", names[0], list(ranks), "quantities")
    positions, lower, upper = result.band(1 - (1 - level) / len(names))

    ax = canvas.prepare(ax, "Rank of the true value", "ECDF − uniform")
    ax.fill_between(positions, lower - positions, upper - positions, color=GREY, alpha=0.2, linewidth=0)
    curves = []
    for index, name in enumerate(names):
        ecdf = np.searchsorted(np.sort(ranks[name]), positions, "right") / len(ranks)
        curves += ax.plot(positions, ecdf - positions, color=PALETTE[index % len(PALETTE)], linewidth=1.1)
    canvas.legend(ax, curves[: len(PALETTE)], names[: len(PALETTE)])
    low, high = ax.get_ylim()
    ax.set(xlim=(0, 1), ylim=(low, high + 0.08 * min(len(names), len(PALETTE)) * (high - low)))  # legend room
    canvas.heading(ax, f"{len(ranks):,} simulations, with a {level_name(level)} simultaneous band")
    return ax
