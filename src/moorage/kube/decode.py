"""From JSON, as bytes or as dictionaries, to typed objects; errors name the field."""

import re
from functools import cache
from typing import Any, TypeVar

import msgspec

from moorage.kube.errors import BadValue
from moorage.kube.quantity import Amounts, parse_amounts

T = TypeVar("T")

LONGEST_ANNOTATION = 32_768
"""In characters. Whoever can write an object can forge any record on it."""

_LOCATED = re.compile(r"(?P<problem>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>[^`]*)`)?", re.DOTALL)
_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "datetime": "a time",
}


def from_dict(type_: type[T], value: object) -> T:
    """Raises `BadValue`. A null field reads as an absent one, as it does for the API server."""
    try:
        return msgspec.convert(value, type_, dec_hook=_custom)
    except msgspec.ValidationError:
        pass
    try:
        return msgspec.convert(without_nulls(value), type_, dec_hook=_custom)
    except msgspec.ValidationError as error:
        raise _explained(error) from None


def from_json(type_: type[T], data: bytes | msgspec.Raw) -> T:
    """Like `from_dict`, but fields that the type lacks are never built."""
    try:
        decoded: T = json_decoder(type_).decode(data)  # type: ignore[arg-type]
    except msgspec.ValidationError:
        return from_dict(type_, msgspec.json.decode(data))
    return decoded


def from_annotation(type_: type[T], text: str, *, longest: int = LONGEST_ANNOTATION) -> T | None:
    """Decode a record; `None` if the text is too long, or is not such JSON, however it is wrong."""
    if len(text) > longest:
        return None
    try:
        return from_json(type_, text.encode())
    except (ValueError, RecursionError):
        return None


@cache
def json_decoder(type_: type[Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type_, dec_hook=_custom)


def without_nulls(value: object) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [without_nulls(each) for each in value if each is not None]
    return value


def _custom(type_: type, value: object) -> object:
    if type_ is Amounts:
        return parse_amounts(value)
    raise NotImplementedError(type_)


def _explained(error: msgspec.ValidationError) -> BadValue:
    located = _LOCATED.fullmatch(str(error))
    assert located is not None
    path = (located["path"] or "").replace("[...]", "")
    if isinstance(error.__cause__, BadValue):
        return error.__cause__.under(path)
    return BadValue(_with_remedy(located["problem"]), path)


def _with_remedy(problem: str) -> str:
    if wrong := re.fullmatch(r"Expected `(.*)`, got `(.*)`", problem):
        kinds = [each for each in wrong[1].split(" | ") if each != "null"]
        wanted = " or ".join(_WORDS.get(each, each) for each in kinds)
        quotable = wanted == "text" and wrong[2] in ("int", "float", "bool")
        remedy = "put the value in quotes" if quotable else f"write {wanted} there"
        return f"found {_WORDS.get(wrong[2], wrong[2])} where {wanted} belongs; {remedy}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{missing[1]} is missing; add it"
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
        return f"{unknown[1]} is not a known field; check its spelling"
    if value := re.fullmatch(r"Invalid enum value (.*)", problem):
        return f"{value[1]} is not an allowed value; check its spelling and case"
    if "RFC3339" in problem:
        return "this is not a time; write it like 2030-01-01T00:00:00Z"
    problem = re.sub(r"`(\w+)`", lambda word: _WORDS.get(word[1], word[1]), problem)
    return f"{problem[:1].lower()}{problem[1:]}; correct the value"
