"""What takes room on a node is an occupant: a pod, or a hold that keeps room for pods to come."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.quantity import NOTHING
from moorage.ledger.allocation import NO_ALLOCATION, Allocation
from moorage.ledger.gpus import device_amounts
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.nodes import Row
from moorage.ledger.shape import Shape


class Standing(NamedTuple):
    """How an occupant counts. Only the ledger changes it."""

    now: bool = True
    """False for a hold that waits for victims to leave."""
    soon: bool = True
    """False for a pod that is leaving."""
    inside: "Hold | None" = None
    """The hold whose room it draws on first."""
    is_hidden: bool = False
    """It takes its room and its ports, but its labels and terms do not count."""


SETTLED = Standing()


class Charge(NamedTuple):
    """What one occupant adds to its node in each view, and whether selectors see it there."""

    now: Mapping[str, int]
    soon: Mapping[str, int]
    seen: bool
    seen_soon: bool


NO_CHARGE = Charge(NOTHING, NOTHING, False, False)


def net_change(changes: list[tuple[Charge, Charge]]) -> tuple[dict[str, int], dict[str, int]]:
    """From old charges to new ones, in each view. What a pod takes of a hold cancels out."""
    now = _net([(old.now, new.now) for old, new in changes if old.now is not new.now])
    for old, new in changes:
        if old.now is not old.soon or new.now is not new.soon:
            return now, _net([(old.soon, new.soon) for old, new in changes])
    return now, now


def _net(changes: list[tuple[Mapping[str, int], Mapping[str, int]]]) -> dict[str, int]:
    net: dict[str, int] = {}
    for old, new in changes:
        for name, amount in new.items():
            net[name] = net.get(name, 0) + amount
        for name, amount in old.items():
            net[name] = net.get(name, 0) - amount
    return {name: amount for name, amount in net.items() if amount}


class Occupant:
    """Room on one node. It counts only while `Ledger.add` has given it a standing."""

    __slots__ = (
        "allocation",
        "amounts",
        "charged",
        "inside",
        "pod",
        "pods",
        "row",
        "shape",
        "standing",
    )

    def __init__(
        self, pod: Pod, shape: Shape, row: Row, allocation: Allocation = NO_ALLOCATION
    ) -> None:
        self.pod = pod
        """For a hold, the stand-in that was placed."""
        self.shape = shape
        self.pods = 1
        """How many alike pods it stands for. A hold for several is a block, and nothing lies in
        a block: the ledger splits a hold off for whatever comes."""
        self.standing: Standing | None = None
        """`None` while it is not on the ledger."""
        self.inside: Hold | None = None
        """As its standing has it."""
        self.charged = NO_CHARGE
        self.move_to(row, allocation)

    def move_to(self, row: Row, allocation: Allocation) -> None:
        """Give the occupant another node and allocation.

        The occupant must be off the ledger, and no transaction undoes the move.
        """
        self.row = row
        self.allocation = allocation
        self.amounts = self.shape.amounts
        if self.pods > 1:
            self.stand_for(self.pods)
        elif (minors := allocation.minors) and (gpu := self.shape.gpu):
            self.amounts = {**self.amounts, **device_amounts(gpu, minors, row)}

    def stand_for(self, pods: int) -> None:
        """Only while it is off the ledger, and has no allocation."""
        self.pods = pods
        self.amounts = {name: amount * pods for name, amount in self.shape.amounts.items()}

    @property
    def minors(self) -> tuple[int, ...]:
        return self.allocation.minors

    def around(self) -> Iterator["Hold"]:
        """Yield the holds that the occupant lies in, innermost first."""
        hold = self.inside
        while hold is not None:
            yield hold
            hold = hold.inside

    def charge(self) -> Charge:
        if self.standing is None:
            return NO_CHARGE
        now, soon, _, is_hidden = self.standing
        amounts = self.amounts
        if now and soon and not is_hidden:
            return tuple.__new__(Charge, (amounts, amounts, True, True))
        if is_hidden:
            return Charge(amounts if now else NOTHING, amounts if soon else NOTHING, False, False)
        return Charge(amounts if now else NOTHING, amounts if soon else NOTHING, now or soon, soon)


class PlacedPod(Occupant):
    """A pod that is bound, being bound or leaving. It always charges its full request."""

    __slots__ = ()


class Hold(Occupant):
    """Room on one node, kept for a pod to come.

    A hold charges only its idle part, so it and the occupants inside never count twice.
    """

    __slots__ = (
        "annotations",
        "caps",
        "is_seen_when_taken",
        "members",
        "owner",
        "part_of",
        "policy",
        "priority",
    )

    def __init__(
        self,
        pod: Pod,
        shape: Shape,
        row: Row,
        allocation: Allocation = NO_ALLOCATION,
        *,
        policy: HoldPolicy,
        owner: Ref,
        priority: int = 0,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(pod, shape, row, allocation)
        self.policy = policy
        self.owner = owner
        self.priority = priority
        self.annotations = annotations or {}
        """Written with the binding of a pod that takes it."""
        self.caps: Mapping[str, int] = NOTHING
        """The most of these resources that the occupants inside it may ask for in sum."""
        self.members: dict[Occupant, None] = {}
        self.part_of: Hold | None = None
        """The block that it was split off in a trial that has been undone."""
        self.is_seen_when_taken = policy.is_shared
        """A pod in a hold stands for it, but a Reservation stays visible beside its members."""

    def part(self, pods: int) -> "Hold":
        """Return a like hold for so many pods, which is not on the ledger."""
        part = Hold(
            self.pod,
            self.shape,
            self.row,
            policy=self.policy,
            owner=self.owner,
            priority=self.priority,
            annotations=self.annotations,
        )
        if pods > 1:
            part.stand_for(pods)
        return part

    def within(self) -> Iterator[Occupant]:
        """Yield every occupant inside the hold, at any depth."""
        for member in self.members:
            yield member
            if isinstance(member, Hold):
                yield from member.within()

    def charge(self) -> Charge:
        whole = super().charge()
        if not self.members or whole is NO_CHARGE:
            return whole
        if len(self.members) == 1 and not self.is_seen_when_taken:
            (only,) = self.members
            if type(only) is PlacedPod and only.charged == whole and whole.seen_soon:
                return NO_CHARGE
        inner_now, inner_soon, inner_seen_soon = [], [], False
        for occupant in self.within():
            inner_now.append(occupant.charged.now)
            inner_soon.append(occupant.charged.soon)
            inner_seen_soon |= occupant.charged.seen_soon
        soon = now = _less(whole.now, inner_now)
        if whole.now is not whole.soon or inner_now != inner_soon:
            soon = _less(whole.soon, inner_soon)
        taken = inner_seen_soon and not self.is_seen_when_taken
        return Charge(now, soon, whole.seen and not taken, whole.seen_soon and not taken)


def _less(size: Mapping[str, int], drawn: list[Mapping[str, int]]) -> dict[str, int]:
    left = dict(size)
    for each in drawn:
        for name, amount in each.items():
            if (have := left.get(name, 0)) > amount:
                left[name] = have - amount
            elif have:
                del left[name]
    return left
