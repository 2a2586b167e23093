"""Kubernetes' own CEL functions: quantities, versions, lists, sets and regular expressions.

A quantity or a version is kept as tagged bytes in one canonical form, so that `==` works. An
expression gets those inside a map, which has no `<`: bytes would put 40Gi before 5Gi.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from itertools import pairwise
from typing import Any

from moorage.kube.quantity import LARGEST, parse_number

_NUMBER = r"(0|[1-9][0-9]{0,18})"
_WORD = r"(?:0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_VERSION = re.compile(
    rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORD}(?:\.{_WORD})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_LOOSE_VERSION = re.compile(r"v?([0-9]{1,19})(?:\.([0-9]{1,19})(?:\.([0-9]{1,19})([-+].*)?)?)?")
_LONGEST_TEXT = 128
_MOST_REPEATS = 3
_WRAPPED = "quantity or version"


def quantity(amount: int | Fraction) -> bytes:
    return f"q{amount}".encode()


def version(text: str, normalise: bool = False) -> bytes:
    """Raises `ValueError`."""
    if normalise and (loose := _LOOSE_VERSION.fullmatch(text)):
        text = ".".join(str(int(each or 0)) for each in loose.groups()[:3]) + (loose[4] or "")
    if len(text) > _LONGEST_TEXT or not _VERSION.fullmatch(text):
        raise ValueError(f"{text[:_LONGEST_TEXT]!r} is not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def to_cel(value: object) -> object:
    """Wrap a quantity or a version for an expression, and leave any other value as it is."""
    return {_WRAPPED: value} if isinstance(value, bytes) else value


def call(function: Callable[..., object], *arguments: object) -> object:
    """Call one of `FUNCTIONS` with an expression's values, and return one."""
    unwrapped = (
        bytes(each.get(_WRAPPED, b"")) if isinstance(each, dict) else each for each in arguments
    )
    return to_cel(function(*unwrapped))


def _amount(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if value[:1] != b"q":
        raise ValueError("no such overload: a quantity is needed")
    return Fraction(value[1:].decode())


def _precedence(value: bytes) -> tuple[Any, ...]:
    if value[:1] != b"v" or not (parts := _VERSION.fullmatch(value[1:].decode())):
        raise ValueError("no such overload: a version is needed")
    words = parts[4].split(".") if parts[4] else []
    ranks = [(0, int(each), "") if each.isdigit() else (1, 0, each) for each in words]
    return int(parts[1]), int(parts[2]), int(parts[3]), not ranks, ranks


def _compare(one: bytes, other: bytes) -> int:
    read: Callable[[bytes], Any] = _amount if one[:1] == b"q" else _precedence
    return int(read(one) > read(other)) - int(read(one) < read(other))


def _is_integer(value: bytes) -> bool:
    return (amount := _amount(value)).denominator == 1 and abs(amount) <= LARGEST


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return int(_amount(value))


def _parses(parse: Callable[..., object]) -> Callable[..., bool]:
    def parses(*arguments: object) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return parses


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    # Python's engine backtracks, so only patterns that cannot take it long are let through.
    bare = re.sub(r"\\.|\[[^\]]*\]|\(\?:", "x", pattern)
    has_choices = (
        len(re.findall(r"[*+{]", bare)) > _MOST_REPEATS or len(re.findall(r"[?|]", bare)) > 8
    )
    if has_choices or re.search(r"\)[*+{]", bare) or "[:" in pattern or len(text) > _LONGEST_TEXT:
        raise ValueError("unsupported: so intricate a pattern in find or findAll; use matches")
    found = [each[0] for each in re.finditer(pattern, text, re.ASCII)]
    return found if most < 0 else found[:most]


def _last_index(items: list[Any], item: object) -> int:
    return max((index for index, each in enumerate(items) if each == item), default=-1)


def _contains(items: list[Any], others: list[Any]) -> bool:
    return all(each in items for each in others)


FUNCTIONS: dict[str, Callable[..., object]] = {
    "quantity(STRING) MAP": lambda text: quantity(parse_number(text)),
    "isQuantity(STRING) BOOL": _parses(parse_number),
    "semver(STRING) MAP": version,
    "semver(STRING BOOL) MAP": version,
    "isSemver(STRING) BOOL": _parses(version),
    "isSemver(STRING BOOL) BOOL": _parses(version),
    ".compareTo(MAP MAP) INT": _compare,
    ".isGreaterThan(MAP MAP) BOOL": lambda one, other: _compare(one, other) > 0,
    ".isLessThan(MAP MAP) BOOL": lambda one, other: _compare(one, other) < 0,
    ".add(MAP MAP) MAP": lambda one, other: quantity(_amount(one) + _amount(other)),
    ".add(MAP INT) MAP": lambda one, other: quantity(_amount(one) + _amount(other)),
    ".sub(MAP MAP) MAP": lambda one, other: quantity(_amount(one) - _amount(other)),
    ".sub(MAP INT) MAP": lambda one, other: quantity(_amount(one) - _amount(other)),
    ".sign(MAP) INT": lambda value: _compare(value, quantity(0)),
    "sign(MAP) INT": lambda value: _compare(value, quantity(0)),
    ".isInteger(MAP) BOOL": _is_integer,
    ".asInteger(MAP) INT": _as_integer,
    ".asApproximateFloat(MAP) DOUBLE": lambda value: float(_amount(value)),
    ".major(MAP) INT": lambda value: _precedence(value)[0],
    ".minor(MAP) INT": lambda value: _precedence(value)[1],
    ".patch(MAP) INT": lambda value: _precedence(value)[2],
    ".isSorted(LIST) BOOL": lambda items: all(one <= other for one, other in pairwise(items)),
    ".sum(LIST) DYN": sum,
    ".min(LIST) DYN": min,
    ".max(LIST) DYN": max,
    ".indexOf(LIST DYN) INT": lambda items, item: items.index(item) if item in items else -1,
    ".lastIndexOf(LIST DYN) INT": _last_index,
    "sets.contains(LIST LIST) BOOL": _contains,
    "sets.equivalent(LIST LIST) BOOL": lambda a, b: _contains(a, b) and _contains(b, a),
    "sets.intersects(LIST LIST) BOOL": lambda a, b: any(each in a for each in b),
    ".find(STRING STRING) STRING": lambda text, pattern: "".join(_find_all(text, pattern, 1)),
    ".findAll(STRING STRING) LIST": _find_all,
    ".findAll(STRING STRING INT) LIST": _find_all,
}
"""By signature: a dot for a member function, the name, the parameters and the result."""
