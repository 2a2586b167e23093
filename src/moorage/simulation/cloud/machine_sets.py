"""How a played Cluster API shares a group's `replicas` among MachineSets, and which Machines go.

A rolling update has the default limits: one Machine too many, and none unavailable.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from moorage.kube.cluster_api import DEPLOYMENT_NAME, SET_NAME, Machine, MachineSet, Scalable
from moorage.kube.encode import to_json
from moorage.kube.meta import Json
from moorage.simulation.cloud.machine_types import owner_json


class MachinePlan(NamedTuple):
    """What Cluster API does next in one group."""

    to_make: int
    """In the current set."""
    to_delete: list[Machine]


def is_set_of(group: Scalable, machine_set: MachineSet) -> bool:
    meta, name = machine_set.metadata, group.metadata.name
    is_named = name in (meta.labels.get(DEPLOYMENT_NAME), meta.controller and meta.controller.name)
    return is_named and meta.namespace == group.metadata.namespace


def current_set(
    group: Scalable, sets: Sequence[MachineSet], machines: Collection[Machine], now: float
) -> MachineSet | None:
    """Return the set in which new Machines are made; `None` if that has yet to be created."""
    sizes = Counter(each.set_name for each in machines)
    fitting = [each for each in sets if group.is_current(each, now)]
    # `spec.paused` stops a rollout from beginning, but not a change of size.
    fitting = fitting or list(sets if group.spec.paused else ())
    return min(fitting, key=lambda e: (-sizes[e.metadata.name], e.metadata.name), default=None)


def set_manifest(group: Scalable, sets: Sequence[MachineSet]) -> Json:
    """Make an empty MachineSet for the group's template, to stand beside these."""
    meta, machine = group.metadata, group.spec.template.spec
    names = [each.metadata.name for each in sets]
    name = f"{meta.name}-{zlib.crc32(repr((machine.revision, names)).encode()):08x}"
    labels = {DEPLOYMENT_NAME: meta.name, SET_NAME: name}
    spec: Json = {"clusterName": group.spec.cluster_name, "bootstrap": {}, **to_json(machine)}
    spec.pop("taints", None)
    return {
        "apiVersion": group.api_version or group.KIND.api_version(),
        "kind": MachineSet.KIND.name,
        "metadata": {
            "name": name,
            "namespace": meta.namespace,
            "labels": labels,
            "ownerReferences": [owner_json(group)],
        },
        "spec": {
            "clusterName": group.spec.cluster_name,
            "replicas": 0,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }


def outdated(machines: Collection[Machine], current: MachineSet | None) -> list[Machine]:
    """Return the Machines of the other sets."""
    own = ("", current.metadata.name if current else "")
    return [each for each in machines if each.set_name not in own]


def plan_machines(
    group: Scalable,
    sets: Sequence[MachineSet],
    current: MachineSet | None,
    machines: Collection[Machine],
    size: int,
) -> MachinePlan:
    """Bring a group to `size`. A decrease comes out of the oldest set, whatever is marked."""
    old = _in_deletion_order(group, outdated(machines, current))
    born = {each.metadata.name: each.metadata.created_at for each in sets}
    old.sort(key=lambda each: (born.get(each.set_name, 0), each.set_name))
    old_names = {each.metadata.name for each in old}
    new = _in_deletion_order(group, [e for e in machines if e.metadata.name not in old_names])
    surplus = max(0, len(new) - size)
    doomed, kept = new[:surplus], new[surplus:]
    is_rolling = bool(old) and not (group.spec.is_on_delete or group.spec.paused)
    counted = [each for each in kept if each.status.node_ref.name] if is_rolling else kept
    doomed += old[: max(0, len(old) + len(counted) - size)]
    room = size + is_rolling - (len(machines) - len(doomed))
    return MachinePlan(max(0, min(room, size - len(kept))), doomed)


def _in_deletion_order(group: Scalable, machines: list[Machine]) -> list[Machine]:
    """Marked Machines, then booting ones, then the rest. Some clouds just take the oldest."""
    if not group.honours_delete_mark:
        return sorted(machines, key=lambda each: each.metadata.created_at)
    newest_first = machines[::-1]
    return sorted(newest_first, key=lambda e: (not e.is_marked, bool(e.status.node_ref.name)))
