"""The first two steps of a ReservationFirst job: its Reservation, and the place that it keeps."""

from collections.abc import Callable
from typing import TypeVar

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Running, Task
from moorage.descheduling.migration.job_state import JobState
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.mover import Mover
from moorage.disruption.moves.records import MoveRecord, as_move, record_on, reservation_json
from moorage.kube.conditions import find_condition
from moorage.kube.decode import from_dict
from moorage.kube.errors import in_field
from moorage.kube.meta import ApiObject, Fields, Json, ObjectMeta, ObjectReference
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod, PodTemplateSpec
from moorage.kube.reservation import Reservation
from moorage.kube.writes import Create, Outcome, Result
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod

T = TypeVar("T", bound=ApiObject)


class _TemplateSpec(Fields, frozen=True):
    template: PodTemplateSpec | None = None


class _Template(Fields, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: _TemplateSpec = _TemplateSpec()


class JobReservation:
    """Makes a job's Reservation or finds the user's, and pins it to a destination."""

    def __init__(self, state: JobState, cluster: Cluster, ledger: Ledger, mover: Mover) -> None:
        self._state = state
        self._cluster = cluster
        self._ledger = ledger
        self._mover = mover
        self._moves = mover.moves
        self._destinations = mover.destinations
        self._creation: Running | None = None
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
        return self._named or chosen or self._state.job.metadata.uid

    @property
    def reservation(self) -> Reservation | None:
        return self._cluster.store[Reservation].get(self.name)

    def secure(self, pod: Pod) -> bool:
        """Whether a place is held and on record. If not, take the next step towards that."""
        progress, reservation = self._state.progress, self.reservation
        if reservation is None and not self.is_named:
            # A successor would take a Reservation made for a bound pod as the place to move it to.
            if not self._has_been_scheduled(pod, None):
                self._create(pod)
            return False
        if not self.is_named:
            self._publish(self._state.job, self._reference_patch, "reservation")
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
        progress, reservation = self._state.progress, self.reservation
        if reservation is None:
            progress.fail("MissingReservation", f"there is no Reservation {self.name}")
        elif reservation.status.phase == "Failed":
            ready = find_condition(reservation.status.conditions, "Ready")
            is_expired = reservation.status.node_name or (ready and ready.reason == "Expired")
            reason = "ReservationExpired" if is_expired else "Unschedulable"
            progress.fail(reason, f"the Reservation {self.name} has failed")
        return not progress.is_final

    def begin(self, pod: Pod, destination: Row | None, hold: Hold | None = None) -> Move:
        """Begin the job's move."""
        source = self._ledger.row(pod.spec.node_name)
        move = self._state.move = Move(pod, source, destination, self._state.cause, hold)
        self._moves.begin(move)
        self._mover.commit(move)
        return move

    def member(self) -> ObjectReference | None:
        """Return the pod that has taken the Reservation, if one has."""
        reservation, old = self.reservation, self._state.job.spec.pod_ref.uid
        owners = reservation.status.current_owners if reservation else ()
        taker = next((each for each in owners if each.uid != old), None)
        return taker and ObjectReference(namespace=taker.namespace, name=taker.name, uid=taker.uid)

    def give_back(self, *, even_a_users: bool) -> None:
        """Delete the Reservation. One that was used holds nothing, and stays with its job."""
        reservation = self.reservation
        if reservation is None or self._is_given_back:
            return
        is_ours = self.name == self._state.job.metadata.uid or record_on(reservation)
        if even_a_users or (is_ours and reservation.status.phase != "Succeeded"):
            self._is_given_back = True
            self._cluster.delete_until_gone(reservation.ref)

    @property
    def _named(self) -> str:
        named = self._state.job.spec.reservation_options.reservation_ref
        return named.name if named else ""

    @property
    def _template(self) -> Json:
        given = self._state.job.spec.reservation_options.template
        return (
            given if isinstance(given, dict) and isinstance(given.get("metadata", {}), dict) else {}
        )

    def _pod_template(self) -> PodTemplateSpec | None:
        with in_field("spec.reservationOptions.template"):
            return from_dict(
                _Template, self._state.job.spec.reservation_options.template or {}
            ).spec.template

    def _create(self, pod: Pod) -> None:
        state, now = self._state, self._cluster.clock.now
        self._pod_template()
        if (self._creation and not self._creation.is_over) or self._is_pausing():
            return
        body = reservation_json(self.name, pod, state.job.spec.ttl, now, self._template)
        if pod.spec.node_name and not state.began_unbound:
            body = as_move(body, self._record(pod, state.move or self._hold(pod)))
        if state.move:
            self._moves.name_record(state.move, self.name)
        task = self._send(Create(Reservation.KIND, body))
        self._creation = self._cluster.tasks.start(task, doing="reserve for pod", about=pod.ref)

    def _send(self, write: Create) -> Task[None]:
        state = self._state
        outcome: Outcome = yield write
        if outcome.result is not Result.DONE:
            self._pause()
        if outcome.result in (Result.REFUSED, Result.GONE) and not state.is_over:
            state.progress.set(
                "ReservationCreated", False, "FailedCreateReservation", outcome.message
            )
        state.wake()

    def _await_place(self, pod: Pod, reservation: Reservation) -> None:
        state = self._state
        if record_on(reservation) is None:
            # It is a user's, or for a pod with no node, and is placed like any other.
            scheduled = find_condition(reservation.status.conditions, "Scheduled")
            if scheduled and scheduled.status == "False":
                state.progress.set(
                    "ReservationScheduled", False, "Unschedulable", scheduled.message
                )
        elif state.move or (not self._is_pausing() and self._hold(pod)):
            self._publish(reservation, self._pin_patch, "destination")
        elif self._why_not:
            state.progress.set("ReservationScheduled", False, "Unschedulable", self._why_not)

    def _hold(self, pod: Pod) -> Move | None:
        occupant = self._ledger.pods.get(pod.metadata.uid)
        found = (
            "the pod is leaving already"
            if occupant is None or not self._moves.is_staying(pod)
            else self._find(occupant)
        )
        if isinstance(found, str):
            self._why_not = found
            self._pause()
            return None
        move = self.begin(pod, found.row, found)
        self._moves.name_record(move, self.name)
        return move

    def _find(self, occupant: PlacedPod) -> Hold | str:
        state, destinations, nodes = self._state, self._destinations, self._ledger.nodes
        allowed = nodes.matching(state.rules.nodes)
        # A plugin chose the destination by its own rule, and a restart must not lose that.
        if (record := record_on(state.job)) and record.destination:
            allowed &= nodes.named((record.destination,))
        if template := self._pod_template():
            stand_in = template.stand_in(occupant.pod.metadata.namespace, self.name, self.name)
            allowed &= destinations.fitting(stand_in, occupant)
        return destinations.find(occupant, allowed, explains=True)

    def _has_been_scheduled(self, pod: Pod, reservation: Reservation | None) -> bool:
        """Complete a job for a pod with no node, which evicts nothing, once the pod has one."""
        progress, node = self._state.progress, pod.spec.node_name
        owners = reservation.spec.owners if reservation else ()
        named = (each.object.uid for each in owners if each.object)
        if node and (self._state.began_unbound or pod.metadata.uid in named):
            progress.node_name = node
            progress.set("PodScheduled", True)
            progress.succeed(f"the pod {pod.ref} runs on {node}")
        return progress.is_final

    def _is_usable(self, pod: Pod, reservation: Reservation) -> bool:
        state, node = self._state, reservation.status.node_name
        if reservation.status.phase == "Succeeded":
            state.progress.fail("ForbiddenMigratePod", "another pod has taken the Reservation")
        elif node == pod.spec.node_name:
            state.progress.fail("ForbiddenMigratePod", "the Reservation is on the pod's own node")
        elif state.move is None and not self._moves.is_staying(pod):
            self._pause()
        elif state.move is None:
            self._moves.use_reservation(self.begin(pod, self._ledger.row(node)), reservation)
        return state.move is not None and not state.is_over

    def _record(self, pod: Pod, move: Move | None) -> MoveRecord:
        job, meta = self._state.job.metadata.name, pod.metadata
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
        move, record = self._state.move, record_on(reservation)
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
        self._cluster.publisher.publish(target, patch, subresource="", topic=topic)

    def _pause(self) -> None:
        self._failures += 1
        seconds = backoff_seconds(self._failures, longest=5)
        self._next_try_at = self._cluster.clock.now + seconds
        self._state.again_in(seconds)

    def _is_pausing(self) -> bool:
        """Whether the next try must wait. If so, the job is woken when the pause is over."""
        left = self._next_try_at - self._cluster.clock.now
        if left > 0:
            self._state.again_in(left)
        return left > 0
