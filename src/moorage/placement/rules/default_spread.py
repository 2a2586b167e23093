"""The spread constraints of a pod that has none: among its Services' and controller's pods."""

from moorage.cluster.selector_index import SelectorIndex
from moorage.cluster.store import Store, Table
from moorage.kube.affinity import SpreadConstraint
from moorage.kube.controllers import ReplicaSet, ReplicationController, Service, StatefulSet
from moorage.kube.selectors import Selector
from moorage.ledger.affinity import PodLabels, Spread, spread_of
from moorage.ledger.shape import Shape

_MOST_REMEMBERED = 4096

_Controller = ReplicaSet | StatefulSet | ReplicationController


class DefaultSpreads:
    """Works out the default spread constraints of each shape."""

    def __init__(self, store: Store, constraints: tuple[SpreadConstraint, ...]) -> None:
        self._constraints = constraints
        self._services: SelectorIndex[tuple[str, str, Selector]] = SelectorIndex()
        self._known: dict[tuple[PodLabels, tuple[str, str] | None], tuple[Spread, ...]] = {}
        self._controllers: dict[
            str, Table[ReplicaSet] | Table[StatefulSet] | Table[ReplicationController]
        ] = {
            "ReplicaSet": store[ReplicaSet],
            "StatefulSet": store[StatefulSet],
            "ReplicationController": store[ReplicationController],
        }
        store[Service].listen(self._on_service)
        for table in self._controllers.values():
            table.listen(self._on_controller)

    def of(self, shape: Shape) -> tuple[Spread, ...]:
        if shape.controller is None and not self._services:
            return ()
        key = (shape.identity, shape.controller)
        spreads = self._known.get(key)
        if spreads is None:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            selector = self._peers(shape)
            constraints = self._constraints if selector.requirements else ()
            spreads = tuple(spread_of(each, shape.identity, selector) for each in constraints)
            self._known[key] = spreads
        return spreads

    def _peers(self, shape: Shape) -> Selector:
        pod_labels, peers = shape.identity, Selector()
        for namespace, _, selector in self._services.candidates(pod_labels.labels):
            if namespace == pod_labels.namespace and selector.matches(pod_labels.labels):
                peers = peers.narrowed(*selector.requirements)
        if shape.controller is not None:
            kind, name = shape.controller
            if controller := self._controllers[kind].get(name, pod_labels.namespace):
                peers = peers.narrowed(*controller.selector.requirements)
        return peers

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        if old and new and old.spec == new.spec:
            return
        for service, file in ((old, self._services.remove), (new, self._services.add)):
            if service is not None and service.spec.selector:
                meta, selector = service.metadata, service.selector
                file(selector, (meta.namespace, meta.name, selector))
        self._known.clear()

    def _on_controller(self, old: _Controller | None, new: _Controller | None) -> None:
        if old is None or new is None or old.spec.selector != new.spec.selector:
            self._known.clear()
