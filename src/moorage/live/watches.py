"""A watch for each kind that the engine reads, and which features they hold up."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager

from prometheus_client.core import Metric

from moorage.engine import Engine
from moorage.kube import rbac
from moorage.kube.meta import ApiObject, Kind, Ref
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.live.client import Client
from moorage.live.monitoring import counter, gauge
from moorage.live.resources import Discovery
from moorage.live.tasks import beside
from moorage.live.watch import Watch

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_INDISPENSABLE = (Workload.KIND,)
"""To count one of these as empty for lack of its CRD would stop work that runs."""


class Watches:
    """Feeds one engine. An optional feature whose kinds cannot all be read is held up.

    An engine's features are fixed. So when others are held up than the engine was told, it is
    `outdated`: it hears no more of those kinds, and must make way for a new one.
    """

    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        engine: Engine,
        observe: Callable[[ApiObject], None],
        forget: Callable[[Ref], None],
        *,
        on_outdated: Callable[[], object] | None = None,
    ) -> None:
        """Without `on_outdated` no feature is held up, and every kind is waited for."""
        settings = engine.core.settings
        self.is_listed = self.is_outdated = False
        self.held_up: Mapping[str, str] = settings.held_up
        """The cause for each feature."""
        self._observe, self._forget, self._on_outdated = observe, forget, on_outdated
        self._by_kind: dict[Kind, Watch[ApiObject]] = {}
        self._by_feature: dict[str, list[Watch[ApiObject]]] = {}
        features = sorted(settings.features) if on_outdated else []
        own_resources = {name: rbac.readable([name]) - rbac.readable([]) for name in features}
        if "queueing" in own_resources:
            own_resources["queueing"] |= {
                t.KIND.resource for t in engine.core.job_kinds.added_types
            }
        for type_ in engine.types:
            kind = type_.KIND
            readers = [name for name in features if kind.resource in own_resources[name]]
            if not readers or kind.poll_seconds:
                self._by_kind[kind] = Watch(client, type_, observe, forget, discovery=discovery)
                continue
            watch = self._by_kind[kind] = Watch(
                client,
                type_,
                self._observe_optional,
                self._forget_optional,
                discovery=discovery,
                on_obstacle=self._review,
                needs_crd=kind in _INDISPENSABLE,
            )
            for name in readers:
                self._by_feature.setdefault(name, []).append(watch)

    @property
    def knows_the_room(self) -> bool:
        """Whether changes to pods and nodes are reaching us."""
        return self._by_kind[Pod.KIND].is_current and self._by_kind[Node.KIND].is_current

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Entered once every kind is listed or holds up a feature, or the engine is outdated."""
        async with beside(*(watch.run() for watch in self._by_kind.values())):
            while not (self.is_outdated or self._has_listed_enough()):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
            if not self.is_outdated:
                self.is_listed = True
                # Most of what exists now is here to stay, and the collector need not walk it again.
                gc.freeze()
                nodes, pods = (len(self._by_kind[each.KIND]) for each in (Node, Pod))
                log.info("listed %d nodes and %d pods", nodes, pods)
            yield
        gc.unfreeze()

    def note(self, ref: Ref) -> None:
        self._by_kind[ref.kind].note(ref)

    def why_unready(self) -> str:
        return "" if self.is_listed else "listing the cluster"

    def metrics(self) -> Iterable[Metric]:
        watches = {kind.resource: watch for kind, watch in self._by_kind.items()}
        sizes = {name: len(watch) for name, watch in watches.items()}
        current = {name: watch.is_current for name, watch in watches.items()}
        lists: dict[tuple[str, ...], float] = {(name,): w.lists for name, w in watches.items()}
        held_up = {name: name in self.held_up for name in self._by_feature}
        yield gauge("objects", "Objects known.", "resource", sizes)
        yield gauge("watch_up", "1 while changes are arriving.", "resource", current)
        yield counter("lists", "Complete lists, the first included.", ("resource",), lists)
        yield gauge("held_up", "1 while a feature cannot read its kinds.", "feature", held_up)

    def _has_listed_enough(self) -> bool:
        needed = set(self._by_kind.values())
        needed.difference_update(*self._by_feature.values())
        needed.update(
            *(each for name, each in self._by_feature.items() if name not in self.held_up)
        )
        return all(watch.listed.is_set() for watch in needed)

    def _review(self) -> None:
        """Work out anew which features are held up."""
        if self.is_outdated or self._on_outdated is None:
            return
        held_up = {}
        for name, watches in self._by_feature.items():
            if cause := next((each.obstacle for each in watches if each.obstacle), ""):
                held_up[name] = cause
            elif name in self.held_up and not all(each.listed.is_set() for each in watches):
                held_up[name] = self.held_up[name]
        if held_up.keys() != self.held_up.keys():
            self.is_outdated = True
            self._on_outdated()
        for name in self._by_feature:
            if name in held_up and held_up[name] != self.held_up.get(name):
                log.warning("%s is held up, and the rest goes on: %s", name, held_up[name])
            elif name in self.held_up and name not in held_up:
                log.info("%s can start", name)
        self.held_up = held_up

    def _observe_optional(self, seen: ApiObject) -> None:
        if not self.is_outdated:
            self._observe(seen)

    def _forget_optional(self, ref: Ref) -> None:
        if not self.is_outdated:
            self._forget(ref)
