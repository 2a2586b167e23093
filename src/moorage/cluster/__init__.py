"""What every feature may read and use: the objects, the time and the way out for writes."""

from collections import Counter

from moorage.cluster.budgets import Budgets
from moorage.cluster.clock import Clock
from moorage.cluster.faults import OnFault
from moorage.cluster.gangs import Gangs
from moorage.cluster.outbox import Outbox
from moorage.cluster.publisher import Publisher
from moorage.cluster.store import Store
from moorage.cluster.templates import Templates


class Cluster:
    def __init__(self, now: float, on_fault: OnFault) -> None:
        self.on_fault = on_fault
        self.store = Store(on_fault)
        self.clock = Clock(now, on_fault)
        self.outbox = Outbox(self.store)
        self.publisher = Publisher(self.store, self.outbox, self.clock, on_fault)
        self.budgets = Budgets(self.store, self.clock)
        self.templates = Templates(self.store)
        self.gangs = Gangs(self.store)
        self.counters: Counter[tuple[str, str]] = Counter()
