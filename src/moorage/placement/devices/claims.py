"""Follows the allocated ResourceClaims, so that their devices count whoever allocated them.

A claim that only bound pods have reserved is *carried*: it is in those pods' allocations, and so
leaves with them in a trial. Any other is *loose*, and counts by itself.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from moorage.cluster.store import Store
from moorage.kube.device_claims import DELETE_PROTECTION, Consumer, DeviceResult, ResourceClaim
from moorage.kube.device_slices import amount_of
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.ledger.allocation import ClaimChoice, Grant, PoolName
from moorage.ledger.ledger import Ledger
from moorage.placement.devices.inventory import DeviceInventory


class Loose(NamedTuple):
    """An allocation that no occupant answers for."""

    choice: ClaimChoice
    stays: bool
    """False if it will be cleared once those of its pods that are on the ledger have left that."""


def key_of(namespace: str, name: str) -> Ref:
    """Refer to a claim by name alone, as pods do."""
    return Ref(ResourceClaim.KIND, namespace, name)


class AllocatedClaims:
    """Knows what each allocated claim takes, and keeps bound pods' allocations equal to that."""

    def __init__(self, store: Store, ledger: Ledger, inventory: DeviceInventory) -> None:
        self._ledger = ledger
        self._inventory = inventory
        self._claims = store[ResourceClaim]
        self._pods = store[Pod]
        self.choices: dict[Ref, ClaimChoice] = {}
        self.keys_by_pool: dict[PoolName, dict[Ref, None]] = {}
        """The allocated claims that have devices of each pool."""
        self.sent: dict[Ref, ClaimChoice] = {}
        """The allocations whose write may yet land, even if their pods have been given up."""
        self.loose: dict[PoolName, dict[tuple[Ref, bool], Loose]] = {}
        """By the claim, and whether it is only `sent`."""
        self.is_later = False
        """Whether only the loose claims that stay count, as inside `later`."""
        self.serves: Callable[[str], bool] = lambda _: True
        """Whether pods of this scheduler name are moorage's to place."""
        self._keys_by_consumer: dict[str, dict[Ref, None]] = {}
        self._claims.listen(self._on_claim)
        self._pods.listen_while(self._claims, self._on_pod)

    def choice_of(self, key: Ref) -> ClaimChoice | None:
        """Return a claim's devices, if it is allocated or its allocation is being written."""
        return self.choices.get(key) or self.sent.get(key)

    def note_sent(self, key: Ref, choice: ClaimChoice | None) -> None:
        """Count an allocation while it is being written; `None` once the outcome is known."""
        before = self.sent.pop(key, None)
        if choice is not None:
            self.sent[key] = choice
        self._list((key, True), before, None if choice is None else Loose(choice, stays=False))
        if before is not None and key not in self.choices:
            self._tell(before, self._ledger.announce)

    @contextmanager
    def later(self) -> Iterator[None]:
        """Count the claims that are about to be cleared as gone, for room that can wait."""
        before = self.is_later
        going = [p for p, listed in self.loose.items() if not all(e.stays for e in listed.values())]

        def show(is_later: bool) -> None:
            self.is_later = is_later
            for pool in going:
                self._touch(pool)

        show(True)
        try:
            yield
        finally:
            show(before)

    def consumer_pod(self, namespace: str, consumer: Consumer) -> Pod | None:
        """Return the pod of an entry of `reservedFor`, unless that is gone or finished."""
        pod = self._pods.get(consumer.name, namespace) if consumer.resource == "pods" else None
        is_live = pod is not None and pod.metadata.uid == consumer.uid and not pod.is_finished
        return pod if is_live else None

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        claim = new or old
        assert claim is not None
        key = key_of(claim.metadata.namespace, claim.metadata.name)
        before, after = self.choices.pop(key, None), None
        if new is not None and (allocation := new.status.allocation) is not None:
            grants = tuple(map(_grant_of, allocation.devices.results))
            after = self.choices[key] = ClaimChoice(key, grants, allocation.node_selector)
        if before is None and after is None:
            return
        if before != after:
            self._index(key, before, after)
        were = [each.uid for each in old.status.reserved_for] if old and before else []
        are = [each.uid for each in new.status.reserved_for] if new and after else []
        for uid in were:
            self._keys_by_consumer.get(uid, {}).pop(key, None)
        for uid in are:
            self._keys_by_consumer.setdefault(uid, {})[key] = None
        for uid in dict.fromkeys(were + are):
            self._mirror(uid)
        self._list((key, False), before, self._as_loose(new, after) if new and after else None)
        if before is not None and (before != after or not set(were) <= set(are)):
            self._tell(before, self._ledger.announce)
        # What moorage has chosen itself was kept clear of the holds.
        if after is not None and after not in (before, self.sent.get(key)):
            self._tell(after, self._ledger.doubt)

    def _index(self, key: Ref, before: ClaimChoice | None, after: ClaimChoice | None) -> None:
        for pool in before.pools if before else ():
            del self.keys_by_pool[pool][key]
            if not self.keys_by_pool[pool]:
                del self.keys_by_pool[pool]
        for pool in after.pools if after else ():
            self.keys_by_pool.setdefault(pool, {})[key] = None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or (old and new and _stage_of(old) == _stage_of(new)):
            return
        self._mirror(uid := pod.metadata.uid)
        for key in self._keys_by_consumer.get(uid, ()):
            claim, choice = self._claims.find(key), self.choices[key]
            assert claim is not None
            self._list((key, False), choice, self._as_loose(claim, choice))
            if new is None and not pod.spec.node_name:
                self._tell(choice, self._ledger.announce)

    def _as_loose(self, claim: ResourceClaim, choice: ClaimChoice) -> Loose | None:
        meta, consumers = claim.metadata, claim.status.reserved_for
        is_generated = meta.controller is not None and meta.controller.kind == "Pod"
        is_protected = DELETE_PROTECTION in meta.finalizers
        if not (consumers and (is_protected or is_generated)):
            return Loose(choice, stays=True)
        pods = [self.consumer_pod(meta.namespace, each) for each in consumers]
        pending = [each.spec for each in pods if each is not None and not each.spec.node_name]
        # What a pending pod of ours has is taken back unless it is seated, and so counts itself.
        if any(each.resource != "pods" for each in consumers) or not all(
            is_protected and self.serves(each.scheduler_name) for each in pending
        ):
            return Loose(choice, stays=True)
        return Loose(choice, stays=False) if pending or None in pods else None

    def _mirror(self, uid: str) -> None:
        ledger = self._ledger
        choices = tuple(self.choices[key] for key in self._keys_by_consumer.get(uid, ()))
        if choices:
            ledger.reserved[uid] = choices
        else:
            ledger.reserved.pop(uid, None)
            self._keys_by_consumer.pop(uid, None)
        if (placed := ledger.pods.get(uid)) is None or not placed.pod.spec.node_name:
            return
        if placed.allocation.claims != choices:
            ledger.reallocate(placed, placed.allocation._replace(claims=choices))
        hold = placed.inside
        # So that just these devices return to the hold, and its first choice is free for others.
        is_own = hold is not None and not hold.policy.is_shared and len(hold.members) == 1
        if hold is not None and is_own and choices and hold.shape.wants_devices:
            before = hold.allocation.claims
            ledger.reallocate(hold, hold.allocation._replace(claims=choices))
            if _devices_in(before) - _devices_in(choices):
                for each in before:
                    self._tell(each, ledger.announce)

    def _list(self, key: tuple[Ref, bool], before: ClaimChoice | None, loose: Loose | None) -> None:
        for pool in before.pools if before else ():
            self.loose.get(pool, {}).pop(key, None)
            if not self.loose.get(pool):
                self.loose.pop(pool, None)
            self._touch(pool)
        for pool in loose.choice.pools if loose else ():
            assert loose is not None
            self.loose.setdefault(pool, {})[key] = loose
            self._touch(pool)

    def _touch(self, name: PoolName) -> None:
        self._ledger.touch_pool(name)
        # Nodes look at the versions of wide pools themselves.
        if (pool := self._inventory.pool(name)) is not None and not pool.is_wide:
            for row in self._inventory.rows_of(name):
                self._ledger.touch(row)

    def _tell(self, choice: ClaimChoice, tell: Callable[..., None]) -> None:
        rows = (row for pool in choice.pools for row in self._inventory.rows_of(pool))
        for row in dict.fromkeys(rows):
            tell(row)


def _stage_of(pod: Pod) -> tuple[str, bool]:
    return pod.spec.node_name, pod.is_finished


def _devices_in(choices: Iterable[ClaimChoice]) -> set[tuple[PoolName, str]]:
    return {(grant.pool, grant.device) for each in choices for grant in each.grants}


def _grant_of(result: DeviceResult) -> Grant:
    share = None
    if result.share_id:
        share = tuple((name, amount_of(each)) for name, each in result.consumed_capacity.items())
    pool = PoolName(result.driver, result.pool)
    return Grant(result.request, pool, result.device, result.admin_access, share)
