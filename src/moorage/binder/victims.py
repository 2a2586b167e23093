"""The stages at which plugins may refuse a preemptor's victims."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from moorage.binder.config import PDB_CHECKER, BinderConfig
from moorage.binder.contracts import CycleState, initial_state
from moorage.cluster.budgets import Budgets
from moorage.kube.errors import BadValue
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import SUCCESS, Code, PodInfo, Status, ask

_NOT_SURE = Status(Code.PREEMPTION_NOT_SURE)
_MAY_BREAK = "budgets that the plan breaks"


class PdbChecker:
    """Refuses a victim that would break a budget which the plan did not mean to break."""

    def __init__(self, budgets: Budgets) -> None:
        self._budgets = budgets

    def cluster_pre_preempting(self, state: CycleState, common: CycleState, pod: PodInfo) -> None:
        common.setdefault(PDB_CHECKER, {})

    def victim_checking(
        self, state: CycleState, common: CycleState, pod: PodInfo, victim: PodInfo
    ) -> Status:
        for budget in self._budgets.charged_by(victim._pod):
            uid = budget.metadata.uid
            left = common[PDB_CHECKER].get(uid, self._budgets.allowance(budget))
            if left < 1 and uid not in common[_MAY_BREAK]:
                return Status(Code.PREEMPTION_FAIL, f"it would break the budget {budget.ref}")
        return _NOT_SURE

    def post_victim_checking(
        self, state: CycleState, common: CycleState, pod: PodInfo, victim: PodInfo
    ) -> None:
        left = common[PDB_CHECKER]
        for budget in self._budgets.charged_by(victim._pod):
            uid = budget.metadata.uid
            left[uid] = left.get(uid, self._budgets.allowance(budget)) - 1


class VictimChecks:
    """Runs the plugins that check a preemption's victims."""

    def __init__(self, config: BinderConfig, plugins: Mapping[str, Any], budgets: Budgets) -> None:
        known = {**plugins, PDB_CHECKER: PdbChecker(budgets)}
        self._collections = [
            (
                [(each.name, known[each.name]) for each in collection.plugins],
                collection.enable_quick_pass or collection.force_quick_pass,
            )
            for collection in config.collections
        ]
        self._plugins = dict(each for members, _ in self._collections for each in members)

    def refusal(
        self, plan: Sequence[tuple[Applicant, Sequence[PlacedPod]]], may_break: Collection[str] = ()
    ) -> tuple[Status, PlacedPod | None] | None:
        """Why a unit may not evict, with the victim at fault if it is one; `None` if it may.

        `plan` has each member with its victims. `may_break` has the UIDs of the budgets that it
        breaks knowingly, as a last resort.
        """
        common = CycleState({_MAY_BREAK: may_break})
        for who, victims in plan:
            if not victims:
                continue
            pod = PodInfo(who.pod, who.shape)
            try:
                state = initial_state(pod.annotations)
            except BadValue as error:
                return Status(Code.ERROR, str(error)), None
            if (status := self._all("cluster_pre_preempting", state, common, pod)) is not SUCCESS:
                return status, None
            for occupant in victims:
                arguments = (state, common, pod, PodInfo(occupant.pod, occupant.shape))
                if (status := self._check(arguments)) is SUCCESS:
                    status = self._all("post_victim_checking", *arguments)
                if status is not SUCCESS:
                    return status, occupant
        return None

    def _all(self, method: str, *arguments: object) -> Status:
        for name, plugin in self._plugins.items():
            if hasattr(plugin, method):
                status = ask(name, getattr(plugin, method), *arguments)
                if status.code is not Code.SUCCESS:
                    return status
        return SUCCESS

    def _check(self, arguments: tuple[object, ...]) -> Status:
        for plugins, has_quick_pass in self._collections:
            answers = (ask(name, plugin.victim_checking, *arguments) for name, plugin in plugins)
            answer = next((each for each in answers if each.code is not _NOT_SURE.code), _NOT_SURE)
            if answer.code is Code.PREEMPTION_SUCCEED and has_quick_pass:
                break
            if answer.code not in (Code.PREEMPTION_SUCCEED, Code.PREEMPTION_NOT_SURE):
                return Status(Code.PREEMPTION_FAIL, answer.message, plugin=answer.plugin)
        return SUCCESS
