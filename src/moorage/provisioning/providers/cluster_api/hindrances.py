"""When a group's `replicas` must be left alone: while it is paused, and during a rollout."""

from moorage.cluster.store import Store
from moorage.kube.cluster_api import PAUSED, MachineSet, Scalable, WorkloadCluster
from moorage.kube.conditions import is_true
from moorage.provisioning.providers.cluster_api.members import Members, key_of

_ROLLOUT_NOTICE_SECONDS = 300
"""A decrease this long before a planned rollout may not have been carried out when that begins."""


def why_paused(group: Scalable, store: Store, members: Members) -> str:
    """Say what has paused the group, if anything has."""
    if PAUSED in group.metadata.annotations or group.spec.paused:
        return "it is paused"
    cluster = store[WorkloadCluster].get(group.spec.cluster_name, group.metadata.namespace)
    if cluster is not None and cluster.spec.paused:
        return f"its Cluster {cluster.metadata.name} is paused"
    # This shows a paused Cluster to a role that may not read Clusters.
    if is_true(group.status.conditions + group.status.v1beta2.conditions, "Paused"):
        return "Cluster API reports it as paused"
    for each in _active_sets(group, members):
        if PAUSED in each.metadata.annotations:
            return f"its MachineSet {each.metadata.name} is paused"
    return ""


def why_rolling_out(group: Scalable, members: Members, now: float) -> str:
    """Say how the group has, or may be about to have, Machines in two MachineSets.

    Cluster API then chooses the set that shrinks, and a delete mark counts only within that set.
    """
    active = _active_sets(group, members)
    if len(names := sorted({*members.set_names(key_of(group.ref)), *map(_name, active)})) > 1:
        return f"a rollout is under way between its MachineSets {names[0]} and {names[1]}"
    for each in active:
        if not group.is_current(each, now + _ROLLOUT_NOTICE_SECONDS):
            return f"a rollout is due to replace its MachineSet {_name(each)}"
    return ""


def _active_sets(group: Scalable, members: Members) -> list[MachineSet]:
    sets = members.sets(key_of(group.ref))
    return [each for each in sets if each.spec.replicas or members.has_machines(each)]


def _name(machine_set: MachineSet) -> str:
    return machine_set.metadata.name
