"""What API objects say, read plainly. Nothing here may be imported from moorage."""

from collections import Counter, defaultdict
from datetime import datetime

from tests.support import manifests as m
from tests.support import quota_audit
from tests.support.job_kinds import API_VERSIONS

JOB_KINDS = tuple(API_VERSIONS)
DEVICES = "example.com/gpu"
"""Claimed devices: their extended resource, their name in quota, and the label of their count."""
_CONTROLLERS = ("Job", "StatefulSet", *JOB_KINDS)


def by_kind(bodies):
    """Volcano's Jobs are kept apart from Kubernetes' own."""
    of_kind = defaultdict(list)
    for body in bodies:
        is_volcanos = body["apiVersion"] == API_VERSIONS["VolcanoJob"]
        of_kind["VolcanoJob" if is_volcanos else body["kind"]].append(body)
    return of_kind


def suspend_fields(job):
    """The value in each place where some kind has the field."""
    return [
        m.dig(job, "spec", *at, "suspend") for at in ((), ("runPolicy",), ("rayClusterConfig",))
    ]


def true(obj, type_):
    conditions = m.dig(obj, "status", "conditions", default=[])
    return next((c for c in conditions if (c["type"], c["status"]) == (type_, "True")), None)


def uid_of(obj):
    return obj["metadata"]["uid"]


def owners_of(obj):
    return {each["uid"] for each in obj["metadata"].get("ownerReferences", ())}


def is_leaving(obj):
    return "deletionTimestamp" in obj["metadata"]


def has_left(pod):
    return m.is_finished(pod) or is_leaving(pod)


def is_slow(pod):
    """Whether the pod may take more than ten minutes to stop."""
    return pod["spec"].get("terminationGracePeriodSeconds", 30) > 600


def is_pending(pod):
    return not (m.node_of(pod) or has_left(pod))


def is_victim(pod):
    return bool(true(pod, "DisruptionTarget"))


def has_quota(workload):
    return bool(m.dig(workload, "status", "admission")) and not true(workload, "Finished")


def has_like_pods(workload):
    """Whether its pod sets all ask for the same amounts."""
    first, *others = (size_of([each["template"]]) for each in workload["spec"]["podSets"])
    return all(each == first for each in others)


def minimum_of(group):
    spec = group["spec"]
    return spec.get("minMember") or spec["schedulingPolicy"]["gang"]["minCount"]


def required_keys(group):
    """The node labels of which all the gang's members must share one value."""
    terms = m.dig(group, "spec", "affinity", "podGroupAffinity", "required", default=[])
    levels = m.dig(group, "spec", "schedulingConstraints", "topology", default=[])
    return [each["topologyKey"] for each in terms] + [each["key"] for each in levels]


def named(kind, name, scene):
    return next((each for each in scene[kind] if m.name_of(each) == name), None)


def holder(reservation):
    """The node on which it holds room."""
    status = reservation.get("status", {})
    return status.get("nodeName") if status.get("phase") == "Available" else None


def may_hold_slots(request):
    if true(request, "BookingExpired") or true(request, "Failed"):
        return False
    return any(m.dig(request, "status", "provisioningClassDetails", default={}))


def pods_on(node, scene):
    return [pod for pod in scene["Pod"] if m.node_of(pod) == node and not m.is_finished(pod)]


def line_of(obj, scene):
    """The object and its owners, upwards."""
    if not owners_of(obj):
        return [obj]
    kinds = defaultdict(list, {kind: scene[kind] for kind in _CONTROLLERS if scene.get(kind)})
    if kinds["SparkApplication"]:
        kinds["Pod"] = scene["Pod"]
    return quota_audit.lineage(obj, quota_audit.controllers_in(kinds))


def workload_of(obj, scene):
    if not scene["Workload"]:
        return []
    uids = {uid for each in line_of(obj, scene) for uid in (uid_of(each), *owners_of(each))}
    own = (each for each in scene["Workload"] if owners_of(each) & uids)
    return [each for each in own if quota_audit.is_of_group(obj, each)]


def recorded_places(assignment):
    places = Counter()
    for part in m.dig(assignment, "topologyAssignment", "slices", default=[]):
        [values], counts = part["valuesPerLevel"], part["podCounts"]
        each = values.get("individual", {})
        names = [
            each.get("prefix", "") + root + each.get("suffix", "") for root in each.get("roots", ())
        ]
        names = names or [values["universal"]]
        sizes = counts.get("individual") or [counts["universal"]] * len(names)
        places.update(dict(zip(names, sizes, strict=True)))
    return places


def size_of(pods):
    """Their CPUs, memory, claimed devices and GPUs, the last in percent of a device."""
    size = Counter()
    for pod in pods:
        asked = m.requests(pod)
        gpu = asked["koordinator.sh/gpu"] + 100 * asked["nvidia.com/gpu"]
        size += Counter(cpu=asked["cpu"], memory=asked["memory"], gpu=gpu)
        size += Counter({DEVICES: asked[DEVICES] + sum(filter(None, _claimed(pod)))})
    return size


def _claimed(pod):
    """For each claim, the count in its template's name; None if it asks for other devices."""
    for each in pod["spec"].get("resourceClaims", ()):
        kind, _, count = each.get("resourceClaimTemplateName", "").partition("-")
        yield int(count) if kind == "gpus" else None


def has_uncounted_claims(pod):
    return None in _claimed(pod)


def room_of(node):
    room = m.allocatable(node)
    gpu, devices = 100 * room.get("nvidia.com/gpu", 0), int(m.labels_of(node).get(DEVICES, 0))
    return Counter({"cpu": room["cpu"], "memory": room["memory"], "gpu": gpu, DEVICES: devices})


def lacking(node, size, scene):
    """The resources of which the node has less. One that is gone lacks nothing."""
    found = (each for each in scene["Node"] if m.name_of(each) == node)
    return {resource for each in found for resource in size - room_of(each)}


def labels_of_node(name, scene):
    return next((m.labels_of(each) for each in scene["Node"] if m.name_of(each) == name), None)


def seconds_of(time):
    return datetime.fromisoformat(time).timestamp()


def claims_of(pod):
    """The names of the claims that a pod mounts, with those made for its ephemeral volumes."""
    return [
        m.dig(each, "persistentVolumeClaim", "claimName") or f"{m.name_of(pod)}-{each['name']}"
        for each in pod["spec"].get("volumes", ())
    ]
