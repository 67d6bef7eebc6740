"""The commands that print one result: fit, check, loo and calibrate."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec

from jaxhier.analysis.cautions import prior_warnings
from jaxhier.app.config import Config
from jaxhier.app.machine import Machine
from jaxhier.errors import InputError
from jaxhier.inference import fitting
from jaxhier.inference.batch import Batch
from jaxhier.inference.compilation import compile_hastily
from jaxhier.inference.posterior import Posterior
from jaxhier.models.reading import Reader
from jaxhier.report.batches import describe_batch, documents_of, summary_tables, warnings_of
from jaxhier.report.tables import describe, format_table, paragraphs

_FEW_GROUPS = 1000  # below which compiling takes longer than running, however it is compiled
_GROUPS_AT_ONCE = 50_000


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

    def show(self, document: Callable[[], Any], text: Callable[[], str]) -> None:
        """Print one of the two. Every process computes it, since they share the work."""
        if self.as_json:
            self.emit([encode(document())])
        else:
            self.emit([text(), f"\nDevice: {self.machine.description}."])

    def emit(self, pieces: Iterable[str]) -> None:
        if self.machine.leader:
            sys.stdout.writelines(pieces)
            sys.stdout.write("\n")


def encode(document: Any) -> str:
    """Strict JSON, in ASCII so that it survives any terminal's encoding."""
    text = msgspec.json.encode(document, enc_hook=lambda scalar: scalar.item()).decode()
    return text if text.isascii() else json.dumps(json.loads(text))


def fit(job: Job) -> None:
    quantiles = job.config.questions.quantiles
    with compile_hastily(job.small):
        posterior = job.posterior
        if isinstance(posterior, Batch):
            return job.show(
                lambda: documents_of(posterior, quantiles),
                lambda: describe_batch(posterior, posterior, *summary_tables(posterior, job.config.questions).values()),
            )
        posterior.table(quantiles)
        warnings = prior_warnings(posterior)
    if job.as_json:
        return job.emit(_document(posterior, quantiles, warnings, job.machine))
    blocks = paragraphs(warnings, "WARNING: "), describe(posterior, quantiles, posterior.model.measure)
    return job.show(dict, lambda: "\n\n".join(filter(None, [*blocks, paragraphs(posterior.model.notes, "")])))


def _document(posterior: Posterior, quantiles: Any, warnings: list[str], machine: Machine) -> Iterator[str]:
    """`posterior.to_dict()` as JSON, a run of groups at a time, so that millions of them need little memory."""
    head = posterior.to_dict(quantiles, slice(0))
    found = head["diagnostics"]
    added = {"warnings": found["warnings"] + warnings, "notes": posterior.model.notes, "device": machine.description}
    del head["groups"]
    yield encode(head | {"diagnostics": found | added})[:-1] + ',"groups":['
    for start in range(0, len(posterior.model), _GROUPS_AT_ONCE):
        groups = posterior.to_dict(quantiles, slice(start, start + _GROUPS_AT_ONCE))["groups"]
        yield "," * (start > 0) + encode(groups)[1:-1]
    yield "]}"


def _show_result(job: Job, result: Any, heading: Callable[[], str], drop: Iterable[str] = ()) -> None:
    """Print a check or a leave-one-out, below any warning about the posterior that it rests on."""

    def warned(posterior: Posterior, one: Any) -> dict[str, list[str]]:
        return {"warnings": [*warnings_of(posterior), *getattr(one, "warnings", ())]}

    if isinstance(batch := job.posterior, Batch):
        return job.show(
            lambda: (
                result.to_dict() | {str(key): one.to_dict() | warned(batch[key], one) for key, one in result.items()}
            ),
            lambda: describe_batch(batch, result, result.summary().drop(columns=list(drop), errors="ignore")),
        )
    warnings = warned(job.posterior, result)["warnings"]

    def text() -> str:
        table = result.summary().drop(columns=list(drop)).dropna(axis=1, how="all")
        return "\n".join(filter(None, [paragraphs(warnings, "WARNING: "), heading(), format_table(table)]))

    return job.show(lambda: result.to_dict() | {"warnings": warnings}, text)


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
        "failures": {str(index): str(failure.error) for index, failure in result.failures.items()},
        "unconverged": result.unconverged,
        "quantities": result.summary().to_dict("index"),
    }


def calibrate(job: Job) -> None:
    result = run_calibration(job)
    job.show(lambda: calibration_document(result), lambda: repr(result))
