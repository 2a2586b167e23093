"""How many GPUs and CPUs a pod counts as, in every total of use."""

from typing import NamedTuple

from moorage.feature import Core
from moorage.kube.device_slices import DeviceClass
from moorage.kube.gpu import gpu_percent
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU
from moorage.kube.requests import pod_requests
from moorage.status.claimed_gpus import claimed_percent


class ComputeSize(NamedTuple):
    """An amount of GPUs and CPUs, in whole numbers so that sums do not drift."""

    gpu_percent: int = 0
    cpu_milli: int = 0


NO_SIZE = ComputeSize()


def size_of(core: Core, pod: Pod) -> ComputeSize:
    """Return what a pod or stand-in counts as. Every GPU-hour is counted through here."""
    requests = pod_requests(pod.spec)
    percent = gpu_percent(requests)
    if pod.spec.resource_claims or core.cluster.store[DeviceClass]:
        percent += claimed_percent(core, pod)
    return ComputeSize(percent, requests.get(CPU, 0))
