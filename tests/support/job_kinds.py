"""A job of each built-in kind, of three pods of 1 CPU that are labelled `app: <name>`.

A RayJob has its submitter besides, and a TrainJob needs `runtime(name)`.
"""

_KUBEFLOW = {
    "PyTorchJob": ("pytorchReplicaSpecs", "Master", "pytorch"),
    "TFJob": ("tfReplicaSpecs", "Chief", "tensorflow"),
    "XGBoostJob": ("xgbReplicaSpecs", "Master", "xgboost"),
    "PaddleJob": ("paddleReplicaSpecs", "Master", "paddle"),
    "JAXJob": ("jaxReplicaSpecs", None, "jax"),
    "MPIJob": ("mpiReplicaSpecs", "Launcher", "mpi"),
}
API_VERSIONS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    **dict.fromkeys(_KUBEFLOW, "kubeflow.org/v1"),
    "MPIJob": "kubeflow.org/v2beta1",
    **dict.fromkeys(("RayJob", "RayCluster", "RayService"), "ray.io/v1"),
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "AppWrapper": "workload.codeflare.dev/v1beta2",
    "SparkApplication": "sparkoperator.k8s.io/v1beta2",
    "VolcanoJob": "batch.volcano.sh/v1alpha1",
}


def job(kind, name, *, queue=None, runs_for=None, **spec):
    labels = {"labels": {"kueue.x-k8s.io/queue-name": queue}} if queue else {}
    return {
        "apiVersion": API_VERSIONS[kind],
        "kind": kind.removeprefix("Volcano"),
        "metadata": {"name": name, **labels},
        "spec": _spec(kind, name, runs_for) | spec,
    }


def runtime(name, *, runs_for=None, **spec):
    marked = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    pods = {"template": template(name, runs_for, "node")}
    step = {"name": "node", "template": {"metadata": marked, "spec": pods}}
    return {
        "apiVersion": API_VERSIONS["TrainJob"],
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": name},
        "spec": {"template": {"spec": {"replicatedJobs": [step]}}, **spec},
    }


def template(app, runs_for=None, container="main"):
    metadata = {"labels": {"app": app}}
    if runs_for:
        metadata["annotations"] = {"moorage.dev/runs-for": runs_for}
    only = {"name": container, "image": "x", "resources": {"requests": {"cpu": "1"}}}
    return {"metadata": metadata, "spec": {"containers": [only]}}


def _spec(kind, name, runs_for):
    if kind in _KUBEFLOW:
        field, lead, container = _KUBEFLOW[kind]
        roles = {lead: 1, "Worker": 2} if lead else {"Worker": 3}
        pods = {role: template(name, runs_for, container) for role in roles}
        return {field: {role: {"replicas": roles[role], "template": pods[role]} for role in roles}}

    def pod():
        return template(name, runs_for)

    workers = {"groupName": "work", "replicas": 2, "rayStartParams": {}, "template": pod()}
    head = {"rayStartParams": {}, "template": pod()}
    ray = {"headGroupSpec": head, "workerGroupSpecs": [workers]}
    batch = {"parallelism": 3, "completions": 3, "template": pod()}
    batch["template"]["spec"]["restartPolicy"] = "Never"
    wrapped = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": batch}
    return {
        "JobSet": {"replicatedJobs": [{"name": "work", "template": {"spec": batch}}]},
        "TrainJob": {"runtimeRef": {"name": name}, "trainer": {"numNodes": 3}},
        "RayCluster": ray,
        "RayJob": {"entrypoint": "x", "shutdownAfterJobFinishes": True, "rayClusterSpec": ray},
        "RayService": {"rayClusterConfig": ray},
        "LeaderWorkerSet": {"leaderWorkerTemplate": {"size": 3, "workerTemplate": pod()}},
        "AppWrapper": {"components": [{"template": wrapped}]},
        "SparkApplication": {
            "driver": {"memory": "512m", **pod()["metadata"]},
            "executor": {"instances": 2, "memory": "512m", **pod()["metadata"]},
        },
        "VolcanoJob": {"tasks": [{"name": "work", "replicas": 3, "template": pod()}]},
    }[kind]
