"""A finding, and how the messages of other parts become findings."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

from moorage.kube.meta import Json, Ref
from moorage.kube.text import printable
from moorage.report.text import counted, some_of


class Effect(Enum):
    """What a finding means for its object, in the order of the table."""

    OBSTACLE = "In the way of a switch"
    REFUSED = "Would be refused"
    UNQUEUED = "Would lose its quota"
    IGNORED = "Would be ignored"


class Finding(NamedTuple):
    """One problem of one object, or of the whole cluster if `subject` is empty."""

    effect: Effect
    subject: str
    problem: str
    remedy: str


def finding(effect: Effect, subject: Ref | str, message: str, fallback: str = "") -> Finding:
    """Make a finding of a message, which by custom ends in a semicolon and the remedy."""
    problem, _, remedy = message.rpartition("; ")
    name = subject if isinstance(subject, str) else f"{subject.kind.title} {subject}"
    if not problem:
        problem, remedy = message, fallback or "correct or remove what is named"
    return Finding(effect, name, problem, remedy)


@contextmanager
def warnings_into(findings: list[Finding], effect: Effect) -> Iterator[None]:
    """Collect what moorage would log as a warning, and keep it out of the log."""

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            findings.append(finding(effect, "", record.getMessage()))

    log = logging.getLogger("moorage")
    before = log.handlers, log.propagate
    log.handlers, log.propagate = [Collector(logging.WARNING)], False
    try:
        yield
    finally:
        log.handlers, log.propagate = before


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Sort by effect, and keep one finding for each object and problem."""
    distinct: dict[tuple[str, str], Finding] = {}
    for each in findings:
        distinct.setdefault((each.subject, each.problem), each)
    return sorted(distinct.values(), key=lambda each: list(Effect).index(each.effect))


def findings_json(findings: Iterable[Finding]) -> Json:
    return {
        "findings": [
            {"effect": effect.name.lower(), "object": name, "problem": problem, "remedy": remedy}
            for effect, name, problem, remedy in findings
        ]
    }


def findings_lines(findings: list[Finding]) -> Iterator[str]:
    """Yield a section for each effect, in which objects with one problem share an entry."""
    for effect in Effect:
        alike: dict[tuple[str, str], list[str]] = {}
        for each in findings:
            if each.effect is effect:
                alike.setdefault((each.problem, each.remedy), []).append(each.subject)
        if alike:
            yield effect.value
        for (problem, remedy), subjects in alike.items():
            names = some_of([*filter(None, subjects)], 5)
            yield printable(f"  {names}: {problem}" if names else f"  {problem}")
            yield printable(f"    Remedy: {remedy}")
        if alike:
            yield ""
    yield f"{counted(len(findings), 'finding')}." if findings else "Nothing stands in the way."
