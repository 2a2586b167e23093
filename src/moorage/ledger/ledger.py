"""The one record of who occupies what, changed in transactions."""

from collections.abc import Callable, Iterable
from functools import partial
from types import TracebackType
from typing import Self

from moorage.cluster.faults import OnFault, raise_fault
from moorage.kube.gpu import FULL
from moorage.kube.node import Node
from moorage.ledger.census import Census
from moorage.ledger.claims import (
    NO_CHARGE,
    SETTLED,
    Charge,
    Claim,
    Hold,
    PodClaim,
    Standing,
    net_change,
)
from moorage.ledger.columns import Columns
from moorage.ledger.devices import device_amounts, device_count
from moorage.ledger.nodes import Nodes, Presence, Row
from moorage.ledger.shape import SCORED

ClaimListener = Callable[[Claim, Standing | None], None]
"""Hears of each kept change, with the claim's standing before it. It must not change the ledger."""

NodeListener = Callable[[Row], None]


class Ledger:
    """It records, and never refuses: whether a claim fits is placement's question."""

    def __init__(self, on_fault: OnFault = raise_fault) -> None:
        self._on_fault = on_fault
        self.nodes = Nodes()
        self.columns = Columns()
        self.census = Census()
        self.pods: dict[str, PodClaim] = {}
        """By the pod's UID."""
        self.claim_listeners: list[ClaimListener] = []
        self.node_listeners: list[NodeListener] = []
        self._depth = 0
        self._journal: list[tuple[Claim | Row, Standing | None, Callable[[], None]]] = []
        self._touched: list[int] = []
        self._touched_before = 0
        self._vacated: dict[Row, None] = {}

    def transaction(self) -> "Transaction":
        """Changes made inside the `with` block are undone unless `keep()` is called. They nest."""
        return Transaction(self)

    def add(self, claim: Claim, standing: Standing = SETTLED) -> None:
        """Put the claim on the ledger, or change how it stands there."""
        assert standing.inside is None or standing.inside.row is claim.row
        if standing != claim.standing:
            self._change(claim, standing)

    def remove(self, claim: Claim) -> None:
        """What lay inside a hold stays, in whatever lay around it."""
        if claim.standing is None:
            return
        if not (isinstance(claim, Hold) and claim.members):
            self._change(claim, None)
            return
        outer = claim.inside
        with self.transaction() as transaction:
            # The hold goes first, or its idle part would be charged anew as each member left.
            self._change(claim, None)
            for member in list(claim.members):
                self.put_inside(member, outer)
            transaction.keep()

    def put_inside(self, claim: Claim, hold: Hold | None) -> None:
        assert claim.standing is not None
        now, soon, _, is_hidden = claim.standing
        self.add(claim, Standing(now, soon, hold, is_hidden))

    def lift(self, holds: Iterable[Hold]) -> None:
        """Show the ledger as a pod that may take these holds sees it. Use it in a transaction."""
        assert self._depth
        for hold in holds:
            self.add(hold, Standing(False, False, hold.inside))

    def hide(self, holds: Iterable[Hold]) -> None:
        """Like `lift`, but the holds keep their room."""
        assert self._depth
        for hold in holds:
            assert hold.standing is not None
            self.add(hold, hold.standing._replace(is_hidden=True))

    def row(self, name: str) -> Row:
        """The node's row, even if the node is not known: a pod may be seen before its node."""
        row = self.nodes.get(name)
        if row is None:
            row = self._vacate(self.nodes.open(name))
            if self.columns.size != self.nodes.size:
                self.columns.grow(self.nodes.size)
                self.census.forget_domains()
        return row

    def put_node(self, node: Node, presence: Presence = Presence.PRESENT) -> Row:
        row = self.row(node.metadata.name)
        if presence is row.presence and _placed_alike(row.node, node):
            row.node = node
        else:
            self._change_node(row, node, presence)
        return row

    def remove_node(self, row: Row) -> None:
        """Its claims stay until their pods are gone or their owners release them."""
        if row.presence is not Presence.ABSENT:
            self._change_node(row, Node(), Presence.ABSENT)

    def tidy(self) -> None:
        """Give back the rows that have neither a node nor a claim. Call it between decisions."""
        vacated, self._vacated = self._vacated, {}
        for row in vacated:
            if row.presence is Presence.ABSENT and not row.claims:
                self.nodes.close(row)

    @property
    def cursor(self) -> int:
        """A point in the ledger's history, for `changed_since`."""
        return self._touched_before + len(self._touched)

    def changed_since(self, cursor: int) -> list[int] | None:
        """The rows that changed, with repeats; `None` if so many did that a cache should start
        afresh."""
        if cursor < self._touched_before or self.cursor - cursor > self.nodes.size // 4 + 8:
            return None
        return self._touched[cursor - self._touched_before :]

    def _change(self, claim: Claim, standing: Standing | None) -> None:
        before = claim.standing
        self._stand(claim, standing)
        if self._depth:
            self._journal.append((claim, before, partial(self._stand, claim, before)))
        else:
            self._tell_of_claim(claim, before)

    def _stand(self, claim: Claim, standing: Standing | None) -> None:
        row, left = claim.row, claim.inside
        if standing is None:
            del row.claims[claim]
            if type(claim) is PodClaim:
                del self.pods[claim.pod.metadata.uid]
            if row.presence is Presence.ABSENT:
                self._vacate(row)
        elif claim.standing is None:
            row.claims[claim] = None
            if type(claim) is PodClaim:
                self.pods[claim.pod.metadata.uid] = claim
        claim.standing = standing
        claim.inside = entered = None if standing is None else standing.inside
        if left is not entered:
            if left is not None:
                del left.members[claim]
            if entered is not None:
                entered.members[claim] = None
        self._charge_columns(claim, left)
        self._touch(row)

    def _charge_columns(self, claim: Claim, left: Hold | None) -> None:
        row, entered = claim.row, claim.inside
        old, new = self._recharge(claim)
        if entered is None and left is None and old is NO_CHARGE:
            self.columns.charge(row, new.now, new.soon, 1)
        elif entered is None and left is None and new is NO_CHARGE:
            self.columns.charge(row, old.now, old.soon, -1)
        else:
            changes = [] if old == new else [(old, new)]
            for hold in (entered, None if left is entered else left):
                while hold is not None and hold.standing is not None:
                    old, new = self._recharge(hold)
                    if old != new:
                        changes.append((old, new))
                    hold = hold.inside
            if changes:
                self.columns.charge(row, *net_change(changes), 1)

    def _recharge(self, claim: Claim) -> tuple[Charge, Charge]:
        """Return what it charged before and does now, for the caller to put in the columns."""
        old, new = claim.charged, claim.charge()
        claim.charged = new
        if new.seen != old.seen or new.seen_soon != old.seen_soon:
            self.census.count(claim, new.seen - old.seen, new.seen_soon - old.seen_soon)
        return old, new

    def _change_node(self, row: Row, node: Node, presence: Presence) -> None:
        undo = partial(self._describe, row, row.node, row.presence)
        self._describe(row, node, presence)
        if self._depth:
            self._journal.append((row, None, undo))
        else:
            self._tell_of_node(row)

    def _describe(self, row: Row, node: Node, presence: Presence) -> None:
        allocatable = node.allocatable
        row.devices = device_count(allocatable)
        scored = {column: allocatable.get(name, 0) for name, column in SCORED.items()}
        devices = device_amounts(FULL, FULL, range(row.devices))
        self.columns.set_capacity(row, allocatable | scored | devices)
        self.nodes.describe(row, node, presence)
        self.census.forget_domains()
        if presence is Presence.ABSENT:
            self._vacate(row)
        self._touch(row)

    def _vacate(self, row: Row) -> Row:
        self._vacated[row] = None
        return row

    def _touch(self, row: Row) -> None:
        row.version += 1
        self._touched.append(row.index)
        if len(self._touched) > 2 * self.nodes.size + 64:
            dropped = len(self._touched) // 2
            del self._touched[:dropped]
            self._touched_before += dropped

    def _begin(self) -> int:
        self._depth += 1
        return len(self._journal)

    def _end(self, start: int, *, keep: bool) -> None:
        self._depth -= 1
        if not keep:
            while len(self._journal) > start:
                self._journal.pop()[2]()
        elif not self._depth:
            journal, self._journal = self._journal, []
            self._announce({subject: before for subject, before, _ in reversed(journal)})

    def _announce(self, earliest: dict[Claim | Row, Standing | None]) -> None:
        for subject, before in earliest.items():
            if isinstance(subject, Row):
                self._tell_of_node(subject)
            elif subject.standing != before:
                self._tell_of_claim(subject, before)

    def _tell_of_claim(self, claim: Claim, before: Standing | None) -> None:
        for listener in self.claim_listeners:
            try:
                listener(claim, before)
            except Exception as error:
                self._on_fault(f"follow the room of {claim.pod.ref}", error)

    def _tell_of_node(self, row: Row) -> None:
        for listener in self.node_listeners:
            try:
                listener(row)
            except Exception as error:
                self._on_fault(f"follow node {row.name}", error)


class Transaction:
    __slots__ = ("_kept", "_ledger", "_start")

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._kept = False
        self._start = 0

    def keep(self) -> None:
        self._kept = True

    def __enter__(self) -> Self:
        self._start = self._ledger._begin()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None
    ) -> None:
        self._ledger._end(self._start, keep=self._kept and kind is None)


def _placed_alike(old: Node, new: Node) -> bool:
    """Heartbeats change a Node all the time; they must not empty the caches."""
    return (
        old.metadata.labels == new.metadata.labels
        and old.spec == new.spec
        and old.allocatable == new.allocatable
        and old.status.images == new.status.images
        and old.is_ready == new.is_ready
    )
