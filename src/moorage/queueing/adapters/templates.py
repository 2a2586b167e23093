"""Writing what admission adds into a job's pod templates, and taking that out again."""

from collections.abc import Mapping
from copy import deepcopy

from moorage.cluster.templates import steered
from moorage.job_kinds.paths import Path, at, nested
from moorage.kube import kueue
from moorage.kube.encode import to_json
from moorage.kube.job import parse_template
from moorage.kube.meta import Json
from moorage.kube.pod import PodTemplateSpec
from moorage.kube.workload import PodSetUpdate
from moorage.queueing.workloads.manifests import without_repeats


def mark_of(template: Json) -> object:
    """Return the label by which a template shows that admission has written into it."""
    return ((template.get("metadata") or {}).get("labels") or {}).get(kueue.POD_SET)


def is_alike(template: Json, copy: Json) -> bool:
    """Tell whether a Workload's copy of a template is still true."""
    if template == copy:
        return True
    # Upstream's CRD fills in some defaults and prunes some fields.
    ours, theirs = parse_template(without_repeats(template)), parse_template(copy)
    own = _own_labels(ours)
    return (ours.spec, ours.metadata.labels) == (theirs.spec, own | theirs.metadata.labels)


def template_patch(template: Json, base: Json, added: PodSetUpdate) -> Json:
    """Return the patch from a template to `base` with the additions."""
    present, original = parse_template(template), parse_template(base)
    wanted = steered(original.spec, added.node_selector, added.tolerations)
    spec: Json = _changes(
        "nodeSelector", present.spec.node_selector or {}, wanted.node_selector or {}
    )
    if present.spec.tolerations != wanted.tolerations:
        spec["tolerations"] = to_json(wanted.tolerations) or None
    metadata = _metadata_patch(present, original, added)
    return {key: part for key, part in (("metadata", metadata), ("spec", spec)) if part}


def job_patch(fields: Json, changes: Mapping[Path, object]) -> Json:
    """Return one merge patch for changes at several paths. It repeats any list on the way."""
    body: Json = {}
    for path, change in changes.items():
        cut = next((index for index, step in enumerate(path) if isinstance(step, int)), None)
        if cut is None:
            _merge(body, nested(path, change), keeps_nulls=True)
            continue
        items = at(body, *path[:cut]) or deepcopy(at(fields, *path[:cut]))
        _merge(at(items, *path[cut:-1]), {str(path[-1]): change}, keeps_nulls=False)
        _merge(body, nested(path[:cut], items), keeps_nulls=True)
    return body


def _merge(into: Json, patch: Json, *, keeps_nulls: bool) -> None:
    for key, value in patch.items():
        if isinstance(value, dict):
            into[key] = into.get(key) or {}
            _merge(into[key], value, keeps_nulls=keeps_nulls)
        elif value is not None or keeps_nulls:
            into[key] = value
        else:
            into.pop(key, None)


def _own_labels(template: PodTemplateSpec) -> dict[str, str]:
    """Return the Job controller's labels, which Kueue leaves out of its Workloads."""
    labels = template.metadata.labels.items()
    return {key: value for key, value in labels if key.endswith(("controller-uid", "job-name"))}


def _metadata_patch(
    present: PodTemplateSpec, original: PodTemplateSpec, added: PodSetUpdate
) -> Json:
    now, once = present.metadata, original.metadata
    labels = _changes("labels", now.labels, once.labels | _own_labels(present) | added.labels)
    return labels | _changes("annotations", now.annotations, once.annotations | added.annotations)


def _changes(field: str, present: Mapping[str, str], wanted: Mapping[str, str]) -> Json:
    changed = {
        key: wanted.get(key) for key in (*present, *wanted) if present.get(key) != wanted.get(key)
    }
    return {field: changed if wanted else None} if changed else {}
