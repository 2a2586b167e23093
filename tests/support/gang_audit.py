"""The auditor's check of gangs. Nothing here may be imported from moorage."""

import json
from collections import Counter, defaultdict

from tests.support import manifests as m

GODEL = "scheduling.godel.kubewharf.io"
SIGS = "scheduling.sigs.k8s.io"
KOORDINATOR = "gang.scheduling.koordinator.sh/"
_SIGS_LABEL = "pod-group.scheduling.sigs.k8s.io"


def no_gang_starts_below_its_minimum(scene):
    members = defaultdict(list)
    for pod in scene.gang_candidates:
        if key := _gang_of(pod):
            members[key].append(pod)
    groups = {
        (each["apiVersion"].split("/")[0], m.namespace_of(each), m.name_of(each)): each
        for each in scene.of_kind["PodGroup"]
    }
    for key, pods in members.items():
        if any(m.key_of(pod) in scene.placed for pod in pods):
            yield from (f"gang {key[2]} {why}" for why in _faults(scene, key, members, groups))


def _faults(scene, key, members, groups):
    group, notes = groups.get(key), _annotations(members[key][0])
    counted = _counted(scene, members[key])
    minimum = _minimum(group, members[key][0])
    if minimum is None:
        yield "has no minimum, yet a member was bound"
        return
    yield from _scattered(scene, group, counted)
    policy = notes.get(f"{KOORDINATOR}match-policy", "once-satisfied")
    is_lenient = key[0] == GODEL or (key[0] == SIGS and policy == "once-satisfied")
    has_run = any(m.key_of(pod) not in scene.placed for pod in counted)
    if has_run and is_lenient:
        return
    if len(counted) < minimum:
        yield f"started with {len(counted)} of its minimum of {minimum}"
    roles = m.dig(group or {}, "spec", "minTaskMember", default={})
    have = Counter((m.labels_of(p) | _annotations(p)).get("volcano.sh/task-spec") for p in counted)
    for role, least in roles.items() if sum(roles.values()) <= minimum else ():
        if have[role] < least:
            yield f"started with {have[role]} of the {least} pods of task {role}"
    for name in [] if has_run else json.loads(notes.get(f"{KOORDINATOR}groups", "[]")):
        if not _counted(scene, members.get((SIGS, *name.split("/")), [])):
            yield f"started without {name}, to which it is tied"


def _scattered(scene, group, counted):
    spec = (group or {}).get("spec", {})
    terms = m.dig(spec, "affinity", "podGroupAffinity", "required", default=[])
    keys = [term["topologyKey"] for term in terms]
    keys += [term["key"] for term in m.dig(spec, "schedulingConstraints", "topology", default=[])]
    names = [m.node_of(pod) for pod in counted if not m.is_finished(pod)]
    for key in keys:
        values = {m.labels_of(scene.nodes[name]).get(key) for name in names if name in scene.nodes}
        if len(values) > 1 or None in values:
            yield f"is not within one {key}"


def _counted(scene, pods):
    return [
        pod
        for pod in pods
        if m.node_of(pod)
        and m.dig(pod, "status", "phase") != "Failed"
        and (m.key_of(pod) in scene.placed or "deletionTimestamp" not in pod["metadata"])
    ]


def _minimum(group, pod):
    if group is not None:
        native = m.dig(group, "spec", "schedulingPolicy", "gang", "minCount", default=0)
        return m.dig(group, "spec", "minMember", default=native)
    text = m.labels_of(pod).get(f"{_SIGS_LABEL}/min-available")
    text = text or _annotations(pod).get(f"{KOORDINATOR}min-available", "")
    return int(text) if text.isdecimal() else None


def _gang_of(pod):
    labels, notes = m.labels_of(pod), _annotations(pod)
    names = {
        "scheduling.k8s.io": m.dig(pod, "spec", "schedulingGroup", "podGroupName"),
        GODEL: (labels | notes).get("godel.bytedance.com/pod-group-name"),
        "scheduling.x-k8s.io": labels.get("scheduling.x-k8s.io/pod-group"),
        "scheduling.volcano.sh": notes.get("scheduling.k8s.io/group-name"),
        SIGS: labels.get(_SIGS_LABEL)
        or labels.get(f"{_SIGS_LABEL}/name")
        or notes.get(f"{KOORDINATOR}name"),
    }
    return next(((api, m.namespace_of(pod), name) for api, name in names.items() if name), None)


def _annotations(pod):
    return m.dig(pod, "metadata", "annotations", default={})
