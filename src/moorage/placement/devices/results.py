"""What a claim's `status.allocation` says of the devices that were chosen for it."""

import math
import uuid
from collections.abc import Mapping, Sequence
from functools import lru_cache

from moorage.cluster.store import Table
from moorage.kube.device_claims import ExactRequest, ResourceClaim
from moorage.kube.device_slices import DeviceClass
from moorage.kube.encode import to_json
from moorage.kube.meta import Json
from moorage.kube.quantity import format_amount
from moorage.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from moorage.kube.times import format_time
from moorage.ledger.allocation import Amount, ClaimChoice, Grant
from moorage.placement.devices.inventory import PoolDevice


def reach_of(devices: Sequence[PoolDevice], node_name: str) -> NodeSelector | None:
    """Select the nodes from which all these devices can be used; `None` if any node will do."""
    if any(each.node_name or each.spec.binds_to_node for each in devices):
        return _only(node_name)
    selectors = (each.node_selector for each in devices if each.node_selector)
    terms = [term for each in selectors for term in each.node_selector_terms[:1]]
    if not terms:
        return None
    expressions = dict.fromkeys(one for each in terms for one in each.match_expressions)
    fields = dict.fromkeys(one for each in terms for one in each.match_fields)
    return NodeSelector((NodeSelectorTerm(tuple(expressions), tuple(fields)),))


def allocation_json(
    claim: ResourceClaim,
    choice: ClaimChoice,
    devices: Sequence[PoolDevice],
    classes: Table[DeviceClass],
    now: float,
) -> Json | None:
    """`devices` has one for each grant. Return `None` if the grants are not for this spec."""
    requests = {
        each.name if each.exactly else f"{each.name}/{one.name}": one
        for each in claim.spec.devices.requests
        for one in each.alternatives
    }
    served = {each.request: None for each in choice.grants}
    if not served.keys() <= requests.keys() or len(served) != len(claim.spec.devices.requests):
        return None
    results = [
        _result(claim, grant, device, requests[grant.request])
        for grant, device in zip(choice.grants, devices, strict=True)
    ]
    allocation: Json = {"devices": {"results": results} if results else {}}
    if config := _config(claim, {name: requests[name] for name in served}, classes):
        allocation["devices"]["config"] = config
    if choice.reach is not None:
        allocation["nodeSelector"] = to_json(choice.reach)
    if any(each.spec.binding_conditions for each in devices):
        allocation["allocationTimestamp"] = format_time(now)
    return allocation


@lru_cache(maxsize=8192)
def _only(node_name: str) -> NodeSelector:
    field = Requirement("metadata.name", "In", (node_name,))
    return NodeSelector((NodeSelectorTerm(match_fields=(field,)),))


def _result(claim: ResourceClaim, grant: Grant, device: PoolDevice, request: ExactRequest) -> Json:
    driver, pool = grant.pool
    result: Json = {
        "request": grant.request,
        "driver": driver,
        "pool": pool,
        "device": grant.device,
    }
    if grant.is_admin:
        result["adminAccess"] = True
    if request.tolerations:
        result["tolerations"] = to_json(request.tolerations)
    if grant.share is not None:
        # New for each allocation, and yet the same in each run of a simulation.
        meta = claim.metadata
        seed = f"{meta.uid} {meta.resource_version} {grant.request} {device}"
        result["shareID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, seed))
        if grant.share:
            result["consumedCapacity"] = {name: as_quantity(each) for name, each in grant.share}
    if device.spec.binding_conditions:
        result["bindingConditions"] = list(device.spec.binding_conditions)
        result["bindingFailureConditions"] = list(device.spec.binding_failure_conditions)
    return result


def as_quantity(amount: Amount) -> str:
    if amount.denominator == 1:
        return format_amount("memory", amount.numerator)
    return (
        f"{amount * 1000}m" if (amount * 1000).denominator == 1 else f"{math.ceil(amount * 10**9)}n"
    )


def _config(
    claim: ResourceClaim, served: Mapping[str, ExactRequest], classes: Table[DeviceClass]
) -> list[Json]:
    by_class: dict[str, list[str]] = {}
    for name, request in served.items():
        by_class.setdefault(request.device_class_name, []).append(name)
    config: list[Json] = [
        {**entry, "source": "FromClass", "requests": names}
        for class_name, names in by_class.items()
        if (found := classes.get(class_name))
        for entry in found.spec.config
    ]
    known = [*served, *(name.partition("/")[0] for name in served)]
    for entry in claim.spec.devices.config:
        listed = entry.get("requests")
        if not (isinstance(listed, list) and listed) or any(each in known for each in listed):
            config.append({**entry, "source": "FromClaim"})
    return config
