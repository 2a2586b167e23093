"""Builders of gangs in each dialect, and of what preemption reads."""

from tests.support.builders import manifest, pod

API_VERSIONS = {
    "godel": "scheduling.godel.kubewharf.io/v1alpha1",
    "plugins": "scheduling.x-k8s.io/v1alpha1",
    "volcano": "scheduling.volcano.sh/v1beta1",
    "sigs": "scheduling.sigs.k8s.io/v1alpha1",
    "kubernetes": "scheduling.k8s.io/v1alpha2",
}
KOORDINATOR = "gang.scheduling.koordinator.sh/"
OWNER = {
    "apiVersion": "example.com/v1",
    "kind": "Trainer",
    "name": "t",
    "uid": "t",
    "controller": True,
}


def group(name, minimum, dialect="plugins", **spec):
    if dialect == "kubernetes":
        spec = {"schedulingPolicy": {"gang": {"minCount": minimum}}, **spec}
    else:
        spec = {"minMember": minimum, **spec}
    return manifest(API_VERSIONS[dialect], "PodGroup", name, namespace="default", spec=spec)


def joining(gang, dialect="plugins", *, labels=None, annotations=None):
    """Keywords for `pod` or `job`. Members have the label `app: GANG`."""
    marks = {
        "godel": {"annotations": {"godel.bytedance.com/pod-group-name": gang}},
        "plugins": {"labels": {"scheduling.x-k8s.io/pod-group": gang}},
        "volcano": {"annotations": {"scheduling.k8s.io/group-name": gang}},
        "sigs": {"labels": {"pod-group.scheduling.sigs.k8s.io": gang}},
        "koordinator": {"annotations": {f"{KOORDINATOR}name": gang}},
        "kubernetes": {"schedulingGroup": {"podGroupName": gang}},
    }[dialect]
    return marks | {
        "labels": {"app": gang, **marks.get("labels", {}), **(labels or {})},
        "annotations": marks.get("annotations", {}) | (annotations or {}),
    }


def member(name, dialect="plugins", *, labels=None, annotations=None, **rest):
    """Of the gang that its name starts with: `train-0` is in `train`."""
    marks = joining(name.rpartition("-")[0], dialect, labels=labels, annotations=annotations)
    return pod(name, **marks, **rest)


def members(gang, count, dialect="plugins", *, on=(), **rest):
    """The first of them are bound to the nodes in `on`."""
    nodes = [*on, *[None] * count]
    return [member(f"{gang}-{index}", dialect, on=nodes[index], **rest) for index in range(count)]


def annotated(minimum, **more):
    """For the members of a Koordinator gang that has no PodGroup."""
    named = {"min-available": str(minimum), **more}
    return {KOORDINATOR + key.replace("_", "-"): value for key, value in named.items()}


def later(obj, *, arrives=None, deleted=None):
    times = {"moorage.dev/arrives-after": arrives, "moorage.dev/deleted-after": deleted}
    notes = obj["metadata"].get("annotations", {}) | {k: v for k, v in times.items() if v}
    return obj | {"metadata": obj["metadata"] | {"annotations": notes}}


def owned(obj):
    """It is replaced when it is evicted."""
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [OWNER]}}


def priority_class(name, value, annotations=None, **fields):
    version = "scheduling.k8s.io/v1"
    return manifest(version, "PriorityClass", name, annotations=annotations, value=value, **fields)


def budget(app, **spec):
    spec = {"selector": {"matchLabels": {"app": app}}, **spec}
    return manifest("policy/v1", "PodDisruptionBudget", app, namespace="default", spec=spec)


def victims(state):
    return sorted(each["involvedObject"]["name"] for each in state.events("Preempted"))
