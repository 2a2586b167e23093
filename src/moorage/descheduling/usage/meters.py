"""What nodes and pods are measured to use, corrected for moves that the metrics do not show yet."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

from moorage.cluster import Cluster
from moorage.descheduling.framework.occupancy import Use
from moorage.descheduling.framework.order import is_prod
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.moves import Moves
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.kube.times import seconds_of
from moorage.kube.usage import NodeMetric, NodeMetrics, PodMetrics

_WARM_UP_SECONDS = 60
"""A sample averages over about this long, so only a later one shows all of a new pod's use."""
_FORGET_SECONDS = 86400
_STALE_SECONDS = 180
_KEPT_PER_SECOND = 0.9 ** (1 / 5)

_Name = tuple[str, str]


class Meter(ABC):
    """A source of metrics, with the use that moves have shifted since it took its samples."""

    def __init__(self, cluster: Cluster, moves: Moves) -> None:
        self._store, self._clock = cluster.store, cluster.clock
        self._left: dict[str, dict[Move, Use]] = {}
        self._came: dict[str, dict[Move, Use]] = {}
        moves.listeners.append(self._note)

    @abstractmethod
    def of_pod(self, pod: Pod) -> Use | None: ...

    def tidy(self) -> None:
        """Drop the corrections of nodes that stopped reporting."""
        long_ago = self._clock.now - _FORGET_SECONDS
        for side in (self._left, self._came):
            for node, shifts in list(side.items()):
                for move in [each for each in shifts if each.began_at < long_ago]:
                    del shifts[move]
                if not shifts:
                    del side[node]

    def _note(self, move: Move, sign: int) -> None:
        use = self.of_pod(move.pod) if sign > 0 else None
        for side, row in ((self._left, move.source), (self._came, move.destination)):
            if row is not None and use is not None:
                side.setdefault(row.name, {})[move] = use
            elif row is not None:
                side.get(row.name, {}).pop(move, None)

    def _drop_shown(self, node: str, sampled_at: float, listed: Container[_Name] = ()) -> None:
        left, came = self._left.get(node, {}), self._came.get(node, {})
        for move in [each for each in left if each.gone_at + _WARM_UP_SECONDS <= sampled_at]:
            del left[move]
        for move in list(came):
            is_listed = move.arrived_at <= sampled_at and move.replacement in listed
            if is_listed or move.arrived_at + _WARM_UP_SECONDS <= sampled_at:
                del came[move]


@dataclass(frozen=True, slots=True)
class _Report:
    at: float
    total: Use
    pods: dict[_Name, Use]


class KoordinatorMeter(Meter):
    """Reads NodeMetrics of `slo.koordinator.sh`."""

    def __init__(self, cluster: Cluster, moves: Moves) -> None:
        super().__init__(cluster, moves)
        self._reports: dict[str, _Report] = {}
        cluster.store[NodeMetric].listen(self._on_metric)

    def of_pod(self, pod: Pod) -> Use | None:
        report = self._reports.get(pod.spec.node_name)
        return report.pods.get(_name(pod)) if report else None

    def of_node(self, node: str, fresh_seconds: float, *, prod_only: bool) -> Use | None:
        report = self._reports.get(node)
        if report is None or self._clock.now - report.at >= fresh_seconds:
            return None
        gone = {_name(move.pod) for move in self._left.get(node, ())}
        came = self._came.get(node, {})
        if prod_only:
            staying = [
                use for name, use in report.pods.items() if name not in gone and self._is_prod(name)
            ]
            return _sum([*staying, *(use for move, use in came.items() if is_prod(move.pod))])
        if not gone and not came:
            return report.total
        return _sum([report.total, *came.values()], [report.pods.get(name, {}) for name in gone])

    def _is_prod(self, name: _Name) -> bool:
        pod = self._store[Pod].get(name[1], name[0])
        return pod is not None and is_prod(pod)

    def _on_metric(self, old: NodeMetric | None, new: NodeMetric | None) -> None:
        if old is not None:
            self._reports.pop(old.metadata.name, None)
        if new is None or new.status.update_time is None or new.status.node_metric is None:
            return
        pods: dict[_Name, Use] = {
            (each.namespace, each.name): each.pod_usage.resources
            for each in new.status.pods_metric
            if each.pod_usage.resources is not None
        }
        total = _sum([new.status.node_metric.system_usage.resources or {}, *pods.values()])
        report = _Report(seconds_of(new.status.update_time), total, pods)
        self._reports[new.metadata.name] = report
        self._drop_shown(new.metadata.name, report.at, pods)


class KubernetesMeter(Meter):
    """Reads `metrics.k8s.io`, keeping 0.9 of a node's old figure every five seconds."""

    def __init__(self, cluster: Cluster, moves: Moves) -> None:
        super().__init__(cluster, moves)
        # How far the smoothed figure lay from the newest sample, and when.
        self._lag: dict[str, tuple[Use, float]] = {}
        cluster.store[NodeMetrics].listen(self._on_sample)

    def of_pod(self, pod: Pod) -> Use | None:
        sample = self._store[PodMetrics].get(pod.metadata.name, pod.metadata.namespace)
        if sample is None or not sample.containers or self._is_stale(sample):
            return None
        return _sum(each.usage or {} for each in sample.containers)

    def of_node(self, node: str) -> Use | None:
        sample = self._store[NodeMetrics].get(node)
        if sample is None or not sample.usage or self._is_stale(sample):
            return None
        return self._smoothed(sample)

    def _is_stale(self, sample: NodeMetrics | PodMetrics) -> bool:
        return self._clock.now - _sampled_at(sample) >= _STALE_SECONDS

    def _smoothed(self, sample: NodeMetrics) -> Use:
        node = sample.metadata.name
        lag, since = self._lag.get(node, ({}, self._clock.now))
        kept = _KEPT_PER_SECOND ** (self._clock.now - since)
        faded = {name: amount * kept for name, amount in lag.items()}
        added = [sample.usage or {}, faded, *self._came.get(node, {}).values()]
        return _sum(added, self._left.get(node, {}).values())

    def _on_sample(self, old: NodeMetrics | None, new: NodeMetrics | None) -> None:
        # A move is not smoothed: its correction ends just as a sample takes it over.
        before = self._smoothed(old) if old and old.usage and not self._is_stale(old) else None
        if old is not None:
            self._lag.pop(old.metadata.name, None)
        if new is not None:
            self._drop_shown(new.metadata.name, _sampled_at(new))
            if before is not None:
                lag = _sum([before], [self._smoothed(new)])
                self._lag[new.metadata.name] = (lag, self._clock.now)


class Meters:
    """Makes each meter when a plugin first asks for it, as following metrics is costly."""

    def __init__(self, cluster: Cluster, moves: Moves) -> None:
        self._cluster = cluster
        self._moves = moves
        self.polled: list[type[ApiObject]] = []
        self._made: list[Meter] = []

    @cached_property
    def koordinator(self) -> KoordinatorMeter:
        self._made.append(meter := KoordinatorMeter(self._cluster, self._moves))
        return meter

    @cached_property
    def kubernetes(self) -> KubernetesMeter:
        self.polled += [NodeMetrics, PodMetrics]
        self._made.append(meter := KubernetesMeter(self._cluster, self._moves))
        return meter

    def tidy(self) -> None:
        for meter in self._made:
            meter.tidy()


def _sampled_at(sample: NodeMetrics | PodMetrics) -> float:
    return seconds_of(sample.timestamp) if sample.timestamp else sample.metadata.created_at


def _name(pod: Pod) -> _Name:
    return pod.metadata.namespace, pod.metadata.name


def _sum(added: Iterable[Use], taken: Iterable[Use] = ()) -> Use:
    total: dict[str, float] = {}
    for sign, uses in ((1, added), (-1, taken)):
        for use in uses:
            for name, amount in use.items():
                total[name] = total.get(name, 0) + sign * amount
    return total
