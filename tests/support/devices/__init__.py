"""Terse builders of the objects of Dynamic Resource Allocation, as plain dictionaries."""

from tests.support import builders as b
from tests.support import manifests as m

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
PROTECTION = "resource.kubernetes.io/delete-protection"


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", driver=DRIVER, **spec):
    spec = {"selectors": selectors(f"device.driver == '{driver}'"), **spec}
    return b.manifest(API, "DeviceClass", name, spec=spec)


def device(name, attributes=None, **fields):
    types = {str: "string", int: "int", bool: "bool"}
    typed = {key: {types[type(value)]: value} for key, value in (attributes or {}).items()}
    return {"name": name, **({"attributes": typed} if typed else {}), **fields}


def resource_slice(node, devices, *, driver=DRIVER, annotations=None, **spec):
    """`devices` is a list of them, or how many there are."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}", {"type": "gpu"}) for index in range(devices)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices, **spec}
    return b.manifest(API, "ResourceSlice", f"{node}-{driver}", annotations=annotations, spec=spec)


def request(count=1, *, name="gpu", of="gpu", where=None, **exactly):
    exactly = {"deviceClassName": of, **({"count": count} if count else {}), **exactly}
    return {"name": name, "exactly": exactly | ({"selectors": selectors(where)} if where else {})}


def _claim_spec(requests, constraints):
    given = {"constraints": constraints} if constraints else {}
    return {"devices": {"requests": list(requests or [request()]), **given}}


def claim(name, *requests, namespace="default", constraints=None):
    spec = _claim_spec(requests, constraints)
    return b.manifest(API, "ResourceClaim", name, namespace=namespace, spec=spec)


def claim_template(name, *requests, namespace="default", constraints=None):
    spec = {"spec": _claim_spec(requests, constraints)}
    return b.manifest(API, "ResourceClaimTemplate", name, namespace=namespace, spec=spec)


def allocated(unallocated, node, *devices, to=(), driver=DRIVER):
    """The claim with these devices for its first request. `to` maps pods' names to their UIDs."""
    name = unallocated["spec"]["devices"]["requests"][0]["name"]
    results = [{"request": name, "driver": driver, "pool": node, "device": d} for d in devices]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    status = {
        "allocation": {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [term]},
        }
    }
    if to:
        status["reservedFor"] = [{"resource": "pods", "name": k, "uid": v} for k, v in to.items()]
    meta = unallocated["metadata"] | {"finalizers": [PROTECTION]}
    return unallocated | {"metadata": meta, "status": status}


def from_template(name):
    """Keywords for `builders.pod` and its like."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def sharing(name):
    """Keywords for `builders.pod` and its like."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}


def results_of(claim):
    return m.dig(claim, "status", "allocation", "devices", "results", default=[])


def in_use(claims):
    """The pool and name of every allocated device, sorted."""
    return sorted((each["pool"], each["device"]) for one in claims for each in results_of(one))
