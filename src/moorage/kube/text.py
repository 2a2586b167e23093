"""Text made fit to show: safe for a terminal or a log, and short enough for a status."""


def printable(text: str, *, keep_lines: bool = False) -> str:
    """Spell out control characters, so that a name or message cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or (keep_lines and char == "\n") else repr(char)[1:-1]
        for char in text
    )


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 4]} ..."
