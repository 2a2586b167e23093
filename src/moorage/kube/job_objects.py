"""The custom kinds that operators turn into pods. `job_kinds` says what their fields mean."""

from functools import cache

from moorage.kube.meta import ApiObject, Crd, Json, Kind


class JobObject(ApiObject, frozen=True):
    """An operator's object, with its spec and status whole, because paths lead into them."""

    spec: Json = {}
    status: Json = {}


@cache
def job_type(group: str, name: str, plural: str, versions: tuple[str, ...]) -> type[JobObject]:
    """Return the one type for a kind that a user describes."""

    class Described(JobObject, frozen=True):
        KIND = _kind(group, name, *versions, plural=plural)

    return Described


def _kind(
    group: str, name: str, *versions: str, plural: str = "", short: str = "", scoped: bool = True
) -> Kind:
    crd = Crd(short_names=(short,) if short else (), is_foreign=True)
    plural = plural or f"{name.lower()}s"
    return Kind(group, name, plural, versions, scoped, custom=True, crd=crd, is_operated=True)


class JobSet(JobObject, frozen=True):
    """Jobs that run together."""

    KIND = _kind("jobset.x-k8s.io", "JobSet", "v1alpha2")


class TrainJob(JobObject, frozen=True):
    """Kubeflow Trainer's job, which builds on a runtime."""

    KIND = _kind("trainer.kubeflow.org", "TrainJob", "v1alpha1")


class TrainingRuntime(JobObject, frozen=True):
    """The JobSet from which one namespace's TrainJobs start."""

    KIND = _kind("trainer.kubeflow.org", "TrainingRuntime", "v1alpha1")


class ClusterTrainingRuntime(JobObject, frozen=True):
    """The JobSet from which any TrainJob may start."""

    KIND = _kind("trainer.kubeflow.org", "ClusterTrainingRuntime", "v1alpha1", scoped=False)


class PyTorchJob(JobObject, frozen=True):
    """The Training Operator's job for PyTorch."""

    KIND = _kind("kubeflow.org", "PyTorchJob", "v1")


class TFJob(JobObject, frozen=True):
    """The Training Operator's job for TensorFlow."""

    KIND = _kind("kubeflow.org", "TFJob", "v1")


class XGBoostJob(JobObject, frozen=True):
    """The Training Operator's job for XGBoost."""

    KIND = _kind("kubeflow.org", "XGBoostJob", "v1")


class PaddleJob(JobObject, frozen=True):
    """The Training Operator's job for PaddlePaddle."""

    KIND = _kind("kubeflow.org", "PaddleJob", "v1")


class JAXJob(JobObject, frozen=True):
    """The Training Operator's job for JAX."""

    KIND = _kind("kubeflow.org", "JAXJob", "v1")


class MPIJob(JobObject, frozen=True):
    """An MPI launcher and its workers."""

    KIND = _kind("kubeflow.org", "MPIJob", "v2beta1", "v1")


class RayCluster(JobObject, frozen=True):
    """A Ray head and its groups of workers."""

    KIND = _kind("ray.io", "RayCluster", "v1", "v1alpha1")


class RayJob(JobObject, frozen=True):
    """A program with a RayCluster to run on."""

    KIND = _kind("ray.io", "RayJob", "v1", "v1alpha1")


class RayService(JobObject, frozen=True):
    """A RayCluster that serves."""

    KIND = _kind("ray.io", "RayService", "v1", "v1alpha1")


class LeaderWorkerSet(JobObject, frozen=True):
    """Replicas, each of which is a leader and its workers."""

    KIND = _kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "v1", short="lws")


class AppWrapper(JobObject, frozen=True):
    """Any objects, which are queued as one job."""

    KIND = _kind("workload.codeflare.dev", "AppWrapper", "v1beta2")


class SparkApplication(JobObject, frozen=True):
    """A Spark driver and its executors."""

    KIND = _kind("sparkoperator.k8s.io", "SparkApplication", "v1beta2")


class VolcanoJob(JobObject, frozen=True):
    """Volcano's Job, which shares only its kind's name with Kubernetes' own."""

    KIND = _kind("batch.volcano.sh", "Job", "v1alpha1", short="vcjob")


TYPES: tuple[type[JobObject], ...] = (
    TrainingRuntime,
    ClusterTrainingRuntime,
    JobSet,
    TrainJob,
    PyTorchJob,
    TFJob,
    XGBoostJob,
    PaddleJob,
    JAXJob,
    MPIJob,
    RayCluster,
    RayJob,
    RayService,
    LeaderWorkerSet,
    AppWrapper,
    SparkApplication,
    VolcanoJob,
)
