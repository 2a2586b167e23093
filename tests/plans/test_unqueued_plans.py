"""Plans for pods, gangs and Reservations outside any queue."""

import pytest

from moorage.kube.errors import InputError
from tests.support import builders as b
from tests.support import gangs
from tests.support.bookings import limited, time_at
from tests.support.plans import delays, planned, played, protection, started
from tests.support.reservations import reservation

BASE = [protection(), b.node("a", cpu=8), limited("first", 60, cpu=4)]
WIDE = b.pod("wide", cpu=8, arrives_after="1m")


def test_a_lone_pod_is_planned_and_short_pods_fill_the_gap():
    others = [limited(f"for-{n}", n, cpu=2, arrives_after="2m") for n in (90, 30)]
    state = played([*BASE, WIDE, *others], 3)

    assert planned(state, "wide", "Pod") == time_at(60)
    assert (state.pending("for-90"), state.node("for-30")) == (True, "a")
    told = state.message("Pod", "for-90", "PodScheduled")
    assert f"planned for Pod default/wide at {time_at(60)}" in told


def test_a_pod_that_was_kept_out_starts_when_the_planned_pod_is_deleted():
    objects = [*BASE, gangs.later(WIDE, deleted="10m"), b.pod("p", cpu=2, arrives_after="2m")]

    assert started(played(objects, 11), "p", "Pod") == time_at(10)


def test_a_gang_is_planned_in_the_domain_that_is_free_first():
    nodes = [b.node(f"{zone}{n}", cpu=4, zone=zone) for zone in "xy" for n in (0, 1)]
    ends = {"x0": 10, "x1": 90, "y0": 30, "y1": 40}
    busy = [limited(f"on-{name}", end, cpu=4, on=name) for name, end in ends.items()]
    together = b.affinity({"app": "g"}, b.ZONE)
    members = gangs.members("g", 2, cpu=4, affinity=together)
    endless = [b.pod(f"endless-{n}", cpu=4, arrives_after="35m") for n in (0, 1)]
    objects = [protection(), *nodes, *busy, gangs.group("g", 2), *members, *endless]

    assert planned(played(objects, 1), "g", "PodGroup") == time_at(40)
    state = played(objects, 41)
    assert (state.nodes("app=g"), state.node("endless-0")) == (["y0", "y1"], "x0")


def test_a_pending_reservation_gathers_its_room():
    objects = [*BASE, reservation("r", cpu=8, arrives_after="1m", ttl="9h")]
    objects.append(b.pod("p", cpu=1, arrives_after="2m"))

    assert planned(played(objects, 3), "r", "Reservation") == time_at(60)
    state = played(objects, 61)
    assert (state.get("Reservation", "r", "status", "phase"), state.node("p")) == (
        "Available",
        None,
    )


def test_a_lesser_pod_passes_and_is_evicted_in_time():
    lesser = b.pod("lesser", cpu=4, priority=-1, arrives_after="2m")
    objects = [*BASE, WIDE, lesser]

    assert played(objects, 59).node("lesser") == "a"
    state = played(objects, 61)
    assert (started(state, "wide", "Pod"), delays(state)) == (time_at(60), [])


def test_a_pod_that_outstays_its_end_is_named_as_the_cause():
    longer = gangs.later(limited("first", 90, cpu=4), arrives="30m")
    state = played([*BASE, WIDE, longer], 61)

    assert planned(state, "wide", "Pod") == time_at(90)
    assert delays(state) == ["a pod that outstays its end"]


def test_an_unknown_plan_keeps_the_node_that_is_nearest_to_free():
    objects = [protection(), b.node("a", cpu=8), b.node("b", cpu=8), WIDE]
    objects += [b.pod("much", cpu=6, on="a"), b.pod("little", cpu=2, on="b")]
    state = played([*objects, *(b.pod(name, cpu=2, arrives_after="2m") for name in "pq")], 3)

    assert planned(state, "wide", "Pod") == "unknown"
    assert (state.node("p"), state.node("q")) == ("a", None)


def test_after_a_restart_no_plan_has_lost_its_only_node_to_another():
    nodes = [b.node(name, cpu=8, labels={"name": name}) for name in "ab"]
    busy = [limited(f"on-{name}", 60, cpu=8, on=name) for name in "ab"]
    record = {"moorage.dev/planned-start": time_at(60)}
    for name in "ab":
        anywhere = b.pod("anywhere", cpu=8, annotations=record)
        choosy = b.pod("choosy", cpu=8, annotations=record, nodeSelector={"name": name})
        state = played([protection("9h"), *nodes, *busy, anywhere, choosy], 1)

        assert {planned(state, each, "Pod") for each in ("anywhere", "choosy")} == {time_at(60)}


def test_a_bad_duration_names_its_place():
    with pytest.raises(InputError, match=r"PlanningConfiguration.*protectAfter.*not a duration"):
        played([protection("4 hours")], 1)


def test_the_next_pod_in_line_has_its_plan_before_anybody_else_passes():
    objects = [protection(), b.node("a", cpu=8), limited("first", 10, cpu=8)]
    objects += [limited("half", 30, cpu=4, arrives_after="1m"), gangs.later(WIDE, arrives="2m")]
    state = played([*objects, limited("long", 90, cpu=4, arrives_after="3m")], 11)

    assert (planned(state, "wide", "Pod"), state.node("long")) == (time_at(40), None)


def test_a_planned_start_leaves_its_victims_their_grace_period():
    lesser = b.pod("lesser", cpu=4, priority=-1, on="a", terminationGracePeriodSeconds=600)
    objects = [protection(), b.node("a", cpu=8), limited("first", 3, cpu=4), lesser, WIDE]

    assert planned(played(objects, 2), "wide", "Pod") == time_at(11)


def test_many_plans_tell_like_pods_apart_by_limit_and_priority():
    objects = [protection()]
    for n in range(10):
        objects += [b.node(f"n{n}", cpu=8), limited(f"first-{n}", 60, cpu=4, on=f"n{n}")]
        wide = limited("wide", 600, cpu=8, namespace=f"team-{n}", preemptionPolicy="Never")
        objects += [b.namespace(f"team-{n}"), wide]
    late = {"cpu": 1, "arrives_after": "2m"}
    objects += [limited("long", 90, **late), limited("short", 30, **late)]
    objects += [limited("urgent", 90, cpu=1, priority=1, arrives_after="3m")]

    assert played(objects, 2).pending("long")
    state = played(objects, 4)
    assert state.node("short")
    assert state.node("urgent")


def test_a_crowded_node_takes_just_as_many_pods_as_leave_the_plan_its_room():
    objects = [protection(), b.node("a", cpu=8), limited("first", 60, cpu=3)]
    objects += [b.pod("wide", cpu=6, arrives_after="1m")]
    objects += [
        b.pod(f"p{n}", cpu="50m", labels={"app": "p"}, arrives_after="2m") for n in range(50)
    ]

    assert len(list(filter(None, played(objects, 3).nodes("app=p")))) == 40
