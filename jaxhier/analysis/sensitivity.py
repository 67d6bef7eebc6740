"""The same data under many priors."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhier.errors import InputError
from jaxhier.inference.batch import Batch
from jaxhier.inference.devices import precise
from jaxhier.inference.fitting import fit_many
from jaxhier.inference.grid import unconverged
from jaxhier.inference.posterior import Posterior
from jaxhier.inference.summaries import LEVELS, WORST_QUANTILE_ERROR, check_levels, column_names, summarise
from jaxhier.models.contract import Model
from jaxhier.numerics.distributions import Beta, Gamma, Normal


@dataclasses.dataclass(frozen=True, eq=False)
class Sensitivity:
    posteriors: Batch  # keyed by the priors' labels

    @precise
    def summary(self, quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """The hyperparameters and a new group under each prior. One that fails has a row for its `error`."""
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
    return Sensitivity(fit_many(_default_models(model) if priors is None else _models(model, priors), **options))


def _default_models(model: Model) -> dict[str, Model]:
    models = {"current": model}
    for changes in _alternatives(model):
        with contextlib.suppress(InputError):  # a user's own model need not take every family
            if (other := model.with_priors(**changes)).priors != model.priors:
                models[_label(other, changes)] = other
    return models


def _models(model: Model, priors: Any) -> dict[str, Model]:
    if not isinstance(priors, Mapping | list | tuple) or not priors:
        raise InputError("priors must be a list such as ['half-normal:1', {'mu_prior': 'normal:0,4'}].")
    labelled = priors.items() if isinstance(priors, Mapping) else [(None, prior) for prior in priors]
    models = {}
    for position, (label, prior) in enumerate(labelled, start=1):
        changes = prior if isinstance(prior, Mapping) else {model.prior_names[1]: prior}
        other = model.with_priors(**changes)
        label = _label(other, changes) if label is None else label
        models[f"{label} ({position})" if label in models else label] = other
    return models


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
    """A spread that is plausible for these data: τ, a coefficient of variation, or a concentration."""
    if model.effect is Beta:
        return 8 * (1 + math.cosh(_log_rate(model)))  # groups' logits then have an sd near ½
    return 1.0 if model.effect is Gamma else float(_number(max(model.y.std(), np.median(model.size)), 1))


def suited_priors(model: Model) -> tuple[str, str]:
    """Weak priors on the scale of the data, for the location and the spread."""
    scale = _spread_scale(model)
    if model.effect is Normal:
        return f"normal:0,{_number(4 * max(np.abs(model.y).max(), scale), 1)}", f"half-normal:{scale:g}"
    if model.effect is Gamma:
        return f"log-normal:{round(_log_rate(model))},2", "half-normal:1"
    return f"logit-normal:{round(_log_rate(model))},2", f"log-normal:{round(math.log(scale))},2"


def _alternatives(model: Model) -> list[dict[str, str]]:
    (location, spread, *_), scale, suited = model.prior_names, _spread_scale(model), suited_priors(model)

    def scaled(template: str, *factors: float, power: int = 1) -> list[str]:
        return [template.format(_number((scale * factor) ** power)) for factor in factors]

    if model.effect is Beta:
        middle = round(math.log(scale))
        spreads = [f"log-normal:{middle + shift},{sd}" for sd in (1, 2) for shift in (-2, 0, 2)]
        spreads += [f"log-normal:{middle},3", "pareto:1,0.5", "pareto:1,1.5", "default"]
        spreads += scaled("half-cauchy:{}", 0.25, 1, 4) + scaled("exponential:{}", 1, 10, power=-1)
        locations = ["default", "beta:0.5,0.5", "logit-normal:0,1.5", "logit-normal:0,5"]
    else:
        spreads = scaled("half-normal:{}", 0.125, 0.25, 0.5, 1, 2, 4) + scaled("half-cauchy:{}", 0.25, 0.5, 1, 2)
        spreads += scaled("half-t:4,{}", 0.5, 1) + scaled("exponential:{}", 0.5, 1, power=-1)
        spreads += [*scaled("uniform:0,{}", 4), f"log-normal:{math.log(scale / 2):.1f},1"]
        if model.effect is Normal:
            spreads.append("flat")
            locations = ["flat", *scaled("normal:0,{}", 1)]
        else:
            locations = ["default", "log-flat", f"log-normal:{round(_log_rate(model))},1"]
    return [
        *({spread: prior} for prior in spreads),
        *({location: prior} for prior in (*locations, suited[0])),
        {location: suited[0], spread: suited[1]},
    ]
