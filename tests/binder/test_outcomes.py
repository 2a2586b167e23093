"""What becomes of a pod's room after each answer to its Binding."""

import pytest

from moorage.kube.writes import Bind, Read, Result
from tests.support.builders import node, pod
from tests.support.by_hand import ByHand


@pytest.fixture
def world():
    """The bind of `first` is on its way, and `second` wants the same room."""
    world = ByHand(node("n", cpu=1), pod("first", cpu=1), pod("second", cpu=1))
    world.run()
    return world


def test_the_answer_and_the_echo_may_come_in_either_order(world):
    world.show_bound("first", "n")
    assert world.run() == []
    world.answer(world.unanswered[0])

    assert world.run() == []
    assert world.claims == {"first": "n"}
    assert world.events.count(("first", "Scheduled")) == 1


def test_a_refused_pod_backs_off_holding_nothing(world):
    world.answer(world.unanswered[0], Result.REFUSED, message="denied by a webhook")

    assert world.settle() == {"second": "n"}
    assert "denied by a webhook" in world.conditions["first"]["message"]


def test_a_bind_in_doubt_keeps_its_room_until_it_can_no_longer_land(world):
    world.answer(world.unanswered[0], Result.IN_DOUBT)
    assert world.run(10) == []
    (read,) = world.run(1)
    assert isinstance(read, Read)

    world.answer(read, Result.IN_DOUBT)
    (read,) = world.run(60)
    assert world.claims == {"first": "n"}

    world.answer(read, stored=world.typed("first"))
    assert world.settle() == {"second": "n"}


def test_a_bind_in_doubt_that_shows_on_the_watch_is_a_success(world):
    world.answer(world.unanswered[0], Result.IN_DOUBT)
    world.show_bound("first", "n")

    assert world.run() == []
    assert ("first", "Scheduled") in world.events
    assert world.run(60) == []


def test_a_conflict_with_a_bind_elsewhere_frees_the_room(world):
    world.answer(world.unanswered[0], Result.CONFLICT)
    (read,) = world.run()
    world.show_bound("first", "other")
    world.answer(read, stored=world.typed("first"))

    (bind,) = world.run()
    assert isinstance(bind, Bind) and bind.target.name == "second"
    assert ("first", "Scheduled") not in world.events


def test_a_namesake_is_another_pod(world):
    namesake = pod("first", cpu=1)
    namesake["metadata"]["uid"] = "newer"
    world.add(namesake)
    world.answer(world.unanswered[0], Result.CONFLICT)

    assert world.settle() == {"second": "n"}
