"""Play Cluster API and its cloud: `replicas` become Machines, and those become Nodes.

The MachineSets and Machines that it makes are not printed. Every listed Node of a group gets a
Machine, to be marked.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from moorage.cluster.clock import Timer
from moorage.kube.cluster_api import (
    DEPLOYMENT_NAME,
    PAUSED,
    Machine,
    MachineDeployment,
    MachinePool,
    MachineSet,
    Scalable,
    WorkloadCluster,
)
from moorage.kube.errors import BadValue
from moorage.kube.node import Node, own_label_keys
from moorage.provisioning.groups.templates import template_of
from moorage.simulation.actors.csi import install_drivers
from moorage.simulation.actors.device_drivers import publish_slices
from moorage.simulation.actors.queue import Reconciler
from moorage.simulation.cloud.machine_sets import (
    current_set,
    is_set_of,
    outdated,
    plan_machines,
    set_manifest,
)
from moorage.simulation.cloud.machine_types import MachineType, group_of, machine_manifest
from moorage.simulation.server import IMPLIED, ApiServer
from moorage.simulation.shelf import Stored


@dataclass(slots=True)
class _Order:
    """What has been asked of one group."""

    size: int
    booting: dict[str, Timer] = field(default_factory=dict)
    delivered: int = 0


class Machines:
    """Keeps each node group's Machines at its `replicas`, and boots each into a Node."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._orders: dict[str, _Order] = {}
        self._machines: dict[tuple[str, str], dict[str, Stored[Machine]]] = {}
        self._labelled: dict[str, dict[str, None]] = {}
        self._reconcilers = [
            Reconciler(server, each.KIND, self._reconcile)
            for each in (MachineDeployment, MachinePool)
        ]
        server[Node].listen(self._on_node)
        server[Machine].listen(self._on_machine)
        server[WorkloadCluster].listen(self._on_cluster)

    def _on_node(self, old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        before, after = (
            each and each.view.metadata.labels.get(DEPLOYMENT_NAME) for each in (old, new)
        )
        if old is not None and before and before != after:
            del self._labelled[before][old.view.metadata.name]
        if new is not None and after and before != after:
            self._labelled.setdefault(after, {})[new.view.metadata.name] = None
            for type_ in (MachineDeployment, MachinePool):
                for namespace, name in self._server[type_].by_name:
                    if name == after:
                        self._wake(namespace, name)

    def _on_machine(self, old: Stored[Machine] | None, new: Stored[Machine] | None) -> None:
        if old is not None and (new is None or group_of(new.view) != group_of(old.view)):
            del self._machines[group_of(old.view)][old.view.metadata.name]
            self._wake(*group_of(old.view))
        if new is not None:
            self._machines.setdefault(group_of(new.view), {})[new.view.metadata.name] = new
            if new.view.is_marked:
                self._wake(*group_of(new.view))

    def _on_cluster(self, *_: object) -> None:
        for type_ in (MachineDeployment, MachinePool):
            for namespace, name in self._server[type_].by_name:
                self._wake(namespace, name)

    def _wake(self, namespace: str, name: str) -> None:
        for reconciler in self._reconcilers:
            reconciler.wake(namespace, name)

    def _reconcile(self, group: Stored[Any]) -> None:
        view: Scalable = group.view
        if (size := view.spec.replicas) is None:
            return
        machines = self._machines.setdefault((group.ref.namespace, group.ref.name), {})
        sets, current = self._sets_of(view, machines)
        self._adopt(view, current, machines)
        order = self._orders.setdefault(view.metadata.uid, _Order(min(size, len(machines))))
        if not self._is_paused(view):
            change, order.size = size - order.size, size
            views = [each.view for each in machines.values()]
            size = size if outdated(views, current) else _lenient_size(size, change, views)
            plan = plan_machines(view, sets, current, views, size)
            for doomed in plan.to_delete:
                self._remove(machines[doomed.metadata.name], order)
            for _ in range(plan.to_make):
                self._make(view, current)
            self._size_sets(sets, machines)
        self._start_booting(group, order, [n for n, each in machines.items() if not _node_of(each)])

    def _is_paused(self, group: Scalable) -> bool:
        cluster = self._server[WorkloadCluster].get(group.spec.cluster_name, group.ref.namespace)
        return PAUSED in group.metadata.annotations or bool(cluster and cluster.view.spec.paused)

    def _sets_of(
        self, group: Scalable, machines: dict[str, Stored[Machine]]
    ) -> tuple[list[MachineSet], MachineSet | None]:
        """Return a MachineDeployment's sets, and the current one, which is made if need be."""
        server, key = self._server, (group.ref.namespace, group.ref.name)
        if not isinstance(group, MachineDeployment):
            return [], None
        if (due := group.spec.rollout_at) is not None and due > server.clock.now:
            server.clock.at(due, partial(self._wake, *key))
        sets = [each.view for each in server[MachineSet] if is_set_of(group, each.view)]
        views = [each.view for each in machines.values()]
        if (current := current_set(group, sets, views, server.clock.now)) is None:
            current = server.create(set_manifest(group, sets), IMPLIED).view
            sets.append(current)
        return sets, current

    def _size_sets(self, sets: list[MachineSet], machines: dict[str, Stored[Machine]]) -> None:
        sizes = Counter(each.view.set_name for each in machines.values())
        for each in sets:
            size = sizes[each.metadata.name]
            if each.spec.replicas != size and (found := self._server.find(each.ref)):
                self._server.patch(found, {"spec": {"replicas": size}})

    def _adopt(
        self, group: Scalable, current: MachineSet | None, machines: dict[str, Stored[Machine]]
    ) -> None:
        nodes = dict(self._labelled.get(group.metadata.name, {}))
        if listed := set(group.spec.provider_id_list):
            every = (each.view for each in self._server[Node])
            nodes |= {node.metadata.name: None for node in every if node.spec.provider_id in listed}
        known = {_node_of(each) for each in machines.values()}
        for name in nodes:
            if name not in known:
                self._make(group, current, status={"nodeRef": {"name": name}})

    def _make(self, group: Scalable, current: MachineSet | None, **fields: object) -> None:
        server, meta = self._server, group.metadata
        name = server.free_name(Machine.KIND, meta.namespace, f"{meta.name}-")
        while server[Node].get(name):
            name = server.free_name(Machine.KIND, meta.namespace, f"{meta.name}-")
        server.create(machine_manifest(group, name, current) | fields, IMPLIED)

    def _remove(self, machine: Stored[Machine], order: _Order) -> None:
        if (timer := order.booting.pop(machine.view.metadata.name, None)) is not None:
            timer.cancel()
        if (node := self._server[Node].get(_node_of(machine))) is not None:
            self._server.remove(node)
        self._server.remove(machine)

    def _start_booting(self, group: Stored[Any], order: _Order, unborn: list[str]) -> None:
        if not (names := [name for name in unborn if name not in order.booting]):
            return
        try:
            type_ = self._machine_type(group.view)
        except BadValue as fault:
            self._server.note(f"{group.kind.name} {group.ref} makes no nodes: {fault}")
            return
        for name in names:
            boot = partial(self._boot, group, order, type_, name)
            order.booting[name] = self._server.clock.after(type_.boot_seconds, boot, awaited=True)

    def _machine_type(self, group: Scalable) -> MachineType:
        """A group that does not say what its nodes are like makes more of those that it has."""
        found = self._server.find(group.infrastructure) if group.infrastructure else None
        type_ = MachineType.of(group, found.view if found else None)
        if type_.outline.is_complete:
            return type_
        machines = self._machines[group.metadata.namespace, group.metadata.name].values()
        nodes = (self._server[Node].get(_node_of(each)) for each in machines)
        members = [each.view for each in nodes if each]
        if (template := template_of(type_.outline, members, trusts_members=False)) is None:
            raise BadValue("it has no healthy node to copy, and no cpu and memory annotations")
        return type_._replace(
            outline=type_.outline._replace(
                capacity=template.allocatable, labels=template.labels, taints=template.taints
            )
        )

    def _boot(self, group: Stored[Any], order: _Order, type_: MachineType, name: str) -> None:
        server = self._server
        machine = server[Machine].get(name, group.ref.namespace)
        if machine is None or order.delivered >= type_.stock or server[Node].get(name):
            return
        order.delivered += 1
        del order.booting[name]
        server.patch(machine, {"status": {"nodeRef": {"name": name}}})
        machines = self._machines[group.ref.namespace, group.ref.name].values()
        siblings = (server[Node].get(_node_of(each)) for each in machines)
        body = type_.node(machine.ref, server.clock.now)
        # This is how a simulation's files and output say which group a Node belongs to.
        body["metadata"]["labels"].setdefault(DEPLOYMENT_NAME, group.ref.name)
        if (model := next(filter(None, siblings), None)) is not None:
            body["metadata"]["labels"] |= dict.fromkeys(own_label_keys(model.view), name)
            install_drivers(server, name, like=model.view)
        node = server.create(body, group.rank)
        publish_slices(server, node, type_, siblings=map(_node_of, machines))


def _lenient_size(size: int, change: int, machines: list[Machine]) -> int:
    """Keep the Nodes that a file lists beyond `replicas`, until they are marked."""
    marked = sum(each.is_marked for each in machines)
    return max(size, len(machines) + (change if change > 0 else min(change, -marked)))


def _node_of(machine: Stored[Machine]) -> str:
    return machine.view.status.node_ref.name
