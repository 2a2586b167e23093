"""The pods that consume each request, and the places of each Workload that a request may adopt."""

from collections.abc import Callable, Iterable

from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.kube.provisioning import consumed_request
from moorage.ledger.claims import Claim, Hold, HoldKind, Standing
from moorage.provisioning.pools import NewNode

Name = tuple[str, str]
"""A request's namespace and name. A consumer may come before it, and may outlive it."""


class Consumers:
    def __init__(self, core: Core, on_bound: Callable[[Name, Pod], None]) -> None:
        self._on_bound = on_bound
        self._pods: dict[Name, dict[str, Pod]] = {}
        core.cluster.store[Pod].listen(self._on_pod)

    def __bool__(self) -> bool:
        return bool(self._pods)

    def of(self, name: Name) -> list[Pod]:
        return list(self._pods.get(name, {}).values())

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, after = request_of(old), request_of(new)
        if old is not None and before is not None and before != after:
            del self._pods[before][old.metadata.uid]
            if not self._pods[before]:
                del self._pods[before]
        if new is not None and after is not None:
            self._pods.setdefault(after, {})[new.metadata.uid] = new
            was_bound = old is not None and old.spec.node_name and before == after
            if new.spec.node_name and not was_bound:
                self._on_bound(after, new)


def request_of(pod: Pod | None) -> Name | None:
    if pod is None or not pod.metadata.annotations:
        return None
    name = consumed_request(pod.metadata.annotations)
    return None if name is None else (pod.metadata.namespace, name)


class Places:
    def __init__(self, core: Core, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self._by_owner: dict[str, dict[Hold, None]] = {}
        self._left_behind: dict[str, dict[NewNode, None]] = {}
        self.deserted: list[NewNode] = []
        """Nodes that were left behind, and whose Workloads have since lost all their places."""
        core.ledger.claim_listeners.append(self._on_claim)

    def of(self, owner_uid: str) -> list[Hold]:
        return list(self._by_owner.get(owner_uid, ()))

    def leave_behind(self, owner_uid: str, nodes: Iterable[NewNode]) -> None:
        """A request has given up, but these nodes cannot go while the places are on them."""
        if owner_uid in self._by_owner:
            self._left_behind.setdefault(owner_uid, {}).update(dict.fromkeys(nodes))

    def keep_nodes(self, owner_uid: str) -> None:
        self._left_behind.pop(owner_uid, None)

    def _on_claim(self, claim: Claim, _: Standing | None) -> None:
        if isinstance(claim, Hold) and claim.kind is HoldKind.PLACE:
            owner = claim.owner.uid
            places = self._by_owner.setdefault(owner, {})
            if claim.standing is not None:
                places[claim] = None
            else:
                places.pop(claim, None)
            if not places:
                del self._by_owner[owner]
                self.deserted += self._left_behind.pop(owner, ())
            self._on_change(owner)
