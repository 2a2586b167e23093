"""Reservations that carry a gang's markers, and what their gang still needs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorage.cluster.gang_rules import GangRules, read_rules
from moorage.feature import Core
from moorage.kube.pod_group import GangKey, role_of
from moorage.kube.policy import PriorityClass
from moorage.ledger.nodes import Row
from moorage.reservations.state import ReservationState


class Quorum(NamedTuple):
    """What must be placed at once before members may go singly."""

    needed: int = 0
    by_role: Mapping[str, int] = {}
    pins: Sequence[Row] = ()
    rules: GangRules = GangRules()
    fault: str = ""

    @property
    def is_met(self) -> bool:
        return not (self.needed or self.by_role)


class ReservationGangs:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._members: dict[GangKey, dict[ReservationState, None]] = {}

    def add(self, state: ReservationState) -> None:
        if (key := state.spec.gang) is not None:
            self._members.setdefault(key, {})[state] = None

    def remove(self, state: ReservationState) -> None:
        if (key := state.spec.gang) is not None:
            del self._members[key][state]
            if not self._members[key]:
                del self._members[key]

    def rules(self, key: GangKey) -> GangRules:
        cluster = self._core.cluster
        gang, first = cluster.gangs.get(key), next(iter(self._members.get(key, ())), None)
        if first is None and gang is not None:
            return gang.rules
        group, pod = gang.group if gang else None, first.spec.stand_in if first else None
        return read_rules(key, group, pod, cluster.store[PriorityClass])

    def quorum(self, key: GangKey | None) -> Quorum:
        if key is None:
            return Quorum()
        rules, (roles, rows) = self.rules(key), self._counted(key)
        if roles and rules.is_once_satisfied:
            return Quorum(pins=rows, rules=rules, fault=rules.fault)
        if not rules.counts_bound:
            roles = Counter()
        needed = max(0, rules.minimum - roles.total())
        by_role = Counter(rules.minimum_by_role) - roles
        fault = rules.fault or ("" if roles else self._why_it_cannot_start(key, rules))
        return Quorum(needed, by_role, rows, rules, fault)

    def _counted(self, key: GangKey) -> tuple[Counter[str], list[Row]]:
        """The roles and nodes of its reservations and pods that have a place."""
        gang, members = self._core.cluster.gangs.get(key), self._members.get(key, ())
        pods = list(gang.counted.values()) if gang else []
        occupants = (self._core.ledger.pods.get(pod.metadata.uid) for pod in pods)
        rows = [occupant.row for occupant in occupants if occupant is not None]
        rows += [each.hold.row for each in members if each.hold is not None]
        pods += [each.spec.stand_in for each in members if _counts(each)]
        return Counter(map(role_of, pods)), rows

    def _why_it_cannot_start(self, key: GangKey, rules: GangRules) -> str:
        gang, ledger = self._core.cluster.gangs.get(key), self._core.ledger
        if gang and gang.group and rules.timeout_seconds is not None:
            age = self._core.cluster.clock.now - gang.group.metadata.created_at
            if age >= rules.timeout_seconds:
                return "its PodGroup has timed out; create it anew"
        for name, amount in rules.min_resources.items():
            if ledger.columns[name].left.clip(0)[ledger.nodes.present].sum() < amount:
                return f"the cluster has less free {name} than its minResources"
        return ""


def _counts(state: ReservationState) -> bool:
    phase = state.ending.phase if state.ending else state.reservation.status.phase
    return state.hold is not None or phase == "Succeeded"
