"""What is said of many data sets: the same warnings, notes and scales as of one."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from jaxhier.analysis.cautions import prior_warnings
from jaxhier.errors import InputError
from jaxhier.models.specs import spelled
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.questions import Questions
from jaxhier.report.summary import own_scale
from jaxhier.report.tables import as_warnings, format_table, joined, paragraphs

_MOST_LINES = 20


def warnings_of(posterior: Posterior) -> list[str]:
    """The method's own warnings, then those about the prior."""
    return [*posterior.diagnostics["warnings"], *prior_warnings(posterior)]


def documents_of(batch: Batch, quantiles: Sequence[float]) -> dict[str, Any]:
    batch.summaries(quantiles)

    def document(posterior: Posterior) -> dict[str, Any]:
        added = {"warnings": warnings_of(posterior), "notes": posterior.model.notes}
        plain = posterior.to_dict(quantiles)
        return plain | {"diagnostics": plain["diagnostics"] | added}

    return batch.documents(document)


def summary_tables(batch: Batch, questions: Questions) -> dict[str, pd.DataFrame]:
    """The tidy summary and, for a ratio or a correlation, its quantiles on that scale."""
    tables = {"summary": batch.summary(questions.quantiles)}
    if questions.scale.transformed and len(batch):
        parts = {key: own_scale(posterior, questions.quantiles, questions.scale) for key, posterior in batch.items()}
        shown = pd.concat(parts, names=["dataset", "quantity"]).reset_index()
        tables["own_scale"] = shown.assign(scale=questions.scale.name)
    return tables


def priors_table(batch: Batch) -> pd.DataFrame:
    """Each data set's priors, since a default may follow its data."""
    return pd.DataFrame([{"dataset": key, **batch.models[key].stated_priors} for key in batch])


def describe_batch(
    batch: Batch, warnings: Mapping[Any, list[str]], errors: Mapping[Any, InputError], *tables: pd.DataFrame
) -> str:
    """The `warnings` of each data set that has a result, some tables, then the others' errors and any notes."""
    remarks = [f"{key}: {error}" for key, error in errors.items()]
    remarks += [f"{key}: {note}" for key in batch for note in batch.models[key].notes]
    kept = [table[table["error"].isna()].drop(columns="error") if "error" in table else table for table in tables]
    priors = priors_table(batch).set_index("dataset")
    blocks = [
        as_warnings(_first([f"{key}: {text}" for key, texts in warnings.items() for text in texts])),
        *(format_table(table.set_index("dataset")) for table in kept if len(table)),
        f"Priors: {spelled(priors.iloc[0])}" if len(priors.drop_duplicates()) == 1 else format_table(priors),
        f"{len(warnings):,} data sets have results, and {len(errors):,} have errors.",
        paragraphs(_first(remarks), "- "),
    ]
    return joined(blocks)


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"There are {more:,} more; --json gives them all."] * (more > 0)
