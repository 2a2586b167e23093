"""The metrics of queues and GPUs, and the dashboard that draws them."""

import json
import math
import re
from pathlib import Path

import pytest

from moorage.reading import read_objects
from moorage.report.answers.metrics import JobMetrics
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.status.scenes import HOUR, cluster, job
from tests.support import builders as b

ROOT = Path(__file__).parents[2]
OF_WORKLOAD = {"cluster_queue", "priority_class"}
OF_RESOURCE = {"cohort", "cluster_queue", "flavor", "resource"}
# From Kueue's pkg/metrics/metrics.go at ff69552e79. Each has `replica_role` too.
KUEUES_LABELS = {
    "pending_workloads": {"cluster_queue", "status"},
    "cluster_queue_status": {"cluster_queue", "status"},
    "reserving_active_workloads": {"cluster_queue"},
    "admitted_active_workloads": {"cluster_queue"},
    "cluster_queue_nominal_quota": OF_RESOURCE,
    "cluster_queue_borrowing_limit": OF_RESOURCE,
    "cluster_queue_lending_limit": OF_RESOURCE,
    "cluster_queue_resource_reservation": OF_RESOURCE,
    "cluster_queue_resource_usage": OF_RESOURCE,
    "quota_reserved_workloads_total": OF_WORKLOAD,
    "admitted_workloads_total": OF_WORKLOAD,
    "finished_workloads_total": OF_WORKLOAD,
    "quota_reserved_wait_time_seconds_sum": OF_WORKLOAD,
    "admission_wait_time_seconds_sum": OF_WORKLOAD,
    "evicted_workloads_total": {*OF_WORKLOAD, "reason", "underlying_cause"},
    "preempted_workloads_total": {"preempting_cluster_queue", "reason"},
}


@pytest.fixture(scope="module")
def samples():
    """At 4 h: `long` was preempted at 2 h and runs again, and `wide` waits beside 2 idle GPUs."""
    urgent = job("urgent", 8, "1h", priority="high", after="2h")
    objects = [*cluster(), job("long", 6, "3h"), urgent, job("late", 4, "1h", after="210m")]
    objects.append(b.pod("wide", gpus=4, priority=-1, arrives_after="220m"))
    simulation = Simulation(read_objects(objects, "test"), Options(until_seconds=4 * HOUR))
    metrics = JobMetrics(simulation.engine, "leader")
    simulation.run()
    return [sample for family in metrics.metrics() for sample in family.samples]


def value(samples, name, **labels):
    found = [it.value for it in samples if it.name == name and labels.items() <= it.labels.items()]
    assert found, name
    return sum(found)


def test_the_names_and_labels_are_kueues(samples):
    labels = {each.name: set(each.labels) for each in samples}

    for name, expected in KUEUES_LABELS.items():
        assert labels[f"kueue_{name}"] == {*expected, "replica_role"}
    bounds = [it.labels["le"] for it in samples if it.name.endswith("on_wait_time_seconds_bucket")]
    assert bounds[:3] + bounds[15:17] == ["1.0", "2.5", "5.0", "40960.0", "+Inf"]


def test_queues_tell_quota_use_waits_and_evictions(samples):
    team = {"cluster_queue": "team"}

    assert value(samples, "kueue_cluster_queue_nominal_quota", flavor="std", **team) == 8
    assert value(samples, "kueue_cluster_queue_resource_usage", **team) == 6
    assert value(samples, "kueue_cluster_queue_borrowing_limit", **team) == math.inf
    assert value(samples, "kueue_pending_workloads", status="inadmissible", **team) == 1
    assert value(samples, "kueue_admitted_workloads_total", priority_class="", **team) == 2
    assert value(samples, "kueue_admission_wait_time_seconds_sum", **team) == HOUR
    assert value(samples, "kueue_evicted_workloads_total", reason="Preempted", **team) == 1
    preemptor = {"preempting_cluster_queue": "team", "reason": "InClusterQueue"}
    assert value(samples, "kueue_preempted_workloads_total", **preemptor) == 1
    assert value(samples, "moorage_longest_wait_seconds", **team) == HOUR / 2


def test_gpus_are_told_by_state_and_in_seconds_of_ended_and_running_work(samples):
    states = {it.labels["state"]: it.value for it in samples if it.name == "moorage_gpus"}

    assert states == {"running": 6, "held": 0, "stranded": 2, "free": 0}
    assert value(samples, "moorage_gpu_seconds_total", job_namespace="default") == 26 * HOUR
    assert value(samples, "moorage_lost_gpu_seconds_total") == 12 * HOUR


def test_each_query_of_the_dashboard_names_a_metric_and_labels_that_are_exported(samples):
    board = json.loads((ROOT / "chart/dashboard.json").read_text())
    targets = [each for panel in board["panels"] for each in panel["targets"]]
    queries = [f"{each['expr']} {each['legendFormat']}" for each in targets]
    queries += [it["query"] for it in board["templating"]["list"] if it["type"] == "query"]
    labels = {each.name: set(each.labels) for each in samples}
    promql = {"sum", "max", "by", "rate", "increase", "histogram_quantile", "label_values"}

    assert len(queries) > 10
    for query in queries:
        query = re.sub(r'"[^"]*"|\[[^]]*\]|(?<=}}) [^{]*', " ", query)
        words = set(re.findall(r"[a-z][a-z_]+", query)) - promql
        [name] = words & labels.keys()
        assert words - {name} <= labels[name], query


def test_the_manual_names_each_metric(samples):
    manual = (ROOT / "docs/metrics.md").read_text()
    names = {re.sub("_(bucket|count|sum)$", "", each.name) for each in samples}

    assert [name for name in sorted(names) if f"`{name}`" not in manual] == []
