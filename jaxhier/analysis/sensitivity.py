"""How much the answer owes to the prior: the same data under many priors, and warnings that need no refit."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhier.analysis.evaluation import evaluate, require_posterior
from jaxhier.errors import InputError
from jaxhier.inference.batch import Batch
from jaxhier.inference.devices import precise
from jaxhier.inference.fitting import fit_many
from jaxhier.inference.grid import unconverged
from jaxhier.inference.posterior import Posterior
from jaxhier.inference.summaries import LEVELS, WORST_QUANTILE_ERROR, check_levels, column_names, summarise
from jaxhier.models.contract import Model
from jaxhier.numerics.distributions import Beta, Gamma, Normal, expit


@dataclasses.dataclass(frozen=True, eq=False)
class Sensitivity:
    posteriors: Batch  # keyed by the priors' labels

    @precise
    def summary(self, quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """The hyperparameters and a new group under each prior. One that fails has one row, with its `error`."""
        batch, levels = self.posteriors, check_levels(quantiles)
        tables, errors = {}, dict(batch.errors)
        for grid, keys in batch.grids:
            summaries = summarise(grid, [batch.models[key] for key in keys], levels, groups=False)
            for key, (values, error) in zip(keys, summaries, strict=True):
                tables[key] = values
                if not error <= WORST_QUANTILE_ERROR:
                    errors[key] = unconverged(grid, error)
        rows: list[list[Any]] = []
        for key in batch.order:
            if key in errors:
                rows.append([key, None, *[math.nan] * (2 + len(levels)), str(errors[key])])
                continue
            table = tables[key] if key in tables else batch[key].table(quantiles)
            names = [*batch.models[key].hyper, "new_group"]
            rows += [[key, name, *values, None] for name, values in zip(names, table, strict=False)]
        return pd.DataFrame(rows, columns=["prior", "quantity", *column_names(levels), "error"])


def sensitivity(source: Model | Posterior, priors: Any = None, **options: Any) -> Sensitivity:
    """The posteriors of one data set under many priors, from one call of `fit_many`, which takes `options`.

    `priors` is a list, or a mapping from labels, whose entries are either a prior for the spread or a mapping
    such as {"mu_prior": "normal:0,4"}. The default is the model's own, labelled "current", and about twenty
    others on the scale of the data.
    """
    model = source.model if isinstance(source, Posterior) else source
    if not isinstance(model, Model) or len(model.prior_names) < 2:
        raise InputError("sensitivity takes a model with named priors, or its posterior.")
    if priors is None:
        models: dict[str, Model | InputError] = {"current": model}
        for changes in _alternatives(model):
            try:
                other = model.with_priors(**changes)
            except InputError:
                continue  # a user's own model need not take every family
            if other.priors != model.priors:
                models[_label(other, changes)] = other
        return Sensitivity(fit_many(models, **options))

    if isinstance(priors, str) or not isinstance(priors, Iterable) or not (priors := _labelled(priors)):
        raise InputError("priors must be a list such as ['half-normal:1', {'mu_prior': 'normal:0,4'}].")
    models = {}
    for position, (label, prior) in enumerate(priors, start=1):
        changes = prior if isinstance(prior, Mapping) else {model.prior_names[1]: prior}
        other = model.with_priors(**changes)
        label = _label(other, changes) if label is None else label
        models[f"{label} ({position})" if label in models else label] = other
    return Sensitivity(fit_many(models, **options))


def _labelled(priors: Iterable[Any]) -> list[tuple[Any, Any]]:
    return list(priors.items()) if isinstance(priors, Mapping) else [(None, prior) for prior in priors]


def _label(model: Model, changes: Mapping[str, Any]) -> str:
    specs = model.priors or {}
    return ", ".join(f"{name.removesuffix('_prior')} ~ {specs[name]}" for name in changes) or "current"


def _number(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):g}"


def _log_rate(model: Model) -> float:
    """The pooled rate on the real line."""
    events, total = model.y.sum(), model.size.sum()
    return math.log((events + 0.5) / (total - events + 0.5 if model.effect is Beta else total))


def _spread_scale(model: Model) -> float:
    """A spread of the size that these data make plausible: τ, a coefficient of variation, or a concentration."""
    if model.effect is Beta:
        return 8 * (1 + math.cosh(_log_rate(model)))  # groups' logits then have an sd near ½
    return 1.0 if model.effect is Gamma else float(_number(max(model.y.std(), np.median(model.size)), 1))


def _suited(model: Model) -> tuple[str, str]:
    """Weak priors on the scale of the data, for the location and the spread."""
    scale = _spread_scale(model)
    if model.effect is Normal:
        return f"normal:0,{_number(4 * max(np.abs(model.y).max(), scale), 1)}", f"half-normal:{scale:g}"
    if model.effect is Gamma:
        return f"log-normal:{round(_log_rate(model))},2", "half-normal:1"
    return f"logit-normal:{round(_log_rate(model))},2", f"log-normal:{round(math.log(scale))},2"


def _alternatives(model: Model) -> list[dict[str, str]]:
    (location, spread, *_), scale, suited = model.prior_names, _spread_scale(model), _suited(model)

    def scaled(template: str, *factors: float, power: int = 1) -> list[str]:
        return [template.format(_number((scale * factor) ** power)) for factor in factors]

    if model.effect is Beta:
        middle = round(math.log(scale))
        spreads = [f"log-normal:{middle + shift},{sd}" for sd in (1, 2) for shift in (-2, 0, 2)]
        spreads += [f"log-normal:{middle},3", "pareto:1,0.5", "pareto:1,1.5", "default"]
        spreads += scaled("half-cauchy:{}", 0.25, 1, 4) + scaled("exponential:{}", 1, 10, power=-1)
        locations = ["beta:0.5,0.5", "logit-normal:0,1.5", "logit-normal:0,5"]
    else:
        spreads = scaled("half-normal:{}", 0.125, 0.25, 0.5, 1, 2, 4) + scaled(
            "half-cauchy:{}", 0.25, 0.5, 1, 2
        )
        spreads += scaled("half-t:4,{}", 0.5, 1) + scaled("exponential:{}", 0.5, 1, power=-1)
        spreads += [*scaled("uniform:0,{}", 4), f"log-normal:{math.log(scale / 2):.1f},1"]
        if model.effect is Normal:
            spreads.append("flat")
            locations = ["flat", *scaled("normal:0,{}", 1)]
        else:
            locations = ["default", f"log-normal:{round(_log_rate(model))},1"]
    return [
        *({spread: prior} for prior in spreads),
        *({location: prior} for prior in (*locations, suited[0])),
        {location: suited[0], spread: suited[1]},
    ]


@precise
def prior_warnings(posterior: Posterior) -> list[str]:
    """Sentences that say where the prior, not the data, drives the answer, each with a prior to try."""
    model = require_posterior(posterior)
    if len(model.prior_names) < 2:
        return []
    names, suited = model.prior_names[:2], _suited(model)
    specs = [(model.priors or {})[name] for name in names]
    points, weight = posterior.nodes()

    def advice(*which: int) -> str:
        changes = {names[index]: suited[index] for index in which if str(specs[index]) != suited[index]}
        if not changes:
            return "Report the prior with the result, and see how others change it with sensitivity()."
        keywords = " and ".join(f"{name} = {prior!r}" for name, prior in changes.items())
        flags = " ".join(f"--{name.replace('_', '-')} {prior}" for name, prior in changes.items())
        return f"Use what you know of the field, or compare with {keywords} ({flags})."

    centres = np.reshape(points.location, (len(weight), -1))[:, 0]
    if model.effect is Beta and (finding := _swamped_rate(model, centres, weight)):
        return [f"{finding} {advice(0, 1)}"]
    warnings = [f"{finding} {advice(1)}"] if (finding := _few_groups(model, specs[1].proper)) else []
    checks = (
        [(0, model.location_prior, *_location_nodes(points, weight))] if np.ndim(points.location) == 1 else []
    )
    checks += [] if warnings else [(1, model.spread_prior, points.spread, weight)]
    for index, *check in checks:
        if specs[index].proper and (finding := _overbearing(*check)):
            warnings.append(
                f"The prior drives the answer: {names[index]} = '{specs[index]}' {finding}. {advice(index)}"
            )
    return warnings


def _swamped_rate(model: Model, logits: np.ndarray, weight: np.ndarray) -> str | None:
    """Whether the posterior of the mean rate reaches far past anything that the groups showed."""
    y, n, sign = model.y[model.informative], model.size[model.informative], 1
    if not len(n):
        return None
    if 2 * y.sum() > n.sum():
        y, sign = n - y, -1
    seen, rates = max(np.mean(y / n), (y.sum() + 1) / n.sum()), expit(sign * logits)
    if np.sqrt(weight @ rates**2) < 3 * seen:
        return None
    mean, what = weight @ rates, "events" if sign > 0 else "failures"
    return (
        f"The prior drives the answer: {what} are rare in these data, at a rate of {y.sum() / n.sum():.2g}, but the "
        f"prior leaves their mean rate at {mean:.2g} with sd {np.sqrt(weight @ (rates - mean) ** 2):.2g}."
    )


def _few_groups(model: Model, proper: bool) -> str | None:
    groups = int(np.sum(model.informative))
    # A group with no events, or no failures, bounds its rate from one side only.
    telling = (model.y > 0) & ((model.y < model.size) | (model.effect is not Beta))
    count = int(np.sum(telling)) if model.counts else groups
    coefficients = 1 if model.design is None else len(model.design.names)
    if count - coefficients > (2 if proper else 3):
        return None
    described = f"{count} group{'' if count == 1 else 's'}"
    if count < groups:
        described += (
            f" of {groups} showing {'both events and failures' if model.effect is Beta else 'events'}"
        )
    if coefficients > 1:
        described += f" and {coefficients} coefficients"
    return (
        f"The prior drives the answer: with {described}, the data say little about how much groups differ, so "
        f"{model.prior_names[1]} largely sets that, and the width of a new group's interval."
    )


def _location_nodes(points: Any, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Three Gauss-Hermite nodes for each point that stands for a normal distribution."""
    if not np.any(points.root):
        return points.location, weight
    nodes = points.location + np.outer([-(3**0.5), 0, 3**0.5], points.root)
    return nodes.ravel(), np.outer([1 / 6, 2 / 3, 1 / 6], weight).ravel()


def _overbearing(prior: Any, x: np.ndarray, weight: np.ndarray) -> str | None:
    """Judge a prior by the parabola that fits its log density across the posterior, in posterior sd.

    The slope is how far the prior moves the posterior, and the curvature is its share of the precision.
    """
    x, weight = x[weight > 1e-9], weight[weight > 1e-9]
    deviation = x - np.average(x, weights=weight)
    if len(np.unique(x)) < 4:
        return None
    z = deviation / np.sqrt(weight @ deviation**2)
    _, slope, bend = np.polynomial.polynomial.polyfit(z, evaluate(_log_density, x, prior), 2, w=weight**0.5)
    if abs(slope) > 2:
        return "conflicts with the data, and moves the estimate by more than twice its sd"
    return "says much more about that parameter than the data do" if -2 * bend > 0.75 else None


def _log_density(x: Any, prior: Any) -> Any:
    return prior(x)
