"""Tell a text's format from its content, and read it."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from moorage.reading import limits
from moorage.reading.batch_logs import is_batch_log, log_values
from moorage.reading.faults import BadText, foreign_text, line_at, line_of
from moorage.reading.trace_rows import is_trace, trace_rows
from moorage.reading.traces import manifest_of
from moorage.reading.yaml_events import yaml_documents

_JSON_START = re.compile(rb'\s*+(?:\[\s*+){0,200}+(?:\{\s*+["}]|[\[\]]|\{?\s*+\Z)')
_LARGEST_SECOND_TRY_BYTES = 4 * 1024**2
_TABLE = re.compile(rb"\s*+(?:NAMESPACE +)?NAME {2,}[A-Z]")
_DESCRIPTION = re.compile(rb"\s*+Name: {2,}\S")
_HELM_RELEASE = re.compile(rb"^NAME: .*\nLAST DEPLOYED: ", re.MULTILINE)
_HELM_PROSE = re.compile(
    r"\A.*?^(?:HOOKS|MANIFEST):$|^MANIFEST:$|^NOTES:$.*?(?:^(?:HOOKS|MANIFEST):$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_HELM_PULL = re.compile(rb"\A(?:Pulled: .*\nDigest: .*\n)+")


def values_in(data: bytes, name: str) -> Iterator[tuple[Any, str]]:
    """Each top-level value with its source. Raises `BadText`."""
    if is_trace(data):
        return ((manifest_of(row), f"{name}:{line}") for row, line in trace_rows(data))
    if is_batch_log(data):
        return log_values(data, name)
    if _TABLE.match(data) or _DESCRIPTION.match(data):
        raise BadText("this is kubectl's output for people; use kubectl get with -o yaml or json")
    if not _JSON_START.match(data):
        return _yaml_values(data, name)
    try:
        values = msgspec.json.Decoder().decode_lines(data)
    except RecursionError:
        raise BadText(limits.TOO_DEEP) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return _after_json_failed(str(error), data, name)
    if len(values) == 1:
        return iter([(values[0], name)])
    return ((value, f"{name}, object {number}") for number, value in enumerate(values, 1))


def _after_json_failed(complaint: str, data: bytes, name: str) -> Iterator[tuple[Any, str]]:
    if "truncated" in complaint:
        problem = "the JSON is cut off; make the file again, or close its brackets"
        raise BadText(problem, line_of(data, len(data.rstrip())))
    located = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", complaint)
    offset = int(located[2]) if located else 0
    near = line_at(data, offset)
    # YAML may look like JSON up to its first comment, bare word or `---`.
    if len(data) <= _LARGEST_SECOND_TRY_BYTES or near.startswith("---"):
        try:
            return iter(list(_yaml_values(data, name)))
        except BadText:
            if near.startswith("---"):
                raise
    reason = located[1] if located else complaint
    problem = f"this is not valid JSON ({reason}); check the commas, quotes and brackets"
    raise BadText(foreign_text(near) or problem, line_of(data, offset) if located else 0)


def _yaml_values(data: bytes, name: str) -> Iterator[tuple[Any, str]]:
    text = _without_helm_prose(data)
    for value, line in yaml_documents(text, name):
        yield value, f"{name}:{line}"


def _without_helm_prose(data: bytes) -> str:
    """Blank what Helm prints around the manifests, so that they keep their line numbers."""
    if pulled := _HELM_PULL.match(data):
        data = b"\n" * pulled[0].count(b"\n") + data[pulled.end() :]
    if not _HELM_RELEASE.search(data, 0, 4096):
        return data.decode()
    return _HELM_PROSE.sub(lambda prose: "\n" * prose[0].count("\n"), data.decode())
