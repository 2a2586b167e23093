"""The running totals of what moorage would have done better."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from prometheus_client.core import Metric

from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.kube.pod_group import gang_key
from moorage.kube.workload import Workload
from moorage.live.monitoring import counter
from moorage.status.naming import maker_of, parentage_of

_HOUR = 3600
_MOST_REMEMBERED = 100_000
"""Jobs. One that waits again after so many others counts a second time."""


class Benefit:
    """Gangs split, the GPU time that they stranded, and the jobs that would have started sooner."""

    def __init__(self) -> None:
        self.gangs_split = 0
        self.stranded_gpu_seconds = 0.0
        self.jobs_sooner = 0
        self.seconds_sooner = 0.0
        """Summed over those jobs, while each waited though moorage would have started it."""
        self._kept_waiting: dict[str, Hashable] = {}
        """The job of each pod or Workload that waits in vain, by UID."""
        self._counted: OrderedDict[Hashable, None] = OrderedDict()

    def could_start(self, core: Core, waiting: Pod | Workload) -> None:
        """Hear that a pod or Workload waits, which moorage would have started."""
        job: Hashable = parentage_of(core, waiting, maker_of(waiting)).uids[-1]
        if isinstance(waiting, Pod) and not waiting.metadata.controller:
            job = gang_key(waiting) or job
        self._kept_waiting[waiting.metadata.uid] = job
        self.jobs_sooner += job not in self._counted
        self._counted[job] = None
        self._counted.move_to_end(job)
        if len(self._counted) > _MOST_REMEMBERED:
            self._counted.popitem(last=False)

    def waits_rightly(self, uid: str) -> None:
        """Hear that a pod or Workload has started, has gone, or would wait under moorage too."""
        self._kept_waiting.pop(uid, None)

    def add_time(self, seconds: float, stranded_gpus: float) -> None:
        self.stranded_gpu_seconds += seconds * stranded_gpus
        self.seconds_sooner += seconds * len(set(self._kept_waiting.values()))

    def __str__(self) -> str:
        return (
            f"gangs split: {self.gangs_split:,}; "
            f"GPU-hours that they stranded: {self.stranded_gpu_seconds / _HOUR:,.2f}; "
            f"jobs that would have started sooner: {self.jobs_sooner:,}, "
            f"by {self.seconds_sooner / _HOUR:,.2f} hours in all"
        )

    def metrics(self) -> Iterable[Metric]:
        totals = (
            ("gangs_split", "Gangs left bound below their minimum.", self.gangs_split),
            ("stranded_gpu_seconds", "GPU time taken by split gangs.", self.stranded_gpu_seconds),
            ("jobs_sooner", "Jobs that moorage would have started sooner.", self.jobs_sooner),
            ("sooner_seconds", "How much sooner, in sum.", self.seconds_sooner),
        )
        return [counter(f"shadow_{name}", meaning, (), {(): n}) for name, meaning, n in totals]
