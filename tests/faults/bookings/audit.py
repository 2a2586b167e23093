"""Recounts what bookings and maintenance windows promise, from API objects alone.

Nothing here may be imported from moorage.
"""

import math

from tests.faults import facts
from tests.faults.plans.promise import PLANNED_START
from tests.faults.stories import CLASSES, GANG
from tests.support import manifests as m
from tests.support import quota_audit
from tests.support.bookings import FROM, STARTS_AT, UNTIL

SKEW_SECONDS = 3
_LEAD_SECONDS = 5
_LONGEST_GRACE_SECONDS = 30
_QUEUE_NAME = "kueue.x-k8s.io/queue-name"


def waiting_on(node, scene):
    statuses = ((each, each.get("status", {})) for each in scene["Reservation"])
    return [r for r, s in statuses if (s.get("phase"), s.get("nodeName")) == ("Waiting", node)]


def start_of(booked):
    return _time(booked, STARTS_AT, -math.inf)


def outranks(booked, pod):
    name = booked["spec"]["template"]["spec"].get("priorityClassName")
    return name is not None and CLASSES[name] > pod["spec"]["priority"]


def pod_minds_what_is_ahead(pod, node, known, now):
    """A Workload's pod is left out, as its room was granted when the Workload was admitted."""
    if facts.workload_of(pod, known):
        return
    end = _end_of(pod, now)
    if found := facts.named("Node", node, known):
        start, until = _time(found, FROM, math.inf), _time(found, UNTIL, math.inf)
        if end > start and now < until:
            yield f"pod {m.name_of(pod)} runs into the maintenance of {node}"
    for booked in (bookings := waiting_on(node, known)):
        # From its start on, the engine may have made it Available and not yet said so.
        if not now < (start := start_of(booked)) < end or outranks(booked, pod):
            continue
        there = [each for each in facts.pods_on(node, known) if not facts.workload_of(each, known)]
        staying = [p for p in there if _end_of(p, now) > start and not outranks(booked, p)]
        # One that outranks the pod evicts it if the two do not both fit.
        minded = [r for r in bookings if not outranks(r, pod)]
        kept = [r["spec"]["template"] for r in minded if start_of(r) <= start < _expiry(r)]
        if facts.lacking(node, facts.size_of([pod, *staying, *kept]), known):
            yield f"pod {m.name_of(pod)} takes the room that is booked for {m.name_of(booked)}"


def places_mind_maintenance(workload, known):
    """A Workload that has just got quota has its places only where it will end in time."""
    status = workload["status"]
    since = facts.seconds_of(facts.true(workload, "QuotaReserved")["lastTransitionTime"])
    used = status.get("accumulatedPastExecutionTimeSeconds", 0)
    end = since + workload["spec"].get("maximumExecutionTimeSeconds", math.inf) - used
    for given in status["admission"]["podSetAssignments"]:
        for node in (n for n in known["Node"] if m.name_of(n) in facts.recorded_places(given)):
            if end > _time(node, FROM, math.inf) and since < _time(node, UNTIL, math.inf):
                yield f"{m.name_of(workload)} is admitted into the maintenance of {m.name_of(node)}"


def bookings_fit(node, scene):
    for booked in (bookings := waiting_on(node, scene)):
        kept = [r for r in bookings if start_of(r) <= start_of(booked) < _expiry(r)]
        if facts.lacking(node, facts.size_of(r["spec"]["template"] for r in kept), scene):
            yield f"node {node} is booked twice over: {[m.name_of(each) for each in kept]}"


def booked_quota_is_kept(scene, now, troubled):
    """For stories whose ClusterQueues share all their CPUs, which have one flavor.

    A booking on one of the `troubled` nodes may have ended before its status says so.
    """
    flavors = (each["spec"]["resourceGroups"][0]["flavors"] for each in scene["ClusterQueue"])
    quota = sum(1000 * int(only["resources"][0]["nominalQuota"]) for [only] in flavors)
    nodes = (name for name in map(m.name_of, scene["Node"]) if name not in troubled)
    waiting = (each for node in nodes for each in waiting_on(node, scene))
    charged = [each for each in waiting if _QUEUE_NAME in m.labels_of(each)]
    for booked in (each for each in charged if start_of(each) > now + SKEW_SECONDS):
        start = start_of(booked)
        kept = [r["spec"]["template"] for r in charged if start_of(r) <= start < _expiry(r)]
        staying = [w for w in scene["Workload"] if _end_of_quota(w) > start + 2 * SKEW_SECONDS]
        used = sum(quota_audit.usage_of(each, scene)["std", "cpu"] for each in staying)
        if facts.size_of(kept)["cpu"] + used > quota:
            yield f"{[*map(m.name_of, staying)]} take the quota booked for {m.name_of(booked)}"


def _end_of_quota(workload):
    admitted = facts.true(workload, "Admitted")
    if not admitted or facts.true(workload, "Finished") or facts.true(workload, "Evicted"):
        return -math.inf
    used = workload["status"].get("accumulatedPastExecutionTimeSeconds", 0)
    limit = workload["spec"].get("maximumExecutionTimeSeconds", math.inf)
    return facts.seconds_of(admitted["lastTransitionTime"]) + limit - used


def is_evicted_for_a_booking(pod, known, now):
    """Whether a recorded booking outranks the pod, and its start is near."""
    ahead = pod["spec"].get("terminationGracePeriodSeconds", 30) + _LEAD_SECONDS + SKEW_SECONDS
    # Its own Bind may be in doubt.
    nodes = [m.node_of(pod)] if m.node_of(pod) else map(m.name_of, known["Node"])
    due = [r for node in nodes for r in waiting_on(node, known) if start_of(r) <= now + ahead]
    # One that has started still evicts the pod for the sake of another that waits on its node.
    crowded = {each["status"]["nodeName"] for each in due if start_of(each) <= now}
    held = (each for each in known["Reservation"] if facts.holder(each) in crowded)
    started = [each for each in held if start_of(each) > -math.inf]
    return any(outranks(each, pod) for each in due + started)


def is_evicted_for_a_plan(pod, known, now):
    """Whether a higher priority has a planned start on record, and that is near."""
    ahead = _LONGEST_GRACE_SECONDS + SKEW_SECONDS
    units = [(w, each["template"]) for w in known["Workload"] for each in w["spec"]["podSets"]]
    units += [(each, each["spec"]["template"]) for each in known["Reservation"]]
    for each in filter(facts.is_pending, known["Pod"]):
        group = facts.named("PodGroup", m.labels_of(each).get(GANG), known)
        units.append((group or each, each))
    return any(
        CLASSES.get(asked["spec"].get("priorityClassName"), 0) > pod["spec"]["priority"]
        for unit, asked in units
        if m.dig(unit, "metadata", "annotations", PLANNED_START) != "unknown"
        if _time(unit, PLANNED_START, math.inf) <= now + ahead
    )


def _time(obj, key, otherwise):
    text = m.dig(obj, "metadata", "annotations", key)
    return facts.seconds_of(text) if text else otherwise


def _expiry(booked):
    return start_of(booked) + (int(booked["spec"]["ttl"].removesuffix("s")) or math.inf)


def _end_of(pod, now):
    if facts.is_leaving(pod):
        return facts.seconds_of(pod["metadata"]["deletionTimestamp"])
    spec, started = pod["spec"], m.dig(pod, "status", "startTime")
    limit = spec.get("activeDeadlineSeconds", math.inf)
    since = facts.seconds_of(started) if started else now
    return since + limit + spec.get("terminationGracePeriodSeconds", 30)
