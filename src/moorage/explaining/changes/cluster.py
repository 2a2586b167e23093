"""Changes that a cluster's administrator could make: more quota, more nodes, opened nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from moorage.cluster.node_groups import MAX_SIZE, NodeGroup
from moorage.explaining.changes.edits import Edit, apply, patch
from moorage.explaining.changes.sized import Change, SizedChange
from moorage.explaining.copies import Copies
from moorage.explaining.nearest import untolerated
from moorage.explaining.progress import Progress
from moorage.explaining.trail import Trail, follow
from moorage.kube.device_slices import ResourceSlice
from moorage.kube.karpenter import NodePool
from moorage.kube.kueue import ClusterQueue
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME, Node
from moorage.kube.quantity import Amounts, format_amount, parse_amount
from moorage.kube.workload import Workload
from moorage.ledger.nodes import Row
from moorage.placement.applicant import Applicant
from moorage.placement.devices.search import Lack
from moorage.provisioning.groups.templates import NodeTemplate
from moorage.provisioning.providers.karpenter.shapes import PoolShapes
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.queueing.workloads.usage import FlavorResource
from moorage.report.text import counted, rounded_amount, some_of
from moorage.simulation.cloud.machine_types import copy_of_slice
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored

_MOST_FLAVORS = 3
_MOST_RAISES = 20
_MOST_NODES = 512
_MOST_NODE_TYPES = 3
_MOST_NAMED = 5
_CORDON = "node.kubernetes.io/unschedulable"


def uncordoned(trail: Trail, simulation: Simulation) -> Iterator[SizedChange]:
    """Suggest the fewest cordoned nodes to open, of those that are ready and suit a pod."""
    wanting = [each.who for each in trail.unseated]
    nodes, found = simulation.engine.core.ledger.nodes, []
    for row in nodes if wanting else ():
        if row.node.spec.unschedulable and nodes.ready[row.index]:
            taints = tuple(each for each in row.node.spec.taints if each.key != _CORDON)
            node = NodeTemplate(Amounts(row.capacity), row.node.metadata.labels, taints)
            if any(_could_host(node, who) and _selects(who, row) for who in wanting):
                found.append(row)
    emptiest_first = sorted(found, key=lambda row: len(row.occupants))[:_MOST_NODES]
    stored = [each for row in emptiest_first if (each := simulation.server[Node].get(row.name))]

    def change(count: int) -> Change:
        text = f"Uncordon {some_of([each.ref.name for each in stored[:count]], _MOST_NAMED)}"
        return Change(text, [*map(_opened, stored[:count])])

    yield SizedChange(range(1, len(stored) + 1), change)


def _selects(who: Applicant, row: Row) -> bool:
    required = who.shape.rules.affinity.required
    return required is None or required.matches(row.name, row.node.metadata.labels)


def _opened(node: Stored[Node]) -> Edit:
    taints = [each for each in node.body["spec"].get("taints", ()) if each["key"] != _CORDON]
    return patch(node, {"spec": {"unschedulable": False, "taints": taints}})


def more_quota(trail: Trail, simulation: Simulation, copies: Copies) -> Iterator[SizedChange]:
    waiting = trail.waiting
    if waiting is None or not (queue := simulation.server[ClusterQueue].get(waiting.cluster_queue)):
        return
    flavors = dict.fromkeys(key.flavor for key in _lack(waiting, simulation))
    with_nodes = []
    for flavor in list(flavors)[:_MOST_FLAVORS]:
        raises, nodes = copies.run(partial(_raises, trail, flavor))
        if raises:
            change = _raised(queue, raises)
            yield SizedChange.single(*change)
            with_nodes += [each.after(change) for each in nodes]
    yield from with_nodes


def _lack(waiting: WaitingWorkload, simulation: Simulation) -> dict[FlavorResource, int]:
    """The quota that a Workload lacks, or else that which the head of its queue lacks."""
    shortages = waiting.refusal.shortages
    if not shortages and waiting.refusal.waits_for:
        ahead = simulation.server.find(waiting.refusal.waits_for[0])
        if ahead and (head := simulation.engine.status().quota.waiting_for(ahead.view)):
            shortages = head.refusal.shortages
    return {each.flavor_resource: each.wanted - each.available for each in shortages}


def _raises(
    trail: Trail, flavor: str, simulation: Simulation
) -> tuple[Counter[FlavorResource], list[SizedChange]]:
    """Find the quota that the subject needs, and the nodes to try if it then lacks room.

    Those ahead take new quota first, and a later pod set shows its lack only in its turn.
    """
    server, raises = simulation.server, Counter[FlavorResource]()
    progress = Progress(trail.subject, simulation, trail.pods)
    for _ in range(_MOST_RAISES):
        trail = follow(progress, simulation)
        if not (waiting := trail.waiting) or not (lack := _lack(waiting, simulation)):
            break
        if raises and trail.unseated:
            break
        flavors = [key.flavor for key in lack]
        chosen = flavor if flavor in flavors else flavors[0]
        step = Counter({key: n for key, n in lack.items() if key.flavor == chosen})
        queue = server[ClusterQueue].get(waiting.cluster_queue)
        assert queue is not None
        apply(_raised(queue, step).edits, server)
        simulation.settle()
        raises += step
    return raises, list(more_nodes(trail, simulation))


def _raised(queue: Stored[ClusterQueue], raises: Counter[FlavorResource]) -> Change:
    texts = []

    def raised(flavor: str, quota: dict[str, Any]) -> dict[str, Any]:
        name = quota["name"]
        if not (more := raises[FlavorResource(flavor, name)]):
            return quota
        old = parse_amount(name, quota["nominalQuota"])
        new = format_amount(name, old + more)
        texts.append(f"{name} in flavor {flavor} from {format_amount(name, old)} to {new}")
        return {**quota, "nominalQuota": new}

    groups = [
        group
        | {
            "flavors": [
                each | {"resources": [raised(each["name"], q) for q in each.get("resources", ())]}
                for each in group.get("flavors", ())
            ]
        }
        for group in queue.body["spec"].get("resourceGroups", ())
    ]
    text = f"Raise the quota of ClusterQueue {queue.ref}: {', '.join(texts)}"
    return Change(text, [patch(queue, {"spec": {"resourceGroups": groups}})])


def more_nodes(trail: Trail, simulation: Simulation) -> Iterator[SizedChange]:
    """Suggest more nodes of each group that suits the pods, or else like the cluster's own."""
    if not trail.unseated:
        return
    engine, who = simulation.engine, trail.unseated[0].who
    assert engine.requests is not None
    known = engine.requests.supply.groups
    # Others that wait may take the first new nodes.
    rivals = sum(engine.status().queue_sizes.values()) + len(simulation.server[Workload])
    counts = range(1, min(_MOST_NODES, rivals + sum(each.size for each in trail.unseated)) + 1)
    groups = [
        group
        for group in known.by_id.values()
        if not (group.spec.shape and group.spec.pause)
        and (model := known.model(group))
        and _could_host(model.at_most(engine.core.ledger.backed_resources), who)
        and (model.slices or not who.shape.claims or engine.core.devices.inventory.has_wide_slices)
    ]
    for group in groups[:_MOST_NODE_TYPES]:
        stored = simulation.server.find(group.ref)
        if stored and group.spec.shape:
            left = known.providers[group.id].allowance(group.id)
            yield SizedChange(counts, partial(_claimed, stored, group.spec, left))
        elif stored:
            yield SizedChange(counts, partial(_grown, stored, group.spec.size, group.spec.max_size))
    for row in () if groups else _models(simulation, who):
        if node := simulation.server[Node].get(row.name):
            slices = [
                e.body
                for e in simulation.server[ResourceSlice]
                if e.view.spec.node_name == row.name
            ]
            yield SizedChange(counts, partial(_cloned, node, slices, _size_of(row, who)))


def _could_host(node: NodeTemplate, who: Applicant) -> bool:
    """Whether the node might suit the pod. This is a quick sieve; the trial has the last word."""
    room = node.allocatable
    return (
        who.shape.rules.selector.matches(node.labels)
        and not untolerated(node.taints, who)
        and all(amount <= room.get(name, 0) for name, amount in who.shape.requests.items())
    )


def _models(simulation: Simulation, who: Applicant) -> list[Row]:
    """One node of each size, the commonest first."""
    nodes = simulation.engine.core.ledger.nodes
    usable = nodes.ready & ~nodes.cordoned
    if (required := who.shape.rules.affinity.required) is not None:
        usable &= nodes.matching_any(required)
    alike: dict[object, list[Row]] = {}
    for row in nodes:
        node = NodeTemplate(Amounts(row.capacity), row.node.metadata.labels, row.node.spec.taints)
        if usable[row.index] and _could_host(node, who) and _has_devices(simulation, who, row):
            alike.setdefault(_size_of(row, who), []).append(row)
    return [rows[0] for rows in sorted(alike.values(), key=len, reverse=True)[:_MOST_NODE_TYPES]]


def _has_devices(simulation: Simulation, who: Applicant, row: Row) -> bool:
    """Whether the node's devices would do for the pod, if they were free."""
    causes = simulation.engine.core.devices.causes(who, row) if who.shape.wants_devices else ()
    return not causes or any(each.lack not in (Lack.DEVICES, Lack.ERROR) for each in causes)


def _size_of(row: Row, who: Applicant) -> str:
    names = sorted(name for name in who.shape.requests if name != "pods") or ["pods"]
    return ", ".join(f"{rounded_amount(name, row.capacity.get(name, 0))} {name}" for name in names)


def _grown(group: Stored[Any], size: int, most: int, count: int) -> Change:
    changes: dict[str, Any] = {"spec": {"replicas": size + count}}
    text = f"Add {counted(count, 'node')} to {group.kind.name} {group.ref}"
    if size + count > most:
        changes["metadata"] = {"annotations": {MAX_SIZE: str(size + count)}}
        text += f", raising its maximum size from {most} to {size + count}"
    return Change(text, [patch(group, changes)])


def _claimed(
    pool: Stored[NodePool], group: NodeGroup, left: Mapping[str, int], count: int
) -> Change:
    shape, limits = PoolShapes(pool.view).by_name[group.shape], pool.view.spec.limits or Amounts()
    names = (f"{pool.ref.name[:50]}-added-{number}" for number in range(1, count + 1))
    edits = [Edit("submit", shape.claim(pool.view, name)) for name in names]
    text = f"Add {counted(count, 'node')} of shape {group.shape} to NodePool {pool.ref}"
    raised = {
        name: format_amount(name, limits[name] + lack)
        for name, amount in group.charge.items()
        if name in left and amount and (lack := count * amount - left[name]) > 0
    }
    if raised:
        edits.append(patch(pool, {"spec": {"limits": raised}}))
        told = (f"{k} from {format_amount(k, limits[k])} to {new}" for k, new in raised.items())
        text += f", raising its limit on {', '.join(told)}"
    return Change(text, edits)


def _cloned(node: Stored[Node], slices: list[Json], size: str, count: int) -> Change:
    model, edits = node.view.metadata, []
    spec = {"taints": node.body["spec"]["taints"]} if node.view.spec.taints else {}
    status = {"allocatable": node.body["status"]["allocatable"]}
    for number in range(1, count + 1):
        name = f"{model.name[:230]}-added-{number}"
        meta = {"name": name, "labels": {**model.labels, HOSTNAME: name}}
        body = {"apiVersion": "v1", "kind": "Node", "metadata": meta}
        edits.append(Edit("submit", {**body, "spec": spec, "status": status}))
        for index, each in enumerate(slices):
            copy = copy_of_slice(each, {"metadata": {"name": name, "uid": ""}})
            edits.append(Edit("submit", copy | {"metadata": {"name": f"{name}-{index}"}}))
    return Change(f"Add {counted(count, 'node')} like {model.name} ({size})", edits)
