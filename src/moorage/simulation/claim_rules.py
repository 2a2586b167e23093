"""What the API server fills into the objects of `resource.k8s.io`, and which writes it refuses."""

from collections.abc import Callable

from moorage.kube.device_claims import MOST_ALLOCATED, MOST_CONSUMERS
from moorage.kube.device_slices import GROUP
from moorage.kube.document import Document
from moorage.kube.errors import BadValue
from moorage.kube.meta import Json
from moorage.simulation.merging import dig, without

DEVICE_FIELDS = ("driver", "pool", "device", "shareID")
_CONVERTED = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")
_BETAS = (f"{GROUP}/v1beta1", f"{GROUP}/v1beta2")


def reserved_for(claim: Json) -> list[Json]:
    return dig(claim, "status", "reservedFor") or []


def results_of(claim: Json) -> list[Json]:
    return dig(claim, "status", "allocation", "devices", "results") or []


def device_key(result: Json) -> tuple[object, ...]:
    """Identify what an allocation's result, or a driver's report on it, is about."""
    return tuple(result.get(each) for each in DEVICE_FIELDS)


def defaulted_claim_spec(spec: Json) -> Json:
    """Return a claim's spec with the defaults of its requests. One that has them all is kept."""
    defaulted = _with_each(spec, "devices", "requests", _defaulted_request)
    # The claims of one template share its spec.
    return spec if defaulted == spec else defaulted


def asks_for_admin_access(spec: Json) -> bool:
    requests = dig(spec, "devices", "requests") or ()
    return any(dig(each, "exactly", "adminAccess") for each in requests)


def as_v1(document: Document) -> Document:
    """Convert an object of `v1beta1` or `v1beta2`, as the API server does. Raises `BadValue`."""
    body = document.body
    if not body["apiVersion"].startswith(f"{GROUP}/") or body["kind"] not in _CONVERTED:
        return document
    if body["apiVersion"] == f"{GROUP}/v1":
        return document
    if body["apiVersion"] not in _BETAS:
        raise BadValue(f"no cluster with {GROUP}/v1 serves this; rewrite it as that", "apiVersion")
    if body["apiVersion"] == _BETAS[0]:
        body = _with_fields_of_v1(body)
    return Document({**body, "apiVersion": f"{GROUP}/v1"}, document.source)


def _with_fields_of_v1(body: Json) -> Json:
    kind, spec = body["kind"], body.get("spec")
    if not isinstance(spec, dict):
        return body
    if kind == "ResourceSlice":
        return _with_each(body, "spec", "devices", _without_basic)
    if kind == "ResourceClaim":
        return {**body, "spec": _with_each(spec, "devices", "requests", _with_exactly)}
    if kind == "ResourceClaimTemplate" and isinstance(inner := spec.get("spec"), dict):
        converted = _with_each(inner, "devices", "requests", _with_exactly)
        return {**body, "spec": {**spec, "spec": converted}}
    return body


def checked_write(old: Json, new: Json, *, to_status: bool) -> Json:
    """Return what a client's change of a claim stores. Raises `BadValue` if it is refused."""
    if not to_status:
        if new.get("spec") != old.get("spec"):
            raise BadValue("field is immutable", "spec")
        given = set(new["metadata"].get("finalizers") or ())
        is_leaving = "deletionTimestamp" in old["metadata"]
        if is_leaving and not given.issubset(old["metadata"].get("finalizers") or ()):
            raise BadValue("no new finalizers can be added while deleting", "metadata.finalizers")
        return new
    _check_allocation(old, new)
    _check_consumers(old, new)
    status = without(new.get("status", {}), ("devices",))
    allocated = set(map(device_key, results_of(new)))
    reports = dig(new, "status", "devices") or ()
    if kept := [each for each in reports if device_key(each) in allocated]:
        status["devices"] = kept
    return {**old, "status": status}


def _check_allocation(old: Json, new: Json) -> None:
    before, after = (dig(each, "status", "allocation") for each in (old, new))
    if after is None or after == before:
        return
    if before is not None:
        raise BadValue("field is immutable", "status.allocation")
    field = "status.allocation.devices.results"
    if len(results_of(new)) > MOST_ALLOCATED:
        raise BadValue(f"must have at most {MOST_ALLOCATED} items", field)
    names = set()
    for request in dig(new, "spec", "devices", "requests") or ():
        names.add(name := request.get("name"))
        names.update(f"{name}/{each.get('name')}" for each in request.get("firstAvailable") or ())
    if not names.issuperset(each.get("request") for each in results_of(new)):
        raise BadValue("must name a request or subrequest of the claim", field)


def _check_consumers(old: Json, new: Json) -> None:
    field, consumers = "status.reservedFor", reserved_for(new)
    if consumers and dig(new, "status", "allocation") is None:
        raise BadValue("may not be specified when `allocated` is not set", field)
    if len(consumers) > MOST_CONSUMERS:
        raise BadValue(f"must have at most {MOST_CONSUMERS} items", field)
    added = [each for each in consumers if each not in reserved_for(old)]
    if not all(each.get(key) for each in added for key in ("resource", "name", "uid")):
        raise BadValue("resource, name and uid are required", field)
    uids = [each["uid"] for each in consumers if each.get("uid")]
    if len(set(uids)) < len(uids):
        raise BadValue("duplicate uid", field)
    if added and "deletionTimestamp" in old["metadata"]:
        raise BadValue("new entries may not be added while `deletionTimestamp` is set", field)


def _with_each(body: Json, section: str, field: str, change: Callable[[Json], Json]) -> Json:
    """Change each object in a list. What is malformed stays, for decoding to name."""
    if not isinstance(items := dig(body, section, field), list):
        return body
    changed = [change(each) if isinstance(each, dict) else each for each in items]
    return {**body, section: {**body[section], field: changed}}


def _defaulted_request(request: Json) -> Json:
    if "exactly" in request:
        request = {**request, "exactly": _counted(request["exactly"])}
    if "firstAvailable" in request:
        request = {**request, "firstAvailable": list(map(_counted, request["firstAvailable"]))}
    return request


def _counted(request: Json) -> Json:
    request = {**request, "allocationMode": request.get("allocationMode") or "ExactCount"}
    if request["allocationMode"] == "ExactCount" and request.get("count", 0) == 0:
        request["count"] = 1
    if tolerations := request.get("tolerations"):
        request["tolerations"] = [{"operator": "Equal", **each} for each in tolerations]
    return request


def _without_basic(device: Json) -> Json:
    basic = device.get("basic")
    return without(device, ("basic",)) | basic if isinstance(basic, dict) else device


def _with_exactly(request: Json) -> Json:
    if "firstAvailable" in request or "exactly" in request:
        return request
    return {"name": request.get("name", ""), "exactly": without(request, ("name",))}
