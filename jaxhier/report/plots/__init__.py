"""Plots. Each takes a result and optionally `ax`, and returns the Matplotlib axes that it drew on."""

from jaxhier.report.plots.checks import influence, pit, predictive_intervals, replicates, statistic
from jaxhier.report.plots.decisions import bubble, rank_probabilities, sensitivity
from jaxhier.report.plots.groups import forest, funnel, shrinkage
from jaxhier.report.plots.population import conditional_means, contours, spread_density
from jaxhier.report.plots.sampling import calibration, pair, trace

__all__ = [
    "bubble",
    "calibration",
    "conditional_means",
    "contours",
    "forest",
    "funnel",
    "influence",
    "pair",
    "pit",
    "predictive_intervals",
    "rank_probabilities",
    "replicates",
    "sensitivity",
    "shrinkage",
    "spread_density",
    "statistic",
    "trace",
]
