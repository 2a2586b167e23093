"""Reads a JSON dump without building those fields of its bound pods that nothing here reads.

Environment, probes, mounts and the like are most of a dump. A command that prints no objects
has no use for them.
"""

import re
from datetime import datetime
from functools import cache, reduce
from mmap import mmap
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, TypedDict, Union, get_args, get_origin

import msgspec

from moorage.kube.document import Document
from moorage.kube.meta import Json, ObjectMeta
from moorage.kube.pod import Pod, PodSpec, Volume
from moorage.kube.quantity import Amounts
from moorage.reading.objects import add_documents

_OBJECT_START = re.compile(rb'\s*+\{\s*+"')

_BEYOND_THE_TYPES: dict[type, dict[str, Any]] = {
    Pod: {"apiVersion": Required[Literal["v1"]], "kind": Required[Literal["Pod"]]},
    ObjectMeta: {"generateName": str, "deletionGracePeriodSeconds": int},
    PodSpec: {"nodeName": Required[str]},
    # No value passes, so such a pod is read whole: its claim is made from this.
    Volume: {"ephemeral": Literal[0]},
}
"""What the simulated cluster reads beside the engine's fields, and what marks a bound pod."""


class _Dump(msgspec.Struct):
    kind: Literal["List"]
    items: list[msgspec.Raw]


def skimmed(data: bytes | mmap, name: str) -> list[Document] | None:
    """`None` unless the text is one well-formed JSON `List`. Raises `InputError`."""
    if not _OBJECT_START.match(data):
        return None
    documents: list[Document] = []
    bound_pod = msgspec.json.Decoder(_as_dictionary(Pod)).decode
    last: Json = {}
    try:
        for number, item in enumerate(msgspec.json.decode(data, type=_Dump).items, 1):
            source = f"{name}, item {number}"
            try:
                last = _sharing(bound_pod(item), last)
                documents.append(Document(last, source))
            except msgspec.ValidationError:
                # Another kind, a pending pod, or one with a null or a fault to report.
                add_documents(documents, msgspec.json.decode(item), source)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return documents


def _sharing(pod: Json, last: Json) -> Json:
    """Make a pod share its equal parts with the last one, which in a dump is often its replica.

    That halves the memory, and with it the cost of each later pass and fork.
    """
    for section in ("metadata", "spec", "status"):
        if section in pod and section in last:
            own, model = pod[section], last[section]
            for field, value in own.items():
                if value == model.get(field):
                    own[field] = model[field]
    return pod


@cache
def _as_dictionary(type_: Any) -> Any:
    """The type of the plain JSON that `type_` is read from. It allows no null."""
    origin, arguments = get_origin(type_), get_args(type_)
    if origin in (Union, UnionType):
        return reduce(or_, [_as_dictionary(each) for each in arguments if each is not NoneType])
    if origin is Annotated:
        return _as_dictionary(arguments[0])
    if origin is tuple:
        return list[_as_dictionary(arguments[0])]  # type: ignore[misc]
    if type_ is Amounts:
        return dict[str, str | int | float]
    if type_ is datetime or origin is Literal:
        return str
    if not (isinstance(type_, type) and issubclass(type_, msgspec.Struct)):
        return type_
    fields = {each.encode_name: _as_dictionary(each.type) for each in msgspec.structs.fields(type_)}
    fields |= _BEYOND_THE_TYPES.get(type_, {})
    if type_ is Pod:
        fields["spec"] = Required[fields["spec"]]
    return TypedDict(type_.__name__, fields, total=False)  # type: ignore[operator]
