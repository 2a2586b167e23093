"""Reservations with admission, gangs and preemption."""

import pytest

from tests.support import builders as b
from tests.support import kueue
from tests.support.acceptance import play
from tests.support.reservations import K, joined, reservation

R = "Reservation"
WEB = {"app": "web"}
INSISTS = {f"{K}reservation-affinity": "{}"}
QUOTA = [kueue.flavor(), *kueue.queue(cpu=100)]


def members(state):
    assert not state.findings
    return [joined(pod) for pod in state.items("Pod")]


def test_a_jobs_places_fill_one_reservation_after_another():
    booked = [reservation(name, cpu=3) for name in ("one", "two")]
    job = kueue.job("j", cpu=3, parallelism=2, labels=WEB)

    assert sorted(members(play([b.node("a", cpu=16), *QUOTA, *booked, job]))) == ["one", "two"]


def test_a_job_that_insists_is_admitted_when_its_reservation_comes():
    job = kueue.job("j", labels=WEB, annotations=INSISTS)
    objects = [b.node("a"), *QUOTA, job, reservation("r", cpu=1, once=True, arrives_after="1m")]

    assert play(objects, "30s").get("Job", "j", "spec", "suspend")
    state = play(objects)
    assert (members(state), state.get(R, "r", "status", "phase")) == (["r"], "Succeeded")


def test_a_job_is_admitted_when_an_edit_makes_its_pods_owners():
    booked = [reservation("r", cpu=4, app="db"), reservation("r", cpu=4, arrives_after="1m")]

    assert members(play([b.node("a"), *QUOTA, *booked, kueue.job("j", labels=WEB)])) == ["r"]


def test_a_pod_that_insists_does_not_run_in_a_place_that_outlived_its_reservation():
    job = kueue.job("j", completions=2, labels=WEB, annotations=INSISTS, runs_for="1m")
    state = play([b.node("a"), *QUOTA, reservation("r", cpu=1, ttl="30s"), job], "5m")

    assert [bool(pod["spec"].get("nodeName")) for pod in state.items("Pod")] == [True, False]
