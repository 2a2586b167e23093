"""`moorage check`, on files and on a real API server."""

import json
import re
import subprocess
import sys

import pytest
import yaml
from typer.testing import CliRunner

from moorage.checking.findings import in_order
from moorage.checking.objects import findings_in
from moorage.cli.app import app
from moorage.reading import read_objects
from tests.queueing.test_intake import configuration, volcano_queue
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.cluster import wait_until

SOUND = [b.node("n", cpu=8), k.flavor(), *k.queue(cpu=4), k.job("fits"), k.job("waits", 4)]
QUEUED = {f"{k.K}queue-name": "team"}
EXCESS = {"tolerations": [{"key": f"k{index}"} for index in range(1001)]}


def findings(*objects):
    documents = read_objects([*SOUND, *objects], "test")
    return in_order(findings_in(documents, frozenset({"moorage", "default-scheduler"}))[0])


def from_a_cluster(obj):
    return obj | {"metadata": obj["metadata"] | {"uid": "1", "resourceVersion": "1"}}


@pytest.mark.parametrize(
    ("of_job", "of_pod", "named"),
    [("", "", "volcano"), ("kai", "", "kai"), ("kai", "moorage", ""), ("moorage", "", "")],
)
def test_a_volcano_jobs_pods_have_its_scheduler_unless_they_name_one(of_job, of_pod, named):
    pod = b.pod("p", cpu=1, schedulerName=of_pod)["spec"]
    spec = {"schedulerName": of_job, "tasks": [{"replicas": 1, "template": {"spec": pod}}]}
    job = b.manifest("batch.volcano.sh/v1alpha1", "Job", "v", labels=QUEUED, spec=spec)

    problems = {each.problem.partition("the scheduler ")[2].split(",")[0] for each in findings(job)}

    assert problems == ({named} if named else set())


def test_work_that_only_waits_is_no_finding():
    limit = b.manifest("v1", "ResourceQuota", "q", namespace="default", spec={})

    assert not findings(b.pod("huge", cpu=99), limit)


@pytest.mark.slow_after(5)
@pytest.mark.parametrize(
    ("given", "effect", "subject", "words"),
    [
        (b.pod("p", **EXCESS), "REFUSED", "Pod default/p", "tolerations"),
        (b.pod("p", on="n", **EXCESS), "REFUSED", "Pod default/p", "its replacement"),
        (k.job("j", **EXCESS), "REFUSED", "Job default/j", "tolerations"),
        (k.job("j", queue="lost"), "REFUSED", "Job default/j", "LocalQueue lost"),
        (k.job("j", priority="top"), "REFUSED", "Job default/j", "WorkloadPriorityClass"),
        (k.queue("q", groups=[k.group(a=1)])[0], "REFUSED", "ClusterQueue q", "ResourceFlavor a"),
        (b.pod("p", schedulerName="volcano"), "OBSTACLE", "Pod default/p", "scheduler volcano"),
        (k.job("j", schedulerName="kai"), "OBSTACLE", "Job default/j", "scheduler kai"),
        (from_a_cluster(k.job("j", 9, suspend=False)), "OBSTACLE", "Job default/j", "stopped"),
        (k.pod("p", gated=False, on="n"), "UNQUEUED", "Pod default/p", "no Workload"),
        (b.manifest("a.io/v1", "Flow", "f", labels=QUEUED), "UNQUEUED", "Flow f", "its kind"),
        (
            k.queue("default", cpu=1)[1] | {"spec": {"clusterQueue": "team"}},
            "IGNORED",
            "Local",
            "default",
        ),
        (volcano_queue("q", priority=2), "IGNORED", "Queue q", "priority"),
        (k.flavor("f", nodeLables={}), "IGNORED", "ResourceFlavor f", "nodeLables"),
        (b.manifest("karpenter.sh/v1", "NodePool", "p"), "IGNORED", "NodePool p", "queued job"),
        (configuration(integrations={"frameworks": ["a.io/flow"]}), "IGNORED", "", "a.io/flow"),
    ],
)
def test_each_cause_is_one_finding_with_a_remedy(given, effect, subject, words):
    (found,) = findings(given)

    assert found.effect.name == effect and found.subject.startswith(subject)
    assert words in found.problem and found.remedy


def test_a_gang_that_would_be_refused_is_found():
    group = g.group("a", 1, "kubernetes", resourceClaims=[{"name": "s"}])

    assert "resourceClaims" in findings(group, *g.members("a", 1, "kubernetes"))[0].problem


def test_every_refused_setting_is_listed_and_the_rest_still_counts():
    by_counter = {"name": "a", "deviceClassNames": ["gpu"], "sources": [{"counter": {}}]}
    resources = {"quotaCheckStrategy": "IgnoreUndeclared", "deviceClassMappings": [by_counter]}
    text = yaml.safe_dump(configuration(resources=resources, integrations={"frameworks": ["a/b"]}))
    data = {"controller_manager_config.yaml": text}

    found = findings(b.manifest("v1", "ConfigMap", "kueue-manager-config", data=data))

    assert sorted(each.problem.split()[0].rstrip(":") for each in found) == [
        "integrations.frameworks",
        "resources.deviceClassMappings[0].sources",
        "resources.quotaCheckStrategy",
    ]


def test_the_exit_code_and_both_formats(tmp_path):
    def check(objects, *flags):
        (tmp_path / "in.yaml").write_text(yaml.safe_dump_all(objects))
        return CliRunner().invoke(app, ["check", "-f", str(tmp_path / "in.yaml"), *flags])

    odd = b.manifest("a.io/v1", "Flow", "[red]\x1b[2J%s", labels=QUEUED)

    assert (check(SOUND).exit_code, check(SOUND).stdout) == (0, "Nothing stands in the way.\n")
    table = check([odd])
    assert table.exit_code == 1 and "Flow [red]\\x1b[2J%s: it names a queue" in table.stdout
    (found,) = json.loads(check([odd], "-o", "json").stdout)["findings"]
    assert (found["effect"], found["object"]) == ("unqueued", "Flow [red]\x1b[2J%s")


@pytest.mark.slow
def test_a_malformed_object_exits_2():
    text = yaml.safe_dump(k.queue(cpu="much")[0])

    done = run_check("-f", "-", input=text)

    assert done.returncode == 2 and "ClusterQueue team" in done.stderr and not done.stdout


def run_check(*flags, **options):
    command = [sys.executable, "-m", "moorage", "check", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_cluster_is_read_and_left_as_it_is(cluster):
    cluster.create(*SOUND)
    assert run_check("--kubeconfig", cluster.kubeconfig).returncode == 0

    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    names = {"kind": "Flow", "plural": "flows"}
    spec = {"group": "a.io", "scope": "Namespaced", "names": names, "versions": [version]}
    crd = "CustomResourceDefinition"
    hook = {
        "name": "m.kueue.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "kueue-system", "name": "gone"}},
    }
    data = {
        "controller_manager_config.yaml": yaml.safe_dump(
            configuration(integrations={"frameworks": ["a/b"]})
        )
    }
    cluster.create(
        b.manifest("apiextensions.k8s.io/v1", crd, "flows.a.io", spec=spec),
        b.manifest(
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
            "kueue",
            webhooks=[hook],
        ),
        b.manifest("v1", "ConfigMap", "kueue-manager-config", namespace="default", data=data),
    )
    flow = b.manifest("a.io/v1", "Flow", "f", labels=QUEUED)
    wait_until(lambda: cluster.request("POST", "/apis/a.io/v1/namespaces/default/flows", flow))
    cohorts = "cohorts.kueue.x-k8s.io"
    (current,) = cluster.get(crd, cohorts)["spec"]["versions"]
    old = current | {"name": "v1beta1", "storage": False}
    cluster.patch(crd, cohorts, {"spec": {"versions": [current, old]}})
    cluster.patch(crd, cohorts, {"status": {"storedVersions": ["v1beta1", "v1beta2"]}}, "status")

    done = run_check("--kubeconfig", cluster.kubeconfig)

    assert done.returncode == 1
    for words in "half removed", "Flow default/f", "stored as v1beta1", "names a/b", "4 findings":
        assert words in done.stdout
    assert not cluster.list("Workload") and not cluster.list("Event", "default")
    reader = run_check("--kubeconfig", cluster.shadow_kubeconfig)
    assert reader.returncode == 1 and re.search(
        "pods/binding.*: this user may not create", reader.stdout
    )
    cluster.request("DELETE", "/apis/a.io/v1/namespaces/default/flows/f")
