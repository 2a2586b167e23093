"""What provisioning needs of whoever supplies machines: what can be bought, and how to order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from moorage.cluster.node_groups import GroupId, NodeGroup
from moorage.cluster.tasks import Task
from moorage.kube.meta import Kind

HasLoad = Callable[[str], bool]
"""Tells whether a node has work on it. A provider asks before each try to remove the node."""


class Resized(NamedTuple):
    """How a change of size turned out."""

    change: int = 0
    """By how much the size was changed."""
    spared: tuple[str, ...] = ()
    """Nodes that were to go and are staying."""
    problem: str = ""


class Offers(Protocol):
    """Tells what can be bought: the node groups, their nodes and their limits. It never writes."""

    @property
    def has_news(self) -> bool: ...

    def news(self) -> list[GroupId]:
        """The groups that appeared, went or changed, nodes included, since the last call."""

    def group(self, group: GroupId) -> NodeGroup | None: ...

    def nodes(self, group: GroupId) -> Collection[str]:
        """The group's registered nodes, less those whose machines are being deleted."""

    def vacancies(self, group: GroupId) -> int:
        """How many machines count towards the group's size, but have lost their nodes."""

    def allowance(self, group: GroupId) -> Mapping[str, int]:
        """What is left of each limit that the groups of one object share, after all orders."""


class Orders(Protocol):
    """Orders nodes of a group, and gives them back."""

    def is_resizing(self, group: GroupId) -> bool:
        """Whether a change is under way, which the group's `size` may or may not include."""

    def may_shrink(self, group: GroupId) -> bool:
        """False while something that will pass, such as a rollout, rules out every decrease."""

    def removable(self, group: GroupId, nodes: Collection[str]) -> list[str]:
        """Those of these nodes that can be removed together with no risk to any other."""

    def grow(self, group: GroupId, count: int) -> Task[Resized]:
        """Raise the group's size by all of `count`, once, or not at all."""

    def shrink(self, group: GroupId, nodes: Sequence[str], unborn: int) -> Task[Resized]:
        """Remove these nodes, and cancel so many that have not registered. Never any other.

        A node that gets work while a write waits to be tried again is spared.
        """


class Provider(Offers, Orders, Protocol):
    """One supplier of machines."""

    kinds: tuple[Kind, ...]
    """Of the objects that describe its groups."""


class Providers:
    """Every provider, each found by one of its groups."""

    def __init__(self, *providers: Provider) -> None:
        self._all = providers
        self._by_kind = {kind: each for each in providers for kind in each.kinds}

    def __getitem__(self, group: GroupId) -> Provider:
        return self._by_kind[group.source.kind]

    @property
    def has_news(self) -> bool:
        # Each step asks, and a loop is quicker than `any`.
        for each in self._all:  # noqa: SIM110
            if each.has_news:
                return True
        return False

    def news(self) -> list[GroupId]:
        return [group for each in self._all if each.has_news for group in each.news()]
