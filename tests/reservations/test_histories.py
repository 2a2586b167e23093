"""Generated histories of reservations, owners, strangers, expiries, lost writes and restarts."""

from collections import Counter
from datetime import datetime
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.kube.writes import Bind, Outcome, Patch, Result
from moorage.ledger.occupants import Hold
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.support import builders as b
from tests.support import manifests as m
from tests.support.acceptance import START, State
from tests.support.auditor import audit
from tests.support.generate import EFFORT
from tests.support.reservations import K, joined, reservation

SECONDS = st.sampled_from(["0s", "0s", "10s", "20s", "40s"])
LATER = st.sampled_from([None, None, "45s", "70s"])
APPS = st.sampled_from(["web", "web", "db"])
GANG = {f"gang.{K}name": "g", f"gang.{K}min-available": "2"}
NODES = ["a", "b"]


@st.composite
def reservations(draw):
    gone = draw(LATER)
    restricted = draw(st.sampled_from([{}, {"allocatePolicy": "Restricted"}]))
    annotations = {"moorage.dev/deleted-after": gone} if gone else {}
    return restricted | {
        "app": draw(APPS),
        "once": draw(st.booleans()),
        "cpu": draw(st.integers(1, 5)),
        "gpu_share": draw(st.sampled_from([None, None, 60])),
        "on": draw(st.sampled_from([None, *NODES])),
        "ttl": draw(st.sampled_from(["0s", "15s", "50s"])),
        "preAllocation": bool(restricted) and draw(st.booleans()),
        "arrives_after": draw(SECONDS),
        "annotations": annotations | draw(st.sampled_from([{}, {}, {}, GANG])),
        "priority": draw(st.sampled_from([5, 20])) if draw(st.booleans()) else None,
    }


@st.composite
def pods(draw):
    insists = draw(st.sampled_from([False, False, True]))
    return {
        "labels": {"app": draw(APPS | st.just("stranger"))},
        "annotations": {f"{K}reservation-affinity": "{}"} if insists else {},
        "cpu": draw(st.integers(1, 4)),
        "gpu_share": draw(st.sampled_from([None, None, 50])),
        "priority": draw(st.sampled_from([0, 0, 10])),
        "arrives_after": draw(SECONDS),
        "runs_for": draw(st.sampled_from([None, "5s", "30s"])),
        "terminationGracePeriodSeconds": 3,
    }


class Crash(Exception):
    pass


class History:
    """`faults` says what befalls the nth write."""

    def __init__(self, objects, faults):
        options = options_from(START, "5m", "spread")
        self.simulation = Simulation(read_objects(objects, "history"), options)
        self.findings = []
        self._faults, self._writes = faults, count()
        self._carry_out = self.simulation.connection.carry_out
        self.simulation.connection.carry_out = self._faulty
        self._users = {}
        self.simulation.server[Reservation].listen(self._note_change)

    def play(self):
        while True:
            try:
                self.simulation.run()
                return State([each.body for each in self.simulation.server])
            except Crash:
                self.simulation.start_engine()

    def _note_change(self, old, new):
        if old is None or new is None:
            return
        before, after = old.view.status, new.view.status
        if before.node_name not in ("", after.node_name):
            self.findings.append(f"{old.ref} left its node {before.node_name}")
        if old.view.is_final and after != before:
            self.findings.append(f"{old.ref} changed after it had ended")

    def _faulty(self, write):
        fault = self._faults.get(next(self._writes)) if isinstance(write, Bind | Patch) else None
        if fault == "crash":
            raise Crash
        if fault in ("refused", "lost"):
            return Outcome(Result.REFUSED if fault == "refused" else Result.IN_DOUBT)
        outcome = self._carry_out(write)
        if isinstance(write, Bind) and outcome.result is Result.DONE:
            self._audit(write)
        return Outcome(Result.IN_DOUBT) if fault == "unanswered" else outcome

    def _audit(self, bind):
        server = self.simulation.server
        objects = [each.body for each in server if not self._has_ended(each.body)]
        others = {str(pod.ref) for pod in server[Pod]} - {str(bind.target)}
        self.findings += audit(objects, foreign=others)

    def _has_ended(self, body):
        """By the rules, whatever its status has got round to saying."""
        if body["kind"] != "Reservation":
            return False
        server, meta, spec = self.simulation.server, body["metadata"], body["spec"]
        age = self.simulation.now - datetime.fromisoformat(meta["creationTimestamp"]).timestamp()
        members = [pod for pod in server[Pod] if joined(pod.body, "uid") == meta["uid"]]
        self._users.setdefault(meta["uid"], set()).update(pod.ref for pod in members)
        if spec["allocateOnce"] and len(self._users[meta["uid"]]) > 1:
            self.findings.append(f"{meta['name']} was used twice")
        return 0 < int(spec["ttl"][:-1]) <= age or (spec["allocateOnce"] and bool(members))


FAULTS = st.dictionaries(
    st.integers(0, 16),
    st.sampled_from(["crash", "crash", "refused", "lost", "unanswered"]),
    min_size=1,
    max_size=6,
)


@pytest.mark.slow
@settings(max_examples=80 * EFFORT)
@given(
    st.lists(reservations(), min_size=1, max_size=4),
    st.lists(pods(), min_size=2, max_size=8),
    FAULTS,
    st.booleans(),
)
def test_no_promise_is_broken_and_nothing_leaks(booked, arriving, faults, preempts):
    objects = [b.node(name, cpu=6, shared_gpus=1) for name in NODES]
    objects += [reservation(f"r{n}", **each) for n, each in enumerate(booked)]
    objects += [b.pod(f"p{n}", **each) for n, each in enumerate(arriving)]
    args = {"name": "Reservation", "args": {"enablePreemption": preempts}}
    objects.append(b.scheduler_configuration({}, pluginConfig=[args]))
    history = History(objects, faults)

    state = history.play()

    assert not history.findings
    live = [each for each in state.items("Reservation") if each["status"]["phase"] == "Available"]
    for each in live:
        _check_status(each, state)
    engine = history.simulation.engine
    holds = [
        claim
        for row in engine.core.ledger.nodes
        for claim in row.occupants
        if isinstance(claim, Hold)
    ]
    assert sorted(hold.owner.name for hold in holds) == sorted(map(m.name_of, live))
    # Whoever still waits was not merely forgotten.
    assert [
        engine.explain(pod).node for pod in engine.pending_pods() if engine.explain(pod).node
    ] == []


def _check_status(booked, state):
    running = (pod for pod in state.items("Pod") if not m.is_finished(pod))
    members = [pod for pod in running if joined(pod) == m.name_of(booked)]
    status = booked["status"]
    assert booked["spec"]["ttl"] == "0s"
    assert not (members and booked["spec"]["allocateOnce"])
    assert [each["uid"] for each in status.get("currentOwners", [])] == sorted(
        pod["metadata"]["uid"] for pod in members
    )
    asked = sum(map(m.requests, members), Counter())
    held = {name: amount for name, amount in asked.items() if name in status["allocatable"]}
    assert m.amounts(status.get("allocated", {})) == held
