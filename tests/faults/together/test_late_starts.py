"""Room that is kept for a while before its pod starts is still right when the pod does."""

import pytest

from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.kube.writes import Bind, Outcome, Patch, Result
from moorage.simulation.merging import merged
from tests.faults.outcomes.test_mix_regressions import HIGH, cluster
from tests.faults.plans.promise import PLANNED_START
from tests.faults.plans.stories import limited_job, protection
from tests.provisioning import objects as p
from tests.provisioning.world import World, at
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.bookings import booking, limited, under_maintenance
from tests.support.reservations import ALLOCATED, reservation

SLOW_VICTIM = b.pod("victim", cpu=4, on="n0", terminationGracePeriodSeconds=30)
NOMINEE = limited("nominee", 1, cpu=4, arrives_after="10s", **HIGH)


@pytest.mark.parametrize(("boot", "is_in_time"), [("30s", True), ("4m", False)])
def test_a_gang_whose_new_node_is_slow_does_not_run_into_a_booking(boot, is_in_time):
    pair = [limited(f"g-{n}", 2, cpu=3, arrives_after="5s", **g.joining("g")) for n in range(2)]
    objects = b.node("old", cpu=4), p.group(most=1, boot=boot), booking("later", 5, cpu=4)

    state = at("4m50s", *objects, g.group("g", 2), *pair)

    assert state.get("Reservation", "later", "status", "nodeName") == "old"
    assert ("old" in (state.node("g-0"), state.node("g-1"))) == is_in_time


def test_a_plan_behind_a_nominee_allows_for_the_grace_of_its_victim():
    behind = b.pod("behind", cpu=4, arrives_after="15s", **HIGH)
    world = World(*cluster("a"), protection(), SLOW_VICTIM, NOMINEE, behind)

    planned = world.at("20s").get("Pod", "behind", "metadata", "annotations", PLANNED_START)

    assert planned == "2030-01-01T00:01:40Z"
    assert world.at("45s").node("nominee") == "n0"
    assert world.at("101s").node("behind") == "n0"


def test_a_nominee_that_is_late_keeps_its_room_from_a_plan_that_waits_for_it():
    behind = b.pod("behind", cpu=4, arrives_after="15s", **HIGH)
    world = World(*cluster("a"), protection(), SLOW_VICTIM, NOMINEE, behind)
    world.at("20s")

    # The process is paused until the victim has long gone.
    world.server.clock.now += 25

    assert world.at("50s").node("nominee") == "n0"


@pytest.mark.parametrize(("start", "is_in_time"), [(2, True), (1.5, False)])
def test_nobody_is_evicted_for_a_pod_that_would_then_run_into_a_booking(start, is_in_time):
    victim = merged(SLOW_VICTIM, {"spec": {"activeDeadlineSeconds": 55}})

    state = at("45s", *cluster("a"), victim, booking("later", start, cpu=4), NOMINEE)

    assert state.get("Reservation", "later", "status", "phase") == "Waiting"
    running = [
        each["metadata"]["name"] for each in state.items("Pod") if "nodeName" in each["spec"]
    ]
    assert running == ["nominee" if is_in_time else "victim"]


def test_a_victim_is_not_spared_for_room_in_a_reservation_that_another_pod_has_used():
    """One pod goes into the single-use Reservation, so the other needs the victim's room."""
    objects = [
        *cluster("a"),
        reservation("once", cpu=2, app="pair", once=True),
        b.pod("victim", cpu=2, on="n0"),
        k.job("pair", 1, parallelism=2, after="5s", **HIGH),
    ]

    assert at("50s", *objects).nodes("app=pair") == ["n0", "n0"]


@pytest.mark.parametrize("old_node", ["sound", "cordoned", "deleted"])
def test_a_booking_that_moved_and_started_unrecorded_is_found_around_its_member(old_node):
    world = World(*cluster("aaa"), booking("moved", 1, cpu=2, app="owner"))
    assert world.at("59s").get("Reservation", "moved", "status", "nodeName") == "n0"
    ref = world.server[Reservation].get("moved").ref
    mark = {ALLOCATED: f'{{"name":"moved","uid":"{ref.uid}"}}'}

    world.server.clock.now += 2
    if old_node == "deleted":
        world.server.remove(world.server[Node].get("n0"))
    elif old_node == "cordoned":
        world.patch(Node, "n0", {"spec": {"unschedulable": True}})
    member = b.pod("owner", cpu=1, on="n2", labels={"app": "owner"}, annotations=mark)
    world.server.create(merged(member, {"metadata": {"namespace": "default"}}))
    world.restart()
    status = world.at("70s").get("Reservation", "moved", "status")

    assert (status["phase"], status["nodeName"]) == ("Available", "n2")


def test_a_gang_whose_new_node_is_slow_does_not_move_a_booking():
    pair = [limited(f"g-{n}", 2, cpu=3, arrives_after="5s", **g.joining("g")) for n in range(2)]
    spare = b.node("spare", cpu=4), limited("busy", 4.9, cpu=4, on="spare")
    objects = b.node("old", cpu=4), p.group(most=1, boot="4m"), booking("later", 5, cpu=4)
    world = World(*objects, *spare, g.group("g", 2), *pair)
    assert world.at("3m30s").get("Reservation", "later", "status", "nodeName") == "old"

    world.restart()

    assert world.at("4m30s").get("Reservation", "later", "status", "nodeName") == "old"


def admitted_after_an_outage(objects, seconds, *, lands=False):
    """Whether a job with a limit of four minutes runs. With `lands`, only the answers are lost."""
    job = limited_job("job", 4, 240, after="5s", terminationGracePeriodSeconds=0)
    world = World(k.flavor(), *objects, job)

    def meddle(write, carry_out):
        is_admission = isinstance(write, Patch) and "admission" in write.body.get("status", ())
        if not is_admission or world.simulation.now >= world.simulation.start + seconds:
            return carry_out(write)
        if lands:
            carry_out(write)
        return Outcome(Result.IN_DOUBT)

    world.intercept(meddle)
    state = world.at("3m")
    [workload] = state.items("Workload")
    is_admitted = "admission" in workload["status"]
    assert state.get("ClusterQueue", "team", "status", "reservingWorkloads") == is_admitted
    return is_admitted


@pytest.mark.parametrize(
    "ahead",
    [
        [under_maintenance(b.node("n"), 5), *k.queue(cpu=4)],
        [b.node("n"), booking("later", 5), *k.queue(cpu=4)],
        [
            b.node("n", cpu=8),
            booking("later", 5, labels={f"{k.K}queue-name": "team"}),
            *k.queue(cpu=4),
        ],
    ],
    ids=["maintenance", "booked room", "booked quota"],
)
def test_an_admission_that_is_written_too_late_to_end_in_time_is_called_off(ahead):
    assert admitted_after_an_outage(ahead, 20)
    assert admitted_after_an_outage(ahead, 100, lands=True)
    assert not admitted_after_an_outage(ahead, 100)


@pytest.mark.parametrize("priority", ["low", "high"])
def test_no_pod_comes_so_late_that_those_it_crowds_out_would_outstay_a_booking(priority):
    """`early` fits beside the booking, and needs 30 s to stop."""
    late = b.pod("late", cpu=2, arrives_after="110s", priorityClassName=priority)
    objects = *cluster("a"), booking("wide", 2, cpu=2, **HIGH), b.pod("early", cpu=2)

    world = World(*objects, merged(late, {"spec": {"preemptionPolicy": "Never"}}))

    assert world.at("121s").get("Reservation", "wide", "status", "phase") == "Available"
    assert world.at("121s").node("early") == "n0"


def test_an_admission_that_is_written_too_late_to_pass_a_plan_is_called_off():
    first = limited("first", 5, cpu=4, on="n")
    wide = b.pod("wide", cpu=8, arrives_after="2s")
    ahead = [protection(), b.node("n", cpu=8), first, wide, *k.queue(cpu=4)]

    assert admitted_after_an_outage(ahead, 20)
    assert not admitted_after_an_outage(ahead, 100)


def test_no_start_is_planned_so_near_a_booking_that_it_could_not_be_evicted_in_time():
    """From 85 s on, a pod with 30 s of grace may no longer enter the booked room."""
    first, waiting = limited("first", 1.5, cpu=4, on="n0"), b.pod("waiting", cpu=4)
    objects = *cluster("a"), protection(), booking("wide", 2, ttl="60s", **HIGH)

    state = at("10s", *objects, first, k.at("5s", waiting))

    planned = state.get("Pod", "waiting", "metadata", "annotations", PLANNED_START)
    assert planned == "2030-01-01T00:03:00Z"


def test_a_restored_place_keeps_its_workloads_end_when_its_pod_has_gone():
    job = limited_job("job", 4, 300, terminationGracePeriodSeconds=0)
    world = World(*cluster("a"), protection(), job, b.pod("wide", cpu=4, arrives_after="20s"))
    world.at("5s")
    world.restart()
    world.at("10s")
    refused = Outcome(Result.REFUSED, "not now", 429)
    world.intercept(lambda write, do: refused if isinstance(write, Bind) else do(write))

    world.server.remove(next(iter(world.server[Pod])))

    planned = world.at("21s").get("Pod", "wide", "metadata", "annotations", PLANNED_START)
    assert planned == "2030-01-01T00:05:00Z"


def test_a_pod_that_one_booking_may_evict_still_leaves_room_for_it_beside_the_next():
    """The pod fits beside either. The first would not evict it, and the second may not."""
    bookings = booking("first", 1, cpu=2, **HIGH), booking("second", 2, cpu=2)

    state = at("130s", *cluster("a"), *bookings, b.pod("low", cpu=1, arrives_after="5s"))

    assert state.node("low") is None
