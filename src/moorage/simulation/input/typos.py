"""Mistakes in hand-written manifests that would otherwise change the answer without a word."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from moorage.kube import device_slices
from moorage.kube.kinds import type_named
from moorage.kube.meta import Json, Kind
from moorage.kube.pod import Pod
from moorage.simulation.annotations import ARRIVES_AFTER, DELETED_AFTER, RUNS_FOR
from moorage.simulation.input.unknown_fields import unknown_fields
from moorage.simulation.merging import dig
from moorage.simulation.schemas import CONTROLLERS

_PREFIX = "moorage.dev/"
_TIMING = [each.removeprefix(_PREFIX) for each in (ARRIVES_AFTER, DELETED_AFTER, RUNS_FOR)]
_OF_RESOURCES = frozenset(("requests", "limits", "claims"))
_BESIDE_RESOURCES = frozenset(("requests", "limits", "resource"))


def typos_in(kind: Kind, body: Json) -> Iterator[str]:
    """Describe each likely mistake, with its remedy. Only the metadata need be well formed."""
    if annotations := body["metadata"].get("annotations"):
        yield from _misspelt(annotations)
    # An API server keeps no stray fields of its own kinds.
    is_written = "resourceVersion" not in body["metadata"]
    is_checked = kind.is_served or (is_written and kind.group == device_slices.GROUP)
    if is_checked and (type_ := type_named(body["apiVersion"], kind.name)):
        yield from unknown_fields(type_, body)
    if kind is Pod.KIND and is_written:
        yield from _unread_resources(body.get("spec"))
    elif kind in CONTROLLERS:
        template = dig(body, "spec", "template")
        if annotations and RUNS_FOR in annotations:
            yield f"{RUNS_FOR} does nothing on a {kind.name}; put it on spec.template"
        if not dig(template, "spec", "containers"):
            yield f"a {kind.name} with no spec.template.spec.containers makes no pods"
        yield from _misspelt(dig(template, "metadata", "annotations") or {})
        yield from _unread_resources(dig(template, "spec"))


def _misspelt(annotations: Json) -> Iterator[str]:
    for key in annotations:
        if key.startswith(_PREFIX) and (meant := _meant_by(key.removeprefix(_PREFIX))):
            yield f"the annotation {key} means nothing; write {_PREFIX}{meant}"


@lru_cache(maxsize=256)
def _meant_by(name: str) -> str:
    return "" if name in _TIMING else "".join(get_close_matches(name.lower(), _TIMING, 1, 0.8))


def _unread_resources(spec: Any) -> Iterator[str]:
    containers = spec.get("containers") if type(spec) is dict else None
    for each in containers if type(containers) is list else ():
        if type(each) is dict:
            resources = each.get("resources")
            has_strays = type(resources) is dict and not _OF_RESOURCES.issuperset(resources)
            if has_strays or not _BESIDE_RESOURCES.isdisjoint(each):
                yield "amounts count only under a container's resources.requests or .limits"
