"""Devices through a crash after each write, and that the referee would notice a slip."""

from itertools import count

import pytest

from moorage.kube.writes import SERVER_TIMEOUT_SECONDS
from tests.faults.facts import DEVICES
from tests.faults.line import Weather
from tests.faults.mixes import in_gang
from tests.faults.seeds import claiming_story
from tests.faults.stories import Story
from tests.faults.world import World
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g


class CrashingWorld(World):
    """Has one fault: the process dies as soon as it has sent so many writes."""

    def __init__(self, story, writes, trace=None):
        super().__init__(0, trace, story)
        self.weather = Weather()
        self.writes_left = writes

    def _step(self):
        is_busy = super()._step()
        if self.writes_left == 0:
            self.log("the process dies")
            self.writes_left, self.line = -1, None
            self._asleep_until = self.now + SERVER_TIMEOUT_SECONDS
        return is_busy

    def _send(self, writes):
        if self.writes_left >= 0:
            writes = writes[: self.writes_left]
            self.writes_left -= len(writes)
        super()._send(writes)


def exact_fit():
    """A gang, two pods that share a claim and an extended resource need every device."""
    objects = [d.device_class(extendedResourceName=DEVICES), d.claim("common"), g.group("pair", 2)]
    for name in "ab":
        objects += [b.node(name, labels={DEVICES: "3"}), d.resource_slice(name, 3)]
    objects.append(d.claim_template("gpus-2", d.request(2)))
    for n in range(2):
        objects.append(b.pod(f"pair{n}", cpu=1, **in_gang("pair"), **d.from_template("gpus-2")))
        objects.append(b.pod(f"sharer{n}", cpu=1, **d.sharing("common")))
    return Story(["devices"], [*objects, b.pod("plain", cpu=1, resources={DEVICES: 1})], [])


@pytest.mark.slow
def test_a_crash_after_any_write_gives_no_device_twice_and_leaks_none():
    for writes in count(1):
        world = CrashingWorld(exact_fit(), writes)

        broken = world.play()

        assert not broken, f"after write {writes}: {broken}"
        assert world.referee.binds_landed == 5, f"after write {writes}"
        if world.writes_left > 0:
            break
    assert writes > 14


def test_the_referee_notices_a_device_that_is_given_twice(monkeypatch):
    monkeypatch.setattr("moorage.placement.devices.usage.PoolUse.admits", lambda *_: True)

    broken = CrashingWorld(exact_fit(), writes=-1).play()

    assert broken.promise == "devices" and "is given to" in broken.finding


@pytest.mark.slow
def test_the_referee_notices_devices_that_an_unbound_pod_keeps(monkeypatch):
    def play():
        objects = [b.node("a", labels={DEVICES: "1"}), d.resource_slice("a", 1), d.device_class()]
        held = d.allocated(d.claim("c"), "a", "gpu-0", to={"huge": "1"})
        story = Story(["devices"], [*objects, held, b.pod("huge", cpu=99, **d.sharing("c"))], [])
        return CrashingWorld(story, writes=-1).play()

    assert not play()
    writer = "moorage.placement.devices.writer.ResourceClaimWriter"
    monkeypatch.setattr(f"{writer}._next_to_give_back", lambda *_: "")
    assert play().promise == "leaks"


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [1117, 2251, 3478],
    ids=["plan after a failed bind", "place under its own claim", "place of an evicted Workload"],
)
def test_a_story_that_broke_a_promise_keeps_it(seed):
    assert not World(seed, story=claiming_story(seed)).play()
