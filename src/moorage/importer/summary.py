"""How each phase went, grouped by error, and where the import leaves each queue."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from moorage.importer.check import Checker, Failed, Plan, Skipped
from moorage.kube import kueue
from moorage.kube.node import Namespace
from moorage.kube.text import printable
from moorage.queueing.overview import use_of
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.usage import FlavorResource
from moorage.report.queues import quota_table
from moorage.report.text import counted, rounded_amount

_NAME_LABEL = "kubernetes.io/metadata.name"
_MOST_ERRORS = 100
_OTHER_ERRORS = "other errors; -v shows each"

Outcome = Plan | Skipped | Failed


@dataclass(slots=True)
class Tally:
    """The pods that were skipped, or failed, for one reason."""

    first_pod: str
    count: int = 0


class Summary:
    """Counts the outcomes of one phase, and keeps no pods."""

    def __init__(self, phase: str, listener: Callable[[str, Outcome], None]) -> None:
        self.phase = phase
        self.checked = 0
        self.done_before = 0
        self.skips: dict[str, Tally] = {}
        self.errors: dict[str, Tally] = {}
        self._listener = listener

    def add(self, pod: str, outcome: Outcome) -> None:
        self.checked += 1
        if isinstance(outcome, Plan):
            self.done_before += outcome.is_done
        else:
            groups, text = self.errors if isinstance(outcome, Failed) else self.skips, str(outcome)
            if groups is self.errors and text not in groups and len(groups) >= _MOST_ERRORS:
                text = _OTHER_ERRORS
            groups.setdefault(text, Tally(pod)).count += 1
        self._listener(pod, outcome)

    @property
    def failed(self) -> int:
        return sum(each.count for each in self.errors.values())

    @property
    def skipped(self) -> int:
        return sum(each.count for each in self.skips.values())

    def lines(self, ending: str = "done") -> Iterator[str]:
        before = f", {self.done_before:,} imported before" if self.done_before else ""
        yield (
            f"{self.phase} {ending}: {self.checked:,} checked, {self.skipped:,} skipped, "
            f"{self.failed:,} failed{before}"
        )
        for text, group in _commonest_first(self.skips):
            pods = counted(group.count, "pod")
            yield printable(f"  Skipped {pods} {text} (first: {group.first_pod})")
        verb = "Validation" if self.phase == "Check" else self.phase
        for text, group in _commonest_first(self.errors):
            pods = counted(group.count, "pod")
            yield printable(f"  {verb} failed for {pods} (first: {group.first_pod})")
            yield printable(f"    {text}")


class QueueForecast:
    """Each queue's use once the pods that passed the check are charged to it."""

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._pods: Counter[ClusterQueueState] = Counter()
        self._added: dict[ClusterQueueState, Counter[FlavorResource]] = defaultdict(Counter)
        self._namespaces: dict[ClusterQueueState, set[str]] = defaultdict(set)
        self._replaced: Counter[str] = Counter()

    def add(self, plan: Plan) -> None:
        meta, queue = plan.pod.metadata, plan.queue
        self._namespaces[queue].add(meta.namespace)
        self._replaced.update(
            key
            for key, value in plan.labels.items()
            if meta.labels.get(key, value) != value and key != kueue.MANAGED
        )
        if not plan.is_admitted:
            self._pods[queue] += 1
            self._added[queue].update(plan.usage)
            queue.charge(plan.usage)
            queue.counts.reserve(plan.usage)

    def lines(self) -> Iterator[str]:
        for queue in sorted(self._namespaces, key=lambda each: each.name):
            pods = counted(self._pods[queue], "pod")
            yield from ("", printable(f"ClusterQueue {queue.name}, after importing {pods}:"))
            yield from quota_table(use_of(queue), self._added[queue])
            yield from (printable(f"  {each}") for each in self._warnings_of(queue))
        notes = [f"Note: {rule.title} takes no pod." for rule in self._checker.unused_rules]
        notes += [
            f"Note: --add-labels changes the label {key} of {counted(count, 'pod')}; "
            "check that no Service or controller selects by it."
            for key, count in self._replaced.items()
        ]
        yield from ("", *notes) if notes else ()

    def _warnings_of(self, queue: ClusterQueueState) -> Iterator[str]:
        for use in use_of(queue).flavor_resources:
            flavor, resource = use.flavor_resource
            if use.reserved and use.available < 0:
                excess = rounded_amount(resource, -use.available)
                yield f"Over quota by {excess} {resource} in {flavor}: new work will wait."
            if use.borrowed and self._added[queue][use.flavor_resource]:
                yield f"It borrows {resource} in {flavor}: a lender may preempt its pods."
        if not queue.is_active:
            yield f"{queue.state.message}."
        for name in sorted(self._namespaces[queue]):
            found = self._checker.snapshot.store[Namespace].get(name)
            labels = {**(found.metadata.labels if found else {}), _NAME_LABEL: name}
            if queue.namespaces is None or not queue.namespaces.matches(labels):
                yield f"Its namespaceSelector leaves out {name}: new work from there will wait."


def _commonest_first(groups: dict[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted(groups.items(), key=lambda each: (-each[1].count, each[0]))
