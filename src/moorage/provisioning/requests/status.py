"""Writes a request's conditions and its record together, and only when they change."""

from collections.abc import Callable

from moorage.cluster import Cluster
from moorage.cluster.tasks import Future
from moorage.kube.conditions import Condition, conditions_patch
from moorage.kube.meta import Json
from moorage.kube.provisioning import ProvisioningRequest
from moorage.kube.text import shortened
from moorage.kube.times import moment_of
from moorage.provisioning.requests.records import details_patch

_LONGEST_MESSAGE = 2048


class RequestStatusWriter:
    """Gathers the conditions that one request should have, and publishes them."""

    def __init__(self, cluster: Cluster, details: Callable[[], dict[str, str]]) -> None:
        self._cluster = cluster
        self._details = details
        self._wanted: dict[str, Condition] = {}

    def set(self, type_: str, is_true: bool, reason: str, message: str) -> None:
        message = shortened(message, _LONGEST_MESSAGE)
        # The booking is timed from now, however late the write lands.
        since = moment_of(self._cluster.clock.now)
        self._wanted[type_] = Condition(type_, str(is_true), reason, message, since)

    def publish(self, request: ProvisioningRequest) -> Future[bool]:
        """Have the status written. The future tells when it is."""
        return self._cluster.publisher.written(request, self._patch)

    def _patch(self, request: ProvisioningRequest) -> Json | None:
        status = conditions_patch(
            request.status.conditions,
            *self._wanted.values(),
            now=self._cluster.clock.now,
            generation=request.metadata.generation,
        )
        if details := details_patch(request.status.provisioning_class_details, self._details()):
            status["provisioningClassDetails"] = details
        return {"status": status} if status else None
