"""A Workload that was admitted on quota alone gets all its nodes or none."""

from tests.clouds.objects import TYPE, claims_of, labels_of, node_pool, shape
from tests.provisioning.world import World, at
from tests.support import builders as b
from tests.support import kueue as k

ELASTIC = k.flavor(annotations={"moorage.dev/elastic": "true"}), *k.queue(cpu=99)
JOB = k.job("j", 3, parallelism=2)


def test_a_limit_stops_all_of_the_order():
    state = at("3m", node_pool(limits={"nodes": 1}), *ELASTIC, JOB)

    reasons = [each["status"]["conditions"][0]["reason"] for each in state.items("Pod")]
    assert (claims_of(state), reasons) == ([], ["WaitingForCapacity"] * 2)


def test_a_stock_out_takes_the_other_claim_back():
    assert claims_of(at("1m", node_pool(shapes=[shape(stock=1)]), *ELASTIC, JOB)) == []

    state = at("3m", node_pool(shapes=[shape(stock=1), shape("m5", 5)]), *ELASTIC, JOB)
    assert (labels_of(state, TYPE), state.bound("app=j")) == (["m5", "m5"], 2)


def test_only_the_pods_that_lack_room_are_bought_for():
    state = at("3m", node_pool(limits={"nodes": 1}), b.node("own"), *ELASTIC, JOB)

    assert state.nodes("app=j") == ["own", *claims_of(state)] and state.bound("app=j") == 2


def test_room_that_appears_and_a_restart_buy_nothing_twice():
    room = k.at("30s", b.node("own"))
    world = World(node_pool(), *ELASTIC, room, k.job("j", 3, parallelism=3))
    bought = claims_of(world.at("1m"))
    world.restart()

    state = world.at("3m")

    assert (len(bought), claims_of(state), state.bound("app=j")) == (3, bought, 3)
