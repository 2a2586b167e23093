"""A simulation that a test can stop, change and restart, with quota audited at each admission."""

from collections import defaultdict

import msgspec

from moorage.kube.times import parse_duration
from moorage.kube.workload import Workload
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.merging import merged
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.acceptance import START, State
from tests.support.quota_audit import excess


class World(State):
    """A Workload may be named by its owner."""

    def __init__(self, *objects, nodes=None, until="5m"):
        listed = [*(nodes if nodes is not None else [b.node("n", cpu=100)]), k.flavor()]
        for each in objects:
            listed += each if isinstance(each, list) else [each]
        self.simulation = Simulation(
            read_objects(listed, "test"), options_from(START, "1s", "spread")
        )
        self.simulation.server[Workload].listen(self._audit)
        self._excesses = []
        self.run(until)

    def run(self, until):
        simulation = self.simulation
        simulation.end = simulation.start + parse_duration(until)
        simulation.run()
        self.objects = msgspec.json.decode(
            msgspec.json.encode(list(final_objects(simulation.server)))
        )
        assert not self._excesses
        assert not self.overcommitted()
        return self

    def restart(self):
        self.simulation.start_engine()

    def change(self, kind, name, patch):
        server = self.simulation.server
        name = self.of(name) if kind == "Workload" else name
        stored = next(each for each in server if (each.kind.name, each.ref.name) == (kind, name))
        server.update(stored, merged(stored.body, patch))

    def delete(self, kind, name):
        server = self.simulation.server
        name = self.of(name) if kind == "Workload" else name
        server.delete(
            next(each for each in server if (each.kind.name, each.ref.name) == (kind, name))
        )

    def of(self, name):
        return name if self.exists("Workload", name) else self.workload(name).rpartition("/")[2]

    def field(self, name, *path):
        return self.get("Workload", self.of(name), *path)

    def says(self, name, type_="QuotaReserved"):
        """A condition's status and reason."""
        found = self._condition("Workload", self.of(name), type_)
        return found.get("status"), found.get("reason")

    def why(self, name, type_="QuotaReserved"):
        return self.message("Workload", self.of(name), type_)

    def given(self, name, pod_set=0):
        return self.field(name, "status", "admission", "podSetAssignments", pod_set)

    def admitted(self):
        """The bare Workloads, and the owners of the others, that are admitted and not finished."""
        return sorted(
            next(iter(each["metadata"].get("ownerReferences", ())), each["metadata"])["name"]
            for each in self.items("Workload")
            if self.says(each["metadata"]["name"], "Admitted")[0] == "True"
            and self.says(each["metadata"]["name"], "Finished")[0] != "True"
        )

    def holds(self):
        ledger = self.simulation.engine.core.ledger
        return sorted(
            row.name for row in ledger.nodes for each in row.occupants if hasattr(each, "owner")
        )

    def _audit(self, old, new):
        if old and new and new.view.status.admission and not old.view.status.admission:
            of_kind = defaultdict(list)
            for each in self.simulation.server:
                of_kind[each.kind.name].append(each.body)
            self._excesses += excess(of_kind, new.body)
