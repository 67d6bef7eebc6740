"""How strongly a row's label says that the row sums up others."""

import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Claim(IntEnum):
    NONE = 0
    HINT = 1  # "Total Fitness", "All Saints": far more often a name
    POSSIBLE = 2  # "Combined", "ALL", "League average": a summary if its numbers are those of one
    LIKELY = 3  # "Total", "North total": a summary if its numbers could be those of one
    PLAIN = 4  # "Total (95% CI)", "Grand total", "RE Model": never a name


_TOTALS = {"total", "totals", "subtotal", "subtotals", "totale", "totaal", "gesamt", "insgesamt", "summe"}
_STRONG = _TOTALS | {"overall", "pooled"}
_KEYWORDS = _STRONG | {"all", "sum", "summary", "combined", "mean", "average", "model", "effect", "effects"}
# Words that add nothing to a keyword, as in "Pooled odds ratio" and "D+L Overall".
_FILLER = re.compile(
    "grand|sub|weighted|estimates?|results?|size|studies|trials|groups|rows|events|of|for|the|meta|analysis"
    "|random|fixed|common|equal|re|fe|ee|reml|dl|mh|iv|peto|mantel|haenszel|ci|or|rr|hr|rd|md|smd|odds|risk|hazard"
    "|ratio|difference|rate|95"
)
_ESTIMATOR = re.compile(r"((random|fixed|common|equal|re|fe|ee|reml) (effects?|model)|meta analysis)\b")
_QUALIFIED = re.compile(rf"({'|'.join(_STRONG)})( ?:| [-–] | for | of |,)")
# Remarks in brackets, but not a study's year; and Stata's names for its methods.
_ASIDE = re.compile(r"[(\[](?!\d{4}[a-z]?\)).*|\b(d\+l|m-h|i-v)\b")
# Every claim holds one of these. A search for each is several times quicker than one for any.
_STEMS = "tota", "gesamt", "sum", r"all\b", "pooled", "combined", "mean", "average", "meta", "model", "effect", "predi"


def claims(labels: Sequence[str]) -> NDArray[np.int8]:
    """Each label's `Claim`. The labels are searched as one text, since a loop over millions would be slow."""
    found, text = np.zeros(len(labels), np.int8), "\0".join(labels).casefold()
    starts = sorted(match.start() for stem in _STEMS for match in re.finditer(stem, text))
    row, searched, known = 0, 0, dict[str, Claim]()
    for start in starts:
        row, searched = min(row + text.count("\0", searched, start), len(labels) - 1), start
        if labels[row] not in known:
            known[labels[row]] = _claim(labels[row].casefold())
        found[row] = known[labels[row]]
    return found


def _claim(label: str) -> Claim:
    words = re.findall(r"[^\W_]+", _ASIDE.sub(" ", label))
    text, keywords = " ".join(words), _KEYWORDS.intersection(words)
    generic = [word in _KEYWORDS or _FILLER.fullmatch(word) is not None for word in words]
    if re.fullmatch("(95 )?predict(ion|ive) interval", text):
        return Claim.PLAIN
    if keywords and all(generic):
        if keywords & _STRONG - {"total"} or _ESTIMATOR.search(text) or re.search(r"\b(ci|grand|sub)\b", label):
            return Claim.PLAIN
        return Claim.LIKELY if "total" in words or len(words) > 1 else Claim.POSSIBLE
    if words and (words[-1] in _STRONG or _QUALIFIED.match(label) or _ESTIMATOR.match(text)):
        return Claim.LIKELY
    if keywords and (all(generic[:2]) or words[-1] in ("average", "mean", "combined")):
        return Claim.POSSIBLE
    return Claim.HINT if keywords else Claim.NONE
