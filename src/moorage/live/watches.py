"""A watch for each kind that the engine reads."""

import gc
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from prometheus_client.core import Metric

from moorage.kube.meta import ApiObject, Ref
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.live.client import Client
from moorage.live.monitoring import counter, gauge
from moorage.live.resources import Discovery
from moorage.live.tasks import beside
from moorage.live.watch import Watch

log = logging.getLogger(__name__)


class Watches:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        types: Iterable[type[ApiObject]],
        observe: Callable[[ApiObject], None],
        forget: Callable[[Ref], None],
    ) -> None:
        self.is_listed = False
        self._by_kind = {
            each.KIND: Watch(client, each, observe, forget, discovery=discovery) for each in types
        }

    @property
    def knows_the_room(self) -> bool:
        """Whether changes to pods and nodes are reaching us."""
        return self._by_kind[Pod.KIND].is_current and self._by_kind[Node.KIND].is_current

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Entered once every kind is listed."""
        async with beside(*(watch.run() for watch in self._by_kind.values())):
            for watch in self._by_kind.values():
                await watch.listed.wait()
            self.is_listed = True
            # Most of what exists now is here to stay, and the collector need not walk it again.
            gc.freeze()
            nodes, pods = (len(self._by_kind[each.KIND]) for each in (Node, Pod))
            log.info("listed %d nodes and %d pods", nodes, pods)
            yield

    def note(self, ref: Ref) -> None:
        self._by_kind[ref.kind].note(ref)

    def why_unready(self) -> str:
        return "" if self.is_listed else "listing the cluster"

    def metrics(self) -> Iterable[Metric]:
        watches = {kind.resource: watch for kind, watch in self._by_kind.items()}
        sizes = {name: len(watch) for name, watch in watches.items()}
        current = {name: watch.is_current for name, watch in watches.items()}
        lists: dict[tuple[str, ...], float] = {(name,): w.lists for name, w in watches.items()}
        yield gauge("objects", "Objects known.", "resource", sizes)
        yield gauge("watch_up", "1 while changes are arriving.", "resource", current)
        yield counter("lists", "Complete lists, the first included.", ("resource",), lists)
