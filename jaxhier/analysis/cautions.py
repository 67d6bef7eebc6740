"""Warnings that the prior, not the data, drives an answer. Every run asks, so nothing here refits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxhier.analysis.evaluation import evaluate, require_posterior
from jaxhier.models.contract import Model, Point
from jaxhier.models.specs import UNIFORM_PROPORTION, Spec
from jaxhier.numerics.arrays import Array, select
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import precise

_LOCATION, _SPREAD = 0, 1  # places among a model's priors


@precise
def prior_warnings(posterior: Posterior) -> list[str]:
    """Sentences that say where the prior, not the data, drives the answer, each with a prior to try."""
    model = require_posterior(posterior)
    if len(model.prior_names) < 2:
        return []
    points, weight = posterior.nodes()
    centres = np.reshape(points.location, (len(weight), -1))[:, 0]
    if finding := model.swamped_by_prior(centres, weight):
        return [_sentence(model, finding, _LOCATION, _SPREAD)]
    findings = dict(_overbearing(model, *select((points, weight), weight > 1e-9)))
    if finding := _few_groups(model):
        findings[_SPREAD] = finding
    return [_sentence(model, finding, place) for place, finding in sorted(findings.items())]


def _prior(model: Model, place: int) -> tuple[str, Spec]:
    return list((model.priors or {}).items())[place]


def _sentence(model: Model, finding: str, *places: int) -> str:
    offered = {place: model.weak_priors()[place][0] for place in places}
    changes = {_prior(model, at)[0]: prior for at, prior in offered.items() if str(_prior(model, at)[1]) != prior}
    advice = "Report the prior with the result, and compare others with sensitivity()."
    if places == (_SPREAD,) and (advised := model.spread_advice()):
        already_taken = repr(str(_prior(model, _SPREAD)[1])) in advised
        advice = advice if already_taken else advised
    elif changes:
        keywords = " and ".join(f"{name} = {prior!r}" for name, prior in changes.items())
        flags = " ".join(f"--{name.replace('_', '-')} {prior}" for name, prior in changes.items())
        advice = f"Use what you know of the field, or try {keywords} ({flags})."
    return f"The prior drives the answer: {finding}. {advice}"


def _few_groups(model: Model) -> str | None:
    (name, spec), groups = _prior(model, _SPREAD), int(np.sum(model.informative))
    telling, shown = model.telling_groups()
    count, coefficients = int(np.sum(telling)), max(len(model.coefficient_names), 1)
    if count - coefficients > (2 if spec.proper else 3):
        return None
    described = f"{count} group{'' if count == 1 else 's'}"
    if count < groups:
        described += f" of {groups} showing {shown}"
    if coefficients > 1:
        described += f" and {coefficients} coefficients"
    return (
        f"with {described}, the data say little about how much groups differ, so {name} largely sets that "
        "and the width of a new group's interval"
    )


def _overbearing(model: Model, points: Point, weight: np.ndarray) -> Iterator[tuple[int, str]]:
    """Judge each proper prior by the parabola that fits its log density across the posterior.

    In units of the posterior's sd, the slope is how far the prior moves it, and the curvature is the prior's
    share of its precision.
    """
    scalar = np.ndim(points.location) == 1
    places = [place for place in (_LOCATION, _SPREAD)[not scalar :] if _prior(model, place)[1].proper]
    places = [place for place in places if _prior(model, place)[1] != UNIFORM_PROPORTION]
    if not places or len(weight) < 4:
        return
    # Three Gauss-Hermite nodes stand for a location that was integrated analytically.
    weight = np.outer([1 / 6, 2 / 3, 1 / 6], weight).ravel() / weight.sum()
    values: dict[int, Any] = {_SPREAD: np.tile(points.spread, 3)}
    if scalar:
        values[_LOCATION] = np.ravel(points.location + np.outer([-(3**0.5), 0, 3**0.5], points.root))
    priors = {place: (model.location_prior, model.spread_prior)[place] for place in places}
    for place, log_prior in evaluate(_log_priors, values, priors).items():
        deviation, (name, spec) = values[place] - weight @ values[place], _prior(model, place)
        powers = np.vander(deviation / np.sqrt(weight @ deviation**2 + 1e-300), 3) * weight[:, None] ** 0.5
        bend, slope, _ = np.linalg.lstsq(powers, log_prior * weight**0.5)[0]
        if abs(slope) > 2:
            yield place, f"{name} = '{spec}' pulls against the data, by more than 2 posterior sd"
        elif -2 * bend > 0.75:
            yield place, f"{name} = '{spec}' says much more about that parameter than the data do"


def _log_priors(values: dict[int, Array], priors: dict[int, Any]) -> dict[int, Array]:
    return {place: prior(values[place]) for place, prior in priors.items()}
