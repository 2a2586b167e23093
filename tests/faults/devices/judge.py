"""Holds moorage to the promises about devices."""

from moorage.kube.writes import Bind
from tests.faults import facts
from tests.support import manifests as m
from tests.support.devices import PROTECTION, results_of
from tests.support.devices.audit import Inventory, claim_names, leaks


class DeviceJudge:
    """No device is given twice, no pod runs without its devices, and none leaks."""

    def __init__(self, world, past, uphold):
        self._world, self._past, self._uphold = world, past, uphold

    def note_decision(self, write, known):
        """A claim is judged when its write lands."""

    def note_landing(self, write, before, after):
        if type(write) is Bind:
            self._uphold("devices", self._lacking(after))
        elif after["kind"] == "ResourceClaim" and results_of(after) != results_of(before):
            self._uphold(
                "devices", self._faults_of(after) if results_of(after) else self._robbed(before)
            )

    def note_rest(self):
        self._uphold("leaks", leaks([each.body for each in self._world.server]))

    def _lacking(self, pod):
        inventory, name = Inventory(self._world.truth()), m.name_of(pod)
        if m.node_of(pod) not in inventory.nodes or name in self._world.mishaps.bereft:
            return
        if m.requests(pod)[facts.DEVICES] and not claim_names(pod):
            yield f"pod {name} is bound with no claim for its extended resource"
        is_sure = m.node_of(pod) not in self._past.troubled
        for fault in inventory.faults_of_pod(pod, judged=inventory.claims if is_sure else ()):
            yield f"pod {name}: {fault}"

    def _faults_of(self, claim):
        yield from Inventory(self._world.truth()).overuse({m.key_of(claim)})
        if PROTECTION not in claim["metadata"].get("finalizers", ()):
            yield f"claim {m.name_of(claim)} is allocated with no finalizer"

    def _robbed(self, claim):
        for pod in self._world.truth()["Pod"]:
            if m.node_of(pod) and not m.is_finished(pod) and m.name_of(claim) in claim_names(pod):
                yield f"claim {m.name_of(claim)} is cleared under the pod {m.name_of(pod)}"
