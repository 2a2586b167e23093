"""Bookings ahead under faults. `BOOKED_SEEDS=500` plays more seeds than the quick set."""

import os

import pytest

from moorage.kube.writes import Bind, Delete
from tests.faults import facts
from tests.faults.bookings import audit
from tests.faults.bookings.story import booked_story
from tests.faults.line import Weather
from tests.faults.referee import Referee
from tests.faults.stories import Story
from tests.faults.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.bookings import booking


class BookingReferee(Referee):
    """Holds moorage to the promises about time, beside all the others."""

    def note_landing(self, write, before, after, known):
        super().note_landing(write, before, after, known)
        if after["kind"] in ("Reservation", "Workload"):
            self.uphold("booked quota", audit.booked_quota_is_kept(self._truth(), self._world.now))
        if after["kind"] != "Reservation":
            return
        if (node := m.dig(after, "status", "nodeName")) not in self._past.troubled:
            self.uphold("bookings", audit.bookings_fit(node, self._truth()))
        if facts.holder(after) and self._world.now + audit.SKEW_SECONDS < audit.start_of(after):
            self.uphold("bookings", [f"{m.name_of(after)} is Available before its start"])

    def note_rest(self):
        super().note_rest()
        scene = self._truth()
        left = (each for node in scene["Node"] for each in audit.waiting_on(m.name_of(node), scene))
        self.uphold("bookings", (f"{m.name_of(each)} never starts" for each in left))

    def _judge_act(self, write, pod, known):
        now = self._world.now + self._world.skew
        causes = (audit.is_evicted_for_a_booking, audit.is_evicted_for_a_plan)
        is_victim = type(write) is Delete and facts.is_victim(pod)
        if is_victim and any(each(pod, known, now) for each in causes):
            return
        super()._judge_act(write, pod, known)
        is_new = facts.uid_of(pod) not in self._past.sent_again
        if type(write) is Bind and is_new and write.node not in self._past.troubled:
            self.uphold("bookings", audit.pod_minds_what_is_ahead(pod, write.node, known, now))


class BookedWorld(World):
    referee_type = BookingReferee


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("BOOKED_SEEDS", "20"))))
def test_every_promise_is_kept(seed):
    broken = BookedWorld(seed, story=booked_story(seed)).play()

    assert not broken, str(broken)


def test_the_audit_notices_workloads_that_overlook_booked_quota(monkeypatch):
    monkeypatch.setattr("moorage.queueing.quota.ahead.QuotaAhead.keeping_out", lambda *_: None)
    charged = booking("r", 2, cpu=4, ttl="60s", labels={f"{k.K}queue-name": "team"})
    objects = [b.node("n", cpu=16), k.flavor(), *k.queue(cpu=6), charged, k.job("j", 4, after="9s")]
    world = BookedWorld(0, story=Story([], objects, []))
    world.weather = Weather()

    assert "[booked quota]" in str(world.play())


def test_the_audit_notices_pods_that_overlook_what_is_ahead(monkeypatch):
    monkeypatch.setattr("moorage.holds.ahead.Ahead._is_passed", lambda *_: True)
    results = (BookedWorld(seed, story=booked_story(seed)).play() for seed in range(10))

    assert any(each and each.promise == "bookings" for each in results)
