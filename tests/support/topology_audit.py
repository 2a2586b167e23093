"""The auditor's check of Kueue's required levels. Nothing here may be imported from moorage."""

from collections import defaultdict

from tests.support import manifests as m

_PREFIX = "kueue.x-k8s.io/podset-"


def no_job_leaves_its_domain(scene):
    """A Job's running pods share their required domain, and so do those of each slice."""
    domains, fresh = defaultdict(set), set()
    for node, pods in scene.running.items():
        for key, pod in pods.items():
            if key in scene.foreign or m.dig(pod, "metadata", "deletionTimestamp"):
                continue
            for part, level in _parts_of(pod):
                domains[part, level].add(m.labels_of(scene.nodes[node]).get(level))
                fresh |= {(part, level)} if key in scene.placed else set()
    for part, level in sorted(fresh):
        if len(found := domains[part, level]) > 1 or None in found:
            yield f"{part} must be in one {level}, and is in {sorted(map(str, found))}"


def _parts_of(pod):
    notes, labels = m.dig(pod, "metadata", "annotations", default={}), m.labels_of(pod)
    if "kueue.x-k8s.io/workload" not in notes:
        return
    name = f"{notes['kueue.x-k8s.io/workload']}/{labels.get('kueue.x-k8s.io/podset')}"
    if level := notes.get(f"{_PREFIX}required-topology"):
        yield f"pod set {name}", level
    index = labels.get("batch.kubernetes.io/job-completion-index")
    level, is_lone_job = notes.get(f"{_PREFIX}slice-required-topology"), "jobset" not in name
    if level and index and is_lone_job:
        yield f"slice {int(index) // int(notes[f'{_PREFIX}slice-size'])} of {name}", level
