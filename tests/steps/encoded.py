"""The annotations that hold JSON, each with its type and an object that bears it."""

import json
from typing import NamedTuple

from moorage.disruption.moves.records import MoveRecord
from moorage.kube import gpu
from moorage.kube import reservation as api
from moorage.kube.migration import MOVE
from moorage.kube.pod import SHARE
from moorage.provisioning.scale_up import share_records
from moorage.reservations import spec
from moorage.reservations.matching import affinity
from tests.steps.growing import Spot, spots
from tests.support import builders as b
from tests.support import gangs

_TIES = f"{gangs.KOORDINATOR}groups"


class Encoded(NamedTuple):
    """A list inside an annotation. With no `inner` spot, the annotation is itself a list."""

    key: str
    inner: Spot | None = None
    is_count = False

    def __str__(self):
        return f"annotation {self.key} {self.inner or '[]'}"

    def grown(self, body, size):
        names = [f"default/g{n}" for n in range(size)]
        value = self.inner.grown({}, size) if self.inner else names
        annotations = body["metadata"].get("annotations", {}) | {self.key: json.dumps(value)}
        return body | {"metadata": body["metadata"] | {"annotations": annotations}}


def subjects():
    """Yield a name, the company, the object and the list to grow."""
    taints = [b.taint(f"t{n}") for n in range(10)]
    held = [reservation(f"r{n}", taints=taints) for n in range(100)]
    shared = [b.node("gpus", shared_gpus=8)]
    restricted = reservation("it", allocatePolicy="Restricted")
    member = gangs.member("it-0", "koordinator", annotations=gangs.annotated(1))
    owner, sharer = b.pod("it", cpu=1), b.pod("it", on="gpus", gpu_share=10)
    yield "gang member", [], member, Encoded(_TIES)
    for name, company, body, key, type_ in (
        ("owner", held, owner, api.AFFINITY, affinity.ReservationAffinity),
        ("owner", held, owner, api.EXACT_MATCH, affinity._ExactMatch),
        ("bound Pod", held, b.pod("it", on="n0"), api.ALLOCATED, api._Allocated),
        ("bound Pod", shared, sharer, gpu.DEVICE_ALLOCATED, gpu._Allocated),
        ("stuck Pod", [], b.pod("it", cpu=10**4), SHARE, share_records._Record),
        ("Reservation", [], restricted, api.RESTRICTED_OPTIONS, spec._RestrictedOptions),
        ("Reservation", [], reservation("it"), MOVE, MoveRecord),
    ):
        for inner in (None, *(each for each in spots(type_) if not each.is_count)):
            yield name, company, body, Encoded(key, inner)


def reservation(name, **fields):
    given = {"template": b.template(cpu=1), "owners": [{"object": {"name": "it"}}], **fields}
    return b.manifest(f"{api.GROUP}/v1alpha1", "Reservation", name, spec=given)
