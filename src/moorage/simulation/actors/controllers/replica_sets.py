"""Keep each ReplicaSet at its count of pods."""

from typing import Any

from moorage.kube.controllers import ReplicaSet
from moorage.kube.meta import Json
from moorage.simulation.actors.controllers.owned_pods import (
    OwnedPods,
    PodsByOwner,
    make_pods,
    pod_of,
)
from moorage.simulation.schemas import Controller
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored


class ReplicaSets:
    """Plays the ReplicaSet controller, but adopts no pods."""

    def __init__(self, server: ApiServer, pods_by_owner: PodsByOwner) -> None:
        self._server = server
        self._pods_by_owner = pods_by_owner
        pods_by_owner.control(ReplicaSet.KIND, self._reconcile)

    def _reconcile(self, stored: Stored[Any], owner: Controller) -> None:
        owned = self._pods_by_owner.of(stored)
        lacking = owner.spec.replicas - len(owned)
        if lacking > 0:
            make_pods(self._server, stored, pod_of(stored), lacking)
        for pod in owned.least_wanted(-lacking):
            self._server.delete(pod)
        self._server.patch(stored, {"status": replica_status(owned)})


def replica_status(*owned: OwnedPods) -> Json:
    ready = sum(each.ready for each in owned) or None
    count = sum(len(each.active) for each in owned)
    return {"replicas": count, "readyReplicas": ready, "availableReplicas": ready}
