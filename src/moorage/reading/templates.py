"""Placeholders that are valid YAML, in fields where they would change what is placed."""

from collections.abc import Iterator
from typing import Any

from moorage.kube.document import Document
from moorage.kube.errors import BadValue
from moorage.reading.faults import unrendered

# A field maps to the fields below it that matter, or to None if all of them do. Commands, data
# and annotations are absent: they often hold templates for some other program.
_Fields = dict[str, "_Fields | None"]
_METADATA: _Fields = {"metadata": dict.fromkeys(("name", "namespace", "labels"))}
_POD_SPEC: _Fields = {
    **dict.fromkeys(("nodeName", "nodeSelector", "affinity", "tolerations", "priorityClassName")),
    **{name: {"resources": None} for name in ("containers", "initContainers")},
}
_WORKLOAD: _Fields = {
    **_METADATA,
    "spec": {
        **_POD_SPEC,
        **dict.fromkeys(("replicas", "parallelism", "completions")),
        "template": {**_METADATA, "spec": _POD_SPEC},
    },
}
_BUILT_IN = ("v1", "apps/v1", "batch/v1")


def may_hold_templates(data: bytes) -> bool:
    # One byte is found many times faster than two.
    return b"{{" in data or (b"$" in data and b"${" in data)


def refuse_templates(document: Document) -> None:
    fields = _WORKLOAD if document.body["apiVersion"] in _BUILT_IN else _METADATA
    for text, path in _texts(document.body, fields, ""):
        if problem := unrendered(text):
            raise document.error(BadValue(problem, path.removeprefix(".")))


def _texts(value: Any, fields: _Fields | None, path: str) -> Iterator[tuple[str, str]]:
    if type(value) is list:
        for index, each in enumerate(value):
            yield from _texts(each, fields, f"{path}[{index}]")
    elif type(value) is dict:
        for key in fields or value:
            if key in value:
                yield from _texts(value[key], fields and fields[key], f"{path}.{key}")
    elif type(value) is str:
        yield value, path
