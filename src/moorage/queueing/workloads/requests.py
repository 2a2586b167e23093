"""What a Workload's topology requests mean under a flavor."""

from collections.abc import Sequence
from itertools import pairwise

from moorage.cluster.trees import ROOT, Gathering, NodeTree, one_level
from moorage.kube.errors import BadValue, shown
from moorage.kube.topology import (
    JOB_SET_EXCLUSIVE,
    SUB_GROUP_EXCLUSIVE,
    SUB_GROUP_SIZE,
    TopologyRequest,
)


def gathering_of(request: TopologyRequest, tree: NodeTree) -> Gathering:
    """Read a request in a flavor's tree. No request is an unconstrained one. Raises `BadValue`."""
    slices = tuple((tree.depth_of(each.topology), each.size) for each in request.slices)
    if any(outer >= inner for (outer, _), (inner, _) in pairwise(slices)):
        raise BadValue("each layer of slices must be on a lower level than the last; reorder them")
    if request.level is None:
        return Gathering(tree, 1 if slices else len(tree.levels), ROOT, slices, fills_gaps=True)
    depth = tree.depth_of(request.level)
    if slices and slices[0][0] < depth:
        outer = request.slices[0].topology
        raise BadValue(f"the slice level {outer} is above the level {request.level}; swap them")
    return Gathering(tree, depth, ROOT if request.required is None else depth, slices)


def exclusive_gathering(key: str, label: str, request: TopologyRequest, count: int) -> Gathering:
    """Give each Job of a JobSet, or a whole group of a LeaderWorkerSet, a domain to itself."""
    if key != JOB_SET_EXCLUSIVE:
        return Gathering(one_level(label), 1, 1, exclusive=key)
    size = max(1, count // max(1, request.sub_group_count))
    return Gathering(one_level(label), ROOT, ROOT, ((1, size),), exclusive=key)


def sub_group_gathering(label: str, size: str | None) -> Gathering:
    """Give each subgroup of a LeaderWorkerSet a domain to itself. With no size, the pod sets that
    ask make one subgroup. Raises `BadValue`."""
    if size is None:
        return Gathering(one_level(label), 1, 1, exclusive=SUB_GROUP_EXCLUSIVE)
    if not (size.isdecimal() and len(size) < 10 and int(size)):
        raise BadValue(f"{shown(size)} is no number of pods; write 1 or more", SUB_GROUP_SIZE)
    return Gathering(one_level(label), ROOT, ROOT, ((1, int(size)),), exclusive=SUB_GROUP_EXCLUSIVE)


def check_groups(requests: Sequence[tuple[TopologyRequest, int]]) -> None:
    """Check the groups among a Workload's requests, each with its count. Raises `BadValue`."""
    for name in dict.fromkeys(request.pod_set_group_name for request, _ in requests):
        members = [each for each in requests if each[0].pod_set_group_name == name]
        if name is None:
            continue
        if len(members) != 2 or min(count for _, count in members) > 1:
            raise BadValue(f"the group {shown(name)} needs two pod sets, one of them of one pod")
        if len({(request.required, request.preferred) for request, _ in members}) > 1:
            raise BadValue(f"the pod sets of group {shown(name)} differ in level; give them one")
