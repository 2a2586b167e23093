"""A planned node is what will come, and a group whose node was not is not tried again."""

import pytest

from moorage.kube.cluster_api import MachineDeployment
from moorage.simulation.cloud.machine_types import MachineType
from tests.provisioning.objects import daemon_set, group, pod_template, request
from tests.provisioning.world import World, at
from tests.support.builders import HOSTNAME, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def about_the_agent(kind):
    term = {"labelSelector": {"matchLabels": {"daemon": "agent"}}, "topologyKey": HOSTNAME}
    return {kind: {REQUIRED: [term]}}


@pytest.mark.parametrize(("kind", "sizes"), [("podAffinity", (2, 0)), ("podAntiAffinity", (0, 2))])
def test_affinity_to_a_daemon_chooses_the_group(kind, sizes):
    groups = group(labels="agent=yes"), group("bare")
    agent = daemon_set(cpu="100m", nodeSelector={"agent": "yes"})
    pods = (pod(name, cpu=3, affinity=about_the_agent(kind)) for name in "xy")

    state = at("4m", *groups, agent, *pods)

    assert (state.replicas(), state.replicas("bare")) == sizes
    assert state.node("x") and state.node("y")


def test_a_request_may_need_a_daemon_beside_it():
    template = pod_template(cpu=3, affinity=about_the_agent("podAffinity"))

    state = at("4m", group(), daemon_set(cpu="100m"), template, request(worker=2))

    assert (state.replicas(), state.says("Provisioned")[0]) == (2, "True")


@pytest.fixture
def no_ssd_in_pool(monkeypatch):
    make = MachineType.node

    def unlabelled(type_, machine, now):
        body = make(type_, machine, now)
        if machine.name.startswith("pool-"):
            del body["metadata"]["labels"]["disk"]
        return body

    monkeypatch.setattr(MachineType, "node", unlabelled)


@pytest.mark.usefixtures("no_ssd_in_pool")
@pytest.mark.parametrize(
    "work",
    [
        [pod("x", cpu=3, nodeSelector={"disk": "ssd"})],
        [pod_template(cpu=3, nodeSelector={"disk": "ssd"}), request(worker=1)],
    ],
)
def test_a_group_that_disappointed_is_tried_again_only_once_its_template_changes(work):
    world = World(group(labels="disk=ssd"), *work)

    world.at("3h")
    assert world.sizes == [1, 0]

    world.patch(MachineDeployment, "pool", {"spec": {"template": {"spec": {"version": "v2"}}}})
    world.at("4h")
    assert world.sizes == [1, 0, 1, 0]


@pytest.mark.usefixtures("no_ssd_in_pool")
def test_the_group_still_serves_others_and_another_group_the_disappointed():
    groups = group(labels="disk=ssd"), group("large", cpu=64, labels="disk=ssd", most=1)
    picky = pod("x", cpu=3, nodeSelector={"disk": "ssd"})
    later = pod("y", cpu=3, arrives_after="1h")
    filler = pod("z", cpu=60, arrives_after="50m")

    state = at("70m", *groups, picky, filler, later)

    assert (state.node("x")[:5], state.node("y")[:5]) == ("large", "pool-")


def test_a_pod_that_does_not_start_on_its_node_buys_no_other(monkeypatch):
    """The node suits the pod, but the DaemonSet that it needs never runs there."""
    monkeypatch.setattr("moorage.simulation.actors.DaemonSets", lambda *_: None)
    needy = pod("x", cpu=3, affinity=about_the_agent("podAffinity"))
    world = World(group(), daemon_set(cpu="100m"), needy)

    state = world.at("3h")

    assert world.sizes == [1, 0]
    assert "did not suit it" in state.events("NotTriggerScaleUp")[-1]["message"]
