"""Bayes factors for point hypotheses, each the ratio of two grids' evidence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxhier.analysis.evaluation import finite_number, on_grid, require_posterior, require_proper
from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.models.priors import NormalPrior
from jaxhier.numerics.arrays import select
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import precise

_PIN = 1e-4  # a prior this narrow, in posterior sd, is a point to about eight digits


@precise
def bayes_factors(posterior: Posterior, location: float | None = None) -> pd.DataFrame:
    """Each hypothesis's `log_evidence`, `log_bayes_factor` and `bayes_factor` against the whole model.

    A factor above 1 favours the hypothesis. The hypotheses are that the population mean (with covariates, the
    intercept) equals `location`, which is 0 by default for normal effects; that each other coefficient is 0;
    and "no heterogeneity".
    """
    model = require_posterior(posterior)
    require_proper(model, "A Bayes factor")
    exact = on_grid(posterior, "A Bayes factor")
    if location is None and np.isfinite(model.effect.unconstrain(np.zeros(1))[0]):
        location = 0.0
    nulls = dict(_pinned(exact, location)) | {"no heterogeneity": model.pooled()}
    evidence = np.array([GridPosterior.of(null).log_evidence for null in nulls.values()])
    log_factor = evidence - exact.log_evidence
    return pd.DataFrame(
        {"log_evidence": evidence, "log_bayes_factor": log_factor, "bayes_factor": np.exp(log_factor)},
        pd.Index(list(nulls), name="hypothesis"),
    )


def covers_coefficients(model: Model) -> bool:
    """Whether the location's prior is a normal for each of the user's coefficients, not the centre's."""
    return np.ndim(getattr(model.location_prior, "mean", 0)) > 0


def _pinned(posterior: GridPosterior, location: float | None) -> Iterator[tuple[str, Model]]:
    """Models in which one coefficient is fixed, by name.

    Refitting, unlike the Savage-Dickey ratio, stays exact when the value lies far outside the posterior.
    """
    if location is None:
        return
    model, rows = posterior.model, select(posterior.solution.rows, posterior.solution.weights.argmax())
    (x,) = model.effect.unconstrain(np.array([finite_number("location", location)]))
    if not np.isfinite(x):
        raise InputError(f"location must lie strictly inside the range of θ, but is {location}.")
    # Each coefficient's variance within the heaviest row: between its nodes, or that of its one node.
    means, roots = map(model.coefficients().centres, (rows.location, np.atleast_1d(rows.root[0].T)))
    precisions = 1 / (_PIN**2 * (rows.share @ (means - rows.share @ means) ** 2 + np.sum(roots**2, axis=0)))
    located = {name: hyper for name, hyper in model.hyper.items() if hyper.axis == "location"}
    if not covers_coefficients(model):
        names = [name for name, hyper in located.items() if np.isclose(hyper.transform(x), location, 1e-9, 0)]
        pinned = model.replace(location_prior=NormalPrior(x, precisions[0]))
        yield f"{names[-1] if names else 'population mean'} = {location:g}", pinned
        return
    for name, hyper in located.items():
        if hyper.coefficient:  # the first is the centre, which the user's coefficients follow
            prior, value = np.array(model.location_prior), x if hyper.coefficient == 1 else 0.0
            prior[:, hyper.coefficient - 1] = value, precisions[hyper.coefficient]
            yield f"{name} = {value:g}", model.replace(location_prior=NormalPrior(*prior))
