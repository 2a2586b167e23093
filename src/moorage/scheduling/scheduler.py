"""Keeps the queue of the pods that are ours to place."""

from collections.abc import Iterable, Iterator

from moorage.feature import WORK_PER_STEP, Blocked, Core
from moorage.kube.pod import Pod
from moorage.placement.applicant import Applicant
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Unit
from moorage.placement.verdict import refusal
from moorage.scheduling.announcer import Announcer
from moorage.scheduling.pods import PendingPod


class Scheduler:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.announcer = Announcer(core.cluster)
        self.pending: dict[str, PendingPod] = {}
        """By UID."""
        self._last_refusal: tuple[object, Refusal] | None = None
        core.cluster.store[Pod].listen(self._on_pod)
        core.offers.listeners.append(self._on_better_terms)

    @property
    def is_busy(self) -> bool:
        return self.core.queue.is_busy

    def start(self) -> None:
        pass

    def step(self) -> None:
        self._last_refusal = None
        self.core.queue.run(WORK_PER_STEP)

    def blocked(self) -> Iterator[Blocked]:
        needs = [(each.rank, each.need) for each in self.pending.values() if each.need]
        for _, need in sorted(needs):
            who = need.members[0]
            if not any(reason.is_about_pod for reason in need.refusal.nodes_by_reason):
                yield Blocked(
                    Unit(who.pod.ref, (PodSet(who),), priority=who.priority), need.refusal
                )

    def refusal(self, who: Applicant) -> Refusal:
        """A run of like pods is refused for the price of one."""
        key = (who.shape, self.core.ledger.cursor)
        if self._last_refusal is None or self._last_refusal[0] != key:
            self._last_refusal = (key, refusal(self.core.placer, who))
        return self._last_refusal[1]

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        queue = self.core.queue
        if new is None or new.spec.node_name or not self._is_ours(new):
            if old is not None and (gone := self.pending.pop(old.metadata.uid, None)) is not None:
                queue.remove(gone)
        elif (known := self.pending.get(new.metadata.uid)) is None:
            queue.add(self.pending.setdefault(new.metadata.uid, PendingPod(new, self)))
        else:
            before, known.pod = known.pod, new
            if not known.is_committed and _differ(before, new):
                queue.add(known)

    def _is_ours(self, pod: Pod) -> bool:
        return not (
            pod.spec.scheduling_gates or pod.is_leaving or pod.is_finished
        ) and self.core.serves(pod.spec.scheduler_name)

    def _on_better_terms(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if (known := self.pending.get(uid)) is not None:
                self.core.queue.wake(known)


def _differ(old: Pod, new: Pod) -> bool:
    return (
        old.spec != new.spec
        or old.metadata.labels != new.metadata.labels
        or old.metadata.annotations != new.metadata.annotations
    )
