"""What a descheduler plugin implements, and what it may call.

Plugins are synchronous and do no I/O. A factory registered under the entry-point group
`moorage.plugins` builds one for each profile that enables it. It is called with the plugin's
`args` and a `Handle`, and raises `ValueError` if the arguments are wrong.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from moorage.kube.migration import DeleteOptions
from moorage.kube.node import Node
from moorage.kube.pod import Pod

EVICTION_PLUGIN_NAME: ContextVar[str] = ContextVar("pluginName", default="")
EVICTION_REASON: ContextVar[str] = ContextVar("evictionReason", default="")


def context_with_plugin_name(name: str) -> Context:
    """Return a child of the current context for a plugin, so that nothing leaks to the next."""
    context = copy_context()
    context.run(EVICTION_PLUGIN_NAME.set, name)
    return context


@contextmanager
def eviction_reason(reason: str) -> Iterator[None]:
    """Set the reason of every eviction in the `with` block that gives none of its own."""
    token = EVICTION_REASON.set(reason)
    try:
        yield
    finally:
        EVICTION_REASON.reset(token)


@dataclass(frozen=True, slots=True)
class EvictOptions:
    """Which plugin asks for an eviction and why, and how the pod is to be deleted."""

    plugin_name: str = ""
    reason: str = ""
    """Free text for the Event and the job."""
    delete_options: DeleteOptions | None = None

    def filled_from_context(self) -> "EvictOptions":
        """Return the options with an empty name or reason taken from the context variables."""
        return replace(
            self,
            plugin_name=self.plugin_name or EVICTION_PLUGIN_NAME.get(),
            reason=self.reason or EVICTION_REASON.get(),
        )


@dataclass(frozen=True, slots=True)
class Status:
    """The result of running a plugin."""

    error: str = ""
    """Empty means success."""

    @classmethod
    def joined(cls, errors: Iterable[str]) -> "Status":
        distinct = list(dict.fromkeys(filter(None, errors)))
        return cls(f"[{', '.join(distinct)}]" if len(distinct) > 1 else "".join(distinct))


Steps = Generator[None, None, Status | None]
"""Work that can pause. At each `yield` the scheduler may run, and the cluster may change."""

PodFilter = Callable[[Pod], bool]


def all_of(*filters: PodFilter) -> PodFilter:
    return lambda pod: all(each(pod) for each in filters)


class Plugin(Protocol):
    """What every descheduler plugin has."""

    @property
    def name(self) -> str: ...


@runtime_checkable
class DeschedulePlugin(Plugin, Protocol):
    """A plugin that evicts pods for what is wrong with each of them."""

    def deschedule(self, nodes: Sequence[Node]) -> Steps | Status | None:
        """Judge pods one by one, and evict through the handle's evictor."""


@runtime_checkable
class BalancePlugin(Plugin, Protocol):
    """A plugin that evicts pods for how they are spread."""

    def balance(self, nodes: Sequence[Node]) -> Steps | Status | None:
        """Judge how a set of pods is spread, and evict through the handle's evictor."""


@runtime_checkable
class FilterPlugin(Plugin, Protocol):
    """A plugin that protects pods from eviction."""

    def filter(self, pod: Pod) -> bool:
        """Whether the pod may be evicted at all."""

    def pre_eviction_filter(self, pod: Pod) -> bool:
        """The costlier check, asked just before evicting."""


@runtime_checkable
class EvictPlugin(Plugin, Protocol):
    """The plugin that has the last word on each of its profile's evictions."""

    def evict(self, pod: Pod, options: EvictOptions) -> bool:
        """Whether the eviction is accepted. A move's destination is held already.

        Call `Handle.request_eviction` to have it carried out. Accepting without that call says
        that something else will end the pod, and the destination stays held for five minutes.
        """


class Evictor(Protocol):
    """What a plugin calls to check a pod, and to move or remove it."""

    def filter(self, pod: Pod) -> bool:
        """Whether every filter plugin of the profile says yes."""

    def pre_eviction_filter(self, pod: Pod) -> bool: ...

    def evict(
        self, pod: Pod, options: EvictOptions | None = None, *, to: Collection[str] | None = None
    ) -> bool:
        """Move the pod: hold a place on another node, one of `to` if given, and then evict.

        It runs neither filter. It says no if there is no place, or if a limit, a disruption
        budget, a gang's minimum or another plugin's rule stands in the way.
        """

    def remove(self, pod: Pod, options: EvictOptions | None = None) -> bool:
        """Like `evict`, but with no place held: the replacement is scheduled like any pod."""


class PluginsRunner(Protocol):
    """Runs a profile's plugins."""

    def run_deschedule_plugins(self, nodes: Sequence[Node]) -> Generator[None, None, Status]:
        """Run the plugins in order. A failure does not stop the rest, and the errors are joined."""

    def run_balance_plugins(self, nodes: Sequence[Node]) -> Generator[None, None, Status]: ...


class Handle(PluginsRunner, Protocol):
    """One profile, as its plugins see it."""

    @property
    def evictor(self) -> Evictor: ...

    @property
    def now(self) -> float:
        """Seconds since the epoch, which are virtual in a simulation."""

    @property
    def is_dry_run(self) -> bool: ...

    def pods_assigned_to_node(self, node: str, only: PodFilter | None = None) -> list[Pod]:
        """List a node's pods, with the finished ones but not those being moved or removed."""

    def record_event(
        self, about: Pod | Node, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """Record an Event whose source is the profile's name. A dry run records none."""

    def request_eviction(self, pod: Pod, options: EvictOptions) -> bool:
        """Have the pod evicted once its destination is on record. It is for evict plugins."""
