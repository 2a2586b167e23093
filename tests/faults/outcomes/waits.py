"""Nothing waits at rest that could start by its own rights.

The recount is cautious: it passes over each unit, node and victim that a rule which it does not
model may bear on. Nothing here may be imported from moorage.
"""

import math
from collections import Counter

from tests.faults import facts, promises
from tests.faults.outcomes import units
from tests.faults.outcomes.units import Unit
from tests.faults.plans.promise import PLANNED_START
from tests.faults.stories import CLASSES
from tests.provisioning.objects import CHECK, CONSUME
from tests.support import manifests as m
from tests.support import quota_audit
from tests.support.builders import ZONE
from tests.support.reservations import joined

_NOMINATED = "moorage.dev/nominated-node-v1"


class Room:
    """The room that surely nobody else has a right to, in a cluster at rest."""

    def __init__(self, scene, own=()):
        """The records of the objects in `own` keep nobody out."""
        self._scene = scene
        others = [each for each in (*scene["Pod"], *scene["Workload"]) if each not in own]
        self.is_unknown = (
            any(map(units.is_pledged, others))
            or any(map(facts.may_hold_slots, scene["ProvisioningRequest"]))
            or is_behind_a_plan(own, scene)
        )
        """Whether room is held that no record ties to a node."""
        self._closed = {m.dig(each, "status", "nominatedNodeName") for each in others}
        for each in scene["Reservation"]:
            self._closed.add(m.dig(each, "metadata", "annotations", _NOMINATED))
        repelling = (pod for pod in scene["Pod"] if m.pod_terms(pod, "podAntiAffinity"))
        self._closed.update(map(m.node_of, repelling))

    def nodes_for(self, template):
        """An owner of a Reservation has rules of its own on that node."""
        app = {"app": m.dig(template, "metadata", "labels", "app")}
        closed = self._closed | {
            facts.holder(each)
            for each in self._scene["Reservation"]
            for owner in each["spec"]["owners"]
            if m.dig(owner, "labelSelector", "matchLabels") in (app, None)
        }
        return [
            node
            for node in self._scene["Node"]
            if m.name_of(node) not in closed
            and not (m.dig(node, "spec", "taints") or m.dig(node, "spec", "unschedulable"))
            and m.wants_node(template, node)
        ]

    def idle_places(self, workload):
        """By node, the Workload's recorded places that no pod of its own is running in."""
        given = workload["status"]["admission"]["podSetAssignments"]
        running = (
            each for each in units.pods_of(workload, self._scene) if not facts.has_left(each)
        )
        return sum(map(facts.recorded_places, given), Counter()) - Counter(map(m.node_of, running))

    def taken(self, gone=()):
        """By node, what pods, holds and DaemonSets need, without the objects in `gone`."""
        scene, taken = self._scene, {}
        for name in map(m.name_of, scene["Node"]):
            pods = [pod for pod in facts.pods_on(name, scene) if pod not in gone]
            present = {uid for pod in pods for uid in facts.owners_of(pod)}
            absent = (each for each in scene["DaemonSet"] if facts.uid_of(each) not in present)
            kept = (*absent, *(each for each in scene["Reservation"] if facts.holder(each) == name))
            taken[name] = facts.size_of([*pods, *(each["spec"]["template"] for each in kept)])
        for each in filter(facts.has_quota, scene["Workload"]):
            largest = Counter()
            for pod_set in each["spec"]["podSets"]:
                largest |= facts.size_of([pod_set["template"]])
            for name in () if each in gone else self.idle_places(each).elements():
                taken[name] = taken.get(name, Counter()) + largest
        return taken

    def fits(self, unit, gone=(), labels=None):
        """On the nodes that have these labels, once the objects in `gone` have left."""
        wanted = (labels or {}).items()
        nodes = [n for n in self.nodes_for(unit.template) if wanted <= m.labels_of(n).items()]
        return not self.is_unknown and units.fits(unit, nodes, self.taken(gone))


def is_behind_a_plan(own, scene):
    """Whether another unit, of no lower priority than these objects, keeps room as it frees."""

    def is_planned(obj):
        return obj and m.dig(obj, "metadata", "annotations", PLANNED_START) == "unknown"

    priorities = [
        each["spec"].get("priority", 0)
        for each in (
            *filter(facts.is_pending, scene["Pod"]),
            *filter(_is_waiting, scene["Workload"]),
        )
        if each not in own
        and (is_planned(each) or is_planned(facts.named("PodGroup", units.gang_of(each), scene)))
    ]
    for each in scene["Reservation"]:
        if is_planned(each) and not facts.holder(each):
            named = each["spec"]["template"]["spec"].get("priorityClassName")
            priorities.append(CLASSES.get(named, math.inf))
    least = min((each["spec"].get("priority", 0) for each in own), default=0)
    return any(each >= least for each in priorities)


def workloads_start(scene, past):
    """Into free room, the room of lesser pods that name no queue, or that of lesser Workloads."""
    waiting = [each for each in scene["Workload"] if _is_waiting(each)]
    for each in waiting:
        name, template = m.name_of(each), units.template_of(each)
        queue = facts.named("ClusterQueue", each["spec"]["queueName"], scene)
        mates = [w for w in waiting if _are_mates(each, w)] or [each]
        is_slice = m.dig(each, "metadata", "annotations", quota_audit.REPLACES)
        if not queue or queue["spec"].get("admissionChecksStrategy") or is_slice:
            continue
        others = [other for other in waiting if other not in mates]
        if _may_be_behind(others, scene) or not _has_its_pods(each, scene):
            continue
        count = sum(pod_set["count"] for mate in mates for pod_set in mate["spec"]["podSets"])
        if not facts.has_like_pods(each) or not (unit := _unit(template, count, scene, past)):
            continue
        room = Room(scene, own=mates)
        if _is_admissible(unit, queue, room, scene, may_borrow=True):
            yield f"Workload {name} waits, but has quota and fits"
        elif len(mates) > 1:
            continue
        elif _is_admissible(unit, queue, room, scene, gone=_lesser_pods(template, scene)):
            yield f"Workload {name} waits, but has quota and may evict pods that name no queue"
        elif _is_admissible(unit, queue, room, scene, gone=_lesser_work(each, queue, scene)):
            yield f"Workload {name} waits, but may preempt Workloads that would soon be gone"


def victims_are_leaving(scene):
    """At rest, a Workload keeps room and quota as a preemptor only while some pod is leaving.

    Behind the head of a StrictFIFO queue a Workload is not judged again, so its status may be old.
    """
    if any(map(facts.is_leaving, scene["Pod"])):
        return
    waiting = [each for each in scene["Workload"] if _is_waiting(each)]
    for each in waiting:
        others = [other for other in waiting if other is not each]
        if units.is_pledged(each, units.PREEMPTING) and not _may_be_behind(others, scene):
            yield f"Workload {m.name_of(each)} waits for victims, but no pod is leaving"


def preemptors_start(scene, past):
    """For pods and gangs that name no queue."""
    for pod in filter(facts.is_pending, scene["Pod"]):
        is_consumer = CONSUME in m.dig(pod, "metadata", "annotations", default={})
        if is_consumer or units.is_barred(pod) or units.is_queued(pod, scene):
            continue
        own = promises.members_of(gang, scene) if (gang := units.gang_of(pod)) else [pod]
        unit = all(map(facts.is_pending, own)) and _unit(pod, len(own), scene, past)
        if unit and Room(scene, own).fits(unit, gone=_lesser_pods(pod, scene)):
            yield f"pod {m.name_of(pod)} waits, but may evict pods that would soon be gone"


def capacity_is_found(scene, past):
    for each in scene["ProvisioningRequest"]:
        is_decided = facts.true(each, "Provisioned") or facts.true(each, "Failed")
        if is_decided or facts.owners_of(each) or each["spec"]["provisioningClassName"] != CHECK:
            continue
        [pod_set] = each["spec"]["podSets"]
        template = facts.named("PodTemplate", pod_set["podTemplateRef"]["name"], scene)["template"]
        if (unit := _unit(template, pod_set["count"], scene, past)) and Room(scene).fits(unit):
            yield f"request {m.name_of(each)} waits, but fits"


def _unit(template, count, scene, past):
    """None unless CPUs, memory, devices, labels and one domain are all that its pods ask for."""
    is_plain = facts.size_of([template]).keys() - {facts.DEVICES, "memory"} == {"cpu"} and not (
        (volume_keys := _volume_keys(template, scene)) is None
        or facts.has_uncounted_claims(template)
        or m.host_ports(template)
        or m.pod_terms(template, "podAntiAffinity")
    )
    keys, app = units.self_affinity_keys(template), m.dig(template, "metadata", "labels", "app")
    is_pinned = keys and any(m.labels_of(pod).get("app") == app for pod in scene["Pod"])
    notes = m.dig(template, "metadata", "annotations", default={})
    if not is_plain or is_pinned or "kueue.x-k8s.io/podset-slice-size" in notes:
        return None
    keys += filter(None, [notes.get("kueue.x-k8s.io/podset-required-topology")])
    keys += volume_keys
    if gang := units.gang_of(template):
        group = facts.named("PodGroup", gang, scene)
        if not group or gang in past.bereaved or count < facts.minimum_of(group):
            return None
        if m.dig(group, "status", "phase") == "Timeout":
            return None
        keys += facts.required_keys(group)
    return Unit(template, count, keys)


def _volume_keys(template, scene):
    """None unless each volume is ephemeral, or is yet to be made for a zone of the pods' choice."""
    keys = []
    for volume in template["spec"].get("volumes", ()):
        if name := m.dig(volume, "persistentVolumeClaim", "claimName"):
            claim = facts.named("PersistentVolumeClaim", name, scene)
            is_undecided = claim and not m.dig(claim, "metadata", "annotations")
            if not is_undecided or claim["spec"]["accessModes"] != ["ReadWriteMany"]:
                return None
            keys.append(ZONE)
    return keys


def _is_waiting(workload):
    is_over = facts.true(workload, "Finished") or facts.is_leaving(workload)
    return workload["spec"].get("active", True) and not (is_over or facts.has_quota(workload))


def _has_its_pods(workload, scene):
    """A job makes its pods later. Those of a pod group are gone once it has been evicted."""
    if any(each["kind"] != "Pod" for each in workload["metadata"].get("ownerReferences", ())):
        return True
    count = sum(each["count"] for each in workload["spec"]["podSets"])
    return sum(map(facts.is_pending, units.pods_of(workload, scene))) >= count


def _are_mates(one, other):
    gang = units.gang_of(units.template_of(one))
    return gang and gang == units.gang_of(units.template_of(other))


def _may_be_behind(others_waiting, scene):
    """The head of a StrictFIFO queue may keep quota from its whole cohort."""
    strict = {m.name_of(q) for q in scene["ClusterQueue"] if "StrictFIFO" in q["spec"].values()}
    return any(each["spec"]["queueName"] in strict for each in others_waiting)


def _is_admissible(unit, queue, room, scene, gone=(), may_borrow=False):
    """In some flavor of CPU. Devices share it, and every other resource has one flavor."""
    offered = {
        resource: [each["name"] for each in group["flavors"]]
        for group in queue["spec"]["resourceGroups"]
        for resource in group["coveredResources"]
    }
    asked = facts.size_of([unit.template])
    if not asked.keys() <= offered.keys():
        return False
    holders = [each for each in scene["Workload"] if each not in gone]
    staying = scene | {"Workload": [*holders, *_booked_quota(scene)]}
    alone = staying | {"ClusterQueue": [_with_nominal_quota(queue)]}
    for flavor in offered["cpu"]:
        flavors = {each: flavor if flavor in offered[each] else offered[each][0] for each in asked}
        admitted = _admitted(unit, queue, flavors)
        is_over_quota = any(
            any(quota_audit.excess(view | {"Workload": [*view["Workload"], admitted]}, admitted))
            for view in ([staying] if may_borrow else [staying, alone])
        )
        labels = facts.named("ResourceFlavor", flavor, scene)["spec"].get("nodeLabels")
        if not is_over_quota and room.fits(unit, gone, labels):
            return True
    return False


def _booked_quota(scene):
    """A Workload for each booking that keeps quota, in the first flavor of each resource."""
    for each in filter(facts.holder, scene["Reservation"]):
        queue = facts.named("ClusterQueue", m.labels_of(each).get(quota_audit.QUEUE_NAME), scene)
        if queue:
            flavors = {
                resource: group["flavors"][0]["name"]
                for group in queue["spec"]["resourceGroups"]
                for resource in group["coveredResources"]
            }
            yield _admitted(Unit(each["spec"]["template"], 1, []), queue, flavors)


def _with_nominal_quota(queue):
    """The ClusterQueue with nothing to borrow."""
    flavors = [
        flavor | {"resources": [each | {"borrowingLimit": 0} for each in flavor["resources"]]}
        for group in queue["spec"]["resourceGroups"]
        for flavor in group["flavors"]
    ]
    return queue | {"spec": {"resourceGroups": [{"flavors": flavors}]}}


def _admitted(unit, queue, flavors):
    """A Workload of the unit's pods, as if it had been the last to get quota."""
    reserved = {"type": "QuotaReserved", "status": "True", "reason": "QuotaReserved"}
    given = [{"name": "main", "flavors": flavors}]
    return {
        "spec": {"podSets": [{"template": unit.template, "count": unit.count}]},
        "status": {
            "admission": {"clusterQueue": m.name_of(queue), "podSetAssignments": given},
            "conditions": [reserved | {"lastTransitionTime": "9999"}],
        },
    }


def _lesser_pods(template, scene):
    """The pods outside queues, gangs and Reservations that it may evict, and that stop soon.

    A victim that was spared is left out, as moorage may have given up deleting it.
    """
    return [
        pod
        for pod in scene["Pod"]
        if units.priority_of(pod) < units.priority_of(template)
        and not (facts.is_slow(pod) or units.gang_of(pod) or joined(pod))
        and not units.is_queued(pod, scene)
        and all(each["type"] != "DisruptionTarget" for each in pod["status"].get("conditions", ()))
    ]


def _lesser_work(workload, queue, scene):
    """The Workloads of its own queue that it may preempt and that stop soon, with their pods."""
    if m.dig(queue, "spec", "preemption", "withinClusterQueue") != "LowerPriority":
        return []
    lesser = [
        each
        for each in filter(facts.has_quota, scene["Workload"])
        if each["spec"]["queueName"] == workload["spec"]["queueName"]
        and each["spec"]["priority"] < workload["spec"]["priority"]
        and not any(facts.is_slow(pod_set["template"]) for pod_set in each["spec"]["podSets"])
    ]
    return lesser + [pod for each in lesser for pod in units.pods_of(each, scene)]
