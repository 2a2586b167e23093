"""Node groups whose nodes bring ResourceSlices."""

import pytest

from moorage.kube.device_slices import ResourceSlice
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.acceptance import START, play

BASICS = [d.device_class(extendedResourceName="nvidia.com/gpu"), d.claim_template("one")]
ONE = d.from_template("one")


def from_zero(**more):
    return p.group(dra_driver=d.DRIVER, gpu_count=2, cpu=16, boot="1m", **more)


def at(until, *objects):
    state = play([*BASICS, *objects], until)
    assert not state.findings
    return state


def replicas(state):
    return state.get("MachineDeployment", "pool", "spec", "replicas")


@pytest.mark.parametrize("asks", [ONE, {"gpus": 1}], ids=["claim", "extended"])
def test_a_group_leaves_zero_for_as_many_nodes_as_the_devices_need(asks):
    state = at("3m", from_zero(), b.deployment("web", replicas=5, cpu=1, **asks))

    assert replicas(state) == 3 and state.bound("app=web") == 5
    assert len(set(d.in_use(state.items("ResourceClaim")))) == 5


def test_a_new_node_has_a_members_devices_and_a_selector_earns_only_nodes_that_suit_it():
    def asking(model):
        where = f"device.attributes[device.driver].model == '{model}'"
        return [d.claim_template(model, d.request(where=where)), g.group(model, 2)] + [
            b.pod(f"{model}-{n}", **g.joining(model), **d.from_template(model)) for n in range(2)
        ]

    cards = d.resource_slice("old", [d.device("gpu-0", {"model": "big"})])
    state = at("5m", p.group(replicas=1), p.member("old"), cards, *asking("big"), *asking("odd"))

    assert replicas(state) == 2 and state.bound("app=big") == 2 and not state.bound("app=odd")


def test_an_atomic_request_gets_nodes_with_devices():
    state = at("3m", from_zero(), p.pod_template(cpu=1, **ONE), p.request(worker=3))

    assert replicas(state) == 2 and state.cond(p.REQUEST, "batch", "Provisioned") == "True"


def test_a_ready_node_is_still_booting_until_its_slices_are_there():
    objects = [*BASICS, from_zero(), b.pod("p", cpu=1, **ONE)]
    simulation = Simulation(read_objects(objects, "case"), options_from(START, "10m", "spread"))
    server, withheld = simulation.server, []
    create = server.create

    def create_late(body, rank=0):
        if body["kind"] != ResourceSlice.KIND.name:
            return create(body, rank)
        withheld.append(body)
        return server.clock.after(240, lambda: create(body, rank))

    server.create = create_late
    simulation.run()

    (pod,) = (each.body for each in server if each.kind.name == "Pod")
    assert len(withheld) == 1 and pod["status"]["startTime"] == "2030-01-01T00:05:00Z"
    assert not [event for event, *_ in server.events if event.reason == "ScaleUpFailed"]


def test_a_listed_member_without_its_slices_is_awaited_and_not_ordered_again():
    late = k.at("3m", d.resource_slice("old", 2))
    state = at("4m", from_zero(replicas=1), p.member("old", cpu=16), late, b.pod("p", cpu=1, **ONE))

    assert replicas(state) == 1 and state.node("p") == "old"


def test_a_node_that_is_given_back_takes_its_slices_along():
    state = at("1h", from_zero(), b.pod("p", cpu=1, runs_for="1m", **ONE))

    assert state.get("Pod", "p", "status", "phase") == "Succeeded"
    assert replicas(state) == 0 and not state.items("ResourceSlice")
