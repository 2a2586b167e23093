"""Finds the gangs that another scheduler has left bound below their minimum."""

from collections.abc import Callable, Iterator

from moorage.cluster.gangs import Gang
from moorage.feature import Core
from moorage.kube.conditions import find_condition
from moorage.kube.gpu import FULL
from moorage.kube.pod import Pod
from moorage.live.shadow.benefit import Benefit
from moorage.live.shadow.findings import SECOND_LOOK_SECONDS, SplitGang
from moorage.status.sizes import size_of


class GangJudge:
    """Follows every gang, and reports each once for as long as it stays split."""

    def __init__(self, core: Core, is_judged: Callable[[Pod], bool], benefit: Benefit) -> None:
        self._core, self._is_judged, self._benefit = core, is_judged, benefit
        self._changed: dict[Gang, None] = {}
        self._starting: set[Gang] = set()
        """Those that were seen with a pending member, and have not reached their minimum since."""
        self._doubted: dict[Gang, float] = {}
        self._split: dict[Gang, SplitGang] = {}
        core.cluster.gangs.listeners.append(self._on_gang)

    @property
    def stranded_gpus(self) -> float:
        return sum(each.stranded_gpus for each in self._split.values())

    def is_split(self, member: Pod) -> bool:
        gang = self._core.cluster.gangs.of(member)
        return gang is not None and self._look_at(gang) is not None

    def review(self, now: float) -> Iterator[SplitGang]:
        changed, self._changed = self._changed, {}
        for gang in changed:
            if (found := self._look_at(gang)) is None:
                self._doubted.pop(gang, None)
                self._split.pop(gang, None)
            elif gang in self._split:
                self._split[gang] = found
            else:
                self._doubted.setdefault(gang, now + SECOND_LOOK_SECONDS)
        for gang in [gang for gang, due_at in self._doubted.items() if due_at <= now]:
            del self._doubted[gang]
            if (found := self._look_at(gang)) is not None:
                self._split[gang] = found
                self._benefit.gangs_split += 1
                yield found

    def _on_gang(self, gang: Gang) -> None:
        self._changed[gang] = None
        if not gang.pods or 0 < gang.rules.minimum <= len(gang.counted):
            self._starting.discard(gang)
        elif not gang.counted:
            self._starting.add(gang)

    def _look_at(self, gang: Gang) -> SplitGang | None:
        minimum = gang.rules.minimum
        if not 0 < len(gang.counted) < minimum:
            return None
        bound = [each for each in gang.counted.values() if not each.is_finished]
        if not bound or not self._is_judged(bound[0]):
            return None
        # One that is winding down lacks members too, and one that is being bound has none refused.
        lacks_members = gang in self._starting and len(gang.pods) < minimum
        if not (lacks_members or any(map(refusal_of, gang.pods.values()))):
            return None
        gpus = sum(size_of(self._core, each).gpu_percent for each in bound) / FULL
        name, scheduler = f"{gang.key.namespace}/{gang.key.name}", bound[0].spec.scheduler_name
        return SplitGang(name, scheduler, len(gang.counted), minimum, gpus)


def refusal_of(pod: Pod) -> str:
    """Return why the pod's scheduler has found it no node; empty unless it has said so."""
    condition = find_condition(pod.status.conditions, "PodScheduled")
    if condition is None or condition.reason != "Unschedulable":
        return ""
    return condition.message or condition.reason
