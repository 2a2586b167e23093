"""What the one reconciler of jobs asks of a kind of job."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, TypeVar

from moorage.job_kinds import JobLayout, JobPodSet
from moorage.job_kinds.paths import Path, at, overlaid
from moorage.kube.conditions import Condition
from moorage.kube.meta import ApiObject, Json
from moorage.kube.topology import ASKING
from moorage.kube.workload import MOST_POD_SETS, Workload
from moorage.queueing.workloads.manifests import without_repeats
from moorage.queueing.workloads.state import WorkloadState

J = TypeVar("J", bound=ApiObject)


class JobAdapter(ABC, Generic[J]):
    """Reads one job for its `JobOwner`, and says how that job is suspended and resumed."""

    suspend: Path
    """Where the suspend field is. Without one, pods are held and deleted instead."""
    waits_for_pending_pods = False
    """Whether the job is at rest only when its pending pods are gone too."""

    @abstractmethod
    def layout(self, job: J) -> JobLayout:
        """Return the pods that the job asks for: the same object for as long as they are."""

    @abstractmethod
    def is_suspended(self, job: J) -> bool: ...

    @abstractmethod
    def ending(self, job: J) -> Condition | None:
        """Return the Workload's condition `Finished`, once the job has ended."""

    @abstractmethod
    def reclaimable(self, job: J, workload: Workload) -> Mapping[str, int]:
        """Count, by pod set, the pods whose quota the job needs no more."""

    @abstractmethod
    def takes_flavors(self, pod_set: JobPodSet) -> bool:
        """Tell whether admission writes into the set's template, and not only into its pods."""

    def pod_sets(self, job: J) -> list[Json]:
        """Return the Workload's `podSets`. Raises `BadValue`."""
        # An unsupported job gets a Workload too, which says why it waits.
        by_name = {each.name: each for each in self.layout(job).pod_sets}
        return [
            {"name": each.name, "count": each.count, "template": _template_of(each)}
            | _numbering(job, each)
            for each in list(by_name.values())[:MOST_POD_SETS]
        ]

    def is_active(self, job: J) -> bool:
        """Tell whether the job's status speaks of pods that the watch may have yet to bring."""
        return False

    def completed(self, job: J) -> int | None:
        """Count the pods that have succeeded, if the job's status knows better than its pods."""
        return None

    def has_restarted(self, job: J, workload: Workload) -> bool:
        """Tell whether the job needs pods again whose quota its Workload has given back."""
        return False

    def status_reset(self, job: J) -> Json | None:
        """Return the status patch without which a suspended job's templates cannot change."""
        return None

    def resizing(self, job: J, state: WorkloadState) -> Mapping[Path, object]:
        """Return the changes that make the job as wide as partial admission lets it be."""
        return {}


def _template_of(pod_set: JobPodSet) -> Json:
    template = without_repeats(pod_set.template)
    added = {"metadata": {"annotations": dict(pod_set.annotations)}}
    return overlaid(template, added) if pod_set.annotations else template


def _numbering(job: ApiObject, pod_set: JobPodSet) -> Json:
    """Return the fields that say how a set's pods are numbered, if it asks for any topology."""
    asked = (*job.metadata.annotations, *(at(pod_set.template, "metadata", "annotations") or ()))
    if not pod_set.rank or (ASKING.isdisjoint(asked) and not pod_set.annotations):
        return {}
    (outer, stride), (inner, _) = pod_set.rank[0], pod_set.rank[-1]
    request: Json = {"podIndexLabel": inner}
    if outer != inner and stride:
        request |= {"subGroupIndexLabel": outer, "subGroupCount": pod_set.count // stride}
    return {"topologyRequest": request}
