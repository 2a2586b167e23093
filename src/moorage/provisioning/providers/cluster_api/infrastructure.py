"""Reads `status.capacity` from infrastructure templates. Each cloud has its own kind of them, so
they are fetched by name and not watched."""

from collections.abc import Callable

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task, Until
from moorage.kube.cluster_api import Infrastructure
from moorage.kube.meta import Ref
from moorage.kube.writes import Outcome, Read, Result

_REFRESH_SECONDS = 60
_FIRST_TRIES = 3


class InfrastructureReader:
    """Keeps a fresh copy of each template that a group refers to."""

    def __init__(self, cluster: Cluster, on_change: Callable[[Ref], object]) -> None:
        """`on_change` is given a group whose template has been read, or has changed."""
        self._cluster = cluster
        self._on_change = on_change
        self._wanted: dict[Ref, Ref] = {}
        self._known: dict[Ref, Infrastructure | None] = {}
        self._unanswered: set[Ref] = set()

    @property
    def has_unanswered(self) -> bool:
        """Whether a template's first reading is still under way."""
        return bool(self._unanswered)

    def follow(self, group: Ref, template: Ref) -> Infrastructure | None:
        """The template as last read. It is read again now and then, until the group is dropped."""
        self._wanted[group] = template
        if template not in self._known:
            self._known[template] = None
            self._cluster.tasks.start(self._keep_reading(template), doing="read", about=template)
        return self._known[template]

    def drop(self, group: Ref) -> None:
        self._wanted.pop(group, None)

    def _keep_reading(self, template: Ref) -> Task[None]:
        self._unanswered.add(template)
        tries = _FIRST_TRIES
        while template in self._wanted.values():
            outcome: Outcome = yield Read(template)
            if outcome.is_transient and tries > 1:
                tries -= 1
                continue
            tries = 1
            self._unanswered.discard(template)
            self._take_in(template, outcome)
            yield Until(self._cluster.clock.now + _REFRESH_SECONDS)
        self._unanswered.discard(template)
        del self._known[template]

    def _take_in(self, template: Ref, outcome: Outcome) -> None:
        found = outcome.stored if isinstance(outcome.stored, Infrastructure) else None
        if outcome.result in (Result.DONE, Result.GONE) and found != self._known[template]:
            self._known[template] = found
            for group, wanted in self._wanted.items():
                if wanted == template:
                    self._on_change(group)
