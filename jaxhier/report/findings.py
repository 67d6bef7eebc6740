"""The answers to a set of questions, computed once for the terminal, the files and the page."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from jaxhier.analysis.borrowing import MixturePrior, mixture_prior
from jaxhier.analysis.cautions import prior_warnings
from jaxhier.analysis.checks import Check, check
from jaxhier.analysis.evaluation import require_posterior
from jaxhier.analysis.evidence import bayes_factors
from jaxhier.analysis.groups import shrinkage
from jaxhier.analysis.heterogeneity import heterogeneity
from jaxhier.analysis.intervals import intervals
from jaxhier.analysis.leave_one_out import Loo, compare, loo
from jaxhier.analysis.prediction import new_outcome
from jaxhier.analysis.ranking import Ranks, differences, ranks
from jaxhier.analysis.results import records, strict
from jaxhier.analysis.sensitivity import Sensitivity, sensitivity
from jaxhier.errors import InputError
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.formats import encode_with_groups
from jaxhier.report.questions import Questions
from jaxhier.report.summary import own_scale
from jaxhier.report.tables import with_index
from jaxhier.summaries.statistics import KINDS

T = TypeVar("T")

MOST_JSON_ROWS = 100_000
_WRITTEN_OTHERWISE = ("summary", "exceedance", "checks_same", "checks_new", "loo", "mixture")


class Threshold(NamedTuple):
    value: float  # on the scale shown
    of_mean: bool  # whether it is the mean of the raw estimates
    above: pd.Series  # P(θ > threshold) for a new group, then for each group
    population: float  # the same for the population's mean


@dataclasses.dataclass(eq=False, repr=False)
class Findings:
    """`tables` holds every answer by name. The results beside it are those that plots and sentences need."""

    posterior: Posterior
    questions: Questions
    chains: Posterior | None = None
    notes: tuple[str, ...] = ()
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
    omissions: list[str] = dataclasses.field(default_factory=list)  # why a default question has no answer
    thresholds: list[Threshold] = dataclasses.field(default_factory=list)
    checks: dict[str, Check] = dataclasses.field(default_factory=dict)  # by kind of replication
    loo: Loo | None = None
    ranks: Ranks | None = None
    mixture: MixturePrior | None = None
    sensitivity: Sensitivity | None = None
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)  # more keys for `to_dict`

    def __repr__(self) -> str:
        return f"<findings for {self.posterior.model!r}: {', '.join(self.tables)}>"

    @property
    def fits(self) -> list[Posterior]:
        return [self.posterior] if self.chains is None else [self.posterior, self.chains]

    @property
    def converged(self) -> bool:
        return all(fit.diagnostics["converged"] for fit in self.fits)

    @cached_property
    def warnings(self) -> list[str]:
        """Every warning, once each. Those of a run that has not converged come first."""
        runs = sorted((fit.diagnostics for fit in self.fits), key=lambda found: found["converged"])
        warnings = [warning for found in runs for warning in found["warnings"]]
        warnings += prior_warnings(self.posterior)
        warnings += [f"Leave-one-out. {warning}" for warning in self.loo.warnings] if self.loo else []
        return list(dict.fromkeys(warnings + self.omissions))

    def shown(self, name: str) -> pd.DataFrame:
        """A table in the order for a reader, who may see only its first rows."""
        table, ascending = self.tables[name], self.questions.best == "lowest"
        return table.sort_values("mean_rank", ascending=ascending, kind="stable") if name == "ranks" else table

    def as_json(self) -> Iterator[str]:
        """`to_dict` as text, in pieces."""
        return encode_with_groups(self.to_dict(slice(0)), self.posterior, self.questions.quantiles)

    def to_dict(self, groups: slice = slice(None)) -> dict[str, Any]:
        """Strict JSON: `posterior.to_dict()`, and a key for each other answer. A very long table is null."""
        questions, brief = self.questions, len(self.posterior.model) > MOST_JSON_ROWS
        document = self.posterior.to_dict(questions.quantiles, groups) | {
            "title": questions.title,
            "measure": questions.measure,
            "converged": self.converged,
            "warnings": self.warnings,
            "notes": list(self.notes),
            "provenance": self.provenance,
        }
        document |= {name: _records(frame) for name, frame in self.tables.items() if name not in _WRITTEN_OTHERWISE}
        document["thresholds"] = [
            {
                "threshold": value,
                "population_mean": population,
                "new_group": above.iloc[0],
                "groups": None if brief else above.iloc[1:].tolist(),
            }
            for value, _, above, population in self.thresholds
        ]
        document["checks"] = {kind: result.to_dict() for kind, result in self.checks.items()}
        if self.loo is not None:
            totals = {"elpd": strict(self.loo.elpd), "se": strict(self.loo.se), "groups": None}
            document["loo"] = totals if brief else self.loo.to_dict()
        if (mixture := self.mixture) is not None:
            document["mixture"] = {
                **{name: strict(getattr(mixture, name)) for name in ("family", "ess", "ess_unit", "distance")},
                "components": _records(self.tables["mixture"]),
            }
        if self.chains is not None:
            document["hmc_diagnostics"] = self.chains.diagnostics
        return document | self.extras


def _records(frame: pd.DataFrame) -> list[dict[str, Any]] | None:
    return records(dict(with_index(frame, "quantity").items())) if len(frame) <= MOST_JSON_ROWS else None


def gather(
    posterior: Posterior,
    questions: Questions | None = None,
    *,
    chains: Posterior | None = None,
    notes: Iterable[str] = (),
    provenance: Mapping[str, Any] | None = None,
) -> Findings:
    """Answer the questions. `chains` is an HMC posterior of the same model, run beside the grid.

    `notes` are sentences for the reader, and `provenance` is strict JSON that says how to reproduce the run.
    """
    model, questions = require_posterior(posterior), questions or Questions()
    questions = dataclasses.replace(questions, measure=questions.measure or model.measure)
    notes = tuple(dict.fromkeys([*model.notes, *notes]))
    findings = Findings(posterior, questions, chains, notes, dict(provenance or {}))
    # What was asked for by name comes before the slower defaults, so that a slip in it is reported at once.
    for topic in _estimates, _covariates, _new_group, _comparisons, _priors, _checks, _prediction:
        findings.tables |= {name: frame for name, frame in topic(findings) if frame is not None}
    return findings


Answers = Iterator[tuple[str, pd.DataFrame | None]]


def _if_possible(findings: Findings, what: str, answer: Callable[[Posterior], T]) -> T | None:
    """A default question that these data cannot answer should not cost the user the rest of the report."""
    try:
        return answer(findings.posterior)
    except InputError as error:
        findings.omissions.append(f"{what} is left out. {error}")
        return None


def _estimates(findings: Findings) -> Answers:
    posterior, questions = findings.posterior, findings.questions
    model, scale = posterior.model, questions.scale
    yield "summary", posterior.summary(questions.quantiles)
    if scale.transformed:
        yield "own_scale", own_scale(posterior, questions.quantiles, scale)
    yield "intervals", intervals(posterior, questions.level, questions.interval)
    yield "shrinkage", shrinkage(posterior)
    spread = _if_possible(findings, "I²", lambda fit: heterogeneity(fit, questions.quantiles, questions.seed))
    yield "heterogeneity", spread
    if findings.chains is not None:
        yield "hmc", findings.chains.summary(questions.quantiles).iloc[: len(model.hyper) + 1]

    raw = model.estimate(model.y)[model.informative]
    for asked in dict.fromkeys(questions.thresholds):
        if asked == "mean" and not len(raw):
            raise InputError("thresholds: no group has a raw estimate, so there is no 'mean'.")
        theta = float(raw.mean()) if asked == "mean" else scale.theta(asked)
        value = float(scale.shown(theta) if asked == "mean" else asked)
        above = posterior.exceedance(theta).rename(f"P(> {value:.{7 if asked == 'mean' else 15}g})")
        findings.thresholds.append(Threshold(value, asked == "mean", above, posterior.mean_exceedance(theta)))
    if findings.thresholds:
        yield (
            "exceedance",
            pd.DataFrame({one.above.name: one.above.array for one in findings.thresholds}, above.index),
        )


def _covariates(findings: Findings) -> Answers:
    posterior, questions = findings.posterior, findings.questions
    if not len(questions.contrasts) and not len(questions.predictions):
        return
    if posterior.model.design is None:
        raise InputError("contrasts and predictions need a model with covariates.")
    if questions.contrasts:
        rows = [posterior.contrast(weights, questions.quantiles) for weights in questions.contrasts.values()]
        yield "contrasts", pd.concat(rows).set_axis(pd.Index(list(questions.contrasts), name="contrast"))
    if len(questions.predictions):
        kinds = {"population mean": True, "new group": False}
        answers = [posterior.predict(questions.predictions, questions.quantiles, mean) for mean in kinds.values()]
        count = len(answers[0])
        where = {name: np.resize(questions.predictions[name], 2 * count) for name in posterior.model.design.levels}
        where |= {name: where[name].astype(str) for name in posterior.model.design.times}
        where["quantity"] = np.repeat(list(kinds), count)
        table = pd.concat(answers).set_axis(pd.MultiIndex.from_frame(pd.DataFrame(where)))
        yield "predictions", table
        if questions.scale.transformed:
            yield "predictions_own_scale", questions.scale.shown(table.iloc[:, 2:])


def _new_group(findings: Findings) -> Answers:
    posterior, questions = findings.posterior, findings.questions
    if sizes := questions.new_sizes:
        threshold, quantiles = questions.new_threshold, questions.quantiles
        yield (
            "new_outcome",
            new_outcome(posterior, sizes, threshold=threshold, quantiles=quantiles, seed=questions.seed),
        )
    if questions.mixture:
        findings.mixture = mixture_prior(posterior, None if questions.mixture is True else questions.mixture)
        yield "mixture", findings.mixture.summary()


def _comparisons(findings: Findings) -> Answers:
    posterior, questions = findings.posterior, findings.questions
    if questions.differences:
        pairs = None if questions.differences is True else questions.differences
        yield "differences", differences(posterior, pairs, quantiles=questions.quantiles, seed=questions.seed)
    if questions.ranks or questions.best:
        findings.ranks = ranks(posterior, seed=questions.seed)
        yield "ranks", findings.ranks.summary(questions.best, questions.level)


def _priors(findings: Findings) -> Answers:
    posterior, questions = findings.posterior, findings.questions
    if questions.sensitivity:
        findings.sensitivity = sensitivity(posterior, None if questions.sensitivity is True else questions.sensitivity)
        yield "sensitivity", findings.sensitivity.summary(questions.quantiles)
    if questions.bayes_factors and posterior.model.proper and posterior.model.gridded:
        yield "bayes_factors", _if_possible(findings, "The table of Bayes factors", bayes_factors)


def _checks(findings: Findings) -> Answers:
    posterior, questions = findings.posterior, findings.questions
    count = questions.replicates_for(len(posterior.model))
    for kind in KINDS if count else ():
        result = check(posterior, count, replicate=kind, statistics=questions.statistics, seed=questions.seed)
        findings.checks[kind] = result
        yield f"checks_{kind}", result.summary()
        yield f"predictive_{kind}", result.groups(questions.level)


def _prediction(findings: Findings) -> Answers:
    if findings.questions.loo or findings.questions.compare:
        findings.loo = _if_possible(findings, "Leave-one-out", loo)
    if (scores := findings.loo) is not None:
        yield "loo", scores.summary().dropna(axis="columns", how="all")
        if findings.questions.compare:
            yield ("comparison", _if_possible(findings, "The comparison", lambda _: compare({"this model": scores})))
