"""Text made fit to show: safe for a terminal or a log, and short enough for a status."""

import re

_CONTROL = re.compile(rb"\x7f|\xc2[\x80-\x9f]")


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spell out control characters, so that a name or message cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else repr(char)[1:-1]
        for char in text
    )


def printable_json(encoded: bytes) -> bytes:
    """Escape the control characters that JSON lets stand bare, which a terminal would obey."""
    if b"\xc2" not in encoded and b"\x7f" not in encoded:
        return encoded
    return _CONTROL.sub(lambda found: b"\\u%04x" % found[0][-1], encoded)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 4]} ..."
