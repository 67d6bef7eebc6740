"""The report as one HTML page, with no scripts and no references to anything outside it."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

import jaxhier
from jaxhier.errors import InputError
from jaxhier.inference.posterior import Posterior
from jaxhier.report.captions import SECTIONS, captions
from jaxhier.report.findings import Findings, gather
from jaxhier.report.prose import conclusions, method
from jaxhier.report.questions import Questions
from jaxhier.report.tables import cells, headline
from jaxhier.report.text import harmless

if TYPE_CHECKING:
    from jaxhier.report.figures import Picture

_MOST_ROWS = 200


def report(posterior: Posterior, path: str | Path, *, overwrite: bool = False, **questions: Any) -> Findings:
    """Write the report to `path` and return its findings. The keywords are the fields of `Questions`."""
    path, asked = Path(path), Questions.of(questions)
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path} must name a file in a folder that exists.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    keywords = "".join(f", {name}={value!r}" for name, value in questions.items())
    provenance = {
        "seed": asked.seed,
        "versions": {"jaxhier": jaxhier.__version__},
        "command": f"jaxhier.report(posterior, {path.name!r}{keywords})",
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
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "harmless": harmless}
    template = resources.files("jaxhier.report").joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        title=findings.questions.title or "Partial pooling report",
        headline=headline(findings.posterior),
        converged=findings.converged,
        warnings=findings.warnings,
        conclusions=conclusions(findings),
        notes=findings.notes,
        sections=[section for name in SECTIONS if any((section := _section(findings, pictures, name))[1:])],
        method=method(findings),
        provenance=list(_flattened(findings.provenance)),
    )


def _section(
    findings: Findings, pictures: Sequence["Picture"], name: str
) -> tuple[str, list[Any], list[Any]]:
    tables = [
        (key, caption, cells(frame, _MOST_ROWS), caption.printed or len(frame) == 1)
        for key, caption in captions(findings.questions.scale).items()
        if caption.section == name and (frame := findings.tables.get(key)) is not None
    ]
    return name, [picture for picture in pictures if picture.section == name], tables


def _flattened(provenance: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in provenance.items():
        lines = (
            [f"{key}: {part}" for key, part in value.items()] if isinstance(value, Mapping) else [str(value)]
        )
        text = "\n".join(harmless(line.expandtabs(4)) for line in "\n".join(lines).splitlines())
        yield name.replace("_", " "), text
