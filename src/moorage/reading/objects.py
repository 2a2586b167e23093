"""From parsed values to documents: lists flattened, nulls dropped, the envelope checked."""

import gc
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

from moorage.job_kinds import document as job_kind
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError, shown
from moorage.kube.kinds import TYPES
from moorage.kube.meta import Json
from moorage.kube.times import format_time, seconds_of
from moorage.reading import limits
from moorage.reading.faults import foreign_text

_TEXT_MAPS = frozenset(("labels", "annotations", "nodeSelector", "matchLabels"))
_PLAIN = frozenset((str, int, bool, type(None)))
_SEQUENCES = (list, tuple)
_CONTAINERS = (dict, *_SEQUENCES, Mapping)
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_API_VERSION = re.compile(r"(?:[a-z0-9.-]+/)?[a-z][a-z0-9-]*")
_KINDS = {
    (group, name.lower()): name
    for group, kind in (
        *((each.KIND.group, each.KIND.name) for each in TYPES),
        ("batch", "CronJob"),
        ("", ""),
    )
    for name in (kind, f"{kind}List")
}


def read_objects(objects: Iterable[Mapping[str, Any]], source: str) -> list[Document]:
    """Documents that share nothing with `objects`. Raises `InputError`."""
    documents: list[Document] = []
    with collector_paused():
        for number, each in enumerate([objects] if isinstance(objects, Mapping) else objects, 1):
            where = f"{source}, item {number}"
            try:
                copy = (copier := _Copier()).copy(each, 0)
            except BadValue as fault:
                raise InputError(f"{where}: {fault}") from None
            (add_documents if copier.has_null else _flatten)(documents, copy, where)
    if not documents:
        raise InputError(f"{source}: there are no objects; give at least one, such as a Node")
    return documents


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the cycle collector. Reading makes millions of containers, and no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def add_documents(documents: list[Document], value: Any, source: str) -> None:
    """Add the objects in a freshly parsed value, which is changed in place."""
    if type(value) in (dict, list):
        try:
            _drop_nulls(value, limits.MOST_DEPTH)
        except BadValue as fault:
            raise InputError(f"{source}: {fault}") from None
    if value is not None:
        _flatten(documents, value, source)


def _drop_nulls(container: Any, room: int, parent: Any = None) -> None:
    """As the API server does: a null field is absent, but a null label is empty."""
    if not room:
        raise BadValue(limits.TOO_DEEP)
    has_null = False
    for each in container.values() if type(container) is dict else container:
        if type(each) is str:
            continue
        if type(each) is dict or type(each) is list:
            _drop_nulls(each, room - 1, container)
        elif each is None:
            has_null = True
    if not has_null:
        return
    if type(container) is list:
        container[:] = [each for each in container if each is not None]
        return
    is_text_map = type(parent) is dict and any(parent.get(key) is container for key in _TEXT_MAPS)
    for key in [key for key, each in container.items() if each is None]:
        if is_text_map:
            container[key] = ""
        else:
            del container[key]


def _flatten(documents: list[Document], value: Any, source: str) -> None:
    if type(value) is list:
        items = value
    elif type(value) is not dict:
        raise InputError(f"{source}: {_not_an_object(value)}")
    elif _is_list(value):
        items = _items_of(value, source)
    else:
        documents.append(_checked(Document(value, source)))
        return
    for number, item in enumerate(items, 1):
        _flatten(documents, item, f"{source}, item {number}")


def _not_an_object(value: object) -> str:
    return foreign_text(str(value)) or (
        f"{shown(value)} is not a Kubernetes object; give a mapping with apiVersion and kind"
    )


def _is_list(body: Json) -> bool:
    kind = body.get("kind")
    if type(kind) is not str or not kind.endswith("List"):
        return False
    # A custom kind may end in List too, but its objects have names.
    meta = body.get("metadata")
    return "items" in body or not (type(meta) is dict and meta.get("name"))


def _items_of(body: Json, source: str) -> list[Any]:
    items = body.get("items", [])
    if type(items) is not list:
        raise InputError(f"{source}: {body['kind']}: items is not a list; start each item with -")
    if kind := body["kind"].removesuffix("List"):
        for item in items:
            if type(item) is dict:
                item["kind"] = item.get("kind") or kind
                item["apiVersion"] = item.get("apiVersion") or body.get("apiVersion")
    return items


def _checked(document: Document) -> Document:
    body = document.body
    if body.get("kind") == job_kind.KIND:
        body.setdefault("apiVersion", job_kind.API_VERSION)
    for field, example in (("kind", "Pod"), ("apiVersion", "v1")):
        value = body.get(field)
        if type(value) is not str or not value:
            raise InputError(f"{document.source}: {_envelope_problem(document, field, example)}")
    if problem := _misspelling(body["apiVersion"], body["kind"]):
        raise InputError(f"{document.source}: {problem}")
    if body["kind"] == "Status" and body.get("status") == "Failure":
        raise InputError(
            f"{document.source}: this is the API server's refusal, {shown(body.get('message'))}; "
            "fetch the objects again"
        )
    return document


@lru_cache(maxsize=256)
def _misspelling(api_version: str, kind: str) -> str | None:
    """Say what is misspelt. Unnoticed, the kind would be passed over as one of no account."""
    if not _API_VERSION.fullmatch(api_version):
        return foreign_text(api_version) or (
            f"{shown(api_version)} is not an apiVersion; write it like v1 or apps/v1"
        )
    if not _KIND.fullmatch(kind):
        return foreign_text(kind) or f"{shown(kind)} is not a kind; write one word, such as Pod"
    meant = _KINDS.get((api_version.rpartition("/")[0], kind.lower()), kind)
    return None if meant == kind else f"{shown(kind)} is not a kind; write {meant}"


def _envelope_problem(document: Document, field: str, example: str) -> str:
    body = document.body
    if field == "kind" and "items" in body:
        return (
            "a list has items but no kind, so it may be cut off; fetch it again or add kind: List"
        )
    meta = body.get("metadata")
    name = meta.get("name") if type(meta) is dict else None
    which = f"the object {shown(name)}" if name else "the object"
    if body.get(field):
        return f"{which} has {shown(body[field])} as its {field}; write it like {field}: {example}"
    return f"{which} has no {field}; add a line such as {field}: {example}"


class _Copier:
    """Copies one Python value as JSON, within the limits that hold for files."""

    def __init__(self) -> None:
        self.has_null = False
        self._seen: dict[int, object] = {}
        self._repeats_left = limits.MOST_REPEATED_VALUES

    def copy(self, value: Any, depth: int) -> Any:
        if type(value) in _PLAIN:
            self.has_null |= value is None
            return value
        if not isinstance(value, _CONTAINERS):
            return _json_scalar(value)
        if depth >= limits.MOST_DEPTH:
            raise BadValue(f"{limits.TOO_DEEP}, and check that none contains itself")
        self._repeats_left += -len(value) if id(value) in self._seen else 100
        self._seen[id(value)] = value
        if self._repeats_left < 0:
            raise BadValue("shared values repeat more than the limit allows; give fewer")
        if isinstance(value, _SEQUENCES):
            return [self.copy(each, depth + 1) for each in value]
        copy = {}
        for key, each in value.items():
            name = key if type(key) is str else str(_json_scalar(key))
            copy[name] = each if type(each) is str else self.copy(each, depth + 1)
        return copy


def _json_scalar(value: object) -> object:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real | Decimal) and math.isfinite(value):
        return float(value)
    if isinstance(value, datetime):
        return format_time(seconds_of(value))
    if isinstance(value, date):
        return value.isoformat()
    raise BadValue(
        f"{shown(value)} cannot be written as JSON; use text, a number, a list or a dict"
    )
