"""A profile: the handle that its plugins get, and their runner."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.evictor import ProfileEvictor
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
from moorage.descheduling.framework.strategy import Protector
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Mask

if TYPE_CHECKING:
    from moorage.descheduling.world import World

_Run = Generator[None, None, Status]


class DeschedulerProfile:
    def __init__(self, spec: ProfileSpec, world: "World") -> None:
        self.name = spec.name
        self.node_selector = spec.node_selector
        self.world = world
        self.is_dry_run = world.policy.is_dry_run
        self.area = Area(world.ledger.nodes)
        self.evictor = ProfileEvictor(self)
        self.deschedulers: list[DeschedulePlugin] = []
        self.balancers: list[BalancePlugin] = []
        self.running: Plugin | None = None
        self._is_balancing = False

    @property
    def now(self) -> float:
        return self.world.clock.now

    def pods_assigned_to_node(self, node: str, only: PodFilter | None = None) -> list[Pod]:
        pods = self.world.pod_index.on(node)
        self.world.effort += len(pods)
        move_of = self.world.moves.of
        return [pod for pod in pods if (only is None or only(pod)) and move_of(pod) is None]

    def record_event(
        self, about: Pod | Node, reason: str, message: str, *, warning: bool = False
    ) -> None:
        if not self.is_dry_run:
            outbox = self.world.outbox
            record = outbox.warn if warning else outbox.tell
            record(about.ref, reason, message, action="Descheduling", source=self.name)

    def request_eviction(self, pod: Pod, options: EvictOptions) -> bool:
        move = self.world.moves.of(pod)
        if move is None:
            return False
        move.options = options.filled_from_context()
        move.carry = self.world.mover.carry
        return True

    def destinations(self) -> Mask:
        """The nodes that the running plugin chooses among."""
        if self._is_balancing:
            return self.area.mask()
        allowed = self.world.ledger.nodes.everywhere()
        for plugin in self.evictor.pre_eviction_filters:
            if isinstance(plugin, Protector):
                allowed &= plugin.destinations()
        return allowed

    def run_deschedule_plugins(self, nodes: Sequence[Node]) -> _Run:
        self._is_balancing = False
        return self._run([(each, partial(each.deschedule, nodes)) for each in self.deschedulers])

    def run_balance_plugins(self, nodes: Sequence[Node]) -> _Run:
        self._is_balancing = True
        return self._run([(each, partial(each.balance, nodes)) for each in self.balancers])

    def _run(self, calls: Sequence[tuple[Plugin, Callable[[], Steps | Status | None]]]) -> _Run:
        errors = []
        for plugin, call in calls:
            self.running = plugin
            try:
                status = yield from _in_own_context(plugin.name, call)
                errors.append(status.error if status else "")
            except Exception as error:
                errors.append(f"{plugin.name}: {error!r}")
            self.running = None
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
