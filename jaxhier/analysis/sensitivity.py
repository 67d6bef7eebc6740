"""The same data under many priors."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.fitting import fit_many
from jaxhier.posteriors.posterior import Posterior
from jaxhier.summaries.summary import LEVELS


@dataclasses.dataclass(frozen=True, eq=False)
class Sensitivity:
    posteriors: Batch  # keyed by the priors' labels

    def summary(self, quantiles: Sequence[float] = LEVELS) -> pd.DataFrame:
        """The hyperparameters and a new group under each prior. One that fails has a row for its `error`."""
        table = self.posteriors.summary(quantiles, groups=False)
        return table.rename(columns={"dataset": "prior"}).astype({"error": object})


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


def _alternatives(model: Model) -> list[dict[str, str]]:
    (location, spread, *_), (locations, spreads) = model.prior_names, model.weak_priors()
    return [
        *({spread: prior} for prior in spreads),
        *({location: prior} for prior in locations),
        {location: locations[0], spread: spreads[0]},
    ]
