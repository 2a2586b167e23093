import pytest

from moorage.kube.kueue import MAX_EXEC_TIME
from moorage.queueing.quota.time_limits import DEFAULT_TIME_LIMIT, MAX_TIME_LIMIT
from tests.queueing.world import World
from tests.support import kueue as k


def queue(default=None, most=None):
    made = k.queue(cpu=1)
    given = {DEFAULT_TIME_LIMIT: default, MAX_TIME_LIMIT: most}
    made[0]["metadata"]["annotations"] = {key: text for key, text in given.items() if text}
    return made


def annotate(world, key, text):
    world.change("ClusterQueue", "team", {"metadata": {"annotations": {key: text}}})


def limit(world, name):
    return world.field(name, "spec", "maximumExecutionTimeSeconds")


def limited(name, seconds):
    job = k.job(name)
    job["metadata"]["labels"][MAX_EXEC_TIME] = str(seconds)
    return job


def test_a_maximum_alone_is_the_default_and_is_enforced_across_a_restart():
    world = World(queue(most="10m"), k.job("j"))
    assert (world.admitted(), limit(world, "j")) == (["j"], 600)
    world.restart()
    assert world.run("9m59s").admitted() == ["j"]
    assert world.run("10m1s").field("j", "spec", "active") is False


def test_waiting_for_the_default_costs_no_place_in_the_queue():
    assert World(queue(default="1h"), k.job("a"), limited("b", 900)).admitted() == ["a"]


def test_a_changed_default_reaches_only_those_that_wait():
    world = World(queue(default="1h"), k.job("a"), k.job("b"))
    annotate(world, DEFAULT_TIME_LIMIT, "1m")
    world.run("10m")
    assert (world.admitted(), limit(world, "a"), limit(world, "b")) == (["a"], 3600, 60)
    annotate(world, DEFAULT_TIME_LIMIT, None)
    assert limit(world.run("11m"), "b") is None


def test_a_label_replaces_the_default_of_a_job_that_waits():
    world = World(queue(default="1h"), k.job("a"), k.job("b"))
    world.change("Job", "b", {"metadata": {"labels": {MAX_EXEC_TIME: "7200"}}})
    assert limit(world.run("6m"), "b") == 7200


def test_a_raised_maximum_lets_a_job_in():
    world = World(queue(most="1h"), limited("j", 3601))
    assert f"{MAX_TIME_LIMIT} of ClusterQueue team, 1h" in world.why("j")
    annotate(world, MAX_TIME_LIMIT, "1h1s")
    assert world.run("6m").admitted() == ["j"]


@pytest.mark.parametrize(
    ("default", "told"), [("2 days", "not a duration"), ("0s", "out of range"), ("3h", "is above")]
)
def test_a_bad_default_is_reported_on_the_queue_and_stops_nobody(default, told):
    world = World(queue(default=default, most="2h"), k.workload("w"))
    assert (world.admitted(), limit(world, "w")) == (["w"], 7200)
    assert any(DEFAULT_TIME_LIMIT in str(e) and told in str(e) for e in world.items("Event"))
