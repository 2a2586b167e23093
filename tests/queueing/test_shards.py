"""Queueing under `--node-selector`, with one moorage for each pool."""

from dataclasses import replace

from moorage.kube.selectors import parse_selector
from moorage.kube.writes import Create, Event
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.queueing.test_live import look, says
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import wait_until


def pool(name):
    return [
        b.node(name, cpu=8, labels={"pool": name}),
        k.flavor(name, nodeLabels={"pool": name}),
        *k.queue(name, groups=[k.group(**{name: 2})]),
    ]


STRADDLING = [
    *k.queue("left", groups=[k.group(x=2)], cohort="wide"),
    *k.queue("right", groups=[k.group(y=2)], cohort="wide"),
]


def writes_of_shard_x(*objects):
    documents = read_objects([*pool("x"), *pool("y"), *objects], "test")
    simulation = Simulation(documents, Options(until_seconds=60))
    selector, features = parse_selector("pool=x"), frozenset({"queueing"})
    simulation.settings = replace(simulation.settings, node_selector=selector, features=features)
    simulation.start_engine()
    writes, carry_out = [], simulation.connection.carry_out
    simulation.connection.carry_out = lambda write: writes.append(write) or carry_out(write)
    simulation.run()
    return writes


def touched(writes):
    """The names of all that was written to, a Workload's and a pod's by their first letter."""
    kept = (each for each in writes if not isinstance(each, Event | Create))
    return {each.target.name.removeprefix("job-").partition("-")[0] for each in kept}


def test_a_shard_writes_only_to_what_is_in_its_own_cohorts():
    theirs = k.job("theirs", queue="y", suspend=False, on="y"), k.workload("bare", queue="y")
    lost = k.job("lost", queue="nowhere"), k.job("astride", queue="left")

    writes = writes_of_shard_x(*STRADDLING, k.job("ours", queue="x"), *theirs, *lost)

    assert touched(writes) == {"x", "ours"}
    assert sum(isinstance(each, Create) for each in writes) == 1
    (named,) = (each for each in writes if getattr(each, "reason", "") == "StraddlesPools")
    assert "cohort wide straddles" in named.message and "flavor y" in named.message


def test_a_flavor_that_names_no_pool_belongs_to_no_shard():
    writes = writes_of_shard_x(k.flavor(), *k.queue(cpu=4), k.job("a"))

    assert touched(writes) == {"x"}
    assert any("ClusterQueue team straddles" in getattr(each, "message", "") for each in writes)


def test_two_shards_share_a_cluster(cluster):
    cluster.create(*pool("x"), *pool("y"), *STRADDLING)
    for name in "xy":
        flags = f"--node-selector=pool={name}", f"--scheduler-name={name}", "--listen=127.0.0.1:0"
        shard = cluster.run_moorage("--enable=queueing", *flags)
        cluster.create(k.pod(name, 2, queue=name, schedulerName=name))
    wait_until(lambda: cluster.placements() == {"x": "x", "y": "y"})

    cluster.create(
        k.pod("stray", queue="y", gated=False, schedulerName="x"),
        k.job("mover", 2, queue="x", schedulerName="y"),
    )

    wait_until(lambda: "node pool" in str(cluster.get("Pod", "stray")["status"]))
    wait_until(lambda: says(cluster, "mover", "QuotaReserved")[0] == "False")
    for name in "stray", "y":
        cluster.delete("Pod", name)
    cluster.patch("Job", "mover", {"metadata": {"labels": {f"{k.K}queue-name": "y"}}})

    wait_until(lambda: not cluster.get("Job", "mover")["spec"]["suspend"])
    template = cluster.get("Job", "mover")["spec"]["template"]
    assert template["spec"]["nodeSelector"] == {"pool": "y"}
    assert not look(cluster, "ClusterQueue").cond("ClusterQueue", "left", "Active")
    assert "cohort wide straddles" in shard.log and "ERROR" not in shard.log
    assert "current Kueue by default requeues it after 30 minutes" in shard.log
