"""Which bound pods count as a Reservation's members."""

import json

import pytest

from tests.support import builders as b
from tests.support.acceptance import play
from tests.support.gangs import later
from tests.support.reservations import ALLOCATED, reservation

CLAIM = {ALLOCATED: json.dumps({"name": "r", "uid": "r"})}
AVAILABLE = {"phase": "Available", "nodeName": "a", "allocatable": {"cpu": "3"}}


def with_uid(made):
    made["metadata"]["uid"] = made["metadata"]["name"]
    return made


def booked(**rest):
    return with_uid(reservation("r", cpu=3, **rest))


def claimant(app, **rest):
    return with_uid(b.pod("p", cpu=1, on="a", labels={"app": app}, annotations=CLAIM, **rest))


def outcome(*objects):
    status = play([b.node("a"), *objects], "5m").get("Reservation", "r", "status")
    return status["phase"], [each["name"] for each in status.get("currentOwners", ())]


@pytest.mark.parametrize("once", [True, False])
@pytest.mark.parametrize("start", [{}, {"status": AVAILABLE}], ids=["pending", "available"])
@pytest.mark.parametrize("arrives_after", [None, "1m"])
def test_the_annotation_makes_a_member_of_an_owner_only(once, start, arrives_after):
    def after(app):
        return outcome(booked(once=once, **start), claimant(app, arrives_after=arrives_after))

    assert after("other") == ("Available", [])
    assert after("web") == ("Succeeded" if once else "Available", ["p"])


def test_a_member_stays_one_when_its_labels_change():
    assert outcome(booked(), claimant("web"), claimant("other", arrives_after="1m"))[1] == ["p"]


def test_a_member_stays_one_when_the_owners_change():
    edited = later(booked(app="other"), arrives="1m")

    assert outcome(booked(), claimant("web"), edited)[1] == ["p"]


def test_after_a_restart_the_status_vouches_for_a_member_that_owns_it_no_longer():
    status = AVAILABLE | {"currentOwners": [{"namespace": "default", "name": "p", "uid": "p"}]}

    assert outcome(booked(status=status), claimant("other")) == ("Available", ["p"])
