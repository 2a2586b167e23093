"""Builders for the tests of fair sharing."""

from tests.support import builders as b
from tests.support import kueue as k

FINAL, INITIAL = "LessThanOrEqualToFinalShare", "LessThanInitialShare"
RECLAIMS = {"preemption": {"reclaimWithinCohort": "Any"}}
BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
PAST = {"admissionFairSharing": {"usageHalfLifeTime": "10m", "usageSamplingInterval": "1m"}}


def fair(*strategies, past=None, **fields):
    section = {"preemptionStrategies": [*strategies] or [FINAL, INITIAL], **fields}
    return k.configuration(fairSharing=section, **(past or {}))


def team(name, cpu=0, weight=1, cohort="org", **spec):
    return k.queue(name, cpu, cohort=cohort, fairSharing={"weight": weight}, **spec)


def local(name, queue="team", **spec):
    spec = {"clusterQueue": queue, **spec}
    return b.manifest(k.V2, "LocalQueue", name, namespace="default", spec=spec)


def several(queue, count, cpu=1, **rest):
    return [k.workload(f"{queue}{n}", cpu, queue=queue, **rest) for n in range(count)]


def owners(world):
    """The first letter of each admitted Workload, which tells its queue."""
    return "".join(name[0] for name in world.admitted())


def share(world, name, kind="ClusterQueue"):
    return world.get(kind, name, "status", "fairSharing", "weightedShare")


def consumed(world, name):
    path = ("status", "fairSharing", "admissionFairSharingStatus", "consumedResources", "cpu")
    return float(world.get("LocalQueue", name, *path) or 0)
