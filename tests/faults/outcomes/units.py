"""What must start together, and whether it fits. Nothing here may be imported from moorage.

A check that blames an eviction errs towards "it fits", and one that blames a wait errs the other
way. Both count with `fits`, and differ in the room that they give it.
"""

from collections import Counter
from typing import NamedTuple

from tests.faults import facts
from tests.faults.stories import CLASSES, GANG, REFUSED
from tests.support import manifests as m
from tests.support.quota_audit import QUEUE_NAME

PREEMPTING = "WaitingForPreempted"
"""How the reason of a Workload's `QuotaReserved` begins while the Workload waits for victims."""


class Unit(NamedTuple):
    """So many like pods, which must share one value of each of the node labels in `keys`."""

    template: dict
    count: int
    keys: list


def gang_of(template):
    return m.dig(template, "metadata", "labels", GANG)


def group_of(template, scene, past):
    """The pod's PodGroup, unless moorage may have decided before it knew of the group."""
    group = facts.named("PodGroup", gang_of(template), scene)
    return group if group and facts.uid_of(group) in past.founded else None


def template_of(workload):
    return workload["spec"]["podSets"][0]["template"]


def priority_of(template):
    spec = template["spec"]
    return spec.get("priority", CLASSES.get(spec.get("priorityClassName"), 0))


def self_affinity_keys(template):
    """The stories' only required pod affinity is that of a set of pods to itself."""
    return [term["topologyKey"] for term in m.pod_terms(template, "podAffinity")]


def is_queued(pod, scene):
    labels = map(m.labels_of, facts.line_of(pod, scene))
    return any(QUEUE_NAME in each for each in labels) or bool(facts.workload_of(pod, scene))


def is_barred(pod):
    """Whether the story has a policy refuse the pod's Binds."""
    return REFUSED in m.labels_of(pod)


def is_pledged(workload, reasons=(PREEMPTING, "WaitingForMovedPods")):
    """Whether the Workload's status says that room is kept for it while others leave."""
    return any(
        each["type"] == "QuotaReserved" and each["reason"].startswith(reasons)
        for each in m.dig(workload, "status", "conditions", default=[])
    )


def fits(unit, nodes, taken):
    """Whether one domain of these nodes has room, beside what is `taken` of each by name."""
    size, seats = facts.size_of([unit.template]), Counter()
    for node in nodes:
        free = facts.room_of(node) - taken[m.name_of(node)]
        domain = tuple(m.labels_of(node).get(key) for key in unit.keys)
        if None not in domain:
            seats[domain] += min(free[resource] // size[resource] for resource in size)
    return max(seats.values(), default=0) >= unit.count


def may_fit(workload, known, past):
    """False only if the Workload would not fit even with every pod gone that could go for it."""
    if known["MachineDeployment"] or known["NodePool"] or past.troubled:
        return True
    pod_set = workload["spec"]["podSets"][0]
    template, count = pod_set["template"], pod_set.get("minCount", pod_set["count"])
    keys = self_affinity_keys(template)
    if group := group_of(template, known, past):
        keys += facts.required_keys(group)
        count = max(count, min(facts.minimum_of(group), pod_set["count"]))
    count -= sum(each["count"] for each in m.dig(workload, "status", "reclaimablePods", default=[]))
    return fits(Unit(template, count, keys), known["Node"], staying(template, known, past))


def staying(template, known, past):
    """By node, the size of the pods that surely will not go for a preemptor like this pod.

    The others are the queued pods, those of lower priority than its own or any other preemptor's,
    and those that are leaving. A pod that is only meant to be moved is not leaving.
    """
    nominees = (each for each in known["Pod"] if m.dig(each, "status", "nominatedNodeName"))
    rivals = [template, *nominees, *(each["spec"]["template"] for each in known["Reservation"])]
    rivals += map(template_of, filter(is_pledged, known["Workload"]))
    least = max(map(priority_of, rivals))
    return {
        name: facts.size_of(
            pod
            for pod in facts.pods_on(name, known)
            if priority_of(pod) >= least
            and facts.uid_of(pod) not in past.ended
            and not (facts.is_victim(pod) or is_queued(pod, known))
        )
        for name in map(m.name_of, known["Node"])
    }


def claimants(victim, known):
    """The Workloads for which a pod that names no queue may be evicted, by their records."""
    if is_queued(victim, known):
        return []
    return [
        each
        for each in known["Workload"]
        if priority_of(template_of(each)) > priority_of(victim)
        and (is_pledged(each) or (facts.has_quota(each) and _has_yet_to_start(each, known)))
    ]


def pods_of(workload, scene):
    alone = scene | {"Workload": [workload]}
    return [pod for pod in scene["Pod"] if facts.workload_of(pod, alone)]


def _has_yet_to_start(workload, known):
    pods = pods_of(workload, known)
    return not pods or any(map(facts.is_pending, pods))
