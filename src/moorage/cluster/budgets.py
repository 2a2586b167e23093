"""PodDisruptionBudgets, less the evictions that their status does not show yet."""

from functools import partial

from moorage.cluster.clock import Clock
from moorage.cluster.selector_index import SelectorIndex
from moorage.cluster.store import Store
from moorage.kube.limits import excess_of_selectors
from moorage.kube.pod import Pod
from moorage.kube.policy import PodDisruptionBudget
from moorage.kube.selectors import LabelSelector, Requirement, Selector

# As long as the disruption controller itself waits for an evicted pod to go.
_LONGEST_LAG_SECONDS = 120
_EVERY_POD = Selector((Requirement("not a label", "DoesNotExist"),))


class Budgets:
    """Says which budgets cover a pod, and how many more evictions each allows."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._index: dict[str, SelectorIndex[tuple[str, Selector]]] = {}
        self._spent: dict[str, dict[str, Pod]] = {}
        """By the budget's UID and then the pod's, oldest first."""
        store[PodDisruptionBudget].listen(self._on_budget)

    def __bool__(self) -> bool:
        return bool(self._index)

    def covering(
        self, pod: Pod, *, with_empty_selectors: bool = False
    ) -> list[PodDisruptionBudget]:
        """Return the budgets whose selectors match the pod.

        An empty selector matches nothing in preemption, but everything in the Eviction API.
        """
        meta, budgets = pod.metadata, self._store[PodDisruptionBudget]
        index = self._index.get(meta.namespace)
        return [
            budget
            for name, selector in (index.candidates(meta.labels) if index else ())
            if (selector.requirements or with_empty_selectors)
            and selector.matches(meta.labels)
            and (budget := budgets.get(name, meta.namespace))
        ]

    def charged_by(self, pod: Pod) -> list[PodDisruptionBudget]:
        """The budgets that preempting the pod would draw on."""
        if pod.is_leaving:
            return []
        name = pod.metadata.name
        return [each for each in self.covering(pod) if name not in each.status.disrupted_pods]

    def allowance(self, budget: PodDisruptionBudget) -> int:
        return budget.status.disruptions_allowed - len(self._spent.get(budget.metadata.uid, ()))

    def spend(self, pod: Pod) -> None:
        """Charge the pod's budgets for its eviction. Call it on deciding to evict, by any means."""
        if budgets := self.covering(pod, with_empty_selectors=True):
            for budget in budgets:
                self._spent.setdefault(budget.metadata.uid, {})[pod.metadata.uid] = pod
            self._clock.after(_LONGEST_LAG_SECONDS, partial(self.refund, pod))

    def refund(self, pod: Pod) -> None:
        """Undo `spend`, for an eviction that did not happen after all."""
        for budget in self.covering(pod, with_empty_selectors=True):
            self._spent.get(budget.metadata.uid, {}).pop(pod.metadata.uid, None)

    def _on_budget(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if old is not None and old.spec.selector is not None:
            selector, index = _compiled(old.spec.selector), self._index[old.metadata.namespace]
            index.remove(selector, (old.metadata.name, selector))
            if not index:
                del self._index[old.metadata.namespace]
        if new is not None and new.spec.selector is not None:
            selector = _compiled(new.spec.selector)
            index = self._index.setdefault(new.metadata.namespace, SelectorIndex())
            index.add(selector, (new.metadata.name, selector))
        if old is not None and new is None:
            self._spent.pop(old.metadata.uid, None)
        elif old and new and (spent := self._spent.get(new.metadata.uid)):
            # A fall shows that many evictions. Any other news is newer than the pods that left.
            fall = old.status.disruptions_allowed - new.status.disruptions_allowed
            if fall > 0:
                shown = list(spent)[:fall]
            else:
                is_news = old.status != new.status
                shown = [uid for uid, pod in spent.items() if is_news and self._has_left(pod)]
            for uid in shown:
                del spent[uid]

    def _has_left(self, pod: Pod) -> bool:
        current = self._store[Pod].find(pod.ref)
        return current is None or current.is_leaving


def _compiled(given: LabelSelector) -> Selector:
    """A selector past a limit protects its whole namespace, which errs on the side of the pods."""
    selector = given.compiled()
    return _EVERY_POD if excess_of_selectors([selector]) else selector
