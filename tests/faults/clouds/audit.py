"""The promises about Karpenter, guards and drains. Nothing here may be imported from moorage."""

import json

from tests.clouds.objects import GUARD, KEEP, POOL, SHAPES, TYPE
from tests.faults import facts
from tests.faults.stories import GANG
from tests.support import manifests as m

_TAINT = "ToBeDeletedByClusterAutoscaler"
_MOVE = "moorage.dev/move-v1"


def _notes(obj):
    return obj["metadata"].get("annotations", {})


def pool_is_within_its_limits(name, scene):
    pool = facts.named("NodePool", name, scene)
    shapes = json.loads(_notes(pool)[SHAPES])
    cpus = {each["instanceType"]: int(each["allocatable"]["cpu"]) for each in shapes}
    claims = [m.labels_of(each) for each in scene["NodeClaim"] if m.labels_of(each)[POOL] == name]
    used = {"nodes": len(claims), "cpu": sum(cpus[each[TYPE]] for each in claims)}
    for key, most in pool["spec"].get("limits", {}).items():
        if used[key] > int(most):
            yield f"NodePool {name} has {used[key]} {key}, past its limit of {most}"


def pod_has_one_buyer(pod, conditions, known):
    """Every shape takes a plain pod of up to three CPUs."""
    is_plain = not {"affinity", "nodeSelector", "volumes"} & pod["spec"].keys()
    is_plain &= not (facts.size_of([pod])[facts.DEVICES] or facts.has_uncounted_claims(pod))
    is_plain &= m.requests(pod)["cpu"] <= 3000 and not facts.workload_of(pod, known)
    statuses = (m.dig(each, "status", "conditions", default=[]) for each in known["NodePool"])
    is_for_sale = any(all(c["status"] != "False" for c in each) for each in statuses)
    if is_plain and is_for_sale and any(each["reason"] == "Unschedulable" for each in conditions):
        yield f"pod {m.name_of(pod)} fits a shape, but is offered to Karpenter"


def drain_is_orderly(pod, known):
    """A drain evicts only replicas, and only from a node that it has tainted."""
    records = (
        json.loads(_notes(each).get(_MOVE, "{}"))
        for each in known["Reservation"]
        if facts.holder(each)
    )
    askers = {each.get("plugin") for each in records if each.get("uid") == facts.uid_of(pod)}
    if askers != {"scale-down"}:
        return
    kinds = {each["kind"] for each in pod["metadata"].get("ownerReferences", ())}
    if GANG in m.labels_of(pod) or not kinds & {"ReplicaSet", "StatefulSet"}:
        yield f"pod {m.name_of(pod)} is drained, but is no replica"
    node = facts.named("Node", m.node_of(pod), known) or {}
    if _TAINT not in (each["key"] for each in m.dig(node, "spec", "taints", default=[])):
        yield f"pod {m.name_of(pod)} is drained from a node that is not tainted"


def held_nodes_are_guarded(scene):
    """At rest, for Reservations and gangs on Karpenter's own nodes."""
    held = {facts.holder(each) for each in scene["Reservation"]}
    held |= {m.node_of(p) for p in scene["Pod"] if GANG in m.labels_of(p) and not facts.has_left(p)}
    for node in scene["Node"]:
        if POOL in m.labels_of(node) and m.name_of(node) in held and KEEP not in _notes(node):
            yield f"node {m.name_of(node)} is held, but Karpenter may remove it"


def no_drain_is_left(scene):
    for node in scene["Node"]:
        if any(each["key"] == _TAINT for each in m.dig(node, "spec", "taints", default=[])):
            yield f"node {m.name_of(node)} is still tainted for removal"


def nothing_is_left(scene):
    """Once the users have deleted all their work."""
    yield from (f"NodeClaim {m.name_of(each)} is left" for each in scene["NodeClaim"])
    for node in scene["Node"]:
        if _notes(node).keys() & {GUARD, KEEP}:
            yield f"node {m.name_of(node)} is still guarded"
