"""NodePools and drains where GPUs are offered only in ResourceSlices."""

import pytest

from tests.clouds.objects import claims_of, machine, node_pool, shape
from tests.clouds.test_draining import cluster, moved
from tests.provisioning.world import at
from tests.support import builders as b
from tests.support import devices as d
from tests.support import kueue as k

BASICS = d.device_class(extendedResourceName="nvidia.com/gpu"), d.claim_template("one")
ONE = d.from_template("one")


def test_a_shape_with_gpus_of_a_driver_leaves_zero():
    pool = node_pool(shapes=[shape(draGpus={d.DRIVER: 2})])

    state = at("3m", *BASICS, pool, b.deployment("web", replicas=3, cpu=1, **ONE))

    assert (len(claims_of(state)), state.bound("app=web")) == (2, 3)


def test_slices_that_another_buyers_node_publishes_late_are_expected_of_ours():
    theirs = *machine("theirs", ours=False), k.at("1m", d.resource_slice("theirs", 1))

    state = at("4m", *BASICS, node_pool(), *theirs, b.deployment("web", replicas=2, cpu=1, **ONE))

    assert state.nodes("app=web") == claims_of(state) and state.bound("app=web") == 2


def test_a_new_node_without_its_slices_is_awaited_and_not_bought_again():
    old = *machine("old"), d.resource_slice("old", 1), b.pod("first", cpu=1, **ONE)
    new = [k.at("1m", each) for each in (*machine("new"), b.pod("second", cpu=1, **ONE))]

    state = at("3m", *BASICS, node_pool(), *old, *new, k.at("2m", d.resource_slice("new", 1)))

    assert (claims_of(state), state.node("second")) == (["new", "old"], "new")
    assert state.events("NotTriggerScaleUp") == []


@pytest.mark.parametrize("asks", [ONE, {"gpus": 1}], ids=["claim", "extended"])
@pytest.mark.parametrize(("gpus", "cpu", "moves"), [(2, "100m", 0), (4, 3, 1)])
def test_a_node_is_measured_by_the_gpus_of_its_slices(asks, gpus, cpu, moves):
    slices = d.resource_slice("a", gpus), k.at("1m", d.resource_slice("full", 1))

    state = at("11m", *BASICS, *cluster(*slices, b.deployment("web", cpu=cpu, **asks)))

    assert len(moved(state)) == moves
