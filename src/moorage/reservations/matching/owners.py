"""Which pods own a reservation, and the indexes that answer that from either side."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.cluster.selector_index import Label, anchors
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue
from moorage.kube.limits import OWNERS, excess_of_selectors
from moorage.kube.meta import ObjectReference, OwnerReference
from moorage.kube.pod import Pod
from moorage.kube.reservation import ControllerReference, ReservationOwner
from moorage.kube.selectors import LabelSelector, Requirement, Selector

# Keys that no label can have, so that one index serves every part of an entry.
_UID, _NAME, _NAMESPACE, _OWNER = " uid", " name", " namespace", " owner "
_ANY_OBJECT = ObjectReference()


class OwnerEntry(NamedTuple):
    """One entry of `owners`. All of its parts must fit, and an empty field fits anything."""

    object: ObjectReference
    controller: ControllerReference | None
    selector: Selector | None

    def fits(self, pod: Pod) -> bool:
        meta, named, controller = pod.metadata, self.object, self.controller
        if named is not _ANY_OBJECT and not (
            named.uid in ("", meta.uid)
            and named.name in ("", meta.name)
            and named.namespace in ("", meta.namespace)
            and named.api_version in ("", "v1")
        ):
            return False
        if controller is not None and not (
            controller.namespace in ("", meta.namespace)
            and any(_is_same(controller, each) for each in meta.owner_references)
        ):
            return False
        return self.selector is None or self.selector.matches(meta.labels)

    @property
    def clues(self) -> Selector:
        """A selector that matches the `traits` of every pod that fits this entry."""
        named, controller = self.object, self.controller
        clues = {_UID: named.uid, _NAME: named.name}
        if controller is not None and controller.name:
            clues[_OWNER + controller.name] = "yes"
        listed = [Requirement(key, "In", (value,)) for key, value in clues.items() if value]
        selector = Selector((*listed, *(self.selector.requirements if self.selector else ())))
        if named.namespace and anchors(selector) is None:
            return Selector.of({_NAMESPACE: named.namespace})
        return selector


def _is_same(wanted: ControllerReference, given: OwnerReference) -> bool:
    return (
        wanted.uid in ("", given.uid)
        and wanted.name in ("", given.name)
        and wanted.kind in ("", given.kind)
        and wanted.api_version in ("", given.api_version)
        and wanted.controller in (None, given.controller)
    )


def traits(pod: Pod) -> dict[str, str]:
    meta = pod.metadata
    found = {**meta.labels, _UID: meta.uid, _NAME: meta.name, _NAMESPACE: meta.namespace}
    for owner in meta.owner_references:
        found[_OWNER + owner.name] = "yes"
    return found


def read_owners(entries: Sequence[ReservationOwner]) -> tuple[OwnerEntry, ...]:
    """Parse a Reservation's `owners`. Raises `BadValue`."""
    if excess := OWNERS.excess(len(entries)):
        raise BadValue(f"{excess}; select them by a label", "spec.owners")
    owners = []
    for index, entry in enumerate(entries):
        selector = None
        if entry.label_selector is not None:
            try:
                given = from_dict(LabelSelector, entry.label_selector)
                given.check("")
            except BadValue as error:
                fault = BadValue(error.problem, error.field.lstrip("."))
                raise fault.under(f"spec.owners[{index}].labelSelector") from None
            selector = given.compiled()
        owners.append(OwnerEntry(entry.object or _ANY_OBJECT, entry.controller, selector))
    if excess := excess_of_selectors(each.selector for each in owners if each.selector):
        raise BadValue(excess, "spec.owners")
    return tuple(owners)


class UnboundPods:
    """Finds a Reservation's owners among the pods that have no node.

    A pod is indexed only once somebody asks, which most are bound too soon to see.
    """

    def __init__(self) -> None:
        self._fresh: dict[str, Pod] = {}
        self._filed: dict[str, Pod] = {}
        self._by_trait: dict[Label, dict[str, Pod]] = {}

    def put(self, pod: Pod) -> None:
        if self._filed:
            self.drop(pod.metadata.uid)
        self._fresh[pod.metadata.uid] = pod

    def drop(self, uid: str) -> None:
        if self._fresh.pop(uid, None) is None and (pod := self._filed.pop(uid, None)) is not None:
            for trait in traits(pod).items():
                del self._by_trait[trait][uid]
                if not self._by_trait[trait]:
                    del self._by_trait[trait]

    def fitting(self, owner: OwnerEntry) -> list[str]:
        """Return the UIDs of the pods that fit the entry."""
        for uid, pod in self._fresh.items():
            for trait in traits(pod).items():
                self._by_trait.setdefault(trait, {})[uid] = pod
        self._filed |= self._fresh
        self._fresh.clear()
        groups = [self._filed]
        for requirement in owner.clues.requirements:
            if (labels := anchors(Selector((requirement,)))) is not None:
                narrower = [self._by_trait.get(label, {}) for label in labels]
                groups = min(groups, narrower, key=lambda each: sum(map(len, each)))
        return [uid for group in groups for uid, pod in group.items() if owner.fits(pod)]
