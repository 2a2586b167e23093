"""Crashes and lost answers: nothing is bought twice, and no node with work is deleted."""

import pytest

from moorage.kube.karpenter import NodeClaim
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS, Create, Delete, Outcome, Patch, Result
from tests.clouds.objects import claims_of, gang, machine, node_pool, shape
from tests.clouds.test_draining import cluster, web
from tests.provisioning import objects as p
from tests.provisioning.test_faults import at_every_crash_point
from tests.provisioning.world import World
from tests.support import builders as b

IN_DOUBT, FORBIDDEN = Outcome(Result.IN_DOUBT), Outcome(Result.REFUSED, "forbidden", 403)


def is_of_claim(write, type_):
    kind = write.kind if isinstance(write, Create) else write.target.kind
    return isinstance(write, type_) and kind is NodeClaim.KIND


@pytest.mark.slow
@pytest.mark.parametrize(
    "work", [gang(size=3), (p.pod_template(cpu=3), p.request(worker=3))], ids=["gang", "request"]
)
def test_a_crash_after_any_write_buys_each_node_once(work):
    # A fourth launch would find no stock, and leave an Event.
    for _, state in at_every_crash_point((node_pool(shapes=[shape(stock=3)]), *work), "5m"):
        assert len(claims_of(state)) == len(state.node_names()) == 3
        assert state.events("InsufficientCapacityError") == []
        assert state.bound("app=train") == 3 or state.says("Provisioned")[0] == "True"


@pytest.mark.slow
def test_a_crash_after_any_write_of_a_drain_evicts_each_pod_at_most_once():
    for _, state in at_every_crash_point(cluster(*web("a", 2, cpu="500m")), "45m"):
        assert (state.node_names(), state.nodes("app=web")) == (["full"], ["full", "full"])
        assert len(state.events("Descheduled")) <= 2


@pytest.mark.parametrize("lands", [True, False])
def test_a_creation_in_doubt_is_repeated_under_its_name(lands):
    world, names = World(node_pool(), *gang()), []

    def meddle(write, carry_out):
        if not is_of_claim(write, Create):
            return carry_out(write)
        names.append(write.body["metadata"]["name"])
        outcome = carry_out(write) if lands or len(names) > 2 else None
        return outcome if len(names) > 2 else IN_DOUBT

    world.intercept(meddle)
    state = world.at("3m")

    assert sorted(set(names)) == claims_of(state) == state.nodes("app=train")


def test_a_creation_in_doubt_counts_against_the_limit_after_its_second_try_has_failed():
    shapes, times = [shape(stock=0), shape("m6", cpu=6)], []
    world = World(node_pool(shapes=shapes, limits={"nodes": 1}), b.pod("p", cpu=3))

    def meddle(write, carry_out):
        if not is_of_claim(write, Create):
            return carry_out(write)
        times.append(world.server.clock.now)
        return IN_DOUBT if len(times) == 1 else carry_out(write)

    world.intercept(meddle)
    state = world.at("5m")

    first, _, replacement = times
    assert replacement - first >= SERVER_TIMEOUT_SECONDS
    assert [state.node("p")] == claims_of(state)


def test_one_refused_claim_takes_the_others_back():
    world, answers = World(node_pool(), *gang(size=3)), [None, FORBIDDEN, None]

    def meddle(write, carry_out):
        return (is_of_claim(write, Create) and answers.pop()) or carry_out(write)

    world.intercept(meddle)
    state = world.at("1m")

    assert claims_of(state) == []
    assert "cannot create a NodeClaim: forbidden" in state.events("ScaleUpFailed")[0]["message"]


def test_a_cancellation_spares_a_claim_whose_node_has_just_registered():
    world = World(node_pool(), p.pod_template(cpu=3), p.timed(p.request(worker=1), deleted="1m"))

    def meddle(write, carry_out):
        if is_of_claim(write, Delete):
            name = write.target.name
            world.server.create(b.node(name))
            world.patch(NodeClaim, name, {"status": {"nodeName": name}})
            world.server.create(b.pod("quick", on=name))
        return carry_out(write)

    world.intercept(meddle)
    state = world.at("30m")

    assert claims_of(state) == [state.node("quick")]


@pytest.mark.parametrize("answer", [IN_DOUBT, Outcome(Result.REFUSED, "busy", 429)])
@pytest.mark.parametrize(
    "group",
    [(node_pool(), *machine("a")), (p.group(replicas=1), p.member("a"))],
    ids=["karpenter", "cluster-api"],
)
def test_a_removal_that_is_tried_again_spares_a_node_that_has_got_a_pod(group, answer):
    world, answers = World(*group), [answer]

    def meddle(write, carry_out):
        is_scale = isinstance(write, Patch) and write.subresource == "scale"
        if answers and (is_scale or is_of_claim(write, Delete)):
            world.server.create(b.pod("pinned", on="a"))
            return answers.pop()
        return carry_out(write)

    world.intercept(meddle)
    state = world.at("15m")

    assert (answers, state.node_names(), state.node("pinned")) == ([], ["a"], "a")
    assert not state.get("Node", "a", "spec", "taints")
