"""The one record of who occupies what, changed in transactions.

Gangs, victims and new nodes are all tried on the ledger itself, and nothing is copied:

- Every change takes effect at once, in the rows, the columns and the pod counts.
- Inside a transaction, each change also puts its inverse in a journal.
- A transaction that is not kept plays its part of the journal backwards. One that is kept leaves
  its part to the transaction around it, which may still undo the whole.
- Listeners hear only when the outermost one is kept, once for each occupant or node. So no listener
  ever sees a trial.
- Caches must see trials, so they ask `changed_since`, which lists the undone changes too.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sized
from functools import partial
from types import TracebackType
from typing import Self

from moorage.cluster.faults import OnFault, raise_fault
from moorage.kube.node import Node
from moorage.ledger.allocation import Allocation, ClaimChoice, PoolName
from moorage.ledger.columns import Columns
from moorage.ledger.gpus import WHOLE_DEVICE, advertised_gpus, device_amounts, device_columns
from moorage.ledger.nodes import Nodes, Presence, Row
from moorage.ledger.occupants import (
    NO_CHARGE,
    SETTLED,
    Charge,
    Hold,
    Occupant,
    PlacedPod,
    Standing,
    net_change,
)
from moorage.ledger.pod_counts import PodCounts
from moorage.ledger.shape import SCORED
from moorage.ledger.tree_index import TreeIndexes

OccupantListener = Callable[[Occupant, Standing | None], None]
"""Hears of each kept change, with the standing before it. It must not change the ledger."""

NodeListener = Callable[[Row], None]


class Ledger:
    """Records the nodes and their occupants. It never refuses: fit is placement's question."""

    def __init__(self, on_fault: OnFault = raise_fault) -> None:
        self._on_fault = on_fault
        self.nodes = Nodes()
        self.trees = TreeIndexes(self.nodes)
        self.columns = Columns()
        self.pod_counts = PodCounts()
        self.pods: dict[str, PlacedPod] = {}
        """By the pod's UID."""
        self.allocated: dict[Hashable, dict[Occupant, None]] = {}
        """By each of `Allocation.shared`, the occupants that have it, oldest first."""
        self.reserved: dict[str, tuple[ClaimChoice, ...]] = {}
        """By a pod's UID, the allocated ResourceClaims that are reserved for it."""
        self.backed_resources: Collection[str] = ()
        """The extended resources that a DeviceClass stands behind."""
        self.backed_capacity: Callable[[Row], Mapping[str, int]] | None = None
        """Counts a node's devices for those. Arithmetic on amounts takes that as an upper bound."""
        self.hidden: dict[Occupant, None] = {}
        """The holds that `hide` has hidden."""
        self.occupant_listeners: list[OccupantListener] = []
        self.pod_listeners: list[OccupantListener] = []
        """Like `occupant_listeners`, but hear only of placed pods."""
        self.hold_listeners: list[OccupantListener] = []
        self._occasional: list[tuple[Sized, OccupantListener]] = []
        self.node_listeners: list[NodeListener] = []
        self.on_split: Callable[[Hold, Hold], Callable[[], None]] = lambda *_: lambda: None
        """Hears at once of a block and the hold split off it, and returns how to undo that."""
        self.doubt_listeners: list[NodeListener] = []
        self._gpus: dict[str, Mapping[int, int]] = {}
        self._pool_versions: dict[PoolName, int] = {}
        self._pool_changes = self._pools_reset_at = 0
        self._depth = 0
        self._journal: list[tuple[Occupant | Row, Standing | None, Callable[[], None]]] = []
        self._touched: list[int] = []
        self._touched_before = 0
        self._vacated: dict[Row, None] = {}

    def listen_while(self, work: Sized, listener: OccupantListener) -> None:
        """Tell the listener of occupants after all others, and only while `work` is not empty."""
        self._occasional.append((work, listener))

    def transaction(self) -> "Transaction":
        """Begin a transaction, for a `with` block. Transactions nest.

        Changes made inside the block are undone unless `keep()` is called.
        """
        return Transaction(self)

    def add(self, occupant: Occupant, standing: Standing = SETTLED) -> None:
        """Put the occupant on the ledger, or change how it stands there."""
        assert standing.inside is None or standing.inside.row is occupant.row
        if (hold := standing.inside) is not None and (hold.pods > 1 or hold.part_of):
            hold = hold.part_of or hold
            standing = standing._replace(inside=self.split(hold, 1) if hold.pods > 1 else hold)
        if standing != occupant.standing:
            self._change(occupant, standing)

    def split(self, block: Hold, pods: int) -> Hold:
        """Give some of a block's room to a new hold, and return that."""
        assert block.standing is not None
        part = block.part(pods)
        with self.transaction() as transaction:
            self.shrink(block, pods)
            self._change(part, block.standing)
            self._journal.append((block, block.standing, self.on_split(block, part)))
            self._journal.append((block, block.standing, partial(setattr, part, "part_of", block)))
            transaction.keep()
        return part

    def shrink(self, block: Hold, by: int) -> None:
        """Take some pods' room off a block, in a transaction. No listener hears of it."""
        assert self._depth
        self._journal.append((block, block.standing, partial(self._resize, block, block.pods)))
        self._resize(block, block.pods - by)

    def remove(self, occupant: Occupant) -> None:
        """Take the occupant off the ledger. A hold's members stay, in whatever lay around it."""
        if occupant.standing is None:
            return
        if not (isinstance(occupant, Hold) and occupant.members):
            self._change(occupant, None)
            return
        outer = occupant.inside
        with self.transaction() as transaction:
            # The hold goes first, or its idle part would be charged anew as each member left.
            self._change(occupant, None)
            for member in list(occupant.members):
                self.put_inside(member, outer)
            transaction.keep()

    def reallocate(self, occupant: Occupant, allocation: Allocation) -> None:
        """Give an occupant that is on the ledger another allocation. No listener hears of it."""
        if self._depth:
            undo = partial(self._allocate, occupant, occupant.allocation)
            self._journal.append((occupant, occupant.standing, undo))
        self._allocate(occupant, allocation)

    def put_inside(self, occupant: Occupant, hold: Hold | None) -> None:
        assert occupant.standing is not None
        now, soon, _, is_hidden = occupant.standing
        self.add(occupant, Standing(now, soon, hold, is_hidden))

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
                self.pod_counts.forget_domains()
        return row

    def put_node(self, node: Node, presence: Presence = Presence.PRESENT) -> Row:
        row = self.row(node.metadata.name)
        if presence is row.presence and _placed_alike(row.node, node):
            row.node = node
        else:
            self._change_node(row, node, presence)
        return row

    def put_gpus(self, name: str, gpus: Mapping[int, int] | None) -> None:
        """Record a node's healthy GPUs, as `Row.gpus`. With `None` its allocatable says."""
        before, row = self._gpus.pop(name, None), self.nodes.get(name)
        if gpus is not None:
            self._gpus[name] = gpus
        if gpus != before and row is not None and row.presence is Presence.PRESENT:
            self._change_node(row, row.node, row.presence)

    def describe_again(self, row: Row) -> None:
        """Take in a change to a node's `backed_capacity`."""
        self._change_node(row, row.node, row.presence)

    def remove_node(self, row: Row) -> None:
        """Mark a node as absent. Its occupants stay until their pods go or their holds end."""
        if row.presence is not Presence.ABSENT:
            self._change_node(row, Node(), Presence.ABSENT)

    def announce(self, row: Row) -> None:
        """Tell listeners that what fits on a node has changed, though the ledger has not."""
        self.touch(row)
        self._tell_of_node(row)

    def touch(self, row: Row) -> None:
        """Like `announce`, but only caches hear of it."""
        row.version += 1
        self._touched.append(row.index)
        if len(self._touched) > 2 * self.nodes.size + 64:
            dropped = len(self._touched) // 2
            del self._touched[:dropped]
            self._touched_before += dropped

    def touch_pool(self, pool: PoolName) -> None:
        """Tell caches that the use of a pool of devices has changed."""
        self._pool_changes += 1
        if len(self._pool_versions) > 8 * self.nodes.size + 4096:
            # The pools of nodes long gone would otherwise stay for ever.
            self._pool_versions.clear()
            self._pools_reset_at = self._pool_changes
        self._pool_versions[pool] = self._pool_changes

    def pool_version(self, pool: PoolName) -> int:
        """Return a number that changes whenever the use of the pool does, in a trial too."""
        return self._pool_versions.get(pool, self._pools_reset_at)

    def doubt(self, row: Row) -> None:
        """Tell listeners that the allocations on a node may have gone bad."""
        for listener in self.doubt_listeners:
            listener(row)

    def tidy(self) -> None:
        """Give back the rows that have no node and no occupant. Call it between decisions."""
        vacated, self._vacated = self._vacated, {}
        for row in vacated:
            if row.presence is Presence.ABSENT and not row.occupants:
                self.nodes.close(row)

    @property
    def cursor(self) -> int:
        """A point in the ledger's history, for `changed_since`."""
        return self._touched_before + len(self._touched)

    def changed_since(self, cursor: int) -> list[int] | None:
        """The rows that changed, with repeats; `None` if so many did that a cache should start
        afresh."""
        start = cursor - self._touched_before
        if start < 0 or len(self._touched) - start > self.nodes.size // 4 + 8:
            return None
        return self._touched[start:]

    def _change(self, occupant: Occupant, standing: Standing | None) -> None:
        before = occupant.standing
        self._stand(occupant, standing)
        if self._depth:
            self._journal.append((occupant, before, partial(self._stand, occupant, before)))
        else:
            self._tell_of_occupant(occupant, before)

    def _stand(self, occupant: Occupant, standing: Standing | None) -> None:
        row, left = occupant.row, occupant.inside
        if occupant.allocation.volumes or occupant.allocation.claims:
            self._follow_allocation(occupant, standing)
        if standing is None:
            del row.occupants[occupant]
            if type(occupant) is PlacedPod:
                del self.pods[occupant.pod.metadata.uid]
            if row.presence is Presence.ABSENT:
                self._vacate(row)
        elif occupant.standing is None:
            row.occupants[occupant] = None
            if type(occupant) is PlacedPod:
                self.pods[occupant.pod.metadata.uid] = occupant
        if self.hidden or (standing is not None and standing.is_hidden):
            self._note_hidden(occupant, standing)
        occupant.standing = standing
        occupant.inside = entered = None if standing is None else standing.inside
        if left is not entered:
            if left is not None:
                del left.members[occupant]
            if entered is not None:
                entered.members[occupant] = None
        self._charge_columns(occupant, left)
        self.touch(row)

    def _resize(self, block: Hold, pods: int) -> None:
        _, _, seen, seen_soon = block.charged
        if seen:
            self.pod_counts.count(block, -1, -seen_soon)
        block.stand_for(pods)
        if seen:
            self.pod_counts.count(block, 1, seen_soon)
        self._charge_columns(block, block.inside)
        self.touch(block.row)

    def _note_hidden(self, occupant: Occupant, standing: Standing | None) -> None:
        self.hidden.pop(occupant, None)
        if standing is not None and standing.is_hidden:
            self.hidden[occupant] = None

    def _allocate(self, occupant: Occupant, allocation: Allocation) -> None:
        self._unlist(occupant)
        occupant.move_to(occupant.row, allocation)
        self._list(occupant)
        self._charge_columns(occupant, occupant.inside)
        self.touch(occupant.row)

    def _follow_allocation(self, occupant: Occupant, standing: Standing | None) -> None:
        if standing is None:
            self._unlist(occupant)
        elif occupant.standing is None:
            self._list(occupant)
        else:
            self._touch_pools(occupant)

    def _touch_pools(self, occupant: Occupant) -> None:
        for choice in occupant.allocation.claims:
            for pool in choice.pools:
                self.touch_pool(pool)

    def _list(self, occupant: Occupant) -> None:
        self._touch_pools(occupant)
        for key in occupant.allocation.shared():
            self.allocated.setdefault(key, {})[occupant] = None

    def _unlist(self, occupant: Occupant) -> None:
        self._touch_pools(occupant)
        for key in set(occupant.allocation.shared()):
            del self.allocated[key][occupant]
            if not self.allocated[key]:
                del self.allocated[key]

    def _charge_columns(self, occupant: Occupant, left: Hold | None) -> None:
        row, entered = occupant.row, occupant.inside
        old, new = self._recharge(occupant)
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
            # Most often a pod takes all of a hold, or gives all of it back.
            if changes and not (len(changes) == 2 and changes[0] == changes[1][::-1]):
                self.columns.charge(row, *net_change(changes), 1)

    def _recharge(self, occupant: Occupant) -> tuple[Charge, Charge]:
        """Work out the occupant's charge anew. Return the old and the new, for the columns."""
        old, new = occupant.charged, occupant.charge()
        occupant.charged = new
        if new.seen != old.seen or new.seen_soon != old.seen_soon:
            self.pod_counts.count(occupant, new.seen - old.seen, new.seen_soon - old.seen_soon)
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
        listed = self._gpus.get(row.name) if presence is Presence.PRESENT else None
        row.gpus = advertised_gpus(allocatable) if listed is None else listed
        row.lists_gpus = listed is not None
        # With every GPU failed the node must still count as one whose devices are chosen.
        row.minor_count = max(row.gpus, default=-1 if listed is None else 0) + 1
        scored = {column: allocatable.get(name, 0) for name, column in SCORED.items()}
        # Failed devices get columns too, as filters read them up to the first that is missing.
        devices = {name: 0 for minor in range(row.minor_count) for name in device_columns(minor)}
        devices |= device_amounts(WHOLE_DEVICE, row.gpus, row)
        self.nodes.describe(row, node, presence)
        if self.backed_capacity is not None and presence is not Presence.ABSENT:
            devices.update(self.backed_capacity(row))
        self.columns.set_capacity(row, allocatable | scored | devices)
        self.pod_counts.forget_domains()
        if presence is Presence.ABSENT:
            self._vacate(row)
        self.touch(row)

    def _vacate(self, row: Row) -> Row:
        self._vacated[row] = None
        return row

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
            self._tell_of_kept({subject: before for subject, before, _ in reversed(journal)})

    def _tell_of_kept(self, earliest: dict[Occupant | Row, Standing | None]) -> None:
        for subject, before in earliest.items():
            if isinstance(subject, Row):
                self._tell_of_node(subject)
            elif subject.standing != before:
                self._tell_of_occupant(subject, before)

    def _tell_of_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        of_its_kind = self.pod_listeners if type(occupant) is PlacedPod else self.hold_listeners
        listeners = self.occupant_listeners + of_its_kind
        for work, listener in self._occasional:
            if work:
                listeners.append(listener)
        for listener in listeners:
            try:
                listener(occupant, before)
            except Exception as error:
                self._on_fault(f"follow the room of {occupant.pod.ref}", error)

    def _tell_of_node(self, row: Row) -> None:
        for listener in self.node_listeners:
            try:
                listener(row)
            except Exception as error:
                self._on_fault(f"follow node {row.name}", error)


class Transaction:
    """A `with` block whose changes to the ledger are undone, unless kept with no exception."""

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
    """Whether two versions of a Node are the same to placement.

    Heartbeats change a Node all the time; they must not empty the caches.
    """
    return (
        old.metadata.labels == new.metadata.labels
        and old.spec == new.spec
        and old.allocatable == new.allocatable
        and old.status.images == new.status.images
        and old.status.declared_features == new.status.declared_features
        and old.is_ready == new.is_ready
    )
