"""Reads `status.capacity` from infrastructure templates. Each cloud has its own kind of them, so
they are fetched by name and not watched."""

from collections.abc import Callable
from functools import partial

from moorage.cluster import Cluster
from moorage.kube.cluster_api import Infrastructure
from moorage.kube.meta import Ref
from moorage.kube.writes import Outcome, Read, Result

_REFRESH_SECONDS = 60
_FIRST_TRIES = 3


class InfrastructureReader:
    def __init__(self, cluster: Cluster, on_change: Callable[[Ref], object]) -> None:
        """`on_change` is given a group whose template has been read, or has changed."""
        self._cluster = cluster
        self._on_change = on_change
        self._wanted: dict[Ref, Ref] = {}
        self._known: dict[Ref, Infrastructure | None] = {}
        self._tries_left: dict[Ref, int] = {}

    @property
    def has_unanswered(self) -> bool:
        """Whether a template's first reading is still under way."""
        return bool(self._tries_left)

    def follow(self, group: Ref, template: Ref) -> Infrastructure | None:
        """The template as last read. It is read again now and then, until the group is dropped."""
        self._wanted[group] = template
        if template not in self._known:
            self._known[template], self._tries_left[template] = None, _FIRST_TRIES
            self._read(template)
        return self._known[template]

    def drop(self, group: Ref) -> None:
        self._wanted.pop(group, None)

    def _read(self, template: Ref) -> None:
        if template in self._wanted.values():
            self._cluster.outbox.send(Read(template), partial(self._on_read, template))
        else:
            del self._known[template]

    def _on_read(self, template: Ref, outcome: Outcome) -> None:
        tries = self._tries_left.pop(template, 1) - 1
        if tries and outcome.is_transient and template in self._wanted.values():
            self._tries_left[template] = tries
            self._read(template)
            return
        found = outcome.stored if isinstance(outcome.stored, Infrastructure) else None
        if outcome.result in (Result.DONE, Result.GONE) and found != self._known[template]:
            self._known[template] = found
            for group, wanted in self._wanted.items():
                if wanted == template:
                    self._on_change(group)
        self._cluster.clock.after(_REFRESH_SECONDS, partial(self._read, template))
