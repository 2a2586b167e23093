"""YAML as tools and most people write it, one key a line, read several times faster than libyaml.

The lines of a dump repeat, so each distinct line is understood once. An entry that is more than a
simple line goes to libyaml alone. At any other doubt, and for every error, libyaml reads the whole
document: nothing here may accept what it would refuse, or read anything otherwise.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from moorage.reading.faults import BadText
from moorage.reading.scalars import plain_value
from moorage.reading.yaml_events import EventReader

_SEPARATOR = re.compile(r"\n---(?=[ \t\n]|\Z)")
_LINE = re.compile(
    r"(?P<indent> *+)(?P<dash>-(?: ++|$))?"
    r"(?:(?P<key>[\w./][^ ]{0,250}|\"[^\"\\]{0,250}\"|'[^']{0,250}'):(?: ++|$))?(?P<rest>.*)"
)
_SIMPLE_VALUE = re.compile(
    r"(?:(?P<plain>(?:[\w./~]|-[^ ])[^ ]*+(?<!:)(?: ++[^ #][^ ]*+(?<!:))*+)"
    r"|(?P<quoted>\"[^\"\\]*+\"|'[^']*+'))(?: ++(?:#.*)?)?"
)
_BATCH_CHARACTERS = 1024**2
_MOST_REMEMBERED = 100_000

# A line is (level, level of the key after its dash or 0, key, value). The level is twice the
# indentation, plus one for a dash, because a list may stand at the indentation of its own key.
_Line = tuple[int, int, str | None, Any]
_BLANK: _Line = (-2, 0, None, None)
# These stand for a line's value, and are told from real ones by their type.
_OPENS = ("the value is on the lines below",)
_INVOLVED = ("the value needs libyaml",)
_EMPTY_MAPPING = ("{}",)


class _Unusual(Exception):
    """libyaml must read this document."""


def yaml_documents(text: str, name: str) -> Iterator[tuple[Any, int]]:
    """Each document's value and line. Raises `BadText`."""
    events = EventReader(name, len(text))
    # A directive belongs to the document after the next separator.
    if text.startswith("%") or "\n%" in text:
        yield from events.documents(text)
        return
    reader = _BlockReader(events)
    start, first_line = 0, 1
    for end in (*(found.start() + 1 for found in _SEPARATOR.finditer(text)), len(text)):
        document = text[start:end]
        try:
            yield reader.read(document, first_line)
        except (_Unusual, BadText):
            yield from _unusual_documents(events, document, first_line)
        start, first_line = end, first_line + document.count("\n")


def _unusual_documents(events: EventReader, text: str, line: int) -> Iterator[tuple[Any, int]]:
    body = text.removeprefix("---").lstrip()
    if body.startswith("{"):
        with suppress(msgspec.DecodeError, RecursionError):
            return iter([(msgspec.json.decode(body), line + text.count("\n", 0, -len(body)))])
    return events.documents(text, line)


class _BlockReader:
    def __init__(self, events: EventReader) -> None:
        self._events = events
        self._lines: dict[str, _Line] = {}
        self._entries: dict[str, bytes] = {}

    def read(self, document: str, first_line: int) -> tuple[Any, int]:
        if document.startswith("---"):
            marker, _, document = document.partition("\n")
            if marker[3:4] not in ("", " ") or _understood(marker[3:]) is not _BLANK:
                raise _Unusual
            first_line += 1
        root: dict[str, Any] = {"": None}
        self._stack: list[tuple[int, Any]] = [(-1, root)]
        self._open_key: str | None = ""
        self._first_line = root_line = first_line
        for lines in _batches(document):
            if root[""] is None:
                root_line += _blanks_before(lines)
            self._read_lines(lines)
            self._first_line += len(lines)
        return root[""], root_line

    def _read_lines(self, lines: list[str]) -> None:  # noqa: C901 (a call a line would double its time)
        known, stack, open_key = self._lines, self._stack, self._open_key
        depth, container = stack.pop()
        last = -1
        numbered = enumerate(lines)
        for at, line in numbered:
            level, key_level, key, value = known.get(line) or self._learn(line)
            if level != depth:
                if level < 0:
                    continue
                if level < depth:
                    while level < depth:
                        depth, container = stack.pop()
                    if level != depth:
                        raise _Unusual
                elif open_key is not None and (key is not None or level & 1):
                    stack.append((depth, container))
                    inner: Any = [] if level & 1 else {}
                    container[open_key] = inner
                    depth, container = level, inner
                else:
                    # The last entry goes on over this line.
                    _skip(numbered, self._reread(lines, last, at, depth, container))
                    open_key = None
                    continue
            last, open_key = at, None
            if key_level:
                stack.append((depth, container))
                container.append(inner := {})
                depth, container = key_level, inner
            if key is None:
                if not level & 1:
                    raise _Unusual
                container.append(value)
            elif key in container:
                raise _Unusual
            else:
                container[key] = value
            if type(value) is tuple:
                if value is _OPENS:
                    container[key], open_key = None, key
                elif value is _EMPTY_MAPPING:
                    container[key] = {}
                else:
                    _skip(numbered, self._reread(lines, at, at, depth, container))
        stack.append((depth, container))
        self._open_key = open_key

    def _learn(self, line: str) -> _Line:
        if len(self._lines) > _MOST_REMEMBERED:
            self._lines.clear()
        understood = self._lines[line] = _understood(line.removesuffix("\n"))
        return understood

    def _reread(self, lines: list[str], first: int, at: int, level: int, container: Any) -> int:
        """Have libyaml read the container's last entry. Returns the lines it took past `at`."""
        if first < 0 or level < 0:
            raise _Unusual
        column = level // 2
        margin, end = " " * (column + 1), first + 1
        while end < len(lines) and (lines[end].startswith(margin) or not lines[end].strip(" \n")):
            end += 1
        if end <= at:
            raise _Unusual
        text = "".join((" " * column, lines[first][column:], *lines[first + 1 : end]))
        entry = self._entry(text, self._first_line + first)
        if type(entry) is not type(container) or len(entry) != 1:
            raise _Unusual
        if level & 1:
            container[-1:] = entry
        else:
            container.update(entry)
        return end - at - 1

    def _entry(self, text: str, line: int) -> Any:
        if encoded := self._entries.get(text):
            return msgspec.json.decode(encoded)
        (entry, _), *others = self._events.documents(text, line)
        if others:
            raise _Unusual
        if len(self._entries) > _MOST_REMEMBERED:
            self._entries.clear()
        # What aliases repeat must be counted each time.
        if len(text) < 400 and "*" not in text:
            self._entries[text] = msgspec.json.encode(entry)
        return entry


def _understood(line: str) -> _Line:
    parts = _LINE.match(line)
    assert parts is not None
    indent, dash, key, rest = parts.groups()
    level = 2 * len(indent)
    is_empty = not rest or rest[0] == "#"
    if not line.isprintable():
        return level, 0, None, _INVOLVED
    if key is None:
        if dash:
            return level + 1, 0, None, _simple_value(rest)
        return _BLANK if is_empty else (level, 0, None, _INVOLVED)
    if key[0] in "\"'":
        key = key[1:-1]
    value = _OPENS if is_empty else _EMPTY_MAPPING if rest == "{}" else _simple_value(rest)
    return (level + 1, level + 2 * len(dash), key, value) if dash else (level, 0, key, value)


def _simple_value(text: str) -> Any:
    simple = _SIMPLE_VALUE.fullmatch(text)
    if simple is None:
        return _INVOLVED
    return plain_value(simple["plain"]) if simple["plain"] else simple["quoted"][1:-1]


def _batches(document: str) -> Iterator[list[str]]:
    """A long List's lines, some items at a time, so that they are not all in memory at once."""
    start = 0
    while start < len(document):
        end = document.find("\n- ", start + _BATCH_CHARACTERS) + 1 or len(document)
        yield document[start:end].splitlines(keepends=True)
        start = end


def _blanks_before(lines: list[str]) -> int:
    for count, line in enumerate(lines):
        if line.lstrip(" ")[:1] not in "#\n":
            return count
    return len(lines)


def _skip(lines: Iterator[object], count: int) -> None:
    next(islice(lines, count, count), None)
