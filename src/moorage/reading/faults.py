"""What is wrong with a file's text, before the file's name is put to it."""

import re

from moorage.kube.errors import shown

NO_BREAK_SPACE = "\xa0"
FENCE = "this is a Markdown code fence; remove the lines of ```"
PASTED_SPACE = "there is a no-break space, as in text copied from a web page; use plain spaces"

_PLACEHOLDER = re.compile(r"\{\{(?:.{0,200}?\}\}|.{0,200})|\{%.{0,200}?%\}|\$\{\w[^}]{0,200}\}")


class BadText(Exception):
    """The problem and its remedy, with the line (counted from 1) where that is known."""

    def __init__(self, problem: str, line: int = 0) -> None:
        super().__init__(problem)
        self.problem = problem
        self.line = line


class NotText(BadText):
    """The bytes are not text at all."""


def unrendered(text: str) -> str | None:
    """The complaint about a template's placeholder in `text`, if it has one."""
    if found := _PLACEHOLDER.search(text):
        tool = "envsubst" if found[0].startswith("$") else "helm template"
        return f"{shown(found[0])} is an unrendered template; render it first, such as with {tool}"
    return None


def foreign_text(text: str) -> str | None:
    """What a template, a web page or another language left in `text`, which could not be read."""
    if text.lstrip().startswith("```"):
        return FENCE
    if text.lstrip().startswith(("//", "/*")):
        return "YAML and JSON have no // or /* comments; remove it"
    if NO_BREAK_SPACE in text:
        return PASTED_SPACE
    return unrendered(text)


def line_of(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def line_at(data: bytes, offset: int) -> str:
    """The line around `offset`, or the near part of a very long one."""
    before = data[max(0, offset - 200) : offset].rpartition(b"\n")[2]
    after = data[offset : offset + 200].partition(b"\n")[0]
    return (before + after).decode(errors="replace")
