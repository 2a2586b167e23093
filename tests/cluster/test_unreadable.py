"""Who is told that an object does not parse, and how often."""

import pytest

from moorage.cluster import Cluster
from moorage.cluster.faults import raise_fault
from moorage.kube.decode import from_dict
from moorage.kube.kueue import ClusterQueue, ResourceFlavor
from moorage.kube.meta import FAULT
from moorage.kube.workload import Workload
from moorage.kube.writes import Event


@pytest.mark.parametrize("type_", [Workload, ClusterQueue, ResourceFlavor])
def test_a_fault_is_told_once_and_again_if_it_returns_after_a_correction(type_):
    cluster, told = Cluster(0.0, raise_fault), []
    for version, fault in enumerate(["odd", "odd", "worse", "", "worse", "worse"], 1):
        meta = {"name": "it", "uid": "it", "resourceVersion": str(version)}
        cluster.store.observe(from_dict(type_, {"metadata": meta, FAULT: fault}))
        events = (each for each in cluster.outbox.drain() if isinstance(each, Event))
        told += [
            (version, each.message.removeprefix("moorage cannot read it: ")) for each in events
        ]

    assert told == [(1, "odd"), (3, "worse"), (5, "worse")]
