"""Parts that the configuration and many plugins' arguments share."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, Unsupported, in_field
from moorage.kube.meta import Strict
from moorage.kube.pod import Pod
from moorage.kube.selectors import LabelSelector, Selector, parse_selector
from moorage.kube.times import parse_duration

T = TypeVar("T")

Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Percentages = dict[str, float]


class Labels(LabelSelector, frozen=True, forbid_unknown_fields=True):
    """A label selector in a configuration, where an unknown field is an error."""


class NameFilter(Strict, frozen=True):
    """Names to include, or else names to exclude."""

    include: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()

    def checked(self, field: str) -> "NameFilter":
        if self.include and self.exclude:
            raise BadValue("include and exclude are both given; keep one", field)
        return self

    def allows(self, name: str) -> bool:
        return name in self.include if self.include else name not in self.exclude


class PodScope:
    """The pods that a plugin is asked to look at. One of the selectors must match, if any."""

    def __init__(self, namespaces: NameFilter, *selectors: Selector) -> None:
        self._namespaces = namespaces
        self._selectors = selectors if all(each.requirements for each in selectors) else ()

    def __contains__(self, pod: Pod) -> bool:
        meta = pod.metadata
        return self._namespaces.allows(meta.namespace) and (
            not self._selectors or any(each.matches(meta.labels) for each in self._selectors)
        )


class Scoped(Strict, frozen=True):
    """The arguments by which most plugins choose the pods to look at."""

    namespaces: NameFilter = NameFilter()
    label_selector: Labels | None = None

    def scope(self) -> PodScope:
        selector = selector_of(self.label_selector, "labelSelector")
        return PodScope(self.namespaces.checked("namespaces"), selector)


def read_args(type_: type[T], args: Mapping[str, Any]) -> T:
    return from_dict(type_, {key: args[key] for key in args if key not in ("apiVersion", "kind")})


def selector_of(given: LabelSelector | str | None, field: str) -> Selector:
    """Compile a selector from the configuration. An absent one matches everything."""
    if isinstance(given, LabelSelector):
        given.check(field)
        return given.compiled()
    with in_field(field):
        return parse_selector(given or "")


def seconds_in(duration: str, field: str) -> float:
    with in_field(field):
        return parse_duration(duration or "0")


def check_percentages(given: Percentages, field: str, most: float = 100) -> None:
    for resource, percent in given.items():
        if not 0 <= percent <= most:
            problem = f"{percent:g} is out of range; give a percentage of allocatable"
            raise BadValue(problem, f"{field}.{resource}")


def check_not_above(low: Percentages, field: str, high: Percentages, high_field: str) -> None:
    for resource, percent in low.items():
        if percent > high.get(resource, percent):
            problem = f"{percent:g} is above the {high[resource]:g} of {high_field}; lower it"
            raise BadValue(problem, f"{field}.{resource}")


def not_yet(what: str, field: str) -> BadValue:
    return Unsupported(f"{what} is not supported; remove it", field)
