"""The node groups that Cluster API has, as a `Provider`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from moorage.cluster import Cluster
from moorage.cluster.node_groups import GroupId, NodeGroup, node_group
from moorage.cluster.tasks import Task
from moorage.kube.cluster_api import MachineDeployment, MachinePool, Scalable, WorkloadCluster
from moorage.kube.errors import BadValue
from moorage.kube.meta import Kind, Ref
from moorage.kube.writes import INVALID_NODE_GROUP
from moorage.provisioning.groups.provider import HasLoad, Resized
from moorage.provisioning.providers.cluster_api.hindrances import why_paused
from moorage.provisioning.providers.cluster_api.infrastructure import InfrastructureReader
from moorage.provisioning.providers.cluster_api.members import Members, ObjectKey, key_of
from moorage.provisioning.providers.cluster_api.resizing import Resizer
from moorage.provisioning.settings import ProvisioningSettings


class ClusterApi:
    """Offers each MachineDeployment and MachinePool that has a maximum size as a node group."""

    kinds: tuple[Kind, ...] = (MachineDeployment.KIND, MachinePool.KIND)

    def __init__(self, cluster: Cluster, settings: ProvisioningSettings, has_load: HasLoad) -> None:
        self._cluster = cluster
        self._settings = settings
        self._has_load = has_load
        self._members = Members(cluster.store)
        self._sources: dict[ObjectKey, Scalable] = {}
        self._cluster_names: Counter[str] = Counter()
        self._groups: dict[ObjectKey, NodeGroup] = {}
        self._resizers: dict[Ref, Resizer] = {}
        self._faults: dict[ObjectKey, str] = {}
        self._changed: dict[ObjectKey, None] = {}
        self._infrastructure = InfrastructureReader(cluster, self._note)
        cluster.store[MachineDeployment].listen(self._on_source)
        cluster.store[MachinePool].listen(self._on_source)
        cluster.store[WorkloadCluster].listen(self._on_cluster)

    @property
    def has_news(self) -> bool:
        return bool(self._changed) or self._members.is_stale

    def has_read_templates(self) -> bool:
        """Start to read the infrastructure templates, and tell whether all have been answered.

        Without them a group's nodes on order are unseen, and another would be asked for them.
        """
        for key in self._sources:
            self._read(key)
        return not self._infrastructure.has_unanswered

    def news(self) -> list[GroupId]:
        changed, self._changed = self._changed | self._members.take_changes(), {}
        refs: dict[Ref, None] = {}
        for key in changed:
            old, new = self._groups.pop(key, None), self._read(key)
            if old is not None:
                refs[old.ref] = None
                if new is None or new.ref != old.ref:
                    self._resizers.pop(old.ref).abandon()
            if new is not None:
                refs[new.ref] = None
                self._groups[key] = new
                if new.ref not in self._resizers:
                    self._resizers[new.ref] = Resizer(
                        self._cluster, self._members, new.ref, self._has_load, self._note
                    )
                self._resizers[new.ref].look_again()
        return [GroupId(ref) for ref in refs]

    def group(self, group: GroupId) -> NodeGroup | None:
        found = self._groups.get(key_of(group.source))
        return found if found is not None and found.id == group else None

    def nodes(self, group: GroupId) -> Collection[str]:
        return self._members.staying(key_of(group.source))

    def vacancies(self, group: GroupId) -> int:
        return self._members.vacancies(key_of(group.source))

    def allowance(self, group: GroupId) -> Mapping[str, int]:
        return {}

    def is_resizing(self, group: GroupId) -> bool:
        return key_of(group.source) in self._changed or self._resizers[group.source].is_busy

    def may_shrink(self, group: GroupId) -> bool:
        return group.source in self._resizers and not self._resizers[group.source].hindrance()

    def removable(self, group: GroupId, nodes: Collection[str]) -> list[str]:
        markable = [name for name in nodes if self._members.machine_of(name)] or list(nodes)
        return [] if self._resizers[group.source].risk_in_removing(set(markable)) else markable

    def grow(self, group: GroupId, count: int) -> Task[Resized]:
        return self._resizers[group.source].grow(count)

    def shrink(self, group: GroupId, nodes: Sequence[str], unborn: int) -> Task[Resized]:
        return self._resizers[group.source].shrink(nodes, unborn)

    def _note(self, ref: Ref) -> None:
        self._changed[key_of(ref)] = None

    def _on_source(self, old: Scalable | None, new: Scalable | None) -> None:
        were_several = len(self._cluster_names) > 1
        if old is not None and key_of(old.ref) in self._sources:
            del self._sources[key_of(old.ref)]
            self._infrastructure.drop(old.ref)
            self._cluster_names -= Counter([old.spec.cluster_name])
            self._changed[key_of(old.ref)] = None
        if new is not None and self._is_in_scope(new):
            self._sources[key_of(new.ref)] = new
            self._cluster_names[new.spec.cluster_name] += 1
            self._changed[key_of(new.ref)] = None
        self._cluster_names.pop("", None)
        if were_several != (len(self._cluster_names) > 1):
            self._changed |= dict.fromkeys(self._sources)

    def _on_cluster(self, old: WorkloadCluster | None, new: WorkloadCluster | None) -> None:
        if bool(old and old.spec.paused) != bool(new and new.spec.paused):
            self._changed |= dict.fromkeys(self._sources)

    def _is_in_scope(self, source: Scalable) -> bool:
        name, namespace = self._settings.cluster_name, self._settings.cluster_namespace
        return name in ("", source.spec.cluster_name) and namespace in ("", source.ref.namespace)

    def _read(self, key: ObjectKey) -> NodeGroup | None:
        source = self._sources.get(key)
        earlier_fault = self._faults.pop(key, "")
        if source is None:
            return None
        try:
            group = node_group(source)
            if group is not None and len(self._cluster_names) > 1:
                raise BadValue(
                    "the groups belong to several clusters; name this one in the "
                    "ProvisioningConfiguration's clusterName",
                    "spec.clusterName",
                )
            if group and not group.outline.is_complete and (template := source.infrastructure):
                group = node_group(source, self._infrastructure.follow(source.ref, template))
        except BadValue as fault:
            message = self._faults[key] = f"not scaled: {fault}"
            if message != earlier_fault:
                self._cluster.outbox.warn(source.ref, INVALID_NODE_GROUP, message, action="Scale")
            return None
        pause = why_paused(source, self._cluster.store, self._members)
        return replace(group, pause=pause) if group else None
