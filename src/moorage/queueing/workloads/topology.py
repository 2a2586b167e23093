"""Where a pod set's places are, in the field that Kueue has for it: `topologyAssignment`."""

from collections.abc import Mapping, Sequence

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


def topology_json(
    levels: Sequence[str], domains: Mapping[tuple[str, ...], int], *, v1beta1: bool, pod_sets: int
) -> Json | None:
    """Write a `topologyAssignment` from each domain's number of places, in the order given.

    Names that the API server would refuse are left out.
    """
    room, overhead = _MOST_BYTES // pod_sets, 30 if v1beta1 else 8
    counts = {}
    for values, count in domains.items():
        if max(map(len, values)) <= _LONGEST_VALUE:
            room -= sum(map(len, values)) + overhead * len(values)
            if room >= 0:
                counts[values] = count
    if not counts:
        return None
    if v1beta1:
        listed = [{"values": list(values), "count": count} for values, count in counts.items()]
        return {"levels": list(levels), "domains": listed}
    whole = {
        "domainCount": len(counts),
        "valuesPerLevel": [{"individual": {"roots": list(e)}} for e in zip(*counts, strict=True)],
        "podCounts": {"individual": list(counts.values())},
    }
    return {"levels": list(levels), "slices": [whole]}


def recorded_hosts(topology: Json) -> list[tuple[str, int]]:
    """Read a `topologyAssignment` into hostnames with their numbers of places.

    There are none if it is unreadable or stops above the nodes.
    """
    return [(labels[HOSTNAME], n) for labels, n in _entries(topology) if HOSTNAME in labels]


def recorded_domains(topology: Json) -> list[tuple[dict[str, str], int]]:
    """Read a `topologyAssignment` that stops above the nodes into labels with their numbers."""
    return [(labels, n) for labels, n in _entries(topology) if labels and HOSTNAME not in labels]


def _entries(topology: Json) -> list[tuple[dict[str, str], int]]:
    try:
        given = from_dict(_Assignment, topology)
    except BadValue:
        return []
    found = [(each.values, each.count) for each in given.domains]
    for part in given.slices:
        count = max((len(each.individual.roots) for each in part.values_per_level), default=0) or 1
        columns = [
            [
                f"{each.individual.prefix}{root}{each.individual.suffix}"
                for root in each.individual.roots
            ]
            or [each.universal] * count
            for each in part.values_per_level
        ]
        counts = part.pod_counts.individual or [part.pod_counts.universal] * count
        found.extend(zip(zip(*columns, strict=False), counts, strict=False))
    # From the end, where the hostname is.
    return [(dict(zip(given.levels[::-1], values[::-1], strict=False)), n) for values, n in found]
