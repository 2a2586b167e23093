"""Templates get the tolerations that the API server's ExtendedResourceToleration gives pods."""

import pytest

from moorage.kube import crds
from moorage.kube.errors import InputError
from moorage.sandbox.plane import ControlPlane
from tests.provisioning import objects as p
from tests.queueing.test_live import FLAGS, look, says
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import Cluster, wait_until
from tests.support.reservations import reservation

GPU = "nvidia.com/gpu"
ADDED = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
DEFAULT = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 300,
}
NODE = b.node("n", cpu=16, gpus=8, taints=[b.taint(GPU, "present")])
QUEUE = k.queue(groups=[k.group(GPU, std=8)])
JOB = k.job("train", None, gpus=1)
NAMED = f"its template does not tolerate {GPU}=present:NoSchedule"


def setting(value):
    kind = {"apiVersion": "moorage.dev/v1alpha1", "kind": "ApiServerConfiguration"}
    return kind | {"extendedResourceToleration": value}


def running(*tolerations, name="seen", **rest):
    return b.pod(name, gpus=1, on="n", tolerations=list(tolerations), **rest)


def world_with(*objects):
    request = [p.pod_template(gpus=1), p.request("r", p.CHECK, worker=1)]
    return World(QUEUE, JOB, request, reservation("booked", gpus=1), *objects, nodes=[NODE])


def placed(world):
    return [
        world.nodes("app=train") == ["n"],
        world.cond("ProvisioningRequest", "r", "Provisioned") == "True",
        world.get("Reservation", "booked", "status", "phase") == "Available",
    ]


@pytest.mark.parametrize(
    "objects",
    [
        [setting(True)],
        [running(DEFAULT, ADDED)],
        [running(DEFAULT, ADDED, arrives_after="30s")],
        [running(DEFAULT, name="old"), running(DEFAULT, ADDED, arrives_after="30s")],
    ],
    ids=["setting", "pod", "later pod", "newest pod"],
)
def test_templates_tolerate_the_taint_of_what_they_ask_for(objects):
    assert placed(world_with(*objects)) == [True] * 3


@pytest.mark.parametrize(
    "objects",
    [
        [],
        [running(ADDED, DEFAULT)],
        [running(DEFAULT, ADDED, runtimeClassName="gpu")],
        [running(DEFAULT, ADDED), setting(False)],
    ],
    ids=["no pod", "its own toleration", "a RuntimeClass's", "set off"],
)
def test_without_the_plugin_the_refusal_names_the_taint(objects):
    world = world_with(*objects)
    assert placed(world) == [False] * 3
    assert NAMED in world.why("train")
    assert NAMED in world.message("ProvisioningRequest", "r", "Provisioned")
    assert NAMED in world.message("Reservation", "booked", "Scheduled")


def test_only_those_who_ask_for_the_resource_are_let_on():
    pods = [b.pod("plain", cpu=1), b.pod("asking", gpus=1)]
    world = World(setting(True), pods, k.queue(cpu=1), k.job("cpu"), nodes=[NODE])
    assert world.get("Pod", "asking", "spec", "tolerations") == [ADDED]
    assert not world.get("Pod", "plain", "spec", "nodeName")
    assert world.admitted() == []


def test_a_bad_setting_is_refused_by_name():
    with pytest.raises(InputError, match="extendedResourceToleration"):
        World(setting("sometimes"))


@pytest.mark.live
def test_a_real_api_server_shows_its_plugin_in_a_pod():
    with ControlPlane(admission_plugins=["ExtendedResourceToleration"]) as plane:
        plane.install_crds(crds.definitions(with_foreign=True))
        cluster = Cluster(plane)
        cluster.create(NODE, k.flavor(), *QUEUE, JOB)
        cluster.run_moorage(*FLAGS)
        wait_until(lambda: says(cluster, "train", "QuotaReserved")[0] == "False")
        cluster.create(b.pod("seen", gpus=1))
        wait_until(lambda: says(cluster, "train", "Admitted")[0] == "True")
        cluster.start_controllers()
        wait_until(lambda: look(cluster, "Pod").nodes("app=train") == ["n"])
