"""The claim that moorage makes for a pod's extended resources, where classes stand behind them."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from moorage.kube.device_claims import DeviceClaim, DeviceRequest, ExactRequest, ResourceClaimSpec
from moorage.kube.device_slices import CLASS_RESOURCE_PREFIX
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod, PodSpec
from moorage.ledger.nodes import Row
from moorage.placement.devices.claims import key_of

PER_SHARED_DEVICE = 1024
"""The most requests that a device with `allowMultipleAllocations` is thought to serve."""


class ExtendedRequest(NamedTuple):
    """One request of that claim, with the containers that use its devices."""

    name: str
    containers: tuple[str, ...]
    resource: str
    class_name: str
    devices: int


def extended_requests(
    spec: PodSpec, class_by_resource: Mapping[str, str]
) -> tuple[ExtendedRequest, ...]:
    """Return a request for each resource of each container that lasts as long as the pod.

    Any other init container borrows the requests of those that start after it. What such
    containers still lack is one more request, which they share as they run one at a time.
    """
    lasting: list[ExtendedRequest] = []
    extra: dict[str, ExtendedRequest] = {}
    for request, is_lasting in reversed(list(_asked(spec, class_by_resource))):
        if is_lasting:
            lasting.insert(0, request)
            continue
        lacking = request.devices
        for at, lent in enumerate(lasting):
            if lacking > 0 and lent.resource == request.resource:
                lasting[at] = lent._replace(containers=lent.containers + request.containers)
                lacking -= lent.devices
        if lacking > 0:
            other = extra.get(request.resource, request._replace(containers=(), devices=0))
            larger = other if other.devices > lacking else request._replace(devices=lacking)
            users = request.containers + other.containers
            extra[request.resource] = larger._replace(containers=users)
    return tuple(sorted([*extra.values(), *lasting]))


def backed_on(requests: tuple[ExtendedRequest, ...], row: Row) -> tuple[ExtendedRequest, ...]:
    """Leave out the resources that the node advertises, which are ordinary there."""
    return tuple(each for each in requests if not row.node.allocatable.get(each.resource))


@lru_cache(maxsize=256)
def extended_spec(requests: tuple[ExtendedRequest, ...]) -> ResourceClaimSpec:
    exact = (DeviceRequest(r.name, ExactRequest(r.class_name, count=r.devices)) for r in requests)
    return ResourceClaimSpec(DeviceClaim(tuple(exact)))


def any_of_class(class_name: str, devices: int = 1) -> ResourceClaimSpec:
    """Return the spec of a claim for so many devices of a class."""
    return extended_spec((ExtendedRequest("any", (), "", class_name, devices),))


def extended_claim_of(pod: Pod) -> Ref:
    """Name the claim for a pod's extended resources. A repeated Create makes no second one."""
    meta, status = pod.metadata, pod.status.extended_resource_claim_status
    if status is not None and status.resource_claim_name:
        return key_of(meta.namespace, status.resource_claim_name)
    suffix = hashlib.sha256(meta.uid.encode()).hexdigest()[:5]
    return key_of(meta.namespace, f"{meta.name[:200].rstrip('.-')}-extended-resources-{suffix}")


def _asked(
    spec: PodSpec, class_by_resource: Mapping[str, str]
) -> Iterator[tuple[ExtendedRequest, bool]]:
    """Yield what each container asks for by itself, with whether it lasts as long as the pod."""
    for index, container in enumerate((*spec.init_containers, *spec.containers)):
        is_lasting = index >= len(spec.init_containers) or container.is_sidecar
        for at, (resource, count) in enumerate(sorted(container.resources.wanted.items())):
            class_name = class_by_resource.get(resource)
            if resource.startswith(CLASS_RESOURCE_PREFIX):
                class_name = resource.removeprefix(CLASS_RESOURCE_PREFIX)
            if class_name and count:
                name, users = f"container-{index}-request-{at}", (container.name,)
                yield ExtendedRequest(name, users, resource, class_name, count), is_lasting
