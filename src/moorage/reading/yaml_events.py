"""Any YAML, built straight from libyaml's events.

PyYAML's own composer recurses in C without a limit, and its constructor is slow and reads values
otherwise than kubectl does.
"""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml

from moorage.kube.errors import shown
from moorage.kube.text import printable
from moorage.reading import limits
from moorage.reading.faults import NO_BREAK_SPACE, PASTED_SPACE, BadText, foreign_text
from moorage.reading.scalars import plain_value

_log = logging.getLogger("moorage")

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
_NULLS = ("", "~", "null", "Null", "NULL")
_TOP_KEYS = ("apiVersion", "kind", "metadata")
_MOST_REMEMBERED = 10_000
_PAIR = re.compile(r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")
_BACKSLASH_OR_PAIR = re.compile(rf"\\\\|({_PAIR.pattern})")


def yaml_documents(text: str, name: str, *, is_literal: bool = False) -> Iterator[tuple[Any, int]]:
    """Read each document of a file, and give its value and line. Raises `BadText`.

    If `is_literal`, every value but a null is the text written, and no key may repeat.
    """
    try:
        yield from _EventReader(text, name, is_literal=is_literal).documents()
    except yaml.YAMLError as error:
        raise _explained(error, text) from None
    except BadText as fault:
        raise _or_foreign_text(fault, text, fault.line) from None


class _EventReader:
    """Builds the values of one file, within the file's allowance for what aliases repeat."""

    def __init__(self, text: str, name: str, *, is_literal: bool) -> None:
        self._next = _Parser(_with_pairs_joined(text)).get_event
        self._name = name
        self._is_literal = is_literal
        self._values_left = limits.MOST_REPEATED_VALUES + limits.REPEATED_VALUES_PER_BYTE * len(
            text
        )
        self._characters_left = limits.MOST_REPEATED_CHARACTERS
        self._anchors: dict[str, Any] = {}
        self._has_warned = False
        # A dump's keys and values repeat. Each is worked out once, and is in memory once.
        self._plain_value = lru_cache(maxsize=_MOST_REMEMBERED)(plain_value)
        self._ordinary_keys: dict[str, str] = {}

    def documents(self) -> Iterator[tuple[Any, int]]:
        while type(event := self._next()) is not yaml.StreamEndEvent:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors = {}
                root = self._next()
                yield self._value(root, 0), _line(root)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            is_typed = event.tag in _TYPED_TAGS if event.tag else not event.style
            if is_typed and (not self._is_literal or value in _NULLS):
                try:
                    value = self._plain_value(value)
                except BadText as fault:
                    raise BadText(fault.problem, _line(event)) from None
        elif depth >= limits.MOST_DEPTH:
            raise BadText(limits.TOO_DEEP, _line(event))
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        elif kind is yaml.SequenceStartEvent:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        else:
            return self._alias(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        next_event, ordinary_keys = self._next, self._ordinary_keys
        while type(event := next_event()) is not yaml.MappingEndEvent:
            is_usual = type(event) is yaml.ScalarEvent and not event.anchor
            key = event.value if is_usual else self._unusual_key(event, depth)
            value = self._value(next_event(), depth)
            if key in ordinary_keys:
                key = ordinary_keys[key]
            elif key != "<<" and not key.startswith(NO_BREAK_SPACE):
                ordinary_keys[key] = key
            elif is_usual and not event.style:
                if key != "<<":
                    # As indentation it is valid YAML, which moves the field to another parent.
                    raise BadText(PASTED_SPACE, _line(event))
                merged |= self._merged(value, event)
                continue
            if key in mapping:
                self._repeated(key, mapping, value, event)
            mapping[key] = value
        return merged | mapping if merged else mapping

    def _unusual_key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if isinstance(key, dict | list):
            raise BadText("a key is a mapping or a list; write text there", _line(event))
        return str(event.value if type(event) is yaml.ScalarEvent else key)

    def _merged(self, value: Any, event: Any) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for each in reversed(value) if isinstance(value, list) else (value,):
            if not isinstance(each, dict):
                raise BadText("<< merges only mappings; give it one or a list", _line(event))
            merged |= each
        return merged

    def _repeated(self, key: str, mapping: dict[str, Any], value: Any, event: Any) -> None:
        line = _line(event)
        if self._is_literal:
            raise BadText(f"{shown(key)} is given twice; remove one, or start an item with -", line)
        # Keeping the last would silently lose a whole object.
        if key in _TOP_KEYS and "metadata" in mapping and "kind" in mapping:
            raise BadText(f"{key} is given twice; put a line of --- between two objects", line)
        if mapping[key] != value and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "%s:%d: the key %s is given twice; as for kubectl, the last one counts",
                printable(self._name),
                line,
                shown(key),
            )

    def _alias(self, event: Any, depth: int) -> Any:
        try:
            if event.anchor not in self._anchors:
                raise BadText(
                    f"the alias {shown(event.anchor)} has no finished anchor before it in this "
                    "document; define it with &, or quote the value"
                )
            return self._copy(self._anchors[event.anchor], depth)
        except BadText as fault:
            raise BadText(fault.problem, _line(event)) from None

    def _copy(self, value: Any, depth: int) -> Any:
        self._values_left -= 1
        if type(value) is str:
            self._characters_left -= len(value)
        if self._values_left < 0 or self._characters_left < 0:
            raise BadText("aliases repeat more than the limit allows; write the values out")
        if type(value) not in (dict, list):
            return value
        if depth >= limits.MOST_DEPTH:
            raise BadText(limits.TOO_DEEP)
        if type(value) is list:
            return [self._copy(each, depth + 1) for each in value]
        self._characters_left -= sum(map(len, value))
        return {key: self._copy(each, depth + 1) for key, each in value.items()}


def _with_pairs_joined(text: str) -> str:
    """Rewrite each surrogate pair that JSON escapes, and libyaml refuses, as YAML's one escape.

    Outside double quotes the same characters are plain text, so libyaml first finds the quotes in
    a copy that has a harmless escape of the same length for each pair.
    """
    masked, pairs = _PAIR.subn(r"\\u0020\\u0020", text)
    if not pairs:
        return text
    parts, done, depth = [], 0, 0
    with suppress(yaml.YAMLError):
        for event in yaml.parse(masked, _Parser):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.MOST_DEPTH:
                break
            if isinstance(event, yaml.ScalarEvent) and event.style == '"':
                start, end = _span(event)
                parts += [text[done:start], _BACKSLASH_OR_PAIR.sub(_joined, text[start:end])]
                done = end
        else:
            return "".join([*parts, text[done:]])
    # The reader will meet the same fault, and must not blame a pair that comes just before it.
    return "".join([*parts, masked[done:]])


def _joined(escape: re.Match[str]) -> str:
    character = escape[1] and json.loads(f'"{escape[1]}"')
    return f"\\U{ord(character):08x}" if character else escape[0]


def _span(event: Any) -> tuple[int, int]:
    return event.start_mark.index, event.end_mark.index


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _explained(error: yaml.YAMLError, text: str) -> BadText:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        offset = getattr(error, "position", 0)
        line = 1 + text.encode().count(b"\n", 0, offset)
        return BadText("a control character is not allowed in YAML; remove it", line)
    line = 1 + error.problem_mark.line
    opened = 1 + error.context_mark.line if error.context_mark else line
    context = error.context or ""
    if "nesting depth" in str(error.problem):
        problem = limits.TOO_DEEP
    elif "quoted scalar" in context and "escape" not in str(error.problem):
        problem = "a quotation is never closed; close it, or check whether the file is cut off"
        line = opened
    elif "\t" in _line_text(text, line - 1):
        problem = "YAML does not allow a tab here; indent with spaces"
    elif "flow" in context or "simple key" in context:
        problem = f"{error.problem} {context}; check brackets, commas and colons from here on"
        line = opened
    else:
        problem = f"this is not valid YAML ({error.problem}); check the indentation and quotes"
    return _or_foreign_text(BadText(problem, line), text, line, line - 1, opened)


def _or_foreign_text(fault: BadText, text: str, *suspects: int) -> BadText:
    for line in suspects:
        if problem := foreign_text(_line_text(text, line - 1)):
            return BadText(problem, line)
    return fault


def _line_text(text: str, index: int) -> str:
    lines = text.split("\n", index + 1)
    return lines[index] if 0 <= index < len(lines) else ""
