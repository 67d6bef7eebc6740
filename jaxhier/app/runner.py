"""A whole run: fit, answer the config's questions, print them, and write a result folder."""

import contextlib
import dataclasses
import platform
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from jaxhier import __version__
from jaxhier.analysis.checks import check
from jaxhier.analysis.leave_one_out import loo
from jaxhier.app import folder
from jaxhier.app.commands import Job, calibration_document, require_results, run_calibration
from jaxhier.data.datasets import CREDITS
from jaxhier.errors import InputError
from jaxhier.escapes import harmless
from jaxhier.posteriors.fitting import fit
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.progress import QUIET_SECONDS
from jaxhier.report import storage
from jaxhier.report.batches import describe_batch, documents_of, priors_table, summary_tables
from jaxhier.report.files import write_batch_files, write_calibration, write_files
from jaxhier.report.findings import gather
from jaxhier.report.formats import encode
from jaxhier.report.terminal import describe_findings

FORMAT = 1  # of the folder


class _Outcome(NamedTuple):
    document: Callable[[], Iterable[str]]
    text: Callable[[], str]
    write: Callable[[Path], None]


def run(job: Job, destination: folder.Destination) -> None:
    config = job.config
    job.posterior  # noqa: B018 (first, so that an improper posterior is the only message)
    resolved = config.resolved(destination.path)
    if config.data.by is None:
        resolved["priors"] = {name.removesuffix("_prior"): prior for name, prior in job.model.stated_priors.items()}
    libraries = {name: metadata.version(name) for name in ("jax", "jaxlib", "numpyro", "optax", "numpy")}
    record: dict[str, Any] = {
        "format": FORMAT,
        "seed": config.seed,
        "versions": {"jaxhier": __version__, "python": platform.python_version(), **libraries},
        "device": job.machine.description,
        "data_sha256": job.reader.table.digest,
        "command": "jaxhier run config.toml",
        "config": tomli_w.dumps(resolved),
    }
    outcome = _single(job, record) if config.data.by is None else _batch(job, record)

    def fill(staging: Path) -> None:
        outcome.write(staging)
        (staging / "config.toml").write_text(record.pop("config"), "utf-8")
        (staging / folder.RECORD).write_text(encode(record | {"files": folder.contents(staging)}) + "\n", "utf-8")

    with job.machine.alone():  # figures and saved draws take more kernels, which the others would not join
        if not job.machine.leader:
            return
        _announce(job, "Writing the results")
        with _noting("No results were written."):
            out = folder.publish(destination, fill)
        if out != destination.path and not destination.numbered:
            raise InputError(f"{destination.path} was taken while this run was at work, so its results are in {out}.")
        with _noting(f"Standard output is incomplete, but the results are in {out}."):
            ending = harmless(f"Results are in {out}; open report.html.")
            job.show(outcome.document, lambda: f"{outcome.text()}\n\n{ending}")
        if config.data.by is not None:
            job.count_failures(job.posterior)


@contextlib.contextmanager
def _noting(outcome: str) -> Iterator[None]:
    """Say what became of the results, if the machine fails in this block."""
    try:
        yield
    except OSError as error:
        error.add_note(outcome)
        raise


def _announce(job: Job, step: str) -> None:
    if job.machine.leader and (sys.stderr.isatty() or time.monotonic() - job.started > QUIET_SECONDS):
        print(f"{step} ...", file=sys.stderr)


def _single(job: Job, record: dict[str, Any]) -> _Outcome:
    config, posterior, chains = job.config, job.posterior, None
    if config.hmc is not None and config.method != "hmc":
        _announce(job, "Sampling")
        chains = fit(job.model, "hmc", seed=config.seed, **dataclasses.asdict(config.hmc))
    _announce(job, "Answering the questions")
    credit = [f"Data: {CREDITS[config.data.dataset]}"] if config.data.dataset else []
    findings = gather(posterior, config.questions, chains=chains, notes=credit, provenance=record)
    calibration = None if config.calibration is None else run_calibration(job)
    if calibration is not None:
        findings.extras["calibration"] = calibration_document(calibration)
    if type(posterior) is GridPosterior and posterior.mode.converged:
        findings.extras["mode"] = mode = posterior.mode.named(job.model)
        findings.notes += (f"The mode is at {', '.join(f'{name} = {value:.5g}' for name, value in mode.items())}.",)

    def write(staging: Path) -> None:
        write_files(findings, staging)
        storage.save(posterior, staging / storage.FILE, seed=config.seed)
        if chains is not None:
            storage.save(chains, staging / "chains.nc", seed=config.seed)
        if calibration is not None:
            write_calibration(calibration, staging)

    ending = "" if calibration is None else f"\n\n{calibration!r}"
    return _Outcome(findings.as_json, lambda: describe_findings(findings) + ending, write)


def _batch(job: Job, record: dict[str, Any]) -> _Outcome:
    batch, questions = job.posterior, job.config.questions
    summaries = summary_tables(batch, questions)
    require_results(batch)
    tables = summaries | {"priors": priors_table(batch)}
    documents = documents_of(batch, questions.quantiles)
    if count := questions.replicates_for(len(job.reader.table)):
        _announce(job, "Checking")
        for kind in "same", "new":
            result = check(batch, count, replicate=kind, statistics=questions.statistics, seed=questions.seed)
            tables[f"checks_{kind}"] = result.summary()
    if questions.loo:
        _announce(job, "Leaving one out")
        tables["loo"] = loo(batch).summary()
    warnings = {key: documents[str(key)]["diagnostics"]["warnings"] for key in batch}
    return _Outcome(
        lambda: [encode(documents)],
        lambda: describe_batch(batch, warnings, batch.errors, *summaries.values()),
        lambda staging: write_batch_files(documents, tables, questions, record, staging),
    )
