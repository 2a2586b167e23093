"""Admissions, preemptions, moves and changes of node groups, from the engine's Events."""

from collections import Counter

from moorage.kube.meta import Json
from moorage.report.page.listing import Item, listing
from moorage.simulation.driver import Simulation

_SPANS = 120
_ALWAYS_SHOWN = ("Admission", "Preemption", "Move", "Scale-up")
_LANES = {
    "Admitted": "Admission",
    "Preempted": "Preemption",
    "Descheduled": "Move",
    "ScaledUpGroup": "Scale-up",
    "ScaleUpFailed": "Failed scale-up",
    "ScaleDownEmpty": "Scale-down",
}


def timeline_json(simulation: Simulation) -> Json:
    items = [
        Item(at - simulation.start, lane, f"{event.target.kind.name} {event.target}", event.message)
        for event, at, _ in simulation.server.events
        if (lane := _lane_of(event.reason))
    ]
    # Events too close to draw apart share a mark, at the time of the first.
    span = (simulation.now - simulation.start) / _SPANS or 1
    firsts: dict[tuple[str, float], float] = {}
    lanes: dict[str, Counter[float]] = {lane: Counter() for lane in _ALWAYS_SHOWN}
    for item in items:
        first = firsts.setdefault((item.kind, item.seconds // span), item.seconds)
        lanes.setdefault(item.kind, Counter())[first] += 1
    marks = [
        {"name": lane, "seconds": list(counts), "counts": list(counts.values())}
        for lane, counts in lanes.items()
    ]
    return {**listing(items), "lanes": marks}


def _lane_of(reason: str) -> str | None:
    if reason.startswith("EvictedDueTo") and reason != "EvictedDueToPreempted":
        return "Eviction"
    return _LANES.get(reason)
