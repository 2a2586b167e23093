"""Decides for each gang that changed whether it queues whole, lets members go singly, or waits."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Literal

from moorage.cluster.gangs import Gang
from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.cycle.quorum import UNANSWERED, TieIndex, tied_keys, timeout_at
from moorage.kube.pod_group import GangKey, GodelGroup
from moorage.kube.times import format_duration
from moorage.scheduling import gang_status
from moorage.scheduling.gangs import TOO_FEW_PODS, PendingGang
from moorage.scheduling.pending import Obstacle, SchedulingContext
from moorage.scheduling.pods import PendingPod


class GangQueue:
    """Puts each gang, or its members, in the queue.

    A gang below its minimum takes one turn for all its waiting members, with the gangs that are
    tied to it; the first of them leads. Once the minimum is placed, the members go singly.
    """

    def __init__(self, context: SchedulingContext) -> None:
        self._context = context
        self._core = context.core
        self.gangs: dict[GangKey, PendingGang] = {}
        self._stale: WorkQueue[PendingGang] = WorkQueue(self._core.cluster.clock)
        self._ties = TieIndex()
        self._core.cluster.gangs.listeners.append(self._on_gang)

    @property
    def is_busy(self) -> bool:
        return bool(self._stale)

    def touch(self, gang: PendingGang) -> None:
        self._stale.add(gang)

    def retry(self, gang: PendingGang) -> None:
        """Give the gang another turn, after a change that it cannot see for itself."""
        for each in self.tied_to(gang)[0]:
            each.queued_with = None
        self.touch(gang)

    def review(self) -> None:
        while self._stale:
            done: set[PendingGang] = set()
            for gang in list(self._stale.take()):
                if gang not in done:
                    tied, missing = self.tied_to(gang)
                    done.update(tied)
                    self._review(tied, missing)

    def tied_to(self, gang: PendingGang) -> tuple[list[PendingGang], list[GangKey]]:
        """Return the gangs that are tied to this one, and the keys of those that do not exist.

        Ties count from either side, and through other gangs.
        """
        key = gang.gang.key
        if key not in self._ties:
            return [gang], []
        keys, awaited = tied_keys(key, self._ties.named_by, self._ties.naming)
        found = [gang, *(self.gangs[each] for each in keys[1:] if each in self.gangs)]
        found.sort(key=lambda each: each.rank[2])
        absent = [each for each in (*keys, *awaited) if each not in self.gangs]
        unstarted = (k for k in awaited if k in self.gangs and self.is_short(self.gangs[k]))
        return found, [*absent, *unstarted]

    def obstacle(self, short: list[PendingGang], missing: list[GangKey]) -> Obstacle | None:
        """Why these gangs cannot even be tried."""
        for each in short:
            rules = each.gang.rules
            if rules.fault:
                return Obstacle(f"{each}: {rules.fault}")
            if self._is_timed_out(each):
                return Obstacle(
                    f"{each} did not start within {format_duration(rules.timeout_seconds or 0)} of "
                    "its PodGroup's creation, which includes any wait for quota or new nodes, so "
                    "it never will; create it again with a larger spec.scheduleTimeoutSeconds"
                )
        if short and missing:
            why = UNANSWERED if missing[0] in self.gangs else "has no pods"
            return Obstacle(f"{short[0]} is tied to gang {missing[0]}, which {why}.", TOO_FEW_PODS)
        return None

    def is_short(self, gang: PendingGang) -> bool:
        """Whether any of the gang's members may not go singly."""
        return self._is_below_minimum(gang) or bool(gang.held_by_sub_groups())

    def _is_below_minimum(self, gang: PendingGang) -> bool:
        return bool(gang.gang.rules.fault or self._is_timed_out(gang) or gang.quorum().needed)

    def report(self, gang: PendingGang) -> None:
        """Write the gang's status, unless its pods show that another scheduler looks after it."""
        group, pods = gang.gang.group, gang.gang.pods.values()
        if group is not None and (
            not pods or any(self._core.serves(pod.spec.scheduler_name) for pod in pods)
        ):
            patch = partial(gang_status.patch, gang, self._core.cluster.clock)
            subresource: Literal["", "status"] = "status" if group.KIND.crd.has_status else ""
            self._core.cluster.publisher.publish(group, patch, subresource=subresource)

    def _review(self, tied: list[PendingGang], missing: list[GangKey]) -> None:
        for each in tied:
            self._follow_timeout(each)
            self.report(each)
        is_idle = not any(each.waiting for each in tied)
        if is_idle or any(each.is_preparing for each in tied):
            for each in tied:
                self._rest(each)
            return
        short = [each for each in tied if self.is_short(each)]
        for each in tied:
            self._release(each, is_short=each in short)
            if not short or each is not short[0]:
                self._rest(each)
        if short:
            self._lead(short, missing)

    def _rest(self, gang: PendingGang) -> None:
        gang.party, gang.queued_with = [], None
        gang.leave_queue()

    def _lead(self, short: list[PendingGang], missing: list[GangKey]) -> None:
        leader, queue = short[0], self._core.queue
        obstacle = self.obstacle(short, missing)
        wanted = [
            (each.gang.rules, each.quorum(), [m.pod.metadata.uid for m in each.waiting])
            for each in short
        ]
        priority = min(each.priority() for each in short)
        if leader.queued_with == (asked := (wanted, priority, obstacle)):
            return
        leader.party, leader.queued_with = short, asked
        leader.forget_answers()
        if obstacle is not None:
            leader.leave_queue()
            leader.tell(*obstacle)
            leader.party = []
            return
        order = min(each.created_at() for each in short)
        if self._core.unqueued.is_on:
            ends = (self._core.ends.of_pod(m.pod) for each in short for m in each.waiting)
            order = self._core.unqueued.order(order, max(ends, default=math.inf))
        leader.rank = (-priority, order, leader.rank[2])
        if (pause := leader.not_before - self._core.cluster.clock.now) > 0:
            leader.leave_queue()
            queue.pause(leader, pause)
        else:
            queue.add(leader)

    def _release(self, gang: PendingGang, *, is_short: bool) -> None:
        """Give each waiting member its own turn, or take that back."""
        rules, priority, created_at = gang.gang.rules, gang.priority(), gang.created_at()
        # Where no bound member counts, those left over from a start would be short for ever.
        is_started = is_short and not rules.counts_bound and bool(gang.counted())
        held = gang.held_by_sub_groups()
        is_short = self._is_below_minimum(gang) if held else is_short
        for member in gang.waiting:
            pod, uid = member.pod, member.pod.metadata.uid
            if uid in held or (is_short and not (is_started and uid in gang.proposed_with)):
                if member.goes_singly:
                    member.goes_singly = False
                    member.leave_queue()
                continue
            rank = (-priority, created_at, gang.rank[2])
            if not rules.minimum:
                own = (pod.spec.priority or 0) if rules.priority is None else priority
                rank = (-own, pod.metadata.created_at, member.rank[2])
            if not member.goes_singly or rank != member.rank:
                member.goes_singly, member.rank = True, rank
                self._core.queue.add(member)

    def _is_timed_out(self, gang: PendingGang) -> bool:
        group, due = gang.gang.group, timeout_at(gang.gang, gang.gang.rules)
        if not isinstance(group, GodelGroup) or group.status.phase == "Scheduled":
            return False
        if gang.is_timed_out or group.status.phase == "Timeout":
            return True
        is_nominated = any(each.pod.status.nominated_node_name for each in gang.members.values())
        if due is None or gang.has_proposed or is_nominated or gang_status.has_started(gang.gang):
            return False
        return self._core.cluster.clock.now >= due

    def _follow_timeout(self, gang: PendingGang) -> None:
        gang.is_timed_out = self._is_timed_out(gang)
        when, clock = timeout_at(gang.gang, gang.gang.rules), self._core.cluster.clock
        if gang.timeout is not None and gang.timeout.when != when:
            gang.timeout.cancel()
            gang.timeout = None
        if gang.timeout is None and when is not None and when > clock.now:
            gang.timeout = clock.at(when, partial(self.touch, gang))

    def of(self, member: PendingPod) -> PendingGang | None:
        return None if member.gang is None else self.gangs.get(member.gang.gang.key)

    def assign(self, member: PendingPod, gang: Gang | None) -> None:
        """Move a pending pod to this gang, or to none."""
        uid = member.pod.metadata.uid
        if member.gang is not None:
            del member.gang.members[uid]
            member.gang.touch()
        member.gang = None if gang is None else self.gangs[gang.key]
        member.goes_singly = gang is None
        if member.gang is not None:
            member.gang.members[uid] = member
            if len(member.gang.members) > WORK_PER_STEP:
                member.shape = self._core.shapes.of(member.pod)

    def _on_gang(self, gang: Gang) -> None:
        key = gang.key
        known = self.gangs.get(key)
        if known is None:
            known = self.gangs[key] = PendingGang(gang, self._context, self)
        if gang.group is None:
            # A later group of this name starts its time afresh.
            known.is_timed_out = known.has_proposed = False
        self.touch(known)
        self._touch_keys(self._ties.put(key, gang.rules.ties if gang.pods else ()))
        if gang.group is None and not gang.pods:
            del self.gangs[key]
        self._touch_keys(self._ties.naming(key))

    def _touch_keys(self, keys: Iterable[GangKey]) -> None:
        for key in keys:
            if key in self.gangs:
                self.touch(self.gangs[key])
