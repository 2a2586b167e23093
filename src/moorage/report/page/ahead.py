"""What is promised for later: plans, bookings, Reservations and maintenance windows."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moorage.feature import Core
from moorage.holds.hold_set import Span
from moorage.holds.policy import MAINTENANCE
from moorage.kube.booking import WAITING
from moorage.kube.gpu import FULL
from moorage.kube.reservation import Reservation
from moorage.kube.text import printable
from moorage.kube.workload import Workload
from moorage.report.text import counted, some_of
from moorage.reservations.spec import read_spec
from moorage.status.listing import ListedJob
from moorage.status.sizes import size_of


class Promise(NamedTuple):
    """One bar of the time line. Times are seconds since 1970, or `None` if unknown or never."""

    kind: str
    name: str
    start: float | None
    until: float | None
    gpus: float
    where: str


def promises(core: Core, jobs: Iterable[ListedJob]) -> list[Promise]:
    """List what has yet to end, the earliest first."""
    found = [*_plans(core, jobs), *_reservations(core), *_windows(core)]
    now = core.cluster.clock.now
    return sorted(
        (
            each._replace(name=printable(each.name), where=printable(each.where))
            for each in found
            if each.until is None or each.until > now
        ),
        key=lambda each: (each.start is None, each.start or 0, each.name),
    )


def _plans(core: Core, jobs: Iterable[ListedJob]) -> Iterator[Promise]:
    for job in jobs:
        if (start := job.planned_start) is None:
            continue
        subject, limit = core.cluster.store.find(job.subject), None
        if isinstance(subject, Workload):
            limit = subject.spec.maximum_execution_time_seconds
        until, history = start + (limit or math.inf), job.history
        where = history.queue and f"ClusterQueue {history.queue}"
        yield Promise(
            "Plan", str(history.name), _finite(start), _finite(until), history.gpus, where
        )


def _reservations(core: Core) -> Iterator[Promise]:
    for each in core.cluster.store[Reservation]:
        if each.status.phase in (WAITING, "Available"):
            spec = read_spec(each, core.cluster)
            if not spec.is_move:
                yield Promise(
                    kind="Booking" if each.status.phase == WAITING else "Reservation",
                    name=f"Reservation {each.ref}",
                    start=spec.starts_at or each.metadata.created_at,
                    until=_finite(spec.span.until),
                    gpus=size_of(core, spec.stand_in).gpu_percent / FULL,
                    where=each.status.node_name,
                )


def _windows(core: Core) -> Iterator[Promise]:
    nodes: dict[Span, list[str]] = {}
    for held in core.ahead:
        if held.policy is MAINTENANCE:
            nodes.setdefault(held.span, []).append(held.unit.owner.name)
    for (start, until), names in nodes.items():
        name = counted(len(names), "node")
        yield Promise("Maintenance", name, max(start, 0), _finite(until), 0, some_of(sorted(names)))


def _finite(seconds: float) -> float | None:
    return seconds if math.isfinite(seconds) else None
