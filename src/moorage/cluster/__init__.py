"""What every feature may read and use, gathered in `Cluster`.

store                the newest known state of every object, and listeners to its changes
clock                the time and timers
outbox, publisher    writes and Events; status and other patches, retried until they hold
gangs, budgets       what follows from several objects together
"""

from collections import Counter
from functools import partial

from moorage.cluster.budgets import Budgets
from moorage.cluster.clock import Clock, backoff_seconds
from moorage.cluster.faults import OnFault
from moorage.cluster.gangs import Gangs
from moorage.cluster.outbox import Outbox
from moorage.cluster.publisher import Publisher
from moorage.cluster.store import Store
from moorage.cluster.templates import Templates
from moorage.kube.meta import Ref
from moorage.kube.writes import Delete, Outcome, Result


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

    def delete_until_gone(self, target: Ref, failures: int = 0) -> None:
        """A deletion that is refused or in doubt is sent again, with a backoff."""

        def settle(outcome: Outcome) -> None:
            if outcome.result in (Result.REFUSED, Result.IN_DOUBT):
                again = partial(self.delete_until_gone, target, failures + 1)
                self.clock.after(backoff_seconds(failures + 1), again)

        if self.store.find(target) is not None:
            self.outbox.send(Delete(target), settle)
