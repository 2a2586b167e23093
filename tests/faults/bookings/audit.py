"""Recounts what bookings and maintenance windows promise, from API objects alone.

Nothing here may be imported from moorage.
"""

import math

from tests.faults import facts
from tests.faults.stories import CLASSES
from tests.support import manifests as m
from tests.support.bookings import FROM, STARTS_AT, UNTIL

SKEW_SECONDS = 3
_LEAD_SECONDS = 5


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
        kept = [r["spec"]["template"] for r in bookings if start_of(r) <= start < _expiry(r)]
        if facts.lacking(node, facts.size_of([pod, *staying, *kept]), known):
            yield f"pod {m.name_of(pod)} takes the room that is booked for {m.name_of(booked)}"


def bookings_fit(node, scene):
    for booked in (bookings := waiting_on(node, scene)):
        kept = [r for r in bookings if start_of(r) <= start_of(booked) < _expiry(r)]
        if facts.lacking(node, facts.size_of(r["spec"]["template"] for r in kept), scene):
            yield f"node {node} is booked twice over: {[m.name_of(each) for each in kept]}"


def is_evicted_for_a_booking(pod, known, now):
    """Whether a recorded booking outranks the pod, and its start is near."""
    ahead = pod["spec"].get("terminationGracePeriodSeconds", 30) + _LEAD_SECONDS + SKEW_SECONDS
    bookings = waiting_on(m.node_of(pod), known)
    return any(outranks(each, pod) and start_of(each) <= now + ahead for each in bookings)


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
