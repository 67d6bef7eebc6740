"""A run's results as files."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxhier.report.findings import Findings
from jaxhier.report.formats import encode, write_csv
from jaxhier.report.page import pictures_of, render, render_batch
from jaxhier.report.questions import Questions

if TYPE_CHECKING:
    from jaxhier.analysis.calibration import Calibration


def write_files(findings: Findings, folder: str | Path) -> None:
    """Write summary.json, tables/*.csv, figures/*.svg and report.html into an existing, empty folder."""
    pictures = pictures_of(findings)
    _write(Path(folder), findings.as_json(), findings.tables, render(findings, pictures))
    for picture in pictures:
        _inside(folder, "figures", f"{picture.name}.svg").write_bytes(picture.svg)


def write_batch_files(
    documents: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
    questions: Questions,
    provenance: Mapping[str, Any],
    folder: str | Path,
) -> None:
    """`write_files` for many data sets, whose tidy `tables` are named as in findings. No figures."""
    _write(Path(folder), [encode(documents)], tables, render_batch(documents, tables, questions, provenance))


def write_calibration(result: "Calibration", folder: str | Path) -> None:
    """Add a calibration's coverage, ranks and plot to a folder of results."""
    from jaxhier.report.figures import draw_calibration

    write_csv(result.summary(), _inside(folder, "tables", "calibration.csv"))
    write_csv(result.ranks, _inside(folder, "tables", "calibration_ranks.csv"))
    _inside(folder, "figures", "calibration.svg").write_bytes(draw_calibration(result))


def _write(folder: Path, document: Iterable[str], tables: Mapping[str, pd.DataFrame], page: str) -> None:
    with (folder / "summary.json").open("w", encoding="utf-8") as file:
        file.writelines(itertools.chain(document, "\n"))
    for name, frame in tables.items():
        write_csv(frame, _inside(folder, "tables", f"{name}.csv"))
    (folder / "report.html").write_text(page, "utf-8")


def _inside(folder: str | Path, subfolder: str, name: str) -> Path:
    Path(folder, subfolder).mkdir(exist_ok=True)
    return Path(folder, subfolder, name)
