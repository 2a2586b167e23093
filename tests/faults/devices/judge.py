"""A world with devices, and the referee that knows their promises."""

from moorage.kube.writes import SERVER_TIMEOUT_SECONDS, Bind
from tests.faults import facts
from tests.faults.devices.story import story_with_devices
from tests.faults.line import Weather
from tests.faults.referee import Referee
from tests.faults.world import World
from tests.support import manifests as m
from tests.support.devices import PROTECTION, results_of
from tests.support.devices.audit import Inventory, claim_names, leaks


class DeviceReferee(Referee):
    """No device is given twice, no pod runs without its devices, and none leaks."""

    def __init__(self, world):
        super().__init__(world)
        self.bound = set()

    def note_landing(self, write, before, after, known):
        super().note_landing(write, before, after, known)
        if type(write) is Bind:
            self.bound.add(facts.uid_of(after))
            self.uphold("devices", self._lacking(after))
        elif after["kind"] == "ResourceClaim" and results_of(after) != results_of(before):
            self.uphold(
                "devices", self._faults_of(after) if results_of(after) else self._robbed(before)
            )

    def note_rest(self):
        super().note_rest()
        self.uphold("leaks", leaks([each.body for each in self._world.server]))

    def _lacking(self, pod):
        inventory, name = Inventory(self._truth()), m.name_of(pod)
        if m.node_of(pod) not in inventory.nodes or name in self._world.mishaps.bereft:
            return
        if m.requests(pod)[facts.DEVICES] and not claim_names(pod):
            yield f"pod {name} is bound with no claim for its extended resource"
        is_sure = m.node_of(pod) not in self._past.troubled
        for fault in inventory.faults_of_pod(pod, judged=inventory.claims if is_sure else ()):
            yield f"pod {name}: {fault}"

    def _faults_of(self, claim):
        yield from Inventory(self._truth()).overuse({m.key_of(claim)})
        if PROTECTION not in claim["metadata"].get("finalizers", ()):
            yield f"claim {m.name_of(claim)} is allocated with no finalizer"

    def _robbed(self, claim):
        for pod in self._truth()["Pod"]:
            if m.node_of(pod) and not m.is_finished(pod) and m.name_of(claim) in claim_names(pod):
                yield f"claim {m.name_of(claim)} is cleared under the pod {m.name_of(pod)}"


class DeviceWorld(World):
    referee_type = DeviceReferee

    def __init__(self, seed, trace=None, story=None):
        super().__init__(seed, trace, story or story_with_devices(seed))


class CrashingWorld(DeviceWorld):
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
