"""LowNodeLoad's arguments."""

import math
from typing import NamedTuple

from msgspec import field

from moorage.descheduling.framework.args import (
    Labels,
    NameFilter,
    Natural,
    Percentages,
    PodScope,
    Positive,
    check_not_above,
    check_percentages,
    seconds_in,
    selector_of,
)
from moorage.descheduling.plugins.anomalies import Patience
from moorage.kube.errors import in_field
from moorage.kube.meta import Strict
from moorage.kube.selectors import Selector


class Round(NamedTuple):
    """One set of thresholds for one pool of nodes."""

    nodes: Selector
    low: Percentages
    high: Percentages
    around_mean: bool
    is_prod: bool
    weights: dict[str, int]
    patience: Patience


class _Anomaly(Strict, frozen=True):
    timeout: str = ""
    consecutive_abnormalities: Natural = 0
    consecutive_normalities: Natural = 0


class _Pool(Strict, frozen=True):
    name: str = ""
    node_selector: Labels | None = None
    use_deviation_thresholds: bool = False
    low_thresholds: Percentages | None = None
    high_thresholds: Percentages | None = None
    prod_low_thresholds: Percentages | None = None
    prod_high_thresholds: Percentages | None = None
    resource_weights: dict[str, Natural] | None = None
    anomaly_condition: _Anomaly = _Anomaly()


class _PodSelector(Strict, frozen=True):
    name: str = ""
    selector: Labels | None = None


class LoadArgs(_Pool, frozen=True):
    """LowNodeLoad's arguments, with Koordinator's names and defaults."""

    paused: bool = False
    dry_run: bool = False
    node_fit: bool = True
    number_of_nodes: Natural = 0
    node_metric_expiration_seconds: Positive = 180
    detector_cache_timeout: str = ""
    evictable_namespaces: NameFilter = NameFilter()
    pod_selectors: tuple[_PodSelector, ...] = ()
    node_pools: list[_Pool] = field(default_factory=list)

    def scope(self) -> PodScope:
        selectors = [
            selector_of(each.selector, f"podSelectors[{index}].selector")
            for index, each in enumerate(self.pod_selectors)
            if each.selector is not None
        ]
        return PodScope(self.evictable_namespaces.checked("evictableNamespaces"), *selectors)

    def pools(self) -> list[list[Round]]:
        seconds_in(self.detector_cache_timeout, "detectorCacheTimeout")
        pools = [self._rounds(self)]
        for index, pool in enumerate(self.node_pools):
            with in_field(f"nodePools[{index}]"):
                pools.append(self._rounds(pool))
        return pools

    def _rounds(self, pool: _Pool) -> list[Round]:
        low = _inherited(pool.low_thresholds, self.low_thresholds)
        high = _inherited(pool.high_thresholds, self.high_thresholds)
        prod_low = _inherited(pool.prod_low_thresholds, self.prod_low_thresholds)
        prod_high = _inherited(pool.prod_high_thresholds, self.prod_high_thresholds)
        check_percentages(low, "lowThresholds", math.inf)
        check_percentages(high, "highThresholds", math.inf)
        check_percentages(prod_low, "prodLowThresholds", math.inf)
        check_percentages(prod_high, "prodHighThresholds", math.inf)
        check_not_above(low, "lowThresholds", high, "highThresholds")
        check_not_above(prod_low, "prodLowThresholds", prod_high, "prodHighThresholds")
        check_not_above(prod_high, "prodHighThresholds", high, "highThresholds")
        nodes = selector_of(pool.node_selector, "nodeSelector")
        given = pool.resource_weights or self.resource_weights or {}
        weights = {name: weight for name, weight in given.items() if weight}
        return [
            Round(
                nodes,
                lows,
                _paired(lows, highs),
                pool.use_deviation_thresholds,
                is_prod,
                weights,
                self._patience(pool),
            )
            for lows, highs, is_prod in (
                (low, high, False),
                (prod_low, prod_high, True),
            )
            if lows
        ]

    def _patience(self, pool: _Pool) -> Patience:
        own, shared = pool.anomaly_condition, self.anomaly_condition
        return Patience(
            own.consecutive_abnormalities or shared.consecutive_abnormalities or 5,
            own.consecutive_normalities or shared.consecutive_normalities or 3,
            seconds_in(own.timeout or shared.timeout, "anomalyCondition.timeout") or 60,
        )


def _inherited(own: Percentages | None, shared: Percentages | None) -> Percentages:
    return (shared or {}) if own is None else own


def _paired(low: Percentages, high: Percentages) -> Percentages:
    """No use is too high of a resource that has only a low threshold."""
    return {name: high.get(name, math.inf) for name in low}
