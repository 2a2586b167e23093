"""Changes that the subject's owner could make: its priority, its tolerations, its size."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from moorage.explaining.changes.edits import Edit, Templates, patch, resubmit
from moorage.explaining.changes.sized import Change, SizedChange
from moorage.explaining.nearest import spelled_taint
from moorage.explaining.trail import Stage, Trail
from moorage.kube import kueue
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue
from moorage.kube.gpu import GPU_CORE, GPU_MEMORY_RATIO, GPU_SHARE
from moorage.kube.job import Job, parse_template
from moorage.kube.kueue import ClusterQueue, ResourceFlavor, WorkloadPriorityClass
from moorage.kube.meta import ApiObject, Json
from moorage.kube.pod import Pod, PodSpec
from moorage.kube.pod_group import GROUP_TYPES, gang_key
from moorage.kube.policy import PriorityClass
from moorage.kube.quantity import CPU, format_amount, is_bytes, parse_amount
from moorage.kube.taints import Taint, is_tolerated
from moorage.kube.workload import Workload, class_fields
from moorage.report.text import counted
from moorage.simulation.driver import Simulation
from moorage.simulation.merging import dig, without
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_HIGHEST_PRIORITY = 1_000_000_000
"""That a user's class may have."""
_MOST_TAINT_SETS = 3
_OF_SICK_NODES = ("node.kubernetes.io/", "node.cloudprovider.", "ToBeDeletedByClusterAutoscaler")
_PARTS = 32
_FEWEST_PARTS = 4
_CONTAINERS = ("containers", "initContainers")


def resumed(trail: Trail, server: ApiServer) -> Iterator[SizedChange]:
    stored = trail.subject.stored(server)
    if trail.stage is not Stage.OWNER:
        return
    if stored and isinstance(stored.view, Job) and stored.view.spec.suspend:
        yield SizedChange.single(
            "Set suspend: false", [patch(stored, {"spec": {"suspend": False}})]
        )
    elif stored and (kind := server.job_kinds.of(stored.kind)) and kind.is_suspended(stored.view):
        yield SizedChange.single("Set suspend: false", [patch(stored, kind.suspension(False))])
    elif gated := [server.find(pod.ref) for pod in trail.pending if pod.spec.scheduling_gates]:
        named = (patch(each, {}) for each in gated if each)
        edits = [Edit("patch", {**body, "spec": {"schedulingGates": None}}) for _, body in named]
        yield SizedChange.single("Remove its scheduling gates", edits)


def higher_priority(trail: Trail, templates: Templates, server: ApiServer) -> Iterator[SizedChange]:
    """Suggest a higher priority. A class that exists is better than a new one."""
    if trail.waiting is not None:
        own = trail.waiting.priority
        others = {each.view.spec.priority or 0 for each in server[Workload]}
        classes = {each.view.value: each.ref.name for each in server[WorkloadPriorityClass]}
        change = partial(_with_workload_class, templates)
    elif trail.pending or trail.unseated:
        own = (trail.pending[0] if trail.pending else trail.unseated[0].who.pod).spec.priority or 0
        others = {each.view.spec.priority or 0 for each in server[Pod]}
        preempting = (
            each for each in server[PriorityClass] if each.view.preemption_policy != "Never"
        )
        classes = {each.view.value: each.ref.name for each in preempting}
        change = partial(_with_pod_class, templates, _ranking_group(trail, server))
    else:
        return
    listed = [
        (value, classes[value]) for value in sorted(classes) if own < value <= _HIGHEST_PRIORITY
    ]
    yield SizedChange(listed, lambda each: change(*each))
    new = sorted(value + 1 for value in others if own <= value < _HIGHEST_PRIORITY)
    top = listed[-1][0] if listed else own
    yield SizedChange([value for value in new if value > top], lambda value: change(value, ""))


def _class(type_: type[ApiObject], value: int, name: str) -> tuple[str, str, list[Edit]]:
    """Return a priority class's name, the advice to use it, and the edits that create it."""
    kind = type_.KIND
    if name:
        return name, f"Raise its priority to {value}, with {kind.name} {name}", []
    name = f"priority-{value}"
    body = {"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"name": name}}
    text = f"Raise its priority to {value}, with a new {kind.name}"
    return name, text, [Edit("submit", {**body, "value": value})]


def _with_workload_class(templates: Templates, value: int, name: str) -> Change:
    name, text, edits = _class(WorkloadPriorityClass, value, name)
    for each in templates.objects:
        changes = queue_labels(each, {kueue.PRIORITY_CLASS: name})
        if isinstance(each.view, Workload):
            fields = class_fields(each.body["apiVersion"], "WorkloadPriorityClass", name)
            changes = {"spec": {"priority": value, **fields}}
        edits.append(patch(each, changes))
    return Change(text, edits)


def queue_labels(stored: Stored[Any], labels: Json) -> Json:
    """Return the patch that puts labels where queueing reads them: on a job, or on its pods."""
    changes: Json = {"metadata": {"labels": labels}}
    is_own = isinstance(stored.view, Job | Pod) or _is_queued_whole(stored)
    return changes if is_own else {"spec": {"template": changes}}


def _is_queued_whole(stored: Stored[Any]) -> bool:
    return stored.kind.is_operated or kueue.QUEUE_NAME in stored.view.metadata.labels


def _ranking_group(trail: Trail, server: ApiServer) -> Stored[Any] | None:
    """The subject's PodGroup, if the class of that counts instead of the pods'."""
    if not trail.pending or (key := gang_key(trail.pending[0])) is None:
        return None
    group = server[GROUP_TYPES[key.dialect]].get(key.name, key.namespace)
    return group if group and dig(group.body, "spec", "priorityClassName") else None


def _with_pod_class(
    templates: Templates, group: Stored[Any] | None, value: int, name: str
) -> Change:
    name, text, edits = _class(PriorityClass, value, name)
    if group is not None:
        priority = {"priority": value} if "priority" in group.body["spec"] else {}
        edits.append(patch(group, {"spec": {"priorityClassName": name, **priority}}))

    def change(spec: Json) -> Json:
        return {**without(spec, ("priority", "preemptionPolicy")), "priorityClassName": name}

    return Change(text, edits + templates.changed(change))


def tolerations(
    trail: Trail, templates: Templates, simulation: Simulation
) -> Iterator[SizedChange]:
    if not (trail.unseated or trail.stage is Stage.QUOTA) or not (specs := templates.specs):
        return
    try:
        given = from_dict(PodSpec, specs[0]).tolerations
    except BadValue:
        return
    own = (*given, *(trail.unseated[0].who.pod.spec.tolerations if trail.unseated else ()))
    barring: Counter[tuple[Taint, ...]] = Counter()
    for taints in _taint_sets(trail, simulation):
        bars = [each for each in taints if each.is_hard and not is_tolerated(each, own)]
        if bars and not any(each.key.startswith(_OF_SICK_NODES) for each in bars):
            barring[tuple(Taint(each.key, each.effect, each.value) for each in bars)] += 1
    for taints, _ in barring.most_common(_MOST_TAINT_SETS):
        text = f"Tolerate {' and '.join(map(spelled_taint, taints))}"
        yield SizedChange.single(text, templates.changed(partial(_tolerating, taints)))


def _taint_sets(trail: Trail, simulation: Simulation) -> Iterator[Sequence[Taint]]:
    """Yield the taints of the flavors, nodes and groups that the subject might get."""
    server, engine = simulation.server, simulation.engine
    if trail.waiting and (queue := server[ClusterQueue].get(trail.waiting.cluster_queue)):
        listed = (each for group in queue.view.spec.resource_groups for each in group.flavors)
        flavors = (server[ResourceFlavor].get(each.name) for each in listed)
        yield from (each.view.spec.node_taints for each in flavors if each)
    if trail.unseated and engine.requests is not None:
        groups, selector = engine.requests.supply.groups, trail.unseated[0].who.shape.rules.selector
        models = (each.whole for each in map(groups.model, groups.by_id.values()) if each)
        yield from (each.taints for each in models if selector.matches(each.labels))
        nodes = (row.node for row in engine.core.ledger.nodes if row.node.spec.taints)
        yield from (each.spec.taints for each in nodes if selector.matches(each.metadata.labels))


def _tolerating(taints: Sequence[Taint], spec: Json) -> Json:
    added = [
        {"key": each.key, "operator": "Equal", "value": each.value, "effect": each.effect}
        for each in taints
    ]
    return {**spec, "tolerations": [*spec.get("tolerations", ()), *added]}


def smaller_request(trail: Trail, templates: Templates) -> Iterator[SizedChange]:
    """Suggest less of what the quota or the nearest node lacks, down to an eighth."""
    shortages = trail.waiting.refusal.shortages if trail.waiting else ()
    short = [each.flavor_resource.resource for each in shortages]
    short += next((each.short_of for each in trail.nearest if each.short_of), ())
    if GPU_CORE in short or GPU_MEMORY_RATIO in short:
        short.append(GPU_SHARE)
    by_spec = [list(_resource_parts(spec)) for spec in templates.specs]
    parts = [part for each in by_spec for part in each]
    lead = "In each container, request at most" if any(each[1:] for each in by_spec) else "Request"
    largest = {name: max((_asked(each, name) for each in parts), default=0) for name in short}
    sizes = []
    for kept in range(_PARTS - 1, _FEWEST_PARTS - 1, -1):
        caps = {name: _round_part(name, amount, kept) for name, amount in largest.items()}
        caps = {name: cap for name, cap in caps.items() if cap < largest[name]}
        if caps and caps not in sizes:
            sizes.append(caps)

    def change(caps: dict[str, int]) -> Change:
        texts = (
            f"{format_amount(name, cap)} {name} instead of {format_amount(name, largest[name])}"
            for name, cap in caps.items()
        )
        return Change(f"{lead} {' and '.join(texts)}", templates.changed(partial(_capped, caps)))

    def with_more(name: str, caps: dict[str, int]) -> list[dict[str, int]]:
        steps = dict.fromkeys(each[name] for each in sizes if name in each)
        return [caps | {name: cap} for cap in steps if cap > caps.get(name, cap)]

    # All shrink by the same part at first, though one may lack much less than another.
    finer = [partial(with_more, name) for name in largest if len(largest) > 1]
    yield SizedChange(sizes, change, finer)


def fewer_pods(trail: Trail, templates: Templates, server: ApiServer) -> Iterator[SizedChange]:
    """Suggest the most pods with which a Job or a bare Workload starts."""
    if len(templates.objects) != 1:
        return
    [stored] = templates.objects
    view, spec = stored.view, stored.body.get("spec", {})
    if isinstance(view, Job):
        wanted = min(view.spec.parallelism, view.spec.completions or view.spec.parallelism)
        yield SizedChange(range(wanted - 1, 0, -1), partial(_narrowed, stored, wanted, server))
    elif isinstance(view, Workload) and not view.metadata.owner_references:
        sets = spec["podSets"]
        widest = max(sets, key=lambda each: each.get("count", 1))
        wanted = widest.get("count", 1)

        def change(count: int) -> Change:
            smaller = without(widest, ("minCount",)) | {"count": count}
            changed = [smaller if each is widest else each for each in sets]
            text = f"Ask for {counted(count, 'pod')} instead of {wanted:,}"
            return Change(text, [resubmit({**stored.body, "spec": {**spec, "podSets": changed}})])

        yield SizedChange(range(wanted - 1, 0, -1), change)


def _narrowed(job: Stored[Job], wanted: int, server: ApiServer, count: int) -> Change:
    spec, fields = job.view.spec, ["parallelism"]
    stand_in = parse_template(spec.template).stand_in(job.ref.namespace, "", "")
    key = gang_key(stand_in)
    # Ranks and gang members all run at once, so fewer at a time is fewer in all.
    if spec.completions == wanted and (key or spec.completion_mode == "Indexed"):
        fields.append("completions")
    text = f"Run {counted(count, 'pod')} instead of {wanted:,}: set {' and '.join(fields)}"
    edits = [resubmit({**job.body, "spec": job.body["spec"] | dict.fromkeys(fields, count)})]
    group = key and server[GROUP_TYPES[key.dialect]].get(key.name, key.namespace)
    if group and (dig(group.body, "spec", "minMember") or 0) > count:
        text += f", and minMember of PodGroup {group.ref},"
        edits.insert(0, patch(group, {"spec": {"minMember": count}}))
    return Change(f"{text} to {count}", edits)


def _resource_parts(spec: Json) -> Iterator[Json]:
    holders = (spec, *(each for field in _CONTAINERS for each in spec.get(field, ())))
    return (each["resources"] for each in holders if "resources" in each)


def _asked(resources: Json, name: str) -> int:
    return parse_amount(
        name, {**resources.get("limits", {}), **resources.get("requests", {})}.get(name, 0)
    )


def _round_part(resource: str, amount: int, parts: int) -> int:
    """Round part of an amount down to a figure that somebody would write, never to nothing."""
    unit = 1
    if is_bytes(resource):
        unit = 1 << max(0, amount.bit_length() - 5)
    elif resource == CPU:
        unit = 1000 if amount >= 8000 else 250 if amount >= 1000 else 10
    return max(unit, amount * parts // _PARTS // unit * unit)


def _capped(caps: Mapping[str, int], spec: Json) -> Json:
    def capped(holder: Json) -> Json:
        if "resources" not in holder:
            return holder
        resources: dict[str, Any] = dict(holder["resources"])
        for name, cap in caps.items():
            asked = _asked(holder["resources"], name)
            # A limit that equals the request goes down with it, as it must for a GPU.
            for field in ("requests", "limits") if asked > cap else ():
                if parse_amount(name, resources.get(field, {}).get(name, 0)) == asked:
                    resources[field] = {**resources[field], name: format_amount(name, cap)}
        return {**holder, "resources": resources}

    lists = {field: [*map(capped, spec[field])] for field in _CONTAINERS if field in spec}
    return capped(spec) | lists
