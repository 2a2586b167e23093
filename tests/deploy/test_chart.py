import http.client
import json
import os
import shutil
import ssl
import subprocess
import tomllib
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import pytest
import yaml

from benchmarks import loads
from chart.generate import JOBS, RULES, jobs_text, rules_text
from moorage.kube import rbac
from moorage.kube.document import Document
from moorage.kube.kueue import QUEUE_NAME
from moorage.kube.node import NAMESPACE_SCHEDULER
from moorage.queueing.config import read_config
from moorage.sandbox import binaries, credentials
from moorage.sandbox.admin import Refused
from moorage.sandbox.processes import free_ports
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import wait_until

CHART = RULES.parent
IMAGE = {"image": {"repository": "moorage"}}


@pytest.fixture
def helm(tmp_path):
    folder = binaries.installed(
        "helm", ["kubernetes-helm"], "run `make quick`, which needs no helm"
    )
    homes = {f"HELM_{each}_HOME": str(tmp_path / each) for each in ("CACHE", "CONFIG", "DATA")}
    # HELM_KUBEAPISERVER and its like would override the test's kubeconfig.
    env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}

    def run(*arguments, values=None):
        command = [folder / "helm", *arguments, *(["--values=-"] if values is not None else [])]
        done = subprocess.run(
            command, input=json.dumps(values), env=env | homes, capture_output=True, text=True
        )
        if done.returncode:
            raise ValueError(done.stdout + done.stderr)
        return done.stdout

    return run


def render(helm, chart=CHART, **values):
    text = helm("template", "moorage", chart, values=IMAGE | values)
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def install(helm, cluster, **values):
    place = ["--namespace=harbour", f"--kubeconfig={cluster.kubeconfig}"]
    helm("upgrade", "--install", "pilot", CHART, *place, values=IMAGE | values)
    return cluster.get("Deployment", "harbour/pilot")["spec"]


def restricted_namespace():
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": "harbour", "labels": labels}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def grants(rules):
    return {
        (verb, group, resource)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def may(cluster, verb, resource, **attributes):
    spec = {
        "user": "system:serviceaccount:harbour:pilot",
        "resourceAttributes": {"verb": verb, "resource": resource, **attributes},
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return cluster.request("POST", path, {"spec": spec})["status"]["allowed"]


def arguments(deployment_spec):
    return deployment_spec["template"]["spec"]["containers"][0]["args"]


def answers(port, path):
    connection = http.client.HTTPConnection(credentials.LOOPBACK, port, timeout=5)
    with closing(connection), suppress(OSError):
        connection.request("GET", path)
        return connection.getresponse().status == 200


@pytest.mark.live
def test_the_dashboard_is_shipped_whole_on_request(helm):
    found = render(helm, dashboard={"enabled": True, "namespace": "monitoring"})["ConfigMap"]

    assert found["data"] == {"moorage.json": (CHART / "dashboard.json").read_text()}
    assert found["metadata"]["namespace"] == "monitoring"
    assert found["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert "ConfigMap" not in render(helm)


def test_the_rules_are_up_to_date():
    assert RULES.read_text() == rules_text(), "run `python -m chart.generate`"
    assert JOBS.read_text() == jobs_text(), "run `python -m chart.generate`"


def test_the_chart_names_this_version():
    project = tomllib.loads((CHART.parent / "pyproject.toml").read_text())["project"]

    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


@pytest.mark.live
def test_the_role_holds_what_the_enabled_features_need_and_no_more(helm, tmp_path, monkeypatch):
    monkeypatch.setitem(rbac.FEATURES, "towing", {"boats.example.com": f"{rbac.READ} patch"})
    chart = Path(shutil.copytree(CHART, tmp_path / "chart"))
    (chart / RULES.name).write_text(rules_text())
    optional = sorted(rbac.optional_rules())

    for enable, features in ([], []), (["all"], optional), *(([it], [it]) for it in optional):
        objects = render(helm, chart, enable=enable)

        assert grants(objects["ClusterRole"]["rules"]) == grants(rbac.rules(features))
        assert objects["Role"]["rules"] == rbac.lease_rules()
        flags = [it for it in arguments(objects["Deployment"]["spec"]) if "--enable" in it]
        assert flags == ([f"--enable={','.join(features)}"] if features else [])


@pytest.mark.live
@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"enable": ["queuing"]}, 'no feature "queuing"; choose from'),
        ({"enable": ["all"], "nodePool": "pool=a"}, "drop enable or nodePool"),
        ({"admissionPolicies": {"suspendJobs": True}}, "needs queueing"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"schedulerNames": []}, "schedulerNames"),
        ({"config": {"a/b.yaml": ""}}, "a/b.yaml"),
    ],
)
def test_bad_values_are_refused_by_name(helm, values, complaint):
    with pytest.raises(ValueError, match=complaint):
        render(helm, **values)


@pytest.mark.live
def test_queueing_comes_with_kueues_timeouts_unless_it_has_a_configuration(helm):
    objects = render(helm, enable=["queueing"], nodePool="pool=a")

    ((name, text),) = objects["ConfigMap"]["data"].items()
    policy = read_config(Document(yaml.safe_load(text), name)).pods_ready
    assert (policy.timeout_seconds, policy.recovery_seconds) == (1800, 1800)
    assert f"--config=/etc/moorage/{name}" in arguments(objects["Deployment"]["spec"])
    own = render(helm, enable=["queueing"], config={"kueue.yaml": text})
    assert list(own["ConfigMap"]["data"]) == ["kueue.yaml"]
    assert "ConfigMap" not in render(helm, enable=["queueing"], waitForPodsReady=None)
    assert "ConfigMap" not in render(helm)


def test_the_admission_policies_spare_users_their_templates(helm, cluster):
    cluster.kill_api_server()
    cluster.plane.start_api_server(
        {
            "feature-gates": "MutatingAdmissionPolicy=true",
            "runtime-config": "admissionregistration.k8s.io/v1beta1=true",
        }
    )
    labels = {NAMESPACE_SCHEDULER: "moorage"}
    cluster.create(b.namespace("harbour", labels), b.namespace("team", labels))
    every = dict.fromkeys(("setSchedulerName", "suspendJobs", "requireSchedulerName"), True)

    def created(body, owner=None, namespace="team"):
        metadata = body["metadata"] | {"namespace": namespace}
        if owner:
            version, _, kind = owner.rpartition("/")
            reference = {"apiVersion": version, "kind": kind, "name": "a", "uid": "1"}
            metadata["ownerReferences"] = [reference | {"controller": True}]
        path = cluster.plane.admin.resource(body["apiVersion"], body["kind"]).path(namespace)
        return cluster.request("POST", path, body | {"metadata": metadata}, dryRun="All")["spec"]

    def refusal_of_a_stranger():
        try:
            created(b.pod("a", schedulerName="other"))
        except Refused as refusal:
            return str(refusal)

    def queued(version, kind, **spec):
        return created(b.manifest(version, kind, "a", labels={QUEUE_NAME: "q"}, spec=spec))

    try:
        install(helm, cluster, enable=["queueing"], admissionPolicies=every)

        pod, job = b.pod("a"), k.job("a", suspend=False)
        wait_until(lambda: created(pod)["schedulerName"] == "moorage")
        for untouched in created(pod, "apps/v1/DaemonSet"), created(pod, namespace="default"):
            assert untouched["schedulerName"] == "default-scheduler"
        assert created(pod, namespace="harbour")["schedulerName"] == "default-scheduler"
        assert "set spec.schedulerName to moorage" in wait_until(refusal_of_a_stranger)
        wait_until(lambda: created(job)["suspend"])
        assert created(job, "batch/v1/CronJob")["suspend"]
        assert not created(job, "jobset.x-k8s.io/v1alpha2/JobSet")["suspend"]
        assert not created(b.job("a"))["suspend"]
        wait_until(lambda: queued("kubeflow.org/v1", "TFJob")["runPolicy"] == {"suspend": True}, 20)
        policy = queued("kubeflow.org/v1", "TFJob", runPolicy={"backoffLimit": 1})["runPolicy"]
        assert policy == {"backoffLimit": 1, "suspend": True}
        ray = partial(queued, "ray.io/v1", "RayJob")
        wait_until(lambda: ray(shutdownAfterJobFinishes=True)["suspend"], 20)
        assert "suspend" not in ray()
        assert "suspend" not in ray(shutdownAfterJobFinishes=True, clusterSelector={"a": "b"})
    finally:
        helm("uninstall", "pilot", "--namespace=harbour", f"--kubeconfig={cluster.kubeconfig}")
        cluster.kill_api_server()  # The next test gets one without the gate.


def test_a_release_goes_from_shadow_to_scheduling_and_away(helm, cluster):
    cluster.create(restricted_namespace())
    lease = {"group": "coordination.k8s.io", "namespace": "harbour"}
    helm("lint", "--strict", CHART, values=IMAGE)

    shadow = install(helm, cluster, shadow=True)

    assert shadow["replicas"] == 1 and "--shadow" in arguments(shadow)
    role = cluster.get("ClusterRole", "moorage:harbour:pilot")
    assert role["rules"] == rbac.shadow_rules()
    wait_until(lambda: may(cluster, "watch", "pods"))
    assert not may(cluster, "create", "pods", subresource="binding")
    assert not may(cluster, "update", "leases", **lease)

    text = 'a: "{{ b }}"\n---\n  c: \\ é\n'
    active = install(helm, cluster, config={"text.yaml": text, "tree.yaml": {"kind": "Tree"}})

    assert active["replicas"] == 2
    assert "--config=/etc/moorage/text.yaml" in arguments(active)
    files = cluster.get("ConfigMap", "harbour/pilot")["data"]
    assert files == {"text.yaml": text, "tree.yaml": "kind: Tree"}
    assert active["template"]["metadata"] != shadow["template"]["metadata"]
    wait_until(lambda: may(cluster, "create", "pods", subresource="binding"))
    wait_until(lambda: may(cluster, "update", "leases", **lease))
    assert not may(cluster, "update", "leases", **lease | {"namespace": "kube-system"})
    assert not may(cluster, "get", "secrets")
    pods, pod = "/api/v1/namespaces/harbour/pods", {"metadata": {"name": "replica"}}
    cluster.request("POST", pods, pod | {"spec": active["template"]["spec"]}, dryRun="All")
    lax = active["template"]["spec"] | {"securityContext": {}}
    with pytest.raises(Refused, match="violates PodSecurity"):
        cluster.request("POST", pods, pod | {"spec": lax}, dryRun="All")

    helm("uninstall", "pilot", "--namespace=harbour", f"--kubeconfig={cluster.kubeconfig}")

    wait_until(lambda: not may(cluster, "watch", "pods"))


def test_both_replicas_pass_their_probes_and_a_pod_is_bound(helm, cluster, tmp_path):
    [pod], [node] = loads.identical(1), loads.nodes(1)
    pod["spec"]["schedulerName"] = "moorage"
    cluster.create(restricted_namespace(), node, pod)
    [container] = install(helm, cluster)["template"]["spec"]["containers"]
    account = "/api/v1/namespaces/harbour/serviceaccounts/pilot"
    token = cluster.request("POST", f"{account}/token", {"spec": {}})["status"]["token"]
    plane, kubeconfig = cluster.plane, tmp_path / "kubeconfig"
    kubeconfig.write_text(credentials.kubeconfig(plane.url, plane.folder / "ca.crt", "it", token))
    flags = [each for each in container["args"] if not each.startswith("--listen=")]

    for port in free_ports(2):
        local = [f"--listen={credentials.LOOPBACK}:{port}", f"--kubeconfig={kubeconfig}"]
        cluster.start("replica", "-m", "moorage", *flags, *local)
        for probe in "startupProbe", "livenessProbe", "readinessProbe":
            wait_until(partial(answers, port, container[probe]["httpGet"]["path"]))

    assert wait_until(cluster.placements) == {"pod-000000": "node-00000"}
    assert cluster.get("Lease", "harbour/pilot")["spec"]["holderIdentity"]


def test_only_the_leases_requests_run_at_leader_election(helm, cluster):
    cluster.create(restricted_namespace())
    install(helm, cluster, flowSchema=False)
    account = "/api/v1/namespaces/harbour/serviceaccounts/pilot"
    token = cluster.request("POST", f"{account}/token", {"spec": {}})["status"]["token"]
    tls = ssl.create_default_context(cafile=cluster.plane.folder / "ca.crt")
    levels = cluster.list("PriorityLevelConfiguration")
    names = {each["metadata"]["uid"]: each["metadata"]["name"] for each in levels}

    def level(method, path):
        address = (credentials.LOOPBACK, cluster.plane.port)
        with closing(http.client.HTTPSConnection(*address, context=tls)) as connection:
            connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
            return names[connection.getresponse().headers["X-Kubernetes-PF-PriorityLevel-UID"]]

    leases = "/apis/coordination.k8s.io/v1/namespaces/harbour/leases"
    assert level("PUT", f"{leases}/pilot") == "workload-low"
    install(helm, cluster, flowSchema=True)
    wait_until(lambda: level("PUT", f"{leases}/pilot") == "leader-election")
    assert level("GET", f"{leases}/pilot") == level("POST", leases) == "leader-election"
    assert level("GET", "/api/v1/pods") == "workload-low"
