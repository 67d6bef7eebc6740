"""The figures of a report. Each is drawn once, as SVG, for both its own file and the page."""

import contextlib
import io
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxhier.posteriors.chains import ChainPosterior
from jaxhier.report import plots
from jaxhier.report.findings import Findings
from jaxhier.report.plots.decisions import MOST_PRIORS, MOST_RANKED, rows_height
from jaxhier.report.plots.groups import forest_height
from jaxhier.report.scales import centre_row

if TYPE_CHECKING:
    from jaxhier.analysis.calibration import Calibration

_WIDTH = 9.0  # inches
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxhier",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
}
_MOST_PANELS = 18


class Picture(NamedTuple):
    name: str
    section: str
    caption: str
    svg: bytes


Drawn = Iterator[tuple[str, str, str, list[Axes]]]


@contextlib.contextmanager
def _house_style() -> Iterator[None]:
    """The same pictures whatever the user's Matplotlib style, which is put back afterwards."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        yield


@_house_style()
def draw_figures(findings: Findings) -> list[Picture]:
    drawn = (one for topic in (_estimates, _population, _decisions, _checks, _chains) for one in topic(findings))
    return [Picture(name, section, caption, _svg(axes[0])) for name, section, caption, axes in drawn]


@_house_style()
def draw_calibration(result: "Calibration") -> bytes:
    return _svg(plots.calibration(result, _panels(1, 4.5)[0]))


def _svg(ax: Axes) -> bytes:
    assert isinstance(ax.figure, Figure)
    buffer = io.BytesIO()
    ax.figure.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return buffer.getvalue()


def _panels(
    count: int, height: float = 3.5, across: int = 2, left: float = 0.8, right: float = 0.2, gap: float = 0.9
) -> list[Axes]:
    """Axes in rows of this height, with margins in inches. Automatic layout would draw everything twice."""
    across = min(across, count)
    rows, width = math.ceil(count / across), (_WIDTH - left - right - gap * (across - 1)) / across
    figure = Figure((_WIDTH, rows * height))
    corners = [(left + at % across * (width + gap), (rows - 1 - at // across) * height + 0.6) for at in range(count)]
    return [
        figure.add_axes((x / _WIDTH, y / (rows * height), width / _WIDTH, (height - 0.95) / (rows * height)))
        for x, y in corners
    ]


def _estimates(findings: Findings) -> Drawn:
    posterior, questions = findings.posterior, findings.questions
    level, kind, measure = questions.level, questions.interval, questions.measure
    axes = _panels(1, forest_height(len(posterior.model)), left=2.2, right=2.2 if len(posterior.model) <= 30 else 1)
    plots.forest(posterior, axes[0], level=level, kind=kind, measure=measure)
    yield "forest", "Estimates", "Each group after pooling, the population's mean, and a new group.", axes

    axes = _panels(2)
    plots.shrinkage(posterior, axes[0], level=level, kind=kind, measure=measure)
    plots.funnel(posterior, axes[1], level=level, measure=measure)
    caption = (
        "Left: pooling draws each group from the diagonal towards the population's mean, which is dotted. "
        "Right: raw estimates outside the funnel differ by more than chance easily explains."
    )
    yield "shrinkage", "Estimates", caption, axes


def _population(findings: Findings) -> Drawn:
    posterior, questions = findings.posterior, findings.questions
    model = posterior.model
    axes = _panels(1, 4.0, left=2.0, right=1.8)
    plots.contours(posterior, axes[0], draws=1000, seed=questions.seed)
    caption = "The hyperparameters. Contours are at 5%, 15%, …, 95% of the highest density."
    yield "contours", "Population", caption, axes

    axes = _panels(1 + model.gridded, right=1.5 if len(model) <= 15 else 0.2)
    plots.spread_density(posterior, axes[0])
    caption = "What the data say of the spread between groups."
    if model.gridded:
        plots.conditional_means(posterior, axes[1], measure=questions.measure)
        caption += " On the right, each group's posterior mean if that spread were known."
    yield "spread", "Population", caption, axes

    if model.design is not None:
        covariates = list(model.design.levels)[:6]
        axes = _panels(len(covariates), across=1, left=1.4, right=1.0)
        for ax, covariate in zip(axes, covariates, strict=True):
            plots.bubble(posterior, ax, covariate=covariate, level=questions.level, measure=questions.measure)
        caption = "Raw estimates, larger where more precise. Any other covariate is at its mean or commonest level."
        yield "bubble", "Population", caption, axes


def _decisions(findings: Findings) -> Drawn:
    model, questions = findings.posterior.model, findings.questions
    if findings.ranks is not None:
        axes = _panels(1, rows_height(min(len(model), MOST_RANKED)), left=2.2, right=0.6)
        plots.rank_probabilities(findings.ranks, axes[0], best=questions.best or "highest")
        yield "ranks", "Decisions", "The probability that each group's true value takes each place.", axes
    if (result := findings.sensitivity) is not None:
        axes = _panels(2, rows_height(min(len(result.posteriors.order), MOST_PRIORS)), left=2.8, gap=0.3)
        for ax, name in zip(axes, [list(model.hyper)[centre_row(model) or 0], "new_group"], strict=True):
            plots.sensitivity(result, ax, quantity=name, level=questions.level, measure=questions.measure)
        axes[1].set_yticks([])
        yield "sensitivity", "Priors", "The population's mean and a new group, under each prior.", axes


def _checks(findings: Findings) -> Drawn:
    checks, level = list(findings.checks.values()), findings.questions.level
    if checks:
        names = [statistic.name for statistic in checks[0].statistics][:_MOST_PANELS]
        axes = _panels(len(names), 2.2, across=2 if len(names) == 4 else 3, left=0.3, right=0.3, gap=0.4)
        for ax, name in zip(axes, names, strict=True):
            plots.statistic(checks, name, ax)
        caption = "Each observed statistic (orange) among replicates of the same groups (filled) and of new ones."
        yield "statistics", "Model checks", caption, axes

        axes = _panels(2, left=0.2, gap=0.4)
        for ax, check in zip(axes, checks, strict=True):
            plots.replicates(check, ax)
        yield ("replicates", "Model checks", "If the model fits, the data's histogram does not stand out.", axes)

        named = len(findings.posterior.model) <= 25
        axes = _panels(2, 3.9, left=1.4 if named else 0.8, gap=0.4 if named else 0.9)
        for ax, check in zip(axes, checks, strict=True):
            plots.predictive_intervals(check, ax, level=level, measure=findings.questions.measure)
        if named:
            axes[1].set_yticks([])
        yield ("predictive", "Model checks", "Each raw estimate, in orange if it is outside its interval.", axes)

    captions = ["The PIT is near uniform if the population's shape suits the groups."] * bool(checks)
    captions += ["A group's influence is how far leaving it out would move the posterior."] * bool(findings.loo)
    if captions:
        axes = _panels(len(captions), 3.2)
        if checks:
            plots.pit(findings.checks["new"], axes[0], level=level)
        if findings.loo:
            plots.influence(findings.loo, axes[-1])
        yield "pit_and_influence", "Model checks", " ".join(captions), axes


def _chains(findings: Findings) -> Drawn:
    if isinstance(chains := findings.fits[-1], ChainPosterior):
        *coefficients, spread = chains.coordinates
        names = [*coefficients[:7], spread]
        *traces, last = axes = _panels(len(names) + 1, 2.9, across=3, gap=0.8)
        for ax, name in zip(traces, names, strict=True):
            plots.trace(chains, ax, name=name)
        plots.pair(chains, last)
        yield (
            "chains",
            "Sampler",
            "Chains that have converged overlap and show no trend. Divergences are orange.",
            axes,
        )
