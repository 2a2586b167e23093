"""The referee notices a moorage that overlooks bookings."""

from tests.faults.bookings.story import booked_story
from tests.faults.line import Weather
from tests.faults.stories import Story
from tests.faults.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.bookings import booking


def test_the_audit_notices_workloads_that_overlook_booked_quota(monkeypatch):
    monkeypatch.setattr("moorage.queueing.quota.ahead.QuotaAhead.keeping_out", lambda *_: None)
    charged = booking("r", 2, cpu=4, ttl="60s", labels={f"{k.K}queue-name": "team"})
    objects = [b.node("n", cpu=16), k.flavor(), *k.queue(cpu=6), charged, k.job("j", 4, after="9s")]
    world = World(0, story=Story([], objects, []))
    world.weather = Weather()

    assert "[booked quota]" in str(world.play())


def test_the_audit_notices_pods_that_overlook_what_is_ahead(monkeypatch):
    monkeypatch.setattr("moorage.holds.ahead.Ahead._is_passed", lambda *_: True)
    results = (World(seed, story=booked_story(seed)).play() for seed in range(10))

    assert any(each and each.promise == "bookings" for each in results)
