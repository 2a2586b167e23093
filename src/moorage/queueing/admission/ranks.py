"""Which of a pod set's places is for which of its pods."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import chain

from moorage.cluster.trees import Gathering
from moorage.holds.hold_set import HoldSet, is_idle
from moorage.kube import topology
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold
from moorage.ledger.tree_index import TreeIndex
from moorage.queueing.workloads.demand import Demand
from moorage.queueing.workloads.state import WorkloadState


def labelled_rank(pod: Pod, demand: Demand) -> int | None:
    """Return a pod's rank by the labels that its pod set's request, or its pod group, names."""
    request, labels, notes = demand.request, pod.metadata.labels, pod.metadata.annotations
    label = request.pod_index_label or notes.get(topology.POD_GROUP_INDEX_LABEL)
    is_worker = request.pod_set_group_name is not None and demand.count > 1
    texts = (
        labels.get(label or topology.POD_GROUP_INDEX, ""),
        labels.get(request.sub_group_index_label, "") if request.sub_group_index_label else "0",
        notes.get(topology.INDEX_OFFSET, str(int(is_worker))),
    )
    if not all(each.isdecimal() and len(each) < 10 for each in texts):
        return None
    index, sub_group, offset = map(int, texts)
    return index + sub_group * (demand.count // max(1, request.sub_group_count)) - offset


def rows_by_rank(
    index: TreeIndex, asked: Gathering, places: Mapping[Row, int], bound: Mapping[int, Row]
) -> dict[int, Row]:
    """Give each rank a node, in tree order.

    The ranks in `bound` keep the nodes that their pods are on, and the rest of their slices stay
    with them. So a replaced node disturbs no other rank, and a restart finds the same answer.
    """
    left, rows = Counter(places), dict[int, Row]()
    count = left.total()
    for rank, row in bound.items():
        if left[row] > 0:
            rows[rank], left[row] = row, left[row] - 1
    ordered = sorted(left, key=lambda row: int(index.position[row.index]))
    for depth, size in (*reversed(asked.slices), (0, count)):
        of_row, vacant = index.of_row(depth), dict[int, deque[Row]]()
        for row in ordered:
            vacant.setdefault(int(of_row[row.index]) if depth else 0, deque()).extend(
                [row] * left[row]
            )
        homes = {rank // size: int(of_row[row.index]) for rank, row in rows.items() if depth}
        for number, domain in sorted(homes.items()) if depth else [(0, 0)]:
            for rank in range(number * size, (number + 1) * size):
                if rank not in rows and vacant.get(domain):
                    row = rows[rank] = vacant[domain].popleft()
                    left[row] -= 1
    return rows


def places_for(
    held: HoldSet[WorkloadState], key: str, row: Row, index: TreeIndex
) -> Iterator[Hold]:
    """Yield a pod set's idle places: those on this node, and then the nearest in the tree."""
    own = held.of(key)

    def distance(hold: Hold) -> tuple[int, int]:
        here, there = index.position[row.index], index.position[hold.row.index]
        if min(here, there) < 0:
            return index.depth + 1, 0
        return sum(int(each[here] != each[there]) for each in index.of_node), int(there)

    def others() -> Iterator[Hold]:
        yield from sorted((each for each in held.idle(key) if each.row is not row), key=distance)

    on_row = [e for e in row.occupants if isinstance(e, Hold) and e in own and is_idle(e)]
    return chain(on_row, others())
