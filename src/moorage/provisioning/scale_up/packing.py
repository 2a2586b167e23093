"""Packs pods onto nodes to come: first fit, largest first, under placement's own filters."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from moorage.kube.node import HOSTNAME, PLANNED_IN
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.arrays import Ints
from moorage.ledger.nodes import Row
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.contracts import PluginFailed
from moorage.placement.fitting.blocks import block_size, widened
from moorage.placement.placer import Placer, Spot
from moorage.placement.refusal import Reason, Subject
from moorage.placement.units import PodSet
from moorage.provisioning.scale_up.domains import ANY_DOMAIN, GrowthDomain

Put = Callable[[int, Spot], object]
"""Puts an occupant on the ledger for one pod of the batch with that number."""
Shunned = Callable[[Applicant], tuple[str, ...]]
"""Returns the keys of the groups that must not grow for an applicant."""

_DISAPPOINTED = Reason("an earlier node of the group did not suit it", Subject.TERMS)


class Batch:
    """Pods that any node answers alike. A gang or a backlog has a pod set for each of them."""

    def __init__(self, first: PodSet, placer: Placer, scope: Scope, shuns: tuple[str, ...]) -> None:
        self.shuns = shuns
        """The keys of the groups that must not grow for these pods."""
        self.pod_sets = deque([first])
        self.scope = scope
        self.upcoming_scope = self.scope._replace(among=None, with_ordered=True)
        """For nodes to come, which no mask that was made before them can speak for."""
        shape = first.who.shape
        self.shape = shape
        self.priority = first.who.priority
        self.has_access = bool(placer.access.to(first.who, self.scope))
        """Whether a holder offers them holds, or keeps them waiting."""
        self.is_solitary = (
            not shape.volumes
            and not any(each.resource_claim_name for each in shape.claims)
            and not (shape.wants_devices and placer.devices.inventory.has_wide_slices)
            and not any(each.is_hard for each in placer.profile(shape).spreading.of(shape))
            and all(
                each.kind == "prefer" or (each.kind, each.topology_key) == ("forbid", HOSTNAME)
                for each in shape.affinity_terms
            )
        )
        """Whether a node's answer is the same whatever is on other new nodes."""
        profile = placer.profile(shape)
        self.is_plain = (
            self.is_solitary
            and not shape.wants_devices
            and not (
                shape.conflict_keys
                or self.has_access
                or shape.unsupported
                or profile.plugin_filters
            )
            and profile.fit is not None
        )
        """Whether a node that takes one of them takes more for as long as its resources last."""
        self._taken = 0

    @property
    def next(self) -> PodSet:
        return self.pod_sets[0]

    @property
    def left_of_next(self) -> int:
        return self.next.size - self._taken

    def take(self, pods: int = 1) -> PodSet:
        taken = self.pod_sets[0]
        self._taken += pods
        if self._taken == taken.size and len(self.pod_sets) > 1:
            self.pod_sets.popleft()
            self._taken = 0
        return taken


class Load:
    """The pods that are still to be placed, with their requests as a matrix."""

    def __init__(
        self,
        placer: Placer,
        shunned: Shunned,
        pod_sets: Iterable[PodSet],
        scope: Scope,
        domain: GrowthDomain = ANY_DOMAIN,
    ) -> None:
        self._placer = placer
        self._domain = domain
        nodes = placer.ledger.nodes
        within = domain.narrow(nodes, scope)
        found: dict[object, Batch] = {}
        for pod_set in pod_sets:
            if pod_set.size > 0:
                shuns = shunned(pod_set.who)
                key = (
                    shuns,
                    _equivalence_key(
                        pod_set, has_access=bool(placer.access.to(pod_set.who, scope))
                    ),
                )
                if key in found:
                    found[key].pod_sets.append(pod_set)
                else:
                    own = domain.narrow(nodes, pod_set.scope) if pod_set.scope else within
                    found[key] = Batch(pod_set, placer, own, shuns)
        self.batches = list(found.values())
        sizes = [sum(each.size for each in batch.pod_sets) for batch in self.batches]
        self.left: Ints = np.array(sizes, np.int64)
        self._block = block_size(each for batch in self.batches for each in batch.pod_sets)
        self.solitary = np.array([batch.is_solitary for batch in self.batches], np.bool_)
        asked = [placer.profile(each.shape).checked(each.shape) for each in self.batches]
        self.resources = list({name: None for each in asked for name in each})
        self._asks = np.array(
            [[each.get(name, 0) for each in asked] for name in self.resources],
            np.int64,
        ).reshape(len(self.resources), len(asked))
        self._priorities = np.array([batch.priority for batch in self.batches], np.int64)
        self.first: int | None = None
        """A batch to place before the others."""

    def order(self, capacity: Mapping[str, int]) -> Ints:
        """Sort the batches by priority, then by their share of such a node. GPUs weigh most."""
        share = np.zeros(len(self.batches))
        for name, asks in zip(self.resources, self._asks, strict=True):
            if capacity.get(name) and (name in (CPU, MEMORY) or "/" in name):
                share += asks / capacity[name] * (4 if "/" in name else 1)
        is_later = np.arange(len(self.batches)) != self.first
        order: Ints = np.lexsort((-share, -self._priorities, is_later))
        return order

    def least_asked(self) -> dict[str, int]:
        waiting = self._asks[:, self.left > 0]
        return dict(zip(self.resources, waiting.min(axis=1).tolist(), strict=True))

    def requested(self, counts: Ints) -> dict[str, int]:
        totals = self._asks.astype(np.float64) @ counts
        return dict(zip(self.resources, map(int, totals), strict=True))

    def suited_to(self, row: Row, order: Ints) -> Ints:
        """Those batches that the node's labels and taints let in."""
        answers: dict[object, bool] = {}
        suited = []
        for number in order[self.left[order] > 0].tolist() if self._domain.admits(row) else ():
            batch = self.batches[number]
            profile = self._placer.profile(batch.shape)
            key = (batch.shape.rules, profile)
            if key not in answers:
                answers[key] = profile.cache.eligible(batch.next.who, batch.upcoming_scope)[
                    row.index
                ]
            if answers[key] and row.node.metadata.labels.get(PLANNED_IN) not in batch.shuns:
                suited.append(number)
        return np.array(suited, np.int64)

    def fill(self, row: Row, order: Ints, left: Ints, put: Put) -> dict[int, int]:
        """Put as many pods on the node as go, and take them off `left`. Returns their counts."""
        placed: dict[int, int] = {}
        while self._sweep(row, order[left[order] > 0], left, put, placed):
            # A pod that was refused may have affinity to one that came after it.
            if self.solitary[order].all():
                break
        return placed

    def is_plain(self, row: Row, order: Ints) -> bool:
        batches = [self.batches[number] for number in order.tolist()]
        # GPUs that can be shared are counted device by device.
        return all(each.is_plain and not (row.minor_count and each.shape.gpu) for each in batches)

    def fill_plainly(self, row: Row, order: Ints, left: Ints, most: int) -> int:
        """What `fill` would do on up to `most` nodes like this empty one, without the ledger.

        Returns how many it would use.
        """
        columns = self._placer.ledger.columns
        empty = np.array([columns[name].free[row.index] for name in self.resources], np.int64)
        free, used = np.repeat(empty[:, None], most, axis=1), 0
        welcome: dict[object, bool] = {}
        for number in order[(self._asks[:, order] <= empty[:, None]).all(axis=0)].tolist():
            batch, asks, count = self.batches[number], self._asks[:, number, None], left[number]
            shape = batch.shape
            key = (
                shape.rules,
                shape.identity,
                shape.scheduler_name,
                batch.next.who.pod.spec.node_name,
            )
            if key not in welcome:
                welcome[key] = not self.refusals(batch, row)
            if not welcome[key]:
                continue
            near = free[:, : used + count]
            if count == 1:
                roomy = np.asarray((near >= asks).all(axis=0))
                if roomy[first := int(roomy.argmax())]:
                    free[:, first] -= asks[:, 0]
                    left[number], used = 0, max(used, first + 1)
                continue
            asked = asks[:, 0] > 0
            takes = (near[asked] // asks[asked]).min(axis=0).clip(max=count)
            takes = (count - takes.cumsum() + takes).clip(0, takes)
            near -= asks * takes
            left[number] -= takes.sum()
            used = max(used, int(np.flatnonzero(takes).max(initial=-1)) + 1)
        return used

    def widen(self, batch: Batch, spot: Spot, scope: Scope, left: int) -> Spot:
        """Make the spot that of a block, if the load is wide and the node takes more pods."""
        most = min(self._block, left, batch.left_of_next)
        return widened(self._placer, batch.next.who, spot, scope, most)

    def refusals(self, batch: Batch, row: Row) -> list[Reason]:
        who = batch.next.who
        if who.shape.unsupported:
            return [Reason(f"unsupported: {who.shape.unsupported}", Subject.TERMS)]
        if row.node.metadata.labels.get(PLANNED_IN) in batch.shuns:
            return [_DISAPPOINTED]
        for access in self._placer.access.to(who, batch.upcoming_scope) if batch.has_access else ():
            if bar := access.waits_for or access.only_holds:
                return [Reason(bar, Subject.TERMS)]
            if access.among is not None and not access.among[row.index]:
                return [Reason(access.outside, Subject.TERMS)]
        try:
            return self._placer.check(who, row, batch.upcoming_scope)
        except PluginFailed as error:
            return [Reason(str(error), Subject.PLUGIN)]

    def _sweep(self, row: Row, order: Ints, left: Ints, put: Put, placed: dict[int, int]) -> bool:
        columns, before = self._placer.ledger.columns, sum(placed.values())
        is_stale = True
        while len(order):
            if is_stale and len(order) > 1:
                # Only a sieve, so that the filters need not see thousands of hopeless shapes.
                for name, asks in zip(self.resources, self._asks, strict=True):
                    order = order[asks[order] <= max(0, columns[name].free_soon[row.index])]
                is_stale = False
                continue
            number, order = int(order[0]), order[1:]
            batch = self.batches[number]
            while left[number] and not self.refusals(batch, row):
                spot = self._placer.spot_on(batch.next.who, row, batch.upcoming_scope)
                put(
                    number, spot := self.widen(batch, spot, batch.upcoming_scope, int(left[number]))
                )
                left[number] -= spot.pods
                placed[number] = placed.get(number, 0) + spot.pods
                is_stale = True
        return sum(placed.values()) > before


def _equivalence_key(pod_set: PodSet, *, has_access: bool) -> object:
    """Key the pods of one batch.

    Labels count only where the pod's own rules read them, or an indexed Job would be all unlike.
    """
    who = pod_set.who
    shape, labels = who.shape, who.shape.identity.labels
    peers = [each.peers for each in shape.affinity_terms] + [each.peers for each in shape.spreads]
    read = tuple(labels.get(it.key) for each in peers for it in each.selector.requirements)
    return (
        (shape.row_key, shape.scheduler_name, shape.identity.namespace, shape.controller),
        (shape.affinity_terms, shape.spreads, read, tuple(shape.volumes), shape.unsupported),
        (who.priority, who.pod.spec.node_name, pod_set.name, id(pod_set.scope)),
        shape if has_access else None,
    )
