"""The kinds of pod that DefaultEvictor and MigrationController both leave alone."""

from collections.abc import Callable, Iterable

from moorage.cluster.store import Store
from moorage.descheduling.framework.pass_state import PassState
from moorage.disruption.moves.destinations import Destinations
from moorage.disruption.moves.safeguards import EVICT
from moorage.kube.errors import BadValue, shown
from moorage.kube.meta import Strict
from moorage.kube.pod import Pod, Priority
from moorage.kube.policy import PriorityClass
from moorage.kube.selectors import Selector

Check = Callable[[Pod], str]
"""Says why a pod must stay, or `""`."""


class PriorityThreshold(Strict, frozen=True):
    """The priority from which pods are left alone, as a number or a PriorityClass."""

    value: Priority | None = None
    name: str = ""

    def check(self) -> None:
        if self.value is not None and self.name:
            raise BadValue("value and name are both given; keep one", "priorityThreshold")


def first_refusal(checks: Iterable[Check], pod: Pod) -> str:
    """Say why the pod must stay; empty if it may go. The annotation `EVICT` waives the checks."""
    if pod.is_leaving:
        return "it is terminating"
    if EVICT in pod.metadata.annotations:
        return ""
    for check in checks:
        if refusal := check(pod):
            return refusal
    return ""


def volume_claim(pod: Pod) -> str:
    has_claim = any(volume.persistent_volume_claim for volume in pod.spec.volumes)
    return "it has a PersistentVolumeClaim" if has_claim else ""


def unselected(selector: Selector) -> list[Check]:
    def check(pod: Pod) -> str:
        return "" if selector.matches(pod.metadata.labels) else "it is outside the labelSelector"

    return [check] if selector.requirements else []


def too_important(threshold: PriorityThreshold, store: Store, state: PassState) -> list[Check]:
    def check(pod: Pod) -> str:
        limit = threshold.value
        if limit is None:
            named = store[PriorityClass].get(threshold.name)
            if named is None:
                problem = (
                    f"the PriorityClass {shown(threshold.name)} of priorityThreshold is missing"
                )
                state.tally.report(problem)
                return problem
            limit = named.value
        return "" if (pod.spec.priority or 0) < limit else f"its priority is not below {limit}"

    return [check] if threshold.name or threshold.value is not None else []


def no_other_node(pod: Pod, selector: Selector, destinations: Destinations) -> str:
    """Make the check that `nodeFit` asks for."""
    return "" if destinations.exists(pod, selector) else "it fits no other node"
