import asyncio
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from moorage.live.client import Client
from moorage.live.kubeconfig import find_access
from tests.support import builders as b
from tests.support import devices as d
from tests.support import job_kinds as jobs
from tests.support.cluster import is_alive, wait_until

pytestmark = pytest.mark.live


@contextmanager
def sandbox(*flags, stderr=None):
    command = [sys.executable, "-m", "moorage", "sandbox", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def kubeconfig_of(process):
    line = process.stdout.readline()
    assert line.startswith("export KUBECONFIG=")
    return Path(line.strip().partition("=")[2])


def request(kubeconfig, method, path, body=None):
    async def once():
        async with Client(find_access(kubeconfig)) as client:
            code, answer = await client.request(method, path, body)
        assert code < 300, answer
        return answer

    return asyncio.run(once())


def test_a_plain_deployment_becomes_ready_and_ctrl_c_leaves_nothing():
    labels = {"app": "web"}
    container = {"name": "web", "image": "web", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": template}
    path = "/apis/apps/v1/namespaces/default/deployments"
    with sandbox("--nodes", "3", "--gpus", "1", stderr=subprocess.PIPE) as process:
        kubeconfig = kubeconfig_of(process)

        request(kubeconfig, "POST", path, {"metadata": {"name": "web"}, "spec": spec})

        wait_until(
            lambda: request(kubeconfig, "GET", f"{path}/web")["status"]["readyReplicas"] == 3
        )
        pods = request(kubeconfig, "GET", "/api/v1/pods")["items"]
        assert sorted(each["spec"]["nodeName"] for each in pods) == ["node-0", "node-1", "node-2"]
        offer = next(line for line in process.stderr if "live at http://127.0.0.1:" in line)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{offer.split()[-1]}changes", timeout=60) as stream:
            assert b'"Deployment default/web",1,' in next(it for it in stream if b"data:" in it)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0

    assert len(children) == 5
    assert not any(map(is_alive, children))
    assert not kubeconfig.parent.exists()


def test_mig_devices_and_plain_gpus_are_served_from_one_pool_of_slices():
    claims, pods = f"/apis/{d.API}/namespaces/default/resource", "/api/v1/namespaces/default/pods"
    half = d.request(
        of="mig.nvidia.com", where="device.attributes[device.driver].profile == '3g.20gb'"
    )
    with sandbox("--nodes", "1", "--gpus", "2", "--mig") as process:
        kubeconfig = kubeconfig_of(process)

        request(kubeconfig, "POST", f"{claims}claimtemplates", d.claim_template("half", half))
        request(kubeconfig, "POST", pods, b.pod("whole", gpus=1))
        wait_until(lambda: request(kubeconfig, "GET", f"{pods}/whole")["spec"]["nodeName"])
        for name in "abc":
            request(kubeconfig, "POST", pods, b.pod(name, **d.from_template("half")))

        def states():
            found = request(kubeconfig, "GET", pods)["items"]
            return sorted(each["status"]["conditions"][0]["status"] for each in found)

        wait_until(lambda: states() == ["False", "True", "True", "True"])
        used = [
            name for _, name in d.in_use(request(kubeconfig, "GET", f"{claims}claims")["items"])
        ]
        whole = min(used, key=len)
        assert len(used) == 3 and [each for each in used if each.startswith(whole)] == [whole]


def test_sigterm_during_the_start_leaves_nothing():
    with sandbox("--no-scheduler") as process:
        parent = psutil.Process(process.pid)
        wait_until(lambda: "kube-apiserver" in [each.name() for each in parent.children()])
        children = parent.children()

        process.terminate()

        assert process.wait() == 0
    assert not any(map(is_alive, children))


def test_a_ray_job_and_a_users_kind_run_in_the_sandbox(tmp_path):
    config = tmp_path / "sweep.yaml"
    config.write_text(
        "kind: JobKind\nfor: {group: example.com, kind: Sweep}\n"
        "podSets: [{template: spec.pod, count: spec.trials}]\n"
    )
    sweep = {"apiVersion": "example.com/v1", "kind": "Sweep", "metadata": {"name": "s"}}
    sweep["spec"] = {"trials": 2, "pod": jobs.template("s")}
    ray_jobs = "/apis/ray.io/v1/namespaces/default/rayjobs"
    running = "/api/v1/pods?labelSelector=app%3Ds&fieldSelector=status.phase%3DRunning"
    with sandbox("--nodes", "1", "--config", config) as process:
        kubeconfig = kubeconfig_of(process)

        request(kubeconfig, "POST", ray_jobs, jobs.job("RayJob", "a", runs_for="1s"))
        request(kubeconfig, "POST", "/apis/example.com/v1/namespaces/default/sweeps", sweep)

        wait_until(lambda: len(request(kubeconfig, "GET", running)["items"]) == 2)
        wait_until(
            lambda: (
                request(kubeconfig, "GET", f"{ray_jobs}/a")["status"]["jobStatus"] == "SUCCEEDED"
            )
        )
