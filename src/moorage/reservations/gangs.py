"""Reservations that carry a gang's markers, and what their gang still needs."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.cluster.gang_rules import GangRules
from moorage.cycle.quorum import Quorum, in_cluster, quorum_of, timeout_at
from moorage.feature import Core
from moorage.kube.pod_group import GangKey
from moorage.ledger.nodes import Row
from moorage.reservations.state import ReservationState


class GangStanding(NamedTuple):
    """How a gang of Reservations stands."""

    rules: GangRules = GangRules()
    quorum: Quorum = Quorum()
    pins: Sequence[Row] = ()
    """The nodes of the members that have one."""
    fault: str = ""
    """Why it cannot start, whatever room there is."""


class ReservationGangs:
    """Knows the Reservations of each gang, which count towards its minimum beside its pods."""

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
        return cluster.gangs.read(key, group, pod)

    def standing(self, key: GangKey | None) -> GangStanding:
        if key is None:
            return GangStanding()
        core, rules = self._core, self.rules(key)
        gang, members = core.cluster.gangs.get(key), self._members.get(key, ())
        pods = list(gang.counted.values()) if gang else []
        placed = (core.ledger.pods.get(pod.metadata.uid) for pod in pods)
        rows = [each.row for each in placed if each is not None]
        rows += [each.hold.row for each in members if each.hold is not None]
        rows += [row for each in members if each.booking for row in each.booking.rows]
        pods += [each.spec.stand_in for each in members if _counts(each)]
        has_begun = bool(pods) and (rules.counts_bound or rules.is_once_satisfied)
        fault = rules.fault or ("" if has_begun else self._why_it_cannot_start(key, rules))
        if rules.sub_groups and not fault:
            fault = "unsupported: spec.subGroupPolicy for Reservations; use another PodGroup"
        return GangStanding(rules, quorum_of(rules, pods), rows, fault)

    def _why_it_cannot_start(self, key: GangKey, rules: GangRules) -> str:
        core = self._core
        due = timeout_at(core.cluster.gangs.get(key), rules)
        if due is not None and core.cluster.clock.now >= due:
            return "its PodGroup has timed out; create it anew"
        for name, amount in rules.min_resources.items():
            if in_cluster(core.ledger, core.preemption.planner, name, None) < amount:
                return f"the cluster has less free {name} than its minResources"
        return ""


def _counts(state: ReservationState) -> bool:
    phase = state.ending.phase if state.ending else state.reservation.status.phase
    return state.hold is not None or state.booking is not None or phase == "Succeeded"
