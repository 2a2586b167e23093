"""Label selectors and node selectors."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from moorage.kube.errors import BadValue, shown
from moorage.kube.meta import Fields

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


class Requirement(Fields, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    @property
    def is_valid(self) -> bool:
        if self.operator in ("Gt", "Lt"):
            return len(self.values) == 1 and _INTEGER.fullmatch(self.values[0]) is not None
        return bool(self.values) == (self.operator in ("In", "NotIn"))

    def allows(self, value: str | None) -> bool:
        """Whether a label with this value passes; `None` is an absent label."""
        operator = self.operator
        if operator == "In":
            return value in self.values
        if operator == "NotIn":
            return value not in self.values
        if operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (operator == "Exists")
        if value is None or not self.is_valid or not _INTEGER.fullmatch(value):
            return False
        bound = int(self.values[0])
        return int(value) > bound if operator == "Gt" else int(value) < bound


class Selector(NamedTuple):
    """Requirements that must all hold, in a form that can be a dictionary key."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> "Selector":
        return cls(tuple(Requirement(key, "In", (labels[key],)) for key in sorted(labels)))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.allows(labels.get(each.key)) for each in self.requirements)

    def narrowed(self, *more: Requirement) -> "Selector":
        return Selector(tuple(dict.fromkeys((*self.requirements, *more))))


class LabelSelector(Fields, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def compiled(self) -> Selector:
        return Selector.of(self.match_labels).narrowed(*self.match_expressions)

    def check(self, field: str) -> None:
        _check_all(self.match_expressions, f"{field}.matchExpressions")
        if any(each.operator in ("Gt", "Lt") for each in self.match_expressions):
            raise BadValue("Gt and Lt select only nodes; use In, NotIn or Exists", field)


class NodeSelectorTerm(Fields, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    @property
    def can_match(self) -> bool:
        """An empty or malformed term matches no node."""
        requirements = self.match_expressions + self.match_fields
        return bool(requirements) and all(each.is_valid for each in requirements)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            self.can_match
            and Selector(self.match_expressions).matches(labels)
            and Selector(self.match_fields).matches({"metadata.name": name})
        )

    def check(self, field: str) -> None:
        # The API server stores a Gt or Lt bound that is no number; such a term matches nothing.
        listed = tuple(
            each
            for each in self.match_expressions
            if each.operator not in ("Gt", "Lt") or len(each.values) != 1
        )
        _check_all(listed, f"{field}.matchExpressions")
        _check_all(self.match_fields, f"{field}.matchFields")


class NodeSelector(Fields, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)

    def check(self, field: str) -> None:
        for index, term in enumerate(self.node_selector_terms):
            term.check(f"{field}.nodeSelectorTerms[{index}]")


def _check_all(requirements: tuple[Requirement, ...], field: str) -> None:
    for each in requirements:
        if not each.is_valid:
            raise BadValue(
                f"{each.operator} on {shown(each.key)} has {len(each.values)} values; give In and "
                "NotIn one or more, Gt and Lt one number, and Exists and DoesNotExist none",
                field,
            )


_KEY = r"[A-Za-z0-9][\w./-]*"
_CLAUSE = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    r"(?:\s*(?P<sign>==|=|!=|>|<)\s*(?P<value>[\w.-]*)"
    r"|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)\s*(?:,(?!\s*$)|$)",
    re.ASCII,
)
_LONGEST_TEXT = 8192
_OPERATORS: dict[str, Literal["In", "NotIn", "Gt", "Lt"]] = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


def parse_selector(text: str) -> Selector:
    """Read kubectl's form, such as `pool=gpu,zone in (a,b),!spot`."""
    requirements: list[Requirement] = []
    rest = " ".join(text.split())
    while rest:
        clause = _CLAUSE.match(rest) if len(rest) <= _LONGEST_TEXT else None
        requirement = _requirement_of(clause) if clause else None
        if clause is None or requirement is None or not requirement.is_valid:
            raise BadValue(
                f"{shown(text)} is not a label selector; write it like pool=gpu,zone in (a,b),!spot"
            )
        requirements.append(requirement)
        rest = rest[clause.end() :]
    return Selector(tuple(requirements))


def _requirement_of(clause: re.Match[str]) -> Requirement:
    if clause["absent"]:
        return Requirement(clause["absent"], "DoesNotExist")
    if clause["sign"]:
        return Requirement(clause["key"], _OPERATORS[clause["sign"]], (clause["value"],))
    if clause["word"]:
        values = tuple(value.strip() for value in clause["values"].split(","))
        return Requirement(clause["key"], _OPERATORS[clause["word"]], values)
    return Requirement(clause["key"], "Exists")
