"""Admissions, preemptions, moves and changes of node groups, from the engine's Events."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

from moorage.kube.meta import Json, Ref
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


def timeline_json(simulation: Simulation, translate: Callable[[str], str]) -> Json:
    """`translate` puts the users' names into a text."""
    told = cache(translate)
    items = [it._replace(name=told(it.name), message=told(it.message)) for it in _items(simulation)]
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


def _items(simulation: Simulation) -> Iterator[Item]:
    reserved: dict[Ref, str] = {}
    for event, at, _ in simulation.server.events:
        about = event.target
        if event.reason == "QuotaReserved":
            # It names the queue, which the admission that follows does not.
            reserved[about] = event.message
        elif lane := _lane_of(event.reason):
            message = reserved.pop(about, event.message) if lane == "Admission" else event.message
            yield Item(at - simulation.start, lane, f"{about.kind.name} {about}", message)


def _lane_of(reason: str) -> str | None:
    if reason.startswith("EvictedDueTo") and reason != "EvictedDueToPreempted":
        return "Eviction"
    return _LANES.get(reason)
