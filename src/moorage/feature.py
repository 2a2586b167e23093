"""What each of the five features is given, and what the engine asks of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from moorage.binder import config as binder_config
from moorage.binder.binder import Answers
from moorage.binder.profiles import assemble
from moorage.binder.registry import Factory
from moorage.cluster import Cluster
from moorage.cluster.faults import OnFault, raise_fault
from moorage.cycle.queue import SchedulingQueue
from moorage.cycle.schedule import Cycle, Refused
from moorage.disruption.moves.mover import Mover
from moorage.disruption.preemption.preemption import Preemption
from moorage.holds.ahead import Ahead
from moorage.holds.departures import Departures
from moorage.holds.displacement import Displacement
from moorage.holds.ends import Ends
from moorage.holds.hold_set import HoldSet, Seats, Span
from moorage.holds.holds import Holds
from moorage.holds.upkeep import HoldUpkeep
from moorage.job_kinds import JobKinds
from moorage.kube import extended_resources, planning
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError
from moorage.kube.meta import ApiObject
from moorage.kube.pod import DEFAULT_SCHEDULER, Pod
from moorage.kube.selectors import Selector
from moorage.kube.workload import Workload
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS
from moorage.ledger.arrays import Mask
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.shape import Shapes
from moorage.ledger.sync import LedgerSync
from moorage.placement import config as scheduler_config
from moorage.placement.applicant import Applicant
from moorage.placement.packing.mix import Mix
from moorage.placement.rules.daemons import DaemonRoom
from moorage.placement.units import NodeSupply, Unit
from moorage.placement.waiting import Rank
from moorage.plans.plans import Plans
from moorage.plans.unqueued import Unqueued

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Settings:
    """What a driver's flags and configuration documents tell the engine."""

    scheduler_names: frozenset[str] | None = None
    """`None` serves every name."""
    features: frozenset[str] = frozenset()
    """The optional ones that are on."""
    config: tuple[Document, ...] = ()
    scoring: str = "spread"
    node_selector: Selector | None = None
    plugins: Mapping[str, Factory] = field(default_factory=dict)
    """Beside those that are installed."""
    on_fault: OnFault = raise_fault
    write_seconds: float = SERVER_TIMEOUT_SECONDS
    """The time limit that the driver puts on each write."""
    held_up: Mapping[str, str] = field(default_factory=dict)
    """The features that are on but must not run, as a kind of theirs cannot be read, and why."""

    def document(self, *kinds: str) -> Document | None:
        """The configuration of one of these kinds. There may be only one."""
        found = [each for each in self.config if each.body.get("kind") in kinds]
        if len(found) > 1 and any(each.body != found[0].body for each in found):
            places = " and ".join(each.source for each in found[:2])
            raise InputError(f"{places}: there are two of {found[1].body['kind']}; merge them")
        return found[0] if found else None

    def read(self, kind: str, type_: type[T]) -> T:
        """That configuration, or its defaults."""
        if (document := self.document(kind)) is None:
            return type_()
        try:
            return from_dict(type_, document.body)
        except BadValue as error:
            raise document.error(error) from None

    def protect_after(self) -> float | None:
        """Return how long any unit waits before it gets a plan; `None` if that is off."""
        if (document := self.document(planning.KIND)) is None:
            return None
        try:
            return self.read(planning.KIND, planning.PlanningConfiguration).seconds()
        except BadValue as error:
            raise document.error(error) from None

    def toleration_plugin(self) -> extended_resources.TolerationPlugin:
        """Return a new judge of whether the API server's `ExtendedResourceToleration` is on."""
        given = self.read(extended_resources.KIND, extended_resources.ApiServerConfiguration)
        return extended_resources.TolerationPlugin(given.extended_resource_toleration)


class Waiting(Protocol):
    """A unit that has been promised no room, as scale-up, moves and reports see it."""

    @property
    def rank(self) -> Rank: ...

    @property
    def refused(self) -> Refused | None:
        """Its last answer, if it lacked only room and new nodes may be ordered for it."""

    @property
    def awaits_moves_in(self) -> HoldPolicy | None:
        """The kind of hold that keeps room which moves free for it; `None` if none is moved."""

    def units(self) -> Sequence[Unit]:
        """Return the ways in which it could start now if it had room, the best first.

        There are none if it lacks more than room, or waits no longer.
        """

    def has_rival(self, unit: Unit, movers: list[PlacedPod]) -> bool:
        """Whether another unit that waits would take the room which these pods' moves free."""

    def await_moves(self, unit: Unit, seats: Seats, movers: list[PlacedPod]) -> HoldSet[Any]:
        """Open a set of holds that were seated for one of its `units`, to wait for these pods.

        The caller has the set recorded before it moves anybody, and ends it to give up.
        """


class Admitter(Protocol):
    """What queueing tells placement and moves about the pods that it admits."""

    def as_placed(self, pod: Pod) -> Pod:
        """Add to a pending pod what binds it but cannot be written into it, such as a flavor."""

    def why_not_readmitted(self, pod: Pod) -> str:
        """Say why a running pod's replacement might get no quota; empty if all is well."""

    def workload_of(self, pod: Pod) -> Workload | None:
        """Return the Workload that a pod runs or waits under."""

    def keeps_room_for(self, gang: Iterable[Pod], minimum: int) -> bool:
        """Whether a gang is one queued job's, whose places stand in for members yet to be made."""

    def has_lost_place(self, pod: Pod) -> bool:
        """Whether a pending pod's Workload is admitted, and lacks a place for it."""


class QuotaBooker(Protocol):
    """What queueing tells Reservations about the quota of bookings that name a LocalQueue."""

    def nodes_by_flavor(self, stand_in: Pod) -> list[Mask] | str | None:
        """Return each choice of flavors as nodes, or why there is none; `None` with no queue."""

    def lack(self, seats: Seats, span: Span) -> str:
        """Say which quota these holds would lack during the span; empty if none."""


class Stage(Protocol):
    """A part of the engine that listens from when it is made, but acts only in its turn."""

    @property
    def is_busy(self) -> bool:
        """Whether it has work left. Later stages then wait, so it must run out."""

    def step(self) -> None:
        """Do at most about `WORK_PER_STEP`."""


class Feature(Stage, Protocol):
    """One of the five things that moorage does. Features meet only through `Core`."""

    @property
    def kinds(self) -> Sequence[type[ApiObject]]:
        """The kinds that it needs beyond those that are watched. Polling them is costly."""

    def load(self) -> None:
        """Take in the objects, once every kind is listed. Holds are restored after this."""

    def waiting(self) -> Iterable[Waiting]:
        """Return its units that wait, in any order."""


class Core:
    """What the features share, and the seams by which they help one another."""

    def __init__(self, settings: Settings, now: float) -> None:
        self.settings = settings
        self.cluster = Cluster(now, settings.on_fault, settings.write_seconds)
        self.job_kinds = JobKinds(settings.config)
        self.cluster.templates.toleration_plugin = settings.toleration_plugin()
        self.ledger = Ledger(settings.on_fault)
        self.shapes = Shapes()
        # First, so that every later listener finds the ledger up to date.
        LedgerSync(self.cluster.store, self.ledger, self.shapes, settings.node_selector)
        self.config = settings.read(scheduler_config.KIND, scheduler_config.SchedulerConfig)
        self.answers = Answers()
        self.daemon_room = DaemonRoom(self.cluster, self.ledger, self.shapes)
        try:
            self.placer, self.binder = assemble(
                self.cluster,
                self.ledger,
                self.config,
                settings.read(binder_config.KIND, binder_config.BinderConfig),
                self.answers,
                plugins=settings.plugins,
                shapes=self.shapes,
                daemon_room=self.daemon_room,
                mix=Mix(self.cluster.store, self.shapes) if settings.scoring == "pack" else None,
            )
        except BadValue as error:
            kind = scheduler_config.KIND if error.field else binder_config.KIND
            document = settings.document(kind)
            raise (document.error(error) if document else InputError(error)) from None
        self.access = self.placer.access
        self.devices = self.placer.devices
        self.devices.claims.serves = self.serves
        self.departures = Departures(self.cluster, self.ledger)
        self.holds = Holds(self.cluster, self.placer, self.departures)
        self.ends = Ends(self.cluster)
        self.ahead = Ahead(self.cluster, self.holds, self.ends)
        self.hold_upkeep = HoldUpkeep(self.cluster, self.holds)
        self.displacement = Displacement(self.holds)
        self.preemption = Preemption(self.cluster, self.holds, self.displacement, self.binder)
        self.plans = Plans(self.cluster, self.holds, self.ahead, self.ends)
        self.unqueued = Unqueued(
            self.cluster, self.plans, self.ends, self.preemption.evictor, settings.protect_after()
        )
        self.cycle = Cycle(self.holds, self.displacement, self.preemption, self.plans, self.ends)
        self.queue = SchedulingQueue(self.cluster, self.placer)
        """Of pods, gangs and whatever takes its turn among them."""
        self.features: list[Feature] = []
        self.supply: NodeSupply | None = None
        """`None` unless provisioning is on."""
        self.buys_for: Callable[[Pod], bool] | None = None
        """Tells whether a pending pod's node is moorage's to buy; `None` while no pod's is."""
        self.mover: Mover | None = None
        """`None` unless a feature has asked for it with `shared_mover`."""
        self.admitter: Admitter | None = None
        """`None` unless queueing is on."""
        self.quota_booker: QuotaBooker | None = None
        """Likewise."""
        # Serving that one by accident would race with the cluster's own scheduler.
        profiles = {each.scheduler_name for each in self.config.profiles} - {DEFAULT_SCHEDULER}
        names = settings.scheduler_names
        self._served = None if names is None else names | profiles

    def shared_mover(self) -> Mover:
        """Return the one mover. Ask before any object is seen, as it indexes every pod."""
        if self.mover is None:
            self.mover = Mover(self.cluster, self.holds, replacements=self)
        return self.mover

    def serves(self, scheduler_name: str) -> bool:
        return self._served is None or (scheduler_name or DEFAULT_SCHEDULER) in self._served

    def applicant(self, pod: Pod, *, is_stand_in: bool = False) -> Applicant:
        if self.admitter is not None:
            pod = self.admitter.as_placed(pod)
        return Applicant(pod, self.shapes.of(pod), is_stand_in)

    def why_not_readmitted(self, pod: Pod) -> str:
        return self.admitter.why_not_readmitted(pod) if self.admitter else ""

    def workload_of(self, pod: Pod) -> Workload | None:
        return self.admitter.workload_of(pod) if self.admitter else None

    def waiting(self) -> Iterator[Waiting]:
        for feature in self.features:
            yield from feature.waiting()

    def refused(self) -> Iterator[Refused]:
        """Yield the last answers of the units that lack only room, each feature's by rank."""
        for feature in self.features:
            found = [(each.rank, each.refused) for each in feature.waiting() if each.refused]
            yield from (refused for _, refused in sorted(found, key=itemgetter(0)))
