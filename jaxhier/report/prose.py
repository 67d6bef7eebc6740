"""The findings in plain words."""

import math
from collections.abc import Iterator

import numpy as np

from jaxhier.report.findings import Findings
from jaxhier.report.scales import centre_row
from jaxhier.report.summary import accuracy
from jaxhier.report.text import chance, level_name, number, percent, shorten

_SURPRISING = 0.025  # in either tail
_METHODS = {
    "grid": "The posterior is integrated numerically on a grid, so its summaries have no Monte Carlo error.",
    "hmc": "Hamiltonian Monte Carlo drew from the posterior.",
    "laplace": "The hyperparameters' posterior is approximated by a normal distribution about its mode.",
    "empirical-bayes": "The hyperparameters are fixed at their posterior mode.",
}


def conclusions(findings: Findings) -> list[str]:
    topics = _population, _slopes, _variation, _decisions, _priors, _fit, _prediction
    return [sentence for topic in topics for sentence in topic(findings)]


def method(findings: Findings) -> list[str]:
    """How the answers were computed, in paragraphs."""
    model = findings.posterior.model
    y, size = model.columns[:2]
    paragraphs = [
        f"In the {model.name} model, each group's {y} depends on its {size} and on its own true value θ. "
        f"The θ come from one {model.effect.__name__.lower()} population, whose location and spread are "
        "learned from all the groups. A group with little data therefore borrows from the others.",
        *(f"{_METHODS.get(fit.method, '')} {accuracy(fit)}".strip() for fit in findings.fits),
    ]
    if findings.checks:
        paragraphs.append(
            f"The checks use {findings.checks['same'].replicates:,} replicated data sets of each kind. "
            "Replicating the same groups tests the model of each outcome, given θ. Replicating new groups "
            "tests the population too, and is the sterner test of an outlier. A mid-p value counts half of "
            "the ties."
        )
    return paragraphs


def _estimate(findings: Findings, row: int, of_theta: bool = True) -> str:
    """A row of the summary as its median and its labelled interval."""
    lower, upper, label = findings.tables["intervals"].iloc[row]
    values = np.array([findings.posterior.table()[row, 3], lower, upper])
    scale = findings.questions.scale
    if of_theta and scale.transformed:
        values = scale.shown(values)
        label += f" on the scale of the {scale.title}" if findings.questions.interval == "shortest" else ""
    median, lower, upper = (number(value, (values[2] - values[1]) / 4) for value in values)
    return f"{median} ({label}: {lower} to {upper})"


def _subject(findings: Findings) -> str:
    questions = findings.questions
    return questions.scale.name if questions.measure else "rate" if findings.posterior.model.counts else "effect"


def _label(findings: Findings, row: int) -> str:
    labels = findings.posterior.model.labels
    return f"group {row + 1}" if labels is None else f"“{shorten(str(labels[row]), 60)}”"


def _population(findings: Findings) -> Iterator[str]:
    model, subject = findings.posterior.model, _subject(findings)
    where = "" if model.design is None else " at the average covariates"
    if (row := centre_row(model)) is not None:
        average = "typical" if findings.questions.scale.transformed else "mean"
        yield f"The population's {average} {subject}{where} has posterior median {_estimate(findings, row)}."
    yield f"A new group's {subject}{where} is predicted at {_estimate(findings, len(model.hyper))}."


def _slopes(findings: Findings) -> Iterator[str]:
    model = findings.posterior.model
    slopes = [(row, name) for row, (name, hyper) in enumerate(model.hyper.items()) if hyper.coefficient > 1]
    for row, name in slopes[:6]:
        yield f"The coefficient {name} is {_estimate(findings, row, of_theta=False)}."


def _variation(findings: Findings) -> Iterator[str]:
    model, tables = findings.posterior.model, findings.tables
    row, name = max((row, name) for row, (name, hyper) in enumerate(model.hyper.items()) if hyper.axis == "spread")
    sentence = f"How {'alike' if model.pools_upward else 'different'} the groups are is measured by {name}: "
    yield f"{sentence}{_estimate(findings, row, of_theta=False)}."
    if "heterogeneity" in tables:
        share = percent(tables["heterogeneity"]["mean"].iloc[0])
        yield f"Real differences are {share} of a typical raw estimate's variance (I², posterior mean)."
    shares = tables["shrinkage"]["shrinkage"].to_numpy()[model.informative]
    if len(shares):
        least, most = percent(shares.min()), percent(shares.max())
        extent = least if least == most else f"from {least} to {most}"
        yield f"Pooling moves the groups' raw estimates {extent} of the way to the population's mean."


def _decisions(findings: Findings) -> Iterator[str]:
    subject, best = _subject(findings), findings.questions.best
    for value, of_mean, above, population in findings.thresholds:
        cut = f"{value:.7g}, the mean of the raw estimates," if of_mean else f"{value:.15g}"
        new, groups = above.iloc[0], above.to_numpy()[1:]
        yield (
            f"The probability that a new group's {subject} exceeds {cut} is {chance(new)}; "
            f"that the population's mean does, {chance(population)}. "
            f"With probability over 95%, {np.sum(groups > 0.95):,} of the {len(groups):,} groups lie above "
            f"it and {np.sum(groups < 0.05):,} below."
        )
    if "ranks" in findings.tables:
        for end in "highest", "lowest":
            chances = findings.tables["ranks"][f"p_{end}"].to_numpy()
            verdict = "" if best is None else " (the best)" if end == best else " (the worst)"
            who, likely = _label(findings, int(chances.argmax())), percent(chances.max())
            yield f"The likeliest to have the {end} {subject}{verdict} is {who}, with probability {likely}."
    if (mixture := findings.mixture) is not None and math.isfinite(mixture.ess):
        yield f"As a later study's prior, the groups are worth {number(mixture.ess)} {mixture.ess_unit}."


def _priors(findings: Findings) -> Iterator[str]:
    if "bayes_factors" in findings.tables:
        factors = findings.tables["bayes_factors"]["bayes_factor"].items()
        each = "; ".join(f"{name}, {number(factor)}" for name, factor in factors)
        yield f"Bayes factors against the whole model, where a value above 1 favours the hypothesis: {each}."
    if "sensitivity" in findings.tables:
        table = findings.tables["sensitivity"]
        new = table[table["quantity"] == "new_group"]
        quantiles = findings.questions.quantiles
        ends = findings.questions.scale.shown(new.iloc[:, 4 + int(np.argmax(quantiles))].to_numpy(float))
        if len(ends):
            low, high = (number(end, np.ptp(ends)) for end in (ends.min(), ends.max()))
            point = f"the {level_name(max(quantiles))} point of a new group's {_subject(findings)}"
            yield f"Across {len(new)} priors, {point} runs from {low} to {high}."


def _fit(findings: Findings) -> Iterator[str]:
    for kind in findings.checks:
        p_values, groups = findings.tables[f"checks_{kind}"]["p_value"], findings.tables[f"predictive_{kind}"]
        odd = [f"{name} (p = {chance(p)})" for name, p in p_values.items() if min(p, 1 - p) < _SURPRISING]
        verdict = (
            f"the model fails to reproduce the data's {', '.join(odd)}"
            if odd
            else f"no statistic's p-value is within {_SURPRISING} of 0 or 1"
        )
        outside = int(np.sum((groups["observed"] < groups["lower"]) | (groups["observed"] > groups["upper"])))
        yield (
            f"In replicates of {'the same' if kind == 'same' else 'new'} groups, {verdict}. "
            f"Outcomes outside their {level_name(findings.questions.level)} predictive interval: "
            f"{outside:,} of {len(groups):,}."
        )


def _prediction(findings: Findings) -> Iterator[str]:
    if (loo := findings.loo) is None or not math.isfinite(loo.elpd + loo.se):
        return
    sentence = f"Predicting each group from the others scores an elpd of {loo.elpd:.2f} (se {loo.se:.2f})."
    if (pull := np.nan_to_num(np.abs(loo.influence_mean))).any():
        who = _label(findings, int(pull.argmax()))
        sentence += f" The population's mean owes most to {who}, which moves it by {pull.max():.2f} posterior sd."
    yield sentence
    if "comparison" in findings.tables:
        table = findings.tables["comparison"]
        gap, error = table.iloc[1][["difference", "difference_se"]]
        yield f"By that score, {table.index[0]} beats {table.index[1]} by {-gap:.2f} (se {error:.2f})."
