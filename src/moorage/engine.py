"""Objects, write outcomes and the time go in; writes come out. No I/O, and no clock of its own."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter

from moorage.binder import config as binder_config
from moorage.descheduling.descheduler import Descheduler
from moorage.descheduling.framework import policy as descheduler_config
from moorage.feature import Core, Feature, Settings, Stage
from moorage.holds.restore import restore
from moorage.job_kinds import document as job_kind_config
from moorage.kube import extended_resources, kinds, planning, rbac
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.pod import UNREADABLE, UNREADABLE_MESSAGE, Pod
from moorage.kube.reservation import Reservation
from moorage.kube.workload import Workload
from moorage.kube.writes import Outcome, Write
from moorage.placement import config as scheduler_config
from moorage.placement.verdict import Judgement
from moorage.provisioning import settings as provisioning_config
from moorage.provisioning.feature import Provisioning
from moorage.provisioning.requests.controller import Requests
from moorage.provisioning.scale_down.guards import NodeGuards
from moorage.queueing.feature import Queueing
from moorage.queueing.held_up import HeldUpQueueing
from moorage.reservations.lifecycle import Reservations
from moorage.scheduling.scheduler import Scheduler
from moorage.status import ClusterStatus

__all__ = ["OPTIONAL_FEATURES", "Engine", "Judgement", "Settings", "is_configuration"]

OPTIONAL_FEATURES = ("queueing", "provisioning", "descheduling", "guards")

_GUARDED = frozenset(("guards", "provisioning"))

_IS_BUSY = attrgetter("is_busy")

_REST_SECONDS = 1
"""A stage that raised is passed over this long, so that it neither spins nor holds up the rest."""

_CONFIGURATIONS = {
    ("kubescheduler.config.k8s.io", scheduler_config.KIND),
    ("godelbinder.config.kubewharf.io", binder_config.KIND),
    *(("descheduler", kind) for kind in descheduler_config.KINDS),
    (provisioning_config.GROUP, provisioning_config.KIND),
    ("moorage.dev", extended_resources.KIND),
    ("moorage.dev", planning.KIND),
    ("config.kueue.x-k8s.io", "Configuration"),
}


def is_configuration(body: Json) -> bool:
    """Whether the document configures moorage, and is no object of the cluster."""
    if job_kind_config.is_description(body):
        return True
    return (str(body.get("apiVersion")).partition("/")[0], body.get("kind")) in _CONFIGURATIONS


class Engine:
    """Steps the features in order, on one ledger.

    A driver calls `advance`, `observe`, `forget` and `settle`, and sends what `step` returns.
    """

    def __init__(self, settings: Settings, now: float) -> None:
        """Raises `InputError` for a bad configuration."""
        self.core = core = Core(settings, now)
        on = settings.features.difference(settings.held_up)
        reservations = Reservations(core)
        self._provisioning = provisioning = Provisioning(core) if "provisioning" in on else None
        queueing = Queueing(core) if "queueing" in on else None
        self._queueing = queueing
        if cause := settings.held_up.get("queueing"):
            HeldUpQueueing(core, cause)
        self._scheduler = scheduler = Scheduler(core)
        self._descheduler = descheduler = Descheduler(core) if "descheduling" in on else None
        groups = provisioning.groups if provisioning else None
        guards = NodeGuards(core, groups) if settings.features & _GUARDED else None
        features: dict[str, Feature | None] = {
            "reservations": reservations,
            "provisioning": provisioning,
            "queueing": queueing,
            "scheduling": scheduler,
            "descheduling": descheduler,
        }
        self.features = {name: each for name, each in features.items() if each is not None}
        core.features += self.features.values()
        # The order of a step. A stage that is busy holds up those after it.
        stages = (
            *(provisioning.upkeep if provisioning else ()),
            scheduler.first_turns,
            core.hold_upkeep,
            core.plans,
            provisioning and provisioning.requests,
            reservations,
            provisioning,
            guards,
            queueing,
            scheduler,
            # After the pods, so that one which can still use its devices keeps them.
            core.devices.writer,
            provisioning and provisioning.scale_up,
            descheduler,
            provisioning and provisioning.scale_down,
            provisioning and provisioning.draining,
        )
        self._stages = tuple(each for each in stages if each is not None)
        self._status = ClusterStatus(core, queueing.overview if queueing else None)
        self._resting: list[Stage] = []
        self._cluster = core.cluster
        self._has_started = False
        self._awaits_reads = False

    @property
    def types(self) -> tuple[type[ApiObject], ...]:
        """The kinds that a driver must list and watch, or poll."""
        readable = rbac.readable(self.core.settings.features)
        watched = (each for each in kinds.TYPES if not each.KIND.poll_seconds)
        polled = (each for feature in self.core.features for each in feature.kinds)
        added = self.core.job_kinds.added_types if "queueing" in self.core.settings.features else ()
        return (*added, *(each for each in watched if each.KIND.resource in readable), *polled)

    @property
    def minds_finished_pods(self) -> bool:
        """Whether its configuration may have it act on a pod that has finished."""
        return self._descheduler is not None and self._descheduler.minds_finished_pods

    @property
    def counters(self) -> Counter[tuple[str, str]]:
        return self._cluster.counters

    @property
    def is_busy(self) -> bool:
        """Whether to step again without waiting for news."""
        cluster = self._cluster
        return not self._awaits_reads and (
            not self._has_started
            or len(cluster.outbox) > 0
            or cluster.publisher.is_busy
            or cluster.tasks.is_busy
            or self.core.binder.is_busy
            or bool(self.core.holds.released)
            or any(each not in self._resting for each in filter(_IS_BUSY, self._stages))
            or ((due := cluster.clock.next_at) is not None and due <= cluster.clock.now)
        )

    @property
    def wake_at(self) -> float | None:
        return None if self._awaits_reads else self._cluster.clock.next_at

    @property
    def awaited_at(self) -> float | None:
        """The next time that a simulation with no end must not stop before."""
        return self._cluster.clock.next_awaited_at

    def on_plugin_input(self, wake: Callable[[], object]) -> None:
        """`wake` is called, on any thread, when a plugin's answer makes the engine busy."""
        self.core.answers.on_arrival = wake

    def advance(self, now: float) -> None:
        self._cluster.clock.now = max(now, self._cluster.clock.now)

    def observe(self, seen: ApiObject) -> None:
        self._cluster.store.observe(seen)

    def forget(self, ref: Ref) -> None:
        self._cluster.outbox.note_deletion(ref)
        self._cluster.unreadable.forget(ref)
        self._cluster.store.forget(ref)

    def settle(self, write: Write, outcome: Outcome) -> None:
        self._awaits_reads = False
        try:
            self._cluster.outbox.settle(write, outcome)
        except Exception as error:
            self._cluster.on_fault(f"take in the answer to a {type(write).__name__}", error)

    def start(self, *, may_bind: bool = False) -> None:
        """Restore the holds, once every kind is listed. The first step or `explain` implies it."""
        if not self._has_started:
            self._has_started, self._awaits_reads = True, False
            for name, feature in self.features.items():
                self._try(f"load {name}", feature.load)
            restore(self.core.holds, self._cluster.on_fault)
            self._try("restore the plans", self._restore_plans)
            if may_bind:
                self._step_stages((self._scheduler.first_turns,))
            self._step_stages((self.core.hold_upkeep,))

    def step(self, may_bind: bool = True) -> list[Write]:
        """Do a bounded amount of work. Without `may_bind`, nothing new is decided."""
        core, cluster = self.core, self._cluster
        if not self._has_started and not self._has_read():
            self._awaits_reads = True
            return cluster.outbox.drain()
        self.start(may_bind=may_bind)
        # First, so that a Permit answer that came in time is not beaten by its timeout.
        self._try("step the binder", core.binder.step)
        core.holds.sweep()
        cluster.tasks.step()
        cluster.clock.run_due()
        if may_bind:
            self._step_stages(self._stages)
        core.ledger.tidy()
        cluster.publisher.flush()
        if (record := self._status.record) is not None:
            self._try("keep the record of jobs", record.catch_up)
        return cluster.outbox.drain()

    def take_in(self) -> None:
        """Bring queues and holds up to date, and admit nothing. For drivers that only read."""
        self.start()
        if self._queueing is not None:
            self._try("take in the queues", self._queueing.take_in)
        self._try("keep the holds up", self.core.hold_upkeep.step)

    def _restore_plans(self) -> None:
        if self.core.unqueued.is_on:
            self.core.plans.prepare()
        store, groups = self._cluster.store, (each.group for each in self._cluster.gangs)
        objects = (*store[Pod], *store[Workload], *store[Reservation], *filter(None, groups))
        self.core.plans.restore(
            each for each in objects if planning.PLANNED_START in each.metadata.annotations
        )

    def _has_read(self) -> bool:
        try:
            return self._provisioning is None or self._provisioning.has_read_templates()
        except Exception as error:
            self._cluster.on_fault("read what cannot be listed", error)
            return True

    def _step_stages(self, stages: Iterable[Stage]) -> None:
        """Step each stage in turn, up to the first that is left busy."""
        resting = self._resting
        for stage in stages:
            if resting and stage in resting:
                continue
            try:
                stage.step()
            except Exception as error:
                self._cluster.on_fault(f"step {type(stage).__name__}", error)
                resting.append(stage)
                self._cluster.clock.after(_REST_SECONDS, partial(resting.remove, stage))
            else:
                if stage.is_busy:
                    return

    def _try(self, doing: str, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self._cluster.on_fault(doing, error)

    def pending_pods(self) -> list[Pod]:
        """Every pod without a node, whichever scheduler it names."""
        pods = self._cluster.store[Pod]
        return [pod for pod in pods if pod.is_pending]

    def explain(self, pod: Pod) -> Judgement:
        """The pod alone against the cluster as it stands."""
        self.start()
        if UNREADABLE in pod.spec.scheduling_gates:
            return Judgement(pod, None, UNREADABLE_MESSAGE, [])
        if gates := ", ".join(gate.name for gate in pod.spec.scheduling_gates):
            return Judgement(pod, None, f"waiting for scheduling gates: {gates}", [])
        with self.core.devices.by_templates():
            return self._scheduler.outlooks.judge(pod)

    @property
    def requests(self) -> Requests | None:
        """For `explain`: the ProvisioningRequests that are ours, if provisioning is on."""
        self.start()
        return None if self._provisioning is None else self._provisioning.requests

    def status(self) -> ClusterStatus:
        """Return the view from which tables, pages and metrics are made."""
        return self._status
