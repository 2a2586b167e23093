"""Disruption budgets and gang minimums, which bind every move and removal."""

from moorage.cluster import Cluster
from moorage.disruption.moves.effort import Effort
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.moves import Moves
from moorage.kube.pod import Pod
from moorage.kube.policy import PodDisruptionBudget


class DisruptionLimits:
    """Says whether budgets and gangs let a pod go, counting the moves under way.

    Before a move begins, every other move counts as done. Before an eviction is sent, only
    those sent already do, or two waiting moves would hold each other up.
    """

    def __init__(self, cluster: Cluster, moves: Moves, effort: Effort) -> None:
        self._budgets = cluster.budgets
        self._gangs = cluster.gangs
        self._moves = moves
        self._effort = effort
        self._planned: dict[str, dict[Move, None]] = {}
        """By the budget's UID."""
        self._charged: dict[Move, list[str]] = {}
        moves.listeners.append(self._note)

    def has_budget(self, pod: Pod) -> bool:
        return bool(self._covering(pod))

    def refusal(self, pod: Pod) -> str:
        """Return why a move of this pod must not begin, if anything forbids it."""
        return self.budget_refusal(pod, with_planned=True) or self.gang_refusal(
            pod, with_planned=True
        )

    def budget_refusal(self, pod: Pod, *, with_planned: bool = False) -> str:
        """Return the refusal that the Eviction API would give, if any."""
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
        unsent = sum(not each.is_sent and self._moves.is_open(each) for each in planned)
        if self._budgets.allowance(budget) - unsent < 1:
            return f"the PodDisruptionBudget {name} allows no more disruptions"
        return ""

    def gang_refusal(self, pod: Pod, *, with_planned: bool = False) -> str:
        gang = None if pod.is_finished else self._gangs.of(pod)
        if gang is None:
            return ""
        if gang.rules.fault:
            return f"its gang {gang.key} could not take a replacement: {gang.rules.fault}"
        self._effort.spent += len(gang.counted)
        others = (each for uid, each in gang.counted.items() if uid != pod.metadata.uid)
        lost = {each.metadata.uid for each in others if self._is_lost(each, with_planned)}
        return "" if gang.can_spare(pod, lost) else f"its gang {gang.key} cannot spare it"

    def spend(self, move: Move) -> None:
        """Charge the budgets for an eviction that is about to be sent."""
        if self._charged_by(move.pod):
            self._budgets.spend(move.pod)

    def refund(self, move: Move) -> None:
        self._budgets.refund(move.pod)

    def forget(self, move: Move) -> None:
        """Stop counting a move that has ended."""
        for uid in self._charged.pop(move, ()):
            del self._planned[uid][move]
            if not self._planned[uid]:
                del self._planned[uid]

    def _is_lost(self, member: Pod, with_planned: bool) -> bool:
        if (move := self._moves.of(member)) is not None:
            return with_planned or move.is_sent
        return member.is_finished or not self._moves.is_staying(member)

    def _covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        return self._budgets.covering(pod, with_empty_selectors=True)

    def _charged_by(self, pod: Pod) -> list[PodDisruptionBudget]:
        if pod.is_finished or pod.status.phase == "Pending":
            return []
        return [budget for budget in self._covering(pod) if not _goes_free(pod, budget)]

    def _note(self, move: Move, sign: int) -> None:
        if sign < 0:
            self.forget(move)
        elif uids := [budget.metadata.uid for budget in self._charged_by(move.pod)]:
            self._charged[move] = uids
            for uid in uids:
                self._planned.setdefault(uid, {})[move] = None


def _goes_free(pod: Pod, budget: PodDisruptionBudget) -> bool:
    status = budget.status
    return not pod.is_ready and (
        budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or status.current_healthy >= status.desired_healthy > 0
    )
