"""Builds Reservations, and recounts their promises from API objects alone.

Nothing here may be imported from moorage.
"""

import json
from collections import Counter

from tests.support import builders as b
from tests.support import manifests as m

K = "scheduling.koordinator.sh/"
ALLOCATED = f"{K}reservation-allocated"

_OF_SPEC = ("ttl", "expires", "allocatePolicy", "unschedulable", "taints", "preAllocation")


def reservation(name, *, app="web", owners=None, once=False, labels=None, annotations=None, **rest):
    """Reusable, and owned by the pods labelled `app: web`, unless told otherwise.

    Other keywords are fields of its spec, `status`, `arrives_after`, `pod_labels` for its
    template's, or those of `builders.template`.
    """
    spec = {key: rest.pop(key) for key in (*_OF_SPEC, "preAllocationPolicy") if key in rest}
    more = {"status": rest.pop("status")} if "status" in rest else {}
    if arrival := rest.pop("arrives_after", None):
        annotations = {**(annotations or {}), "moorage.dev/arrives-after": arrival}
    spec |= {
        "allocateOnce": once,
        "owners": [{"labelSelector": {"matchLabels": {"app": app}}}] if owners is None else owners,
        "template": b.template(labels=rest.pop("pod_labels", None), **rest),
    }
    version = f"{K}v1alpha1"
    return b.manifest(
        version, "Reservation", name, labels=labels, annotations=annotations, spec=spec, **more
    )


def joined(pod, key="name"):
    """The name, or the uid, of the reservation that the pod is a member of."""
    return json.loads(m.dig(pod, "metadata", "annotations", ALLOCATED) or "{}").get(key)


def no_reservation_loses_its_room(scene):
    booked = {}
    for each in scene.reservations:
        if m.dig(each, "status", "phase") == "Available":
            booked.setdefault(each["status"]["nodeName"], []).append(each)
    for name, node, pods in scene.touched() if booked else ():
        if name not in booked:
            continue
        # These may sit in an idle part, and may have come after the others.
        counted = [key for key in pods if not (key in scene.placed and _ignores(pods[key]))]
        used = sum((scene.requests[key] for key in counted), Counter())
        idle = {_uid(each): _size(each) - _allocated(scene, each) for each in booked[name]}
        for key in (key for key in counted if key in scene.placed):
            kept = sum(
                (part for uid, part in idle.items() if uid != joined(pods[key], "uid")), Counter()
            )
            for resource in scene.requests[key].keys() & kept.keys():
                if used[resource] + kept[resource] > m.allocatable(node).get(
                    resource, float("inf")
                ):
                    yield f"pod {key} takes {resource} that is reserved on node {name}"


def every_member_may_be_one(scene):
    by_uid = {_uid(each): each for each in scene.reservations}
    for key, pod in scene.placed.items() if by_uid else ():
        if (booked := by_uid.get(joined(pod, "uid"))) is None:
            continue
        name, spec = m.name_of(booked), booked["spec"]
        if not any(_fits(entry, pod) for entry in spec["owners"]):
            yield f"pod {key} is in Reservation {name} but does not own it"
        if m.dig(booked, "status", "nodeName") not in (None, m.node_of(pod)):
            yield f"pod {key} is in Reservation {name} but not on its node"
        if spec.get("allocateOnce", True) and len(_members(scene, booked, m.node_of(pod))) > 1:
            yield f"Reservation {name} is single-use but has several members"
        if spec.get("allocatePolicy") == "Restricted":
            for resource in _restricted(booked) & scene.requests[key].keys():
                if _allocated(scene, booked)[resource] > _size(booked)[resource]:
                    yield f"Reservation {name} is Restricted but gave too much {resource}"


def _uid(obj):
    return obj["metadata"].get("uid", m.name_of(obj))


def _ignores(pod):
    return m.labels_of(pod).get(f"{K}reservation-ignored") == "true"


def _size(booked):
    size = Counter(m.amounts(m.dig(booked, "status", "allocatable", default={})))
    both = size.pop("koordinator.sh/gpu", 0)
    shares = dict.fromkeys(("koordinator.sh/gpu-core", "koordinator.sh/gpu-memory-ratio"), both)
    size["pods"] = 1
    return size + Counter(shares)


def _members(scene, booked, node):
    listed = [each.get("uid") for each in m.dig(booked, "status", "currentOwners", default=[])]
    return [
        key
        for key, pod in scene.running[node].items()
        if joined(pod, "uid") == _uid(booked)
        and (_uid(pod) in listed or any(_fits(entry, pod) for entry in booked["spec"]["owners"]))
    ]


def _allocated(scene, booked):
    members = _members(scene, booked, m.dig(booked, "status", "nodeName"))
    return sum((scene.requests[key] for key in members), Counter())


def _restricted(booked):
    options = m.dig(booked, "metadata", "annotations", f"{K}reservation-restricted-options")
    held = _size(booked).keys() - {"pods"}
    return held & set(json.loads(options or "{}").get("resources", ())) or held


def _fits(entry, pod):
    def agrees(wanted, given):
        return all(value in ("", given.get(key)) for key, value in wanted.items())

    def only(wanted, *keys):
        return {key: wanted[key] for key in keys if key in wanted}

    meta = {**pod["metadata"], "namespace": m.namespace_of(pod), "apiVersion": "v1"}
    named = only(entry.get("object", {}), "uid", "name", "namespace", "apiVersion")
    if (controller := entry.get("controller")) is not None:
        wanted = only(controller, "uid", "name", "kind", "apiVersion", "controller")
        references = [{"controller": False, **each} for each in meta.get("ownerReferences", ())]
        if not agrees(only(controller, "namespace"), meta):
            return False
        if not any(agrees(wanted, each) for each in references):
            return False
    selector = entry.get("labelSelector")
    return agrees(named, meta) and (selector is None or m.selects(selector, m.labels_of(pod)))
