"""A batch log as queued Jobs, with the queues and Nodes that stand in for any not given."""

from collections import Counter
from collections.abc import Iterator

from moorage.kube import kueue
from moorage.kube.gpu import WHOLE_GPU
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME
from moorage.reading.batch_logs.log import BatchLog, LoggedJob, Size, object_name
from moorage.reading.faults import BadText
from moorage.reading.limits import MOST_LOGGED_SECONDS
from moorage.reading.traces import PODS_PER_NODE, timing

IMPLIED = "moorage.dev/implied"
"""Marks an object that the rest of the input may replace. It never reaches the cluster."""
LOGGED_ID = "moorage.dev/logged-id"
QUEUE = "batch-log"

_USER = "moorage.dev/user"
_ACCOUNT = "moorage.dev/account"
_KUEUE = f"{kueue.GROUP}/v1beta2"


def manifests_of(log: BatchLog) -> Iterator[tuple[Json, int]]:
    """Yield each object with its line, which is 0 for one that is implied. Raises `BadText`."""
    for each in implied_objects(log):
        each["metadata"]["annotations"] = {IMPLIED: "true"}
        yield each, 0
    first = min(job.submitted for job in log.jobs)
    uses: Counter[str] = Counter()
    for job in log.jobs:
        if job.submitted - first > MOST_LOGGED_SECONDS:
            raise BadText("the job comes over 68 years after the first; check the times", job.line)
        # A requeued job has a line for each run, and numbers wrap around.
        name = f"job-{object_name(job.id)}"
        uses[name] += 1
        name += f"-run{uses[name]}" if uses[name] > 1 else ""
        yield _job(job, name, job.submitted - first), job.line


def implied_objects(log: BatchLog) -> Iterator[Json]:
    """Yield the Nodes, and queues with quota for all jobs at once, so that only room limits."""
    for name, size in log.machines.items():
        node = _object("v1", "Node", name)
        node["metadata"]["labels"] = {HOSTNAME: name}
        yield node | {"status": {"allocatable": amounts_of(size) | {"pods": PODS_PER_NODE}}}
    asked = ([job.nodes * each for each in job.size] for job in log.jobs)
    quota = amounts_of(Size(*map(sum, zip(*asked, strict=True))))
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
    group = {"coveredResources": list(quota), "flavors": [{"name": QUEUE, "resources": resources}]}
    yield _object(_KUEUE, "ResourceFlavor", QUEUE)
    spec = {"namespaceSelector": {}, "resourceGroups": [group]}
    yield _object(_KUEUE, "ClusterQueue", QUEUE) | {"spec": spec}
    for name in dict.fromkeys(map(queue_of, log.jobs)):
        local = _object(_KUEUE, "LocalQueue", name)
        local["metadata"]["namespace"] = "default"
        yield local | {"spec": {"clusterQueue": QUEUE}}


def queue_of(job: LoggedJob) -> str:
    return object_name(job.account) or object_name(job.user) or QUEUE


def amounts_of(size: Size) -> dict[str, str]:
    amounts = {"cpu": f"{size.cpu_milli}m"}
    if size.memory_mib:
        amounts["memory"] = f"{size.memory_mib}Mi"
    if size.gpus:
        amounts[WHOLE_GPU] = str(size.gpus)
    return amounts


def pod_spec(job: LoggedJob) -> Json:
    resources = {"requests": amounts_of(job.size)}
    if job.size.gpus:
        resources["limits"] = {WHOLE_GPU: str(job.size.gpus)}
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "main", "image": "log", "resources": resources}],
    }


def _job(job: LoggedJob, name: str, arrives_after: float) -> Json:
    labels = {kueue.QUEUE_NAME: queue_of(job)}
    if job.limit_seconds:
        labels[kueue.MAX_EXEC_TIME] = str(job.limit_seconds)
    for key, text in ((_USER, job.user), (_ACCOUNT, job.account)):
        if value := object_name(text):
            labels[key] = value
    annotations = {LOGGED_ID: job.id, **timing(arrives_after=arrives_after)}
    of_pods = {"annotations": timing(runs_for=job.allowed_seconds)}
    made = _object("batch/v1", "Job", name)
    made["metadata"] |= {"namespace": "default", "labels": labels, "annotations": annotations}
    made["spec"] = {
        "suspend": True,
        "parallelism": job.nodes,
        "completions": job.nodes,
        "template": {"metadata": of_pods, "spec": pod_spec(job)},
    }
    return made


def _object(version: str, kind: str, name: str) -> Json:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}}
