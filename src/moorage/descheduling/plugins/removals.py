"""The plugins that end a pod for what it is and not for where it is, and so need no place."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from moorage.descheduling.framework.args import NameFilter, Natural, Positive, Scoped, read_args
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.disruption.moves.pod_index import is_owned_by
from moorage.kube.conditions import Condition
from moorage.kube.errors import BadValue
from moorage.kube.meta import Strict
from moorage.kube.node import Node
from moorage.kube.pod import ContainerStatus, Pod
from moorage.kube.times import format_duration

_State = Literal[
    "Pending",
    "Running",
    "Succeeded",
    "Failed",
    "Unknown",
    "NodeAffinity",
    "NodeLost",
    "Shutdown",
    "UnexpectedAdmissionError",
    "ContainerCreating",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "PodInitializing",
    "Completed",
    "ContainerCannotRun",
    "DeadlineExceeded",
    "Error",
    "Evicted",
    "OOMKilled",
    "StartError",
]


class _ConditionFilter(Strict, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    min_time_since_last_transition_seconds: Natural | None = None

    def matches(self, condition: Condition, now: float) -> bool:
        steady = self.min_time_since_last_transition_seconds
        return (
            self.type in ("", condition.type)
            and self.status in ("", condition.status)
            and self.reason in ("", condition.reason)
            and (steady is None or 0 < condition.changed_at <= now - steady)
        )


class _LifeTimeArgs(Scoped, frozen=True):
    max_pod_life_time_seconds: Natural | None = None
    states: frozenset[_State] = frozenset()
    conditions: tuple[_ConditionFilter, ...] = ()
    exit_codes: frozenset[int] = frozenset()
    owner_kinds: NameFilter = NameFilter()
    including_init_containers: bool = False
    including_ephemeral_containers: bool = False


class PodLifeTime(Strategy):
    """Removes pods by their age, state, conditions or exit codes."""

    minds_finished_pods = True

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        args = self._args = read_args(_LifeTimeArgs, given)
        self._scope = args.scope()
        args.owner_kinds.checked("ownerKinds")
        if _ConditionFilter() in args.conditions:
            raise BadValue("an entry is empty; give it a type, status or reason", "conditions")
        if args.max_pod_life_time_seconds is None and not (
            args.states or args.conditions or args.exit_codes
        ):
            raise BadValue("give maxPodLifeTimeSeconds, states, conditions or exitCodes")

    def deschedule(self, nodes: Sequence[Node]) -> Steps:
        oldest_first: list[tuple[float, int, Pod]] = []
        for node in nodes:
            for pod in self.profile.pods_assigned_to_node(node.metadata.name, self._is_due):
                heapq.heappush(oldest_first, (pod.metadata.created_at, len(oldest_first), pod))
            yield
        while oldest_first:
            created_at, _, pod = heapq.heappop(oldest_first)
            age = format_duration(self.profile.clock.now - created_at)
            self.evictor.attempt(Wish(pod, f"it meets the criteria at age {age}", is_removal=True))
            yield
        return None

    def _is_due(self, pod: Pod) -> bool:
        args, now = self._args, self.profile.clock.now
        longest = args.max_pod_life_time_seconds
        if longest is not None and int(now - pod.metadata.created_at) <= longest:
            return False
        kinds = args.owner_kinds
        containers = _containers(pod, with_init=args.including_init_containers)
        if args.including_ephemeral_containers:
            containers += pod.status.ephemeral_container_statuses
        return (
            pod in self._scope
            and (
                not args.states
                or pod.status.phase in args.states
                or _has_reason(pod, containers, args.states)
            )
            and (not args.exit_codes or _has_exit_code(containers, args.exit_codes))
            and (not args.conditions or self._has_condition(pod, now))
            and (not kinds.include or is_owned_by(pod, kinds.include))
            and not is_owned_by(pod, kinds.exclude)
        )

    def _has_condition(self, pod: Pod, now: float) -> bool:
        conditions = pod.status.conditions
        return any(each.matches(one, now) for each in self._args.conditions for one in conditions)


class _FailedArgs(Scoped, frozen=True):
    min_pod_lifetime_seconds: Natural = 3600
    exclude_owner_kinds: frozenset[str] = frozenset()
    reasons: frozenset[str] = frozenset()
    exit_codes: frozenset[int] = frozenset()
    including_init_containers: bool = False


class RemoveFailedPods(Strategy):
    """Removes the pods that have failed."""

    minds_finished_pods = True

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        self._args = read_args(_FailedArgs, given)
        self._scope = self._args.scope()

    def deschedule(self, nodes: Sequence[Node]) -> Steps:
        for node in nodes:
            for pod in self.profile.pods_assigned_to_node(node.metadata.name, self._is_due):
                self.evictor.attempt(Wish(pod, "it has failed", is_removal=True))
                yield
            yield
        return None

    def _is_due(self, pod: Pod) -> bool:
        if pod.status.phase != "Failed":
            return False
        args = self._args
        containers = _containers(pod, with_init=args.including_init_containers)
        return (
            pod in self._scope
            and self.profile.clock.now - pod.metadata.created_at >= args.min_pod_lifetime_seconds
            and not is_owned_by(pod, args.exclude_owner_kinds)
            and (not args.reasons or _has_reason(pod, containers, args.reasons))
            and (not args.exit_codes or _has_exit_code(containers, args.exit_codes))
        )


class _RestartsArgs(Scoped, frozen=True, kw_only=True):
    pod_restart_threshold: Positive
    including_init_containers: bool = False
    states: frozenset[Literal["Running", "CrashLoopBackOff"]] = frozenset()


class RemovePodsHavingTooManyRestarts(Strategy):
    """Removes the pods whose containers have restarted too often."""

    minds_finished_pods = True

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        self._args = read_args(_RestartsArgs, given)
        self._scope = self._args.scope()

    def deschedule(self, nodes: Sequence[Node]) -> Steps:
        for node in nodes:
            pods = self.profile.pods_assigned_to_node(node.metadata.name, self._is_due)
            for pod in sorted(pods, key=self._restarts, reverse=True):
                reason = f"its containers have restarted {self._restarts(pod)} times"
                self.evictor.attempt(Wish(pod, reason, is_removal=True))
                yield
            yield
        return None

    def _restarts(self, pod: Pod) -> int:
        containers = _containers(pod, with_init=self._args.including_init_containers)
        return sum([each.restart_count for each in containers])

    def _is_due(self, pod: Pod) -> bool:
        args = self._args
        if self._restarts(pod) < args.pod_restart_threshold or pod not in self._scope:
            return False
        containers = _containers(pod, with_init=args.including_init_containers)
        waiting = (each.state.waiting.reason for each in containers if each.state.waiting)
        return not args.states or not args.states.isdisjoint((pod.status.phase, *waiting))


def _containers(pod: Pod, *, with_init: bool) -> tuple[ContainerStatus, ...]:
    status = pod.status
    return status.container_statuses + (status.init_container_statuses if with_init else ())


def _has_reason(pod: Pod, containers: Sequence[ContainerStatus], wanted: Collection[str]) -> bool:
    return pod.status.reason in wanted or any(each in wanted for each in _reasons(containers))


def _reasons(containers: Sequence[ContainerStatus]) -> Iterator[str]:
    for container in containers:
        for detail in (container.state.waiting, container.state.terminated):
            if detail is not None:
                yield detail.reason


def _has_exit_code(containers: Sequence[ContainerStatus], wanted: Collection[int]) -> bool:
    endings = (container.state.terminated for container in containers)
    return any(ending is not None and ending.exit_code in wanted for ending in endings)
