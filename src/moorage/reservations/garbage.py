"""Deletes reservations some time after they have ended."""

from functools import partial

from moorage.cluster import Cluster
from moorage.kube.conditions import find_condition
from moorage.kube.node import Node
from moorage.reservations.state import ReservationState
from moorage.reservations.status import READY


class GarbageCollector:
    """Keeps a timer for each Reservation that has ended, and deletes the object then."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def watch(self, state: ReservationState) -> None:
        """Set the time of a final reservation's deletion. Call it again when its node goes."""
        reservation, args, clock = state.reservation, state.args, self._cluster.clock
        status, meta = reservation.status, reservation.metadata
        ready = find_condition(status.conditions, READY)
        has_run_out = status.phase == "Succeeded" or (ready and ready.reason == "Expired")
        if args.disable_garbage_collection or meta.deletion_timestamp or not has_run_out:
            return
        ended_at = (ready and ready.changed_at) or meta.created_at
        due = ended_at + args.gc_duration_seconds
        if status.node_name and self._cluster.store[Node].get(status.node_name) is None:
            due = min(due, clock.now + args.gc_interval_seconds)
        if state.timer is None or due < state.timer.when:
            state.set_timer(clock.at(due, partial(self._cluster.delete_until_gone, state.ref)))
