"""CronJobs. The clock starts at midnight, UTC."""

import pytest

from moorage.reading import read_objects
from moorage.report.pending import all_pending
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.support import job_kinds as jobs
from tests.support.acceptance import play
from tests.support.builders import manifest, node


def cron_job(schedule="*/10 * * * *", runs_for="1m", **spec):
    template = {"spec": {"template": jobs.template("c", runs_for)}}
    spec = {"schedule": schedule, "jobTemplate": template, **spec}
    return manifest("batch/v1", "CronJob", "c", spec=spec)


def starts(state, kind="Job"):
    return [each["metadata"]["creationTimestamp"][11:16] for each in state.items(kind)]


@pytest.mark.parametrize(
    ("body", "times"),
    [
        (cron_job(), ["00:10", "00:20", "00:30"]),
        (cron_job(suspend=True), []),
        (cron_job(runs_for="15m"), ["00:10", "00:20", "00:30"]),
        (cron_job(runs_for="15m", concurrencyPolicy="Forbid"), ["00:10", "00:25"]),
        (
            cron_job(runs_for="15m", concurrencyPolicy="Forbid", startingDeadlineSeconds=60),
            ["00:10", "00:30"],
        ),
        (cron_job(runs_for="15m", concurrencyPolicy="Replace"), ["00:30"]),
        (cron_job("@hourly", timeZone="Asia/Kolkata"), ["00:30"]),
        (cron_job("5 0 ? * TUE"), ["00:05"]),
    ],
)
def test_jobs_start_by_the_schedule_and_the_concurrency_policy(body, times):
    assert starts(play([node("n", cpu=8), body], "35m")) == times


def test_a_run_with_no_end_starts_one_job_of_a_new_cron_job_and_none_of_a_dumped_one():
    state = play([node("n", cpu=8), cron_job(runs_for="1h")])

    assert starts(state) == ["00:10"]
    assert state.items("Pod")[0]["status"]["phase"] == "Succeeded"
    assert starts(play(state.objects, start="2030-01-02T00:00:00Z")) == ["00:10"]


@pytest.mark.parametrize(
    ("api_version", "kind", "template"),
    [
        ("batch.volcano.sh/v1alpha1", "CronJob", {"spec": jobs.job("VolcanoJob", "a")["spec"]}),
        ("ray.io/v1", "RayCronJob", jobs.job("RayJob", "a")["spec"]),
    ],
)
def test_volcano_and_ray_start_their_own_jobs(api_version, kind, template):
    body = manifest(api_version, kind, "c", spec={"schedule": "@hourly", "jobTemplate": template})

    assert play([node("n", cpu=8), body], "2h").bound("app=a") == 6


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (cron_job("61 * * * *"), "spec.schedule: '61 * * * *' is no schedule"),
        (cron_job("* * * * * *"), "write five fields"),
        (cron_job(timeZone="Mars/Olympus"), "spec.timeZone: 'Mars/Olympus' is no time zone"),
        (cron_job(runs_for="soon"), "spec.jobTemplate.spec.template.metadata.annotations"),
    ],
)
def test_a_cron_job_that_would_be_refused_starts_nothing_and_says_why(body, cause):
    simulation = Simulation(read_objects([node("n"), body], "case"), Options(until_seconds=3600))
    simulation.run()

    ((kind, reason),) = all_pending(simulation)
    assert kind == "CronJob"
    assert cause in reason
