"""The record of jobs, and the list of those that run and wait."""

import pytest

from moorage.reading import read_objects
from moorage.report.answers.listed import JobChanges
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from moorage.simulation.output import final_objects
from moorage.simulation.snapshot import snapshot
from moorage.status.history import JobRun
from moorage.status.totals import totals_by
from tests.status.recount import Recount
from tests.status.scenes import AT_ONCE, HOUR, busy_day, cluster, job
from tests.support import builders as b
from tests.support import kueue as k


def played(objects, until=None, listener=None):
    simulation = Simulation(read_objects(objects, "test"), Options(until_seconds=until))
    simulation.engine.status().keep_record(simulation.start)
    if listener:
        simulation.server.listen(lambda old, new: listener(simulation.now, old, new))
    simulation.run()
    return simulation


def by_name(simulation):
    return {str(each.name): each for each in simulation.engine.status().keep_record().jobs()}


@pytest.mark.parametrize("seed", range(4))
def test_waits_and_gpu_hours_equal_a_recount_from_the_pods(seed):
    recount = Recount()

    def see(now, old, new):
        recount.see((new or old).body, now, is_gone=new is None)

    simulation = played(busy_day(seed), until=5 * HOUR if seed % 2 else None, listener=see)
    expected, now = recount.queues(simulation.now), simulation.now

    assert any(each["lost"] for each in expected.values())
    for total in totals_by(by_name(simulation).values(), now):
        waits, used, lost = expected.pop(total.name).values()
        assert total.jobs == len(waits)
        assert total.waits == (waits[len(waits) // 2], waits[-1], waits[-1])
        assert (total.gpu_seconds, total.lost_gpu_seconds) == (used, lost)
    assert not expected


def test_a_preempted_job_has_two_runs_and_is_recalled_from_its_final_objects():
    urgent = job("urgent", 8, "1h", priority="high", after="2h")
    simulation = played([*cluster(), job("long", 4, "3h", parallelism=2), urgent])
    start = simulation.start
    later = snapshot(read_objects(list(final_objects(simulation.server)), "dump"))

    for each in (by_name(simulation), by_name(later)):
        long = each["Job default/long"]
        assert long.runs == (
            JobRun(start, start + 2 * HOUR, "Preempted"),
            JobRun(start + 3 * HOUR, start + 6 * HOUR),
        )
        assert (long.gpu_seconds, long.lost_gpu_seconds) == (40 * HOUR, 16 * HOUR)
        assert (long.gpus, long.evictions, long.wait_after_evictions(0)) == (8, 1, HOUR)
        assert len(each) == 2


def test_pods_that_finish_early_stop_counting_in_a_dump_too():
    simulation = played([*cluster(), job("tail", 2, "1h", parallelism=4, completions=5)])
    later = snapshot(read_objects(list(final_objects(simulation.server)), "dump"))

    assert by_name(later)["Job default/tail"].gpu_seconds == 10 * HOUR


def test_unqueued_pods_are_one_job_under_their_topmost_controller():
    urgent = b.pod("urgent", gpus=6, priority=9, arrives_after="1h", runs_for="1h")
    steps = b.job("steps", completions=3, cpu=1, runs_for="10m")
    web = b.deployment("web", replicas=2, gpus=2, **AT_ONCE)
    jobs = by_name(played([b.node("n", gpus=8), web, steps, urgent], until=3 * HOUR))

    assert set(jobs) == {"Deployment default/web", "Job default/steps", "Pod default/urgent"}
    web = jobs["Deployment default/web"]
    assert (web.gpus, web.gpu_seconds, web.lost_gpu_seconds) == (4, 10 * HOUR, 2 * HOUR)
    assert (len(jobs["Job default/steps"].runs), jobs["Job default/steps"].cpu_seconds) == (1, 1800)


def test_a_queued_pod_and_a_share_of_a_gpu_count_once():
    queued = k.pod("queued", None, gpus=1, runs_for="1h")
    share = b.pod("share", gpu_share=50, runs_for="1h")
    jobs = by_name(played([*cluster(), b.node("s", shared_gpus=1), queued, share]))

    assert {name: (it.queue, it.gpu_seconds) for name, it in jobs.items()} == {
        "Pod default/queued": ("team", HOUR),
        "Pod default/share": ("", HOUR / 2),
    }


def test_a_job_whose_workload_is_made_anew_stays_one_job():
    changed = job("changed", 2, "1h", after="1h")
    jobs = played([*cluster(), job("changed", 16, "1h"), changed]).engine.status().record.jobs()

    assert [(it.name.name, it.wait(0), it.gpu_seconds) for it in jobs] == [
        ("changed", HOUR, 2 * HOUR)
    ]


def test_a_job_that_reaches_its_time_limit_has_ended_and_lost_nothing():
    limited = job("limited", 8, "9h", marks={"max-exec-time-seconds": "3600"})
    simulation = played([*cluster(), limited], until=2 * HOUR)
    [listed] = simulation.engine.status().jobs()

    assert (listed.state, listed.history.ended) == ("Inactive", simulation.start + HOUR)
    assert (listed.history.gpu_seconds, listed.history.lost_gpu_seconds) == (8 * HOUR, 0)


def test_the_list_has_the_longest_wait_first_with_its_reason_and_promise():
    planning = {"apiVersion": "moorage.dev/v1alpha1", "kind": "PlanningConfiguration"}
    first = job("first", 8, "5h", marks={"max-exec-time-seconds": "18000"})
    objects = [planning | {"protectAfter": "10m"}, *cluster(), first]
    objects += [job("second", 8, "1h", after="1m"), b.pod("huge", cpu=99, arrives_after="2m")]
    simulation = played(objects, until=HOUR)
    second, huge, first = simulation.engine.status().jobs()

    assert [(it.history.name.name, it.state) for it in (second, huge, first)] == [
        ("second", "Waiting"),
        ("huge", "Waiting"),
        ("first", "Running"),
    ]
    assert "insufficient unused quota" in second.reason and "Insufficient cpu" in huge.reason
    assert 0 <= second.planned_start - simulation.start - 5 * HOUR <= 60
    assert second.history.wait(simulation.now) == HOUR - 60
    assert "insufficient unused quota" in second.history.cause


def test_a_watch_prints_the_titles_once_and_then_only_what_changes():
    objects = [*cluster(), job("a-long-name", 8, "1h"), job("b", 8, "1h", after="1m")]
    simulation = Simulation(read_objects(objects, "test"), Options())
    changes, lines = JobChanges(), []

    def look():
        news = changes.among(simulation.engine.status().jobs(), simulation.now)
        lines.extend(changes.lines(news, simulation.now))

    simulation.moment_listeners += [look, look]
    simulation.run()

    column = lines[0].index("STATE")
    assert [(line.split()[1], line[column:].split()[0]) for line in lines[1:]] == [
        ("job/a-long-name", "Running"),
        ("job/b", "Waiting"),
        ("job/a-long-name", "Ended"),
        ("job/b", "Running"),
        ("job/b", "Ended"),
    ]
