"""Counts the migrations that are under way, and says whether another may join them."""

from collections.abc import Hashable

from moorage.descheduling.framework.order import koordinator_order
from moorage.descheduling.migration.rules import Gate, MigrationRules, pods_in
from moorage.disruption.moves.effort import Effort
from moorage.disruption.moves.pod_index import PodIndex, PodOwner, owner_of
from moorage.disruption.moves.safeguards import EVICT
from moorage.kube.pod import Pod

_Crowd = tuple[str, object]


class _Roll:
    """Migrations, by each of the crowds that their pods belong to."""

    def __init__(self) -> None:
        self._crowds: dict[Hashable, list[_Crowd]] = {}
        self._members: dict[_Crowd, dict[Hashable, str]] = {}

    def names_in(self, crowd: _Crowd) -> dict[Hashable, str]:
        return self._members.get(crowd, {})

    def enter(self, key: Hashable, name: str, crowds: list[_Crowd]) -> None:
        self.leave(key)
        self._crowds[key] = crowds
        for crowd in crowds:
            self._members.setdefault(crowd, {})[key] = name

    def leave(self, key: Hashable) -> None:
        for crowd in self._crowds.pop(key, ()):
            del self._members[crowd][key]
            if not self._members[crowd]:
                del self._members[crowd]


class Arbiter:
    """Applies the `maxMigrating…` and `maxUnavailablePerWorkload` limits."""

    def __init__(self, pod_index: PodIndex, effort: Effort) -> None:
        self._pod_index = pod_index
        self._effort = effort
        self._all = _Roll()
        self._passed = _Roll()

    def enter(self, key: Hashable, pod: Pod, *, has_passed: bool = False) -> None:
        meta = pod.metadata
        crowds: list[_Crowd] = [
            ("cluster", ""),
            ("node", pod.spec.node_name),
            ("namespace", meta.namespace),
            ("workload", self._pod_index.workload_of(pod)),
            ("pod", meta.uid),
        ]
        for roll in (self._all, self._passed) if has_passed else (self._all,):
            roll.enter(key, meta.name, crowds)

    def leave(self, key: Hashable) -> None:
        self._all.leave(key)
        self._passed.leave(key)

    def delay(self, pod: Pod, rules: MigrationRules, *, with_waiting: bool) -> str:
        """Return why the pod must wait. Arbitration counts only the jobs that have passed."""
        roll, args = self._all if with_waiting else self._passed, rules.args
        if roll.names_in(("pod", pod.metadata.uid)):
            return "it has a PodMigrationJob already"
        if EVICT in pod.metadata.annotations:
            return ""
        node = pod.spec.node_name
        limits: tuple[tuple[Gate, int, _Crowd], ...] = (
            ("MaxMigratingGlobally", args.max_migrating_globally, ("cluster", "")),
            ("MaxMigratingPerNode", args.max_migrating_per_node if node else 0, ("node", node)),
            (
                "MaxMigratingPerNamespace",
                args.max_migrating_per_namespace,
                ("namespace", pod.metadata.namespace),
            ),
        )
        for gate, limit, crowd in limits:
            if rules.has(gate) and 0 < limit <= len(roll.names_in(crowd)):
                return _reached(gate, limit)
        workload = self._pod_index.workload_of(pod)
        return self._workload_delay(workload, rules, roll) if workload and node else ""

    def in_order(self, pods: list[Pod]) -> list[int]:
        """Return the positions of waiting jobs' pods, in the order in which they are judged."""
        ranked = sorted(
            range(len(pods)),
            key=lambda at: (koordinator_order(pods[at]), -pods[at].metadata.created_at),
        )
        first_of: dict[PodOwner, int] = {}
        keys: dict[int, tuple[int, int]] = {}
        for rank, at in enumerate(ranked):
            owner = owner_of(pods[at])
            if owner is not None and owner.kind == "Job":
                under_way = len(self._passed.names_in(("workload", owner)))
                keys[at] = (-under_way, first_of.setdefault(owner, rank))
            else:
                keys[at] = (0, rank)
        return sorted(ranked, key=keys.__getitem__)

    def _workload_delay(self, workload: PodOwner, rules: MigrationRules, roll: _Roll) -> str:
        pod_index, args = self._pod_index, rules.args
        replicas = pod_index.desired_replicas(workload)
        migrating = set(roll.names_in(("workload", workload)).values())
        limit = pods_in(args.max_migrating_per_workload, replicas)
        if rules.has("MaxMigratingPerWorkload") and len(migrating) >= limit:
            return _reached("MaxMigratingPerWorkload", limit)
        if not rules.has("MaxUnavailablePerWorkload"):
            return ""
        pods = pod_index.pods_of(workload)
        self._effort.spent += len(pods)
        down = {pod.metadata.name for pod in pods if pod.is_leaving or not pod.is_ready}
        limit = pods_in(args.max_unavailable_per_workload, replicas)
        return (
            _reached("MaxUnavailablePerWorkload", limit) if len(down | migrating) >= limit else ""
        )


def _reached(gate: Gate, limit: int) -> str:
    return f"m{gate[1:]} ({limit}) is reached"
