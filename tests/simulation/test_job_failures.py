"""What an eviction does to a Job: simulated, predicted, and under the real controller."""

import pytest

import moorage
from moorage.kube.decode import from_dict
from moorage.kube.job import Job
from moorage.kube.job_failure import eviction_fails_job
from moorage.kube.pod import Pod
from moorage.kube.writes import Evict
from moorage.reading import read_objects
from moorage.simulation.connection import Connection
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.support import builders as b
from tests.support.acceptance import START, play
from tests.support.cluster import wait_until
from tests.support.gangs import later

DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
PER_INDEX = {"completionMode": "Indexed", "backoffLimitPerIndex": 0}


def policy(action, rule=DISRUPTED):
    return {"podFailurePolicy": {"rules": [{"action": action, **rule}]}}


def codes(operator, *values):
    return {"onExitCodes": {"operator": operator, "values": list(values)}}


# A Job of two pods loses one: its rules, then why it fails, its failed indexes and if it goes on.
REPLACED = (None, "", True)
STORIES = {
    "default": ({}, REPLACED),
    "no-retry": ({"backoffLimit": 0}, ("BackoffLimitExceeded", "", False)),
    "one-retry": ({"backoffLimit": 1, "podReplacementPolicy": "Failed"}, REPLACED),
    "ignored": ({"backoffLimit": 0, **policy("Ignore")}, REPLACED),
    "fatal": (policy("FailJob"), ("PodFailurePolicy", "", False)),
    "fatal-code": (policy("FailJob", codes("NotIn", 1)), ("PodFailurePolicy", "", False)),
    "other-code": (policy("FailJob", codes("In", 42)), REPLACED),
    "index": (PER_INDEX, (None, "0", False)),
    "index-retry": (PER_INDEX | {"backoffLimitPerIndex": 1}, REPLACED),
    "index-ignored": (PER_INDEX | policy("Ignore"), REPLACED),
    "index-rule": (
        PER_INDEX | {"backoffLimitPerIndex": 3} | policy("FailIndex"),
        (None, "0", False),
    ),
    "index-fatal": (PER_INDEX | {"maxFailedIndexes": 0}, ("MaxFailedIndexesExceeded", "0", False)),
}


def job(name, rules, parallelism=2, **rest):
    made = b.job(name, parallelism=parallelism, **rest)
    made["spec"] |= rules
    return made


def fate(job, pods):
    status = job["status"]
    reasons = (c["reason"] for c in status.get("conditions", ()) if c["type"] == "FailureTarget")
    return next(reasons, None), status.get("failedIndexes", ""), len(pods) == 2


def staying(pods):
    kept = (each for each in pods if "deletionTimestamp" not in each["metadata"])
    return sorted(kept, key=lambda each: each["metadata"]["name"])


@pytest.mark.parametrize("name", STORIES)
def test_the_simulator_and_the_prediction_agree_on_an_eviction(name):
    rules, expected = STORIES[name]
    objects = read_objects([b.node("a"), job(name, rules)], "test")
    simulation = Simulation(objects, options_from(START, "5m", "spread"))
    server, predictions = simulation.server, []

    def evict():
        [owner], victim = server[Job], min(server[Pod], key=lambda each: each.ref.name)
        predictions.append(eviction_fails_job(owner.view.spec, victim.view, failed=0))
        Connection(server).carry_out(Evict(victim.ref))

    server.clock.after(60, evict)
    simulation.run()

    [owner] = server[Job]
    assert fate(owner.body, staying(each.body for each in server[Pod])) == expected
    assert predictions == [expected != REPLACED]


@pytest.mark.slow
def test_the_real_controller_does_the_same(cluster):
    def pods_of(name):
        return staying(cluster.list("Pod", labelSelector=f"job-name={name}"))

    cluster.create(b.node("a"), *(job(name, rules, on="a") for name, (rules, _) in STORIES.items()))
    cluster.start_controllers()
    cluster.start_kubelets()
    wait_until(lambda: len(cluster.list("Pod", fieldSelector="status.phase=Running")) == 24)
    for name in STORIES:
        victim = pods_of(name)[0]["metadata"]["name"]
        eviction = b.manifest(
            "policy/v1", "Eviction", victim, deleteOptions={"gracePeriodSeconds": 1}
        )
        cluster.request("POST", f"/api/v1/namespaces/default/pods/{victim}/eviction", eviction)

    for name, (_, expected) in STORIES.items():
        wait_until(lambda n=name, e=expected: fate(cluster.get("Job", n), pods_of(n)) == e)


def preempted(rules, *, until="5m"):
    urgent = b.pod("urgent", cpu=4, priority=10, arrives_after="1m", runs_for="1m")
    return play([b.node("a"), job("j", rules, parallelism=1, cpu=4), urgent], until)


def test_a_preemption_is_a_failure_unless_a_rule_ignores_it():
    assert preempted({"backoffLimit": 0}).reason("Job", "j", "Failed") == "BackoffLimitExceeded"
    spared = preempted({"backoffLimit": 0, **policy("Ignore")})
    assert (spared.bound("job-name=j"), spared.get("Job", "j", "status", "failed")) == (1, None)


@pytest.mark.parametrize(("replaces", "pods", "failed"), [("", 2, 1), ("Failed", 1, None)])
def test_a_pod_that_is_still_stopping(replaces, pods, failed):
    state = preempted({"podReplacementPolicy": replaces}, until="70s")

    assert len(state.items("Pod", "job-name=j")) == pods
    assert state.get("Job", "j", "status", "failed") == failed


def test_a_lost_node_fails_one_pod_of_each_index_and_then_the_job():
    state = play([later(b.node("a"), deleted="1m"), job("j", PER_INDEX)], "5m")

    assert state.reason("Job", "j", "Failed") == "FailedIndexes"
    assert state.get("Job", "j", "status", "failedIndexes") == "0-1"


def test_suspension_is_no_failure():
    rules = {"backoffLimit": 0}
    paused = later(job("j", rules | {"suspend": True}), arrives="1m")
    state = play(
        [b.node("a"), job("j", rules), paused, later(job("j", rules), arrives="70s")], "5m"
    )

    assert (state.bound(), state.get("Job", "j", "status", "failed")) == (2, None)


def test_the_prediction_counts_earlier_failures():
    rules, pod = from_dict(Job, job("j", {})).spec, from_dict(Pod, b.pod("p", on="a"))

    assert [eviction_fails_job(rules, pod, failed) for failed in (5, 6)] == [False, True]


def test_a_job_that_is_evicted_for_ever_does_not_keep_the_run_going():
    lifetime = {"name": "PodLifeTime", "args": {"maxPodLifeTimeSeconds": 60}}
    profile = {
        "name": "p",
        "pluginConfig": [lifetime],
        "plugins": {"deschedule": {"enabled": ["PodLifeTime"]}},
    }
    config = {
        "apiVersion": "descheduler/v1alpha2",
        "kind": "DeschedulerPolicy",
        "profiles": [profile],
    }
    endless = job("j", policy("Ignore"), parallelism=1, runs_for="1h")

    assert "again and again" in moorage.simulate(b.node("a"), endless, config).not_modelled[0]
