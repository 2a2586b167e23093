"""Koordinator's LowNodeLoad, which spreads by measured use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.args import read_args
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.occupancy import Use
from moorage.descheduling.framework.order import is_prod, koordinator_order
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Status, Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.descheduling.plugins.anomalies import Anomalies
from moorage.descheduling.plugins.load_args import LoadArgs, Round
from moorage.descheduling.usage.gauge import Gauge
from moorage.descheduling.usage.meters import Meters
from moorage.disruption.moves.move import Move
from moorage.kube.decode import from_annotation
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS, Amounts
from moorage.ledger.arrays import Mask
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod

_RAW_ALLOCATABLE = "node.koordinator.sh/raw-allocatable"


@dataclass(slots=True)
class _Watch:
    """A round, with what it has learnt."""

    round: Round
    anomalies: Anomalies
    gauge: Gauge | None = None


class LowNodeLoad(Strategy):
    """Moves pods from nodes whose measured use stays high to nodes where it is low."""

    def __init__(
        self, given: Mapping[str, Any], profile: DeschedulerProfile, meters: Meters
    ) -> None:
        super().__init__(profile)
        self._args = read_args(LoadArgs, given)
        self._scope = self._args.scope()
        pools = [
            [_Watch(each, Anomalies(each.patience)) for each in pool] for pool in self._args.pools()
        ]
        self._pools = [] if self._args.paused else list(filter(None, pools))
        self._meter = meters.koordinator

    def survey(self) -> Iterator[None]:
        for pool in self._pools:
            area = self.profile.area.part(self.ledger.nodes.matching(pool[0].round.nodes))
            for watch in pool:
                yield from self._read(watch, area)

    def balance(self, nodes: Sequence[Node]) -> Steps:
        gauges = list(self._gauges())
        relieved: set[str] = set()
        for pool in self._pools:
            earlier = relieved.copy()
            for watch in pool:
                yield from self._balance(watch, pool, earlier, relieved)
        if any(each.area.rows for each in gauges) and not any(each.known.any() for each in gauges):
            return Status(f"{self.name}: no node has a recent NodeMetric")
        return None

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        forbidden = self.ledger.nodes.nowhere()
        for gauge in self._gauges():
            if (load := gauge.load_of(occupant.pod)) is not None:
                forbidden |= gauge.area.mask(gauge.over(load))
        return forbidden

    def note(self, move: Move, sign: int) -> None:
        for gauge in self._gauges():
            gauge.note(move, sign)

    def forget(self) -> None:
        for pool in self._pools:
            for watch in pool:
                watch.gauge = None

    def _gauges(self) -> Iterator[Gauge]:
        return (watch.gauge for pool in self._pools for watch in pool if watch.gauge)

    def _read(self, watch: _Watch, area: Area) -> Iterator[None]:
        rules = watch.round
        use_of = partial(self._use_of, prod_only=rules.is_prod)
        watch.gauge = Gauge(area, rules.low, rules.high, use_of, around_mean=rules.around_mean)
        return watch.gauge.read(partial(self._use_on, rules), _allocatable)

    def _balance(
        self, watch: _Watch, pool: list[_Watch], skipped: set[str], relieved: set[str]
    ) -> Iterator[None]:
        """Relieve a pool's high nodes, but for those that an earlier pool took for sources."""
        gauge = watch.gauge
        assert gauge is not None
        rows = gauge.area.rows
        ranked = gauge.fullest_first(gauge.over(), watch.round.weights)
        high = {rows[at].name: at for at in ranked if rows[at].name not in skipped}
        is_planning = self.profile.state.is_planning
        sources = list(high) if is_planning else watch.anomalies.confirm(high, self.profile.now)
        nodes = self.ledger.nodes
        low = gauge.under() & ~(nodes.cordoned | nodes.named(tuple(skipped)))[gauge.area.index]
        if not sources or low.sum() <= self._args.number_of_nodes:
            return
        relieved.update(high)
        for name in sources:
            yield from self._relieve(watch, pool, high[name], low)
            if not gauge.excess(high[name]):
                watch.anomalies.resolve(name)

    def _relieve(self, watch: _Watch, pool: list[_Watch], at: int, low: Mask) -> Iterator[None]:
        gauge = watch.gauge
        assert gauge is not None
        for pod in self._candidates(watch.round, gauge.area.rows[at], gauge.excess(at)):
            if not (excess := gauge.excess(at)):
                break
            allowed = low.copy()
            for each in pool:
                if each.gauge and (load := each.gauge.load_of(pod)) is not None:
                    allowed &= ~each.gauge.over(load)
            kind = "prod load" if watch.round.is_prod else "load"
            reason = f"its node's {kind} is high: {gauge.describe(at, list(excess))}"
            wish = Wish(pod, reason, gauge.area.mask(allowed))
            self.evictor.attempt(wish, is_dry=self._args.dry_run)
            yield
        yield

    def _candidates(self, rules: Round, row: Row, excess: Use) -> list[Pod]:
        keys: dict[PlacedPod, tuple[tuple[int, ...], tuple[bool, float], float]] = {}
        for occupant in self.occupancy.staying_on(row):
            pod = occupant.pod
            if pod not in self._scope or (rules.is_prod and not is_prod(pod)):
                continue
            if (use := self._use_of(pod, prod_only=False)) is None:
                self.evictor.pass_over(pod, "its use is not measured")
                continue
            key = _closest_fit(use, excess, rules.weights)
            keys[occupant] = (koordinator_order(pod), key, -pod.metadata.created_at)
        self.effort.spent += 8 * len(keys)
        return [occupant.pod for occupant in sorted(keys, key=keys.__getitem__)]

    def _use_on(self, rules: Round, row: Row) -> Use | None:
        fresh_seconds = self._args.node_metric_expiration_seconds
        self.effort.spent += 3 * len(row.occupants) * rules.is_prod
        use = self._meter.of_node(row.name, fresh_seconds, prod_only=rules.is_prod)
        return self.occupancy.with_pod_count(row, use) if PODS in rules.low else use

    def _use_of(self, pod: Pod, *, prod_only: bool) -> Use | None:
        use = self._meter.of_pod(pod)
        return None if use is None or (prod_only and not is_prod(pod)) else {**use, PODS: 1}


def _closest_fit(use: Use, excess: Use, weights: Use) -> tuple[bool, float]:
    """Sort first the smallest pod that covers the excess; last the small ones that do not."""
    size = sum(weights.get(name, 1) * use.get(name, 0) / over for name, over in excess.items())
    covers = all(use.get(name, 0) >= over * (1 - 1e-9) for name, over in excess.items())
    return (False, size) if covers else (True, -size)


def _allocatable(row: Row) -> Use:
    """Return a node's true allocatable, which Koordinator notes when it amplifies one."""
    if raw := row.node.metadata.annotations.get(_RAW_ALLOCATABLE):
        return row.capacity | (from_annotation(Amounts, raw) or {})
    return row.capacity
