"""Tables as text, for terminals and spreadsheets."""

import csv
import math
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxhier.inference.posterior import Posterior
from jaxhier.inference.summaries import LEVELS
from jaxhier.report.captions import captions
from jaxhier.report.scales import Scale
from jaxhier.report.text import chance, harmless, number, shorten

if TYPE_CHECKING:
    from jaxhier.report.findings import Findings

NO_MOMENT = "none"
_BOUND = re.compile(r"q[\d.e-]+|lower|upper")
_MOMENTS, _CENTRES = ("mean", "sd"), ("mean", "raw", "observed")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_ESSENTIAL = r"^mc_error$|(?<!_error)$"  # the columns that a terminal has room for
_NEGATIVE = re.compile(r"-\d+(\.\d+)?")


class Cells(NamedTuple):
    """A table in words. The first row is the header, and `textual` marks the columns that are not numbers."""

    rows: list[list[str]]
    textual: list[bool]
    notes: list[str]


def cells(frame: pd.DataFrame, most: int | None = 100) -> Cells:
    """The first `most` rows, each to the digits that its own uncertainty warrants."""
    shown = with_index(frame.iloc[:most])
    columns = [(str(name), column.to_numpy()) for name, column in shown.items()]
    textual = [values.dtype.kind not in "fiu" for _, values in columns]
    bounds = [values for name, values in columns if _BOUND.fullmatch(name) and values.dtype.kind == "f"]
    with np.errstate(invalid="ignore"):
        widths = np.ptp(bounds, axis=0) / 4 if len(bounds) > 1 else dict(columns).get("sd")
    texts = [_column(name, values, widths) for name, values in columns]
    notes = []
    if any(NO_MOMENT in found for (name, _), found in zip(columns, texts, strict=True) if name in _MOMENTS):
        notes.append(f"{NO_MOMENT}: the moment does not exist, because the posterior's tail is too heavy.")
    if len(shown) < len(frame):
        notes.append(f"The first {len(shown):,} of {len(frame):,} rows.")
    header = [harmless(name) for name, _ in columns]
    return Cells([header, *map(list, zip(*texts, strict=True))], textual, notes)


def _column(name: str, values: np.ndarray, widths: np.ndarray | None) -> list[str]:
    missing = NO_MOMENT if name in _MOMENTS else "-"
    if values.dtype.kind != "f":
        return [missing if pd.isna(value) is True else _text(value) for value in values.tolist()]
    return [
        missing if math.isnan(value) else text
        for value, text in zip(values, _numbers(name, values, widths), strict=True)
    ]


def _numbers(name: str, values: np.ndarray, widths: np.ndarray | None) -> list[str]:
    """`widths` is roughly each row's sd, which sets how many digits of a distant location matter."""
    finite = values[np.isfinite(values)]
    if name.endswith("_error"):
        return [number(value, digits=2) for value in values]
    if name.startswith(("p_", "P(")):
        return list(map(chance, values))
    if not np.any(finite % 1) and np.all(np.abs(finite) < 1e15):
        return [f"{value + 0:.0f}" for value in values]
    if not (name in _CENTRES or _BOUND.fullmatch(name)):
        return list(map(number, values))
    if widths is None:
        gaps = np.diff(np.unique(finite))
        widths = np.full(len(values), np.median(gaps) * len(gaps) / 4 if len(gaps) else np.nan)
    return list(map(number, values, widths))


def _text(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else harmless(str(value))


def with_index(frame: pd.DataFrame, unnamed: str = "") -> pd.DataFrame:
    """The frame with its index as leading columns, unless that only counts the rows."""
    if frame.index.name is None and frame.index.dtype.kind in "iu":
        return frame
    return frame.reset_index(names=[name or unnamed for name in frame.index.names], allow_duplicates=True)


def format_table(frame: pd.DataFrame, most: int | None = 100) -> str:
    """A table for a terminal, cut after `most` rows."""
    rows, textual, notes = cells(frame, most)
    # A last column of text, such as an error, pushes nothing aside and so is left whole.
    rows = [[*(shorten(text, 48) for text in row[:-1]), *row[-1:]] for row in rows]
    widths = [max(map(_columns_taken, column)) for column in zip(*rows, strict=True)]

    def padded(text: str, width: int, left: bool) -> str:
        space = " " * (width - _columns_taken(text))
        return text + space if left else space + text

    return "\n".join([*("  ".join(map(padded, row, widths, textual)).rstrip() for row in rows), *notes])


def _columns_taken(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(bool(unicodedata.combining(character)) for character in text)


def own_scale(posterior: Posterior, quantiles: Sequence[float], scale: Scale) -> pd.DataFrame:
    """The quantiles of the population's centre, of a new group and of each group, as ratios or correlations.

    Only quantiles carry over a monotone map. Of a regression's coefficients, only ratios mean anything.
    """
    summary, hyper = posterior.summary(quantiles), posterior.model.hyper.values()
    kept = [axis == "location" and (not index or scale.forward is np.exp) for axis, _, index in hyper]
    return scale.shown(summary.iloc[np.append(kept, np.ones(len(summary) - len(kept), bool)), 2:])


def headline(posterior: Posterior) -> str:
    """The model, its priors and the method, in one line."""
    model = posterior.model
    priors = ", ".join(f"{name} = {spec}" for name, spec in (model.priors or {}).items())
    covariates = "" if model.design is None else f" with the covariates {', '.join(model.design.levels)}"
    groups = f"{len(model):,} group{'s' * (len(model) > 1)}"
    return harmless(f"{model.name} model of {groups}{covariates}; method {posterior.method}; {priors}".strip("; "))


def accuracy(posterior: Posterior) -> str:
    """What the method's diagnostics say, in a sentence."""
    found = posterior.diagnostics
    if "grid" in found:
        text = f"Grid of {' x '.join(map(str, found['grid']))} points, estimated error {found['error']:.1g}"
        return text + (f"; mass outside the window {found['mass_outside']:.2g}." if "mass_outside" in found else ".")
    if "divergences" not in found:
        return ""
    settings, rhat, ess = found["settings"], found["max_rhat"] or math.nan, found["min_ess_bulk"] or math.nan
    text = (
        f"{settings['chains']:,} chains of {settings['draws']:,} draws: {found['divergences']} divergences, "
        f"R-hat at most {rhat:.3f}, bulk ESS at least {ess:,.0f}"
    )
    scores = [abs(score) for score in found["errors_from_grid"].values() if score is not None]
    return text + (f"; within {max(scores):.1f} Monte Carlo errors of the grid." if scores else ".")


def describe(posterior: Posterior, quantiles: Sequence[float] = LEVELS, measure: str | None = None) -> str:
    """What `jaxhier fit` prints."""
    measure = measure or posterior.model.measure
    scale, evidence = Scale.of(measure), posterior.log_evidence
    summary = format_table(posterior.summary(quantiles))
    blocks = [summary if measure is None else f"On the scale of the {scale.title}\n{summary}"]
    if scale.transformed:
        blocks.append(f"On the scale of the {scale.name}\n{format_table(own_scale(posterior, quantiles, scale))}")
    closing = [accuracy(posterior), "" if evidence is None else f"Log evidence {evidence:.5f}."]
    return _joined([_warnings(posterior.diagnostics["warnings"]), headline(posterior), *blocks, " ".join(closing)])


def describe_findings(findings: "Findings") -> str:
    """What `jaxhier run` prints. Warnings come first, and again last if the run has not converged."""
    from jaxhier.report.prose import conclusions

    title = [harmless(findings.questions.title or ""), headline(findings.posterior)]
    tables = [
        f"{caption.title}\n{format_table(findings.shown(name).filter(regex=_ESSENTIAL), 30)}"
        for name, caption in captions(findings.questions.scale).items()
        if caption.printed and name in findings.tables
    ]
    return _joined(
        [
            _warnings(findings.warnings),
            "\n".join(title),
            *tables,
            paragraphs([*conclusions(findings), *map(accuracy, findings.fits), *findings.notes], "- "),
            "" if findings.converged else _warnings(findings.warnings[:1]),
        ]
    )


def _warnings(warnings: Iterable[str]) -> str:
    return paragraphs(warnings, "WARNING: ")


def paragraphs(texts: Iterable[str], lead: str) -> str:
    wrapper = textwrap.TextWrapper(110, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(harmless(text)) for text in texts if text)


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(block.strip("\n").rstrip() for block in blocks if block.strip())


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write UTF-8 at full precision, with an apostrophe before text that a spreadsheet would evaluate."""
    frame = with_index(frame, "quantity")
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([_inert(name) for name in map(str, frame.columns)])
        for start in range(0, len(frame), 2**16):
            columns = (_fields(column) for _, column in frame.iloc[start : start + 2**16].items())
            writer.writerows(zip(*columns, strict=True))


def _fields(column: pd.Series) -> list[Any]:
    values = column.to_numpy(object, na_value=None, copy=True).tolist()
    return values if column.dtype.kind in "fiub" else list(map(_inert, values))


def _inert(value: Any) -> Any:
    formula = isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE.fullmatch(value)
    return f"'{value}" if formula else value
