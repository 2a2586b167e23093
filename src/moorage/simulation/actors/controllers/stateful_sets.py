"""Give each StatefulSet its numbered pods and their claims."""

from typing import Any

from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.storage import PersistentVolumeClaim
from moorage.simulation.actors.controllers.owned_pods import PodsByOwner, make_pods, pod_of
from moorage.simulation.actors.controllers.replica_sets import replica_status
from moorage.simulation.actors.controllers.revisions import Revisions
from moorage.simulation.kinds import STATEFUL_SET
from moorage.simulation.merging import dig, merged
from moorage.simulation.schemas import Controller, ControllerSpec
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored


class StatefulSets:
    """Plays the StatefulSet controller, but makes and replaces all pods at once."""

    def __init__(self, server: ApiServer, pods_by_owner: PodsByOwner) -> None:
        self._server = server
        self._pods_by_owner = pods_by_owner
        self._revisions = Revisions(server, pods_by_owner, STATEFUL_SET)
        self._checked_generations: dict[str, int] = {}
        pods_by_owner.control(STATEFUL_SET, self._reconcile)

    def _reconcile(self, stored: Stored[Any], owner: Controller) -> None:
        spec, meta, owned = owner.spec, owner.metadata, self._pods_by_owner.of(stored)
        self._revisions.roll_out(stored, spec)
        if (
            len(owned) != spec.replicas
            or self._checked_generations.get(meta.uid) != meta.generation
        ):
            self._checked_generations[meta.uid] = meta.generation
            self._fill(stored, spec)
        self._server.patch(stored, {"status": replica_status(owned)})

    def _fill(self, stored: Stored[Any], spec: ControllerSpec) -> None:
        server, owned, ref = self._server, self._pods_by_owner.of(stored), stored.ref
        ordinals = range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
        wanted = {f"{ref.name}-{ordinal}": ordinal for ordinal in ordinals}
        for name in [name for name in owned.active if name not in wanted]:
            server.delete(owned.active[name])
        for name, ordinal in wanted.items():
            found = server[Pod].get(name, ref.namespace)
            if found is None:
                make_pods(server, stored, self._pod(stored, spec, name, ordinal))
            elif found.view.status.phase == "Failed" and not found.view.is_leaving:
                server.delete(found)

    def _pod(self, owner: Stored[Any], spec: ControllerSpec, name: str, ordinal: int) -> Json:
        labels = {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(ordinal),
        }
        pod = pod_of(owner, labels)
        pod["metadata"]["name"] = name
        claimed = [
            self._claimed_volume(owner, spec, template, name)
            for template in dig(owner.body, "spec", "volumeClaimTemplates") or ()
        ]
        if claimed:
            names = {each["name"] for each in claimed}
            own = [each for each in pod["spec"].get("volumes", ()) if each.get("name") not in names]
            pod["spec"] = {**pod["spec"], "volumes": [*claimed, *own]}
        return pod

    def _claimed_volume(
        self, owner: Stored[Any], spec: ControllerSpec, template: Json, pod_name: str
    ) -> Json:
        volume, namespace = dig(template, "metadata", "name") or "", owner.ref.namespace
        name = f"{volume}-{pod_name}"
        if self._server[PersistentVolumeClaim].get(name, namespace) is None:
            meta = {"name": name, "namespace": namespace, "labels": spec.selector.match_labels}
            claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": meta}
            self._server.create(merged(template, {**claim, "status": None}), owner.rank)
        return {"name": volume, "persistentVolumeClaim": {"claimName": name}}
