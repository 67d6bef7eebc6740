"""What is said of one posterior: its model, its table and its accuracy."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxhier.escapes import harmless
from jaxhier.models.specs import spelled
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.scales import Scale
from jaxhier.report.tables import as_warnings, format_table, joined
from jaxhier.summaries.summary import LEVELS


def own_scale(posterior: Posterior, quantiles: Sequence[float], scale: Scale) -> pd.DataFrame:
    """The quantiles of the population's centre, of a new group and of each group, as ratios or correlations.

    Only quantiles carry over a monotone map. Of a regression's coefficients, only ratios mean anything.
    """
    summary, hyper = posterior.summary(quantiles), posterior.model.hyper.values()
    kept = [axis == "location" and (not index or scale.forward is np.exp) for axis, _, index in hyper]
    return scale.shown(summary.iloc[np.append(kept, np.ones(len(summary) - len(kept), bool)), 2:])


def headline(posterior: Posterior) -> str:
    """The model, its priors and the method, in one line."""
    model = posterior.model
    priors = spelled(model.stated_priors)
    covariates = "" if model.design is None else f" with the covariates {', '.join(model.design.levels)}"
    groups = f"{len(model):,} group{'s' * (len(model) > 1)}"
    return harmless(f"{model.name} model of {groups}{covariates}; method {posterior.method}; {priors}".strip("; "))


def accuracy(posterior: Posterior) -> str:
    """What the method's diagnostics say, in a sentence."""
    found = posterior.diagnostics
    if "grid" in found:
        text = f"Grid of {' x '.join(map(str, found['grid']))} points, estimated error {found['error']:.1g}"
        return text + (f"; mass outside the window {found['mass_outside']:.2g}." if "mass_outside" in found else ".")
    if "divergences" not in found:
        return ""
    settings, rhat, ess = found["settings"], found["max_rhat"] or math.nan, found["min_ess_bulk"] or math.nan
    text = (
        f"{settings['chains']:,} chains of {settings['draws']:,} draws: {found['divergences']} divergences, "
        f"R-hat at most {rhat:.3f}, bulk ESS at least {ess:,.0f}"
    )
    scores = [abs(score) for score in found["errors_from_grid"].values() if score is not None]
    return text + (f"; within {max(scores):.1f} Monte Carlo errors of the grid." if scores else ".")


def describe(posterior: Posterior, quantiles: Sequence[float] = LEVELS, measure: str | None = None) -> str:
    """What `jaxhier fit` prints."""
    measure = measure or posterior.model.measure
    scale, evidence = Scale.of(measure), posterior.log_evidence
    summary = format_table(posterior.summary(quantiles))
    blocks = [summary if measure is None else f"On the scale of the {scale.title}\n{summary}"]
    if scale.transformed:
        blocks.append(f"On the scale of the {scale.name}\n{format_table(own_scale(posterior, quantiles, scale))}")
    closing = [accuracy(posterior), "" if evidence is None else f"Log evidence {evidence:.5f}."]
    return joined([as_warnings(posterior.diagnostics["warnings"]), headline(posterior), *blocks, " ".join(closing)])
