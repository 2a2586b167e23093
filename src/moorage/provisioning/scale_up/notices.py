"""Tells each pod that stays pending why it adds no nodes: once, and only so many at a time."""

from collections.abc import Callable, Collection

from moorage.cluster import Cluster
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod

_MOST_AT_A_TIME = 50
_PAUSE_SECONDS = 10


class Notices:
    """Sends the `NotTriggerScaleUp` Events, at a bounded rate."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._known: set[Ref] = set()
        self._untold: dict[Ref, Callable[[], str]] = {}
        self._allowance = _MOST_AT_A_TIME

    @property
    def is_busy(self) -> bool:
        return bool(self._untold and self._allowance)

    def add(self, about: Ref, message: Callable[[], str]) -> None:
        if about not in self._known:
            self._known.add(about)
            self._untold[about] = message

    def keep_only(self, waiting: Collection[Ref]) -> None:
        """Forget the pods that wait no longer. One that is only backing off is not told again."""
        self._untold = {ref: each for ref, each in self._untold.items() if ref in waiting}
        self._known = {ref for ref in self._known if ref in waiting or self._is_pending(ref)}

    def step(self) -> None:
        while self.is_busy:
            about = next(iter(self._untold))
            message = self._untold.pop(about)
            if self._is_pending(about):
                if self._allowance == _MOST_AT_A_TIME:
                    self._cluster.clock.after(_PAUSE_SECONDS, self._refill)
                self._allowance -= 1
                self._cluster.outbox.tell(about, "NotTriggerScaleUp", message(), action="Scale")

    def _refill(self) -> None:
        self._allowance = _MOST_AT_A_TIME

    def _is_pending(self, ref: Ref) -> bool:
        found = self._cluster.store.find(ref)
        return found is not None and not (isinstance(found, Pod) and found.spec.node_name)
