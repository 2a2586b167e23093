"""What one pod costs in quota, with the devices that it claims."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from moorage.cluster.store import Store
from moorage.kube.device_claims import (
    DeviceRequest,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimTemplate,
    claim_name_of,
)
from moorage.kube.device_slices import DeviceClass, class_behind
from moorage.kube.pod import Pod, PodResourceClaim
from moorage.kube.quantity import LARGEST
from moorage.queueing.workloads.pricing import Pricing


class Costs:
    """Prices a pod's requests, and adds its devices under the names of `deviceClassMappings`."""

    def __init__(self, store: Store, pricing: Pricing) -> None:
        self._pricing = pricing
        self._mapped = pricing.resource_of_class
        self._classes = store[DeviceClass]
        self._claims = store[ResourceClaim]
        self._templates = store[ResourceClaimTemplate]

    def of(self, pod: Pod, requests: Mapping[str, int]) -> dict[str, int]:
        cost = self.of_requests(requests)
        for name, count in self.of_claims(pod).items() if pod.spec.resource_claims else ():
            cost[name] = min(LARGEST, cost.get(name, 0) + count)
        return cost

    def of_requests(self, requests: Mapping[str, int]) -> dict[str, int]:
        """An extended resource that a mapped class stands behind goes by its mapping's name."""
        cost = self._pricing.cost(requests)
        mapped = {}
        for name, amount in requests.items() if self._mapped else ():
            found = class_behind(name, self._classes) if amount and "/" in name else None
            if found is not None and found.metadata.name in self._mapped:
                cost.pop(name, None)
                mapped[name] = self._mapped[found.metadata.name]
        for name, resource in mapped.items():
            cost[resource] = min(LARGEST, cost.get(resource, 0) + requests[name])
        return cost

    def of_claims(self, pod: Pod) -> Counter[str]:
        """Count the devices of a pod's own claims, less those that `objection` is about."""
        counts: Counter[str] = Counter()
        for entry in pod.spec.resource_claims:
            for request in _charged(self._spec_of(pod, entry)):
                exact = request.exactly
                if exact and (resource := self._mapped.get(exact.device_class_name)):
                    counts[resource] += exact.count
        return counts

    def has_uncountable(self, pod: Pod) -> bool:
        """Tell whether there is an objection, other than a template that may yet be seen."""
        entries = pod.spec.resource_claims
        known = [each for each in entries if each.resource_claim_name or self._spec_of(pod, each)]
        return bool(self._objection(pod, known, ""))

    def objection(self, pod: Pod, pod_set: str) -> str:
        """Say why quota cannot count a pod's claims; empty if it can."""
        return self._objection(pod, pod.spec.resource_claims, pod_set)

    def _objection(self, pod: Pod, entries: Iterable[PodResourceClaim], pod_set: str) -> str:
        for entry in entries:
            template = entry.resource_claim_template_name
            if entry.resource_claim_name:
                return (
                    f"podset {pod_set} has a resourceClaimName, and quota cannot count a claim "
                    "that others may share; use a resourceClaimTemplateName"
                )
            if (spec := self._spec_of(pod, entry)) is None:
                return f"ResourceClaimTemplate {template} of podset {pod_set} doesn't exist"
            for request in _charged(spec):
                exact = request.exactly
                if exact is None or exact.allocation_mode == "All":
                    field = "firstAvailable" if exact is None else "allocationMode All"
                    return (
                        f"ResourceClaimTemplate {template}: request {request.name} has {field}, "
                        "which quota cannot count; ask for an exact count of one class"
                    )
                if exact.device_class_name not in self._mapped:
                    return (
                        f"DeviceClass {exact.device_class_name} is not mapped in DRA configuration "
                        f"for podset {pod_set}; add it to resources.deviceClassMappings"
                    )
        return ""

    def _spec_of(self, pod: Pod, entry: PodResourceClaim) -> ResourceClaimSpec | None:
        """A claim that is made already outranks its template, which may have been replaced."""
        namespace = pod.metadata.namespace
        if entry.resource_claim_name:
            return None
        if (name := claim_name_of(pod, entry)) and (claim := self._claims.get(name, namespace)):
            return claim.spec
        template = self._templates.get(entry.resource_claim_template_name, namespace)
        return template.spec.spec if template else None


def _charged(spec: ResourceClaimSpec | None) -> Iterator[DeviceRequest]:
    for request in spec.devices.requests if spec else ():
        if not (request.exactly and request.exactly.admin_access):
            yield request
