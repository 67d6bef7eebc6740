"""Leave-one-group-out: how well a model predicts each group from the others."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, overload

import numpy as np
import pandas as pd

from jaxhier.analysis.evaluation import on_grid, require_posterior
from jaxhier.analysis.results import BatchResults, frame, records, strict
from jaxhier.analysis.reweighting import TOLERANCE, coordinate_moments, reweight_draws, reweight_grid
from jaxhier.errors import ImproperPosteriorError, InputError
from jaxhier.escapes import harmless_lines
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.fitting import fit, fit_many
from jaxhier.posteriors.posterior import Posterior
from jaxhier.progress import track
from jaxhier.runtime.devices import precise
from jaxhier.summaries.leave_one_out import Scores

WORST_K_HAT = 0.7
POOLED = "complete pooling"


@dataclasses.dataclass(frozen=True, eq=False)
class Loo:
    """For each group, log p(y_j | other groups) and its pull on the hyperparameters."""

    model: Model
    pointwise: np.ndarray
    influence_mean: np.ndarray
    influence_spread: np.ndarray
    method: np.ndarray  # "reweighted", "refitted" or "psis"; without a value, "improper" or "unconverged"
    k_hat: np.ndarray
    reason: np.ndarray  # why a group has no value, or None

    @property
    def elpd(self) -> float:
        """The sum over groups, which is NaN if any has no value."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return _standard_error(self.pointwise)

    @property
    def warnings(self) -> list[str]:
        notes = {
            "without them the posterior is improper, so there is no total": self.method == "improper",
            "without them the grid does not converge, so there is no total": self.method == "unconverged",
            f"their k_hat is above {WORST_K_HAT}, so their elpd is unreliable": self.k_hat > WORST_K_HAT,
        }
        return [f"{self._named(which)}: {note}." for note, which in notes.items() if which.any()]

    def _named(self, which: np.ndarray) -> str:
        rows, labels = np.flatnonzero(which), self.model.group_labels()
        more = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
        return f"Group{'s' * (len(rows) > 1)} {', '.join(labels[row] for row in rows[:5])}{more}"

    def __repr__(self) -> str:
        table = self.summary().drop(columns="reason").to_string(max_rows=20, float_format="{:.4g}".format)
        head = f"<leave-one-out of {self.model!r}: elpd {self.elpd:.2f}, se {self.se:.2f}>"
        return harmless_lines(head, *self.warnings, table)

    def columns(self) -> dict[str, Any]:
        names = "influence_mean", "influence_spread", "method", "k_hat", "reason"
        columns = {"group": self.model.group_labels(), "elpd": self.pointwise}
        return columns | {name: getattr(self, name) for name in names}

    def summary(self) -> pd.DataFrame:
        """One row for each group.

        An influence is how far the group moves a posterior mean, in posterior sd. It is positive where the
        group raises the population's mean, or makes the groups look less alike.
        """
        return frame(self.columns())

    def to_dict(self) -> dict[str, Any]:
        """The document that `jaxhier loo --json` prints."""
        totals = {"elpd": strict(self.elpd), "se": strict(self.se)}
        return totals | {
            "groups": records(self.columns()),
            "priors": self.model.stated_priors,
            "warnings": self.warnings,
        }


@overload
def loo(posterior: Posterior) -> Loo: ...
@overload
def loo(posterior: Batch) -> BatchResults[Loo]: ...
def loo(posterior: Posterior | Batch) -> Loo | BatchResults[Loo]:
    """Score the posterior's model by predicting each group from the others.

    It is exact for a model that has a grid, whichever method gave the posterior. For other models it is
    Pareto-smoothed importance sampling of the draws, with θ integrated out.
    """
    if isinstance(posterior, Batch):
        return BatchResults(posterior, _score_all(posterior))
    require_posterior(posterior)
    (outcome,) = _score_all({0: posterior}).values()
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def compare(posteriors: Mapping[str, Posterior | Loo], pooled: bool = True) -> pd.DataFrame:
    """Models of one data set, best first: elpd, its difference from the best, and their standard errors.

    `pooled` adds the first model under complete pooling, or the first without covariates if there is one.
    The sums run over the `groups` that have a value under every model.
    """
    if not isinstance(posteriors, Mapping) or not posteriors:
        raise InputError("compare takes a mapping of names to posteriors, with at least one in it.")
    for name, entry in posteriors.items():
        if not isinstance(entry, Loo):
            require_posterior(entry, f"compare: {name!r}")
    models = {name: entry.model for name, entry in posteriors.items()}
    _require_same_data(models)
    if pooled and POOLED not in posteriors:
        plainest = min(models.values(), key=lambda model: bool(model.coefficient_names))
        posteriors = {**posteriors, POOLED: fit(plainest.pooled())}

    scored = [entry if isinstance(entry, Loo) else loo(entry) for entry in posteriors.values()]
    pointwise = np.array([result.pointwise for result in scored])
    pointwise = pointwise[:, np.isfinite(pointwise).all(axis=0)]
    if not pointwise.size:
        raise ImproperPosteriorError(
            "Leaving out any one group makes a posterior improper. Compare models with proper priors."
        )
    differences = pointwise - pointwise[pointwise.sum(axis=1).argmax()]
    columns = {
        "model": list(posteriors),
        "elpd": pointwise.sum(axis=1),
        "se": [_standard_error(row) for row in pointwise],
        "difference": differences.sum(axis=1),
        "difference_se": [_standard_error(row) for row in differences],
        "groups": pointwise.shape[1],
        "unreliable": [int(np.sum(result.k_hat > WORST_K_HAT)) for result in scored],
    }
    return frame(columns).sort_values("elpd", ascending=False, kind="stable")


def _require_same_data(models: Mapping[str, Model]) -> None:
    (first_name, first), *others = models.items()
    for name, model in others:
        alike = model.counts == first.counts and np.array_equal(model.y, first.y)
        if not (alike and np.allclose(model.size, first.size, rtol=1e-9, atol=0)):
            raise InputError(f"{name!r} and {first_name!r} are of different data, so their elpd cannot be compared.")


def _standard_error(terms: np.ndarray) -> float:
    """Of a sum of terms that are independent and alike."""
    return math.sqrt(len(terms) * terms.var(ddof=1)) if len(terms) > 1 else math.nan


@precise
def _score_all(posteriors: Mapping[Hashable, Posterior]) -> dict[Hashable, Loo | InputError]:
    outcomes: dict[Hashable, _Scoring | InputError] = {}
    for key in track(list(posteriors), "Data sets"):
        try:
            outcomes[key] = _Scoring(posteriors[key])
        except InputError as error:
            outcomes[key] = error
    _refit([outcome for outcome in outcomes.values() if isinstance(outcome, _Scoring)])
    return {key: outcome.result() if isinstance(outcome, _Scoring) else outcome for key, outcome in outcomes.items()}


class _Scoring:
    """The scores of one data set's distinct groups, while refits may still replace some."""

    def __init__(self, posterior: Posterior) -> None:
        self.model = model = posterior.model
        distinct, index = model.distinct()
        self.index = np.arange(len(distinct))[index]
        self.method = np.full(len(distinct), "reweighted" if model.gridded else "psis", object)
        self.reason = np.full(len(distinct), None, object)
        self.doubtful: Sequence[int] = []
        if model.gridded:
            exact = on_grid(posterior)
            self.log_evidence, (location, self.spread) = exact.solution.log_evidence, coordinate_moments(*exact.nodes())
            reported = [hyper.axis for hyper in model.hyper.values()].index("location")
            self.location = location if exact.orders[reported] == 2 else location._replace(sd=np.array(np.nan))
            self.scores = reweight_grid(distinct, exact)
            self.doubtful = np.flatnonzero(~(self.scores.error <= TOLERANCE)).tolist()
            return
        points, weight = posterior.nodes()
        if len(weight) == 1:
            raise InputError(f"Leave-one-out of a {type(model).__name__} needs draws; fit it by the method hmc.")
        self.location, self.spread = coordinate_moments(points, weight)
        self.scores = reweight_draws(distinct, points)
        # Where one group alone sets a coefficient, its weights are unbounded even if the draws do not show it.
        self.scores.error[self.index[model.leverages(model.weights) > 0.9]] = np.inf
        for group in np.flatnonzero(~(self.scores.error <= WORST_K_HAT)).tolist():
            try:
                self.without(group).require_proper_posterior()
            except ImproperPosteriorError as error:
                self.fail(group, error)

    def without(self, group: int) -> Model:
        rows = np.delete(np.arange(len(self.model)), np.argmax(self.index == group))
        return self.model.take(rows, labelled=False)

    def replace(self, group: int, method: str, *scores: Array | float) -> None:
        self.method[group] = method
        for column, value in zip(self.scores, scores, strict=False):
            column[group] = value

    def fail(self, group: int, error: InputError) -> None:
        method = "improper" if isinstance(error, ImproperPosteriorError) else "unconverged"
        self.replace(group, method, *[np.nan] * len(Scores._fields))
        self.reason[group] = f"Without this group: {error}"

    def result(self) -> Loo:
        elpd, location, spread, error = self.scores
        columns = (
            elpd,
            (self.location.mean - location) / self.location.sd,
            (self.spread.mean - spread) / self.spread.sd * (-1 if self.model.pools_upward else 1),
            self.method,
            np.where(self.method == "psis", error, np.nan),
            self.reason,
        )
        return Loo(self.model, *(np.asarray(column)[self.index] for column in columns))


def _refit(scorings: Sequence[_Scoring]) -> None:
    """Score each doubtful group as log Z − log Z₋ⱼ, with the refits of all data sets in batches."""
    tasks = []
    for scoring in scorings:
        if len(scoring.model) > 1:
            tasks += [(scoring, group) for group in scoring.doubtful]
        elif scoring.model.proper:
            scoring.replace(0, "refitted", scoring.log_evidence, np.nan, np.nan)
        else:
            scoring.fail(0, ImproperPosteriorError("No group is left, and the prior is improper."))

    step = max(1, 2**20 // max((len(scoring.model) for scoring, _ in tasks), default=1))
    for start in track(range(0, len(tasks), step), "Refits"):
        run: dict[Hashable, tuple[_Scoring, int]] = dict(enumerate(tasks[start : start + step]))
        batch = fit_many(scoring.without(group) for scoring, group in run.values())
        for key, error in batch.errors.items():
            scoring, group = run[key]
            scoring.fail(group, error)
        for key, refit in batch.items():
            (scoring, group), (location, spread) = run[key], coordinate_moments(*refit.nodes())
            elpd = scoring.log_evidence - on_grid(refit).solution.log_evidence
            scoring.replace(group, "refitted", elpd, location.mean, spread.mean)
