"""The commands that print one result: fit, check, loo and calibrate."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from jaxhier.analysis.cautions import prior_warnings
from jaxhier.app.config import Config
from jaxhier.app.machine import Machine
from jaxhier.errors import InputError
from jaxhier.models.reading import Reader
from jaxhier.posteriors import fitting
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.keyed import Keyed
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.batches import describe_batch, documents_of, summary_tables, warnings_of
from jaxhier.report.formats import encode, encode_with_groups
from jaxhier.report.summary import describe, headline
from jaxhier.report.tables import as_warnings, format_table, joined, paragraphs
from jaxhier.runtime.compilation import compile_hastily
from jaxhier.solvers.settings import window_axes

_FEW_GROUPS = 1000  # below which compiling takes longer than running, however it is compiled


class Job:
    """A config on a machine. Its data and posterior are found when first needed."""

    def __init__(self, config: Config, machine: Machine, as_json: bool) -> None:
        self.config, self.machine, self.as_json = config, machine, as_json
        self.started = time.monotonic()
        self.reader = Reader(config.model, config.data.source, **config.data.options, **config.prior_arguments)
        self.model: Any = self.reader.read()

    @cached_property
    def posterior(self) -> Any:
        fit: Any = fitting.fit if self.config.data.by is None else fitting.fit_many
        return fit(self.model, **self.config.fit_arguments)

    @property
    def small(self) -> bool:
        exact = self.config.method == "grid" and self.config.fit.window is None
        return exact and self.config.data.by is None and len(self.model) <= _FEW_GROUPS

    @property
    def brief(self) -> bool:
        """Whether a whole run is `small`: it asks for nothing that takes many draws or many fits."""
        config, asked = self.config, self.config.questions
        draws = 0 if config.hmc is None else config.hmc.chains * config.hmc.draws
        dear = asked.ranks or asked.best or asked.differences or asked.new_sizes or config.calibration
        return self.small and not dear and max(draws, asked.replicates or 0) <= 10_000 and len(self.model) <= 100

    @property
    def suits_a_cpu(self) -> bool:
        """Whether no part of the work takes one core more than a few seconds."""
        config, rows = self.config, len(self.reader.table)
        fits = 1 if config.calibration is None else config.calibration.simulations
        points = (
            0
            if config.fit.window is None
            else math.prod(map(len, window_axes(config.fit.window, config.fit.resolution)))
        )
        draws = 0 if config.hmc is None else config.hmc.chains * config.hmc.draws
        replicates = config.questions.replicates or 0
        return rows * fits <= 30_000 and rows * replicates <= 10**8 and points <= 2**24 and draws <= 10**5

    def show(self, document: Callable[[], Iterable[str]], text: Callable[[], str]) -> None:
        """Print the pieces of JSON, or the text. Every process computes it, since they share the work."""
        pieces = document() if self.as_json else [text(), f"\nDevice: {self.machine.description}."]
        with self.machine.alone():
            if self.machine.leader:
                sys.stdout.writelines(itertools.chain(pieces, "\n"))
                sys.stdout.flush()

    def count_failures(self, results: Keyed[Any]) -> None:
        """On standard error, where a script that keeps only the JSON still shows them."""
        if results.errors and self.machine.leader:
            print(f"jaxhier: {_failures(results)}", file=sys.stderr)


def require_results(results: Keyed[Any]) -> None:
    if not len(results):
        raise InputError(_failures(results))


def _failures(results: Keyed[Any]) -> str:
    errors = results.errors
    first = next(key for key in results.order if key in errors)
    return f"{len(errors):,} of {len(results.order):,} data sets failed. The first is {first!r}: {errors[first]}"


def fit(job: Job) -> None:
    questions = job.config.questions
    with compile_hastily(job.small):
        if isinstance(posterior := job.posterior, Batch):
            posterior.summaries(questions.quantiles)
            require_results(posterior)
            job.show(lambda: [encode(documents_of(posterior, questions.quantiles))], lambda: _batch_text(job))
            return job.count_failures(posterior)
        posterior.table(questions.quantiles)
        warnings = prior_warnings(posterior)

    def document() -> Iterable[str]:
        head, notes = posterior.to_dict(questions.quantiles, slice(0)), posterior.model.notes
        added = {
            "warnings": head["diagnostics"]["warnings"] + warnings,
            "notes": notes,
            "device": job.machine.description,
        }
        return encode_with_groups(head | {"diagnostics": head["diagnostics"] | added}, posterior, questions.quantiles)

    def text() -> str:
        return joined(
            [as_warnings(warnings), describe(posterior, questions.quantiles), paragraphs(posterior.model.notes, "")]
        )

    return job.show(document, text)


def _batch_text(job: Job) -> str:
    batch = job.posterior
    tables = summary_tables(batch, job.config.questions).values()
    return describe_batch(batch, {key: warnings_of(member) for key, member in batch.items()}, batch.errors, *tables)


def _show_result(job: Job, result: Any, heading: Callable[[], str], drop: Sequence[str] = ()) -> None:
    """Print a check or a leave-one-out, below any warning about the posterior that it rests on."""

    def warned(posterior: Posterior, one: Any) -> list[str]:
        return [*warnings_of(posterior), *getattr(one, "warnings", ())]

    def table() -> pd.DataFrame:
        return result.summary().drop(columns=list(drop), errors="ignore")

    if isinstance(batch := job.posterior, Batch):
        require_results(result)
        each = {key: warned(batch[key], one) for key, one in result.items()}

        def documents() -> list[str]:
            found = result.to_dict()
            return [encode(found | {str(key): found[str(key)] | {"warnings": texts} for key, texts in each.items()})]

        job.show(documents, lambda: describe_batch(batch, each, result.errors, table()))
        return job.count_failures(result)
    warnings, notes = warned(job.posterior, result), job.model.notes

    def text() -> str:
        body = f"{heading()}\n{format_table(table().dropna(axis=1, how='all'))}"
        return joined([as_warnings(warnings), headline(job.posterior), body, paragraphs(notes, "")])

    return job.show(lambda: [encode(result.to_dict() | {"warnings": warnings, "notes": notes})], text)


def check(job: Job, replicate: str) -> None:
    from jaxhier.analysis import checks

    questions = job.config.questions
    count = 10_000 if questions.replicates is None else questions.replicates
    with compile_hastily(job.small):
        posterior = job.posterior
    result = checks.check(posterior, count, replicate=replicate, statistics=questions.statistics, seed=questions.seed)
    groups = "the same groups" if replicate == "same" else "new groups"
    _show_result(job, result, lambda: f"Mid-p values from {count:,} replicates of {groups}")


def loo(job: Job) -> None:
    from jaxhier.analysis import leave_one_out

    with compile_hastily(job.small):
        result = leave_one_out.loo(job.posterior)
    heading = lambda: f"Leave-one-group-out elpd {result.elpd:.2f}, standard error {result.se:.2f}"  # noqa: E731
    _show_result(job, result, heading, drop=["reason"])


def run_calibration(job: Job) -> Any:
    from jaxhier.analysis import calibration

    if job.config.calibration is None:
        raise InputError("The config has no calibration table.")
    return calibration.calibrate(job.model, job.config.calibration.simulations, **job.config.fit_arguments)


def calibration_document(result: Any) -> dict[str, Any]:
    return {
        "passed": result.passed,
        "simulations": len(result.ranks) + len(result.failures),
        "priors": result.priors,
        "failures": {str(index): str(failure.error) for index, failure in result.failures.items()},
        "unconverged": result.unconverged,
        "quantities": result.summary().to_dict("index"),
    }


def calibrate(job: Job) -> None:
    result = run_calibration(job)
    job.show(lambda: [encode(calibration_document(result))], lambda: repr(result))
