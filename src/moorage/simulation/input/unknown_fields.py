"""Finds the fields of an object that neither moorage nor upstream has."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import cache

from msgspec import inspect

from moorage.kube.errors import shown
from moorage.kube.field_help import UNREAD
from moorage.kube.meta import ApiObject, Json

_ENVELOPE = ("apiVersion", "kind", "metadata", "status")
_MOST_PER_MAPPING = 5

_Outline = dict[str, Sequence["_Outline"]]
"""A struct's fields, each with the structs that its value may be."""


def unknown_fields(type_: type[ApiObject], body: Json) -> Iterator[str]:
    """Yield a warning for each, with the near match. The body may be of any shape."""
    asked = {key: value for key, value in body.items() if key not in _ENVELOPE}
    for path, meant in _strays(_outline_of(type_), asked, ""):
        remedy = f"write {meant}" if meant else "check its spelling and indentation"
        yield f"a {type_.KIND.name} has no field {path}, so it does nothing; {remedy}"


@cache
def _outline_of(type_: type[ApiObject]) -> _Outline:
    return _outlines(inspect.type_info(type_), {})[0]


def _outlines(info: inspect.Type, made: dict[type, _Outline]) -> list[_Outline]:
    """Return the structs that a value of this type, or each of its items, may be."""
    match info:
        case inspect.UnionType(types=choices):
            return [outline for each in choices for outline in _outlines(each, made)]
        case inspect.CollectionType(item_type=item):
            return _outlines(item, made)
        # A type with no fields stands for a part of which only the presence is read.
        case inspect.StructType(fields=fields, cls=cls) if fields:
            if cls not in made:
                outline = made[cls] = _Outline()
                outline |= {each.encode_name: _outlines(each.type, made) for each in fields}
                outline |= {name: () for name in UNREAD.get(cls, ()) if name not in outline}
            return [made[cls]]
    return []


def _strays(outline: _Outline, value: object, path: str) -> list[tuple[str, str]]:
    """List the paths of the unknown fields in a value, each with the near match."""
    if type(value) is list:
        return [stray for each in value for stray in _strays(outline, each, path)]
    if type(value) is not dict:
        return []
    found = []
    if not outline.keys() >= value.keys():
        for key in [each for each in value if each not in outline][:_MOST_PER_MAPPING]:
            name = key if str(key).isalnum() and len(key) < 60 else shown(key)
            found.append((f"{path}{name}", "".join(get_close_matches(name, list(outline), 1))))
    for key, each in value.items():
        for inner in outline.get(key, ()):
            found += _strays(inner, each, f"{path}{key}.")
    return found
