"""Kubernetes quantities as exact integers: CPU in thousandths, all else in whole units."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from moorage.kube.errors import BadValue, shown

CPU = "cpu"
MEMORY = "memory"
EPHEMERAL_STORAGE = "ephemeral-storage"
PODS = "pods"

LARGEST = 2**63 - 1

Quantity = str | int | float
"""A quantity as it was written. A CRD gives a field of this type the pattern of a quantity."""

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_LARGEST_FIRST = sorted((_BINARY | _DECIMAL).items(), key=lambda each: -each[1])
_SUFFIXES: dict[str, int | Fraction] = {
    "": 1,
    "m": Fraction(1, 10**3),
    "u": Fraction(1, 10**6),
    "n": Fraction(1, 10**9),
    **_BINARY,
    **_DECIMAL,
}
_FORM = re.compile(
    r"([+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40}))(?:([eE][+-]?\d{1,3})|([A-Za-z]{0,2}))", re.ASCII
)


class Amounts(dict[str, int]):
    """A parsed resource list. Equal lists are shared between objects, so never change one."""

    __slots__ = ()


NOTHING = Amounts()

_PLAIN = frozenset((str, int, float))


def parse_quantity(value: object, scale: int = 1) -> int:
    """Return `value` times `scale`, rounded up as Kubernetes rounds."""
    text = str(value).strip()
    match = _FORM.fullmatch(text)
    if match is None or (match[3] or "") not in _SUFFIXES:
        raise BadValue(
            f"{shown(value)} is not a quantity; write a number with an optional suffix, "
            "such as 500m, 2, 512Mi or 4Gi"
        )
    number, exponent, suffix = match.groups("")
    factor = _SUFFIXES[suffix]
    if number.isdigit() and suffix == "m":
        amount = -(-int(number) * scale // 1000)
    elif number.isdigit() and not exponent:
        amount = math.ceil(int(number) * factor * scale)
    elif (exact := Fraction(number + exponent)) < 0:
        raise BadValue(f"{shown(value)} is negative; use zero or more")
    else:
        amount = math.ceil(exact * factor * scale)
    if amount > LARGEST:
        raise BadValue(f"{shown(value)} does not fit in 64 bits; check its unit")
    return amount


def parse_amount(resource: str, value: object) -> int:
    return parse_quantity(value, scale_of(resource))


def scale_of(resource: str) -> int:
    """Return how many of moorage's amounts make one of a resource's own units."""
    return 1000 if resource == CPU else 1


def parse_number(value: object) -> Fraction:
    """Return a quantity exactly, whatever its sign."""
    match = _FORM.fullmatch(str(value).strip())
    if match is None or (match[3] or "") not in _SUFFIXES:
        raise BadValue(f"{shown(value)} is not a quantity; write a number such as 2, 0.5 or 4Gi")
    number, exponent, suffix = match.groups("")
    return Fraction(number + exponent) * _SUFFIXES[suffix]


def parse_amounts(resources: object) -> Amounts:
    if not isinstance(resources, dict):
        raise BadValue(f"{shown(resources)} is not a resource list; write it as {{cpu: 500m}}")
    items = tuple(resources.items())
    # True equals 1, so it would find a number's entry in the cache.
    if _PLAIN.issuperset(map(type, resources.values())):
        return _cached_amounts(items)
    return _amounts(items)


def _amounts(items: tuple[tuple[str, object], ...]) -> Amounts:
    amounts = Amounts()
    for name, value in items:
        if value is not None:
            try:
                amounts[name] = parse_amount(name, value)
            except BadValue as error:
                raise error.under(name) from None
    return amounts


_cached_amounts = lru_cache(maxsize=4096)(_amounts)


@lru_cache(maxsize=1024)
def format_amount(resource: str, amount: int) -> str:
    """The shortest exact quantity for an amount."""
    if resource == CPU:
        return str(amount // 1000) if amount % 1000 == 0 else f"{amount}m"
    if amount and is_bytes(resource):
        for suffix, factor in _LARGEST_FIRST:
            if amount % factor == 0:
                return f"{amount // factor}{suffix}"
    return str(amount)


def format_amounts(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in sorted(amounts.items())}


def is_bytes(resource: str) -> bool:
    return resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")
