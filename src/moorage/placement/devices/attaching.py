"""Waits for a driver to report that a claim's devices have met their binding conditions."""

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.kube.conditions import Condition, is_true
from moorage.kube.device_claims import DeviceResult, ResourceClaim
from moorage.kube.meta import Ref
from moorage.kube.times import seconds_of

_TIMEOUT_SECONDS = 600


def await_conditions(cluster: Cluster, key: Ref) -> Task[str]:
    """Wait until all of an allocated claim's devices are ready. Return what went wrong."""
    clock, began, claims = cluster.clock, cluster.clock.now, cluster.store[ResourceClaim]
    while (claim := claims.find(key)) is not None and claim.status.allocation is not None:
        is_ready = True
        for result in (each for each in claim.results if each.binding_conditions):
            conditions = _reported(claim, result)
            for name in result.binding_failure_conditions:
                if is_true(conditions, name):
                    return f"ResourceClaim {key}: device {result.device} reports {name}"
            is_ready &= all(is_true(conditions, name) for name in result.binding_conditions)
        if is_ready:
            return ""
        stamp = claim.status.allocation.allocation_timestamp
        due = (seconds_of(stamp) if stamp else began) + _TIMEOUT_SECONDS
        if clock.now >= due:
            return f"ResourceClaim {key}: timed out waiting for its devices' binding conditions"
        yield from cluster.sure_writes.await_change(key, due)
    return f"ResourceClaim {key} was deallocated meanwhile"


def _reported(claim: ResourceClaim, result: DeviceResult) -> list[Condition]:
    own = (result.driver, result.pool, result.device, result.share_id)
    found = (s for s in claim.status.devices if (s.driver, s.pool, s.device, s.share_id) == own)
    return [condition for each in found for condition in each.conditions]
