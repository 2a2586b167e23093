"""Answers that once misled: the wrong nodes, names that nobody knows, no cause or no remedy."""

import logging

import pytest

import moorage
from moorage.explaining.everything import Everything
from moorage.explaining.inquiry import Inquiry
from moorage.explaining.output import answer_lines
from moorage.kube.pools import SchedulerPool
from moorage.reading import read_objects
from tests.explaining.answers import QUEUE, diagnose, lines, remedies
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.reservations import reservation

POOL = SchedulerPool(frozenset({"moorage"}), "pool=batch")
POOLED = [*(b.node(n, gpus=8, labels={"pool": "batch"}) for n in "ab"), b.node("outside", gpus=8)]


def steps(name, objects):
    return [each["message"] for each in diagnose(name, objects)["steps"]]


def in_pool(names, objects):
    answers = Inquiry(read_objects(objects, "test")).answers(names, pools=[POOL])
    return [list(answer_lines(each)) for each in answers]


def everything(objects, namespace=None, pools=()):
    return list(Everything(read_objects(objects, "test"), "spread", None, namespace, pools).lines())


def moved(obj, namespace):
    return {**obj, "metadata": obj["metadata"] | {"namespace": namespace}}


def test_each_subject_is_answered_for_the_scheduler_that_serves_it():
    ours = b.job("ours", parallelism=3, gpus=8, schedulerName="moorage")
    theirs = b.job("theirs", parallelism=3, gpus=8)

    [kept] = in_pool(["job/ours"], [*POOLED, ours])
    [free] = in_pool(["job/theirs"], [*POOLED, theirs])

    assert kept[0] == "Job default/ours waits for a node that fits."
    assert "only the nodes with pool=batch" in kept[1] and "outside" not in "".join(kept)
    assert free[0] == "Job default/theirs can start now."


def test_with_no_name_a_pod_gets_no_node_outside_its_pool():
    busy = [b.pod(f"on-{n}", gpus=8, on=n) for n in "ab"]
    pods = [b.pod("ours", gpus=8, schedulerName="moorage"), b.pod("theirs", gpus=8)]

    told = everything([*POOLED, *busy, *pods], pools=[POOL])

    assert "default/ours has no node" in told and "default/theirs fits best on outside" in told


def test_a_queue_outside_the_pool_is_said_to_be():
    job = k.job("train", schedulerName="moorage")

    [told] = in_pool(["job/train"], [*POOLED, k.flavor(), *k.queue(cpu=4), job])

    assert "its flavors do not lie in the scheduler's node pool" in told[2]


def test_a_start_that_the_real_scheduler_refuses_comes_with_its_words():
    no = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}

    told = lines("late", [b.node("a"), b.pod("late", status={"conditions": [no]})])

    assert any(each.startswith("Yet default-scheduler last refused it: full.") for each in told)


def test_no_pod_that_exists_only_in_the_simulation_is_named():
    objects = [b.node("n", gpus=8), b.job("low", gpus=4), b.job("a", parallelism=2, gpus=4)]

    told = "\n".join([*lines("job/a", objects), *lines("job/low", objects), *everything(objects)])

    assert "Job default/low (4)" in told and "evicts 1 pod of Job default/low" in told
    assert "default/low-" not in told and "default/a-" not in told and "such as" not in told
    assert remedies("job/a", objects)["priority"]["evicts"] == ["Job default/low"]


@pytest.mark.parametrize("queued", [False, True])
def test_the_fewest_suitable_nodes_are_uncordoned(queued):
    cordon = b.taint("node.kubernetes.io/unschedulable")
    closed = [b.node("small", cpu=1), b.node("n1", cpu=8, taints=[cordon]), b.node("n2", cpu=8)]
    for each in closed:
        each.setdefault("spec", {})["unschedulable"] = True
    job = (k.job if queued else b.job)("a", parallelism=2, cpu=8)

    found = remedies("job/a", [b.node("n0", cpu=8), *closed, k.flavor(), *k.queue(cpu=99), job])

    assert found["uncordon"]["message"] == "Uncordon n1"


def test_a_queue_in_another_namespace_and_a_misspelt_one():
    cluster_queue, local = k.queue(cpu=4)
    objects = [b.node("n"), k.flavor(), cluster_queue, moved(local, "ml")]
    objects += [k.job("a"), moved(k.job("b", queue="taem"), "ml")]

    assert steps("job/a", objects)[-1].endswith("in the namespace default, only in ml")
    assert steps("job/b", objects)[-1].endswith("in the namespace ml; did you mean team?")
    assert [remedies(name, objects)["queue"]["message"] for name in ("job/a", "job/b")] == [
        "Create LocalQueue team in the namespace default, for ClusterQueue team",
        "Submit it to LocalQueue team instead of taem",
    ]


@pytest.mark.parametrize(
    ("on_cluster_queue", "on_local_queue", "cause"),
    [
        ({"resourceGroups": [k.group(lost=1)]}, {}, "there is no ResourceFlavor lost"),
        (k.checked_by("budget"), {}, "there is no AdmissionCheck budget"),
        ({}, {"stopPolicy": "Hold"}, "its stopPolicy is Hold"),
        ({}, {"clusterQueue": "taem"}, "LocalQueue default/team names it; did you mean team?"),
    ],
)
def test_a_queue_that_admits_nothing_gives_the_cause(on_cluster_queue, on_local_queue, cause):
    cluster_queue, local = k.queue(cpu=4)
    cluster_queue["spec"] |= on_cluster_queue
    local["spec"] |= on_local_queue
    objects = [b.node("n"), k.flavor(), cluster_queue, local, k.job("a")]

    assert steps("job/a", objects)[-1].endswith(cause)
    assert everything(objects)[1].endswith(cause)


def test_a_queue_with_an_admission_scope_is_not_inactive():
    queue = k.queue(cpu=4, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"})

    assert diagnose("job/a", [b.node("n"), k.flavor(), *queue, k.job("a")])["stage"] == "ready"


@pytest.mark.parametrize(("ttl", "is_cut"), [(None, True), ("200h", False), ("0s", False)])
def test_a_ttl_that_cuts_expires_short_is_warned_of(ttl, is_cut, caplog):
    booked = reservation("hold", cpu=1)
    booked["spec"] |= {"expires": "2030-01-08T00:00:00Z", **({"ttl": ttl} if ttl else {})}
    warning = (
        "its ttl of 24h (the default) ends it at 2030-01-02T00:00:00Z, before its expires time "
        "of 2030-01-08T00:00:00Z; set a ttl that reaches that far"
    )

    with caplog.at_level(logging.WARNING, "moorage"):
        moorage.simulate([b.node("n"), booked], until="1m")

    assert caplog.messages == [f"Reservation hold: {warning}"] * is_cut
    assert (warning in steps("reservation/hold", [b.node("n"), booked])) == is_cut


def test_with_no_name_the_queued_jobs_are_listed():
    objects = [*QUEUE, k.job("first", 3, suspend=True), k.job("second", 3, suspend=True)]

    told = everything(objects)

    assert told[0] == "Job default/second is number 1 in ClusterQueue team"
    assert "insufficient unused quota for cpu" in told[1]
    assert told[2] == "Job default/first can be admitted now"
    assert everything(objects, "other") == [
        "Nothing waits: no pod is pending, and no job is queued."
    ]


def test_the_borrower_is_named_and_not_a_team_within_its_quota():
    queues = [
        k.queue(n, cpu, cohort="org") for n, cpu in {"team": 4, "fair": 8, "greedy": 1}.items()
    ]
    jobs = [k.job("big", 8, queue="fair"), k.job("over", 4, queue="greedy")]
    running = moorage.simulate(
        [b.node("n", cpu=99), k.flavor(), *(q for two in queues for q in two), *jobs]
    )

    lack = steps("job/late", [*running.objects, k.job("late", 4)])[-1]

    assert lack.endswith("held by Job default/over (4 in greedy, which borrows 3)")


@pytest.mark.parametrize(
    ("name", "objects", "advice"),
    [
        ("job/a", [k.job("a", 1, parallelism=6)], "Run 4 pods instead of 6: set parallelism to 4"),
        ("workload/a", [k.workload("a", 2, count=5)], "Ask for 2 pods instead of 5"),
        (
            "job/a",
            [g.group("g", 5), b.job("a", parallelism=5, completions=5, cpu=2, **g.joining("g"))],
            "Run 4 pods instead of 5: set parallelism and completions, "
            "and minMember of PodGroup default/g, to 4",
        ),
    ],
)
def test_fewer_pods_are_offered(name, objects, advice):
    assert remedies(name, [*QUEUE, *objects])["pods"]["message"] == advice


def test_a_booking_is_not_said_to_start_when_it_gets_its_node():
    ahead = {"moorage.dev/starts-at": "2030-01-08T09:00:00Z"}
    objects = [b.node("a", gpus=8), reservation("launch", gpus=8, annotations=ahead)]
    booked = moorage.simulate(objects, until="1m").objects
    endless = b.pod("endless", gpus=8, runs_for="2h", nodeName="a")

    assert lines("reservation/launch", objects)[0] == "Reservation launch can be booked now."
    assert lines("reservation/launch", booked) == [
        "Reservation launch is booked.",
        "  booked  Waiting on node a, from 2030-01-08T09:00:00Z",
    ]
    blocked = lines("reservation/launch", [*objects, endless])
    assert blocked[-1].startswith("When it would be booked: in about 2h")


@pytest.mark.parametrize(("name", "told"), [("job/zzz", "check the name"), ("jib/zzz", "KIND/")])
def test_the_kinds_are_listed_only_for_a_name_that_has_none_of_them(name, told):
    with pytest.raises(moorage.InputError, match=told):
        diagnose(name, QUEUE)
