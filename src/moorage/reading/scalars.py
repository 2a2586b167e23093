"""What an unquoted YAML value means to kubectl."""

import math
import re

from moorage.reading.faults import BadText

Scalar = str | int | float | bool | None

# kubectl also takes a lone y or n for a boolean. Those stay text here: Python's YAML writers leave
# such a name unquoted.
_WORDS: dict[str, Scalar] = {
    spelling: meaning
    for words, meaning in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[+-]?(?:0[xX][\da-fA-F]+|0[bB][01]+|0[oO][0-7]+|(0[0-7]*)|[1-9]\d*)", re.A)
_FLOAT = re.compile(r"[+-]?(?:\.\d+|\d+(?:\.\d*)?)(?:[eE][+-]?\d+)?", re.A)
_NOT_FINITE = re.compile(r"[+-]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_LONGEST_NUMBER = 400


def plain_value(text: str) -> Scalar:
    """Dates, `12:30` and `=` are text; `1e3` is 1000 and `0644` is octal."""
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if text[0] not in "0123456789+-." or len(text) > _LONGEST_NUMBER:
        return text
    digits = text.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        return int(digits, 8 if integer[1] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return _whole_if_possible(number)
    if _NOT_FINITE.fullmatch(text):
        raise BadText(f"{text} is no value that Kubernetes can store; write a number, or quote it")
    return text


def _whole_if_possible(number: float) -> int | float:
    """kubectl sends 2.0 as 2, so it serves where a whole number belongs."""
    return int(number) if number.is_integer() and abs(number) < 2**63 else number
