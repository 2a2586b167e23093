"""Finds the nodes of the places that a Workload's `topologyAssignment` records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from moorage.kube.limits import MOST_PODS
from moorage.kube.node import HOSTNAME
from moorage.kube.selectors import Selector
from moorage.kube.workload import Workload
from moorage.ledger.nodes import Nodes, Row
from moorage.ledger.occupants import PlacedPod
from moorage.placement.placer import Placer
from moorage.placement.units import PodSet
from moorage.queueing.admission.planning.room import FOR_PLACES
from moorage.queueing.workloads.topology import recorded_domains, recorded_hosts


def idle_rows(
    placer: Placer,
    workload: Workload,
    pod_sets: Sequence[PodSet],
    bound: list[tuple[PodSet, PlacedPod]],
) -> Iterator[tuple[PodSet, Row]]:
    """Yield the recorded nodes of the places that have no pod."""
    nodes, admission = placer.ledger.nodes, workload.status.admission
    assert admission is not None
    recorded = {each.name: each.topology_assignment for each in admission.pod_set_assignments}
    taken = Counter((pod_set.key, placed.row) for pod_set, placed in bound)
    left = Counter({each.key: each.size for each in pod_sets})
    left.subtract(pod_set.key for pod_set, _ in bound)
    for pod_set in pod_sets:
        for hostname, count in recorded_hosts(recorded[pod_set.name]):
            if row := _row_named(nodes, hostname):
                idle = max(0, min(count - taken[pod_set.key, row], left[pod_set.key], MOST_PODS))
                left[pod_set.key] -= idle
                yield from repeat((pod_set, row), idle)
        for labels, count in recorded_domains(recorded[pod_set.name]):
            among = nodes.matching(Selector.of(labels))
            there = sum(each.key == pod_set.key and among[p.row.index] for each, p in bound)
            for _ in range(min(count - int(there), left[pod_set.key], MOST_PODS)):
                scope = FOR_PLACES._replace(among=among)
                if (spot := placer.find(pod_set.who, scope)) is None:
                    break
                left[pod_set.key] -= 1
                yield pod_set, spot.row


def _row_named(nodes: Nodes, hostname: str) -> Row | None:
    found = np.flatnonzero(nodes.label(HOSTNAME).among((hostname,)))
    return nodes[int(found[0])] if len(found) else nodes.get(hostname)
