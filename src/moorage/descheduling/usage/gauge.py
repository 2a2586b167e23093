"""How full each node of an area is, against a low and a high threshold."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.args import Percentages
from moorage.descheduling.framework.occupancy import Use
from moorage.disruption.moves.move import Move
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Floats, Mask
from moorage.ledger.nodes import Row

_ROUNDING = 1e-9


class Gauge:
    """Each node's use of some resources. It is read once a pass, and then follows the moves."""

    def __init__(
        self,
        area: Area,
        low: Percentages,
        high: Percentages,
        use_of: Callable[[Pod], Use | None],
        *,
        around_mean: bool = False,
    ) -> None:
        self.area = area
        self.resources = tuple(low)
        self._use_of = use_of
        self._around_mean = around_mean
        self._given = (self._vector(low), self._vector(high))
        self._low, self._high = self._given
        # By resource and then by node, as every question is asked of all nodes at once.
        self._used = np.zeros((len(low), len(area.rows)))
        self._scale = np.zeros_like(self._used)
        self.known: Mask = np.zeros(len(area.rows), np.bool_)
        """A node whose use is not known is neither under nor over."""

    def read(
        self, use_on: Callable[[Row], Use | None], capacity_of: Callable[[Row], Use]
    ) -> Iterator[None]:
        for at, row in enumerate(self.area.rows):
            if (use := use_on(row)) is not None:
                capacity = capacity_of(row)
                self.known[at] = True
                for column, name in enumerate(self.resources):
                    self._used[column, at] = use.get(name, 0)
                    self._scale[column, at] = 100 / size if (size := capacity.get(name)) else 0
            yield
        if self._around_mean and self.known.any():
            mean = self.percent()[:, self.known].mean(axis=1, keepdims=True)
            below, above = self._given
            self._low, self._high = np.clip(mean - below, 0, 100), np.clip(mean + above, 0, 100)

    def note(self, move: Move, sign: int) -> None:
        if (load := self.load_of(move.pod)) is not None:
            for row, change in ((move.source, -sign), (move.destination, sign)):
                if row is not None and (at := self.area.position.get(row)) is not None:
                    self._used[:, at] += change * load[:, 0]

    def load_of(self, pod: Pod) -> Floats | None:
        use = self._use_of(pod)
        return None if use is None else self._vector(use)

    def percent(self, added: Floats | float = 0) -> Floats:
        return (self._used + added) * self._scale

    def under(self, added: Floats | float = 0) -> Mask:
        fits: Mask = np.all(self.percent(added) <= self._low + _ROUNDING, axis=0)
        return fits & self.known

    def over(self, added: Floats | float = 0) -> Mask:
        exceeds: Mask = np.any(self.percent(added) > self._high + _ROUNDING, axis=0)
        return exceeds & self.known

    def excess(self, at: int) -> dict[str, float]:
        """Return what a node would have to shed, of each resource that is over."""
        scale = self._scale[:, at]
        beyond = self._used[:, at] * scale - self._high[:, 0]
        return {
            name: float(beyond[column] / scale[column])
            for column, name in enumerate(self.resources)
            if beyond[column] > _ROUNDING
        }

    def fullest_first(self, chosen: Mask, weights: Use | None = None) -> list[int]:
        weighted = self.percent() * self._vector(weights or {}, default=1)
        return _ascending(-weighted.sum(axis=0), chosen)

    def emptiest_first(self, chosen: Mask) -> list[int]:
        return _ascending(self.percent().sum(axis=0), chosen)

    def describe(self, at: int, resources: Sequence[str]) -> str:
        percent = dict(zip(self.resources, self._used[:, at] * self._scale[:, at], strict=True))
        return ", ".join(f"{name} at {percent[name]:.0f}%" for name in resources)

    def _vector(self, amounts: Use, default: float = 0) -> Floats:
        listed = [amounts.get(name, default) for name in self.resources]
        return np.array(listed, np.float64).reshape(-1, 1)


def _ascending(keys: Floats, chosen: Mask) -> list[int]:
    positions = np.flatnonzero(chosen)
    return [int(at) for at in positions[np.argsort(keys[positions], kind="stable")]]
