"""The nodes that a pod and the pods before it were moved off, as a backstop against loops."""

from moorage.cluster import Cluster
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.pod_index import PodOwner, owner_of
from moorage.kube.pod import Pod

MEMORY_SECONDS = 3600

_Trail = dict[str, float]


class MoveHistory:
    """Hands the list of nodes left from each moved pod to its replacement."""

    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._trails: dict[str, _Trail] = {}
        self._unclaimed: dict[PodOwner | None, dict[Move, _Trail]] = {}
        cluster.store[Pod].listen(self._on_pod)

    def nodes_left(self, pod: Pod) -> tuple[str, ...]:
        return tuple(self._recent(self._trails.get(pod.metadata.uid, {})))

    def pass_on(self, move: Move) -> None:
        """Keep the pod's trail for its replacement. Call this before the eviction is sent."""
        trail = self._recent(self._trails.get(move.uid, {}))
        if move.destination is not None:
            trail[move.source.name] = self._clock.now
        if trail:
            self._unclaimed.setdefault(owner_of(move.pod), {})[move] = trail
            self._clock.after(MEMORY_SECONDS, lambda: self.revoke(move))

    def revoke(self, move: Move) -> None:
        owner = owner_of(move.pod)
        waiting = self._unclaimed.get(owner, {})
        waiting.pop(move, None)
        if not waiting:
            self._unclaimed.pop(owner, None)

    def _recent(self, trail: _Trail) -> _Trail:
        return {node: at for node, at in trail.items() if self._clock.now - at < MEMORY_SECONDS}

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None and old is not None:
            self._trails.pop(old.metadata.uid, None)
        elif self._unclaimed and new and new.spec.node_name and not (old and old.spec.node_name):
            self._inherit(new)

    def _inherit(self, pod: Pod) -> None:
        if waiting := self._unclaimed.get(owner_of(pod)):
            node = pod.spec.node_name
            aimed_here = (
                each for each in waiting if each.destination and each.destination.name == node
            )
            move = next(aimed_here, next(iter(waiting)))
            self._trails[pod.metadata.uid] = waiting[move]
            self.revoke(move)
