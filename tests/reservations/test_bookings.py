"""Reservations that start later, and maintenance windows."""

import pytest

from tests.provisioning.objects import daemon_set, group
from tests.support import builders as b
from tests.support import gangs, job_kinds, kueue
from tests.support.acceptance import play
from tests.support.bookings import STARTS_AT, booking, limited, time_at, under_maintenance
from tests.support.reservations import joined, reservation

R = "Reservation"
WEB = {"app": "web"}
NODE = b.node("a", cpu=4)
QUOTA = [kueue.flavor(), *kueue.queue(cpu=100)]


def played(objects, until):
    state = play(objects, until)
    assert not state.findings
    return state


def standing(state, name="r"):
    return state.get(R, name, "status", "phase"), state.get(R, name, "status", "nodeName")


def started(state, pod):
    return state.get("Pod", pod, "status", "startTime")


@pytest.mark.parametrize(
    ("until", "phase"), [("59m", "Waiting"), ("60m", "Available"), ("89m", "Available")]
)
def test_a_booking_waits_on_its_node_and_its_ttl_counts_from_its_start(until, phase):
    assert standing(played([NODE, booking("r", 60, ttl="30m")], until)) == (phase, "a")


def test_a_booking_expires_its_ttl_after_its_start():
    assert standing(played([NODE, booking("r", 60, ttl="30m")], "90m")) == ("Failed", "a")


@pytest.mark.parametrize(
    ("pod", "enters"),
    [
        (limited("p", 59, cpu=4), True),
        (limited("p", 60, cpu=4), False),
        (limited("p", 59, cpu=4, terminationGracePeriodSeconds=1), False),
        (b.pod("p", cpu=4, runs_for="1m"), False),
        (b.pod("p", cpu=4, priority=2_000_000_000), False),
        (b.pod("p", cpu=2), True),
    ],
    ids=["in time", "late", "late by its grace", "no limit", "priority", "beside it"],
)
def test_who_may_enter_before_the_start(pod, enters):
    state = played([NODE, booking("r", 60, cpu=2), kueue.at("1m", pod)], "90s")

    assert bool(state.node("p")) is enters
    told = f"booked for Reservation r from {time_at(60)}"
    assert enters or told in state.message("Pod", "p", "PodScheduled")


def test_a_short_pod_is_not_held_up_by_a_like_one_that_is_long():
    pods = [limited("long", 90, cpu=4), limited("short", 10, cpu=4)]
    objects = [NODE, limited("first", 5, cpu=4, nodeName="a"), booking("r", 60), *pods]

    assert started(played(objects, "6m"), "short") == time_at(5)


@pytest.mark.parametrize(("minutes", "is_admitted"), [(30, True), (90, False)])
@pytest.mark.parametrize("limit", ["label", "job"])
def test_a_queued_job_enters_by_its_limit(limit, minutes, is_admitted):
    job = kueue.job("j", cpu=2, parallelism=2, after="1m")
    if limit == "job":
        job["spec"]["activeDeadlineSeconds"] = minutes * 60
    else:
        job["metadata"]["labels"][f"{kueue.K}max-exec-time-seconds"] = str(minutes * 60)

    assert played([NODE, *QUOTA, booking("r", 60), job], "2m").bound() == 2 * is_admitted


@pytest.mark.parametrize(("retries", "is_admitted"), [(0, True), (6, False)])
def test_a_pods_deadline_ends_its_place_only_if_no_pod_follows(retries, is_admitted):
    job = kueue.job("j", cpu=4, after="1m", activeDeadlineSeconds=60)
    job["spec"]["backoffLimit"] = retries

    assert played([NODE, *QUOTA, booking("r", 60), job], "90s").bound() == is_admitted


@pytest.mark.parametrize("has_limit", [True, False])
def test_a_volcano_job_does_not_enter_by_the_deadline_of_a_job_of_its_name(has_limit):
    namesake = b.job("j", cpu=1, suspend=True)
    namesake["spec"]["activeDeadlineSeconds"] = 600
    job = job_kinds.job("VolcanoJob", "j", queue="team")
    if has_limit:
        job["metadata"]["labels"][f"{kueue.K}max-exec-time-seconds"] = "600"

    state = played([NODE, *QUOTA, booking("r", 60), namesake, kueue.at("1m", job)], "2m")

    assert state.bound() == 3 * has_limit


def test_a_booking_is_placed_behind_work_that_ends_in_time():
    objects = [NODE, limited("p", 60, cpu=4, nodeName="a"), booking("r", 60)]
    objects.append(b.pod("owner", cpu=4, labels=WEB))

    assert standing(played(objects, "1m")) == ("Waiting", "a")
    state = played(objects, "61m")
    assert (started(state, "owner"), joined(state.get("Pod", "owner"))) == (time_at(60), "r")


def test_a_booking_without_sure_room_says_from_when_and_is_placed_once_there_is():
    objects = [NODE, limited("p", 90, cpu=4, nodeName="a", runs_for="10m"), booking("r", 60)]

    state = played(objects, "1m")
    assert standing(state) == ("Pending", None)
    assert f"There would be room from {time_at(90)}." in state.message(R, "r", "Scheduled")
    assert standing(played(objects, "11m")) == ("Waiting", "a")


def test_a_booking_behind_endless_work_promises_no_time():
    state = played([NODE, b.pod("p", cpu=4, nodeName="a"), booking("r", 60)], "1m")

    assert "No later start" in state.message(R, "r", "Scheduled")


def test_bookings_share_room_at_different_times_only():
    times = {"late": 120, "early": 60, "between": 90}
    objects = [NODE, *(kueue.at(f"{n}s", booking(k, v)) for n, (k, v) in enumerate(times.items()))]

    state = played(objects, "1m")
    assert [standing(state, name)[0] for name in times] == ["Waiting", "Waiting", "Pending"]
    assert f"from {time_at(180)}." in state.message(R, "between", "Scheduled")
    assert standing(played(objects[:3], "120m"), "late") == ("Available", "a")


def test_an_owner_may_not_outlast_its_booking_into_the_next():
    owners = [b.pod("endless", cpu=2, labels=WEB), limited("brief", 60, cpu=2, labels=WEB)]
    objects = [NODE, booking("r", 60), booking("next", 120, app="db")]
    state = played([*objects, *(kueue.at("60m", each) for each in owners)], "61m")

    assert (state.node("endless"), state.node("brief")) == (None, "a")


@pytest.mark.parametrize(("nodes", "phase"), [(3, "Waiting"), (2, "Pending")])
def test_a_gang_is_booked_whole(nodes, phase):
    joining = gangs.joining("g", "plugins")["labels"]
    members = [booking(f"r{n}", 60, labels=joining) for n in range(3)]
    cluster = [b.node(f"n{n}", cpu=4) for n in range(nodes)]
    state = played([*cluster, gangs.group("g", 3), *members], "1m")

    assert [standing(state, f"r{n}")[0] for n in range(3)] == [phase] * 3


def test_lesser_pods_enter_and_only_those_in_the_way_are_evicted_in_time():
    shape = {"cpu": 2, "terminationGracePeriodSeconds": 300}
    pods = [kueue.at("1m", b.pod(f"p{n}", priority=n, **shape)) for n in (1, 2)]
    objects = [NODE, booking("r", 60, cpu=2, priority=10), *pods]

    assert played(objects, "54m").bound() == 2
    state = played(objects, "60m")
    assert (state.exists("Pod", "p1"), state.node("p2")) == (False, "a")
    assert standing(state) == ("Available", "a")


def test_a_lesser_pod_that_could_not_be_gone_in_time_stays_out():
    pod = kueue.at("58m", b.pod("p", cpu=4, terminationGracePeriodSeconds=300))

    assert played([NODE, booking("r", 60, priority=10), pod], "59m").pending("p")


def test_a_lesser_queued_job_makes_way_for_the_owner():
    job, owner = kueue.job("j", cpu=4, after="1m"), b.pod("owner", cpu=4, labels=WEB)
    objects = [NODE, *QUOTA, booking("r", 60, priority=10), job, kueue.at("60m", owner)]

    assert played(objects, "50m").bound() == 1
    assert started(played(objects, "61m"), "owner") == time_at(60)


def test_a_booking_moves_off_a_node_that_is_due_for_maintenance():
    objects = [NODE, booking("r", 60), kueue.at("1m", b.node("b", cpu=4))]
    objects.append(kueue.at("2m", under_maintenance(NODE, 70)))

    assert standing(played(objects, "90s")) == ("Waiting", "a")
    assert standing(played(objects, "3m")) == ("Waiting", "b")


def test_a_booking_with_nowhere_to_go_stays_and_warns():
    foreign = kueue.at("1m", b.pod("p", cpu=1, nodeName="a"))
    state = played([NODE, booking("r", 60), foreign], "2m")

    assert (standing(state), len(state.events("ReservedRoomTaken"))) == (("Waiting", "a"), 1)


def test_a_restart_keeps_a_booking_where_its_status_says():
    status = {"phase": "Waiting", "nodeName": "b"}
    objects = [NODE, b.node("b", cpu=4), booking("r", 60, status=status)]
    state = played([*objects, b.pod("p", cpu=4), b.pod("q", cpu=4)], "1m")

    assert (standing(state), state.nodes()) == (("Waiting", "b"), ["a"])


def test_an_edit_of_the_start_books_anew_and_a_bad_one_frees_nothing():
    pod, bad = limited("p", 90, cpu=4), booking("r", 60)
    bad["metadata"]["annotations"]["moorage.dev/starts-at"] = "Thursday"
    objects = [NODE, booking("r", 60), pod]

    assert played([*objects, kueue.at("1m", booking("r", 120))], "2m").node("p") == "a"
    assert played([*objects, kueue.at("1m", bad)], "2m").pending("p")


def test_a_bad_start_is_reported_and_harms_no_other():
    bad = booking("bad", 60)
    bad["metadata"]["annotations"]["moorage.dev/starts-at"] = "Thursday"
    state = played([NODE, bad, booking("r", 60)], "1m")

    assert "moorage.dev/starts-at: 'Thursday' is not a time" in state.message(R, "bad", "Scheduled")
    assert standing(state) == ("Waiting", "a")


def test_maintenance_evicts_nobody_admits_daemons_and_ends():
    objects = [under_maintenance(NODE, 10, 20), b.pod("old", nodeName="a"), b.pod("new")]
    objects.append(kueue.at("12m", daemon_set("agent")))

    state = played(objects, "15m")
    assert (state.bound(), state.pending("new")) == (2, True)
    assert f"maintenance from {time_at(10)}" in state.message("Pod", "new", "PodScheduled")
    assert started(played(objects, "21m"), "new") == time_at(20)


def test_a_booking_is_placed_only_outside_maintenance():
    objects = [under_maintenance(NODE, 70, 200), booking("r", 60), booking("after", 300)]
    state = played(objects, "1m")

    assert (standing(state)[0], standing(state, "after")[0]) == ("Pending", "Waiting")


@pytest.mark.parametrize(
    ("window", "node"),
    [
        ({"from": "soon"}, "a"),
        ({"until": time_at(5)}, "a"),
        ({"from": time_at(5), "until": "x"}, None),
    ],
)
def test_a_bad_window_is_reported_on_its_node(window, node):
    annotations = {f"moorage.dev/maintenance-{key}": text for key, text in window.items()}
    marked = NODE | {"metadata": NODE["metadata"] | {"annotations": annotations}}
    state = played([marked, b.pod("p")], "1m")

    assert (len(state.events("InvalidMaintenance", "a")), state.node("p")) == (1, node)


def test_scale_down_spares_a_booked_node_until_the_booking_is_gone():
    objects = [group(replicas=1), booking("r", 600, cpu=1, ttl="1m")]

    assert len(played(objects, "5h").items("Node")) == 1
    assert not played(objects, "12h").items("Node")


def test_shares_of_gpus_leave_a_booking_its_whole_devices():
    shares = [kueue.at("1m", b.pod(f"p{n}", gpu_share=60)) for n in range(3)]
    owner = b.pod("owner", gpus=2, labels=WEB)
    objects = [b.node("a", cpu=16, shared_gpus=4), booking("r", 60, gpus=2), *shares]
    state = played([*objects, kueue.at("60m", owner)], "61m")

    assert (state.bound(), state.node("owner")) == (3, "a")


def test_a_booking_keeps_its_host_port():
    pods = [
        b.pod("endless", host_port=80),
        limited("brief", 5, host_port=80),
        b.pod("other", host_port=81),
    ]
    state = played([NODE, booking("r", 60, cpu=1, host_port=80), *pods], "1m")

    assert [state.node(name) for name in ("endless", "brief", "other")] == [None, "a", "a"]


@pytest.mark.parametrize(("pods", "is_admitted"), [(15, True), (16, False)])
def test_blocks_of_a_wide_job_stop_at_booked_room(pods, is_admitted, monkeypatch):
    monkeypatch.setattr("moorage.placement.fitting.blocks.MOST_SINGLY", 2)
    node, job = b.node("a", cpu=20), kueue.job("j", parallelism=pods, after="1m")
    queue = [kueue.flavor(), kueue.check(), *kueue.queue(cpu=9999, **kueue.checked_by("budget"))]
    state = played([node, *queue, booking("r", 60, cpu=5), job], "2m")

    assert state.cond("Workload", state.workload("j"), "QuotaReserved") == str(is_admitted)


def test_a_gang_of_bookings_keeps_to_its_topology():
    nodes = [b.node(f"n{n}", zone=zone) for n, zone in enumerate("abb")]
    labels = gangs.joining("g", "godel")
    terms = {"podGroupAffinity": {"required": [{"topologyKey": b.ZONE}]}}
    members = [booking(f"r{n}", 60) for n in range(2)]
    for each in members:
        each["spec"]["template"]["metadata"] = {"annotations": labels["annotations"]}
    state = played([*nodes, gangs.group("g", 2, "godel", affinity=terms), *members], "1m")

    assert {standing(state, f"r{n}")[1] for n in range(2)} == {"n1", "n2"}


def test_a_gang_that_a_booking_would_cut_short_is_evicted_whole():
    members = [b.pod(f"p{n}", cpu=2, **gangs.joining("g", "plugins")) for n in range(2)]
    objects = [NODE, booking("r", 60, cpu=2, priority=10), gangs.group("g", 2), *members]

    assert (played(objects, "50m").bound(), played(objects, "60m").bound()) == (2, 0)


def test_a_preemptor_does_not_evict_for_room_that_is_booked():
    urgent = kueue.at("2m", b.pod("urgent", cpu=4, priority=100))
    state = played([NODE, booking("r", 60), limited("p", 30, cpu=4), urgent], "5m")

    assert (state.node("p"), state.pending("urgent")) == ("a", True)


def test_a_booking_whose_node_is_deleted_is_placed_anew():
    doomed = b.node("a", annotations={"moorage.dev/deleted-after": "2m"})
    objects = [doomed, booking("r", 60), kueue.at("5m", b.node("b"))]

    assert standing(played(objects, "3m")) == ("Pending", None)
    assert standing(played(objects, "6m")) == ("Waiting", "b")


def test_a_time_with_no_zone_is_reported_and_not_guessed_at():
    local = "2030-01-01T10:00:00"
    node = b.node("a", annotations={"moorage.dev/maintenance-from": local})
    state = play([node, reservation("r", annotations={STARTS_AT: local}, cpu=1)], "1m")

    assert "has no time zone" in state.message(R, "r", "Scheduled")
    assert "has no time zone" in state.events("InvalidMaintenance")[0]["message"]
