"""What one pass has done so far: its moves, the pods passed over, and the limits' counts."""

from collections import Counter
from typing import NamedTuple

from moorage.descheduling.framework.policy import EvictionLimits
from moorage.disruption.moves.move import Move
from moorage.kube.pod import Pod


class PassedOver(NamedTuple):
    """A pod that a plugin wanted to move, and why it stays."""

    pod: Pod
    plugin: str
    reason: str


class PassTally:
    """Counts one pass's moves against the policy's limits, and keeps what it has to report."""

    def __init__(self, limits: EvictionLimits) -> None:
        self.moves: dict[Move, None] = {}
        self.passed_over: dict[tuple[str, str], PassedOver] = {}
        self.errors: dict[str, None] = {}
        self._limits = limits
        self._by_node: Counter[str] = Counter()
        self._by_namespace: Counter[str] = Counter()

    def limit_reached(self, pod: Pod) -> str:
        limits = self._limits
        for name, limit, count in (
            ("Total", limits.total, len(self.moves)),
            ("PerNode", limits.per_node, self._by_node[pod.spec.node_name]),
            ("PerNamespace", limits.per_namespace, self._by_namespace[pod.metadata.namespace]),
        ):
            if limit is not None and count >= limit:
                return f"maxNoOfPodsToEvict{name} ({limit}) is reached"
        return ""

    def count(self, move: Move) -> None:
        self.moves[move] = None
        self._add(move.pod, 1)

    def pass_over(self, pod: Pod, plugin: str, reason: str) -> None:
        self.passed_over[pod.metadata.uid, plugin] = PassedOver(pod, plugin, reason)

    def report(self, error: str) -> None:
        self.errors[error] = None

    def refund(self, move: Move) -> None:
        """Stop counting a move that was given up, if it is of this pass."""
        if move in self.moves:
            del self.moves[move]
            self._add(move.pod, -1)

    def _add(self, pod: Pod, change: int) -> None:
        self._by_node[pod.spec.node_name] += change
        self._by_namespace[pod.metadata.namespace] += change
