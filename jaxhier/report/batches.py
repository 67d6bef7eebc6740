"""What is said of many data sets: the same warnings, notes and scales as of one."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jaxhier.analysis.cautions import prior_warnings
from jaxhier.inference.batch import Batch
from jaxhier.inference.posterior import Posterior
from jaxhier.report.questions import Questions
from jaxhier.report.tables import format_table, own_scale, paragraphs

_MOST_LINES = 20


def warnings_of(posterior: Posterior) -> list[str]:
    """The method's own warnings, then those about the prior."""
    return [*posterior.diagnostics["warnings"], *prior_warnings(posterior)]


def documents_of(batch: Batch, quantiles: Sequence[float]) -> dict[str, Any]:
    documents = batch.to_dict(quantiles)
    for key, posterior in batch.items():
        documents[str(key)]["diagnostics"] |= {"warnings": warnings_of(posterior), "notes": posterior.model.notes}
    return documents


def summary_tables(batch: Batch, questions: Questions) -> dict[str, pd.DataFrame]:
    """The tidy summary and, for a ratio or a correlation, its quantiles on that scale."""
    tables = {"summary": batch.summary(questions.quantiles)}
    if questions.scale.transformed and len(batch):
        parts = {key: own_scale(posterior, questions.quantiles, questions.scale) for key, posterior in batch.items()}
        shown = pd.concat(parts, names=["dataset", "quantity"]).reset_index()
        tables["own_scale"] = shown.assign(scale=questions.scale.name)
    return tables


def describe_batch(batch: Batch, results: Any, *tables: pd.DataFrame) -> str:
    """The posteriors' warnings, the tables of some `results`, then each data set's error and notes."""
    warnings = [f"{key}: {warning}" for key, posterior in batch.items() for warning in warnings_of(posterior)]
    if results is not batch:
        warnings += [f"{key}: {text}" for key, result in results.items() for text in getattr(result, "warnings", ())]
    remarks = [f"{key}: {error}" for key, error in results.errors.items()]
    remarks += [f"{key}: {note}" for key in batch for note in batch.models[key].notes]
    kept = [table[table["error"].isna()].drop(columns="error") if "error" in table else table for table in tables]
    blocks = [
        paragraphs(_first(warnings), "WARNING: "),
        *(format_table(table.set_index("dataset")) for table in kept if len(table)),
        f"{len(results):,} data sets have results, and {len(results.errors):,} have errors.",
        paragraphs(_first(remarks), "- "),
    ]
    return "\n\n".join(filter(None, blocks))


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines[:_MOST_LINES] + [f"There are {more:,} more; --json gives them all."] * (more > 0)
