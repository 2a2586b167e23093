"""Where plans meet other features, a wide job starts by its promise, and short work fills the gap.

In each story `first` runs for 590 s of its 600 s, and `wide` needs its room or quota. Then come
`long`, which would delay `wide`, and `short`, which would not.
"""

import pytest

from tests.faults import facts
from tests.faults.plans.promise import PLANNED_START
from tests.faults.plans.stories import limited_job, protection
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import job_kinds as j
from tests.support import kueue as k
from tests.support import storage as s
from tests.support import topology as t
from tests.support.acceptance import START

NODE = [b.node("n", cpu=4)]
ROOMY = [b.node("n", cpu=100)]
FAIR = k.configuration(fairSharing={"preemptionStrategies": ["LessThanInitialShare"]})


def narrow(cpu=2, first="team", others="team", **shape):
    return [
        limited_job("first", cpu, 600, runs_for="590s", queue=first, **shape),
        limited_job("long", cpu, 3000, runs_for="2000s", after="1m", queue=others, **shape),
        limited_job("short", cpu, 300, runs_for="200s", after="2m", queue=others, **shape),
    ]


def wide(cpu=4, **rest):
    return k.job("wide", cpu, after="10s", **rest)


def cohort(**spec):
    """`wide` borrows from `other`. So does `guest`: a lender would not wait for a borrower."""
    quotas = {"team": 2, "other": 2, "guest": 0}
    return [
        each for name, cpu in quotas.items() for each in k.queue(name, cpu, cohort="all", **spec)
    ]


def of_kind(kind):
    job = k.at("10s", j.job(kind, "wide", queue="team"))
    queue = k.queue(groups=[k.group(std=99), k.group("memory", ram="99Gi")])
    return NODE, [
        k.flavor("ram"),
        *queue,
        *narrow(),
        job,
        *[j.runtime("wide")] * (kind == "TrainJob"),
    ]


def late(objects):
    return [k.at("10s", each) for each in objects]


STORIES = {
    **{kind: of_kind(kind) for kind in (*facts.JOB_KINDS, "VolcanoJob", "SparkApplication")},
    "strict": (NODE, [*k.queue(cpu=4, queueingStrategy="StrictFIFO"), *narrow(), wide()]),
    "borrowed quota": (ROOMY, [*cohort(), *narrow(first="other", others="guest"), wide()]),
    "own quota": (
        ROOMY,
        [
            *k.queue(cpu=4, cohort="all"),
            *k.queue("other", 0, cohort="all"),
            *narrow(first="other", others="other"),
            wide(),
        ],
    ),
    "fair sharing": (ROOMY, [FAIR, *cohort(), *narrow(others="guest"), wide()]),
    "fair preemption": (
        ROOMY,
        [FAIR, *cohort(preemption={"reclaimWithinCohort": "Any"}), *narrow(others="guest"), wide()],
    ),
    "another queue's room": (
        NODE,
        [*k.queue(cpu=9), *k.queue("other", 9), *narrow(first="other", others="other"), wide()],
    ),
    "one rack": (
        t.racks(b1_r1=[2, 2], b1_r2=[1, 1, 1]),
        [*t.team(), *narrow(), wide(2, parallelism=2, annotations=t.asking("rack"))],
    ),
    "slices": (
        t.racks(b1_r1=[2, 2], b2_r2=[1, 1, 1]),
        [
            *t.team(),
            *narrow(),
            k.at("10s", t.indexed("wide", 4, t.asking("block", slices=(b.HOSTNAME, 2)))),
        ],
    ),
    "second flavor": (
        [b.node("n", labels={"pool": "b"}), b.node("small", cpu=1, labels={"pool": "a"})],
        [
            *(k.flavor(name, nodeLabels={"pool": name}) for name in "ab"),
            *k.queue(groups=[k.group(a=9, b=9)]),
            *narrow(),
            wide(),
        ],
    ),
    "queued gang": (
        NODE,
        [
            *k.queue(cpu=9),
            *narrow(),
            g.group("wide", 2),
            wide(2, parallelism=2, **g.joining("wide")),
        ],
    ),
    "singly queued gang": (
        NODE,
        [
            *k.queue(cpu=9),
            *narrow(),
            g.group("wide", 2),
            *late(g.members("wide", 2, cpu=2, labels={f"{k.K}queue-name": "team"})),
        ],
    ),
    "pod group": (
        NODE,
        [*k.queue(cpu=9), *narrow(), *late(k.member(f"wide-{n}", 2, of="wide") for n in "ab")],
    ),
    "gang with no PodGroup": (
        NODE,
        [
            *k.queue(cpu=9),
            *narrow(),
            *late(g.members("wide", 2, "koordinator", cpu=2, annotations=g.annotated(2))),
        ],
    ),
    "partial admission": (
        NODE,
        [*k.queue(cpu=9), *narrow(), wide(1, parallelism=8, notes={"job-min-parallelism": "4"})],
    ),
    "volumes": (
        NODE,
        [*k.queue(cpu=9), s.storage_class(), *narrow(), wide(volumes=s.ephemeral())],
    ),
    "shared GPUs": (
        [b.node("n", cpu=99, shared_gpus=1)],
        [
            b.pod("first", gpu_share=50, runs_for="590s", activeDeadlineSeconds=600),
            b.pod("long", gpu_share=50, runs_for="2000s", arrives_after="1m"),
            b.pod(
                "short",
                gpu_share=50,
                runs_for="200s",
                arrives_after="2m",
                activeDeadlineSeconds=300,
            ),
            b.pod("wide", gpu_share=100, arrives_after="10s"),
        ],
    ),
    "capacity check": (
        NODE,
        [
            *k.provisioning_check("check-capacity.autoscaling.x-k8s.io"),
            *k.queue(cpu=9, **k.checked_by("capacity")),
            *narrow(),
            wide(),
        ],
    ),
}


def promises(world):
    notes = (each["metadata"].get("annotations", {}) for each in world.objects)
    times = (each[PLANNED_START] for each in notes if PLANNED_START in each)
    return [
        each if each == "unknown" else facts.seconds_of(each) - facts.seconds_of(START)
        for each in times
    ]


def running(world):
    pods = (each for each in world.items("Pod") if each["status"]["phase"] == "Running")
    return {each["metadata"]["name"].partition("-")[0] for each in pods}


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("restarts", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("story", STORIES)
def test_the_wide_job_starts_by_its_promise(story, restarts):
    nodes, objects = STORIES[story]
    world = World(protection(), objects, nodes=nodes, until="30s")
    assert set(promises(world)) == {630}

    for until in ("90s", "150s"):
        if restarts:
            world.restart()
        world.run(until)
    assert running(world) == {"first", "short"}

    world.run("630s")
    assert running(world) == {"wide"}
