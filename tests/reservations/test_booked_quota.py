"""Bookings that name a LocalQueue. The nodes are roomy, so that only quota is at stake."""

import pytest

from tests.reservations.test_bookings import WEB, R, played, standing
from tests.support import builders as b
from tests.support import gangs, kueue
from tests.support.bookings import booking, time_at

TEAM = {f"{kueue.K}queue-name": "team"}
NODE = b.node("a", cpu=64)
CLUSTER = [NODE, kueue.flavor(), *kueue.queue(cpu=4)]


def job(name, minutes=None, **rest):
    built = kueue.job(name, **{"cpu": 4, **rest})
    if minutes:
        built["metadata"]["labels"][f"{kueue.K}max-exec-time-seconds"] = str(minutes * 60)
    return built


def is_admitted(state, name):
    return state.cond("Workload", state.workload(name), "Admitted") == "True"


@pytest.mark.parametrize(("minutes", "enters"), [(30, True), (90, False), (None, False)])
def test_only_what_ends_in_time_gets_the_quota(minutes, enters):
    state = played([*CLUSTER, booking("r", 60, labels=TEAM), job("j", minutes, after="1m")], "2m")

    assert is_admitted(state, "j") is enters
    message = state.message("Workload", state.workload("j"), "QuotaReserved")
    assert enters or f"booked for Reservation r from {time_at(60)}" in message


def test_a_booking_that_names_no_queue_keeps_no_quota():
    assert is_admitted(played([*CLUSTER, booking("r", 60), job("j", after="1m")], "2m"), "j")


def test_the_owner_gets_the_quota_and_others_get_it_after_the_booking():
    owner = job("owner", labels=WEB, after="65m", runs_for="10m")
    objects = [*CLUSTER, booking("r", 60, labels=TEAM), job("other", after="1m"), owner]

    assert is_admitted(played(objects, "66m"), "owner")
    assert not is_admitted(played(objects, "119m"), "other")
    assert is_admitted(played(objects, "121m"), "other")


def test_an_owners_quota_is_not_counted_twice():
    cluster = [NODE, kueue.flavor(), *kueue.queue(cpu=8)]
    jobs = [job("owner", labels=WEB, after="61m"), job("other", after="62m")]

    assert is_admitted(played([*cluster, booking("r", 60, labels=TEAM), *jobs], "63m"), "other")


def test_a_booking_waits_for_quota_that_is_sure():
    late = kueue.at("1m", booking("r", 60, labels=TEAM))
    objects = [*CLUSTER, job("j", 90, runs_for="10m", terminationGracePeriodSeconds=0), late]

    message = played(objects, "2m").message(R, "r", "Scheduled")
    assert "quota of ClusterQueue team" in message
    assert f"from {time_at(90)}." in message
    assert standing(played(objects, "11m")) == ("Waiting", "a")


def test_a_gang_is_booked_only_with_quota_for_all():
    labels = TEAM | gangs.joining("g", "plugins")["labels"]
    members = [booking(f"r{n}", 60, cpu=3, labels=labels) for n in range(2)]
    objects = [*CLUSTER, gangs.group("g", 2), *members]
    raised = [kueue.at("2m", each) for each in kueue.queue(cpu=6)]

    assert standing(played(objects, "1m"), "r0")[0] == "Pending"
    assert standing(played([*objects, *raised], "3m"), "r0")[0] == "Waiting"


def test_a_booking_goes_to_a_flavor_that_has_the_quota():
    nodes = [b.node(name, cpu=64, labels={"kind": name}) for name in "ab"]
    flavors = [kueue.flavor(name, nodeLabels={"kind": name}) for name in "ab"]
    queue = kueue.queue(groups=[kueue.group(a=1, b=4)])

    state = played([*nodes, *flavors, *queue, booking("r", 60, labels=TEAM)], "1m")
    assert standing(state) == ("Waiting", "b")


def test_a_missing_queue_is_named_and_awaited():
    objects = [NODE, kueue.flavor(), booking("r", 60, labels=TEAM)]
    objects += [kueue.at("2m", each) for each in kueue.queue(cpu=4)]

    assert "no LocalQueue default/team" in played(objects, "1m").message(R, "r", "Scheduled")
    assert standing(played(objects, "3m")) == ("Waiting", "a")


def test_a_restart_keeps_the_quota():
    restored = booking("r", 60, labels=TEAM, status={"phase": "Waiting", "nodeName": "a"})

    assert not is_admitted(played([*CLUSTER, restored, job("j")], "1m"), "j")


def test_a_longer_ttl_keeps_the_quota_for_longer():
    longer = kueue.at("70m", booking("r", 60, ttl="3h", labels=TEAM))
    objects = [*CLUSTER, booking("r", 60, labels=TEAM), longer, job("j", after="130m")]

    assert not is_admitted(played(objects, "131m"), "j")
