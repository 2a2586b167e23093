import json
import random

import pytest

import moorage
from benchmarks.pack import run
from moorage.kube.gpu import recorded_devices
from moorage.reading.trace_rows import NodeRow, PodRow
from tests.support.builders import node, pod


def packed(*objects):
    return moorage.simulate(objects, scoring="pack").placed


def seen(count, **asked):
    """Finished pods, which tell what this cluster gets."""
    done = {"phase": "Succeeded"}
    name = "-".join(f"{key[:3]}{value}" for key, value in asked.items())
    return [pod(f"{name}-{index}", on="gone", status=done, **asked) for index in range(count)]


def on_device(name, share, minor):
    recorded = json.dumps({"gpu": [{"minor": minor}]})
    annotations = {"scheduling.koordinator.sh/device-allocated": recorded}
    return pod(name, on="n", gpu_share=share, annotations=annotations)


def test_without_gpus_it_packs_cpu_and_memory():
    nodes = (node("empty"), node("used"), pod("running", cpu=2, memory="4Gi", on="used"))

    assert packed(*nodes, pod("p", cpu=1))["default/p"] == "used"


def test_a_pod_without_gpus_stays_off_the_cpus_that_feed_them():
    nodes = (node("tight", cpu=16, gpus=2), node("rich", cpu=64, gpus=2))

    assert packed(*nodes, *seen(9, gpus=1, cpu=8), pod("p", cpu=12))["default/p"] == "rich"


def test_a_share_leaves_a_piece_that_the_usual_pod_can_use():
    # The tightest device would be left with 20; the other keeps 50, and the first its own 50.
    devices = (node("n", shared_gpus=2), on_device("a", 50, 0), on_device("b", 20, 1))
    objects = [*devices, *seen(30, gpu_share=50), pod("p", gpu_share=30)]

    def device(scoring):
        final = moorage.simulate(objects, scoring=scoring).objects
        (placed,) = (each for each in final if each["metadata"]["name"] == "p")
        return recorded_devices(placed["metadata"]["annotations"])

    assert (device("spread"), device("pack")) == ((0,), (1,))


def test_a_model_that_others_insist_on_is_left_to_them():
    nodes = (node("wanted", gpus=1, labels={"model": "a"}), node("other", gpus=1))
    choosy = [
        each | {"spec": each["spec"] | {"nodeSelector": {"model": "a"}}} for each in seen(5, gpus=1)
    ]

    assert packed(*nodes, *choosy, pod("p", gpus=1))["default/p"] == "other"


def test_a_pods_own_preference_wins():
    wish = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": wish}]
    }
    nodes = (node("used", gpus=8), node("liked", gpus=8, labels={"disk": "ssd"}))
    cluster = (*nodes, pod("running", gpus=7, on="used"))

    assert packed(*cluster, pod("p", gpus=1))["default/p"] == "used"
    choosy = pod("p", gpus=1, affinity={"nodeAffinity": preferred})
    assert packed(*cluster, choosy)["default/p"] == "liked"


def test_later_arrivals_change_no_earlier_choice():
    dice = random.Random(1)
    nodes = [node(f"n{index}", cpu=dice.choice((8, 32)), shared_gpus=4) for index in range(8)]
    sizes = [(dice.choice((1, 4)), dice.choice((20, 50, 80, 100))) for _ in range(60)]
    pods = [
        pod(f"p{at}", cpu=cpu, gpu_share=share, arrives_after=f"{at + 1}s")
        for at, (cpu, share) in enumerate(sizes)
    ]

    assert packed(*nodes, *pods[:25]).items() <= packed(*nodes, *pods).items()


@pytest.mark.slow
def test_it_allocates_more_than_spreading_or_first_fit():
    nodes = [NodeRow(f"n{i}", (24_000, 96_000)[i % 2], 400_000, 4, "T4") for i in range(24)]
    sizes = [(3, 1, 810), (11, 1, 1000), (8, 1, 470), (4, 1, 160), (16, 0, 0), (3, 1, 1000)]
    trace = [PodRow("p", cpu * 1000, 1000, *gpu, (), None, None) for cpu, *gpu in sizes]

    pack, spread, first_fit = (
        run(nodes, trace, each, 0)[0] for each in ("pack", "spread", "first-fit")
    )

    assert pack > max(spread, first_fit)
