"""Where each table belongs in a report, and what it is called there."""

from typing import NamedTuple

from jaxhier.report.scales import Scale


class Caption(NamedTuple):
    section: str
    title: str
    help: str
    printed: bool = True  # whether a terminal shows it too


SECTIONS = ("Estimates", "Population", "Decisions", "Model checks", "Priors", "Sampler")

_P_VALUES = "A mid-p value near 0 means that the observed statistic is too large for the model; near 1, too small."
_OUTCOMES = "Each outcome, its central predictive interval, its upper mid-p value and its PIT."

_TABLES = {
    "summary": Caption(
        "Estimates", "Posterior summary", "The hyperparameters, a new group, and each group's true value θ."
    ),
    "own_scale": Caption("Estimates", "Quantiles of the {name}", "The summary, mapped back from the {title}."),
    "intervals": Caption("Estimates", "Intervals", "On the scale of the summary.", False),
    "shrinkage": Caption(
        "Estimates",
        "Shrinkage and weights",
        "How far each raw estimate moves to the population's mean, and the group's share in that mean.",
        False,
    ),
    "heterogeneity": Caption(
        "Population",
        "Heterogeneity",
        "I² is the share of a typical raw estimate's variance that is real.",
        False,
    ),
    "contrasts": Caption("Population", "Contrasts", "Weighted sums of the coefficients."),
    "predictions": Caption("Population", "Predictions", "The population's mean, and a new group's θ."),
    "predictions_own_scale": Caption("Population", "Predictions of the {name}", "Mapped back from the {title}."),
    "exceedance": Caption(
        "Decisions", "Thresholds", "The probability that a true value lies above each threshold.", False
    ),
    "ranks": Caption("Decisions", "Ranks", "Rank 1 is the lowest true value. Errors are Monte Carlo errors."),
    "differences": Caption("Decisions", "Differences", "θ of group a less θ of group b."),
    "new_outcome": Caption("Decisions", "A new group's outcome", "The y that a group of this size would show."),
    "mixture": Caption("Decisions", "Mixture prior", "A new group's θ, as a prior for a later study."),
    "checks_same": Caption("Model checks", "Predictive checks: the same groups again", _P_VALUES),
    "checks_new": Caption("Model checks", "Predictive checks: new groups", _P_VALUES),
    "predictive_same": Caption("Model checks", "Each group among its own replicates", _OUTCOMES, False),
    "predictive_new": Caption("Model checks", "Each group among new groups of its size", _OUTCOMES, False),
    "loo": Caption(
        "Model checks",
        "Leave-one-out",
        "Each group's log probability given the others, and its pull on the population, in posterior sd.",
        False,
    ),
    "comparison": Caption("Model checks", "Against complete pooling", "By leave-one-out, best first."),
    "priors": Caption("Priors", "Each data set's priors", "A default prior on a mean rate follows the data."),
    "bayes_factors": Caption("Priors", "Bayes factors", "A factor above 1 favours the hypothesis."),
    "sensitivity": Caption("Priors", "Prior sensitivity", "The same data under other priors.", False),
    "hmc": Caption("Sampler", "Summary from the chains", "To compare with the posterior summary."),
}


def captions(scale: Scale) -> dict[str, Caption]:
    """Each table's caption, by the table's name, in the order of a report."""
    words = scale._asdict()
    return {
        name: Caption(section, title.format_map(words), help.format_map(words), printed)
        for name, (section, title, help, printed) in _TABLES.items()
    }
