"""Users' text in plots, drawn as it was written."""

import functools
from collections.abc import Iterable
from typing import Any

from matplotlib import font_manager, rcParams

from jaxhier.escapes import harmless
from jaxhier.report.text import shorten

_UNKNOWN = "?"


def literal(texts: Iterable[Any], most: int) -> tuple[list[str], dict[str, Any]]:
    """The texts, cut to `most` characters, and the properties with which Matplotlib draws them verbatim.

    A character that the current fonts lack comes from another installed font or, failing that, is replaced.
    """
    labels = [shorten(harmless(str(text)), most) for text in texts]
    families = list(rcParams["font.family"])
    missing = {character for label in labels if not label.isascii() for character in label}
    for family in families:
        missing = missing and missing - _characters(family)
    for family in _installed() if missing else ():
        if missing and missing & _characters(family):
            families.append(family)
            missing -= _characters(family)
    table = dict.fromkeys(map(ord, missing), _UNKNOWN)
    style = {"parse_math": False, "usetex": False, "fontfamily": families}
    return [label.translate(table) for label in labels], style


def _installed() -> list[str]:
    """Upright fonts, less Matplotlib's own of mathematical symbols and of placeholders."""
    fonts = (font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400))
    return sorted({font.name for font in fonts if not font.name.startswith(("cm", "STIX", "Last Resort"))})


@functools.lru_cache(32)
def _characters(family: str) -> frozenset[str]:
    try:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        return frozenset(map(chr, font_manager.get_font(path).get_charmap()))
    except (OSError, RuntimeError):  # a font that has been removed, or that FreeType cannot read
        return frozenset()
