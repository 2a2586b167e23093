"""Which flavors suit a pod set's topology request, and the parts that they make of a unit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from moorage.cluster.trees import Gathering, Part
from moorage.kube.errors import BadValue
from moorage.kube.kueue import ResourceFlavor
from moorage.ledger.ledger import Ledger
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.demand import Demand, FlavorChoice
from moorage.queueing.workloads.requests import gathering_of
from moorage.queueing.workloads.state import WorkloadState


def tree_objection(
    queues: Queues, queue: ClusterQueueState, so_far: FlavorChoice, flavor: ResourceFlavor
) -> str:
    """Say why a pod set's topology request, or lack of one, rules a flavor out; empty if not."""
    request, name = so_far.demand.request, f'Flavor "{flavor.metadata.name}"'
    if not flavor.spec.topology_name:
        return f"{name} does not support TopologyAwareScheduling" if request.is_set else ""
    if not request.is_set and not _has_only_trees(queues, queue):
        return f"{name} supports only TopologyAwareScheduling"
    if other := tree_flavor(so_far.applied):
        return f'{name} has a topology, and so has its flavor "{other.metadata.name}"; one may'
    try:
        tree = queues.tree_of(flavor)
        levels = (request.level, *(each.topology for each in request.slices))
        if lost := [each for each in levels if each is not None and each not in tree.levels]:
            return f"{name} does not contain the requested level {lost[0]}"
        gathering_of(request, tree)
    except BadValue as error:
        return f"{name}: {error}"
    return ""


def request_fault(queues: Queues, queue: ClusterQueueState, demand: Demand) -> str:
    """Say why no flavor of a queue suits a pod set's topology request; empty if one does."""
    if not demand.request.is_set:
        return ""
    listed = (each.name for group in queue.spec.resource_groups for each in group.flavors)
    bare = FlavorChoice(demand, demand.count, {}, {}, ())
    flavors = filter(None, map(queues.flavor, listed))
    objections = [tree_objection(queues, queue, bare, each) for each in flavors]
    return ", ".join(objections) if all(objections) else ""


def lost_tree(queues: Queues, choice: FlavorChoice) -> str:
    """Say why an admitted pod set's binding request can no longer be followed; empty if it can."""
    demand = choice.demand
    if demand.fault or not _is_binding(demand) or gathering_for(queues, demand, choice.applied):
        return demand.fault
    return f"the Topology of pod set {demand.name} is gone, invalid or without the requested level"


def needs_its_nodes(demand: Demand) -> str:
    """Say why a pod set cannot be admitted on quota alone; empty if it can."""
    asked = demand.gathering
    # Such pods carry their own constraint: affinity terms from their operator, or a PodGroup's.
    if not _is_binding(demand) or (asked and (asked.exclusive or asked.tree.hyper_nodes)):
        return ""
    return (
        "unsupported: a required topology or slices on nodes that another controller brings; "
        "prefer the level, or use a queue with no elastic flavor and no such provisioning check"
    )


def leaves_its_group(
    before: Sequence[FlavorChoice], demand: Demand, flavor: ResourceFlavor
) -> bool:
    """Tell whether the other pod set of a group has another flavor already."""
    group = demand.request.pod_set_group_name
    return group is not None and any(
        each.demand.request.pod_set_group_name == group and flavor not in each.applied
        for each in before
    )


def tree_flavor(flavors: Iterable[ResourceFlavor]) -> ResourceFlavor | None:
    return next((each for each in flavors if each.spec.topology_name), None)


def gathering_for(
    queues: Queues, demand: Demand, flavors: Iterable[ResourceFlavor]
) -> Gathering | None:
    """Return what a pod set asks of its flavor's tree; `None` if it has none, or none any more."""
    if demand.gathering is None and (flavor := tree_flavor(flavors)) is not None:
        with suppress(BadValue):
            return gathering_of(demand.request, queues.tree_of(flavor))
    return demand.gathering


def parts_of(
    queues: Queues, ledger: Ledger, state: WorkloadState, choices: Sequence[FlavorChoice]
) -> list[Part]:
    """Make a part of each pod set that has a tree, or of each group of two."""
    groups: dict[object, list[tuple[FlavorChoice, Gathering]]] = {}
    for choice in choices:
        if gathering := gathering_for(queues, choice.demand, choice.applied):
            group = choice.demand.request.pod_set_group_name
            key: object = choice.demand if group is None else group
            if choice.demand.gathering and not gathering.slices:
                key = gathering
            groups.setdefault(key, []).append((choice, gathering))
    parts = []
    for members in groups.values():
        demands = [choice.demand for choice, _ in members]
        single = (each.key for each in reversed(demands) if each.count == 1 and demands[1:])
        leader = next(single, "")
        pins = [row for each in demands for row in _pins(ledger, state, each)]
        asked, keys = members[0][1], tuple(each.key for each in demands)
        rivals = frozenset(_rivals(queues, asked.exclusive) if asked.exclusive else ())
        parts.append(Part(keys, asked, leader, tuple(pins), rivals))
    return parts


def _rivals(queues: Queues, key: str) -> Iterator[object]:
    """Yield the Workloads that are exclusive by this annotation, and the places of such sets."""
    for other in (each for queue in queues.by_name.values() for each in queue.holders):
        if key in other.workload.metadata.annotations:
            yield other.workload.ref
            continue
        for demand in other.demands:
            if demand.gathering and demand.gathering.exclusive == key:
                yield from other.places_of(demand)


def _is_binding(demand: Demand) -> bool:
    if demand.gathering is not None:
        return demand.gathering.is_binding
    return demand.request.required is not None or bool(demand.request.slices)


def _pins(ledger: Ledger, state: WorkloadState, demand: Demand) -> list[int]:
    """List the row of each place, and of each pod that is done, as its slice does not lack it."""
    holds = list(state.places_of(demand))
    if (smaller := state.replaces) is not None:
        # An elastic job grows beside the pods that it has.
        holds += (h for e in smaller.demands if e.name == demand.name for h in smaller.places_of(e))
    rows = [hold.row.index for hold in holds for _ in range(hold.pods)]
    assigned = state.quota.pod_sets.get(demand.name) if state.quota else None
    if rows and assigned and demand.request.slices and len(state.demands) == 1:
        done = (pod for pod in reversed([*state.pods.values()]) if pod.status.phase == "Succeeded")
        nodes = [row.index for pod in done if (row := ledger.nodes.get(pod.spec.node_name))]
        rows += nodes[: assigned.count - state.needed(demand)]
    return rows


def _has_only_trees(queues: Queues, queue: ClusterQueueState) -> bool:
    listed = (each for group in queue.spec.resource_groups for each in group.flavors)
    flavors = (queues.flavor(each.name) for each in listed)
    return all(each and each.spec.topology_name for each in flavors)
