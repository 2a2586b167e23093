"""Four GPU clusters on which small work starves a wide unit, or a strict queue idles."""

import pytest

from tests.support import builders as b
from tests.support import kueue as k
from tests.support.bookings import time_at
from tests.support.plans import job, played, protection, started
from tests.support.reservations import reservation

GPU = "nvidia.com/gpu"
HIGH = k.priority_class("high", 100)
BOTH = pytest.mark.parametrize("settings", [[], [protection()]], ids=["off", "on"])


def nodes(count):
    return [b.node(f"n{n}", cpu=192, gpus=8) for n in range(count)]


def queue(name, gpus, **spec):
    return k.queue(name, groups=[k.group(GPU, h100=gpus), k.group(std=999)], **spec)


def team(gpus, **spec):
    return [k.flavor(), k.flavor("h100"), HIGH, *queue("team", gpus, **spec)]


@BOTH
def test_a_job_within_its_own_quota_starts_when_the_pods_on_two_nodes_have_ended(settings):
    terms = {
        "cohort": "org",
        "queueingStrategy": "StrictFIFO",
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
    }
    stream = [job(f"s{n}", 16, gpus=1, runs=120, at=15 * n, queue="small") for n in range(20)]
    train = job("train", 128, gpus=8, parallelism=2, runs=60, at=180, priority="high")
    objects = [*nodes(4), *team(16, **terms), *queue("small", 16, **terms), *stream, train]

    state = played([*settings, *objects], 300)

    assert started(state, "train") == (time_at(255) if settings else None)


@BOTH
def test_a_high_priority_starts_when_the_jobs_before_it_have_ended(settings):
    stream = [job(f"s{n}", 1, 62, gpus=8, runs=60, at=20 * n) for n in range(8)]
    big = job("big", 1, gpus=8, parallelism=4, runs=60, at=30, priority="high")

    state = played([*settings, *nodes(4), *team(32), *stream, big], 150)

    assert started(state, "big") == (time_at(80) if settings else None)


@BOTH
def test_a_reservation_gathers_its_node(settings):
    stream = [k.at(f"{30 * n}m", b.job(f"s{n}", gpus=1, runs_for="1h")) for n in range(4)]
    hold = k.at("10m", reservation("hold", gpus=8, ttl="100h"))

    state = played([*settings, *nodes(1), *stream, hold], 60)

    phase = state.get("Reservation", "hold", "status", "phase")
    assert phase == ("Available" if settings else "Pending")


@BOTH
def test_a_short_job_passes_the_head_of_a_strict_queue_at_once(settings):
    jobs = [job("long", 1, 480, gpus=8), job("big", 1, gpus=8, parallelism=2, runs=60, at=1)]
    jobs.append(job("tiny", 1, 15, gpus=1, runs=10, at=2))

    state = played([*settings, *nodes(2), *team(16, queueingStrategy="StrictFIFO"), *jobs], 30)

    assert started(state, "tiny") == (time_at(2) if settings else None)
