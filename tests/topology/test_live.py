"""A JobSet in a tree, against a real API server and the real Job controller."""

from moorage.queueing.workloads.topology import recorded_hosts
from tests.queueing.test_live import FLAGS, look, says
from tests.support import topology as t
from tests.support.cluster import wait_until


def test_a_jobset_lands_in_one_rack_in_rank_order_and_is_mended_there(cluster):
    def ranks():
        return t.by_rank(look(cluster, "Pod"), "train")

    def record():
        [workload] = cluster.list("Workload")
        [given] = workload["status"]["admission"]["podSetAssignments"]
        return recorded_hosts(given["topologyAssignment"])

    cluster.start_controllers()
    cluster.start_kubelets()
    nodes = t.racks(b_r=[1, 1, 1], b_s=[1, 1, 1, 1, 1])
    cluster.create(*nodes, *t.team())
    wait_until(lambda: not any(each["spec"].get("taints") for each in cluster.list("Node")))
    moorage = cluster.run_moorage(*FLAGS)
    cluster.create(t.job_set("train", 2, 2, t.asking("rack")))
    wait_until(lambda: ranks() == ["b-s-0", "b-s-1", "b-s-2", "b-s-3"])

    moorage.kill()
    cluster.delete("Node", "b-s-1")
    # The pod garbage collector would do this, but only after 40 seconds.
    [lost] = cluster.list("Pod", fieldSelector="spec.nodeName=b-s-1")
    cluster.delete("Pod", lost["metadata"]["name"])
    moorage = cluster.run_moorage(*FLAGS)

    wait_until(lambda: ranks() == ["b-s-0", "b-s-4", "b-s-2", "b-s-3"])
    wait_until(lambda: record() == [(f"b-s-{n}", 1) for n in (0, 2, 3, 4)])
    assert says(cluster, "train", "Evicted")[0] is None
    assert "ERROR" not in moorage.log
