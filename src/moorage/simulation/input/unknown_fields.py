"""Finds the fields of an object that neither moorage nor upstream has."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache

from msgspec import inspect

from moorage.kube.errors import shown
from moorage.kube.field_help import UNREAD
from moorage.kube.meta import ApiObject, Json

_ENVELOPE = ("apiVersion", "kind", "metadata", "status")
_MOST_PER_MAPPING = 5


def unknown_fields(type_: type[ApiObject], body: Json) -> Iterator[str]:
    """Yield a warning for each, with the near match. The body may be of any shape."""
    asked = {key: value for key, value in body.items() if key not in _ENVELOPE}
    for path, meant in _strays(_info_of(type_), asked, ""):
        remedy = f"write {meant}" if meant else "check its spelling and indentation"
        yield f"a {type_.KIND.name} has no field {path}, so it does nothing; {remedy}"


@cache
def _info_of(type_: type[ApiObject]) -> inspect.Type:
    return inspect.type_info(type_)


def _strays(info: inspect.Type, value: object, path: str) -> Iterator[tuple[str, str]]:
    match info, value:
        case inspect.UnionType(types=choices), _:
            for each in choices:
                yield from _strays(each, value, path)
        case inspect.CollectionType(item_type=item), list(items):
            for each in items:
                yield from _strays(item, each, path)
        # A type with no fields stands for a part of which only the presence is read.
        case inspect.StructType(fields=fields, cls=cls), dict(given) if fields:
            types = {field.encode_name: field.type for field in fields}
            known = [*types, *UNREAD.get(cls, ())]
            for key in [each for each in given if each not in known][:_MOST_PER_MAPPING]:
                name = key if str(key).isalnum() and len(key) < 60 else shown(key)
                yield f"{path}{name}", "".join(get_close_matches(name, known, 1))
            for key, each in types.items():
                if key in given:
                    yield from _strays(each, given[key], f"{path}{key}.")
