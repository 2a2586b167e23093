"""How many GPUs a pod's ResourceClaims ask for."""

from collections.abc import Iterator

from moorage.feature import Core
from moorage.kube.device_claims import ResourceClaim, ResourceClaimSpec, ResourceClaimTemplate
from moorage.kube.device_slices import DeviceClass, class_behind
from moorage.kube.gpu import FULL, WHOLE_GPU
from moorage.kube.pod import Pod
from moorage.kube.requests import pod_requests
from moorage.placement.devices.extended import any_of_class
from moorage.placement.devices.gpus import is_gpu, percent_of_gpu
from moorage.placement.devices.needs import RequestOption, offer_of


def claimed_percent(core: Core, pod: Pod) -> int:
    """Estimate the GPUs that a pod or stand-in claims, by the first device that suits a request."""
    requests = (r for spec in _specs_of(core, pod) for r in core.devices.needs.of(spec).requests)
    return sum(_asked(core, options[0]) for options in requests if options)


def _specs_of(core: Core, pod: Pod) -> Iterator[ResourceClaimSpec]:
    store, namespace = core.cluster.store, pod.metadata.namespace
    for entry in pod.spec.resource_claims:
        if claim := store[ResourceClaim].get(entry.resource_claim_name, namespace):
            yield claim.spec
        elif made := store[ResourceClaimTemplate].get(
            entry.resource_claim_template_name, namespace
        ):
            yield made.spec.spec
    for name, count in pod_requests(pod.spec).items():
        # That one counts as GPUs whatever stands behind it.
        if name != WHOLE_GPU and "/" in name and (found := class_behind(name, store[DeviceClass])):
            yield any_of_class(found.metadata.name, count)


def _asked(core: Core, option: RequestOption) -> int:
    request = option.spec
    if request.admin_access:
        return 0
    for row in core.ledger.nodes:
        if matching := offer_of(core.devices.inventory.supply(row), option).matching:
            count = len(matching) if request.allocation_mode == "All" else request.count
            return count * percent_of_gpu(*matching[0]) if is_gpu(matching[0].device) else 0
    # Its nodes may have yet to be ordered.
    return FULL * request.count if "gpu" in request.device_class_name else 0
