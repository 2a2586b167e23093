"""The `JobKind` configuration document, which describes a kind of job by paths."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any

from msgspec import Meta, field

from moorage.job_kinds.kind import JobEnd, JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.paths import Path, at, fields_of, spelled, true_condition
from moorage.kube.controllers import StatefulSet
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, shown
from moorage.kube.job_objects import JobObject, job_type
from moorage.kube.kinds import type_named
from moorage.kube.meta import ApiObject, Json, Strict
from moorage.kube.workload import MAIN

KIND = "JobKind"
API_VERSION = "moorage.dev/v1alpha1"
"""A document may leave it out."""

_USUAL_VERSIONS = tuple(
    f"v{major}{stage}"
    for major in (1, 2)
    for stage in ("", "beta3", "beta2", "beta1", "alpha3", "alpha2", "alpha1")
)
_MOST_COUNT = 2**31 - 1


class _Target(Strict, frozen=True):
    group: str
    kind: str
    version: str = ""
    plural: str = ""


class _Least(Strict, frozen=True):
    min: Annotated[tuple[str, ...], Meta(min_length=1)]


_Factor = str | Annotated[int, Meta(ge=0, le=_MOST_COUNT)] | _Least


class _PodSets(Strict, frozen=True):
    template: str
    each: str = ""
    keys: tuple[str, ...] = ()
    name: str = ""
    count: _Factor | tuple[_Factor, ...] = 1
    pod_label: str = ""
    rank: str | tuple[str, ...] = ()

    @property
    def factors(self) -> tuple[_Factor, ...]:
        return self.count if isinstance(self.count, tuple) else (self.count,)


class _End(Strict, frozen=True):
    condition: str = ""
    path: str = ""
    among: tuple[str | int | bool, ...] = field(default=(), name="in")

    def message(self, fields: Json) -> str | None:
        """Return the operator's words for this end; `None` unless the job has come to it."""
        if self.path:
            value = at(fields, *_path(self.path))
            return f"{self.path} is {value}" if value in self.among else None
        end = true_condition(fields, self.condition)
        return None if end is None else str(end.get("message") or "")


class Description(Strict, frozen=True):
    """A `JobKind` document."""

    target: _Target = field(name="for")
    pod_sets: Annotated[tuple[_PodSets, ...], Meta(min_length=1)]
    api_version: str = API_VERSION
    kind: str = KIND
    metadata: Json = field(default_factory=dict)
    suspend: str = ""
    priority_class: str = ""
    succeeded: _End | None = None
    failed: _End | None = None

    def lay_out(self, job: ApiObject, lookup: Lookup) -> JobLayout:
        return self.layout_of(fields_of(job))

    def layout_of(self, fields: Json) -> JobLayout:
        pod_sets = tuple(one for rule in self.pod_sets for one in _pod_sets(rule, fields))
        if not pod_sets:
            where = self.pod_sets[0].each or self.pod_sets[0].template
            raise BadValue("there is no pod template; add one", where)
        if not all(each.labels for each in pod_sets[:-1]):
            problem = "its sets of pods cannot be told apart; add a podLabel to its JobKind"
            raise BadValue(problem, "spec")
        named = at(fields, *_path(self.priority_class)) if self.priority_class else ""
        return JobLayout(pod_sets, priority_class=named if isinstance(named, str) else "")

    def judge(self, fields: Json) -> JobEnd | None:
        for end, has_succeeded in ((self.succeeded, True), (self.failed, False)):
            if end is not None and (message := end.message(fields)) is not None:
                return JobEnd(has_succeeded, message)
        return None

    def job_kind(self) -> JobKind:
        """Raises `BadValue`."""
        framework = f"{self.target.group}/{self.target.kind.lower()}"
        return JobKind(_type(self.target), self.lay_out, framework, _path(self.suspend), self.judge)


def is_description(body: Json) -> bool:
    group = str(body.get("apiVersion", API_VERSION)).partition("/")[0]
    return body.get("kind") == KIND and group.endswith("moorage.dev")


def read_description(body: Json) -> Description:
    """Raises `BadValue`."""
    given = from_dict(Description, body)
    _check_path(given.suspend, "suspend", "spec")
    _check_path(given.priority_class, "priorityClass", "spec")
    for index, rule in enumerate(given.pod_sets):
        _check_rule(rule, f"podSets[{index}]", is_alone=len(given.pod_sets) == 1)
        _check_suspend(given.suspend, rule)
    for where, end in (("succeeded", given.succeeded), ("failed", given.failed)):
        if end is not None:
            if bool(end.condition) == bool(end.path) or bool(end.path) != bool(end.among):
                raise BadValue("give either a condition, or a path with the values `in`", where)
            _check_path(end.path, f"{where}.path", "status")
    return given


def _check_suspend(suspend: str, rule: _PodSets) -> None:
    """Refuse a path at which writing true or false would destroy a part of the job."""
    counts = (each for each in rule.factors if isinstance(each, str))
    for other in (rule.each,) if rule.each else (rule.template, *counts):
        if suspend and all(a == b for a, b in zip(_path(suspend), _path(other), strict=False)):
            problem = f"{shown(suspend)} overlaps {other}; write the path to a boolean"
            raise BadValue(problem, "suspend")


def _check_rule(rule: _PodSets, where: str, *, is_alone: bool) -> None:
    root = "" if rule.each else "spec"
    _check_path(rule.each, f"{where}.each", "spec")
    if not rule.template:
        raise BadValue("this is empty; write the path to a pod template", f"{where}.template")
    _check_path(rule.template, f"{where}.template", root)
    for factor in rule.factors:
        for text in factor.min if isinstance(factor, _Least) else (factor,):
            if text == "":
                raise BadValue("this is empty; write a number or a path", f"{where}.count")
            if isinstance(text, str):
                _check_path(text, f"{where}.count", root)
    if rule.keys and not rule.each:
        raise BadValue("keys choose from a mapping; add `each` with its path", f"{where}.keys")
    if not is_alone and not rule.each and not rule.name:
        raise BadValue("several sets of pods need a name each; add one", f"{where}.name")


def _check_path(text: str, where: str, root: str) -> None:
    if text and not re.fullmatch(r"[\w-]+(\.[\w-]+)*", text):
        raise BadValue(f"{shown(text)} is no path; write keys with dots between them", where)
    if text and root and _path(text)[0] != root:
        raise BadValue(f"{shown(text)} must start at {root}; write {root}.{text}", where)


def _type(target: _Target) -> type[ApiObject]:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", target.kind):
        raise BadValue(f"{shown(target.kind)} is no kind; write it as in a manifest", "for.kind")
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", target.group):
        problem = f"{shown(target.group)} is no API group; write what apiVersion has before its /"
        raise BadValue(problem, "for.group")
    for name, text in (("version", target.version), ("plural", target.plural)):
        if not re.fullmatch(r"[a-z0-9-]*", text):
            raise BadValue(f"{shown(text)} is no {name}; write it as the CRD does", f"for.{name}")
    if (known := type_named(f"{target.group}/", target.kind)) is None:
        plural = target.plural or _plural(target.kind.lower())
        versions = (target.version,) if target.version else _USUAL_VERSIONS
        return job_type(target.group, target.kind, plural, versions)
    if not issubclass(known, JobObject | StatefulSet):
        raise BadValue(f"moorage reads a {target.kind} in its own way; remove this JobKind", "for")
    return known


def _plural(name: str) -> str:
    if name.endswith(("s", "x", "ch", "sh")):
        return f"{name}es"
    return re.sub(r"(?<![aeiou])y$", "ie", name) + "s"


def _path(text: str) -> Path:
    return tuple(text.split(".")) if text else ()


def _pod_sets(rule: _PodSets, fields: Json) -> Iterator[JobPodSet]:
    for name, base in _items(rule, fields):
        where = (*base, *_path(rule.template))
        if not isinstance(template := at(fields, *where), dict):
            if template is None and not rule.each:
                continue
            raise BadValue("there is no pod template; add one", spelled(where))
        factors = [_factor(each, fields, base) for each in rule.factors]
        labels = (rule.rank,) if isinstance(rule.rank, str) else rule.rank
        strides = [math.prod(factors[index + 1 :]) for index in range(len(labels) - 1)] + [1]
        yield JobPodSet(
            name.lower(),
            template,
            math.prod(factors),
            labels={rule.pod_label: name} if rule.pod_label else {},
            rank=tuple(zip(labels, strides, strict=False)),
            path=where,
        )


def _items(rule: _PodSets, fields: Json) -> Iterator[tuple[str, Path]]:
    """Yield the name of each set, with the path from which the rule's other paths start."""
    base = _path(rule.each)
    found = at(fields, *base)
    if not rule.each:
        yield rule.name or MAIN, ()
    elif isinstance(found, dict):
        # Kubeflow's operators take a role in any case of letters.
        given = {str(key).lower(): key for key in found}
        keys = [key.lower() for key in rule.keys] or sorted(given)
        yield from ((key, (*base, given[key])) for key in keys if key in given)
    elif isinstance(found, list):
        for index, item in enumerate(found):
            name = at(item, *_path(rule.name)) if rule.name else f"{MAIN}-{index}"
            if not name or not isinstance(name, str):
                raise BadValue("there is no name; add one", spelled((*base, index, rule.name)))
            yield name, (*base, index)
    elif found is not None:
        raise BadValue(f"found {shown(found)}; write a list or a mapping there", rule.each)


def _factor(factor: _Factor, fields: Json, base: Path) -> int:
    """Read one factor of a count. An absent number is 1, or after the first in `min` no bound."""
    if isinstance(factor, int):
        return factor
    first, *bounds = factor.min if isinstance(factor, _Least) else (factor,)
    least = _number(fields, (*base, *_path(first)), 1)
    return min([least, *(_number(fields, (*base, *_path(each)), least) for each in bounds)])


def _number(fields: Json, path: Path, default: int) -> int:
    value: Any = at(fields, *path)
    if value is None:
        return default
    if type(value) is not int or not 0 <= value <= _MOST_COUNT:
        raise BadValue(f"{shown(value)} is no count; write zero or a whole number", spelled(path))
    return value
