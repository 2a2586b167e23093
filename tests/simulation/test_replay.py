import random

import pytest

from benchmarks.backfill import OFF, WEEK, moorage_waits, reference_waits, reordered
from moorage.reading.batch_logs.log import BatchLog, LoggedJob, Size, like_machines

CORE = Size(1000)


def log_of(*jobs):
    """Each job is when it is submitted, its nodes, its run time and its limit."""
    logged = [
        LoggedJob(str(n), n, at, None, run, limit, nodes, CORE)
        for n, (at, nodes, run, limit) in enumerate(jobs)
    ]
    return BatchLog(logged, like_machines(4, CORE))


@pytest.mark.slow
@pytest.mark.parametrize("has_pods", [False, True])
def test_without_plans_moorage_starts_whatever_fits(has_pods):
    dice = random.Random(1)
    log = log_of(*((n * 50, dice.randint(1, 4), dice.randint(1, 300), 250) for n in range(20)))
    waits = reference_waits(log, "whatever fits")
    assert max(waits) > 0
    assert moorage_waits(log, OFF, has_pods=has_pods) == waits


@pytest.mark.parametrize("after", ["0s", "5m"])
def test_with_plans_moorage_starts_each_job_when_the_plain_model_does(after):
    dice = random.Random(2)
    asks = (
        (dice.randint(1, 4), dice.randint(1, 300), dice.choice([100, 250, 400])) for _ in range(40)
    )
    log = log_of(*((n * 50, *each) for n, each in enumerate(asks)))
    waits = reference_waits(log, after)
    assert waits not in (reference_waits(log, OFF), reference_waits(log, "EASY"))
    assert moorage_waits(log, after) == waits


def test_easy_lets_only_the_short_job_pass_the_wide_one():
    log = log_of((0, 2, 100, 100), (1, 4, 10, 10), (2, 2, 500, 500), (3, 2, 50, 50))
    assert reference_waits(log, "EASY") == [0, 99, 108, 0]
    assert reference_waits(log, "whatever fits") == [0, 501, 0, 97]


def test_a_shuffle_keeps_each_job_at_its_time_of_the_week():
    log = log_of(*((n * WEEK + n, 1, 1, 1) for n in range(6)))
    jobs = reordered(log, seed=1).jobs
    assert [job.submitted // WEEK for job in jobs] == list(range(6))
    assert [job.submitted % WEEK for job in jobs] == [job.line for job in jobs] != list(range(6))
