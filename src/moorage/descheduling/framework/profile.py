"""A profile: the handle that its plugins get, and their runner."""

from collections.abc import Callable, Generator, Sequence
from functools import partial

from moorage.cluster import Cluster
from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.evictor import ProfileEvictor
from moorage.descheduling.framework.occupancy import Occupancy
from moorage.descheduling.framework.pass_state import PassState
from moorage.descheduling.framework.policy import ProfileSpec
from moorage.descheduling.framework.protocols import (
    BalancePlugin,
    DeschedulePlugin,
    EvictOptions,
    Plugin,
    PodFilter,
    Status,
    Steps,
    context_with_plugin_name,
)
from moorage.disruption.moves.mover import Mover
from moorage.disruption.moves.sponsor import Sponsor
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.ledger.ledger import Ledger

_Run = Generator[None, None, Status]


class DeschedulerProfile:
    """Runs one profile's plugins, and is the `Handle` through which they see the cluster."""

    def __init__(
        self,
        spec: ProfileSpec,
        cluster: Cluster,
        ledger: Ledger,
        mover: Mover,
        state: PassState,
        sponsor: Sponsor,
    ) -> None:
        self._outbox = cluster.outbox
        self.clock = cluster.clock
        self.name = spec.name
        self.node_selector = spec.node_selector
        self.store = cluster.store
        self.ledger = ledger
        self.mover = mover
        self.state = state
        self.occupancy = Occupancy(ledger, mover.moves, mover.effort)
        self.area = Area(ledger.nodes)
        self.evictor = ProfileEvictor(spec.name, cluster.store, ledger, mover, state, sponsor)
        self.deschedulers: list[DeschedulePlugin] = []
        self.balancers: list[BalancePlugin] = []

    @property
    def now(self) -> float:
        return self.clock.now

    @property
    def is_dry_run(self) -> bool:
        return self.evictor.is_dry_run

    def pods_assigned_to_node(self, node: str, only: PodFilter | None = None) -> list[Pod]:
        pods = self.mover.pod_index.on(node)
        self.mover.effort.spent += len(pods)
        move_of = self.mover.moves.of
        return [pod for pod in pods if (only is None or only(pod)) and move_of(pod) is None]

    def record_event(
        self, about: Pod | Node, reason: str, message: str, *, warning: bool = False
    ) -> None:
        if not self.is_dry_run:
            outbox = self._outbox
            record = outbox.warn if warning else outbox.tell
            record(about.ref, reason, message, action="Descheduling", source=self.name)

    def request_eviction(self, pod: Pod, options: EvictOptions) -> bool:
        return self.evictor.accept(pod, options) is not None

    def run_deschedule_plugins(self, nodes: Sequence[Node]) -> _Run:
        self.evictor.balanced = None
        return self._run([(each, partial(each.deschedule, nodes)) for each in self.deschedulers])

    def run_balance_plugins(self, nodes: Sequence[Node]) -> _Run:
        self.evictor.balanced = self.area
        return self._run([(each, partial(each.balance, nodes)) for each in self.balancers])

    def _run(self, calls: Sequence[tuple[Plugin, Callable[[], Steps | Status | None]]]) -> _Run:
        errors = []
        for plugin, call in calls:
            self.evictor.running = plugin
            try:
                status = yield from _in_own_context(plugin.name, call)
                errors.append(status.error if status else "")
            except Exception as error:
                errors.append(f"{plugin.name}: {error!r}")
            self.evictor.running = None
        return Status.joined(errors)


def _in_own_context(name: str, call: Callable[[], Steps | Status | None]) -> Steps:
    context = context_with_plugin_name(name)
    work = context.run(call)
    if work is None or isinstance(work, Status):
        return work
    while True:
        try:
            context.run(next, work)
        except StopIteration as stop:
            status: Status | None = stop.value
            return status
        yield
