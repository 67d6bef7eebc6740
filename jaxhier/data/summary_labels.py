"""How strongly a row's label says that the row sums up others."""

import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Claim(IntEnum):
    NONE = 0
    HINT = 1  # "Total Fitness", "All Saints": far more often a name
    LIKELY = 2  # "Total", "North total", "Combined": a summary if its numbers could be one
    PLAIN = 3  # "Total (95% CI)", "Grand total", "RE Model": never a name


_TOTALS = {"total", "totals", "subtotal", "subtotals", "totale", "totaal", "gesamt", "insgesamt", "summe"}
_PLAIN = _TOTALS - {"total"} | {"overall", "pooled"}
_KEYWORDS = (
    _TOTALS | _PLAIN | {"all", "sum", "summary", "combined", "mean", "average", "meta", "model", "effect", "effects"}
)
# Words that add nothing to a keyword, as in "Pooled odds ratio" and "D+L Overall".
_FILLER = re.compile(
    "grand|sub|weighted|estimates?|results?|size|studies|trials|groups|rows|events|of|for|the|analysis"
    "|random|fixed|common|equal|re|fe|ee|reml|dl|mh|iv|peto|mantel|haenszel|ci|or|rr|hr|rd|md|smd|odds|risk|hazard"
    "|ratio|difference|rate|95"
)
_ESTIMATOR = re.compile(r"\b(random|fixed|common|equal|re|fe|ee|reml) (effects?|model)\b")
_QUALIFIED = re.compile(rf"({'|'.join(_TOTALS | _PLAIN)})( ?:| [-–] | for | of |,)")
# Every keyword holds one of these. A search for each is several times quicker than one for any.
_STEMS = "tota", "gesamt", "sum", r"all\b", "pooled", "combined", "mean", "average", "meta", "model", "effect"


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
    plain = re.sub(r"[(\[].*|\b(d\+l|m-h|i-v)\b", " ", label)  # less remarks, and Stata's names for its methods
    words = re.findall(r"[^\W_]+", plain)
    keywords = _KEYWORDS.intersection(words)
    if keywords and all(word in _KEYWORDS or _FILLER.fullmatch(word) for word in words):
        explicit = keywords & _PLAIN or _ESTIMATOR.search(" ".join(words)) or re.search(r"\b(ci|grand|sub)\b", label)
        return Claim.PLAIN if explicit else Claim.LIKELY
    if words and (words[-1] in _TOTALS | _PLAIN or _QUALIFIED.match(label) or _ESTIMATOR.match(" ".join(words))):
        return Claim.LIKELY
    return Claim.HINT if keywords else Claim.NONE
