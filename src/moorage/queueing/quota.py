"""The arithmetic of a tree of cohorts, with ClusterQueues as its leaves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from moorage.kube.kueue import Quota, ResourceGroup


class Stock(NamedTuple):
    """One resource in one flavor: what quota is kept for."""

    flavor: str
    resource: str


Usage = Mapping[Stock, int]


def quotas_of(groups: Iterable[ResourceGroup]) -> dict[Stock, Quota]:
    return {
        Stock(flavor.name, resource.name): resource.parsed()
        for group in groups
        for flavor in group.flavors
        for resource in flavor.resources
    }


class Account:
    """A ClusterQueue or a cohort."""

    def __init__(self, name: str, quotas: Mapping[Stock, Quota] | None = None) -> None:
        self.name = name
        self.quotas = quotas or {}
        self.parent: Account | None = None
        self.children: list[Account] = []
        self.height = 0
        self.usage: dict[Stock, int] = defaultdict(int)
        """For a cohort, only what its children use beyond what they keep."""
        self.subtree: dict[Stock, int] = defaultdict(int)
        """Its nominal quota and all that its children lend."""
        self.kept: dict[Stock, int] = defaultdict(int)
        """The part of `subtree` that it does not lend."""
        self._ceilings: dict[Stock, int] = {}

    def add_up(self) -> None:
        """Work out the whole subtree from its quotas and its leaves' usage."""
        self.subtree = defaultdict(int, {key: each.nominal for key, each in self.quotas.items()})
        if self.children:
            self.usage = defaultdict(int)
        for child in self.children:
            child.add_up()
            self.height = max(self.height, child.height + 1)
            for stock, amount in child.subtree.items():
                self.subtree[stock] += amount - child.kept[stock]
            for stock, amount in child.usage.items():
                self.usage[stock] += max(0, amount - child.kept[stock])
        self.kept, self._ceilings = defaultdict(int), {}
        for stock, (_, borrowing_limit, lending_limit) in self.quotas.items():
            if lending_limit is not None:
                self.kept[stock] = max(0, self.subtree[stock] - lending_limit)
            if borrowing_limit is not None:
                self._ceilings[stock] = self.subtree[stock] + borrowing_limit

    def ancestors(self) -> Iterator["Account"]:
        account = self.parent
        while account is not None:
            yield account
            account = account.parent

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for stock, amount in usage.items():
            account: Account | None = self
            change = sign * amount
            while account is not None and change:
                before, kept = account.usage[stock], account.kept[stock]
                account.usage[stock] = after = before + change
                # A victim search comes here all the time, and `max` costs as much as the rest.
                change = (after if after > kept else kept) - (before if before > kept else kept)
                account = account.parent

    def available(self, stock: Stock) -> int:
        """It is negative where quota was lowered, or work was imported beyond it."""
        used = self.usage[stock]
        if self.parent is None:
            return self.subtree[stock] - used
        kept, ceiling = self.kept[stock], self._ceilings.get(stock)
        free = (kept - used if kept > used else 0) + self.parent.available(stock)
        return free if ceiling is None or free < ceiling - used else ceiling - used

    def most(self, stock: Stock) -> int:
        """What would be available if nobody used anything."""
        if self.parent is None:
            return self.subtree[stock]
        free = self.kept[stock] + self.parent.most(stock)
        return min(free, self._ceilings.get(stock, free))

    def fits(self, usage: Usage) -> bool:
        for stock, amount in usage.items():
            if amount and amount > self.available(stock):
                return False
        return True

    def borrows(self, stock: Stock, more: int = 0) -> bool:
        return self.usage[stock] + more > self.subtree[stock]

    def unused_part(self, usage: Usage) -> Usage:
        """As much of it as lies within the nominal quota or, if it borrows, within the limit."""
        limits = self._ceilings if self.level(usage) else self.subtree
        return {
            stock: max(0, min(amount, limits[stock] - self.usage[stock]))
            if stock in limits
            else amount
            for stock, amount in usage.items()
        }

    def lowest_to_hold(self, stock: Stock, amount: int) -> "Account":
        """The lowest subtree whose own quota has room for it; else the whole tree."""
        account = self
        while account.parent is not None and account.borrows(stock, amount):
            amount -= max(0, account.kept[stock] - account.usage[stock])
            account = account.parent
        return account

    def level(self, usage: Usage) -> int:
        """How far up the tree it would have to borrow: 0 is not at all."""
        heights = (self.lowest_to_hold(key, each).height for key, each in usage.items() if each)
        return max(heights, default=0)
