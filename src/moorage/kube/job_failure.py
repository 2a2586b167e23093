"""What the Job controller makes of a pod that fails or is evicted."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta
from msgspec.structs import replace

from moorage.kube.conditions import Condition
from moorage.kube.meta import Fields
from moorage.kube.pod import ContainerState, ContainerStatus, Pod, StateDetail

INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
"""On a pod: how many pods of its index have failed before it."""
DISRUPTION_TARGET = "DisruptionTarget"
NO_LIMIT = 2**31 - 1

Limit = Annotated[int, Meta(ge=0, le=NO_LIMIT)]
Action = Literal["Count", "Ignore", "FailIndex", "FailJob"]

_DEFAULT_BACKOFF_LIMIT = 6
_KILLED_BY_SIGNAL = (137, 143)


class OnExitCodes(Fields, frozen=True):
    operator: str = ""
    values: tuple[int, ...] = ()
    container_name: str | None = None

    def cause(self, pod: Pod) -> str:
        """Return which of the pod's containers ended with such a code, if any did."""
        for each in pod.status.container_statuses + pod.status.init_container_statuses:
            code = each.state.terminated.exit_code if each.state.terminated else 0
            is_match = self.operator == ("In" if code in self.values else "NotIn")
            if code and is_match and self.container_name in (None, each.name):
                return f"Container {each.name} for pod {pod.ref} failed with exit code {code}"
        return ""


class OnCondition(Fields, frozen=True):
    type: str = ""
    status: str = "True"


class FailureRule(Fields, frozen=True):
    """One rule of a `podFailurePolicy`."""

    action: Action
    on_exit_codes: OnExitCodes | None = None
    on_pod_conditions: tuple[OnCondition, ...] = ()

    def cause(self, pod: Pod) -> str:
        """Return what of a failed pod matches this rule; nothing if it does not match."""
        if self.on_exit_codes is not None:
            return self.on_exit_codes.cause(pod)
        for each in pod.status.conditions:
            if OnCondition(each.type, each.status) in self.on_pod_conditions:
                return f"Pod {pod.ref} has condition {each.type}"
        return ""


class FailurePolicy(Fields, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class Ruling(NamedTuple):
    """What one failed pod means for its Job. All but `Ignore` count towards `backoffLimit`."""

    action: Action = "Count"
    message: str = ""


class FailureRules(Fields, frozen=True):
    """The fields of a Job's spec that say how many failures it outlives."""

    backoff_limit: Limit | None = None
    backoff_limit_per_index: Limit | None = None
    max_failed_indexes: Limit | None = None
    pod_failure_policy: FailurePolicy | None = None
    pod_replacement_policy: Literal["", "TerminatingOrFailed", "Failed"] = ""

    @property
    def most_failures(self) -> int:
        """`backoffLimit`, with its default."""
        if self.backoff_limit is not None:
            return self.backoff_limit
        return _DEFAULT_BACKOFF_LIMIT if self.backoff_limit_per_index is None else NO_LIMIT

    @property
    def awaits_failed_phase(self) -> bool:
        """Whether a deleted pod is counted and replaced only once it has stopped."""
        return self.pod_replacement_policy == "Failed" or self.pod_failure_policy is not None

    def ruling(self, pod: Pod, index_failures: int) -> Ruling:
        """Judge a failed pod, before which `index_failures` pods of its index have failed."""
        ruling = Ruling()
        for at, rule in enumerate(self.pod_failure_policy.rules if self.pod_failure_policy else ()):
            if cause := rule.cause(pod):
                ruling = Ruling(rule.action, f"{cause} matching {rule.action} rule at index {at}")
                break
        limit = self.backoff_limit_per_index
        if ruling.action == "Count" and limit is not None and index_failures >= limit:
            return ruling._replace(action="FailIndex")
        return ruling


def index_failures_before(pod: Pod) -> int:
    text = pod.metadata.annotations.get(INDEX_FAILURES, "")
    return int(text) if text.isdecimal() and len(text) <= 10 else 0


def eviction_fails_job(rules: FailureRules, pod: Pod, failed: int) -> bool:
    """Return whether evicting a Job's pod would fail the Job, at once or through its index.

    `failed` is the Job's `status.failed`, plus its other pods that are being evicted. How the
    containers will exit is not known, so both SIGKILL and SIGTERM are allowed for.
    """
    rulings = (
        rules.ruling(_evicted(pod, code), index_failures_before(pod)) for code in _KILLED_BY_SIGNAL
    )
    return any(
        failed >= rules.most_failures if action == "Count" else action != "Ignore"
        for action, _ in rulings
    )


def _evicted(pod: Pod, exit_code: int) -> Pod:
    ended = ContainerState(terminated=StateDetail(exit_code=exit_code))
    started = pod.spec.containers if pod.spec.node_name else ()
    status = replace(
        pod.status,
        conditions=(*pod.status.conditions, Condition(DISRUPTION_TARGET, "True")),
        container_statuses=tuple(ContainerStatus(each.name, state=ended) for each in started),
    )
    return replace(pod, status=status)
