"""A simulation that a test can stop, meddle with and restart."""

import msgspec

from moorage.kube.cluster_api import MachineDeployment
from moorage.kube.times import parse_duration
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.provisioning.objects import REQUEST
from tests.support.acceptance import START, State


class Outcome(State):
    def replicas(self, name="pool", kind="MachineDeployment"):
        return self.get(kind, name, "spec", "replicas")

    def says(self, type_, name="batch"):
        return self.cond(REQUEST, name, type_), self.reason(REQUEST, name, type_)

    def why(self, name="batch"):
        return self.message(REQUEST, name, "Provisioned")

    def node_names(self):
        return sorted(each["metadata"]["name"] for each in self.items("Node"))


class World:
    def __init__(self, *objects):
        self.simulation = Simulation(
            read_objects(objects, "test"), options_from(START, "0", "spread")
        )
        self.server = self.simulation.server
        self.sizes = []
        """Every value that a MachineDeployment's `replicas` has changed to."""
        self.server[MachineDeployment].listen(self._note_size)

    def at(self, time):
        self.simulation.end = self.simulation.start + parse_duration(time)
        self.simulation.run()
        state = Outcome(msgspec.json.decode(msgspec.json.encode(list(final_objects(self.server)))))
        assert state.overcommitted() == []
        return state

    def restart(self):
        self.simulation.start_engine()

    def patch(self, type_, name, body):
        namespace = "default" if type_.KIND.namespaced else ""
        self.server.patch(self.server[type_].get(name, namespace), body)

    def scale(self, replicas, name="pool"):
        self.patch(MachineDeployment, name, {"spec": {"replicas": replicas}})

    def intercept(self, meddle):
        """`meddle(write, carry_out)` answers each write in the server's stead."""
        carry_out = self.simulation.connection.carry_out
        self.simulation.connection.carry_out = lambda write: meddle(write, carry_out)

    def _note_size(self, old, new):
        if old and new and old.view.spec.replicas != new.view.spec.replicas:
            self.sizes.append(new.view.spec.replicas)


def at(time, *objects):
    return World(*objects).at(time)
