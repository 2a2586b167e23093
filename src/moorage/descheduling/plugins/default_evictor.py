"""The Kubernetes descheduler's filter, and eviction straight through the Eviction API."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import field

from moorage.descheduling.framework import protections
from moorage.descheduling.framework.args import Labels, Natural, read_args, seconds_in, selector_of
from moorage.descheduling.framework.order import PREFER_NO_EVICTION
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protections import Check, PriorityThreshold
from moorage.descheduling.framework.protector import Protector
from moorage.descheduling.framework.protocols import EvictOptions
from moorage.disruption.moves import immovable
from moorage.disruption.moves.pod_index import owner_of
from moorage.kube.errors import BadValue
from moorage.kube.meta import Strict
from moorage.kube.node import Namespace
from moorage.kube.pod import Pod
from moorage.kube.storage import PersistentVolumeClaim
from moorage.kube.times import seconds_of
from moorage.ledger.arrays import Mask

_Default = Literal["PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"]
_Extra = Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"]


class _StorageClass(Strict, frozen=True):
    name: str


class _Claims(Strict, frozen=True):
    protected_storage_classes: tuple[_StorageClass, ...] = ()


class _Config(Strict, frozen=True):
    claims: _Claims = field(default=_Claims(), name="PodsWithPVC")


class _Protections(Strict, frozen=True):
    default_disabled: tuple[_Default, ...] = ()
    extra_enabled: tuple[_Extra, ...] = ()
    config: _Config = _Config()


class _Args(Strict, frozen=True):
    node_selector: str = ""
    label_selector: Labels | None = None
    namespace_label_selector: Labels | None = None
    priority_threshold: PriorityThreshold = PriorityThreshold()
    node_fit: bool = False
    min_replicas: Natural = 0
    min_pod_age: str = ""
    no_eviction_policy: Literal["", "Preferred", "Mandatory"] = ""
    pod_protections: _Protections = _Protections()
    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_failed_bare_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = field(default=False, name="ignorePodsWithoutPDB")

    def switched(self) -> set[str]:
        """Return the protections that differ from their default."""
        flags = {
            "PodsWithLocalStorage": self.evict_local_storage_pods,
            "DaemonSetPods": self.evict_daemon_set_pods,
            "SystemCriticalPods": self.evict_system_critical_pods,
            "FailedBarePods": self.evict_failed_bare_pods,
            "PodsWithPVC": self.ignore_pvc_pods,
            "PodsWithoutPDB": self.ignore_pods_without_pdb,
        }
        flagged = {name for name, is_set in flags.items() if is_set}
        listed = {*self.pod_protections.default_disabled, *self.pod_protections.extra_enabled}
        if flagged and listed:
            problem = "it is given beside an older evict... or ignore... flag; use only the lists"
            raise BadValue(problem, "podProtections")
        return flagged.union(listed)


class DefaultEvictor(Protector):
    """Applies the Kubernetes descheduler's protections, and evicts directly."""

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        args = self._args = read_args(_Args, given)
        args.priority_threshold.check()
        self._profile, self._mover = profile, profile.mover
        self._nodes = selector_of(args.node_selector, "nodeSelector")
        self._namespaces = selector_of(args.namespace_label_selector, "namespaceLabelSelector")
        self._min_age_seconds = seconds_in(args.min_pod_age, "minPodAge")
        classes = args.pod_protections.config.claims.protected_storage_classes
        self._protected_classes = {each.name for each in classes}
        self._checks = self._chosen_checks(args)

    def protection(self, pod: Pod) -> str:
        return protections.first_refusal(self._checks, pod)

    def objection(self, pod: Pod) -> str:
        if self._namespaces.requirements:
            namespace = self._profile.store[Namespace].get(pod.metadata.namespace)
            if namespace is None or not self._namespaces.matches(namespace.metadata.labels):
                return "its namespace is outside the namespaceLabelSelector"
        return (
            protections.no_other_node(pod, self._nodes, self._mover.destinations)
            if self._args.node_fit
            else ""
        )

    def destinations(self) -> Mask:
        return self._profile.ledger.nodes.matching(self._nodes)

    def evict(self, pod: Pod, options: EvictOptions) -> bool:
        return self._profile.request_eviction(pod, options)

    def _chosen_checks(self, args: _Args) -> list[Check]:
        switched = args.switched()
        spares_critical = "SystemCriticalPods" not in switched
        is_on: dict[Check, object] = {
            immovable.unmanaged: True,
            immovable.bare: "FailedBarePods" not in switched,
            immovable.bare_unless_failed: "FailedBarePods" in switched,
            immovable.daemon: "DaemonSetPods" not in switched,
            immovable.critical: spares_critical,
            immovable.local_storage: "PodsWithLocalStorage" not in switched,
            self._protected_claim: "PodsWithPVC" in switched,
            self._without_budget: "PodsWithoutPDB" in switched,
            _resource_claims: "PodsWithResourceClaims" in switched,
            _prefers_to_stay: args.no_eviction_policy == "Mandatory",
            self._too_few_replicas: args.min_replicas > 1,
            self._too_young: args.min_pod_age,
        }
        checks = [check for check, wanted in is_on.items() if wanted]
        if spares_critical:
            checks += protections.too_important(
                args.priority_threshold, self._profile.store, self._profile.state
            )
        return checks + protections.unselected(selector_of(args.label_selector, "labelSelector"))

    def _protected_claim(self, pod: Pod) -> str:
        if not self._protected_classes:
            return protections.volume_claim(pod)
        claims = self._profile.store[PersistentVolumeClaim]
        for volume in pod.spec.volumes:
            if source := volume.persistent_volume_claim:
                claim = claims.get(source.claim_name, pod.metadata.namespace)
                if claim is None or claim.class_name in self._protected_classes:
                    return f"its claim {source.claim_name} is missing or of a protected class"
        return ""

    def _without_budget(self, pod: Pod) -> str:
        return "" if self._mover.limits.has_budget(pod) else "it has no PodDisruptionBudget"

    def _too_few_replicas(self, pod: Pod) -> str:
        owner, fewest = owner_of(pod), self._args.min_replicas
        if owner is None or len(pod.metadata.owner_references) > 1:
            return ""
        is_enough = len(self._mover.pod_index.owned_by(owner)) >= fewest
        return "" if is_enough else f"its owner has fewer than {fewest} pods"

    def _too_young(self, pod: Pod) -> str:
        started = pod.status.start_time
        if started and self._profile.now - seconds_of(started) >= self._min_age_seconds:
            return ""
        return f"it is younger than {self._args.min_pod_age}"


def _resource_claims(pod: Pod) -> str:
    return "it has resource claims" if pod.spec.resource_claims else ""


def _prefers_to_stay(pod: Pod) -> str:
    return "it prefers no eviction" if PREFER_NO_EVICTION in pod.metadata.annotations else ""
