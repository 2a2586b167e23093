"""Keep each ReplicaSet at its count of pods."""

from typing import Any

from moorage.kube.controllers import ReplicaSet
from moorage.kube.meta import Json
from moorage.simulation.actors.broods import Brood, Broods, make_pods, pod_of
from moorage.simulation.schemas import Controller
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored


class ReplicaSets:
    def __init__(self, server: ApiServer, broods: Broods) -> None:
        self._server = server
        self._broods = broods
        broods.control(ReplicaSet.KIND, self._reconcile)

    def _reconcile(self, stored: Stored[Any], owner: Controller) -> None:
        brood = self._broods.of(stored)
        lacking = owner.spec.replicas - len(brood)
        if lacking > 0:
            make_pods(self._server, stored, pod_of(stored), lacking)
        for pod in brood.least_wanted(-lacking):
            self._server.delete(pod)
        self._server.patch(stored, {"status": replica_status(brood)})


def replica_status(*broods: Brood) -> Json:
    ready = sum(each.ready for each in broods) or None
    count = sum(len(each.active) for each in broods)
    return {"replicas": count, "readyReplicas": ready, "availableReplicas": ready}
