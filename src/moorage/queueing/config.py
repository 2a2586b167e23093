"""Kueue's `Configuration` document: the parts that change a decision."""

from dataclasses import dataclass
from typing import Literal

from moorage.job_kinds import JobKind, JobKinds
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, Unsupported, in_field
from moorage.kube.job_objects import VolcanoJob
from moorage.kube.kueue import GROUP, Count
from moorage.kube.meta import Fields, Strict
from moorage.kube.selectors import LabelSelector, Selector
from moorage.kube.times import parse_duration
from moorage.queueing.fair_config import (
    FairSharingPolicy,
    FairSharingSection,
    PastUsagePolicy,
    PastUsageSection,
)
from moorage.queueing.workloads.pricing import DeviceClassMapping, Pricing, Transformation

DEFAULTING_GATE = "LocalQueueDefaulting"
_API_VERSIONS = (f"config.{GROUP}/v1beta2", f"config.{GROUP}/v1beta1")


@dataclass(frozen=True, slots=True)
class PodsReadyPolicy:
    """The settings of `waitForPodsReady`."""

    timeout_seconds: float
    recovery_seconds: float | None
    blocks_admission: bool
    keeps_age: bool
    """Whether a Workload that timed out queues again by its creation, not by its eviction."""
    most_requeues: int | None
    backoff_base_seconds: int
    backoff_max_seconds: int


@dataclass(frozen=True, slots=True)
class QueueingConfig:
    """The settings that queueing takes from Kueue's `Configuration`."""

    pods_ready: PodsReadyPolicy | None = None
    pricing: Pricing = Pricing()  # noqa: RUF009
    managed_namespaces: Selector | None = None
    frameworks: tuple[str, ...] | None = None
    """`None` serves every kind of job. Jobs and pods are served whatever it says."""
    uses_default_queue: bool | None = None
    """`None` is off too, but nobody has said so."""
    manages_unlabelled: bool = False
    has_recovery_timeout: bool = False
    """Whether one is given, even if it is 0, which turns recovery off."""
    fair_sharing: FairSharingPolicy | None = None
    past_usage: PastUsagePolicy | None = None

    @property
    def advice(self) -> str:
        """What to say at the start of a timeout that Kueue would have and this lacks."""
        if self.has_recovery_timeout:
            return ""
        return (
            "no recoveryTimeout is set, so a job that has lost a pod for good keeps its quota, "
            "where current Kueue by default requeues it after 30 minutes; set "
            "waitForPodsReady.recoveryTimeout in the Configuration to 30m, or to 0s for none"
        )

    def served(self, kinds: JobKinds) -> list[JobKind]:
        """Return the kinds of job that are queued. The list decides only of those Kueue has."""
        return [
            each
            for each in kinds
            if self.frameworks is None
            or each.framework in self.frameworks
            or each.object_type is VolcanoJob
            or each.object_type.KIND in kinds.described
        ]

    def unserved(self, kinds: JobKinds) -> list[str]:
        """Return the listed frameworks that are no known kind of job."""
        known = {"batch/job", "pod", *(each.framework for each in kinds)}
        return [each for each in self.frameworks or () if each not in known]


class _Requeuing(Strict, frozen=True):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 3600


class _WaitForPodsReady(Strict, frozen=True):
    enable: bool | None = None
    timeout: str = ""
    recovery_timeout: str = ""
    block_admission: bool | None = None
    requeuing_strategy: _Requeuing = _Requeuing()


class _Resources(Fields, frozen=True):
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()
    quota_check_strategy: str = ""


class _Integrations(Fields, frozen=True):
    frameworks: tuple[str, ...] | None = None


class _Configuration(Fields, frozen=True):
    api_version: str
    wait_for_pods_ready: _WaitForPodsReady | None = None
    resources: _Resources = _Resources()
    integrations: _Integrations = _Integrations()
    managed_jobs_namespace_selector: LabelSelector | None = None
    manage_jobs_without_queue_name: bool = False
    feature_gates: dict[str, bool] | None = None
    fair_sharing: FairSharingSection | None = None
    admission_fair_sharing: PastUsageSection | None = None

    @property
    def is_old(self) -> bool:
        return self.api_version.endswith("/v1beta1")

    def turns_on(self, section: FairSharingSection | _WaitForPodsReady | None) -> bool:
        """Tell whether a section is on: by `enable: true` in v1beta1, by being there in v1beta2."""
        if section is None:
            return False
        return not self.is_old if section.enable is None else section.enable


def read_config(document: Document | None) -> QueueingConfig:
    """Read the `Configuration`, or give the defaults. Raises `InputError`."""
    if document is None:
        return QueueingConfig()
    try:
        return _config_of(from_dict(_Configuration, document.body))
    except BadValue as error:
        raise document.error(error) from None


def _config_of(given: _Configuration) -> QueueingConfig:
    if given.api_version not in _API_VERSIONS:
        raise BadValue(f"use {' or '.join(_API_VERSIONS)}", "apiVersion")
    resources = given.resources
    unsupported = {
        **{
            f"resources.deviceClassMappings[{index}].sources": bool(each.sources)
            for index, each in enumerate(resources.device_class_mappings)
        },
        "resources.quotaCheckStrategy": resources.quota_check_strategy == "IgnoreUndeclared",
    }
    for field, is_asked in unsupported.items():
        if is_asked:
            raise Unsupported("moorage does not support this; remove it", field)
    namespaces, wait = given.managed_jobs_namespace_selector, given.wait_for_pods_ready
    if namespaces:
        namespaces.check("managedJobsNamespaceSelector")
    fair, past = given.fair_sharing, given.admission_fair_sharing
    is_fair = given.turns_on(fair)
    return QueueingConfig(
        _pods_ready(given),
        Pricing(
            resources.exclude_resource_prefixes,
            resources.transformations,
            resources.device_class_mappings,
        ),
        namespaces.compiled() if namespaces else None,
        uses_default_queue=(given.feature_gates or {}).get(DEFAULTING_GATE),
        manages_unlabelled=given.manage_jobs_without_queue_name,
        has_recovery_timeout=bool(given.turns_on(wait) and wait and wait.recovery_timeout),
        fair_sharing=fair.policy(has_past_usage=bool(past)) if fair and is_fair else None,
        past_usage=past.policy() if past else None,
        frameworks=given.integrations.frameworks or None,
    )


def _pods_ready(given: _Configuration) -> PodsReadyPolicy | None:
    wait = given.wait_for_pods_ready
    if wait is None or not given.turns_on(wait):
        return None
    timeout = _seconds(wait.timeout or ("5m" if given.is_old else "30m"), "timeout")
    if not timeout:
        raise BadValue("no pod is ready at once; give it some time", "waitForPodsReady.timeout")
    strategy = wait.requeuing_strategy
    return PodsReadyPolicy(
        timeout,
        _seconds(wait.recovery_timeout or "0", "recoveryTimeout") or None,
        given.is_old if wait.block_admission is None else wait.block_admission,
        strategy.timestamp == "Creation",
        strategy.backoff_limit_count,
        strategy.backoff_base_seconds,
        strategy.backoff_max_seconds,
    )


def _seconds(text: str, field: str) -> float:
    with in_field(f"waitForPodsReady.{field}"):
        return parse_duration(text)
