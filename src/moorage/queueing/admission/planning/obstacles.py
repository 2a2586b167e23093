"""What kept one pod set from each of its flavors, and the refusal that says so."""

from moorage.kube.quantity import format_amount
from moorage.queueing.admission.planning.room import BatchPods, Crowded
from moorage.queueing.workloads.demand import FlavorChoice
from moorage.queueing.workloads.refusal import AdmissionRefusal, AdmissionStage, Shortage
from moorage.queueing.workloads.usage import FlavorResource

HOPEFUL_FIRST = (
    "WaitingForQuota",
    "TopologyPlacementFailed",
    "ExceedsMaxQuota",
    "NoMatchingFlavor",
)


class Obstacles:
    """Collects what a search for one pod set's flavors meets, and words it as Kueue does."""

    def __init__(self) -> None:
        self.crowded: dict[str, BatchPods] = {}
        """The pods that lacked room, by the note that says so."""
        self._is_behind = False
        self._notes: dict[str, None] = {}
        self._reasons: set[str] = set()
        self._shortages: dict[FlavorResource, Shortage] = {}

    def note(self, reason: str, text: str) -> None:
        self._reasons.add(reason)
        self._notes[text] = None

    def note_shortage(self, shortage: Shortage) -> None:
        (flavor, resource), wanted, available, most = shortage
        self._shortages[shortage.flavor_resource] = shortage
        where = f"{resource} in flavor {flavor}"
        if wanted > most:
            asked, limit = format_amount(resource, wanted), format_amount(resource, most)
            text = f"insufficient quota for {where}, request ({asked}) > maximum capacity ({limit})"
            self.note("ExceedsMaxQuota", text)
        else:
            more = format_amount(resource, wanted - max(0, available))
            self.note(
                "WaitingForQuota", f"insufficient unused quota for {where}, {more} more needed"
            )

    def note_kept(self, for_whom: str) -> None:
        self._is_behind = True
        self.note("WaitingForQuota", f"the unused quota is {for_whom}")

    def note_crowded(self, choice: FlavorChoice, pods: BatchPods, crowded: Crowded) -> None:
        names = " and ".join(each.metadata.name for each in choice.applied)
        text = f"no room in flavor {names}: {crowded.why}" if names else f"no room: {crowded.why}"
        self.crowded[text] = pods
        self.note("TopologyPlacementFailed" if crowded.is_hopeless else "WaitingForQuota", text)

    def refusal(self, pod_set: str) -> AdmissionRefusal:
        shortages = tuple(self._shortages.values())
        reasons = set(self._reasons)
        beyond = {each.flavor_resource.flavor for each in shortages if each.wanted > each.most}
        is_beyond = all(each.flavor_resource.flavor in beyond for each in shortages)
        if is_beyond and not (self.crowded or self._is_behind):
            reasons.discard("WaitingForQuota")
        reason = next((each for each in HOPEFUL_FIRST if each in reasons), "NoMatchingFlavor")
        stage = (
            AdmissionStage.ROOM
            if self.crowded
            else AdmissionStage.PRECEDENCE
            if self._is_behind
            else AdmissionStage.QUOTA
            if shortages
            else AdmissionStage.FLAVOR
        )
        message = f"couldn't assign flavors to pod set {pod_set}: {', '.join(self._notes)}"
        first = next(iter(self.crowded.values()), None)
        unseated, may_order = (first.pod_sets, first.may_order) if first else ((), False)
        crowded = tuple(self.crowded)
        return AdmissionRefusal(stage, reason, message, shortages, crowded, (), unseated, may_order)
