"""The pods of each controller, counted as they change, and how a controller makes more."""

from collections.abc import Callable
from typing import Any

from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, InputError
from moorage.kube.meta import Json, Kind
from moorage.kube.pod import Pod
from moorage.simulation.actors.queue import Reconciler
from moorage.simulation.annotations import RUNS_FOR
from moorage.simulation.kinds import JOB
from moorage.simulation.limits import MOST_PODS
from moorage.simulation.merging import dig
from moorage.simulation.pod_status import is_ready
from moorage.simulation.schemas import Controller
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored, owner_reference

Key = tuple[str, str, str]
"""A controller's kind, namespace and name."""


class OwnedPods:
    """One controller's pods, by name."""

    def __init__(self) -> None:
        self.active: dict[str, Stored[Pod]] = {}
        self.leaving: dict[str, Stored[Pod]] = {}
        self.retired: dict[str, Stored[Pod]] = {}
        """Those that ran for their `runs-for`. They keep their places, or runs would not end."""
        self.ready = 0

    def __len__(self) -> int:
        return len(self.active) + len(self.retired)

    def add(self, stored: Stored[Pod]) -> None:
        pod, name = stored.view, stored.view.metadata.name
        if not pod.is_finished:
            (self.leaving if pod.is_leaving else self.active)[name] = stored
            self.ready += not pod.is_leaving and is_ready(pod)
        elif pod.status.phase == "Succeeded" and RUNS_FOR in pod.metadata.annotations:
            self.retired[name] = stored

    def remove(self, pod: Pod) -> None:
        name = pod.metadata.name
        if self.active.pop(name, None) is not None:
            self.ready -= is_ready(pod)
        else:
            self.leaving.pop(name, None)
            self.retired.pop(name, None)

    def least_wanted(self, count: int) -> list[Stored[Pod]]:
        """Choose pods to delete: the unplaced first, then those not ready, then the youngest."""
        if count <= 0:
            return []
        newest_first = reversed(self.active.values())
        return sorted(newest_first, key=_worth)[:count]


def _worth(stored: Stored[Pod]) -> tuple[bool, bool, float]:
    pod = stored.view
    return bool(pod.spec.node_name), is_ready(pod), -pod.metadata.created_at


class PodsByOwner:
    """Files each pod under its controller, and wakes that controller when the pod changes."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._pods_by_owner: dict[Key, OwnedPods] = {}
        self._wakers: dict[str, list[Callable[[str, str], object]]] = {}
        server[Pod].listen(self._on_pod)
        server.forget_listeners.append(self._forget)

    def __getitem__(self, key: Key) -> OwnedPods:
        owned = self._pods_by_owner.get(key)
        if owned is None:
            owned = self._pods_by_owner[key] = OwnedPods()
        return owned

    def of(self, owner: Stored[Any]) -> OwnedPods:
        return self[owner.kind.name, owner.view.metadata.namespace, owner.view.metadata.name]

    def listen(self, kind: Kind, wake: Callable[[str, str], object]) -> None:
        """`wake` gets the namespace and name of each controller whose pods change."""
        self._wakers.setdefault(kind.name, []).append(wake)

    def control(
        self, kind: Kind, reconcile: Callable[[Stored[Any], Controller], object]
    ) -> Reconciler:
        """Call `reconcile` whenever a controller of this kind or one of its pods changes."""

        def if_able(stored: Stored[Any]) -> None:
            owner = from_dict(Controller, stored.body)
            if owner.spec.template.spec.containers and not owner.metadata.deletion_timestamp:
                reconcile(stored, owner)

        reconciler = Reconciler(self._server, kind, if_able)
        self.listen(kind, reconciler.wake)
        return reconciler

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        owned = None
        if old is not None and (owned := self._woken(old.view)) is not None:
            owned.remove(old.view)
        if new is None:
            return
        if old is None or old.view.metadata.owner_references != new.view.metadata.owner_references:
            owned = self._woken(new.view)
        if owned is not None:
            owned.add(new)

    def _forget(self, old: Stored[Any]) -> None:
        if old.kind is JOB:
            meta = old.view.metadata
            self._pods_by_owner.pop((JOB.name, meta.namespace, meta.name), None)

    def _woken(self, pod: Pod) -> OwnedPods | None:
        owner, namespace = pod.metadata.controller, pod.metadata.namespace
        if owner is None or not owner.name or owner.kind not in self._wakers:
            return None
        if owner.kind == JOB.name and not owner.is_of(JOB):
            return None
        for wake in self._wakers[owner.kind]:
            wake(namespace, owner.name)
        return self[owner.kind, namespace, owner.name]


def pod_of(owner: Stored[Any], labels: dict[str, str] | None = None) -> Json:
    """A new pod from the owner's template. Its `metadata` is the caller's to change."""
    template, meta = owner.body["spec"]["template"], owner.view.metadata
    metadata = {
        "generateName": f"{meta.name}-",
        "namespace": meta.namespace,
        "labels": {**(dig(template, "metadata", "labels") or {}), **(labels or {})},
        "ownerReferences": [owner_reference(owner)],
    }
    for field in ("annotations", "finalizers"):
        if given := dig(template, "metadata", field):
            metadata[field] = given
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def make_pods(server: ApiServer, owner: Stored[Any], body: Json, count: int = 1) -> None:
    if count < 1:
        return
    count_pods_made(server, owner, count)
    try:
        first = server.create(body, owner.rank)
    except BadValue as fault:
        raise InputError(f"{owner.kind.name} {owner.ref}: {fault.under('spec.template')}") from None
    for _ in range(count - 1):
        server.create_twin(first)


def count_pods_made(server: ApiServer, owner: Stored[Any], count: int) -> None:
    server.pods_made += count
    if server.pods_made > MOST_PODS:
        raise InputError(
            f"{owner.kind.name} {owner.ref}: controllers have made {MOST_PODS:,} pods, which is "
            "the limit; ask for fewer, or stop sooner with --until"
        )
