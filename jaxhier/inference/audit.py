"""Chains against the grid. A sampler's own diagnostics cannot see a mode that every chain has missed."""

from collections.abc import Mapping

import numpy as np

from jaxhier.inference.grid import Grid
from jaxhier.inference.summaries import column_names
from jaxhier.numerics import chains

MOST_ERRORS = 5.0
_LEVELS = np.array([0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975])


def chain_errors(grid: Grid, draws: Mapping[str, np.ndarray], spread: np.ndarray) -> dict[str, float]:
    """How far the chains are from the grid, in Monte Carlo errors, for means and for the spread's quantiles.

    Errors use the grid's variances, since chains that miss a region also underrate their own.
    """
    errors = {}
    for (name, hyper), mean, sd in zip(grid.hyper.items(), grid.moments[0][0], grid.moments[1][0], strict=False):
        # A transformed mean can hang on draws too rare for any chain to have made.
        if hyper.transform is np.positive and np.isfinite(sd):
            errors[f"{name} mean"] = (draws[name].mean() - mean) / sd * np.sqrt(chains.ess_mean(draws[name]))
    name = next(name for name, hyper in grid.hyper.items() if hyper.axis == "spread")
    below = (spread[..., None] <= grid.spread_at(grid.spread_curves().inverse(_LEVELS))[0]).astype(float)
    gaps = (below.mean(axis=(0, 1)) - _LEVELS) * np.sqrt(chains.ess_mean(below) / (_LEVELS * (1 - _LEVELS)))
    errors |= {f"{name} {column}": gap for column, gap in zip(column_names(_LEVELS)[2:], gaps, strict=True)}
    return {name: float(error) for name, error in errors.items()}
