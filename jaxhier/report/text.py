"""Numbers and users' labels as text."""

import math


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since long labels often differ only at the end."""
    tail = most // 3
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"


def number(value: float, width: float = math.nan, digits: int = 3) -> str:
    """`digits` significant digits, or more where those would not resolve a tenth of `width`."""
    if value == 0 or not math.isfinite(value):
        return f"{abs(value) if value == 0 else value:g}"
    exponent = _exponent(value, digits)
    if value % 1 == 0 and abs(value) < 1e6:
        return f"{value:.0f}"
    if 0 < width < math.inf:
        digits = min(max(digits, exponent - _exponent(width, 2) + 2), 15)
    if -5 < exponent < (6 if digits < 6 else 15):
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def _exponent(value: float, digits: int) -> int:
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def chance(probability: float) -> str:
    return f"{probability:.1g}" if 0 < probability < 0.001 else f"{probability:.3f}"


def percent(probability: float) -> str:
    """A probability that is not rounded to a certainty."""
    if not 0.001 <= probability <= 0.999:
        return "under 0.1%" if probability < 0.5 else "over 99.9%"
    return f"{probability:.0%}" if 0.1 <= probability <= 0.9 else f"{probability:.1%}"


def level_name(level: float) -> str:
    return f"{100 * level:.10g}%"
