"""A run that only counts forgets finished Jobs, and tells the same as one that keeps them."""

import gc

import pytest

from benchmarks import busy
from moorage.kube.job import Job
from moorage.kube.pod import Pod
from moorage.reading import read_objects
from moorage.report.summary import Summary
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.support import builders as b
from tests.support import kueue as k

HOUR = 3600


def job(name, after=None, labels=None, pods=2):
    made = k.job(name, after=after)
    meta = {"annotations": {"moorage.dev/runs-for": "1m"}, "labels": labels or {}}
    made["spec"] |= {"parallelism": pods, "completions": pods}
    made["spec"]["template"]["metadata"] = meta
    return made


def cluster(*objects):
    return [b.node("n", cpu=4), k.flavor(), *k.queue(cpu=4), k.at("1h", b.node("late")), *objects]


def played(objects, *, forgets, until=None):
    simulation = Simulation(read_objects(objects, "test"), Options(until_seconds=until))
    summary = Summary(simulation)
    if forgets:
        simulation.forget_history()
    simulation.run()
    return simulation, list(summary.lines())


def kept_jobs(*objects):
    simulation, lines = played(cluster(*objects), forgets=True)
    assert lines == played(cluster(*objects), forgets=False)[1]
    return [each.ref.name for each in simulation.server[Job]]


def test_finished_jobs_leave_the_server_and_the_engine():
    simulation, _ = played(cluster(*(job(f"j{n}") for n in range(5))), forgets=True)

    assert not simulation.server[Job]
    assert not simulation.server[Pod]
    assert not simulation.engine.core.cluster.store[Pod]
    assert not simulation.server.events


def test_a_job_that_the_input_names_again_is_not_run_twice():
    assert kept_jobs(job("again"), job("again", "30m"), job("once")) == ["again"]


def test_a_gangs_finished_pods_stay():
    member = job("member", labels={"scheduling.x-k8s.io/pod-group": "g"})
    group = {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "spec": {"minMember": 2},
    }

    assert kept_jobs(group, member, job("plain")) == ["member"]


def test_nothing_goes_while_a_plugin_may_remove_finished_pods():
    args = {"states": ["Succeeded"], "maxPodLifeTimeSeconds": 600}
    profile = {
        "name": "main",
        "plugins": {"deschedule": {"enabled": ["PodLifeTime"]}},
        "pluginConfig": [{"name": "PodLifeTime", "args": args}],
    }
    policy = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}

    assert kept_jobs(policy | {"profiles": [profile]}, job("done")) == ["done"]


@pytest.mark.slow
def test_a_busy_week_has_the_same_summary():
    week = busy.week(10, 100, 1)
    objects = [each for each in week if each["kind"] != "DeschedulerPolicy"]
    forgetful, lines = played(objects, forgets=True, until=168 * HOUR)
    whole, expected = played(objects, forgets=False, until=168 * HOUR)

    assert lines == expected
    assert len(forgetful.server[Job]) < len(whole.server[Job]) / 2


@pytest.mark.slow
def test_what_a_run_keeps_of_each_job_is_small_and_in_no_cycle():
    def kept(jobs):
        objects = cluster(*(job(f"j{n}", f"{n + 1}m", pods=4) for n in range(jobs)))
        simulation = Simulation(read_objects(objects, "test"), Options())
        simulation.forget_history()
        gc.collect()
        before = len(gc.get_objects())
        gc.disable()
        try:
            simulation.run()
            return len(gc.get_objects()) - before
        finally:
            gc.enable()

    kept(5)

    assert kept(55) - kept(5) < 50 * 10
