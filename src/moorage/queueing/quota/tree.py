"""The arithmetic of a tree of cohorts, with ClusterQueues as its leaves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from moorage.kube.kueue import WEIGHT_SCALE, Quota, ResourceGroup
from moorage.queueing.workloads.usage import FlavorResource, Usage

Share = tuple[bool, float]
"""Whether a node borrows with a weight of 0, which is above all else, and then how much."""


def quotas_of(groups: Iterable[ResourceGroup]) -> dict[FlavorResource, Quota]:
    return {
        FlavorResource(flavor.name, resource.name): resource.parsed()
        for group in groups
        for flavor in group.flavors
        for resource in flavor.resources
    }


class QuotaNode:
    """A ClusterQueue or a cohort, as a node of the tree in which quota is lent and borrowed."""

    def __init__(self, name: str, quotas: Mapping[FlavorResource, Quota] | None = None) -> None:
        self.name = name
        self.quotas = quotas or {}
        self.parent: QuotaNode | None = None
        self.children: list[QuotaNode] = []
        self.height = 0
        self.usage: dict[FlavorResource, int] = defaultdict(int)
        """For a cohort, only what its children use beyond what they keep."""
        self.subtree: dict[FlavorResource, int] = defaultdict(int)
        """Its nominal quota and all that its children lend."""
        self.kept: dict[FlavorResource, int] = defaultdict(int)
        """The part of `subtree` that it does not lend."""
        self._lends_all = True
        self._ceilings: dict[FlavorResource, int] = {}
        self.weight = WEIGHT_SCALE
        self.lendable: dict[str, int] | None = None
        """A cache of `shares.lendable_by`."""
        self.borrowers: dict[QuotaNode, Share] = {}
        """Under fair sharing, the children that have a share. Trials do not change it."""

    def add_up(self) -> None:
        """Work out the whole subtree from its quotas and its leaves' usage."""
        self.subtree = defaultdict(int, {key: each.nominal for key, each in self.quotas.items()})
        if self.children:
            self.usage = defaultdict(int)
        for child in self.children:
            child.add_up()
            self.height = max(self.height, child.height + 1)
            for key, amount in child.subtree.items():
                self.subtree[key] += amount - child.kept[key]
            for key, amount in child.usage.items():
                self.usage[key] += max(0, amount - child.kept[key])
        self._set_limits()

    def count_in(self, leaf: "QuotaNode") -> None:
        """Add the quota of a new child that uses nothing, without a look at the other children."""
        leaf.add_up()
        self._gain({key: each - leaf.kept[key] for key, each in leaf.subtree.items()}, {}, 1)

    def _gain(self, lent: Usage, used: Usage, height: int) -> None:
        """Take in that the children lend and use this much more, and pass on what follows."""
        before = {key: self._outward(key) for key in lent}
        self.height = max(self.height, height)
        for key, amount in lent.items():
            self.subtree[key] += amount
            self.usage[key] += used.get(key, 0)
        self._set_limits()
        if self.parent is not None:
            after = {key: self._outward(key) for key in lent}
            self.parent._gain(
                lent={key: after[key][0] - before[key][0] for key in lent},
                used={key: after[key][1] - before[key][1] for key in lent},
                height=self.height + 1,
            )

    def _outward(self, key: FlavorResource) -> tuple[int, int]:
        """Return what this node lends to its parent, and what it uses there."""
        return self.subtree[key] - self.kept[key], max(0, self.usage[key] - self.kept[key])

    def _set_limits(self) -> None:
        self.kept, self._ceilings = defaultdict(int), {}
        for key, (_, borrowing_limit, lending_limit) in self.quotas.items():
            if lending_limit is not None:
                self.kept[key] = max(0, self.subtree[key] - lending_limit)
            if borrowing_limit is not None:
                self._ceilings[key] = self.subtree[key] + borrowing_limit
        self._lends_all = not any(self.kept.values())

    def ancestors(self) -> Iterator["QuotaNode"]:
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for key, amount in usage.items():
            node: QuotaNode | None = self
            change = sign * amount
            while node is not None and change:
                # A victim search comes here all the time, and few queues keep anything back.
                if node._lends_all:
                    node.usage[key] += change
                else:
                    before, kept = node.usage[key], node.kept[key]
                    node.usage[key] = after = before + change
                    change = max(after, kept) - max(before, kept)
                node = node.parent

    def available(self, key: FlavorResource) -> int:
        """Return the unused quota that this node could get, with borrowing.

        The amount is negative where quota was lowered, or work was imported beyond it.
        """
        used = self.usage[key]
        if self.parent is None:
            return self.subtree[key] - used
        free, ceiling = self.parent.available(key), self._ceilings.get(key)
        if not self._lends_all:
            free += max(0, self.kept[key] - used)
        return free if ceiling is None or free < ceiling - used else ceiling - used

    def most(self, key: FlavorResource) -> int:
        """Return what would be available if nobody used anything."""
        if self.parent is None:
            return self.subtree[key]
        free = self.kept[key] + self.parent.most(key)
        return min(free, self._ceilings.get(key, free))

    def fits(self, usage: Usage) -> bool:
        for key, amount in usage.items():  # noqa: SIM110 (a hot path; a generator is slower)
            if amount and amount > self.available(key):
                return False
        return True

    def borrows(self, key: FlavorResource, more: int = 0) -> bool:
        return self.usage[key] + more > self.subtree[key]

    def unused_part(self, usage: Usage) -> Usage:
        """Cut a usage down to the unused nominal quota or, if it borrows, to the unused limit."""
        limits = self._ceilings if self.level(usage) else self.subtree
        return {
            key: max(0, min(amount, limits[key] - self.usage[key])) if key in limits else amount
            for key, amount in usage.items()
        }

    def lowest_to_hold(self, key: FlavorResource, amount: int) -> "QuotaNode":
        """Return the lowest subtree whose own quota covers the amount, or else the whole tree."""
        node = self
        while node.parent is not None and node.borrows(key, amount):
            amount -= max(0, node.kept[key] - node.usage[key])
            node = node.parent
        return node

    def level(self, usage: Usage) -> int:
        """Return how far up the tree a usage would have to borrow; 0 is not at all."""
        heights = (self.lowest_to_hold(key, each).height for key, each in usage.items() if each)
        return max(heights, default=0)
