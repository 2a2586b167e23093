"""Writes a request's conditions and its record together, and only when they change."""

from collections.abc import Callable

from moorage.cluster import Cluster
from moorage.kube.conditions import Condition, condition_json, says
from moorage.kube.meta import Json
from moorage.kube.provisioning import ProvisioningRequest
from moorage.provisioning.records import details_patch

_LONGEST_MESSAGE = 2048


class Status:
    def __init__(self, cluster: Cluster, details: Callable[[], dict[str, str]]) -> None:
        self._cluster = cluster
        self._details = details
        self._wanted: dict[str, tuple[Condition, float]] = {}

    def set(self, type_: str, is_true: bool, reason: str, message: str) -> None:
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[: _LONGEST_MESSAGE - 4]} ..."
        # The booking is timed from now, however late the write lands.
        self._wanted[type_] = (
            Condition(type_, str(is_true), reason, message),
            self._cluster.clock.now,
        )

    def publish(
        self, request: ProvisioningRequest, then: Callable[[], object] | None = None
    ) -> None:
        self._cluster.publisher.publish(request, self._patch, then=then)

    def _patch(self, request: ProvisioningRequest) -> Json | None:
        stored, status = request.status.conditions, Json()
        if not all(says(stored, condition) for condition, _ in self._wanted.values()):
            now = self._cluster.clock.now
            listed = {each.type: condition_json(stored, each, now) for each in stored}
            for type_, (condition, since) in self._wanted.items():
                listed[type_] = condition_json(stored, condition, since)
                listed[type_]["observedGeneration"] = request.metadata.generation
            status["conditions"] = list(listed.values())
        if details := details_patch(request.status.provisioning_class_details, self._details()):
            status["provisioningClassDetails"] = details
        return {"status": status} if status else None
