"""Gangs that a controller declares for its pods with Volcano's `group-min-member` annotation."""

from collections.abc import Callable, Iterable

from moorage.cluster.store import Store
from moorage.kube.controllers import DaemonSet, ReplicaSet, StatefulSet
from moorage.kube.job import Job
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.kube.pod_group import VOLCANO_MIN_MEMBER, Dialect, GangKey

_OWNERS: tuple[type[ApiObject], ...] = (ReplicaSet, StatefulSet, DaemonSet, Job)


class OwnerGangs:
    """Knows the minimum of each such gang. It has the name that Volcano would give its PodGroup,
    so it stays one gang if Volcano's controller runs too."""

    def __init__(self, store: Store, on_change: Callable[[GangKey, Iterable[Pod]], object]) -> None:
        """`on_change` gets a gang whose minimum came, changed or went, and its owner's pods."""
        self.minimums: dict[GangKey, int] = {}
        self._on_change = on_change
        self._pods_by_owner: dict[str, dict[str, Pod]] = {}
        store[Pod].listen(self._on_pod)
        for type_ in _OWNERS:
            store[type_].listen(self._on_owner)

    def key_of(self, pod: Pod) -> GangKey | None:
        if not self.minimums or (owner := pod.metadata.controller) is None:
            return None
        key = _key(pod.metadata.namespace, owner.uid)
        return key if key in self.minimums else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before = old.metadata.controller if old else None
        after = new.metadata.controller if new else None
        if old is not None and before is not None and before != after:
            del self._pods_by_owner[before.uid][old.metadata.uid]
            if not self._pods_by_owner[before.uid]:
                del self._pods_by_owner[before.uid]
        if new is not None and after is not None:
            self._pods_by_owner.setdefault(after.uid, {})[new.metadata.uid] = new

    def _on_owner(self, old: ApiObject | None, new: ApiObject | None) -> None:
        if (owner := new or old) is None or _minimum(old) == (minimum := _minimum(new)):
            return
        key = _key(owner.metadata.namespace, owner.metadata.uid)
        if minimum is None:
            del self.minimums[key]
        else:
            self.minimums[key] = minimum
        self._on_change(key, list(self._pods_by_owner.get(owner.metadata.uid, {}).values()))


def _key(namespace: str, owner_uid: str) -> GangKey:
    return GangKey(Dialect.VOLCANO, namespace, f"podgroup-{owner_uid}")


def _minimum(owner: ApiObject | None) -> int | None:
    """Volcano takes whatever is no count for 1, which makes no gang."""
    text = owner.metadata.annotations.get(VOLCANO_MIN_MEMBER, "") if owner else ""
    return int(text) if text.isdecimal() and len(text) <= 10 and int(text) > 1 else None
