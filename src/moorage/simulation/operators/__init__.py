"""Plays the operators of JobSet, Kubeflow, Ray and the rest.

A player looks at one job and its children in a `Scene`, and notes there what to write. The
simulator and the sandbox each carry that out on their own API server.
"""

from collections.abc import Callable

from moorage.job_kinds import JobKinds
from moorage.kube import job_objects as types
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Kind
from moorage.simulation.operators import (
    described,
    jobset,
    kubeflow,
    leader_worker_set,
    ray,
    spark,
    volcano,
)
from moorage.simulation.operators.app_wrapper import play_app_wrapper
from moorage.simulation.operators.scene import Scene
from moorage.simulation.operators.unplayed import other_manager, unplayed_fields

_PLAYERS: dict[Kind, Callable[[Scene], None]] = {
    types.JobSet.KIND: jobset.play_job_set,
    types.TrainJob.KIND: jobset.play_train_job,
    types.PyTorchJob.KIND: kubeflow.play_training_job,
    types.TFJob.KIND: kubeflow.play_training_job,
    types.XGBoostJob.KIND: kubeflow.play_training_job,
    types.PaddleJob.KIND: kubeflow.play_training_job,
    types.JAXJob.KIND: kubeflow.play_training_job,
    types.MPIJob.KIND: kubeflow.play_mpi_job,
    types.RayCluster.KIND: ray.play_cluster,
    types.RayJob.KIND: ray.play_job,
    types.RayService.KIND: ray.play_service,
    types.LeaderWorkerSet.KIND: leader_worker_set.play_leader_worker_set,
    types.SparkApplication.KIND: spark.play_spark_application,
    types.VolcanoJob.KIND: volcano.play_volcano_job,
    types.AppWrapper.KIND: play_app_wrapper,
}


def played_types(job_kinds: JobKinds) -> list[type[ApiObject]]:
    return [each.object_type for each in job_kinds if each.object_type.KIND.is_operated]


def play(scene: Scene) -> None:
    """Do what the job's operator would do now. If it can do nothing, `scene.obstacle` says why."""
    if scene.job.metadata.deletion_timestamp is not None:
        return
    if cause := scene.layout.rejected:
        scene.give_up(f"its operator would reject it: {cause}")
    elif cause := scene.layout.missing or other_manager(scene.spec):
        scene.give_up(cause)
    else:
        scene.notes += unplayed_fields(scene.kind, scene.stored.body)
        try:
            _PLAYERS.get(scene.job.KIND, described.play_described)(scene)
        except BadValue as fault:
            scene.give_up(f"its operator would reject it: {fault}")
