"""What users, other schedulers and failing machines do to a cluster."""

import math
import re
from functools import partial

from moorage.kube.cluster_api import PAUSED, Machine, MachineDeployment
from moorage.kube.decode import from_dict
from moorage.kube.device_claims import ResourceClaim
from moorage.kube.device_slices import ResourceSlice
from moorage.kube.job import Job
from moorage.kube.karpenter import NodeClaim, NodePool
from moorage.kube.kueue import LocalQueue
from moorage.kube.node import Node
from moorage.kube.pod import Pod, PodStatus
from moorage.kube.workload import Workload
from moorage.simulation import pod_status
from moorage.simulation.cloud.machine_types import STOCK
from moorage.simulation.merging import merged, without
from tests.descheduling import helpers as d
from tests.faults.facts import JOB_KINDS, is_slow
from tests.faults.stories import REFUSED
from tests.support import builders as b
from tests.support import manifests as m
from tests.support.auditor import DEVICE_ALLOCATED
from tests.support.quota_audit import QUEUE_NAME
from tests.support.reservations import ALLOCATED

FOREIGN = "another-scheduler"
_PLAIN = ("Pod", "Reservation", "ProvisioningRequest")
WORK = ("Job", "ReplicaSet", "StatefulSet", *JOB_KINDS, *_PLAIN)
_WRITTEN_BY_BINDS = (DEVICE_ALLOCATED, ALLOCATED)


class Mishaps:
    def __init__(self, server, dice, log, planned):
        self._planned = planned
        for seconds, name in planned:
            server.clock.after(seconds, getattr(self, name))
        self._server, self._dice, self._log = server, dice, log
        self.troubled = set()
        """The nodes on which a hold may have had to give way."""
        self.troubled_at = -math.inf
        """When the last mishap befell a node."""
        self.lost = set()
        self.bereft = set()
        """The pods that have had a ResourceClaim deleted."""
        self._aim = None
        self._is_patient = True
        server[Pod].listen(self._on_pod)

    def strike(self, write):
        """At the worst moment: a mishap befalls what a write that is on its way is about."""
        if not hasattr(write, "target"):
            return
        self._aim = {write.target.name, getattr(write, "node", "")}
        self._aim |= set(re.findall(r"n\d|pool-\w+", str(getattr(write, "body", ""))))
        getattr(self, self._dice.choice([name for _, name in self._planned] or ["delete"]))()
        self._aim = None

    def delete(self):
        work = [each for each in self._server if each.kind.name in (*WORK, "Workload")]
        if found := self._pick("delete", work):
            self._server.delete(found)

    def recreate(self):
        """Its namesake has another UID."""
        plain = [each for each in self._server if each.kind.name in _PLAIN]
        plain = [each for each in plain if _is_the_users_own(each)]
        if found := self._pick("recreate", plain):
            self._server.remove(found)
            meta = found.body["metadata"]
            kept = {key: meta[key] for key in ("name", "labels", "annotations") if key in meta}
            kept["annotations"] = without(kept.get("annotations", {}), _WRITTEN_BY_BINDS)
            spec = without(found.body["spec"], ("nodeName",))
            self._server.create(without(found.body, ("status",)) | {"metadata": kept, "spec": spec})

    def reregister(self):
        """A node is deleted, and its kubelet registers it again."""
        fixed = [each for each in self._server[Node] if not each.ref.name.startswith("pool-")]
        if node := self._pick("reregister", fixed):
            self.troubled.add(node.ref.name)
            self.lost.add(node.ref.name)
            self._server.remove(node)
            meta = {key: node.body["metadata"][key] for key in ("name", "labels")}
            status = without(node.body["status"], ("conditions",))
            again = node.body | {"metadata": meta, "spec": {}, "status": status}
            self._server.clock.after(
                self._dice.choice([0.1, 15]), partial(self._server.create, again)
            )

    def deactivate(self):
        if found := self._pick("deactivate", list(self._server[Workload])):
            self._for_a_while(found, *({"spec": {"active": each}} for each in (False, True)))

    def drain_queue(self):
        if found := self._pick("drain", list(self._server[LocalQueue])):
            policies = self._dice.choice(["Hold", "HoldAndDrain"]), "None"
            self._for_a_while(found, *({"spec": {"stopPolicy": each}} for each in policies))

    def resize_job(self):
        if job := self._pick("resize", list(self._server[Job])):
            self._server.patch(job, {"spec": {"parallelism": self._dice.randint(1, 3)}})

    def resize_group(self):
        # What a user orders and never gets is not moorage's to give back.
        groups = self._server[MachineDeployment]
        stocked = [each for each in groups if STOCK not in each.view.metadata.annotations]
        if group := self._pick("grow", stocked):
            self._server.patch(group, {"spec": {"replicas": group.view.spec.replicas + 1}})

    def roll_out(self):
        """The group gets a new template and one more node, and later its old Machines go."""

        def finish():
            for machine in filter(None, map(server.find, old)):
                self.lost.add(name := machine.view.status.node_ref.name)
                if node := server[Node].get(name):
                    server.remove(node)
                server.remove(machine)

        server = self._server
        if group := self._pick("roll out", list(server[MachineDeployment])):
            old = [each.ref for each in server[Machine]]
            template = {"spec": {"version": f"v1.{server.version}.0"}}
            on_delete = {"strategy": {"type": "OnDelete"}}
            server.patch(group, {"spec": {"template": template, "rollout": on_delete}})
            self.resize_group()
            server.clock.after(self._dice.choice([30, 200]), finish)

    def pause_group(self):
        if group := self._pick("pause", list(self._server[MachineDeployment])):
            states = ({"metadata": {"annotations": {PAUSED: each}}} for each in ("", None))
            self._for_a_while(group, *states)

    def fail_launch(self):
        """Karpenter deletes a claim whose machine it could not start."""
        booting = [each for each in self._server[NodeClaim] if not each.view.status.node_name]
        if claim := self._pick("fail the launch of", booting):
            self._server.remove(claim)

    def ail_pool(self):
        states = (pod_status.condition("Ready", each, self._now) for each in ("False", "True"))
        if pool := self._pick("ail", list(self._server[NodePool])):
            self._for_a_while(pool, *({"status": {"conditions": [each]}} for each in states))

    def migrate(self):
        running = [each for each in self._server[Pod] if each.view.status.phase == "Running"]
        if pod := self._pick("migrate", running):
            self._server.create(d.job(f"asked{self._server.version}", pod.ref.name, ttl="3m"))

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
        if node := self._node("cordon"):
            self._for_a_while(node, *({"spec": {"unschedulable": each}} for each in (True, None)))

    def ail(self):
        states = (pod_status.condition("Ready", each, self._now) for each in ("False", "True"))
        if node := self._node("ail"):
            self._for_a_while(node, *({"status": {"conditions": [each]}} for each in states))

    def taint(self):
        if node := self._node("taint"):
            taints = m.dig(node.body, "spec", "taints", default=[])
            if (repair := b.taint("repair")) not in taints:
                self._server.patch(node, {"spec": {"taints": [*taints, repair]}})

    def restart_driver(self):
        """A node's slice goes, and comes back with a higher generation."""

        def publish():
            if server[Node].get(node) or not node.startswith("pool-"):
                server.create(old.body | {"metadata": meta, "spec": spec})

        server = self._server
        local = {each.view.spec.node_name: each for each in server[ResourceSlice]}
        if found := self._pick(
            "restart a driver on", [n for n in server[Node] if n.ref.name in local]
        ):
            old = local[node := found.ref.name]
            self.troubled.add(node)
            meta = without(old.body["metadata"], ("uid", "resourceVersion"))
            spec = merged(old.body["spec"], {"pool": {"generation": server.version}})
            server.remove(old)
            server.clock.after(self._dice.choice([0.5, 3, 40]), publish)

    def delete_claim(self):
        made = [each for each in self._server[ResourceClaim] if each.view.metadata.controller]
        if claim := self._pick("delete", made):
            self.bereft.add(claim.view.metadata.controller.name)
            self._server.delete(claim)

    def refuses(self, pod):
        """Whether an admission policy refuses to let the pod be bound."""
        return self._is_patient and REFUSED in m.labels_of(pod)

    def lose_patience(self):
        """Drop that policy, and cut long grace periods short from now on.

        Returns whether either was holding anything up.
        """
        pods = list(self._server[Pod])
        slow = [each for each in pods if each.view.is_leaving and is_slow(each.body)]
        was_held_up = bool(slow) or any(self.refuses(each.body) for each in pods)
        self._log("the users lose patience")
        self._is_patient = False
        for each in slow:
            self._force(each.ref)
        return was_held_up

    def _force(self, ref):
        if pod := self._server.find(ref):
            self._server.delete(pod, 0)

    def end_all_work(self):
        self._log("the users delete all their work")
        for each in [each for each in self._server if each.kind.name in (*WORK, "DaemonSet")]:
            if not each.view.metadata.owner_references and not each.ref.name.startswith("move-"):
                self._server.delete(each)

    @property
    def _now(self):
        return self._server.clock.now

    def _on_pod(self, old, new):
        """A pod can be bound to a node that is gone. The pod collector then deletes it."""

        def collect():
            if (pod := self._server.find(new.ref)) and not self._server[Node].get(node):
                self._server.evict(pod, 0)

        if not self._is_patient and new and new.view.is_leaving and is_slow(new.body):
            self._server.clock.after(30, partial(self._force, new.ref))
        node = new and new.view.spec.node_name
        if node and old and not old.view.spec.node_name and not self._server[Node].get(node):
            self._server.clock.after(40, collect)

    def _replace_machine(self, name):
        """As a MachineHealthCheck does."""
        if machine := self._server[Machine].get(name, "default"):
            self._server.remove(machine)

    def _for_a_while(self, stored, change, undo):
        def recover():
            if found := self._server.find(stored.ref):
                self._log(f"mishap over: {stored.ref.name}")
                self._server.patch(found, undo)

        self._server.patch(stored, change)
        self._server.clock.after(self._dice.choice([0.5, 3, 40]), recover)

    def _node(self, what):
        if node := self._pick(what, list(self._server[Node])):
            self.troubled.add(node.ref.name)
        return node

    def _pick(self, what, choices):
        choices = [each for each in choices if self._aim is None or each.ref.name in self._aim]
        if not choices:
            return None
        found = self._dice.choice(choices)
        self._log(f"mishap: {what} {found.kind.name} {found.ref.name}")
        if found.kind.name == "Node":
            self.troubled_at = self._now
        return found


def _is_the_users_own(stored):
    meta = stored.view.metadata
    is_made = meta.owner_references or meta.name.startswith(("move-", "foreign"))
    return not (is_made or meta.finalizers or QUEUE_NAME in meta.labels)
