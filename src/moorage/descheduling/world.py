"""What the plugins, the evictor and the job controller share."""

from collections.abc import Callable
from functools import cached_property

from moorage.descheduling.clearings import Clearings
from moorage.descheduling.destinations import Destinations
from moorage.descheduling.evictions import MoveEvictions
from moorage.descheduling.framework.policy import DeschedulerPolicy
from moorage.descheduling.framework.strategy import Strategy
from moorage.descheduling.framework.tally import PassTally
from moorage.descheduling.history import MoveHistory
from moorage.descheduling.limits import DisruptionLimits
from moorage.descheduling.migration.arbiter import Arbiter
from moorage.descheduling.migration.controller import MigrationJobs
from moorage.descheduling.mover import Mover
from moorage.descheduling.moves import Moves
from moorage.descheduling.pod_index import PodIndex
from moorage.descheduling.steering import Steering
from moorage.descheduling.usage.gauge import Use
from moorage.descheduling.usage.meters import KoordinatorMeter, KubernetesMeter, Meter
from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.kube.usage import NodeMetrics, PodMetrics
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.ledger.shape import Shape


class World:
    def __init__(self, core: Core, policy: DeschedulerPolicy) -> None:
        self.core = core
        self.policy = policy
        self.store = core.cluster.store
        self.clock = core.cluster.clock
        self.outbox = core.cluster.outbox
        self.ledger = core.ledger
        self.effort = 0
        """Work done in this slice of a pass, in units of about one look at one pod."""
        self.is_planning = False
        """This pass stands alone, and is for people to read."""
        self.tally = PassTally(policy.limits)
        self.strategies: list[Strategy] = []
        self.meters: list[Meter] = []
        self.pod_index = PodIndex(self.store)
        self.moves = Moves(core.cluster, core.ledger)
        self.history = MoveHistory(core.cluster)
        self.places = Destinations(self)
        self.disruptions = DisruptionLimits(self)
        self.steering = Steering(self)
        self.evictions = MoveEvictions(self)
        self.clearings = Clearings(self)
        self.mover = Mover(self)
        self.arbiter = Arbiter(self)
        self.jobs = MigrationJobs(self)

    @cached_property
    def koordinator_meter(self) -> KoordinatorMeter:
        self.meters.append(meter := KoordinatorMeter(self.core.cluster, self.moves))
        return meter

    @cached_property
    def kubernetes_meter(self) -> KubernetesMeter:
        self.core.polled += [NodeMetrics, PodMetrics]
        self.meters.append(meter := KubernetesMeter(self.core.cluster, self.moves))
        return meter

    def is_staying(self, pod: Pod) -> bool:
        """Bound, and neither terminating nor chosen to go."""
        if not pod.spec.node_name or pod.is_leaving or self.moves.of(pod) is not None:
            return False
        occupant = self.ledger.pods.get(pod.metadata.uid)
        return occupant is None or occupant.charged.seen_soon

    def staying_on(
        self, row: Row, only: Callable[[Shape], object] | None = None
    ) -> list[PlacedPod]:
        """The unfinished pods for which `is_staying` holds. Shapes are few, and so quick to ask."""
        self.effort += len(row.occupants)
        return [
            occupant
            for occupant in row.occupants
            if (only is None or only(occupant.shape))
            and type(occupant) is PlacedPod
            and occupant.charged.seen_soon
            and occupant.pod.spec.node_name
        ]

    def requested_on(self, row: Row) -> Use:
        """By the pods that stay and those that moves bring, but not by other holds."""
        self.effort += len(row.occupants) // 4
        use = row.soon
        for occupant in row.occupants:
            if type(occupant) is Hold and not self.moves.is_destination(occupant):
                idle = occupant.charged.soon
                use = {name: amount - idle.get(name, 0) for name, amount in use.items()}
        return use

    def requested_by(self, pod: Pod) -> Use | None:
        occupant = self.ledger.pods.get(pod.metadata.uid)
        return occupant.shape.requests if occupant else None

    def with_pod_count(self, row: Row, use: Use | None) -> Use | None:
        return None if use is None else {**use, PODS: self.requested_on(row).get(PODS, 0)}
