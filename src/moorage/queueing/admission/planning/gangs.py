"""What the gangs of a Workload's pods mean for its admission.

The scheduler starts no pod of a gang until the minimum can start, so quota for fewer pods would be
held for nothing. A gang's *lack* is its minimum, less the members that run, have quota or need
none. A Workload is admitted only in a batch that covers the lack of its gangs, and of those that
are tied to them or share a Workload with them. It is started only once the whole batch is.

One Workload is admitted short of the minimum: a gang's only one, if it has several pods. The rest
may be pods that need no quota, such as a launcher that is yet to come.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice
from operator import attrgetter

from moorage.cluster.gang_rules import GangRules
from moorage.cluster.gangs import Gang
from moorage.cluster.work import WorkQueue
from moorage.cycle.quorum import TieIndex, is_binding
from moorage.feature import Core
from moorage.holds.policy import PLACE
from moorage.kube.pod import Pod
from moorage.kube.pod_group import GangKey, GodelGroup, role_of
from moorage.ledger.nodes import Presence, Row
from moorage.placement.fitting.domains import is_kept_by
from moorage.placement.units import Unit
from moorage.queueing.admission.planning.batch import AdmissionBatch, batch_of, least_of
from moorage.queueing.jobs.ownership import Ownership
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.demand import Demand
from moorage.queueing.workloads.refusal import AdmissionRefusal, AdmissionStage, misconfigured
from moorage.queueing.workloads.state import GangVerdict, WorkloadState

_MOST_PINS = 64
"""One node fixes a required domain. More only steer a preferred one."""

_gang_of = attrgetter("gang")

_Lack = Counter[tuple[GangKey, str | None]]
"""Numbers of pods, for a whole gang (`None`) and for each of its roles."""


class QueuedGangs:
    """Knows which Workloads make up each gang, and keeps each one's `GangVerdict` up to date."""

    def __init__(
        self, core: Core, ownership: Ownership, on_verdict: Callable[[WorkloadState], None]
    ) -> None:
        self._gangs = core.cluster.gangs
        self._ledger = core.ledger
        self._clock = core.cluster.clock
        self._ownership = ownership
        self._on_verdict = on_verdict
        self._members: dict[GangKey, dict[WorkloadState, Demand]] = {}
        self._filed: dict[WorkloadState, list[GangKey]] = {}
        self._admissible: dict[WorkloadState, ClusterQueueState] = {}
        """The waiting members that nothing else keeps out of their ClusterQueue."""
        self._ties = TieIndex()
        self.changed: WorkQueue[GangKey] = WorkQueue(self._clock)
        self._gangs.listeners.append(self._on_gang)

    def file(self, state: WorkloadState, queue: ClusterQueueState | None = None) -> None:
        """Note how a Workload stands now. `queue` is where it could wait, but for its gangs."""
        if state not in self._filed and not any(map(_gang_of, state.demands)):
            return
        named = {each.gang: each for each in state.demands if each.gang}
        if state.is_gone or state.workload.has("Finished"):
            named = {}
        for key in self._filed.pop(state, ()):
            self.changed.add(key)
            if key not in named:
                del self._members[key][state]
                if not self._members[key]:
                    del self._members[key]
        for key, demand in named.items():
            self._members.setdefault(key, {})[state] = demand
            self.changed.add(key)
        self._admissible.pop(state, None)
        if not named:
            state.gang = None
            return
        self._filed[state] = list(named)
        if queue is not None:
            self._admissible[state] = queue

    def step(self) -> None:
        """Judge the members of the gangs that changed."""
        if not self.changed:
            return
        for key in list(self.changed):
            ties = self.rules(key).ties if key in self._members else ()
            self.changed.add_all(self._ties.put(key, ties))
        for key in self.changed.take():
            linked = self._linked([key])
            for each in linked:
                self.changed.discard(each)
            self._judge(linked)

    def batch_for(
        self, head: WorkloadState, queue: ClusterQueueState
    ) -> AdmissionBatch | AdmissionRefusal:
        """Return the Workload with the first others in rank that its gangs cannot start without."""
        if head.gang is None or not head.gang.is_short:
            return batch_of({head: queue})
        linked = self._linked(self._filed[head])
        others = self._members_of(linked)
        lack = self._lack(linked, [each for each in others if _keeps_quota(each)])
        members, left = {head: queue}, lack - _pods_of([head])
        for other in sorted(filter(self._is_waiting, others), key=lambda each: each.rank):
            if left and other is not head and (pods := _pods_of([other])) & left:
                members[other], left = self._admissible[other], left - pods
        if left and not _may_go_ahead(others):
            return self._too_few(left)
        return batch_of(members, _floors(members, lack))

    def kin_of(self, state: WorkloadState) -> Collection[WorkloadState]:
        """Return the Workloads that this one starts with, and so must never preempt."""
        return self._members_of(self._linked(self._filed[state])) if state in self._filed else ()

    def left_short_by(
        self, victims: Collection[WorkloadState]
    ) -> Iterator[tuple[WorkloadState, WorkloadState]]:
        """Yield each other Workload of a gang that these victims break, with one such victim."""
        hit = {key: state for state in victims for key in self._filed.get(state, ())}
        for key, victim in hit.items():
            members, gang = self._members[key], self._gangs.get(key)
            mates = [each for each in members if _keeps_quota(each) and each not in victims]
            if not mates or gang is None:
                continue
            going = (each for each in members if each in victims or each.is_leaving)
            lost = {uid: gang.counted[uid] for s in going for uid in s.pods if uid in gang.counted}
            one_of_each_role = {role_of(pod): pod for pod in lost.values()}.values()
            if not all(gang.can_spare(p, lost.keys() - {p.metadata.uid}) for p in one_of_each_role):
                yield from ((mate, victim) for mate in mates)

    def rules(self, key: GangKey) -> GangRules:
        """Return a gang's rules, which a stand-in gives if the gang has no pod yet."""
        first = next(iter(self._members.get(key, {}).values()), None)
        return self._gangs.rules_for(key, first.pod if first else None)

    def pins(self, key: GangKey) -> list[Row]:
        """Return nodes on which the gang has a pod or a place already."""
        topology = self.rules(key).topology
        if topology and topology.gathering and topology.gathering.slices:
            # To tell which slices lack pods, each pod must count, and only once.
            return list(self._rows(key, once_each=True))
        return list(islice(self._rows(key), _MOST_PINS))

    def _rows(self, key: GangKey, *, once_each: bool = False) -> Iterator[Row]:
        gang = self._gangs.get(key)
        for uid in gang.counted if gang else ():
            owner = self._ownership.owner_of(gang.pods[uid]) if gang else None
            is_leaving = owner and owner.state and owner.state.is_leaving
            if (placed := self._ledger.pods.get(uid)) and not is_leaving:
                is_in_place = any(each.policy is PLACE for each in placed.around())
                yield from () if once_each and is_in_place else (placed.row,)
        for state in filter(_keeps_quota, self._members.get(key, ())):
            for demand in state.demands:
                if demand.gang == key:
                    for hold in state.places_of(demand):
                        yield from [hold.row] * (hold.pods if once_each else 1)

    def _on_gang(self, gang: Gang) -> None:
        if gang.key in self._members or gang.key in self._ties:
            self.changed.add(gang.key)

    def _may_bind(self, key: GangKey, other: GangKey) -> bool:
        """Return whether a tie binds the other gang, or still may, as that has not come yet."""
        is_there = other in self._members or self._gangs.get(other) is not None
        return not is_there or is_binding(key, other, lambda each: self.rules(each).ties)

    def _linked(self, keys: Iterable[GangKey]) -> list[GangKey]:
        """Return these gangs and all that start with them, by a tie or by sharing a Workload."""
        linked = list(keys)
        seen = set(linked)
        for key in linked:
            # A stranger's tie must not keep a gang from its quota.
            tied_by = (each for each in self._ties.naming(key) if each.namespace == key.namespace)
            shared = (each for state in self._members.get(key, ()) for each in self._filed[state])
            ties = (each for each in self._ties.named_by(key) if self._may_bind(key, each))
            for other in (*ties, *tied_by, *shared):
                if other not in seen:
                    seen.add(other)
                    linked.append(other)
        return linked

    def _members_of(self, linked: Iterable[GangKey]) -> dict[WorkloadState, None]:
        return {state: None for key in linked for state in self._members.get(key, ())}

    def _is_waiting(self, state: WorkloadState) -> bool:
        return state.quota is None and state in self._admissible

    def _lack(self, linked: Iterable[GangKey], holders: Iterable[WorkloadState]) -> _Lack:
        """Count the pods that the gangs need beside those of these Workloads."""
        lack: _Lack = Counter()
        for key in linked:
            rules, gang = self.rules(key), self._gangs.get(key)
            if gang and gang.counted and rules.counts_bound and rules.is_once_satisfied:
                continue
            lack[key, None] = rules.minimum
            lack.update({(key, role): least for role, least in rules.minimum_by_role.items()})
            for pod in gang.pods.values() if gang else ():
                if self._counts_without_quota(pod, rules):
                    lack.subtract([(key, None), (key, role_of(pod))])
        return lack - _pods_of(holders)

    def _counts_without_quota(self, pod: Pod, rules: GangRules) -> bool:
        if pod.is_leaving or pod.status.phase == "Failed":
            return False
        if pod.spec.node_name and not rules.counts_bound:
            return False
        owner = self._ownership.owner_of(pod)
        if pod.is_finished or owner is None:
            return True
        return owner.state is None and bool(pod.spec.node_name or not owner.holds_pods_back)

    def _judge(self, linked: list[GangKey]) -> None:
        members = self._members_of(linked)
        holders = list(filter(_keeps_quota, members))
        lack, fault = self._lack(linked, holders), self._fault(linked)
        goes_ahead = _may_go_ahead(members)
        missing = lack - _pods_of(filter(self._is_waiting, members))
        obstacle = fault or (self._too_few(missing) if missing and not goes_ahead else None)
        waiting = GangVerdict(obstacle, bool(lack), self._terms(linked, members, lack))
        unstarted = [each for each in holders if not each.has_started]
        is_short = bool(unstarted and self._lack(linked, (e for e in holders if e.may_run)))
        stranded = self._too_few(lack) if lack and not goes_ahead else None
        if unstarted and not (fault or stranded):
            stranded = self._misplaced(linked, unstarted[0])
        for state in members:
            verdict = waiting if state.quota is None else GangVerdict()
            if _keeps_quota(state) and not state.has_started:
                since = state.gang.stranded_at if state.gang else None
                since = self._clock.now if since is None else since
                verdict = GangVerdict(
                    obstacle=fault or stranded,
                    is_short=is_short and not goes_ahead,
                    stranded_at=since if stranded and not fault else None,
                )
            if verdict != state.gang:
                state.gang = verdict
                self._on_verdict(state)

    def _terms(
        self, linked: list[GangKey], members: Collection[WorkloadState], lack: _Lack
    ) -> tuple[object, ...]:
        """Return what the gangs add to the equivalence key of a member that waits.

        A Workload that is a whole gang gets the same answer as others with the same rules.
        """
        rules = [self.rules(key) for key in linked]
        terms = tuple(
            (each.topology, each.priority, each.may_preempt, *each.min_resources.items())
            for each in rules
        )
        is_pinned = any(
            each.topology and self.pins(key) for key, each in zip(linked, rules, strict=True)
        )
        if len(members) == len(linked) == 1 and not is_pinned:
            return terms, tuple((role, count) for (_, role), count in lack.items())
        return terms, tuple(linked), tuple(lack.items()), is_pinned

    def _fault(self, linked: Iterable[GangKey]) -> AdmissionRefusal | None:
        for key in linked:
            if fault := self.rules(key).fault:
                return misconfigured(f"gang {key}: {fault}")
            if self.rules(key).sub_groups and key in self._members:
                remedy = "use a Volcano Job's partitionPolicy, or Kueue's slices"
                return misconfigured(
                    f"gang {key}: unsupported: spec.subGroupPolicy for queued pods; {remedy}"
                )
            group = gang.group if (gang := self._gangs.get(key)) else None
            if isinstance(group, GodelGroup) and group.status.phase == "Timeout":
                return misconfigured(
                    f"gang {key} has timed out, so it will never start; create its PodGroup again "
                    "with a larger spec.scheduleTimeoutSeconds"
                )
        return None

    def _misplaced(
        self, linked: Iterable[GangKey], holder: WorkloadState
    ) -> AdmissionRefusal | None:
        """Tell whether a gang's places break a topology that they were not made for."""
        for key in linked:
            if (topology := self.rules(key).topology) is not None:
                unit = Unit(holder.workload.ref, (), topology=topology)
                rows = [row for row in self._rows(key) if row.presence is Presence.PRESENT]
                if not is_kept_by(self._ledger, unit, rows):
                    return misconfigured(f"the places of gang {key} are not in one of its domains")
        return None

    def _too_few(self, lack: _Lack) -> AdmissionRefusal:
        # It has no count of those there are, or each new member would rewrite every status.
        key, role = next(iter(lack))
        rules = self.rules(key)
        wanted = rules.minimum if role is None else rules.minimum_by_role[role]
        what = "pod(s)" if role is None else f"pod(s) of task {role}"
        message = f"gang {key} needs {wanted} {what} to start together, and has too few to admit"
        return AdmissionRefusal(AdmissionStage.QUEUE, "PendingEvaluation", message)


def _keeps_quota(state: WorkloadState) -> bool:
    return state.quota is not None and not state.is_leaving


def _may_go_ahead(members: Collection[WorkloadState]) -> bool:
    demands = (each for state in members for each in state.demands if each.gang)
    return len(members) == 1 and sum(each.count for each in demands) > 1


def _counted_as(demand: Demand) -> list[tuple[GangKey, str | None]]:
    return [(demand.gang, None), (demand.gang, role_of(demand.pod))] if demand.gang else []


def _pods_of(states: Iterable[WorkloadState]) -> _Lack:
    pods: _Lack = Counter()
    for state in states:
        for demand in state.demands:
            for key in _counted_as(demand):
                pods[key] += state.needed(demand)
    return pods


def _floors(members: Collection[WorkloadState], lack: _Lack) -> Mapping[Demand, int]:
    """Raise the pod sets' `minCount`s, the first ones first, until they cover the lack."""
    floors = {each: least_of(state, each) for state in members for each in state.demands}
    left = lack.copy()
    for demand, floor in floors.items():
        left.subtract(dict.fromkeys(_counted_as(demand), floor))
    # Roles first, as a pod of a role counts for the whole gang too.
    for by in (1, 0):
        for state in members:
            for demand in state.demands:
                if keys := _counted_as(demand):
                    more = max(0, min(left[keys[by]], state.needed(demand) - floors[demand]))
                    floors[demand] += more
                    left.subtract(dict.fromkeys(keys, more))
    return floors
