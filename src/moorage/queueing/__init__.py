"""Quota and admission: Kueue's objects, with quota and room decided together."""

from collections.abc import Iterable

from moorage.feature import Blocked, Core
from moorage.kube.kueue import LocalQueue
from moorage.queueing.config import read_config
from moorage.queueing.lifecycle import Lifecycle
from moorage.queueing.overview import Overview
from moorage.queueing.queue_status import QueueStatuses
from moorage.queueing.queues import Queues


class Queueing:
    def __init__(self, core: Core) -> None:
        config = read_config(core.settings.document("Configuration"))
        self._core = core
        self._cluster = core.cluster
        self._queues = Queues(core.cluster.store)
        self._lifecycle = Lifecycle(core, config, self._queues)
        self._admission = self._lifecycle.admission
        self._places = self._lifecycle.places
        self._statuses = QueueStatuses(core.cluster, self._queues)
        self.overview = Overview(self._queues, self._lifecycle.room, self._lifecycle.entries)
        """Quota, use and who waits for what."""
        core.as_placed = self._places.as_placed
        core.restorers.append(self._follow_objects)

    @property
    def is_busy(self) -> bool:
        return (
            self._queues.is_stale
            or self._lifecycle.roster.is_busy
            or self._places.is_busy
            # Pending pods, too, wait for the step in which the Workloads are there.
            or (
                len(self._cluster.outbox) > 0
                if self._awaits_workloads()
                else self._admission.is_busy
            )
        )

    def start(self) -> None:
        if self._core.supply is not None:
            self._core.supply.listeners.append(self._admission.note_new_room)
        self.catch_up()

    def step(self) -> None:
        self.catch_up()
        if not self._awaits_workloads():
            self._admission.tend_pledges()
            self._lifecycle.step()
            self._admission.step()
        self._statuses.publish()

    def blocked(self) -> Iterable[Blocked]:
        """None: a Workload gets new nodes only through a provisioning check."""
        return ()

    def catch_up(self) -> None:
        """Take in the news, and admit nothing."""
        self._follow_objects()
        self._places.step()

    def _follow_objects(self) -> None:
        if self._queues.is_stale:
            self._refresh_queues()
        self._lifecycle.step()

    def _awaits_workloads(self) -> bool:
        """Jobs that arrive together compete together, though some Workloads are made later."""
        creating = self._lifecycle.roster.desk.creating
        return bool(creating) and next(iter(creating.values())) == self._cluster.clock.now

    def _refresh_queues(self) -> None:
        changed = {queue.name: queue for queue in self._queues.refresh()}
        for queue in changed.values():
            self._queues.recounted[queue] = None
            self._lifecycle.review_queue(queue)
        for local in self._cluster.store[LocalQueue]:
            if local.spec.cluster_queue in changed:
                self._lifecycle.review_local(local.metadata.namespace, local.metadata.name)
        self._admission.note_new_terms()
        self._lifecycle.review_checked()
        self._statuses.publish_checks()
        self._statuses.release_unused()
