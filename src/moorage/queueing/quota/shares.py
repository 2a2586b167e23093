"""A ClusterQueue's or a cohort's share: what it borrows, of what its parent could lend."""

import math
from collections import defaultdict
from collections.abc import Mapping

from moorage.kube.kueue import WEIGHT_SCALE
from moorage.kube.quantity import LARGEST
from moorage.queueing.quota.tree import QuotaNode, Share

NO_SHARE: Share = (False, 0.0)


def share_of(node: QuotaNode, also_borrowed: Mapping[str, float] | None = None) -> Share:
    """Work out a node's share from its usage now, and any more that it is to count as borrowed."""
    borrowed: dict[str, float] = dict(also_borrowed) if also_borrowed else {}
    for key, used in node.usage.items():
        if (over := used - node.subtree[key]) > 0:
            borrowed[key.resource] = borrowed.get(key.resource, 0) + over
    share = NO_SHARE
    for resource, amount in borrowed.items():
        if (found := share_for(node, resource, amount)) > share:
            share = found
    return share


def share_for(node: QuotaNode, resource: str, borrowed: float) -> Share:
    """Return the share that a node would have by borrowing this much of one resource."""
    if borrowed <= 0 or node.parent is None:
        return NO_SHARE
    if not (lendable := lendable_by(node.parent).get(resource)):
        return NO_SHARE
    # One division of integers is rounded correctly, so equal fractions give equal shares.
    weight = node.weight or WEIGHT_SCALE
    return not node.weight, 1000 * WEIGHT_SCALE * borrowed / (lendable * weight)


def lendable_by(cohort: QuotaNode) -> Mapping[str, int]:
    """Return the most of each resource, over all flavors, that a cohort could get."""
    if cohort.lendable is None:
        *_, root = cohort, *cohort.ancestors()
        cohort.lendable = defaultdict(int)
        for key in list(root.subtree):
            cohort.lendable[key.resource] += cohort.most(key)
    return cohort.lendable


def note_shares(node: QuotaNode) -> None:
    """Bring `borrowers` up to date above a node whose usage has changed."""
    while (cohort := node.parent) is not None:
        if (share := share_of(node)) == NO_SHARE:
            cohort.borrowers.pop(node, None)
        else:
            cohort.borrowers[node] = share
        node = cohort


def reckon_shares(node: QuotaNode) -> None:
    """Work out `borrowers` afresh in a subtree whose quotas have changed."""
    node.lendable = None
    for child in node.children:
        reckon_shares(child)
    shares = {child: share_of(child) for child in node.children}
    node.borrowers = {child: share for child, share in shares.items() if share != NO_SHARE}


def rounded(share: Share) -> int:
    """Return a share as `status.fairSharing.weightedShare` gives it."""
    is_weightless, value = share
    return LARGEST if is_weightless else min(LARGEST, math.ceil(value))


def sides(first: QuotaNode, second: QuotaNode) -> tuple[QuotaNode, QuotaNode]:
    """Return the children of two queues' lowest common cohort that lead to each of them."""
    towards_first = {node.parent: node for node in (first, *first.ancestors())}
    while second.parent not in towards_first:
        assert second.parent is not None
        second = second.parent
    return towards_first[second.parent], second
