"""Tells a node whose load stays high from one that has a spike."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple


class Patience(NamedTuple):
    """How many passes make a node's load an anomaly or end one, and how long one lasts."""

    abnormalities: int
    normalities: int
    timeout_seconds: float


@dataclass(slots=True)
class _Anomaly:
    ends_at: float
    normal_passes: int = 0


class Anomalies:
    """Counts, for each node, the passes on which its load was high or normal."""

    def __init__(self, patience: Patience) -> None:
        self._patience = patience
        self._high_passes: dict[str, int] = {}
        self._anomalies: dict[str, _Anomaly] = {}

    def confirm(self, high: Collection[str], now: float) -> list[str]:
        """Count a pass on which just these nodes are high, and return those to relieve."""
        patience = self._patience
        if patience.abnormalities == 1:
            return list(high)
        for name, anomaly in list(self._anomalies.items()):
            anomaly.normal_passes = 0 if name in high else anomaly.normal_passes + 1
            if now > anomaly.ends_at or anomaly.normal_passes > patience.normalities:
                del self._anomalies[name]
        counting = (name for name in high if name not in self._anomalies)
        self._high_passes = {name: self._high_passes.get(name, 0) + 1 for name in counting}
        for name, passes in list(self._high_passes.items()):
            if passes > patience.abnormalities:
                del self._high_passes[name]
                self._anomalies[name] = _Anomaly(now + patience.timeout_seconds)
        return [name for name in high if name in self._anomalies]

    def resolve(self, name: str) -> None:
        self._anomalies.pop(name, None)
