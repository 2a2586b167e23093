"""What `explain` is asked about, and the pods and Workload that belong to it."""

from collections.abc import Iterator
from typing import Any

from moorage.job_kinds import JobKind, JobKinds
from moorage.kube import kueue
from moorage.kube.controllers import DaemonSet, Deployment, ReplicaSet, StatefulSet
from moorage.kube.job import Job, parse_template
from moorage.kube.job_objects import VolcanoJob
from moorage.kube.meta import ApiObject, ObjectName
from moorage.kube.pod import Pod
from moorage.kube.pod_group import GROUP_TYPES, gang_key
from moorage.kube.provisioning import ProvisioningRequest
from moorage.kube.reservation import Reservation
from moorage.kube.workload import Workload
from moorage.simulation.kinds import kind_of
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

POD_GROUP = "PodGroup"
VOLCANO_JOB = VolcanoJob.KIND.title

TYPES: dict[str, tuple[type[ApiObject], ...]] = {
    "Pod": (Pod,),
    "Job": (Job,),
    "Deployment": (Deployment,),
    "StatefulSet": (StatefulSet,),
    "DaemonSet": (DaemonSet,),
    POD_GROUP: tuple(GROUP_TYPES.values()),
    "Workload": (Workload,),
    "Reservation": (Reservation,),
    "ProvisioningRequest": (ProvisioningRequest,),
    "ReplicaSet": (ReplicaSet,),
}
"""In the order in which a name with no kind is looked for."""

_DIRECT_OWNERS = ("Job", "ReplicaSet", "StatefulSet", "DaemonSet")
_DEEPEST = 12


class Subject(ObjectName):
    """What `explain` is asked about, such as a pod, a Job or a gang.

    A subject is known by name, so that it outlasts being submitted again. Only its pods need be in
    the input.
    """

    __slots__ = ()

    @classmethod
    def of(cls, view: ApiObject) -> "Subject":
        return cls(view.KIND.title, view.metadata.namespace, view.metadata.name)

    def stored(self, server: ApiServer) -> Stored[Any] | None:
        types = TYPES.get(self.kind) or types_of(server.job_kinds).get(self.kind, ())
        found = (server[each].get(self.name, self.namespace) for each in types)
        return next(filter(None, found), None)

    def has(self, pod: Pod, server: ApiServer) -> bool:
        if pod.metadata.namespace != self.namespace:
            return False
        if self.kind == POD_GROUP:
            return (gang := gang_key(pod)) is not None and gang.name == self.name
        if self.kind in _DIRECT_OWNERS:
            owner = pod.metadata.controller
            return owner is not None and owner.name == self.name and owner.kind == self.kind
        if self.kind not in TYPES and self in map(Subject.of, owners_above(pod, server)):
            return True
        return self in homes_of(pod)

    def pods(self, server: ApiServer) -> list[Pod]:
        if self.kind in (Reservation.KIND.name, ProvisioningRequest.KIND.name):
            return []
        if self.kind == Pod.KIND.name:
            return [found.view] if (found := self.stored(server)) else []
        return [each.view for each in server[Pod] if self.has(each.view, server)]


def types_of(job_kinds: JobKinds) -> dict[str, tuple[type[ApiObject], ...]]:
    """Return every kind of subject, other operators' jobs last."""
    return TYPES | {
        each.title: (each.object_type,) for each in job_kinds if each.title not in TYPES
    }


def owners_above(of: ApiObject, server: ApiServer) -> Iterator[ApiObject]:
    """Yield an object's controller, that one's, and so on, as far as they are there."""
    for _ in range(_DEEPEST):
        if (owner := of.metadata.controller) is None or not (owner.api_version and owner.kind):
            return
        kind = kind_of({"apiVersion": owner.api_version, "kind": owner.kind}, server.job_kinds)
        found = server.shelf(kind).get(owner.name, of.metadata.namespace) if kind.plural else None
        if found is None or owner.uid not in ("", found.view.metadata.uid):
            return
        yield (of := found.view)


def job_kind_of(view: ApiObject | None, server: ApiServer) -> JobKind | None:
    """Return the object's kind, if that is another operator's job or a StatefulSet."""
    kind = None if view is None else server.job_kinds.of(view.KIND)
    return None if kind is None or kind.queues_pods_singly else kind


def homes_of(pod: Pod) -> Iterator[Subject]:
    """The pod itself, and all that it is a member of."""
    meta = pod.metadata
    yield Subject(Pod.KIND.name, meta.namespace, meta.name)
    if owner := meta.controller:
        is_volcanos = owner.api_version and owner.is_of(VolcanoJob.KIND)
        yield Subject(VOLCANO_JOB if is_volcanos else owner.kind, meta.namespace, owner.name)
        if owner.kind == ReplicaSet.KIND.name and "pod-template-hash" in meta.labels:
            yield Subject(Deployment.KIND.name, meta.namespace, owner.name.rpartition("-")[0])
    if gang := gang_key(pod):
        yield Subject(POD_GROUP, meta.namespace, gang.name)
    if group := kueue.named_by(pod, kueue.POD_GROUP_NAME):
        yield Subject(Workload.KIND.name, meta.namespace, group)


def workload_of(of: ApiObject, server: ApiServer) -> Workload | None:
    """Find the Workload of a job or pod, or of the job above. Of several, one that waits."""
    meta, workloads = of.metadata, server[Workload]
    for key in (kueue.PREBUILT_WORKLOAD, kueue.POD_GROUP_NAME):
        if found := workloads.get(kueue.named_by(of, key), meta.namespace):
            return found.view
    uids = {meta.uid, meta.controller.uid} if meta.controller else {meta.uid}
    above = list(owners_above(of, server))
    uids.update(each.metadata.uid for each in above)
    views = (each.view for each in workloads)
    own = [one for one in views if any(each.uid in uids for each in one.metadata.owner_references)]
    for kind in filter(None, (job_kind_of(each, server) for each in above)):
        if group := meta.labels.get(kind.group_label):
            own = [each for each in own if each.metadata.name.split("-")[-2:-1] == [group]]
    return min(own, key=lambda each: (each.has("Finished"), each.has("Admitted")), default=None)


def jobs_without_workloads(server: ApiServer) -> list[Subject]:
    """Queued Jobs that no scheduler has seen yet."""
    owners = {
        owner.uid for each in server[Workload] for owner in each.view.metadata.owner_references
    }
    jobs = (each.view for each in server[Job] if kueue.QUEUE_NAME in each.view.metadata.labels)
    return [Subject.of(job) for job in jobs if not job.ending and job.metadata.uid not in owners]


def behind(subject: Subject, server: ApiServer) -> Subject:
    """Return what a subject really stands for.

    A Workload stands for its job or its one pod, and a gang for a Job that has yet to make its
    pods. Anything else stands for itself.
    """
    for job in (each.view for each in server[Job]) if subject.kind == POD_GROUP else ():
        if job.spec.suspend and not job.ending and job.metadata.namespace == subject.namespace:
            member = parse_template(job.spec.template).stand_in(subject.namespace, "", "")
            if subject.has(member, server):
                return Subject.of(job)
    if subject.kind == Workload.KIND.name and (stored := subject.stored(server)):
        owners = stored.view.metadata.owner_references
        if job_kind_of(job_above := next(owners_above(stored.view, server), None), server):
            assert job_above is not None
            return Subject.of(job_above)
        if len(owners) == 1 and owners[0].kind in (Job.KIND.name, Pod.KIND.name):
            owner = Subject(owners[0].kind, subject.namespace, owners[0].name)
            return owner if owner.stored(server) else subject
    return subject
