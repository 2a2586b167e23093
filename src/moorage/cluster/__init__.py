"""What every feature may read and use, gathered in `Cluster`.

store                the newest known state of every object, and listeners to its changes
clock                the time and timers
outbox, publisher    writes and Events; status and other patches, retried until they hold
tasks, sure_writes   procedures of several writes; finding out what became of a write in doubt
work                 queues of things to look at again
unreadable           tells of the objects that do not parse
faults               what becomes of an exception in moorage's own code
templates            what the API server would make of a pod template
budgets              PodDisruptionBudgets, less the evictions that they do not show yet
gangs, gang_rules    who is in each gang, and what that asks; also `owner_gangs` and `sub_groups`
trees                nodes grouped level by level; `tree_requests` reads what gangs ask of them
node_groups          a group of like nodes, as Cluster API's annotations describe one
selector_index       finds the selectors that may match some labels
"""

from collections import Counter

from moorage.cluster.budgets import Budgets
from moorage.cluster.clock import Clock
from moorage.cluster.faults import OnFault
from moorage.cluster.gangs import Gangs
from moorage.cluster.outbox import Outbox
from moorage.cluster.publisher import Publisher
from moorage.cluster.store import Store
from moorage.cluster.sure_writes import SureWrites
from moorage.cluster.tasks import Tasks
from moorage.cluster.templates import Templates
from moorage.cluster.unreadable import UnreadableObjects
from moorage.kube.meta import Ref
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS, doubt_seconds


class Cluster:
    """The engine's view of the API server and the time, and its ways to write."""

    def __init__(
        self, now: float, on_fault: OnFault, write_seconds: float = SERVER_TIMEOUT_SECONDS
    ) -> None:
        self.on_fault = on_fault
        self.write_seconds = write_seconds
        doubt = doubt_seconds(write_seconds)
        self.store = Store(on_fault)
        self.clock = Clock(now, on_fault)
        self.outbox = Outbox(self.store)
        self.publisher = Publisher(self.store, self.outbox, self.clock, on_fault, doubt)
        self.tasks = Tasks(self.clock, self.outbox, on_fault)
        self.sure_writes = SureWrites(self.store, self.clock, self.tasks, doubt)
        self.budgets = Budgets(self.store, self.clock)
        self.templates = Templates(self.store)
        self.gangs = Gangs(self.store)
        self.unreadable = UnreadableObjects(self.store, self.outbox, self.publisher, self.clock)
        self.counters: Counter[tuple[str, str]] = Counter()

    def delete_until_gone(self, target: Ref) -> None:
        """Start a task that deletes the object, with a backoff while that fails."""
        task = self.sure_writes.delete_until_gone(target)
        self.tasks.start(task, doing=f"delete {target.kind.name}", about=target)
