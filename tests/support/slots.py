"""The auditor's check of ProvisioningRequests' bookings. It imports nothing from moorage."""

import json
from collections import Counter

from tests.support import manifests as m

_CONSUMES = [
    f"{prefix}/consume-provisioning-request"
    for prefix in ("autoscaling.x-k8s.io", "cluster-autoscaler.kubernetes.io")
]


def no_stranger_takes_a_slot(scene):
    """Of the bookings that no consumer has touched, whose records therefore name every slot."""
    slots = {}
    for request in scene.provisioning_requests:
        for node, asked in _untouched_slots(scene, request):
            slots.setdefault(node, Counter()).update(asked)
    for name, node, pods in scene.touched():
        # A slot gives way to a DaemonSet's pod, and moves.
        counted = (
            key for key, pod in pods.items() if not (key in scene.placed and _is_daemon(pod))
        )
        used = sum((scene.requests[key] for key in counted), Counter())
        for resource in ("cpu", "memory"):
            held = slots.get(name, {}).get(resource, 0)
            if held and used[resource] + held > m.allocatable(node).get(resource, 0):
                yield f"a pod on node {name} has taken {resource} that a slot holds"


def _is_daemon(pod):
    return any(each["kind"] == "DaemonSet" for each in pod["metadata"].get("ownerReferences", ()))


def _untouched_slots(scene, request):
    status, namespace = request.get("status", {}), m.namespace_of(request)
    true = {each["type"] for each in status.get("conditions", []) if each["status"] == "True"}
    record = status.get("provisioningClassDetails", {}).get("moorage.dev/slots-v1.0")
    is_touched = any(
        m.node_of(pod) and m.dig(pod, "metadata", "annotations", key) == m.name_of(request)
        for pod in scene.of_kind["Pod"]
        for key in _CONSUMES
    )
    is_used = "moorage.dev/used-slots-v1" in status.get("provisioningClassDetails", {})
    if not record or is_touched or is_used or true & {"Failed", "BookingExpired"}:
        return
    templates = {m.key_of(each): each["template"] for each in scene.of_kind["PodTemplate"]}
    layout = json.loads(record).get("slots", [])
    for pod_set, counts in zip(request["spec"]["podSets"], layout, strict=False):
        if template := templates.get(f"{namespace}/{pod_set['podTemplateRef']['name']}"):
            for node, count in counts.items():
                yield node, {name: amount * count for name, amount in m.requests(template).items()}
