"""Joins the blocked pods of an admitted Workload, so that they get all their nodes or none.

Such pods exist where a Workload was admitted on quota alone, or has lost its places.
"""

from collections.abc import Container, Iterable

from moorage.cycle.schedule import Refused
from moorage.feature import Core
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.placement.units import Unit
from moorage.provisioning.consumers import request_of

_GATHERING_SECONDS = 2
"""A controller that has made no pod for this long is taken to have made them all."""


def joined_by_workload(
    core: Core, blocked: Iterable[Refused], served: Container[Ref]
) -> list[Refused]:
    """Make one unit, which the Workload owns, of its lone pods that are not `served` already."""
    others: list[Refused] = []
    by_workload: dict[Ref, list[Refused]] = {}
    for each in blocked:
        workload = None if each.unit.owner in served else _workload_of(core, each.unit)
        (by_workload.setdefault(workload.ref, []) if workload else others).append(each)
    for owner, members in by_workload.items():
        pod_sets = [each.unit.pod_sets[0] for each in members]
        priority = max(each.unit.priority for each in members)
        others.append(members[0]._replace(unit=Unit(owner, pod_sets, priority=priority)))
    return others


def gathered_at(core: Core, unit: Unit) -> float:
    """Return from when no more pods are expected to join the unit."""
    workload = core.cluster.store.find(unit.owner) if unit.owner.kind is Workload.KIND else None
    if not isinstance(workload, Workload) or len(unit.pod_sets) >= _size(workload):
        return 0
    return max(each.who.pod.metadata.created_at for each in unit.pod_sets) + _GATHERING_SECONDS


def _workload_of(core: Core, unit: Unit) -> Workload | None:
    if unit.owner.kind is not Pod.KIND or len(unit.pod_sets) != 1 or unit.topology:
        return None
    pod = unit.pod_sets[0].who.pod
    workload = None if request_of(pod) else core.workload_of(pod)
    return workload if workload and _size(workload) > 1 else None


def _size(workload: Workload) -> int:
    return sum(each.count for each in workload.spec.pod_sets)
