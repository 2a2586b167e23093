"""The chain of controllers above each pod and job."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Task, Until
from moorage.kube.controllers import ReplicaSet
from moorage.kube.job import Job
from moorage.kube.job_objects import JobSet
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.pod import Pod
from moorage.kube.writes import Outcome, Read, Result

_log = logging.getLogger("moorage")

JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
_DEEPEST = 12
"""Owner references can form a loop."""

_Name = tuple[str, str, str]
"""A namespace, a kind's name and an object's name."""


class Ancestry(NamedTuple):
    """An object's controller, that one's controller, and so on."""

    owners: tuple[ApiObject, ...] = ()
    """The nearest first."""
    missing: Ref | None = None
    """The controller above these, if it is of a known kind and has not been seen."""
    is_settled: bool = True
    """False until the missing one has been asked for, as it may only be late on the watch."""


_NOBODY = Ancestry()


class Lineage:
    """Follows controller references upwards, and knows what lies below each controller.

    A deleted controller is remembered while it has descendants. Its pods thus keep their job until
    the garbage collector has taken them.
    """

    def __init__(
        self,
        cluster: Cluster,
        job_types: Iterable[type[ApiObject]],
        on_change: Callable[[ApiObject], None],
    ) -> None:
        """`on_change` hears of each object whose ancestors are new, or have new labels."""
        self._cluster = cluster
        self._store = cluster.store
        self._on_change = on_change
        types: tuple[type[ApiObject], ...] = (Pod, Job, ReplicaSet, *job_types)
        self._kinds = {(each.KIND.group, each.KIND.name): each.KIND for each in types}
        self._has_job_sets = JobSet in types
        self._children: dict[_Name, dict[Ref, None]] = {}
        self._recalled: dict[_Name, dict[str, ApiObject | None]] = {}
        """Controllers that are not in the store, by UID. `None` if one was asked for in vain."""
        self._reading: dict[Ref, float] = {}
        for each in types:
            self._store[each].listen(self._note)

    @property
    def has_just_asked(self) -> bool:
        """Whether a controller was asked for at this very moment."""
        reading = self._reading
        return bool(reading) and next(reversed(reading.values())) == self._cluster.clock.now

    def above(self, of: ApiObject, *, bridges: bool = True) -> Ancestry:
        namespace, owners = of.metadata.namespace, list[ApiObject]()
        while (named := of.metadata.controller) is not None and len(owners) < _DEEPEST:
            if (
                kind := self._kinds.get((named.api_version.rpartition("/")[0], named.kind))
            ) is None:
                break
            ref = Ref(kind, namespace, named.name, named.uid)
            if (found := self.find(ref)) is None:
                is_absent = ref.uid in self._recalled.get((namespace, kind.name, ref.name), ())
                owners += self._job_set_above(of) if bridges else ()
                return Ancestry(tuple(owners), ref, is_absent)
            owners.append(of := found)
        return Ancestry(tuple(owners)) if owners else _NOBODY

    def find(self, ref: Ref) -> ApiObject | None:
        """Return an object, or a controller that is deleted or has been read before its watch."""
        found: ApiObject | None = self._store.table(ref.kind).find(ref)
        if found is None and (recalled := self._recalled.get(_name_of(ref))):
            return recalled.get(ref.uid)
        return found

    def below(self, ref: Ref) -> Iterator[ApiObject]:
        """Yield the descendants of the objects that have had this name."""
        names, seen = [_name_of(ref)], {ref}
        for name in names:
            for child in self._children.get(name, ()):
                if child not in seen:
                    seen.add(child)
                    names.append(_name_of(child))
                    if (found := self._store.find(child)) is not None:
                        yield found

    def ask_for(self, ref: Ref) -> None:
        """Read a missing controller from the API server. `on_change` hears of the answer."""
        if ref not in self._reading:
            self._reading[ref] = self._cluster.clock.now
            self._cluster.tasks.start(self._read(ref), doing="read the controller", about=ref)

    def _job_set_above(self, pod: ApiObject) -> tuple[ApiObject, ...]:
        """Bridge a missing Job by its pod's label, as for a dump that has no Jobs."""
        meta = pod.metadata
        name = meta.labels.get(JOB_SET_NAME, "") if isinstance(pod, Pod) else ""
        found = self._store[JobSet].get(name, meta.namespace) if self._has_job_sets else None
        return () if found is None else (found, *self.above(found, bridges=False).owners)

    def _read(self, ref: Ref) -> Task[None]:
        name = _name_of(ref)
        for tries in itertools.count(1):
            if name not in self._children or self.find(ref) is not None:
                break
            outcome: Outcome = yield Read(ref)
            if outcome.is_transient:
                yield Until(self._cluster.clock.now + backoff_seconds(tries, longest=10))
                continue
            if outcome.result is Result.REFUSED:
                why = f"cannot read {ref.kind.name} {ref}, so it takes no quota: {outcome.message}"
                _log.warning("%s", why)
            found = outcome.stored
            if name in self._children and self.find(ref) is None:
                found = found if found and ref.uid in ("", found.metadata.uid) else None
                self._recalled.setdefault(name, {})[ref.uid] = found
                if found is not None:
                    self._link(found)
                self._announce(ref)
            break
        del self._reading[ref]

    def _note(self, old: ApiObject | None, new: ApiObject | None) -> None:
        if new is None:
            assert old is not None
            if (name := _name_of(old.ref)) in self._children:
                self._recalled.setdefault(name, {})[old.metadata.uid] = old
            else:
                self._unlink(old)
            return
        meta = new.metadata
        if old is None or old.metadata.owner_references != meta.owner_references:
            if old is not None:
                self._unlink(old)
            if self._link(new) or old is not None:
                self._on_change(new)
        elif old.metadata.labels == meta.labels:
            return
        if (meta.namespace, new.KIND.name, meta.name) in self._children:
            self._announce(new.ref)

    def _announce(self, ref: Ref) -> None:
        for each in list(self.below(ref)):
            self._on_change(each)

    def _link(self, child: ApiObject) -> bool:
        meta = child.metadata
        if (named := meta.controller) is None:
            return False
        self._children.setdefault((meta.namespace, named.kind, named.name), {})[child.ref] = None
        return True

    def _unlink(self, child: ApiObject) -> None:
        meta = child.metadata
        if (named := meta.controller) is None:
            return
        name = (meta.namespace, named.kind, named.name)
        if (siblings := self._children.get(name)) is not None:
            siblings.pop(child.ref, None)
            if not siblings:
                del self._children[name]
                for gone in self._recalled.pop(name, {}).values():
                    if gone is not None and self._store.find(gone.ref) is None:
                        self._unlink(gone)


def _name_of(ref: Ref) -> _Name:
    return ref.namespace, ref.kind.name, ref.name
