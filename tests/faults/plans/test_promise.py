"""Stories of plans keep their promise, and the check notices a moorage that does not."""

import pytest

from moorage.holds.ends import Ends
from tests.faults.line import Weather
from tests.faults.plans.promise import PLANNED_START
from tests.faults.plans.stories import limited_job, planned_story, protection
from tests.faults.stories import Story
from tests.faults.world import World
from tests.support import builders as b
from tests.support import kueue as k

CLUSTER = [protection(), b.node("n0"), k.flavor(), *k.queue(cpu=99)]
WIDE = k.job("wide", 4, after="5s", runs_for="10s")


def calm(objects):
    world = World(0, story=Story([], objects, []))
    world.weather = Weather()
    return world


@pytest.mark.slow
def test_plans_are_kept_through_crashes():
    kept = 0
    for seed in range(6):
        world = World(seed, story=planned_story(seed))
        world.weather = world.weather._replace(restart=0.2)
        assert not world.play(), seed
        kept += world.referee.planned_starts.kept

    assert kept >= 6


def test_a_start_that_is_later_than_planned_is_noticed(monkeypatch):
    late = b.pod("late", cpu=2, runs_for="280s", arrives_after="60s")
    objects = [*CLUSTER, limited_job("first", 2, 250, runs_for="240s"), WIDE, late]
    assert not calm(objects).play()

    monkeypatch.setattr(Ends, "of", lambda *_: 0.0)

    assert "[plans]" in str(calm(objects).play())


def test_a_promise_made_long_after_a_node_failed_is_held_to(monkeypatch):
    def play():
        first = limited_job("first", 2, 250, runs_for="240s", after="200s")
        late = b.pod("late", cpu=2, runs_for="280s", arrives_after="260s")
        world = World(0, story=Story([], [*CLUSTER, first, k.at("205s", WIDE), late], [(1, "ail")]))
        world.weather = Weather()
        return world.play()

    assert not play()

    monkeypatch.setattr(Ends, "of", lambda *_: 0.0)

    assert "[plans]" in str(play())


def test_a_time_that_a_user_copied_into_a_new_pod_is_no_promise():
    copied = {PLANNED_START: "2030-01-01T00:00:10Z"}
    wide = b.pod("wide", cpu=4, runs_for="10s", arrives_after="20s", annotations=copied)

    assert not calm([*CLUSTER, limited_job("first", 2, 290, runs_for="280s"), wide]).play()
