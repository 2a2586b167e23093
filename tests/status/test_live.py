"""Waits and GPU-hours of a live cluster: `jobs`, `usage`, the metrics and a replay."""

import json
import subprocess
import sys
import time

import pytest

from tests.live.helpers import ALONE, endpoint
from tests.status.recount import Recount, seconds
from tests.status.scenes import AT_ONCE, job
from tests.status.scenes import cluster as small_cluster
from tests.support import builders as b
from tests.support.cluster import wait_until

AS_PLUGIN = ("-c", "from moorage.cli.kubectl import main; main()")
# A pod is bound a moment after its admission, once the Job controller has made it.
SLACK_SECONDS = 10


def ask(cluster, *arguments):
    flags = ("--kubeconfig", cluster.shadow_kubeconfig, *arguments, "-o", "json")
    return json.loads(subprocess.check_output([sys.executable, *AS_PLUGIN, *flags]))


def scraped(moorage, name):
    lines = endpoint(moorage, "/metrics").splitlines()
    return sum(float(it.split()[-1]) for it in lines if it.startswith(f"{name}{{"))


def end_pod_of(cluster, name):
    [pod] = wait_until(lambda: cluster.list("Pod", labelSelector=f"app={name}"))
    ending = {"metadata": {"annotations": {"moorage.dev/runs-for": "0s"}}}
    cluster.patch("Pod", pod["metadata"]["name"], ending)


def stamp(body, type_):
    [found] = (each for each in body["status"]["conditions"] if each["type"] == type_)
    return seconds(found["lastTransitionTime"])


def test_waits_and_gpu_hours_equal_a_recount(cluster):
    cluster.create(*small_cluster())
    moorage = cluster.run_moorage(*ALONE, "--scheduler-name=default-scheduler", "--enable=queueing")
    cluster.start_controllers()
    cluster.start_kubelets()
    # Once this has run, every process is up, and the times that follow are not theirs.
    cluster.create(b.job("warm", **AT_ONCE))
    wait_until(lambda: cluster.list("Pod", fieldSelector="status.phase=Running"))
    cluster.delete("Job", "warm")
    wait_until(lambda: not cluster.list("Pod"))
    cluster.create(job("first", 8, None))
    wait_until(cluster.placements)
    cluster.create(job("second", 2, None))
    flags = ("--watch", "-o", "json", "--kubeconfig", cluster.shadow_kubeconfig)
    watch = cluster.start("watch", "-m", "moorage", "jobs", *flags)

    def watched():
        lines = (json.loads(it) for it in watch.log.splitlines(keepends=True) if it[-2:] == "}\n")
        return [(each["name"], each["state"]) for each in lines]

    wait_until(lambda: ("second", "Waiting") in watched())
    second, first = ask(cluster, "jobs")["jobs"]
    assert (first["name"], first["state"], first["gpus"]) == ("first", "Running", 8)
    assert (second["queue"], second["state"]) == ("team", "Waiting")
    assert "insufficient unused quota" in second["reason"]
    assert scraped(moorage, "kueue_pending_workloads") == 1
    end_pod_of(cluster, "first")
    wait_until(lambda: ("second", "Running") in watched())
    end_pod_of(cluster, "second")
    wait_until(lambda: {("first", "Ended"), ("second", "Ended")} <= set(watched()))
    wait_until(lambda: scraped(moorage, "kueue_finished_workloads_total") == 2)

    used, waits, ends = 0, [], {}
    for each in cluster.list("Workload"):
        [assigned] = each["status"]["admission"]["podSetAssignments"]
        gpus = int(assigned["resourceUsage"]["nvidia.com/gpu"])
        used += gpus * (stamp(each, "Finished") - stamp(each, "Admitted"))
        ends[each["metadata"]["ownerReferences"][0]["name"]] = gpus, stamp(each, "Finished")
        waits.append(stamp(each, "Admitted") - seconds(each["metadata"]["creationTimestamp"]))
    assert scraped(moorage, "kueue_admission_wait_time_seconds_sum") == sum(waits) > 0
    assert scraped(moorage, "moorage_gpu_seconds_total") == used > 0

    recount = Recount()
    for each in cluster.list("Job"):
        recount.see(each | {"kind": "Job"}, 0)
    for each in cluster.list("Pod"):
        running = each | {"kind": "Pod", "status": {"phase": "Running"}}
        recount.see(running, stamp(each, "PodScheduled"))
        recount.see(each | {"kind": "Pod"}, stamp(each, "Ready"))
    by_pods = recount.queues(time.time())["team"]
    [charged] = ask(cluster, "usage")["usage"]
    assert (charged["name"], charged["jobs"]) == ("team", 2)
    # The finished pods tell when the GPUs were let go, which may be before their Workloads do.
    until_pods_ended = used - sum(
        gpus * (finished - next(it["to"] for it in recount.pods.values() if it["job"] == name))
        for name, (gpus, finished) in ends.items()
    )
    assert round(charged["gpuHours"] * 3600) == until_pods_ended
    assert until_pods_ended == pytest.approx(by_pods["used"], abs=10 * SLACK_SECONDS)
    [run] = ask(cluster, "compare", "--from-cluster", "--replay")["runs"]
    [replayed] = run["queues"]
    assert replayed["gpuHours"] * 3600 == pytest.approx(used)
    assert replayed["waitSeconds"]["max"] == pytest.approx(by_pods["waits"][-1], abs=SLACK_SECONDS)
    assert "WARNING" not in moorage.log and "ERROR" not in moorage.log
