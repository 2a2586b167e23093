"""Give each Deployment a ReplicaSet for its template, and roll it out."""

from typing import Any, NamedTuple

from moorage.cluster.selector_index import SelectorIndex
from moorage.kube.decode import from_dict
from moorage.kube.meta import Json
from moorage.kube.pod_group import VOLCANO_MIN_MEMBER
from moorage.kube.selectors import Selector
from moorage.simulation.actors.controllers.owned_pods import OwnedPods, PodsByOwner
from moorage.simulation.actors.controllers.replica_sets import replica_status
from moorage.simulation.actors.controllers.revisions import TEMPLATE_HASH, fingerprint
from moorage.simulation.kinds import DEPLOYMENT, REPLICA_SET
from moorage.simulation.merging import merged
from moorage.simulation.schemas import Controller, ControllerSpec, share_of
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored, owner_reference

Name = tuple[str, str]


class _Set(NamedTuple):
    stored: Stored[Any]
    replicas: int
    is_current: bool
    owned: OwnedPods


class Deployments:
    """Plays the Deployment controller, which sizes ReplicaSets and makes no pods itself."""

    def __init__(self, server: ApiServer, pods_by_owner: PodsByOwner) -> None:
        self._server = server
        self._pods_by_owner = pods_by_owner
        self._replica_sets = server.shelf(REPLICA_SET)
        self._sets_of: dict[Name, dict[str, None]] = {}
        self._newcomers: list[Stored[Any]] = []
        self._unlisted_sets: dict[Name, None] = {}
        self._reconciler = pods_by_owner.control(DEPLOYMENT, self._reconcile)
        server.shelf(DEPLOYMENT).listen(self._on_deployment)
        self._replica_sets.listen(self._on_replica_set)
        pods_by_owner.listen(REPLICA_SET, self._on_pods)

    def _on_deployment(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if old is None and new is not None:
            self._newcomers.append(new)

    def _on_pods(self, namespace: str, name: str) -> None:
        if (replica_set := self._replica_sets.get(name, namespace)) is None:
            self._unlisted_sets[namespace, name] = None
            return
        # Recreate waits for an old set's last pod to go, which its status does not show.
        owner = replica_set.view.metadata.controller
        if owner and owner.kind == DEPLOYMENT.name and not replica_set.view.spec.replicas:
            self._reconciler.wake(namespace, owner.name)

    def _on_replica_set(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        for each in filter(None, (old, new)):
            meta = each.view.metadata
            if meta.controller and meta.controller.kind == DEPLOYMENT.name:
                sets = self._sets_of.setdefault((meta.namespace, meta.controller.name), {})
                if new is None:
                    del sets[meta.name]
                else:
                    sets[meta.name] = None
                self._reconciler.wake(meta.namespace, meta.controller.name)

    def _restore_replica_sets(self) -> None:
        """Make the ReplicaSets that a dump lacks between its Deployments and its pods.

        The pods are taken to be of the template that their Deployment had when it was first seen.
        """
        index: SelectorIndex[tuple[Selector, Stored[Any]]] = SelectorIndex()
        for each in self._newcomers:
            spec = from_dict(Controller, each.body).spec
            selector = spec.selector.compiled()
            if not selector.requirements:
                selector = Selector.of(spec.template.metadata.labels)
            if selector.requirements and spec.template.spec.containers:
                index.add(selector, (selector, each))
        self._newcomers = []
        for namespace, name in list(self._unlisted_sets):
            owned = self._pods_by_owner[REPLICA_SET.name, namespace, name]
            pod = next(iter((owned.active or owned.retired).values()), None)
            if pod is None or (namespace, name) in self._replica_sets.by_name:
                del self._unlisted_sets[namespace, name]
                continue
            meta = pod.view.metadata
            owners = [
                each
                for selector, each in index.candidates(meta.labels)
                if each.view.metadata.namespace == namespace and selector.matches(meta.labels)
            ]
            if owners and meta.controller:
                named = (each for each in owners if each.ref.name == name.rpartition("-")[0])
                owner = next(named, owners[0])
                body = _replica_set(owner, name, meta.labels.get(TEMPLATE_HASH), len(owned))
                body["metadata"]["uid"] = meta.controller.uid
                self._server.create(body, owner.rank)

    def _reconcile(self, stored: Stored[Any], owner: Controller) -> None:
        if self._newcomers:
            self._restore_replica_sets()
        spec, own = owner.spec, self._pods_by_owner.of(stored)
        # A manifest written by hand may name the Deployment itself as a pod's owner.
        for pod in own.least_wanted(len(own) - spec.replicas):
            self._server.delete(pod)
        wanted = max(0, spec.replicas - len(own))
        sets = self._sets(stored, spec)
        if not any(each.is_current for each in sets):
            self._add_replica_set(stored, spec)
            return
        # The real controller copies every annotation, but this one alone bears on placement.
        minimum = owner.metadata.annotations.get(VOLCANO_MIN_MEMBER)
        for each, replicas in zip(sets, _counts(sets, spec, wanted), strict=True):
            change: Json = {} if replicas == each.replicas else {"spec": {"replicas": replicas}}
            if minimum and each.is_current:
                change["metadata"] = {"annotations": {VOLCANO_MIN_MEMBER: minimum}}
            if change:
                self._server.patch(each.stored, change)
        self._server.patch(stored, {"status": replica_status(own, *(each.owned for each in sets))})

    def _sets(self, stored: Stored[Any], spec: ControllerSpec) -> list[_Set]:
        namespace, name = stored.ref.namespace, stored.ref.name
        current, sets = fingerprint(spec), []
        for set_name in self._sets_of.get((namespace, name), ()):
            each = self._replica_sets.by_name[namespace, set_name]
            its = from_dict(Controller, each.body).spec
            is_current = spec.paused or fingerprint(its) == current
            sets.append(_Set(each, its.replicas, is_current, self._pods_by_owner.of(each)))
        return sets

    def _add_replica_set(self, owner: Stored[Any], spec: ControllerSpec) -> None:
        digest = fingerprint(spec)
        name = f"{owner.ref.name}-{digest}"
        if self._replica_sets.get(name, owner.ref.namespace) is not None:
            name = self._server.free_name(REPLICA_SET, owner.ref.namespace, name)
        self._server.create(_replica_set(owner, name, digest, 0), owner.rank)


def _replica_set(owner: Stored[Any], name: str, digest: str | None, replicas: int) -> Json:
    spec, mark = owner.body["spec"], {TEMPLATE_HASH: digest}
    template = merged(spec["template"], {"metadata": {"labels": mark}})
    labels = template["metadata"]["labels"]
    selector = merged(spec.get("selector") or {"matchLabels": labels}, {"matchLabels": mark})
    metadata = {"name": name, "namespace": owner.ref.namespace, "labels": labels}
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {**metadata, "ownerReferences": [owner_reference(owner)]},
        "spec": {"replicas": replicas, "selector": selector, "template": template},
    }


def _counts(sets: list[_Set], spec: ControllerSpec, wanted: int) -> list[int]:
    """The next step of a rollout: how many pods each ReplicaSet is to have."""
    counts = [each.replicas for each in sets]
    old = [at for at, each in enumerate(sets) if not each.is_current]
    # Several are current if they differ only in what placement does not read.
    current = sorted(set(range(len(sets))) - set(old), key=lambda at: (counts[at], at))
    have = sum(counts[at] for at in current)
    if spec.strategy.type == "Recreate":
        is_clear = not any(sets[at].owned.active or sets[at].owned.leaving for at in old)
        room, spare = wanted if is_clear else 0, sum(counts)
    else:
        room, spare = _rolling_allowance(sets, spec, wanted)
    for at in old:
        unready = max(0, counts[at] - sets[at].owned.ready)
        cut = min(counts[at] - unready, max(0, spare))
        counts[at] -= unready + cut
        spare -= cut
    if have < wanted:
        counts[current[-1]] += max(0, min(wanted - have, room))
    for at in current:
        cut = min(counts[at], max(0, have - wanted))
        counts[at] -= cut
        have -= cut
    return counts


def _rolling_allowance(sets: list[_Set], spec: ControllerSpec, wanted: int) -> tuple[int, int]:
    """How many pods may be added, and how many ready ones may go."""
    limits = spec.strategy.rolling_update
    surge = share_of(limits.max_surge, wanted)
    unavailable = share_of(limits.max_unavailable, wanted, round_up=False) or int(not surge)
    available = sum(min(each.owned.ready + len(each.owned.retired), each.replicas) for each in sets)
    return wanted + surge - sum(each.replicas for each in sets), available - wanted + unavailable
