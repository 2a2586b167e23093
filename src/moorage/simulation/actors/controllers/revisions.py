"""Tells a controller's new pod template from its old one, and replaces the old one's pods."""

from functools import cache
from typing import Any

import msgspec

from moorage.kube.decode import from_dict
from moorage.kube.meta import Kind
from moorage.simulation.actors.controllers.owned_pods import PodsByOwner
from moorage.simulation.merging import without
from moorage.simulation.schemas import Controller, ControllerSpec
from moorage.simulation.server import ApiServer, letters_of
from moorage.simulation.shelf import Stored

TEMPLATE_HASH = "pod-template-hash"

_fields = cache(msgspec.structs.fields)


def fingerprint(spec: ControllerSpec) -> str:
    """Hash what placement reads in the template, so that a manifest equals its own dump."""
    meta = spec.template.metadata
    parts = without(meta.labels, (TEMPLATE_HASH,)), meta.annotations, spec.template.spec
    return letters_of(msgspec.json.encode(_essence(parts), order="sorted"), 10)


def _essence(value: object) -> object:
    """Strip what the API server adds or drops: fields at their defaults, and empty mappings."""
    if isinstance(value, tuple):
        return [_essence(each) for each in value]
    if not isinstance(value, msgspec.Struct):
        return value
    kept = {}
    for field in _fields(type(value)):
        given = getattr(value, field.name)
        if given not in (field.default, {}) and (it := _essence(given)) != _essence(field.default):
            kept[field.name] = it
    return kept


class Revisions:
    """Notices a new template, and deletes the pods of the one before, all at once."""

    def __init__(self, server: ApiServer, pods_by_owner: PodsByOwner, kind: Kind) -> None:
        self._server = server
        self._pods_by_owner = pods_by_owner
        self._revised: set[str] = set()
        server.shelf(kind).listen(self._on_change)

    def roll_out(self, owner: Stored[Any], spec: ControllerSpec) -> None:
        if owner.view.metadata.uid in self._revised:
            self._revised.remove(owner.view.metadata.uid)
            if spec.update_strategy.type != "OnDelete":
                for pod in list(self._pods_by_owner.of(owner).active.values()):
                    self._server.delete(pod)

    def _on_change(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if old and new and old.view.metadata.generation != new.view.metadata.generation:
            before, after = (from_dict(Controller, each.body).spec for each in (old, new))
            if fingerprint(before) != fingerprint(after):
                self._revised.add(new.view.metadata.uid)
