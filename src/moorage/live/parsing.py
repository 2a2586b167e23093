"""The server's JSON as typed objects, and what to do about an object that does not parse."""

import logging
import re
from contextlib import suppress
from typing import TypeVar

import msgspec

from moorage.kube.decode import from_dict, from_json
from moorage.kube.errors import BadValue
from moorage.kube.meta import FAULT, ApiObject, Json
from moorage.kube.node import Node
from moorage.kube.pod import UNREADABLE, Pod
from moorage.kube.text import shortened
from moorage.live.client import Answer, NoAnswer

T = TypeVar("T")
ObjectT = TypeVar("ObjectT", bound=ApiObject)

log = logging.getLogger(__name__)

_DEEPEST = 40
_LONGEST_FAULT = 900
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')
_SIZE_FIELDS = {"containers", "initContainers", "overhead", "resources"}
_FILLS_ANY_NODE = [{"resources": {"requests": {"cpu": "1M", "memory": "1Pi"}}}]


def parse_answer(type_: type[T], answer: Answer) -> T:
    """Raises `RequestFailed` for anything but a success of that shape."""
    return parse_envelope(type_, answer.checked())


def parse_envelope(type_: type[T], data: bytes | msgspec.Raw) -> T:
    try:
        return _decoded(type_, data)
    except (ValueError, RecursionError):
        raise NoAnswer("the answer is not one that a Kubernetes API server gives") from None


def parse_object(
    type_: type[ObjectT], data: bytes | msgspec.Raw, version: str, *, tells_fault: bool = False
) -> ObjectT | None:
    """The object; or, after a warning, what can safely stand in for it, if anything can.

    With `tells_fault`, a kind that moorage serves always gives at least its `fault`.
    """
    try:
        parsed = _decoded(type_, data)
        if type_.KIND.custom:
            parsed.check()  # A CRD's schema lets through what the server refuses of its own kinds.
    except BadValue as fault:
        body = msgspec.json.decode(shallow(data))
        stand_in = _reported_stand_in(type_, body, fault)
        if stand_in is None and tells_fault and type_.KIND.is_served:
            stand_in = _bare(type_, body, fault)
        if stand_in is None:
            return None
        parsed = from_dict(type_, stand_in)
    if not parsed.api_version:
        # The items of a built-in kind's list carry none.
        msgspec.structs.force_setattr(parsed, "api_version", type_.KIND.api_version(version))
    return parsed


def readable_body(type_: type[ApiObject], body: Json) -> Json | None:
    """Like `parse_object`, for a simulation, which also refuses what fails an object's `check`."""
    try:
        from_dict(type_, body).check()
    except BadValue as fault:
        return _reported_stand_in(type_, body, fault)
    return body


def shallow(data: bytes | msgspec.Raw) -> bytes:
    """The JSON with null for whatever lies deeper than any field that moorage reads."""
    text, kept, depth, start = bytes(data), [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEEPEST:
                kept.append(text[start : token.start()] + b"null")
        elif token[0] in b"]}":
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join([*kept, text[start:]])


def _decoded(type_: type[T], data: bytes | msgspec.Raw) -> T:
    try:
        return from_json(type_, data)
    except RecursionError:
        # A custom resource may nest deeper than Python can, and must not stop its whole kind.
        return from_json(type_, shallow(data))


def _reported_stand_in(type_: type[ApiObject], body: Json, fault: BadValue) -> Json | None:
    stand_in, consequence = _stand_in(type_, body)
    if type_.KIND.keeps_stand_in:
        stand_in, consequence = _bare(type_, body, fault), "it is inactive"
    meta = body.get("metadata", {})
    name = "/".join(filter(None, (meta.get("namespace"), meta.get("name"))))
    log.warning("cannot read %s %s, so %s: %s", type_.KIND.name, name, consequence, fault)
    return stand_in


def _bare(type_: type[ApiObject], body: Json, fault: BadValue) -> Json:
    """Return the object's metadata and what can be read of its status, with the fault."""
    bare = {key: body[key] for key in ("apiVersion", "kind", "metadata") if key in body}
    status, kept = body.get("status"), {}
    for key, value in status.items() if isinstance(status, dict) else ():
        with suppress(BadValue):
            from_dict(type_, {"status": {key: value}})
            kept[key] = value
    return bare | {"status": kept, FAULT: shortened(str(fault), _LONGEST_FAULT)}


def _stand_in(type_: type[ApiObject], body: Json) -> tuple[Json | None, str]:
    """Return what can stand for an unreadable pod or node, and the consequence in words.

    To drop a bound pod would free its room, and to drop a node would hide its pods.
    """
    spec, status = body.get("spec"), body.get("status") or {}
    if type_ is Node and isinstance(spec, dict):
        spec = _readable(Node, "spec", spec) | {"unschedulable": True}
        parts = {"spec": spec, "status": _readable(Node, "status", status)}
        return body | parts, "nothing new is placed on it"
    if type_ is not Pod or not isinstance(spec, dict):
        return None, "this version of it is ignored"
    kept, consequence = _readable(Pod, "spec", spec), "it is counted by the fields that can be read"
    if not spec.get("nodeName"):
        # Placing it would ignore a constraint, and a gate is how a pod says "not yet".
        kept["schedulingGates"] = [{"name": UNREADABLE.name}]
        consequence = "it is not scheduled"
    elif _SIZE_FIELDS & (spec.keys() - kept.keys()):
        kept = {key: kept[key] for key in kept if key not in _SIZE_FIELDS}
        kept["containers"], consequence = _FILLS_ANY_NODE, "its node counts as full"
    return body | {"spec": kept, "status": _readable(Pod, "status", status)}, consequence


def _readable(type_: type[ApiObject], part: str, fields: Json) -> Json:
    kept = {}
    for key, value in fields.items():
        try:
            from_dict(type_, {part: {key: value}}).check()
        except BadValue:
            continue
        kept[key] = value
    return kept
