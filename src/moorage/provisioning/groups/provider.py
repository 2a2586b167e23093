"""What provisioning needs of whoever supplies machines."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from moorage.cluster.node_groups import NodeGroup
from moorage.cluster.tasks import Task
from moorage.kube.meta import Ref


class Resized(NamedTuple):
    """How a change of size turned out."""

    change: int = 0
    """By how much the size was changed."""
    spared: tuple[str, ...] = ()
    """Nodes that were to go and are staying."""
    problem: str = ""


class Provider(Protocol):
    """Lists node groups and changes their sizes.

    A group is known by its `Ref`. Changes of one group's size are made in turn.
    """

    @property
    def has_news(self) -> bool: ...

    def news(self) -> list[Ref]:
        """The groups that appeared, went or changed, nodes included, since the last call."""

    def group(self, ref: Ref) -> NodeGroup | None: ...

    def nodes(self, ref: Ref) -> Collection[str]:
        """The group's registered nodes, less those whose machines are being deleted."""

    def vacancies(self, ref: Ref) -> int:
        """How many machines count towards the group's size, but have lost their nodes."""

    def is_resizing(self, ref: Ref) -> bool:
        """Whether a change is under way, which the group's `size` may or may not include."""

    def may_shrink(self, ref: Ref) -> bool:
        """False while something that will pass, such as a rollout, rules out every decrease."""

    def removable(self, ref: Ref, nodes: Collection[str]) -> list[str]:
        """Those of these nodes that can be removed together with no risk to any other."""

    def grow(self, ref: Ref, count: int) -> Task[Resized]:
        """Raise the group's size by all of `count`, once, or not at all."""

    def shrink(self, ref: Ref, nodes: Sequence[str], unborn: int) -> Task[Resized]:
        """Remove these nodes, and cancel so many that have not registered. Never any other."""
