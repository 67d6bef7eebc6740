"""The report as one HTML page, with no scripts and no references to anything outside it."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

import jaxhier
from jaxhier.escapes import harmless
from jaxhier.posteriors.posterior import Posterior
from jaxhier.report.captions import SECTIONS, captions
from jaxhier.report.findings import Findings, gather
from jaxhier.report.formats import writable
from jaxhier.report.prose import conclusions, method
from jaxhier.report.questions import Questions
from jaxhier.report.summary import headline
from jaxhier.report.tables import cells

if TYPE_CHECKING:
    from jaxhier.report.figures import Picture

_MOST_ROWS, _MOST_WARNINGS = 200, 20


def write_report(posterior: Posterior, path: str | Path, *, overwrite: bool = False, **questions: Any) -> Findings:
    """Write the report to `path` and return its findings. The keywords are the fields of `Questions`."""
    asked, path = Questions.of(questions), writable(path, overwrite)
    keywords = "".join(f", {name}={value!r}" for name, value in questions.items())
    provenance = {
        "seed": asked.seed,
        "versions": {"jaxhier": jaxhier.__version__},
        "command": f"jaxhier.write_report(posterior, {path.name!r}{keywords})",
    }
    findings = gather(posterior, asked, provenance=provenance)
    page = render(findings, pictures_of(findings))
    with path.open("w" if overwrite else "x", encoding="utf-8") as file:
        file.write(page)
    return findings


def pictures_of(findings: Findings) -> list["Picture"]:
    """The figures, if they were asked for. Only then is Matplotlib imported."""
    if not findings.questions.figures:
        return []
    from jaxhier.report.figures import draw_figures

    return draw_figures(findings)


def render(findings: Findings, pictures: Sequence["Picture"]) -> str:
    return _page(
        findings.questions,
        {name: findings.shown(name) for name in findings.tables},
        pictures,
        findings.provenance,
        headline=headline(findings.posterior),
        converged=findings.converged,
        warnings=findings.warnings,
        conclusions=conclusions(findings),
        notes=findings.notes,
        method=method(findings),
    )


def render_batch(
    documents: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
    questions: Questions,
    provenance: Mapping[str, Any],
) -> str:
    """The page for many data sets, whose `documents` are those of `Batch.to_dict`."""
    fitted = {key: document["diagnostics"] for key, document in documents.items() if "error" not in document}
    warnings = [f"{key}: {warning}" for key, found in fitted.items() for warning in found["warnings"]]
    warnings += [f"{key}: {document['error']}" for key, document in documents.items() if key not in fitted]
    notes = [f"{key}: {note}" for key, found in fitted.items() for note in found.get("notes", ())]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"summary.json holds {len(warnings) - _MOST_WARNINGS:,} more."]
    return _page(
        questions,
        {name: table.dropna(axis="columns", how="all") for name, table in tables.items()},
        [],
        provenance,
        headline=f"{len(documents):,} data sets",
        converged=all(found["converged"] for found in fitted.values()),
        warnings=warnings,
        conclusions=[f"Data sets with a posterior: {len(fitted):,} of {len(documents):,}."],
        notes=[*notes[:_MOST_WARNINGS], "The whole tables are in the folder tables/."],
        method=["Each data set has its own posterior. Groups are pooled within a data set, never across them."],
    )


def _page(
    questions: Questions,
    tables: Mapping[str, pd.DataFrame],
    pictures: Sequence["Picture"],
    provenance: Mapping[str, Any],
    **words: Any,
) -> str:
    shown = [
        (name, caption, cells(tables[name], _MOST_ROWS), caption.printed or len(tables[name]) == 1)
        for name, caption in captions(questions.scale).items()
        if name in tables
    ]
    sections = [
        (name, [one for one in pictures if one.section == name], [one for one in shown if one[1].section == name])
        for name in SECTIONS
    ]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "harmless": harmless}
    template = resources.files("jaxhier.report").joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        title=questions.title or "Partial pooling report",
        sections=[section for section in sections if any(section[1:])],
        provenance=list(_flattened(provenance)),
        **words,
    )


def _flattened(provenance: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in provenance.items():
        lines = [f"{key}: {part}" for key, part in value.items()] if isinstance(value, Mapping) else [str(value)]
        text = "\n".join(harmless(line.expandtabs(4)) for line in "\n".join(lines).splitlines())
        yield name.replace("_", " "), text
