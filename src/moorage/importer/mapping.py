"""Which LocalQueue each pod goes to: the rules of Kueue's importer, from a file or from flags."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from moorage.kube.errors import BadValue, InputError, shown
from moorage.kube.pod import Pod
from moorage.reading.faults import foreign_text
from moorage.reading.paths import read_literally

MOST_BYTES = 1024**2
MOST_RULES = 10_000

_WORD = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*"
_FORMS = {
    "label key": (rf"(?:(?=[^/]{{1,253}}/){_DNS_NAME}/)?{_WORD}", "team or example.com/team"),
    "label value": (rf"(?:{_WORD})?", "ml-research_2, in up to 63 characters"),
    "resource name": (rf"(?:{_DNS_NAME}/)?{_WORD}", "cpu or nvidia.com/gpu"),
    "namespace": (rf"(?=.{{1,63}}\Z){_DNS_LABEL}", "team-a"),
    # It becomes a label's value, hence the limit.
    "LocalQueue name": (rf"(?=.{{1,63}}\Z){_DNS_NAME}", "team-a, in up to 63 characters"),
    "PriorityClass name": (rf"(?:{_DNS_NAME})?", "high-priority"),
}
_BOOLEANS = {"true": True, "yes": True, "on": True, "y": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "n": False}
_RULE_KEYS = ("match", "toLocalQueue", "skip")
_MATCH_KEYS = ("priorityClassName", "labels", "resources")


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    """Sends the pods that match to one LocalQueue, or skips them."""

    title: str
    queue: str
    """Empty for a rule that skips."""
    priority_class: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    resources: tuple[str, ...] = ()

    def matches(self, pod: Pod, requests: Mapping[str, int]) -> bool:
        labels = pod.metadata.labels
        return (
            self.priority_class in ("", pod.spec.priority_class_name)
            and all(labels.get(key, "") == value for key, value in self.labels.items())
            and all(map(requests.get, self.resources))
        )


def checked(what: str, text: object, path: str = "") -> str:
    """`text`, if the API server would take it as that kind of name. Raises `BadValue`."""
    pattern, example = _FORMS[what]
    if isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII):
        return text
    problem = f"{shown(text)} is not a {what}; write it like {example}"
    raise BadValue(foreign_text(str(text)) or problem, path)


def checked_labels(labels: Mapping[str, object], path: str = "") -> dict[str, str]:
    return {
        checked("label key", key, path): checked("label value", value, path)
        for key, value in labels.items()
    }


def rules_for_label(key: str, queues: Mapping[str, str]) -> list[Rule]:
    """Raises `BadValue`."""
    checked("label key", key, "queuelabel")
    return [
        Rule(
            f"the mapping {value}={queue}",
            checked("LocalQueue name", queue, "queuemapping"),
            labels={key: checked("label value", value, "queuemapping")},
        )
        for value, queue in queues.items()
    ]


def read_rules(path: str) -> list[Rule]:
    """Raises `InputError`."""
    listed: list[object] = []
    for document in read_literally(path, MOST_BYTES):
        if not isinstance(document, list):
            raise InputError(f"{path}: {_not_a_list(document)}")
        listed += document
    if not 1 <= len(listed) <= MOST_RULES:
        raise InputError(
            f"{path}: there are {len(listed):,} rules; give 1 to {MOST_RULES:,}, "
            "such as - toLocalQueue: NAME"
        )
    rules = []
    for number, given in enumerate(listed, 1):
        try:
            rules.append(_rule(f"rule {number}", given))
        except BadValue as fault:
            raise InputError(f"{path}: rule {number}: {fault}") from None
    return rules


def _not_a_list(document: object) -> str:
    if isinstance(document, dict) and "kind" in document:
        return "this is a Kubernetes object, not a list of rules; give the mapping file"
    problem = "this is not a list of rules; start each with -, as in - toLocalQueue: NAME"
    return foreign_text(str(document)) or problem


def _rule(title: str, given: object) -> Rule:
    fields = _fields(given, _RULE_KEYS, "")
    match = _fields(fields.get("match", {}), _MATCH_KEYS, "match")
    skips = _BOOLEANS.get(str(fields.get("skip", "false")).lower())
    if skips is None:
        raise BadValue(f"found {shown(fields['skip'])}; write true or false", "skip")
    if not skips and not fields.get("toLocalQueue"):
        raise BadValue("it says nothing of its pods; add toLocalQueue: NAME, or skip: true")
    labels, resources = match.get("labels", {}), match.get("resources", [])
    if not isinstance(labels, dict):
        raise BadValue(f"found {shown(labels)}; write lines of key: value", "match.labels")
    if not isinstance(resources, list):
        raise BadValue(f"found {shown(resources)}; write a list, like [cpu]", "match.resources")
    values = {key: "" if value is None else value for key, value in labels.items()}
    return Rule(
        title,
        "" if skips else checked("LocalQueue name", fields["toLocalQueue"], "toLocalQueue"),
        checked(
            "PriorityClass name", match.get("priorityClassName", ""), "match.priorityClassName"
        ),
        checked_labels(values, "match.labels"),
        tuple(checked("resource name", each, "match.resources") for each in resources),
    )


def _fields(given: object, known: Sequence[str], path: str) -> dict[str, Any]:
    """Return a mapping's values. An unknown key is refused, as it would widen the rule."""
    if not isinstance(given, dict):
        problem = f"found {shown(given)}; write a mapping with some of {', '.join(known)}"
        raise BadValue(foreign_text(str(given)) or problem, path)
    for key in given:
        if key not in known:
            problem = f"{shown(key)} is not a known key; {_remedy(key, known)}"
            raise BadValue(foreign_text(key) or problem, path)
    return {key: value for key, value in given.items() if value is not None}


def _remedy(key: str, known: Sequence[str]) -> str:
    if key in _MATCH_KEYS:
        return "indent it under match"
    if key in _RULE_KEYS:
        return "line it up with match"
    meant = nearest(key, known)
    return f"did you mean {meant}?" if meant else f"use {', '.join(known)}"


def nearest(name: str, known: Iterable[str]) -> str:
    """The one that `name` is probably a slip for, if any."""
    lowered = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name[:300].lower(), lowered, n=1, cutoff=0.7)
    return lowered[close[0]] if close else ""
