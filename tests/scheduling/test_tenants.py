"""What a gang in one namespace cannot do to the others."""

import json

import pytest

from tests.scheduling.helpers import play, why
from tests.support.builders import node, pod
from tests.support.gangs import KOORDINATOR, annotated, group, later, member, priority_class
from tests.support.reservations import reservation


def ties(*names):
    return annotated(1, groups=json.dumps(names))


def tied(gang, *names, **rest):
    """The one member of a gang that is named as its namespace is."""
    return member(f"{gang}-0", "koordinator", namespace=gang, annotations=ties(*names), **rest)


def booked(gang, *names, **rest):
    notes = ties(*names) | {f"{KOORDINATOR}name": gang}
    made = reservation(gang, annotations=notes, **rest)
    made["spec"]["template"]["metadata"]["namespace"] = gang
    return made


def phases(state):
    return [each["status"]["phase"] for each in state.items("Reservation")]


@pytest.mark.parametrize(("cpu", "bound"), [(1, 2), (99, 0)])
def test_a_mutual_tie_binds_both_whichever_comes_first(cpu, bound):
    state = play(node("n"), tied("a", "b/b", cpu=1), tied("b", "a/a", cpu=cpu, arrives_after="1m"))

    assert state.bound() == bound


def test_a_gang_is_not_stopped_through_the_gang_that_it_is_tied_to():
    gangs = tied("a", "b/b", cpu=1), tied("b", "a/a", cpu=1), tied("x", "b/b", cpu=99)

    assert play(node("n"), *gangs).bound() == 2


def test_a_one_sided_tie_holds_up_only_the_gang_that_names_it():
    gangs = tied("a", "b/b", cpu=1), tied("b", cpu=8)

    waiting = play(node("n"), *gangs)
    started = play(node("n"), *gangs, later(node("large", cpu=8), arrives="1m"))

    assert "gang b/b, which has not started" in why(waiting, "a/a-0")
    assert (waiting.bound(), started.bound()) == (0, 2)


def test_ties_between_reservations_follow_the_same_rules():
    def after(a, b):
        return phases(play(node("n"), a, b))

    assert after(booked("a", "b/b", cpu=99), booked("b", cpu=1)) == ["Pending", "Available"]
    assert after(booked("a", "b/b", cpu=1), booked("b", cpu=99)) == ["Pending", "Pending"]
    assert after(booked("a", "b/b", cpu=1), booked("b", cpu=1)) == ["Available", "Available"]
    assert after(booked("a", "b/b", cpu=99), booked("b", "a/a", cpu=1)) == ["Pending", "Pending"]


@pytest.mark.parametrize(
    ("dialect", "claim"),
    [
        ("volcano", {"priorityClassName": "system-cluster-critical"}),
        ("godel", {"priorityClassName": "listed"}),
        ("kubernetes", {"priority": 1000000001}),
    ],
)
@pytest.mark.parametrize(
    ("namespace", "own", "preempts"),
    [("team", 0, False), ("kube-system", 0, True), ("team", 2000000000, True)],
)
def test_a_group_gives_no_system_priority(dialect, claim, namespace, own, preempts):
    claimant = group("g", 1, dialect, **claim)
    claimant["metadata"]["namespace"] = namespace
    state = play(
        node("n"),
        priority_class("listed", 2000001000),
        pod("db", cpu=4, priority=1000, on="n"),
        claimant,
        member("g-0", dialect, namespace=namespace, cpu=4, priority=own),
    )

    assert state.exists("Pod", "db") is not preempts


def test_a_system_class_on_its_group_does_not_shield_a_pod():
    state = play(
        node("n"),
        group("g", 1, "volcano", priorityClassName="system-node-critical"),
        member("g-0", "volcano", cpu=4, on="n"),
        pod("db", cpu=4, priority=1000),
    )

    assert state.node("db") == "n"
