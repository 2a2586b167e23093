"""What users, other schedulers and failing machines do to a cluster."""

from functools import partial

from moorage.kube.cluster_api import Machine, MachineDeployment
from moorage.kube.decode import from_dict
from moorage.kube.node import Node
from moorage.kube.pod import Pod, PodStatus
from moorage.simulation import pod_status
from moorage.simulation.machine_types import machine_manifest
from moorage.simulation.server import IMPLIED
from tests.support import builders as b
from tests.support import manifests as m

FOREIGN = "another-scheduler"
WORK = ("Job", "ReplicaSet", "StatefulSet", "Pod", "Reservation", "ProvisioningRequest")


class Mishaps:
    def __init__(self, server, dice, log):
        self._server, self._dice, self._log = server, dice, log
        self.troubled = set()
        """The nodes on which a hold may have had to give way."""
        self.lost = set()

    def delete(self):
        work = [each for each in self._server if each.kind.name in (*WORK, "Workload")]
        if found := self._pick("delete", work):
            self._server.delete(found)

    def fail(self):
        running = [each for each in self._server[Pod] if each.view.status.phase == "Running"]
        if pod := self._pick("fail", running):
            status = pod_status.ended(pod.view, pod.body["status"], "Failed", self._now)
            self._server.set_pod_status(pod, status, from_dict(PodStatus, status))

    def foreign(self):
        """It takes whatever the kubelet has free, held or not."""
        if not (node := self._node("a foreign pod on")):
            return
        name = node.ref.name
        here = (each.body for each in self._server[Pod] if each.view.spec.node_name == name)
        used = sum(m.requests(pod)["cpu"] for pod in here if not m.is_finished(pod))
        if (free := (m.allocatable(node.body)["cpu"] - used) // 1000) > 0:
            cpu, runs_for = self._dice.randint(1, free), self._dice.choice([None, "30s"])
            fields = {"on": name, "cpu": cpu, "runs_for": runs_for, "schedulerName": FOREIGN}
            self._server.create(b.pod(f"foreign{self._server.version}", **fields))

    def lose(self):
        if node := self._node("lose"):
            self.lost.add(node.ref.name)
            self._server.remove(node)
            if self._server[Machine].get(node.ref.name, "default"):
                self._server.clock.after(20, partial(self._replace_machine, node.ref.name))

    def cordon(self):
        self._for_a_while("cordon", *({"spec": {"unschedulable": each}} for each in (True, None)))

    def ail(self):
        states = (pod_status.condition("Ready", each, self._now) for each in ("False", "True"))
        self._for_a_while("ail", *({"status": {"conditions": [each]}} for each in states))

    def taint(self):
        if node := self._node("taint"):
            taints = m.dig(node.body, "spec", "taints", default=[])
            if (repair := b.taint("repair")) not in taints:
                self._server.patch(node, {"spec": {"taints": [*taints, repair]}})

    def end_all_work(self):
        self._log("the users delete all their work")
        for each in [each for each in self._server if each.kind.name in WORK]:
            if not each.view.metadata.owner_references:
                self._server.delete(each)

    @property
    def _now(self):
        return self._server.clock.now

    def _replace_machine(self, name):
        """As a MachineHealthCheck does."""
        if machine := self._server[Machine].get(name, "default"):
            self._server.remove(machine)
            self._server.create(machine_manifest(self._group.view, f"{name}-next"), IMPLIED)
            self._server.patch(self._group, {"metadata": {"labels": {"replaced": name}}})

    @property
    def _group(self):
        return self._server[MachineDeployment].get("pool", "default")

    def _for_a_while(self, what, change, undo):
        def recover():
            if found := self._server.find(node.ref):
                self._log(f"{node.ref.name} recovers")
                self._server.patch(found, undo)

        if node := self._node(what):
            self._server.patch(node, change)
            self._server.clock.after(self._dice.choice([3, 40]), recover)

    def _node(self, what):
        if node := self._pick(what, list(self._server[Node])):
            self.troubled.add(node.ref.name)
        return node

    def _pick(self, what, choices):
        if not choices:
            return None
        found = self._dice.choice(choices)
        self._log(f"mishap: {what} {found.kind.name} {found.ref.name}")
        return found
