"""Things that a pod uses on its node and that others may not use with it: ports and disks."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from moorage.kube.pod import Pod, PodSpec, Volume

ConflictKey = Hashable
"""What an occupant carries that others may clash with. `PodCounts` counts each per node."""

_ANY_ADDRESS = "0.0.0.0"


class Exclusive(NamedTuple):
    """One use of a host port or a disk, as the keys by which a clash is found."""

    conflict_keys: tuple[ConflictKey, ...]
    """What the pod carries."""
    clashes: tuple[ConflictKey, ...]
    """What it cannot share a node with."""


class VolumeClaimName(NamedTuple):
    """A PersistentVolumeClaim that a pod mounts; also the conflict key of its use."""

    namespace: str
    name: str


def host_ports(spec: PodSpec) -> Iterator[Exclusive]:
    sidecars = (each for each in spec.init_containers if each.is_sidecar)
    for container in (*spec.containers, *sidecars):
        for port in container.ports:
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if not number:
                continue
            anywhere = ("port", port.protocol or "TCP", number)
            address = port.host_ip or _ANY_ADDRESS
            here, everywhere = (*anywhere, address), (*anywhere, _ANY_ADDRESS)
            clashes = (anywhere,) if address == _ANY_ADDRESS else (here, everywhere)
            yield Exclusive((anywhere, here), clashes)


def disks(spec: PodSpec) -> Iterator[Exclusive]:
    for volume in spec.volumes:
        for name, shareable in _disk_names(volume):
            used, written = ("disk", name), ("disk written", name)
            yield (
                Exclusive((used,), (written,)) if shareable else Exclusive((used, written), (used,))
            )


def _disk_names(volume: Volume) -> Iterator[tuple[tuple[str, ...], bool]]:
    if disk := volume.aws_elastic_block_store:
        yield ("ebs", disk.volume_id), False
    if disk := volume.gce_persistent_disk:
        yield ("gce", disk.pd_name), disk.read_only
    if disk := volume.iscsi:
        yield ("iscsi", disk.iqn), disk.read_only
    if disk := volume.rbd:
        for monitor in disk.monitors:
            yield ("rbd", monitor, disk.pool, disk.image), disk.read_only


def claim_names(pod: Pod) -> dict[VolumeClaimName, bool]:
    """The pod's volume claims, and whether each is an ephemeral one made for it."""
    meta, names = pod.metadata, {}
    for volume in pod.spec.volumes:
        if source := volume.persistent_volume_claim:
            names[VolumeClaimName(meta.namespace, source.claim_name)] = False
        elif volume.ephemeral:
            names[VolumeClaimName(meta.namespace, f"{meta.name}-{volume.name}")] = True
    return names
