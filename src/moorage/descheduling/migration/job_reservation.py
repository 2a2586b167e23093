"""The first two steps of a ReservationFirst job: its Reservation, and the place that it keeps."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from moorage.cluster.clock import backoff_seconds
from moorage.descheduling.moves import Move
from moorage.descheduling.records import MoveRecord, as_move, record_on, reservation_json
from moorage.kube.conditions import find_condition
from moorage.kube.decode import from_dict
from moorage.kube.errors import in_field
from moorage.kube.meta import ApiObject, Fields, Json, ObjectMeta, ObjectReference
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod, PodTemplateSpec
from moorage.kube.reservation import Reservation
from moorage.kube.writes import Create, Outcome, Result
from moorage.ledger.occupants import Hold, PlacedPod

if TYPE_CHECKING:
    from moorage.descheduling.migration.migration import Migration

T = TypeVar("T", bound=ApiObject)


class _TemplateSpec(Fields, frozen=True):
    template: PodTemplateSpec | None = None


class _Template(Fields, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: _TemplateSpec = _TemplateSpec()


class JobReservation:
    def __init__(self, migration: "Migration") -> None:
        self._migration = migration
        self._world = migration.world
        self._is_creating = False
        self._is_given_back = False
        self._failures = 0
        self._next_try_at = 0.0
        self._why_not = ""

    @property
    def is_named(self) -> bool:
        """Whether the job's spec refers to a Reservation, be it a user's or ours."""
        return bool(self._named)

    @property
    def name(self) -> str:
        given = self._template.get("metadata", {}).get("name")
        chosen = given if isinstance(given, str) else ""
        return self._named or chosen or self._migration.job.metadata.uid

    @property
    def reservation(self) -> Reservation | None:
        return self._world.store[Reservation].get(self.name)

    def secure(self, pod: Pod) -> bool:
        """Whether a place is held and on record. If not, take the next step towards that."""
        progress, reservation = self._migration.progress, self.reservation
        if reservation is None and not self.is_named:
            # A successor would take a Reservation made for a bound pod as the place to move it to.
            if not self._has_been_scheduled(pod, None):
                self._create(pod)
            return False
        if not self.is_named:
            self._publish(self._migration.job, self._reference_patch, "reservation")
            return False
        if reservation is not None:
            progress.set("ReservationCreated", True)
        if not self.check() or reservation is None:
            return False
        if self._has_been_scheduled(pod, reservation):
            return False
        if reservation.status.phase in ("", "Pending"):
            self._await_place(pod, reservation)
            return False
        progress.node_name = reservation.status.node_name
        progress.set("ReservationScheduled", True)
        return bool(pod.spec.node_name) and self._is_usable(pod, reservation)

    def check(self) -> bool:
        """Fail the job if its Reservation is gone or has failed."""
        progress, reservation = self._migration.progress, self.reservation
        if reservation is None:
            progress.fail("MissingReservation", f"there is no Reservation {self.name}")
        elif reservation.status.phase == "Failed":
            ready = find_condition(reservation.status.conditions, "Ready")
            is_expired = reservation.status.node_name or (ready and ready.reason == "Expired")
            reason = "ReservationExpired" if is_expired else "Unschedulable"
            progress.fail(reason, f"the Reservation {self.name} has failed")
        return not progress.is_final

    def member(self, reservation: Reservation | None) -> ObjectReference | None:
        old = self._migration.job.spec.pod_ref.uid
        owners = reservation.status.current_owners if reservation else ()
        taker = next((each for each in owners if each.uid != old), None)
        return taker and ObjectReference(namespace=taker.namespace, name=taker.name, uid=taker.uid)

    def give_back(self, *, even_a_users: bool) -> None:
        """One that was used holds nothing, and stays until the job is deleted."""
        reservation = self.reservation
        if reservation is None or self._is_given_back:
            return
        is_ours = self.name == self._migration.job.metadata.uid or record_on(reservation)
        if even_a_users or (is_ours and reservation.status.phase != "Succeeded"):
            self._is_given_back = True
            self._world.core.cluster.delete_until_gone(reservation.ref)

    @property
    def _named(self) -> str:
        named = self._migration.job.spec.reservation_options.reservation_ref
        return named.name if named else ""

    @property
    def _template(self) -> Json:
        given = self._migration.job.spec.reservation_options.template
        return (
            given if isinstance(given, dict) and isinstance(given.get("metadata", {}), dict) else {}
        )

    def _pod_template(self) -> PodTemplateSpec | None:
        with in_field("spec.reservationOptions.template"):
            return from_dict(
                _Template, self._migration.job.spec.reservation_options.template or {}
            ).spec.template

    def _create(self, pod: Pod) -> None:
        migration, now = self._migration, self._world.clock.now
        self._pod_template()
        if self._is_creating or self._is_pausing():
            return
        body = reservation_json(self.name, pod, migration.job.spec.ttl, now, self._template)
        if pod.spec.node_name and not migration.began_unbound:
            body = as_move(body, self._record(pod, migration.move or self._hold(pod)))
        if migration.move:
            self._world.moves.name_record(migration.move, self.name)
        self._is_creating = True
        self._world.outbox.send(Create(Reservation.KIND, body), self._created)

    def _created(self, outcome: Outcome) -> None:
        migration = self._migration
        self._is_creating = False
        if outcome.result is not Result.DONE:
            self._pause()
        if outcome.result in (Result.REFUSED, Result.GONE) and not migration.is_over:
            migration.progress.set(
                "ReservationCreated", False, "FailedCreateReservation", outcome.message
            )
        migration.wake()

    def _await_place(self, pod: Pod, reservation: Reservation) -> None:
        migration = self._migration
        if record_on(reservation) is None:
            # It is a user's, or for a pod with no node, and is placed like any other.
            scheduled = find_condition(reservation.status.conditions, "Scheduled")
            if scheduled and scheduled.status == "False":
                migration.progress.set(
                    "ReservationScheduled", False, "Unschedulable", scheduled.message
                )
        elif migration.move or (not self._is_pausing() and self._hold(pod)):
            self._publish(reservation, self._pin_patch, "destination")
        elif self._why_not:
            migration.progress.set("ReservationScheduled", False, "Unschedulable", self._why_not)

    def _hold(self, pod: Pod) -> Move | None:
        migration, world = self._migration, self._world
        occupant = world.ledger.pods.get(pod.metadata.uid)
        found = (
            "the pod is leaving already"
            if occupant is None or not world.is_staying(pod)
            else self._find(occupant)
        )
        if isinstance(found, str):
            self._why_not = found
            self._pause()
            return None
        move = migration.begin(pod, found.row, found)
        world.moves.name_record(move, self.name)
        return move

    def _find(self, occupant: PlacedPod) -> Hold | str:
        migration, places, nodes = self._migration, self._world.places, self._world.ledger.nodes
        allowed = nodes.matching(migration.rules.nodes)
        # A plugin chose the destination by its own rule, and a restart must not lose that.
        if (record := record_on(migration.job)) and record.destination:
            allowed &= nodes.named((record.destination,))
        if template := self._pod_template():
            stand_in = template.stand_in(occupant.pod.metadata.namespace, self.name, self.name)
            allowed &= places.fitting(stand_in, occupant)
        return places.find(occupant, allowed, explains=True)

    def _has_been_scheduled(self, pod: Pod, reservation: Reservation | None) -> bool:
        """A job for a pod with no node evicts nothing, and is done once the pod has one."""
        progress, node = self._migration.progress, pod.spec.node_name
        owners = reservation.spec.owners if reservation else ()
        named = (each.object.uid for each in owners if each.object)
        if node and (self._migration.began_unbound or pod.metadata.uid in named):
            progress.node_name = node
            progress.set("PodScheduled", True)
            progress.succeed(f"the pod {pod.ref} runs on {node}")
        return progress.is_final

    def _is_usable(self, pod: Pod, reservation: Reservation) -> bool:
        migration, world, node = self._migration, self._world, reservation.status.node_name
        if reservation.status.phase == "Succeeded":
            migration.progress.fail("ForbiddenMigratePod", "another pod has taken the Reservation")
        elif node == pod.spec.node_name:
            migration.progress.fail(
                "ForbiddenMigratePod", "the Reservation is on the pod's own node"
            )
        elif migration.move is None and not world.is_staying(pod):
            self._pause()
        elif migration.move is None:
            world.moves.name_record(migration.begin(pod, world.ledger.row(node)), self.name)
        return migration.move is not None and not migration.is_over

    def _record(self, pod: Pod, move: Move | None) -> MoveRecord:
        job, meta = self._migration.job.metadata.name, pod.metadata
        if move is not None:
            return MoveRecord.of(move, job)
        return MoveRecord(
            meta.namespace,
            meta.name,
            meta.uid,
            pod.spec.node_name,
            controller=meta.controller,
            job=job,
        )

    def _pin_patch(self, reservation: Reservation) -> Json | None:
        move, record = self._migration.move, record_on(reservation)
        if (
            move is None
            or move.destination is None
            or (record and record.destination == move.destination.name)
        ):
            return None
        return {
            "metadata": {"annotations": self._record(move.pod, move).annotation},
            "spec": {"template": {"spec": {"nodeName": move.destination.name}}},
        }

    def _reference_patch(self, job: PodMigrationJob) -> Json | None:
        reservation = self.reservation
        if reservation is None or job.spec.reservation_options.reservation_ref:
            return None
        kind, meta = reservation.KIND, reservation.metadata
        named = {
            "apiVersion": kind.api_version(),
            "kind": kind.name,
            "name": meta.name,
            "uid": meta.uid,
        }
        return {"spec": {"reservationOptions": {"reservationRef": named}}}

    def _publish(self, target: T, patch: Callable[[T], Json | None], topic: str) -> None:
        self._world.core.cluster.publisher.publish(target, patch, subresource="", topic=topic)

    def _pause(self) -> None:
        self._failures += 1
        seconds = backoff_seconds(self._failures, longest=5)
        self._next_try_at = self._world.clock.now + seconds
        self._migration.again_in(seconds)

    def _is_pausing(self) -> bool:
        """If so, the job is woken when the pause is over."""
        left = self._next_try_at - self._world.clock.now
        if left > 0:
            self._migration.again_in(left)
        return left > 0
