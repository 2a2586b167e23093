"""LowNodeUtilization, which spreads, and HighNodeUtilization, which packs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import field

from moorage.descheduling.framework.args import (
    NameFilter,
    Natural,
    Percentages,
    check_not_above,
    check_percentages,
    not_yet,
    read_args,
)
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.occupancy import Use
from moorage.descheduling.framework.order import eviction_order
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Status, Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.descheduling.usage.gauge import Gauge
from moorage.descheduling.usage.meters import Meters
from moorage.disruption.moves.move import Move
from moorage.kube.errors import BadValue
from moorage.kube.meta import Strict
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY, PODS
from moorage.ledger.arrays import Mask
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod


class _Args(Strict, frozen=True):
    thresholds: Percentages = field(default_factory=dict)
    number_of_nodes: Natural = 0
    evictable_namespaces: NameFilter = NameFilter()

    def check(self) -> None:
        if not self.thresholds:
            raise BadValue("no resource is named; write it like {cpu: 20}", "thresholds")
        check_percentages(self.thresholds, "thresholds")
        if self.evictable_namespaces.include:
            raise BadValue("only exclude works here; use that", "evictableNamespaces.include")


class _Utilization(Strategy):
    _args: _Args
    _gauge: Gauge | None = None

    def note(self, move: Move, sign: int) -> None:
        if self._gauge is not None:
            self._gauge.note(move, sign)

    def forget(self) -> None:
        self._gauge = None

    def _read(self, gauge: Gauge) -> Iterator[None]:
        self._gauge = gauge
        return gauge.read(self._use_on, lambda row: row.capacity)

    def _use_on(self, row: Row) -> Use | None:
        return self.occupancy.requested_on(row)

    def _use_of(self, pod: Pod) -> Use | None:
        return self.occupancy.requested_by(pod)

    def _candidates(self, row: Row) -> list[Pod]:
        allows = self._args.evictable_namespaces.allows
        pods = [occupant.pod for occupant in self.occupancy.staying_on(row)]
        self.effort.spent += 3 * len(pods)
        return sorted((pod for pod in pods if allows(pod.metadata.namespace)), key=eviction_order)


class _Metrics(Strict, frozen=True):
    source: Literal["", "KubernetesMetrics", "Prometheus"] = ""
    metrics_server: bool = False
    prometheus: dict[str, Any] | None = None


class _NodeLimit(Strict, frozen=True):
    node: Natural | None = None


class _LowArgs(_Args, frozen=True):
    target_thresholds: Percentages = field(default_factory=dict)
    use_deviation_thresholds: bool = False
    eviction_limits: _NodeLimit = _NodeLimit()
    metrics_utilization: _Metrics | None = None

    def check(self) -> None:
        if metrics := self.metrics_utilization:
            if metrics.source == "Prometheus" or metrics.prometheus is not None:
                raise not_yet("Prometheus", "metricsUtilization.source")
            if not metrics.source and not metrics.metrics_server:
                raise BadValue(
                    "it is missing; write KubernetesMetrics", "metricsUtilization.source"
                )
            for name in sorted(self.thresholds.keys() - {CPU, MEMORY, PODS}):
                raise BadValue(
                    "metrics.k8s.io does not measure it; remove it", f"thresholds.{name}"
                )
        super().check()
        check_percentages(self.target_thresholds, "targetThresholds")
        if self.thresholds.keys() != self.target_thresholds.keys():
            raise BadValue("it must name the same resources as thresholds", "targetThresholds")
        if not self.use_deviation_thresholds:
            check_not_above(
                self.thresholds, "thresholds", self.target_thresholds, "targetThresholds"
            )


class LowNodeUtilization(_Utilization):
    """Moves pods from nodes above the target to nodes under the thresholds."""

    _args: _LowArgs

    def __init__(
        self, given: Mapping[str, Any], profile: DeschedulerProfile, meters: Meters
    ) -> None:
        super().__init__(profile)
        self._args = read_args(_LowArgs, given)
        self._args.check()
        self._meter = meters.kubernetes if self._args.metrics_utilization else None

    def survey(self) -> Iterator[None]:
        args = self._args
        low = args.thresholds
        high = args.target_thresholds
        around_mean = args.use_deviation_thresholds
        return self._read(
            Gauge(self.profile.area, low, high, self._use_of, around_mean=around_mean)
        )

    def balance(self, nodes: Sequence[Node]) -> Steps:
        gauge, area = self._gauge, self.profile.area
        assert gauge is not None
        if area.rows and not gauge.known.any():
            return Status(f"{self.name}: metrics.k8s.io has no recent figures for any node")
        under = gauge.under() & ~self.ledger.nodes.cordoned[area.index]
        if under.sum() > self._args.number_of_nodes:
            for at in gauge.fullest_first(gauge.over()):
                yield from self._relieve(gauge, at, under)
        return None

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        gauge = self._gauge
        load = gauge.load_of(occupant.pod) if gauge else None
        return None if gauge is None or load is None else gauge.area.mask(gauge.over(load))

    def _relieve(self, gauge: Gauge, at: int, under: Mask) -> Iterator[None]:
        moved = 0
        for pod in self._candidates(gauge.area.rows[at]):
            excess = gauge.excess(at)
            if not excess or moved == self._args.eviction_limits.node:
                break
            if (load := gauge.load_of(pod)) is None:
                self.evictor.pass_over(pod, "its use is not measured")
                continue
            reason = f"its node is overutilized: {gauge.describe(at, list(excess))}"
            moved += self.evictor.attempt(
                Wish(pod, reason, gauge.area.mask(under & ~gauge.over(load)))
            )
            yield
        yield

    def _use_on(self, row: Row) -> Use | None:
        if self._meter is None:
            return super()._use_on(row)
        return self.occupancy.with_pod_count(row, self._meter.of_node(row.name))

    def _use_of(self, pod: Pod) -> Use | None:
        if self._meter is None:
            return super()._use_of(pod)
        use = self._meter.of_pod(pod)
        return None if use is None else {**use, PODS: 1}


class _HighArgs(_Args, frozen=True):
    eviction_modes: frozenset[Literal["OnlyThresholdingResources"]] = frozenset()


class HighNodeUtilization(_Utilization):
    """Moves all pods off the nodes that are under the thresholds."""

    _args: _HighArgs

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        self._args = read_args(_HighArgs, given)
        self._args.check()

    def survey(self) -> Iterator[None]:
        thresholds = self._args.thresholds
        return self._read(Gauge(self.profile.area, thresholds, thresholds, self._use_of))

    def balance(self, nodes: Sequence[Node]) -> Steps:
        gauge = self._gauge
        assert gauge is not None
        sources = gauge.under()
        if sources.all() or sources.sum() <= self._args.number_of_nodes:
            return None
        for at in gauge.emptiest_first(sources):
            pods = self._candidates(gauge.area.rows[at])
            reason = (
                f"its node is underutilized: {gauge.describe(at, gauge.resources)}" if pods else ""
            )
            for pod in filter(self._is_wanted, pods):
                self.evictor.attempt(Wish(pod, reason, gauge.area.mask(~sources)))
                yield
            yield
        return None

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        gauge = self._gauge
        load = gauge.load_of(occupant.pod) if gauge else None
        if gauge is None or load is None:
            return None
        sources, here = gauge.under(), gauge.area.position.get(occupant.row)
        if sources.all() or (here is not None and sources[here]):
            return None
        if here is not None and gauge.under(-load)[here] and self._would_drain(occupant):
            return self.ledger.nodes.everywhere()
        return gauge.area.mask(gauge.under(load)) if self._would_move(occupant.pod) else None

    def _would_drain(self, leaver: PlacedPod) -> bool:
        others = (each for each in self.occupancy.staying_on(leaver.row) if each is not leaver)
        return any(self._would_move(each.pod) for each in others)

    def _would_move(self, pod: Pod) -> bool:
        is_allowed = self._args.evictable_namespaces.allows(pod.metadata.namespace)
        return is_allowed and self._is_wanted(pod) and self.evictor.is_evictable(pod)

    def _is_wanted(self, pod: Pod) -> bool:
        if not self._args.eviction_modes:
            return True
        requests = self._use_of(pod) or {}
        return any(name != PODS and requests.get(name) for name in self._args.thresholds)
