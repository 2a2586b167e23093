"""The kinds of GPU pod that the cluster has been given so far."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from moorage.cluster.store import Store
from moorage.kube.gpu import GpuNeed
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.shape import NodeRules, Shape, Shapes

_MOST_KINDS = 2048
_HALF_LIFE_PODS = 20_000


class GpuKind(NamedTuple):
    """What a GPU pod asks for, as far as packing cares."""

    rules: NodeRules
    devices: int
    share: int
    """Percent of each device."""
    cpu: int
    memory: int

    @classmethod
    def of(cls, shape: Shape, gpu: GpuNeed) -> "GpuKind":
        asked = shape.requests.get
        share = gpu.share
        return cls(shape.rules, gpu.devices, share, asked(CPU, 0), asked(MEMORY, 0))


class Mix:
    """Counts the GPU pods seen so far by kind. Old counts fade, and rare kinds are dropped."""

    def __init__(self, store: Store, shapes: Shapes) -> None:
        self.counts: Counter[GpuKind] = Counter()
        self.listeners: list[Callable[[], object]] = []
        """Called when it has changed enough to matter: after each further quarter of pods."""
        self._shapes = shapes
        self._seen = 0
        self._tell_at = 1
        store[Pod].listen(self._on_pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None or new is None or (shape := self._shapes.of(new)).gpu is None:
            return
        self.counts[GpuKind.of(shape, shape.gpu)] += 1
        self._seen += 1
        if self._seen < self._tell_at:
            return
        if self._seen > _HALF_LIFE_PODS:
            self.counts = Counter({kind: n // 2 for kind, n in self.counts.items() if n > 1})
            self._seen //= 2
        if len(self.counts) > _MOST_KINDS:
            self.counts = Counter(dict(self.counts.most_common(_MOST_KINDS)))
        self._tell_at = self._seen + self._seen // 4 + 1
        for listener in self.listeners:
            listener()
