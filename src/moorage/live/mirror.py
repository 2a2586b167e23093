"""A watch for each kind that the engine reads."""

import asyncio
import gc
import logging
from collections.abc import Callable, Iterable

from prometheus_client.core import Metric

from moorage.kube.meta import ApiObject, Ref
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.live.client import Client
from moorage.live.monitoring import counter, gauge
from moorage.live.resources import Discovery, resource_name
from moorage.live.watch import Watch

log = logging.getLogger(__name__)


class Mirror:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        types: Iterable[type[ApiObject]],
        observe: Callable[[ApiObject], None],
        forget: Callable[[Ref], None],
    ) -> None:
        self.is_listed = False
        self._observe = observe
        self._watches = {
            each.KIND: Watch(client, each, self._tell, forget, discovery=discovery)
            for each in types
        }

    @property
    def knows_the_room(self) -> bool:
        """Whether changes to pods and nodes are reaching us."""
        return self._watches[Pod.KIND].is_current and self._watches[Node.KIND].is_current

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches.values():
                tasks.create_task(watch.run())

    async def listed(self) -> None:
        for watch in self._watches.values():
            await watch.listed.wait()
        self.is_listed = True
        # Most of what exists now is here to stay, and the collector need not walk it again.
        gc.freeze()
        log.info("listed %d nodes and %d pods", *(len(self._watches[t.KIND]) for t in (Node, Pod)))

    def note(self, ref: Ref) -> None:
        self._watches[ref.kind].note(ref)

    def why_unready(self) -> str:
        return "" if self.is_listed else "listing the cluster"

    def metrics(self) -> Iterable[Metric]:
        watches = {resource_name(kind): watch for kind, watch in self._watches.items()}
        sizes = {name: len(watch) for name, watch in watches.items()}
        current = {name: watch.is_current for name, watch in watches.items()}
        lists: dict[tuple[str, ...], float] = {(name,): w.lists for name, w in watches.items()}
        yield gauge("objects", "Objects known.", "resource", sizes)
        yield gauge("watch_up", "1 while changes are arriving.", "resource", current)
        yield counter("lists", "Complete lists, the first included.", ("resource",), lists)

    def _tell(self, obj: ApiObject) -> None:
        try:
            self._observe(obj)
        except Exception:
            # To stop would not help: the object would still be there after the restart.
            log.exception("cannot take in %s %s; please report this", obj.KIND.name, obj.ref)
