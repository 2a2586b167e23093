import pytest

from moorage.plugins import Code, Status
from tests.binder.support import Scripted, with_plugins
from tests.support.builders import node, pod


def waiting(name, seconds, log):
    def permit(state, pod, node_name):
        return Status(Code.WAIT, timeout_seconds=seconds) if pod.name == "p" else None

    return Scripted(name, log, permit=permit, reserve=None, unreserve=None)


@pytest.fixture
def log():
    return []


@pytest.fixture
def plugins(log):
    return {"A": waiting("A", 60, log), "B": waiting("B", 7200, log)}


@pytest.fixture
def world(plugins):
    world = with_plugins(plugins, node("n", cpu=4), pod("p", cpu=3))
    assert world.settle() == {}
    return world


def test_a_waiting_pod_keeps_its_room_and_stalls_nobody(world):
    world.add(pod("large", cpu=2), pod("small", cpu=1))

    assert world.settle() == {"small": "n"}


def test_it_goes_on_once_every_plugin_has_allowed_it(world, plugins):
    plugins["A"].handle.allow("p")
    assert world.settle(100) == {}
    assert "p" not in world.conditions
    plugins["B"].handle.allow("p")
    assert world.settle() == {"p": "n"}


def test_one_rejection_ends_the_wait(world, plugins, log):
    plugins["B"].handle.reject("p", "the licence server said no")
    world.run()

    assert world.conditions["p"]["reason"] == "Unschedulable"
    assert "the licence server said no" in world.conditions["p"]["message"]
    assert log[-2:] == ["B.unreserve", "A.unreserve"]
    assert world.claims == {}


def test_a_plugin_may_reject_after_it_has_allowed(world, plugins):
    plugins["A"].handle.allow("p")
    world.settle()
    plugins["A"].handle.reject("p", "second thoughts")
    world.settle()

    assert "second thoughts" in world.conditions["p"]["message"]


def test_a_malformed_status_fails_only_its_pod(log):
    world = with_plugins({"A": waiting("A", "30s", log)}, node("n"), pod("p"), pod("q"))

    assert world.settle() == {"q": "n"}
    assert "TypeError" in world.conditions["p"]["message"]
    assert world.claims == {"q": "n"}


def test_the_earliest_timeout_ends_it(world):
    world.run(59)
    assert world.claims == {"p": "n"}
    world.run(1)
    assert world.claims == {}
    assert 'plugin "A"' in world.conditions["p"]["message"]


def test_a_timeout_is_capped_at_fifteen_minutes(world, plugins):
    plugins["A"].handle.allow("p")
    world.run(899)
    assert world.claims == {"p": "n"}
    world.run(1)
    assert world.claims == {}


@pytest.mark.parametrize("lost", ["p", "n"])
def test_losing_the_pod_or_its_node_ends_it(world, log, lost):
    world.delete(lost)
    world.run()

    assert log[-2:] == ["B.unreserve", "A.unreserve"]
    assert world.claims == {}


def test_room_lost_to_another_scheduler_meanwhile_is_noticed(world, plugins):
    world.add(pod("foreign", cpu=2, on="n"))
    for plugin in plugins.values():
        plugin.handle.allow("p")

    assert world.settle() == {}
    assert world.conditions["p"]["message"] == "node n changed: Insufficient cpu"


def test_an_answer_before_the_wait_is_not_lost():
    def permit(state, pod, node_name):
        plugin.handle.allow(pod.uid)
        return Status(Code.WAIT, timeout_seconds=60)

    plugin = Scripted("A", [], permit=permit)

    assert with_plugins({"A": plugin}, node("n"), pod("p")).settle() == {"p": "n"}


def test_a_later_refusal_wins_over_a_wait(log):
    refusing = Scripted("B", log, permit=Status(Code.UNSCHEDULABLE, "no"))
    world = with_plugins({"A": waiting("A", 60, log), "B": refusing}, node("n"), pod("p"))
    world.run()

    assert world.claims == {}
