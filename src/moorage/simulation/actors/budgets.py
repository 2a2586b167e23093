"""Compute each PodDisruptionBudget's status from the pods that it selects."""

from dataclasses import dataclass

from moorage.cluster.selector_index import SelectorIndex
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.policy import PodDisruptionBudget
from moorage.kube.selectors import Selector
from moorage.simulation.actors.queue import Reconciler
from moorage.simulation.kinds import STATEFUL_SET
from moorage.simulation.pod_status import is_ready
from moorage.simulation.schemas import share_of
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored


@dataclass(eq=False, slots=True)
class _Tally:
    budget: Ref
    selector: Selector
    expected: int = 0
    healthy: int = 0


class BudgetController:
    """Plays the disruption controller, with a count for each budget that follows its pods."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._tallies: dict[str, _Tally] = {}
        self._counted: SelectorIndex[_Tally] = SelectorIndex()
        self._uncounted: dict[_Tally, None] = {}
        self._reconciler = Reconciler(server, PodDisruptionBudget.KIND, self._reconcile)
        server[PodDisruptionBudget].listen(self._on_budget)
        server[Pod].listen(self._on_pod)

    def _on_budget(
        self, old: Stored[PodDisruptionBudget] | None, new: Stored[PodDisruptionBudget] | None
    ) -> None:
        if old and new and old.view.spec.selector == new.view.spec.selector:
            return
        if old and (tally := self._tallies.pop(old.ref.uid, None)):
            self._counted.remove(tally.selector, tally)
            self._uncounted.pop(tally, None)
        if new and new.view.spec.selector is not None:
            tally = self._tallies[new.ref.uid] = _Tally(new.ref, new.view.spec.selector.compiled())
            self._uncounted[tally] = None

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if self._tallies:
            if old is not None:
                self._count(self._counted, old.view, -1)
            if new is not None:
                self._count(self._counted, new.view, 1)

    def _count(self, index: SelectorIndex[_Tally], pod: Pod, sign: int) -> None:
        meta = pod.metadata
        for tally in dict.fromkeys(index.candidates(meta.labels)):
            if tally.budget.namespace == meta.namespace and tally.selector.matches(meta.labels):
                tally.expected += sign * _is_expected(pod)
                tally.healthy += sign * (is_ready(pod) and not pod.is_leaving)
                self._reconciler.wake(meta.namespace, tally.budget.name)

    def _count_for_new_budgets(self) -> None:
        """One pass over the pods serves all the budgets that arrived together."""
        index: SelectorIndex[_Tally] = SelectorIndex()
        for tally in self._uncounted:
            index.add(tally.selector, tally)
            self._counted.add(tally.selector, tally)
        self._uncounted = {}
        for pod in self._server[Pod]:
            self._count(index, pod.view, 1)

    def _reconcile(self, stored: Stored[PodDisruptionBudget]) -> None:
        if self._uncounted:
            self._count_for_new_budgets()
        spec, tally = stored.view.spec, self._tallies.get(stored.ref.uid)
        expected, healthy = (tally.expected, tally.healthy) if tally else (0, 0)
        if spec.max_unavailable is not None:
            desired = max(0, expected - share_of(spec.max_unavailable, expected))
        else:
            desired = share_of(spec.min_available or 0, expected)
        status = {
            "observedGeneration": stored.view.metadata.generation,
            "expectedPods": expected,
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": max(0, healthy - desired),
            "disruptedPods": None,
        }
        self._server.patch(stored, {"status": status})


def _is_expected(pod: Pod) -> bool:
    """Whether a pod counts towards its controller's scale, which the input may not give."""
    owner = pod.metadata.controller
    is_replaced = pod.is_leaving and owner is not None and owner.kind != STATEFUL_SET.name
    return not pod.is_finished and not is_replaced
