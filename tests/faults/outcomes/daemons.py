"""Holds leave room for critical DaemonSets. Nothing here may be imported from moorage."""

from tests.faults import facts
from tests.faults.held import idle_room
from tests.faults.outcomes.units import Unit, fits, gang_of, is_queued, template_of
from tests.faults.outcomes.waits import Room
from tests.support import manifests as m
from tests.support.reservations import joined

_HOLDERS = {"Workload": "Workload", "Reservation": "Reservation", "ProvisioningRequest": "request"}


def is_holding(obj):
    """Whether a Workload, Reservation or request says that room is held for it."""
    if obj["kind"] == "Reservation":
        return bool(facts.holder(obj))
    if obj["kind"] == "ProvisioningRequest":
        return bool(facts.true(obj, "Provisioned"))
    return obj["kind"] == "Workload" and facts.has_quota(obj)


def hold_spares_daemons(holder, scene, past, now):
    """A new hold fits beside the other holds and the DaemonSets' pods, present or not.

    Pods outside any hold are not counted, as a critical pod can evict them.
    """
    founded = (each for each in scene["DaemonSet"] if facts.uid_of(each) in past.founded)
    templates = (each["spec"]["template"] for each in founded)
    # The stories' DaemonSets select every node.
    if not (needed := facts.size_of(filter(_is_critical, templates))):
        return
    name = f"{_HOLDERS[holder['kind']]} {m.name_of(holder)}"
    for node in sorted({m.name_of(each) for each in scene["Node"]} - past.troubled):
        kept = idle_room(node, scene, past, now)
        inside = [
            pod
            for pod in facts.pods_on(node, scene)
            if not facts.is_leaving(pod) and (joined(pod) or is_queued(pod, scene))
        ]
        held = sum(kept.values(), facts.size_of(inside))
        if name in kept and facts.lacking(node, held + needed, scene):
            yield f"{name} holds room on {node} that a critical DaemonSet needs"


def idle_places_give_way(scene):
    """At rest, no critical DaemonSet's pod waits for an idle place that another node could take."""
    waiting = [pod for pod in scene["Pod"] if facts.is_pending(pod) and _is_critical(pod)]
    if not waiting or (room := Room(scene)).is_unknown:
        return
    for each in filter(facts.has_quota, scene["Workload"]):
        template = template_of(each)
        if gang_of(template) or template["spec"].get("affinity") or facts.true(each, "Admitted"):
            continue
        size, taken = facts.size_of([template]), room.taken()
        for node in room.nodes_for(template):
            name = m.name_of(node)
            is_wanted = any(m.wants_node(pod, node) for pod in waiting)
            if not (is_wanted and name in room.idle_places(each)):
                continue
            others = [other for other in room.nodes_for(template) if other is not node]
            # What is taken includes the room of a DaemonSet's absent pod.
            would_do = not facts.lacking(name, taken[name] - size, scene)
            if would_do and fits(Unit(template, 1, []), others, taken):
                yield (
                    f"a critical DaemonSet's pod waits on {name} for an idle place of Workload "
                    f"{m.name_of(each)}, which could move"
                )


def _is_critical(pod):
    return pod["spec"].get("priorityClassName") == "system-node-critical"
