"""Users' text, made safe to print."""

import re

# Control characters, line separators, overrides of the writing direction, and what XML or UTF-8 cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def harmless(text: str) -> str:
    """The text with anything that would steer a terminal, or break a line, spelled out as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def harmless_lines(*blocks: str) -> str:
    """Blocks of text, one below another, with every line harmless."""
    return "\n".join(harmless(line) for block in blocks for line in block.split("\n"))
