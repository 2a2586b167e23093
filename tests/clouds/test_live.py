"""Karpenter's real CRDs, the shipped role and a real API server, with the sandbox's NodeClaims."""

import asyncio
import multiprocessing
import threading

import pytest

from moorage.cli.app import app
from moorage.kube import rbac
from tests.clouds.objects import (
    GUARD,
    KEEP,
    ORDERED,
    POOL,
    TYPE,
    gang,
    machine,
    node_pool,
    requirement,
    shape,
)
from tests.descheduling import helpers as d
from tests.live.helpers import ALONE, events, scheduled
from tests.live.mock import cut
from tests.live.proxy import Proxy
from tests.provisioning.test_live import run
from tests.support import builders as b
from tests.support import devices
from tests.support.cluster import wait_until
from tests.support.reservations import reservation

OURS = {"schedulerName": "moorage"}
IMPORTED_BY_RUN = ["moorage.cli", "moorage.live.replica", "moorage.provisioning.feature", "pytest"]


def claims(cluster):
    return cluster.list("NodeClaim", labelSelector=f"{POOL}=pool,{ORDERED}=true")


def notes(cluster, node):
    return cluster.get("Node", node)["metadata"].get("annotations", {})


def test_a_gang_falls_back_after_a_stock_out_and_nodes_are_guarded_drained_and_removed(
    cluster_with_either_crds, tmp_path
):
    cluster = cluster_with_either_crds
    varied = {"requirements": [requirement(TYPE, "In", "m4", "m5", minValues=2)]}
    shapes = [shape(stock=1), shape("m5", 5, draGpus={"gpu.nvidia.com": 1})]
    in_pool, with_web = ({"nodeSelector": {"for": each}, **OURS} for each in ("train", "web"))
    web = {"for": "web"}
    cluster.create(
        node_pool(shapes=shapes, boot="0.5s", labels={"for": "train"}, claims=varied),
        node_pool("broken", shapes="[{]"),
        node_pool("web", shapes=None),
        *gang(**in_pool),
        *machine("model", type_="m5", ours=False, labels={"for": "train"}, cpu=5),
        devices.resource_slice("model", 1),
        b.pod("filler", on="model", cpu=5),
        *machine("theirs", "web", ours=False, labels=web),
        *machine("underused", "web", labels=web),
        b.pod("resident", on="theirs", cpu=1),
        d.pod("web-0", "underused", terminationGracePeriodSeconds=0, **with_web),
        reservation("kept", app="later", cpu=1, nodeSelector={b.HOSTNAME: "theirs"}, **OURS),
    )
    cluster.start_kubelets()
    quick = {"scaleDownUnneededTime": "2s", "scaleDownDelayAfterAdd": "0"}
    run(cluster, tmp_path, scaleDownUtilizationThreshold=0.5, **quick)

    placed = wait_until(
        lambda: "train-1" in (now := cluster.placements()) and "train-0" in now and now
    )
    wait_until(lambda: len(claims(cluster)) == 2)
    assert [each["metadata"]["labels"][TYPE] for each in claims(cluster)] == ["m5", "m5"]
    assert {each["metadata"]["name"] for each in claims(cluster)} == {
        placed["train-0"],
        placed["train-1"],
    }
    slices = cluster.list("ResourceSlice", fieldSelector=f"spec.nodeName={placed['train-0']}")
    assert sorted(each["spec"]["driver"] for each in slices) == [devices.DRIVER, "gpu.nvidia.com"]
    wait_until(lambda: events(cluster, "broken")[0]["reason"] == "InvalidNodeGroup")
    wait_until(lambda: notes(cluster, "theirs") == {KEEP: "true", GUARD: KEEP})

    wait_until(lambda: cluster.get("Node", "underused") is None)
    cluster.create(d.pod("web-1", None, **with_web))
    wait_until(lambda: cluster.placements()["web-1"] == "theirs")
    for kind, name in ("Reservation", "kept"), ("Pod", "train-0"), ("Pod", "train-1"):
        cluster.delete(kind, name)
    wait_until(lambda: notes(cluster, "theirs") == {} and not claims(cluster))
    wait_until(
        lambda: [each["metadata"]["name"] for each in cluster.list("Node")] == ["model", "theirs"]
    )


@pytest.mark.parametrize("cluster", ["upstream-crds"], indirect=True)
def test_a_crash_after_each_write_buys_nothing_twice(cluster):
    """Each process lives until one write of a new sort has landed, and never hears the answer."""
    cluster.create(node_pool(boot="0s"), *gang(**OURS))
    cluster.start_kubelets()
    seen, bought, has_landed, turn = set(), [], threading.Event(), asyncio.Lock()

    async def until_one_new_write(request):
        if request.path.endswith("reviews"):
            # Most requests of a start ask for its rights, which do not change here.
            return await proxy.forward_once(request)
        if request.method == "GET" or request.path.endswith("/events"):
            return await proxy.forward(request)
        async with turn:
            is_purchase = request.path.endswith("/nodeclaims")
            if has_landed.is_set():
                return await cut(request)
            if request.path in seen and not is_purchase:
                return await proxy.forward(request)
            seen.add(request.path)
            body, type_ = await request.json(), request.headers["Content-Type"]
            bought.extend([body["metadata"]["name"]] if is_purchase else [])
            try:
                await asyncio.to_thread(cluster.request, request.method, request.path, body, type_)
            finally:
                has_landed.set()
            return await cut(request)

    with Proxy(cluster.plane, "moorage").running() as proxy:
        proxy.meddle = until_one_new_write
        # Each process is forked from one that has done the imports, which take most of a start.
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(IMPORTED_BY_RUN)
        command = ["run", *ALONE, "--enable=provisioning", f"--kubeconfig={proxy.kubeconfig}"]
        reasons = set()
        while len(cluster.placements()) < 2:
            has_landed.clear()
            process = forks.Process(target=app, args=[command])
            process.start()
            try:
                assert has_landed.wait(60)
            finally:
                process.kill()
                process.join()
            reasons |= {scheduled(cluster, f"train-{n}").get("reason") for n in range(2)}

    assert sorted(bought) == sorted(cluster.placements().values())
    assert len(claims(cluster)) == 2 and "Unschedulable" not in reasons


def test_a_role_without_the_rights_for_karpenter_and_draining_still_starts():
    needed = {each for rule in rbac.needed_rules(["provisioning"]) for each in rule["resources"]}
    granted = {each for rule in rbac.rules(["provisioning"]) for each in rule["resources"]}

    assert {"nodeclaims", "nodepools", "pods/eviction"} <= granted - needed
