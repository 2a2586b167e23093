"""What the records say is held on a node. Nothing here may be imported from moorage."""

import json
from collections import Counter

from tests.faults.facts import (
    JOB_KINDS,
    has_like_pods,
    has_quota,
    holder,
    is_leaving,
    is_pending,
    owners_of,
    pods_on,
    recorded_places,
    seconds_of,
    size_of,
    true,
    uid_of,
)
from tests.faults.outcomes.units import pods_of
from tests.faults.stories import BOOKING_SECONDS
from tests.support import manifests as m
from tests.support.bookings import STARTS_AT
from tests.support.reservations import joined


def idle_room(node, scene, past, now):
    """By holder, what is surely held on the node and not yet taken."""
    kept = dict(idle_reserved(node, scene, past, now))
    # These move when they must, and the record follows. So it proves nothing on such a node.
    if node not in past.troubled:
        kept.update(_idle_slots(node, scene, past, now))
        if node not in past.preempted_on:
            kept.update(_idle_places(node, scene, past))
    return {name: size for name, size in kept.items() if size}


def idle_reserved(node, scene, past, now):
    for each in scene["Reservation"]:
        if holder(each) != node or uid_of(each) in past.uprooted:
            continue
        members = [pod for pod in pods_on(node, scene) if joined(pod, "uid") == uid_of(each)]
        is_used = members or uid_of(each) in past.used_reservations
        ttl, starts_at = each["spec"]["ttl"], m.dig(each, "metadata", "annotations", STARTS_AT)
        age = now - seconds_of(starts_at or each["metadata"]["creationTimestamp"])
        has_expired = ttl in ("50s", "60s", "120s") and age >= int(ttl.removesuffix("s"))
        if not (each["spec"]["allocateOnce"] and is_used) and not has_expired:
            size = size_of([each["spec"]["template"]])
            yield f"Reservation {m.name_of(each)}", size - size_of(members)


def _idle_slots(node, scene, past, now):
    templates = {m.name_of(each): each["template"] for each in scene["PodTemplate"]}
    for each in scene["ProvisioningRequest"]:
        booked, name = true(each, "Provisioned"), m.name_of(each)
        if not booked or owners_of(each) or true(each, "BookingExpired") or true(each, "Failed"):
            continue
        if now >= seconds_of(booked["lastTransitionTime"]) + BOOKING_SECONDS:
            continue
        details = each["status"].get("provisioningClassDetails", {})
        [slots] = json.loads(details.get("moorage.dev/slots-v1.0", "{}")).get("slots") or [{}]
        # A consumer on any node settles a slot.
        idle = max(0, slots.get(node, 0) - past.consumed[name])
        yield f"request {name}", size_of([templates[name]] * idle)


def _idle_places(node, scene, past):
    reserved_apps = {
        m.dig(owner, "labelSelector", "matchLabels", "app")
        for each in scene["Reservation"]
        for owner in each["spec"]["owners"]
    } - {None}
    for each in filter(has_quota, scene["Workload"]):
        jobs = (job for kind in ("Job", *JOB_KINDS) for job in scene[kind])
        job = next((job for job in jobs if uid_of(job) in owners_of(each)), None)
        if job is None or true(each, "Evicted") or is_leaving(each) or true(job, "Failed"):
            continue
        pod_sets, given = each["spec"]["podSets"], each["status"]["admission"]["podSetAssignments"]
        pod_set, count = pod_sets[0], sum(one["count"] for one in pod_sets)
        # Its places may lie inside a Reservation, which is counted already.
        if m.dig(pod_set, "template", "metadata", "labels", "app") in reserved_apps:
            continue
        places, own = sum(map(recorded_places, given), Counter()), pods_of(each, scene)
        if "completions" in job["spec"]:
            left = job["spec"]["completions"] - m.dig(job, "status", "succeeded", default=0)
        else:
            # Pods that an operator has left behind, with no owner, still lie in the places.
            app = m.labels_of(pod_set["template"]).get("app")
            own = [pod for pod in scene["Pod"] if m.labels_of(pod).get("app") == app]
            # An operator's job may be over as soon as one of its pods is.
            left = count * (has_like_pods(each) and not any(map(m.is_finished, own)))
        running = Counter(
            m.node_of(pod) for pod in own if m.node_of(pod) and not m.is_finished(pod)
        )
        # A place goes back to a node that had failed, if its pod's Bind is still on its way there.
        sent_to = (past.last_sent_to.get(uid_of(pod)) for pod in own if is_pending(pod))
        running.update(name for name in sent_to if name in past.troubled)
        elsewhere = sum(count for name, count in (places | running).items() if name != node)
        idle = min(places[node], min(left, count) - elsewhere) - running[node]
        yield f"Workload {m.name_of(each)}", size_of([pod_set["template"]] * idle)
