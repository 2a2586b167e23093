"""How quickly a large job with slices is placed in a tree, or refused.

    python -m benchmarks.topology [--nodes 5000]

Times are CPU seconds of the engine alone, from the Workload's arrival to the write of its status.
"""

import argparse
import gc

from benchmarks import loads
from benchmarks.figures import figure, heading
from benchmarks.gangs import pod, timed, typed
from moorage.engine import Engine, Settings
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME
from moorage.kube.workload import Workload
from moorage.kube.writes import Patch

HOSTS_PER_RACK = 25
BLOCKS = 4
SLICE = 10


def kueue(kind: str, spec: Json, **metadata: str) -> Json:
    meta = {"name": "main", **metadata}
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": meta, "spec": spec}


def started(node_count: int) -> Engine:
    nodes = loads.nodes(node_count)
    for index, node in enumerate(nodes):
        rack = index // HOSTS_PER_RACK
        node["metadata"]["labels"] |= {"block": f"b{rack % BLOCKS}", "rack": f"r{rack}"}
    quotas = [{"name": "cpu", "nominalQuota": "1M"}, {"name": "memory", "nominalQuota": "1Pi"}]
    flavors = [{"name": "main", "resources": quotas}]
    groups = [{"coveredResources": ["cpu", "memory"], "flavors": flavors}]
    queues = [
        kueue("Topology", {"levels": [{"nodeLabel": e} for e in ("block", "rack", HOSTNAME)]}),
        kueue("ResourceFlavor", {"topologyName": "main"}),
        kueue("ClusterQueue", {"namespaceSelector": {}, "resourceGroups": groups}),
        kueue("LocalQueue", {"clusterQueue": "main"}, namespace="default"),
    ]
    engine = Engine(Settings(features=frozenset({"queueing"})), 0.0)
    timed(engine, typed([*nodes, *queues]))
    gc.collect()
    gc.freeze()
    return engine


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.topology", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    count = nodes // 5 // SLICE * SLICE
    heading(f"{count:,} pods, one to a node, in slices of {SLICE}, on {nodes:,} nodes")
    for outcome, level in (("placed", "block"), ("refused", "rack")):
        request = {
            "required": level,
            "podSetSliceRequiredTopology": "rack",
            "podSetSliceSize": SLICE,
        }
        template = {"spec": pod("worker", "20")["spec"]}
        sets = [{"name": "main", "count": count, "template": template, "topologyRequest": request}]
        workload = kueue("Workload", {"queueName": "main", "podSets": sets}, namespace="default")
        seconds, writes = timed(started(nodes), typed([workload]))
        patches = (e for e in writes if isinstance(e, Patch) and e.target.kind is Workload.KIND)
        is_admitted = any("admission" in each.body.get("status", {}) for each in patches)
        assert is_admitted == (outcome == "placed")
        figure(f"{outcome}, in one {level}", seconds, "s", at_most=0.3)


if __name__ == "__main__":
    main()
