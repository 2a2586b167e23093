"""Books a whole node for nobody, from and until the times in its annotations."""

import math
from collections.abc import Iterable, Mapping
from functools import partial

from moorage.cluster.clock import Timer
from moorage.feature import Core
from moorage.holds.ahead_holder import AheadHolder
from moorage.holds.hold_set import HoldSet, Recorded, Span
from moorage.holds.policy import MAINTENANCE
from moorage.kube.booking import MAINTENANCE_FROM, MAINTENANCE_UNTIL
from moorage.kube.controllers import daemon_set_of
from moorage.kube.errors import BadValue, in_field
from moorage.kube.meta import ObjectMeta
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.kube.times import format_time, parse_zoned_time
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold
from moorage.placement.applicant import Applicant
from moorage.placement.units import PodSet, Unit

_ALL_PODS = 2**31


class Maintenance(AheadHolder[None]):
    """The holder of maintenance windows, each of which keeps all of its node's `pods`."""

    policy = MAINTENANCE

    def __init__(self, core: Core) -> None:
        self._core = core
        self._clock = core.cluster.clock
        self._windows: dict[str, tuple[HoldSet[None], Timer | None]] = {}
        """By node, each with the timer that ends it."""
        pod = Pod(metadata=ObjectMeta(name="maintenance"))
        self._pod_set = PodSet(Applicant(pod, core.shapes.of(pod, {PODS: _ALL_PODS}), True))
        core.holds.register(self)

    def recorded(self) -> Iterable[Recorded[None]]:
        """Open the windows, and follow the Nodes from now on. Nothing goes on the ledger."""
        nodes = self._core.cluster.store[Node]
        nodes.listen(self._on_node)
        for node in nodes:
            self._on_node(None, node)
        return ()

    def lets_in(self, held: HoldSet[None], who: Applicant) -> bool:
        return bool(daemon_set_of(who.pod))

    def describe(self, held: HoldSet[None]) -> str:
        start, until = held.span
        end = "" if until == math.inf else f" until {format_time(until)}"
        return f"due for maintenance from {format_time(max(start, 0))}{end}"

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new is None:
            assert old is not None
            self._close(old.metadata.name)
            return
        name, texts = new.metadata.name, _texts(new)
        is_edited = texts != (_texts(old) if old else {})
        if not (texts or is_edited):
            return
        span, fault = _read_window(texts)
        if fault and is_edited:
            outbox = self._core.cluster.outbox
            outbox.warn(new.ref, "InvalidMaintenance", fault, action="Scheduling")
        held, _ = self._windows.get(name, (None, None))
        if held is None or held.is_over or held.span != span:
            self._close(name)
            if span is not None and span.until > self._clock.now:
                self._open(new, span)

    def _open(self, node: Node, span: Span) -> None:
        core, who = self._core, self._pod_set.who
        row = core.ledger.nodes.get(node.metadata.name)
        if row is None or row.presence is not Presence.PRESENT:
            return
        hold = Hold(who.pod, who.shape, row, policy=MAINTENANCE, owner=node.ref)
        unit, timer = Unit(node.ref, (self._pod_set,)), None
        held = core.ahead.open(self, None, unit, [(self._pod_set, hold)], span)
        if span.until < math.inf:
            timer = self._clock.at(span.until, partial(self._close, row.name), awaited=True)
        self._windows[row.name] = (held, timer)
        # The node's bookings and plans must look for other room.
        core.ledger.announce(row)

    def _close(self, name: str) -> None:
        held, timer = self._windows.pop(name, (None, None))
        if timer is not None:
            timer.cancel()
        if held is not None:
            self._core.holds.release(held)


def _texts(node: Node) -> dict[str, str]:
    given = node.metadata.annotations
    return {key: given[key] for key in (MAINTENANCE_FROM, MAINTENANCE_UNTIL) if key in given}


def _read_window(texts: Mapping[str, str]) -> tuple[Span | None, str]:
    """Return the window, and what is wrong with it. One whose end is unreadable has no end."""
    span = None
    try:
        if MAINTENANCE_FROM in texts:
            with in_field(f"annotation {MAINTENANCE_FROM}"):
                span = Span(parse_zoned_time(texts[MAINTENANCE_FROM]))
        if MAINTENANCE_UNTIL not in texts:
            return span, ""
        with in_field(f"annotation {MAINTENANCE_UNTIL}"):
            until = parse_zoned_time(texts[MAINTENANCE_UNTIL])
    except BadValue as error:
        return span, str(error)
    if span is None or until <= span.start:
        return None, f"annotation {MAINTENANCE_UNTIL} needs an earlier {MAINTENANCE_FROM}; set one"
    return span._replace(until=until), ""
