"""Disruption budgets and gang minimums, which bind every move and removal."""

from typing import TYPE_CHECKING

from moorage.descheduling.moves import Move
from moorage.kube.conditions import is_true
from moorage.kube.pod import Pod
from moorage.kube.policy import PodDisruptionBudget

if TYPE_CHECKING:
    from moorage.descheduling.world import World


def is_ready(pod: Pod) -> bool:
    return is_true(pod.status.conditions, "Ready")


class DisruptionLimits:
    """Before a move begins, every other move counts as done. Before an eviction is sent, only
    those sent already do, or two waiting moves would hold each other up."""

    def __init__(self, world: "World") -> None:
        self._world = world
        self._budgets = world.core.cluster.budgets
        self._planned: dict[str, dict[Move, None]] = {}
        """By the budget's UID."""
        world.moves.listeners.append(self._note)

    def has_budget(self, pod: Pod) -> bool:
        return bool(self._covering(pod))

    def refusal(self, pod: Pod) -> str:
        """Why a move of this pod must not begin."""
        return self.budget_refusal(pod, with_planned=True) or self.gang_refusal(
            pod, with_planned=True
        )

    def budget_refusal(self, pod: Pod, *, with_planned: bool = False) -> str:
        """What the Eviction API would answer."""
        budgets = [] if pod.is_finished or pod.status.phase == "Pending" else self._covering(pod)
        if len(budgets) != 1:
            return "more than one PodDisruptionBudget selects it" if budgets else ""
        [budget] = budgets
        if _goes_free(pod, budget):
            return ""
        name, status = budget.metadata.name, budget.status
        if status.observed_generation < budget.metadata.generation:
            return f"the status of the PodDisruptionBudget {name} is out of date"
        planned = self._planned.get(budget.metadata.uid, ()) if with_planned else ()
        unsent = sum(not each.is_evicting and self._world.moves.is_open(each) for each in planned)
        if self._budgets.allowance(budget) - unsent < 1:
            return f"the PodDisruptionBudget {name} allows no more disruptions"
        return ""

    def gang_refusal(self, pod: Pod, *, with_planned: bool = False) -> str:
        gang = None if pod.is_finished else self._world.core.cluster.gangs.of(pod)
        if gang is None:
            return ""
        if gang.rules.fault:
            return f"its gang {gang.key} could not take a replacement: {gang.rules.fault}"
        self._world.effort += len(gang.counted)
        others = (each for uid, each in gang.counted.items() if uid != pod.metadata.uid)
        lost = {each.metadata.uid for each in others if self._is_lost(each, with_planned)}
        return "" if gang.can_spare(pod, lost) else f"its gang {gang.key} cannot spare it"

    def spend(self, move: Move) -> None:
        """The eviction is about to be sent."""
        if self._charged_by(move.pod):
            self._budgets.spend(move.pod)

    def refund(self, move: Move) -> None:
        self._budgets.refund(move.pod)

    def tidy(self) -> None:
        is_open = self._world.moves.is_open
        kept = {uid: dict.fromkeys(filter(is_open, moves)) for uid, moves in self._planned.items()}
        self._planned = {uid: moves for uid, moves in kept.items() if moves}

    def _is_lost(self, member: Pod, with_planned: bool) -> bool:
        if (move := self._world.moves.of(member)) is not None:
            return with_planned or move.is_evicting
        return member.is_finished or not self._world.is_staying(member)

    def _covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        return self._budgets.covering(pod, with_empty_selectors=True)

    def _charged_by(self, pod: Pod) -> list[PodDisruptionBudget]:
        if pod.is_finished or pod.status.phase == "Pending":
            return []
        return [budget for budget in self._covering(pod) if not _goes_free(pod, budget)]

    def _note(self, move: Move, sign: int) -> None:
        # Only a pass asks about planned moves, and each pass begins with `tidy`.
        for budget in self._charged_by(move.pod) if self._world.policy.profiles else ():
            if sign > 0:
                self._planned.setdefault(budget.metadata.uid, {})[move] = None
            else:
                self._planned.get(budget.metadata.uid, {}).pop(move, None)


def _goes_free(pod: Pod, budget: PodDisruptionBudget) -> bool:
    status = budget.status
    return not is_ready(pod) and (
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or status.current_healthy >= status.desired_healthy > 0
    )
