"""A run's results as files."""

import json
from pathlib import Path

from jaxhier.report.findings import Findings
from jaxhier.report.page import pictures_of, render
from jaxhier.report.tables import write_csv


def write_files(findings: Findings, folder: str | Path) -> None:
    """Write summary.json, tables/*.csv, figures/*.svg and report.html into an existing, empty folder."""
    folder = Path(folder)
    document = json.dumps(findings.to_dict(), allow_nan=False)
    (folder / "summary.json").write_text(document + "\n", "utf-8")
    (folder / "tables").mkdir()
    for name, frame in findings.tables.items():
        write_csv(frame, folder / "tables" / f"{name}.csv")
    pictures = pictures_of(findings)
    for picture in pictures:
        (folder / "figures").mkdir(exist_ok=True)
        (folder / "figures" / f"{picture.name}.svg").write_bytes(picture.svg)
    (folder / "report.html").write_text(render(findings, pictures), "utf-8")
