"""Every kind of object that the engine reads."""

from moorage.kube import (
    cluster_api,
    controllers,
    device_claims,
    device_slices,
    gpu,
    job,
    job_objects,
    kueue,
    migration,
    node,
    pod,
    pod_defaults,
    pod_group,
    policy,
    provisioning,
    reservation,
    storage,
    topology,
    usage,
    volcano,
    workload,
)
from moorage.kube.meta import ApiObject

TYPES: tuple[type[ApiObject], ...] = (
    node.Namespace,
    node.Node,
    gpu.Device,
    policy.PriorityClass,
    policy.PodDisruptionBudget,
    storage.StorageClass,
    storage.CsiNode,
    storage.CsiDriver,
    storage.CsiStorageCapacity,
    storage.PersistentVolume,
    storage.PersistentVolumeClaim,
    storage.VolumeAttachment,
    device_slices.DeviceClass,
    device_slices.ResourceSlice,
    device_slices.DeviceTaintRule,
    device_claims.ResourceClaimTemplate,
    device_claims.ResourceClaim,
    controllers.Service,
    controllers.ReplicationController,
    controllers.ReplicaSet,
    controllers.Deployment,
    controllers.StatefulSet,
    controllers.DaemonSet,
    *topology.TYPES,
    *pod_group.GROUP_TYPES.values(),
    pod_group.KubernetesWorkload,
    pod.Pod,
    reservation.Reservation,
    cluster_api.MachineDeployment,
    cluster_api.MachinePool,
    cluster_api.MachineSet,
    cluster_api.Machine,
    cluster_api.WorkloadCluster,
    provisioning.ExpanderPriorities,
    provisioning.PodTemplate,
    provisioning.ProvisioningRequest,
    pod_defaults.LimitRange,
    pod_defaults.RuntimeClass,
    kueue.ResourceFlavor,
    kueue.WorkloadPriorityClass,
    kueue.ProvisioningRequestConfig,
    kueue.AdmissionCheck,
    kueue.Cohort,
    kueue.ClusterQueue,
    kueue.LocalQueue,
    volcano.VolcanoQueue,
    *job_objects.TYPES,
    job.Job,
    workload.Workload,
    migration.PodMigrationJob,
    usage.NodeMetric,
    usage.NodeMetrics,
    usage.PodMetrics,
)

_BY_NAME = {(each.KIND.group, each.KIND.name): each for each in TYPES}


def type_named(api_version: str, kind: str) -> type[ApiObject] | None:
    """The type for a manifest's `apiVersion` and `kind`. Several groups share kind names."""
    group = api_version.rpartition("/")[0]
    if group == cluster_api.INFRASTRUCTURE_GROUP:
        return cluster_api.infrastructure_type(kind)
    return _BY_NAME.get((group, kind))
