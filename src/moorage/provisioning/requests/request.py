"""One request, from its first attempt to its deletion."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Literal

from moorage.cluster.clock import Timer, backoff_seconds
from moorage.cluster.tasks import Future
from moorage.cycle.queue import SchedulingQueue
from moorage.feature import Core
from moorage.kube import provisioning as api
from moorage.kube.conditions import find_condition, find_true
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ACCEPTED, BOOKING_EXPIRED, FAILED, PROVISIONED
from moorage.kube.times import format_duration, format_time
from moorage.ledger.occupants import PlacedPod
from moorage.placement.contracts import PluginFailed
from moorage.placement.units import PodSet
from moorage.placement.waiting import Need, Rank
from moorage.provisioning.requests.booking import Booking
from moorage.provisioning.requests.records import read_record
from moorage.provisioning.requests.refusal import Unmet
from moorage.provisioning.requests.specs import (
    BadRequest,
    MissingTemplate,
    TemplateWaits,
    pod_sets_of,
    valid_seconds,
)
from moorage.provisioning.requests.status import RequestStatusWriter
from moorage.provisioning.settings import ProvisioningSettings

NOT_FOUND = "CapacityIsNotFound"
WAITING_FOR_NODES = "WaitingForNodes"

_ENDS = (FAILED, BOOKING_EXPIRED)
_PODS_TRIED_PER_SECOND = 500
"""A large request that fails late is not tried again each time a pod ends."""

_TimerName = Literal["end", "retry", "rest", "template", "delete"]
"""`end` expires the request or its booking, and `delete` deletes it. The others give it a turn:
`retry` at the latest, `rest` at the earliest, and `template` when a PodTemplate is overdue."""

NewBooking = Callable[
    [api.ProvisioningRequest, Sequence[PodSet], Rank, Callable[[], object]], Booking
]


class RequestPhase(Enum):
    """How far a request has got."""

    UNDECIDED = "undecided"
    BOOTING = "waiting for nodes"
    BOOKED = "booked"
    OVER = "over"


class Request:
    """Takes one request through its phases, a turn at a time, and keeps its conditions.

    A request is undecided until all its slots have room, waits for nodes if some of that room is
    still to come, and is then booked until its slots are used or its time is up. If a node does
    not come, the request is rolled back to undecided.
    """

    def __init__(
        self,
        source: api.ProvisioningRequest,
        *,
        core: Core,
        settings: ProvisioningSettings,
        queue: SchedulingQueue,
        templates: TemplateWaits,
        new_booking: NewBooking,
    ) -> None:
        self.source = source
        self.phase = RequestPhase.UNDECIDED
        self.booking: Booking | None = None
        """`None` until its templates are read, and again once it is over."""
        self.unmet: Unmet | None = None
        self.note = ""
        """Why it waits, when that is not for room."""
        self._core = core
        self._queue = queue
        self._templates = templates
        self._new_booking = new_booking
        self._cluster = core.cluster
        self._clock = core.cluster.clock
        self._settings = settings
        self._status = RequestStatusWriter(self._cluster, self._details)
        self._rank_by_age = queue.rank(0, source.metadata.created_at)
        self._timers: dict[_TimerName, Timer] = {}
        self._newly_bound: list[tuple[Pod, PlacedPod | None]] = []
        self._misses = 0
        self._is_warned = False
        self._read_with_plugin = False
        """Whether its templates were given the tolerations for extended resources."""

    def __str__(self) -> str:
        return f"ProvisioningRequest {self.source.ref}"

    @property
    def rank(self) -> Rank:
        """The request's place in the queue: what is promised comes before what is asked for."""
        return (self.phase is RequestPhase.UNDECIDED, *self._rank_by_age[1:])

    @property
    def may_grow(self) -> bool:
        return self.source.spec.provisioning_class_name == api.ATOMIC_SCALE_UP

    def standing(self) -> str:
        """Say where the request stands, for one that does not simply lack room."""
        if self.phase is RequestPhase.BOOKED and self.booking is not None:
            until = format_time(self._timers["end"].when)
            return f"it is provisioned, with {self.booking.slots.unused} slot(s) held until {until}"
        ends = (find_true(self.source.status.conditions, each) for each in _ENDS)
        told = (f"{each.type}: {each.reason}" for each in ends if each)
        return self.note or next(told, "its booking is over")

    def resume(self) -> None:
        """Take up the phase and the deadlines that the request's status gives."""
        booked_at, failed_at = self._true_since(PROVISIONED), self._true_since(FAILED)
        if booked_at is not None or failed_at is not None:
            self._delete_after(min(each for each in (booked_at, failed_at) if each is not None))
        provisioned = find_condition(self.source.status.conditions, PROVISIONED)
        if failed_at is not None or self._true_since(BOOKING_EXPIRED) is not None:
            self.phase = RequestPhase.OVER
        elif booked_at is not None:
            self._start_booking(booked_at)
        else:
            if provisioned and provisioned.reason == WAITING_FOR_NODES and self.may_grow:
                self.phase = RequestPhase.BOOTING
            patience = min(self._settings.request_expiration_time, valid_seconds(self.source))
            due = self.source.metadata.created_at + patience
            if self.phase is RequestPhase.BOOTING:
                # Its nodes must be found again before they can be given back.
                self._timers["end"] = self._clock.at(due, self._expire)
            else:
                self._set_timer("end", due, self._expire)
        if self.phase is not RequestPhase.OVER:
            self._read_templates()

    def is_overtaken(self, newer: api.ProvisioningRequest) -> bool:
        """Whether someone else has decided or ended the request."""
        true = {each.type for each in newer.status.conditions if each.status == "True"}
        if self.phase is RequestPhase.OVER:
            return False
        is_booked = PROVISIONED in true and self.phase is not RequestPhase.BOOKED
        return is_booked or bool(true.intersection(_ENDS)) or newer.spec != self.source.spec

    def wake(self) -> None:
        """Give the request another turn."""
        if self.phase is not RequestPhase.OVER:
            self._queue.add(self)

    def note_places(self, *_: object) -> None:
        """Take another turn if the owning Workload's places, which have changed, still matter."""
        if self.booking is not None and self.phase is not RequestPhase.BOOKED:
            self.wake()

    def note_bound(self, consumer: Pod) -> None:
        if self.booking is not None:
            occupant = self._core.ledger.pods.get(consumer.metadata.uid)
            self._newly_bound.append((consumer, occupant))
            self.wake()

    def drop(self) -> None:
        """Release everything, as the request was deleted or is no longer ours."""
        self._finish()
        for timer in self._timers.values():
            timer.cancel()

    def attempt(self) -> int:
        try:
            return self._take_turn()
        except PluginFailed as error:
            if self.phase is RequestPhase.UNDECIDED:
                self._refuse("FailedToCheckCapacity", str(error))
            self._retry_later("rest")
            return 1

    def _take_turn(self) -> int:
        is_outdated = self._read_with_plugin != self._cluster.templates.toleration_plugin.is_on
        if is_outdated and self.booking is not None and self.phase is RequestPhase.UNDECIDED:
            self.booking.give_up()
            self.booking, self._newly_bound = None, []
        if (
            self.phase is RequestPhase.OVER
            or (booking := self.booking or self._read_templates()) is None
        ):
            return 1
        booking.catch_up()
        bound, self._newly_bound = self._newly_bound, []
        for consumer, occupant in bound:
            booking.use(consumer, occupant)
        if bound or self.phase is RequestPhase.BOOKED:
            self._status.publish(self.source)
        if self.phase is RequestPhase.BOOKED:
            return self._keep_booked(booking)
        if self.phase is RequestPhase.BOOTING:
            return self._keep_waiting(booking)
        return self._decide(booking)

    def _decide(self, booking: Booking) -> int:
        provisioned = find_condition(self.source.status.conditions, PROVISIONED)
        if self._is_set("rest") or (provisioned is not None and provisioned.status == "Unknown"):
            return 1
        wanted = booking.slots.unused
        if booking.adopt() or (unmet := booking.mend(may_grow=self.may_grow)) is None:
            self.phase, self.unmet = RequestPhase.BOOTING, None
            self._cancel("retry")
            return wanted + self._keep_waiting(booking)
        self._miss(booking, unmet)
        return 1 + min(wanted, unmet.shortfall.placed)

    def _miss(self, booking: Booking, unmet: Unmet) -> None:
        self.unmet = unmet
        stuck, message = unmet.shortfall.pod_set, unmet.message
        if stuck is not None and stuck.who.shape.unsupported and not self._is_warned:
            self._is_warned = True
            warning = unmet.shortfall.refusal.message
            self._cluster.outbox.warn(self.source.ref, NOT_FOUND, warning, action="Provision")
        if not self.may_grow and self.source.spec.parameters.get("noRetry") == "true":
            self._accept()
            self._fail(NOT_FOUND, message)
            return
        # An early retry, on news of room, is no step of the backoff and tells nothing new.
        if not self._is_set("retry"):
            self._refuse(NOT_FOUND, message)
            self._retry_later("retry")
        if (seconds := unmet.shortfall.placed // _PODS_TRIED_PER_SECOND) > 0:
            self._wake_at("rest", min(self._clock.now + seconds, self._timers["retry"].when))
        self._await_room(booking, unmet)

    def _keep_waiting(self, booking: Booking) -> int:
        if not (failure := booking.order.failure()) and (
            unmet := booking.mend(may_grow=self.may_grow)
        ):
            failure = f"a slot lost its node, and {unmet.message}"
        if failure:
            self._roll_back(booking, failure)
        elif booking.is_on_ready_nodes():
            self._book(booking)
        else:
            fresh = booking.note_coming()
            recorded = self._refuse(WAITING_FOR_NODES, booking.progress())
            buying = booking.order.buy(fresh, recorded)
            self._cluster.tasks.start(buying, doing="order nodes for", about=self)
        return 1

    def _roll_back(self, booking: Booking, why: str) -> None:
        booking.give_up()
        self.phase = RequestPhase.UNDECIDED
        self._refuse(NOT_FOUND, f"the scale-up was undone: {why}")
        self._retry_later("rest")
        self._cluster.counters["provisioning_requests", "rolled_back"] += 1

    def _book(self, booking: Booking) -> None:
        self._accept()
        if booking.order:
            self._status.set(PROVISIONED, True, "CapacityIsProvisioned", "nodes were added for it")
        else:
            self._status.set(PROVISIONED, True, "CapacityIsFound", "every pod has a slot")
        booking.book()
        self._status.publish(self.source)
        self._cluster.counters["provisioning_requests", "provisioned"] += 1
        self._delete_after(self._clock.now)
        self._start_booking(self._clock.now)
        if self.phase is RequestPhase.BOOKED:
            self._keep_booked(booking)
            booking.offer_slots()

    def _start_booking(self, since: float) -> None:
        self.phase, self.note = RequestPhase.BOOKED, ""
        time = self._settings.request_booking_time
        message = f"its slots were held for {format_duration(time)}"
        self._set_timer("end", since + time, self._end, "CapacityReservationTimeExpired", message)

    def _keep_booked(self, booking: Booking) -> int:
        if booking.slots.unused <= 0:
            self._end("CapacityBookingConsumed", "every slot has been used")
        return 1

    def _await_room(self, booking: Booking, unmet: Unmet) -> None:
        members = [each.who for each in booking.slots.lack().pod_sets]
        self._queue.block(self, Need(members, unmet.shortfall.refusal))

    def _read_templates(self) -> Booking | None:
        is_promised = self.phase is not RequestPhase.UNDECIDED
        record = read_record(self.source.status.provisioning_class_details if is_promised else {})
        try:
            pod_sets = pod_sets_of(self._core, self.source, blank=record.is_adopted)
        except (BadRequest, MissingTemplate) as fault:
            self._cannot_read(fault)
            return None
        self._cancel("template")
        self._read_with_plugin = self._cluster.templates.toleration_plugin.is_on
        self.note = ""
        self.booking = self._new_booking(self.source, pod_sets, self._rank_by_age, self.wake)
        self.booking.count_earlier_consumers(was_booked=self.phase is RequestPhase.BOOKED)
        if is_promised:
            self.booking.resume(record, is_booked=self.phase is RequestPhase.BOOKED)
        return self.booking

    def _cannot_read(self, fault: BadRequest | MissingTemplate) -> None:
        self.note = str(fault)
        until = self.source.metadata.created_at + self._settings.request_template_wait_time
        if self.phase is not RequestPhase.BOOKED:
            self._accept()
        if isinstance(fault, BadRequest) or self._clock.now >= until:
            is_booked = self.phase is RequestPhase.BOOKED
            self._fail("FailedToBookCapacity" if is_booked else "FailedToCreatePods", self.note)
            return
        self._templates.add(self.source.metadata.namespace, fault.name, self.wake)
        self._wake_at("template", until)
        if self.phase is RequestPhase.UNDECIDED:
            self._refuse("WaitingForPodTemplate", self.note)

    def _accept(self) -> None:
        if self._true_since(ACCEPTED) is None:
            self._status.set(ACCEPTED, True, ACCEPTED, "moorage answers this request")

    def _refuse(self, reason: str, message: str) -> Future[bool]:
        self.note = message
        self._accept()
        self._status.set(PROVISIONED, False, reason, message)
        return self._status.publish(self.source)

    def _expire(self) -> None:
        age = format_duration(self._clock.now - self.source.metadata.created_at)
        message = f"it was not provisioned {age} after its creation"
        if self.phase is RequestPhase.BOOTING:
            self._status.set(PROVISIONED, False, NOT_FOUND, f"the scale-up was undone: {message}")
        self._fail("Expired", message)

    def _fail(self, reason: str, message: str) -> None:
        if self.phase is not RequestPhase.BOOKED:
            self._delete_after(self._clock.now)
        self._finish()
        self.note = message
        self._status.set(FAILED, True, reason, message)
        self._status.publish(self.source)
        self._cluster.counters["provisioning_requests", "failed"] += 1

    def _end(self, reason: str, message: str) -> None:
        self._finish()
        self._status.set(BOOKING_EXPIRED, True, reason, message)
        self._status.publish(self.source)

    def _finish(self) -> None:
        if self.booking is not None:
            self.booking.give_up()
        self.phase, self.booking = RequestPhase.OVER, None
        self._queue.remove(self)
        self._templates.discard(self.source, self.wake)
        for name in ("end", "retry", "rest", "template"):
            self._cancel(name)

    def _delete_after(self, since: float) -> None:
        when = since + self._settings.request_retention_time
        self._set_timer("delete", when, self._cluster.delete_until_gone, self.source.ref)

    def _retry_later(self, timer: _TimerName) -> None:
        self._misses += 1
        first = self._settings.request_initial_backoff_time
        pause = backoff_seconds(self._misses, first, self._settings.request_max_backoff_time)
        self._wake_at(timer, self._clock.now + pause)

    def _wake_at(self, timer: _TimerName, when: float) -> None:
        self._set_timer(timer, when, self.wake)

    def _set_timer(
        self, name: _TimerName, when: float, action: Callable[..., object], *args: object
    ) -> None:
        self._cancel(name)
        if when <= self._clock.now:
            action(*args)
        else:
            self._timers[name] = self._clock.at(when, partial(action, *args))

    def _cancel(self, name: _TimerName) -> None:
        if (timer := self._timers.pop(name, None)) is not None:
            timer.cancel()

    def _is_set(self, name: _TimerName) -> bool:
        return name in self._timers and self._timers[name].is_set

    def _true_since(self, type_: str) -> float | None:
        found = find_true(self.source.status.conditions, type_)
        return None if found is None else found.changed_at or self._clock.now

    def _details(self) -> dict[str, str]:
        return self.booking.details() if self.booking else {}
