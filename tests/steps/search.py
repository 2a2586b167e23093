"""Grows each count and list of the kinds that a tenant can create, and counts the work in a step.

Work is function calls, which no other load on the machine changes.
`python -m tests.steps.search` tries every field at every size.
"""

import cProfile
import logging
import sys
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.stepping import Story
from moorage.kube import kinds
from moorage.kube.errors import InputError
from tests.provisioning import objects as p
from tests.steps import encoded
from tests.steps.growing import Spot, spots
from tests.support import builders as b
from tests.support import gangs
from tests.support import kueue as k

MOST_CALLS = 1_500_000
"""In one step: about half a second. Reading the largest object once takes a third of it."""

LENGTHS = (100, 1000, 4000)
COUNTS = (149_999, 2**31 - 1)
_NODES, _RUNNING, _LATER = 24, 150, 64
_CHECK = "check-capacity.autoscaling.x-k8s.io"


class Case(NamedTuple):
    name: str
    company: list
    """What must be there for the object to be acted on."""
    body: dict
    spot: Spot | encoded.Encoded
    size: int

    def __str__(self):
        return f"{self.name} {self.spot} {self.size}"


def cases():
    for type_ in kinds.TYPES:
        if type_.KIND.namespaced or type_.KIND.name == "Reservation":
            for name, company, body in _subjects(type_):
                for spot in spots(type_):
                    for size in COUNTS if spot.is_count else LENGTHS:
                        yield Case(name, company, body, spot, size)
    for name, company, body, spot in encoded.subjects():
        yield from (Case(name, company, body, spot, size) for size in LENGTHS)


def most_work(case):
    """The most calls in one step, or None if no API server would take the object."""
    most = 0

    @contextmanager
    def counter():
        nonlocal most
        with cProfile.Profile() as profile:
            yield
        most = max(most, sum(entry.callcount for entry in profile.getstats()))

    try:
        story = Story([*_cluster(), *case.company], case.spot.grown(case.body, case.size), counter)
        story.arrive()
    except InputError:
        return None
    if isinstance(case.spot, encoded.Encoded):
        # Records are read after a start.
        story.restart()
    story.delete()
    return most


def _cluster():
    """Nodes with room for any count, running pods that all differ, and pods that come later."""
    nodes = [b.node(f"n{n}", cpu=1000, pods=10_000) for n in range(_NODES)]
    running = [
        b.pod(f"r{n}", on=f"n{n % _NODES}", labels={"app": f"a{n}"}) for n in range(_RUNNING)
    ]
    later = [b.pod(f"l{n}", labels={"app": f"l{n}"}, arrives_after="12s") for n in range(_LATER)]
    return [*nodes, *running, *later, k.flavor(), *_listed(k.queue(cpu=1000))]


def _subjects(type_):
    """Ordinary objects of a kind, each with its company. A kind with none here starts empty."""
    kind = type_.KIND
    empty = b.manifest(kind.api_version(), kind.name, "it", namespace="default")
    reservation = {"template": b.template(), "owners": [{"labelSelector": {}}]}
    known = {
        "Pod": [("Pod", [], b.pod("it")), ("bound Pod", [], b.pod("it", on="n0"))],
        "Job": [
            ("Job", [], k.job("it", cpu="1m", completions=2**31 - 1)),
            ("wide Job", [], k.job("it", cpu="1m", parallelism=2000)),
        ],
        "Workload": [("Workload", [], k.workload("it", cpu="1m"))],
        "PodTemplate": [("PodTemplate", [p.request("r", _CHECK, it=3)], p.pod_template("it"))],
        "ProvisioningRequest": [
            ("ProvisioningRequest", [p.pod_template("t", cpu="1m")], p.request("it", _CHECK, t=3))
        ],
        "Reservation": [
            ("Reservation", [], b.manifest(kind.api_version(), kind.name, "it", spec=reservation))
        ],
    }
    for dialect, version in gangs.API_VERSIONS.items():
        if version.startswith(f"{kind.group}/") and kind.name == "PodGroup":
            return [(kind.resource, gangs.members("it", 3, dialect), gangs.group("it", 3, dialect))]
    return known.get(kind.name, [(kind.name, [], empty)])


def _listed(objects):
    return objects if isinstance(objects, list) else [objects]


def main():
    logging.disable(logging.WARNING)
    chosen = [each for each in cases() if all(word in str(each) for word in sys.argv[1:])]
    long = 0
    for case in chosen:
        if (work := most_work(case) or 0) > MOST_CALLS:
            long += 1
            print(f"{work:>12,} {case}", flush=True)
    print(f"{long} of {len(chosen)} cases have a step of over {MOST_CALLS:,} calls")
    sys.exit(bool(long))


if __name__ == "__main__":
    main()
