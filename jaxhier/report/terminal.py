"""The findings, for a terminal."""

from jaxhier.escapes import harmless
from jaxhier.report.captions import captions
from jaxhier.report.findings import Findings
from jaxhier.report.prose import conclusions
from jaxhier.report.summary import accuracy, headline
from jaxhier.report.tables import as_warnings, format_table, joined, paragraphs

_ESSENTIAL = r"^mc_error$|(?<!_error)$"  # the columns that a terminal has room for


def describe_findings(findings: Findings) -> str:
    """What `jaxhier run` prints. Warnings come first, and again last if the run has not converged."""
    title = [harmless(findings.questions.title or ""), headline(findings.posterior)]
    tables = [
        f"{caption.title}\n{format_table(findings.shown(name).filter(regex=_ESSENTIAL), 30)}"
        for name, caption in captions(findings.questions.scale).items()
        if caption.printed and name in findings.tables
    ]
    return joined(
        [
            as_warnings(findings.warnings),
            "\n".join(title),
            *tables,
            paragraphs([*conclusions(findings), *map(accuracy, findings.fits), *findings.notes], "- "),
            "" if findings.converged else as_warnings(findings.warnings[:1]),
        ]
    )
