import pytest

from tests.support import kueue as k
from tests.support.builders import anti_affinity, container, node, pod


def lines_of(ran):
    return [" ".join(line.split()) for line in ran.out.splitlines()]


def test_the_summary_says_what_strands_idle_gpus(moorage):
    objects = [
        *(node("n", cpu=64, shared_gpus=1), pod("running", gpu_share=70, on="n")),
        node("starved", cpu=1, shared_gpus=2),
        node("cordoned", cpu=64, shared_gpus=4, unschedulable=True),
        pod("waiting", cpu=2, gpu_share=50),
    ]

    lines = lines_of(moorage("simulate", objects))

    start = lines.index("Stranded GPUs")
    assert lines[start + 1 : start + 5] == [
        "6.3 of 6.3 idle GPUs can be used by no waiting GPU pod:",
        "4 on nodes that such pods may not use",
        "2 on nodes short of CPU",
        "0.3 in pieces too small",
    ]


QUEUE = [k.flavor(), *k.queue(groups=[k.group("nvidia.com/gpu", std=4)])]


@pytest.mark.parametrize(
    ("waiting", "cause"),
    [
        ([*QUEUE, k.job("train", None, gpus=4)], "in pieces too small"),
        (
            [pod("big", gpus=4), pod("gated", gpus=1, schedulingGates=[{"name": "later"}])],
            "in pieces too small",
        ),
        (
            [pod("shy", gpus=1, affinity=anti_affinity({"app": "web"}))],
            "on nodes short of something else",
        ),
    ],
    ids=["workload", "gated", "anti-affinity"],
)
def test_stranding_is_judged_by_what_waits_for_room(moorage, waiting, cause):
    objects = [node("n", gpus=4), pod("web", gpus=1, on="n", labels={"app": "web"}), *waiting]

    lines = lines_of(moorage("simulate", objects))

    assert {"3 of 3 idle GPUs can be used by no waiting GPU pod:", f"3 {cause}"} <= set(lines)


def test_compare_counts_the_workloads_that_wait(moorage):
    small = [pod(name, cpu=1, gpus=1) for name in "ab"]
    train = k.job("train", None, gpus=2, after="5s")
    objects = [node("x", gpus=2), node("y", gpus=2), *small, *QUEUE, train]

    lines = lines_of(moorage("simulate", objects, "--compare", "spread,pack"))

    assert {"Workloads waiting 1 0", "GPUs stranded 2 0"} <= set(lines)


def test_compare_prints_both_outcomes(moorage):
    small = [pod(name, cpu=1, gpus=1) for name in "ab"]
    objects = [node("x", gpus=2), node("y", gpus=2), *small, pod("large", gpus=2)]

    lines = lines_of(moorage("simulate", objects, "--compare", "spread,pack"))

    assert lines[0] == "spread pack"
    assert {"pods pending 1 0", "GPUs allocated 50.0% 100.0%", "GPUs stranded 2 0"} <= set(lines)


def test_compare_counts_no_node_that_is_absent(moorage):
    objects = [node("x"), pod("a"), pod("stray", on="gone")]

    assert "nodes in use 1 1" in lines_of(moorage("simulate", objects, "--compare", "spread,pack"))


def test_compare_names_the_scorings_that_it_knows(moorage):
    ran = moorage("simulate", [node("x")], "--compare", "spread,best")

    assert ran.code == 2
    assert "write spread,pack" in ran.err


def test_shares_that_are_spelled_in_two_ways_add_up(moorage):
    halves = container("a", gpu_share=60), container("b", resources={"koordinator.sh/gpu-core": 30})
    objects = [
        node("x", shared_gpus=1),
        pod("two", containers=[*halves]),
        pod("late", gpu_share=20),
    ]

    assert "1 pod: default/late" in lines_of(moorage("simulate", objects))
