"""Promises hold when one write lands late, or is lost in a crash."""

from functools import partial

import pytest

from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.kube.writes import Bind, Delete, Outcome, Result
from moorage.simulation.merging import merged
from tests.faults import facts
from tests.faults.plans.promise import PLANNED_START
from tests.faults.plans.stories import limited_job, protection
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support import topology as t
from tests.support.bookings import booking
from tests.support.reservations import reservation


@pytest.mark.parametrize("is_restarted", [False, True])
def test_idle_places_follow_a_pod_that_was_bound_in_another_domain(is_restarted):
    gate = {"schedulingGates": [{"name": "example.com/wait"}]}
    job = k.job("pair", 1, parallelism=2, annotations=t.asking("rack"), **gate)
    world = World(t.team(), job, nodes=t.racks(b1_r1=[2], b1_r2=[4]), until="10s")
    server = world.simulation.server
    late, other = server[Pod]
    assert facts.recorded_places(world.given("pair")) == {"b1-r1-0": 2}

    server.update(late, merged(late.body, {"spec": {"nodeName": "b1-r2-0", "schedulingGates": []}}))
    if is_restarted:
        world.restart()
    world.run("20s")
    world.change("Pod", other.ref.name, {"spec": {"schedulingGates": []}})
    world.run("30s")

    assert world.get("Pod", other.ref.name, "spec", "nodeName") == "b1-r2-0"
    assert facts.recorded_places(world.given("pair")) == {"b1-r2-0": 2}


def test_a_workload_keeps_its_planned_start_on_record_until_its_admission_is():
    first, wide = limited_job("first", 2, 100, runs_for="60s"), k.job("wide", 4, after="5s")
    world, seen = World(protection(), k.queue(cpu=4), first, wide, until="10s"), []

    def note(_, new):
        if new and m.name_of(new.body) == world.of("wide"):
            is_planned = bool(m.dig(new.body, "metadata", "annotations", PLANNED_START))
            seen.append((is_planned, bool(facts.has_quota(new.body))))

    world.simulation.server[Workload].listen(note)
    world.run("70s")

    assert (False, False) not in seen
    assert seen[-1] == (False, True)


def test_a_single_use_reservation_is_used_up_by_a_member_whose_echo_never_comes():
    objects = reservation("once", cpu=1, once=True), b.node("n")
    world = World(*objects, nodes=[], until="5s")
    server, connection = world.simulation.server, world.simulation.connection
    carry_out = connection.carry_out

    def bind_and_delete(write):
        outcome = carry_out(write)
        if isinstance(write, Bind):
            server.remove(server.find(write.target))
        return outcome

    connection.carry_out = bind_and_delete
    server.create(
        merged(b.pod("web", cpu=1, labels={"app": "web"}), {"metadata": {"namespace": "default"}})
    )
    world.run("10s")

    assert world.get("Reservation", "once", "status", "phase") == "Succeeded"


def booked_over_a_pod_that_cannot_be_deleted():
    squatter = k.at("1m", b.pod("squatter", cpu=4, terminationGracePeriodSeconds=60))
    world = World(booking("r", 10, priority=10), squatter, nodes=[b.node("a", cpu=4)], until="2m")
    connection, carry_out = world.simulation.connection, world.simulation.connection.carry_out
    refusal = Outcome(Result.REFUSED, "a webhook denied the request")
    connection.carry_out = lambda write: refusal if isinstance(write, Delete) else carry_out(write)
    return world, partial(setattr, connection, "carry_out", carry_out)


def standing(world):
    return tuple(world.get("Reservation", "r", "status", key) for key in ("phase", "nodeName"))


def test_a_booking_moves_away_from_a_pod_that_cannot_be_deleted():
    world, _ = booked_over_a_pod_that_cannot_be_deleted()
    world.simulation.server.create(b.node("b", cpu=4))
    world.run("10m")

    assert standing(world) == ("Available", "b")


def test_a_booking_with_nowhere_to_go_tries_that_pod_again():
    world, allow_deletions = booked_over_a_pod_that_cannot_be_deleted()
    world.run("11m")
    assert standing(world) == ("Waiting", "a")

    allow_deletions()
    world.run("21m")

    assert standing(world) == ("Available", "a")
    assert not world.simulation.server[Pod]
