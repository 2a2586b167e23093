"""Where a pod set's places are, in the field that Kueue has for it: `topologyAssignment`."""

from collections.abc import Mapping

from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue
from moorage.kube.kueue import Count
from moorage.kube.meta import Fields, Json
from moorage.kube.node import HOSTNAME

_LONGEST_VALUE = 63
"""Kueue's CRD takes no more. Only the name of a node with no hostname label can be longer."""
_MOST_BYTES = 512 * 1024
"""For a whole admission, as etcd refuses an object of 1.5 MiB. It also keeps a slice within the
100,000 values that the CRD allows."""


class _Domain(Fields, frozen=True):
    values: tuple[str, ...] = ()
    count: Count = 0


class _Names(Fields, frozen=True):
    prefix: str = ""
    roots: tuple[str, ...] = ()
    suffix: str = ""


class _Values(Fields, frozen=True):
    universal: str = ""
    individual: _Names = _Names()


class _Counts(Fields, frozen=True):
    universal: Count = 0
    individual: tuple[Count, ...] = ()


class _Slice(Fields, frozen=True):
    values_per_level: tuple[_Values, ...] = ()
    pod_counts: _Counts = _Counts()


class _Assignment(Fields, frozen=True):
    levels: tuple[str, ...] = ()
    domains: tuple[_Domain, ...] = ()
    slices: tuple[_Slice, ...] = ()


def topology_json(hostnames: Mapping[str, int], *, v1beta1: bool, pod_sets: int) -> Json | None:
    """Write a `topologyAssignment` from each hostname's number of places.

    Names that the API server would refuse are left out.
    """
    room, overhead = _MOST_BYTES // pod_sets, 30 if v1beta1 else 8
    counts = {}
    # Sorted, or the status would be written again whenever a place changed hands.
    for name, count in sorted(hostnames.items()):
        if len(name) <= _LONGEST_VALUE and (room := room - len(name) - overhead) >= 0:
            counts[name] = count
    if not counts:
        return None
    if v1beta1:
        domains = [{"values": [name], "count": count} for name, count in counts.items()]
        return {"levels": [HOSTNAME], "domains": domains}
    whole = {
        "domainCount": len(counts),
        "valuesPerLevel": [{"individual": {"roots": list(counts)}}],
        "podCounts": {"individual": list(counts.values())},
    }
    return {"levels": [HOSTNAME], "slices": [whole]}


def recorded_hosts(topology: Json) -> list[tuple[str, int]]:
    """Read a `topologyAssignment` into hostnames with their numbers of places.

    There are none if it is unreadable or stops above the nodes.
    """
    try:
        given = from_dict(_Assignment, topology)
    except BadValue:
        return []
    if given.levels[-1:] != (HOSTNAME,):
        return []
    found = [(each.values[-1], each.count) for each in given.domains if each.values]
    for part in given.slices:
        for values in part.values_per_level[-1:]:
            names = values.individual
            hosts = [f"{names.prefix}{root}{names.suffix}" for root in names.roots]
            hosts = hosts or [values.universal]
            counts = part.pod_counts.individual or [part.pod_counts.universal] * len(hosts)
            found.extend(zip(hosts, counts, strict=False))
    return found
