"""What a name on the command line stands for, and the pods and Workload that belong to it."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from moorage.job_kinds import JobKind, JobKinds
from moorage.kube import kueue
from moorage.kube.conditions import is_true
from moorage.kube.controllers import DaemonSet, Deployment, ReplicaSet, StatefulSet
from moorage.kube.errors import InputError, shown
from moorage.kube.job import Job, parse_template
from moorage.kube.job_objects import VolcanoJob
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.kube.pod_group import GROUP_TYPES, gang_key
from moorage.kube.provisioning import FAILED, PROVISIONED, ProvisioningRequest
from moorage.kube.reservation import Reservation
from moorage.kube.text import printable
from moorage.kube.workload import Workload
from moorage.simulation.driver import Simulation
from moorage.simulation.kinds import kind_of
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

POD_GROUP = "PodGroup"
_VOLCANO_JOB = VolcanoJob.KIND.title

_TYPES: dict[str, tuple[type[ApiObject], ...]] = {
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

_SHORT_NAMES = {
    "Pod": ("po",),
    "Deployment": ("deploy",),
    "StatefulSet": ("sts",),
    "DaemonSet": ("ds",),
    "ReplicaSet": ("rs",),
    POD_GROUP: ("pg", "gang"),
    "Workload": ("wl", "kwl"),
    "ProvisioningRequest": ("provreq", "provreqs"),
    "LeaderWorkerSet": ("lws",),
    _VOLCANO_JOB: ("vcjob", "vcjobs"),
}
_DIRECT_OWNERS = ("Job", "ReplicaSet", "StatefulSet", "DaemonSet")
_LONGEST_NAME = 253
_MOST_COMPARED = 2000
_DEEPEST = 12


class Subject(NamedTuple):
    """What `explain` is asked about, such as a pod, a Job or a gang.

    A subject is known by name, so that it outlasts being submitted again. Only its pods need be in
    the input.
    """

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @classmethod
    def of(cls, view: ApiObject) -> "Subject":
        return cls(view.KIND.title, view.metadata.namespace, view.metadata.name)

    def stored(self, server: ApiServer) -> Stored[Any] | None:
        types = _TYPES.get(self.kind) or _types(server.job_kinds).get(self.kind, ())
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
        if self.kind not in _TYPES and self in map(Subject.of, _owners_above(pod, server)):
            return True
        return self in homes_of(pod)

    def pods(self, server: ApiServer) -> list[Pod]:
        if self.kind in (Reservation.KIND.name, ProvisioningRequest.KIND.name):
            return []
        if self.kind == Pod.KIND.name:
            return [found.view] if (found := self.stored(server)) else []
        return [each.view for each in server[Pod] if self.has(each.view, server)]


def _types(job_kinds: JobKinds) -> dict[str, tuple[type[ApiObject], ...]]:
    """Return every kind of subject, other operators' jobs last."""
    return _TYPES | {
        each.title: (each.object_type,) for each in job_kinds if each.title not in _TYPES
    }


def _owners_above(of: ApiObject, server: ApiServer) -> Iterator[ApiObject]:
    """Yield an object's controller, that one's, and so on, as far as they are there."""
    for _ in range(_DEEPEST):
        if (owner := of.metadata.controller) is None or not (owner.api_version and owner.kind):
            return
        kind = kind_of({"apiVersion": owner.api_version, "kind": owner.kind}, server.job_kinds)
        found = server.shelf(kind).get(owner.name, of.metadata.namespace) if kind.plural else None
        if found is None or owner.uid not in ("", found.view.metadata.uid):
            return
        yield (of := found.view)


def _job_kind_of(view: ApiObject | None, server: ApiServer) -> JobKind | None:
    """Return the object's kind, if that is another operator's job or a StatefulSet."""
    kind = None if view is None else server.job_kinds.of(view.KIND)
    return None if kind is None or kind.queues_pods_singly else kind


def homes_of(pod: Pod) -> Iterator[Subject]:
    """The pod itself, and all that it is a member of."""
    meta = pod.metadata
    yield Subject(Pod.KIND.name, meta.namespace, meta.name)
    if owner := meta.controller:
        is_volcanos = owner.api_version and owner.is_of(VolcanoJob.KIND)
        yield Subject(_VOLCANO_JOB if is_volcanos else owner.kind, meta.namespace, owner.name)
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
    above = list(_owners_above(of, server))
    uids.update(each.metadata.uid for each in above)
    views = (each.view for each in workloads)
    own = [one for one in views if any(each.uid in uids for each in one.metadata.owner_references)]
    for kind in filter(None, (_job_kind_of(each, server) for each in above)):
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
        if _job_kind_of(job_above := next(_owners_above(stored.view, server), None), server):
            assert job_above is not None
            return Subject.of(job_above)
        if len(owners) == 1 and owners[0].kind in (Job.KIND.name, Pod.KIND.name):
            owner = Subject(owners[0].kind, subject.namespace, owners[0].name)
            return owner if owner.stored(server) else subject
    return subject


class Progress:
    """Whether a subject has started. It follows the pods, so that asking costs little."""

    def __init__(self, subject: Subject, simulation: Simulation, pods: Iterable[Pod]) -> None:
        """Follow a subject from the pods that it has now.

        The caller gives `pods`, as finding them again would cost every trial a scan.
        """
        self.subject = subject
        self._simulation = simulation
        self.pods = {pod.metadata.uid: pod for pod in pods}
        members = self.pods.values() if subject.kind == POD_GROUP else ()
        owners = (pod.metadata.controller for pod in members)
        self._makers = {each.name if each and each.kind == Job.KIND.name else "" for each in owners}
        """The names of a gang's Jobs. The empty name stands for any other maker."""
        simulation.server[Pod].listen(self._on_pod)

    @property
    def has_started(self) -> bool:
        stored = self.subject.stored(self._simulation.server)
        view = stored.view if stored else None
        if isinstance(view, Reservation):
            return view.status.phase in ("Available", "Waiting", "Succeeded")
        if isinstance(view, ProvisioningRequest):
            return is_true(view.status.conditions, PROVISIONED)
        if isinstance(view, Workload) and not self.pods:
            return view.has("Admitted") and not view.has("Evicted")
        live = [pod for pod in self.pods.values() if not (pod.is_finished or pod.is_leaving)]
        bound = [pod for pod in live if pod.spec.node_name]
        if bound and self.subject.kind == POD_GROUP:
            gang = self._simulation.engine.core.cluster.gangs.of(bound[0])
            if gang is not None and 0 < gang.rules.minimum <= len(gang.counted):
                return True
        return bool(bound) and len(bound) == len(live)

    @property
    def ending(self) -> str:
        """How the subject has ended, if it has."""
        stored = self.subject.stored(self._simulation.server)
        view = stored.view if stored else None
        if isinstance(view, Pod) and (view.is_finished or view.is_leaving):
            return f"it has {view.status.phase}" if view.is_finished else "it is being deleted"
        if isinstance(view, Job) and (ending := _ending_of(view)):
            return f"it is {ending}"
        if (
            view
            and (kind := _job_kind_of(view, self._simulation.server))
            and (end := kind.verdict(view))
        ):
            outcome = "it has succeeded" if end.has_succeeded else "it has failed"
            return ": ".join(filter(None, (outcome, end.message)))
        if isinstance(view, Workload) and view.has("Finished"):
            return "it is Finished"
        if isinstance(view, Reservation) and view.is_final:
            reasons = [each.reason for each in view.status.conditions if each.type == "Ready"]
            return ": ".join([f"it has {view.status.phase}", *reasons])
        is_failed = isinstance(view, ProvisioningRequest) and is_true(
            view.status.conditions, FAILED
        )
        return "it has Failed" if is_failed else self._ending_of_makers()

    def _ending_of_makers(self) -> str:
        """How the Jobs that make a gang's members ended, if all have. That ends the gang."""
        jobs, endings = self._simulation.server[Job], []
        for name in self._makers:
            if (job := jobs.get(name, self.subject.namespace)) is None or not job.view.ending:
                return ""
            endings.append(f"Job {job.ref} is {_ending_of(job.view)}")
        return max(endings, default="")

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if new is not None and self.subject.has(new.view, self._simulation.server):
            self.pods[new.view.metadata.uid] = new.view
        elif old is not None:
            self.pods.pop(old.view.metadata.uid, None)


def _ending_of(job: Job) -> str:
    ending = job.ending
    return f"{ending.type}: {ending.message or ending.reason}" if ending else ""


class Directory:
    """Finds subjects by `NAME`, `NAMESPACE/NAME`, `KIND/NAME` or `KIND/NAMESPACE/NAME`."""

    def __init__(self, server: ApiServer, namespace: str | None = None) -> None:
        """`namespace` is that of the names that give none."""
        pods = [each.view for each in server[Pod]]
        waiting = [home for pod in pods if pod.is_pending for home in homes_of(pod)]
        self._server = server
        self._namespace = namespace
        self._waiting = dict.fromkeys(waiting)

    def find(self, text: str) -> list[Subject]:
        """Find the subject of that name in each namespace. Of kinds, one with pending pods wins."""
        *leads, name = text.split("/")
        named = [each for each in self._all(name) if _is_led_by(each, leads)]
        if self._namespace:
            named = [each for each in named if each.namespace in ("", self._namespace, *leads[-1:])]
        first = min(named, key=self._preference, default=None)
        return [each for each in named if first and each.kind == first.kind]

    def _preference(self, subject: Subject) -> tuple[bool, bool]:
        stored = subject.stored(self._server)
        above = _owners_above(stored.view, self._server) if stored else ()
        is_namesake = any(each.metadata.name == subject.name for each in above)
        return is_namesake, subject not in self._waiting

    def not_found(self, text: str) -> InputError:
        name = text.rpartition("/")[2][:_LONGEST_NAME]
        by_name: dict[str, list[Subject]] = {}
        for each in (*self._waiting, *self._all()):
            by_name.setdefault(each.name, []).append(each)
        # Comparing is slow, so in a large cluster only the most promising names are.
        pairs = {name[at : at + 2] for at in range(len(name) - 1)}
        likely = sorted(by_name, key=lambda other: -sum(pair in other for pair in pairs))
        nearest = difflib.get_close_matches(name, likely[:_MOST_COMPARED])
        nearest = nearest or [each for each in likely if name and each.startswith(name)][:3]
        kinds = ", ".join([*(kind.lower() for kind in _TYPES), "or a kind of job such as jobset"])
        remedy = f"give no name to see all pending pods, or KIND/NAME with one of these: {kinds}"
        if nearest:
            found = (by_name[each][0] for each in nearest)
            spelled = (printable(f"{_word_for(each.kind)}/{each.path}") for each in found)
            remedy = f"did you mean {' or '.join(spelled)}?"
        where = f" in the namespace {shown(self._namespace)}" if self._namespace else ""
        return InputError(f"nothing is named {shown(text)}{where}; {remedy}")

    def _all(self, name: str | None = None) -> list[Subject]:
        listed = (
            Subject(kind, *key)
            for kind, types in _types(self._server.job_kinds).items()
            for type_ in types
            for key in self._server[type_].by_name
            if name in (None, key[1])
        )
        implied = (each for each in self._waiting if name in (None, each.name))
        return list(dict.fromkeys([*listed, *implied]))


def with_kinds(names: Sequence[str], job_kinds: JobKinds) -> Sequence[str]:
    """Give each name its kind: as for kubectl, `job train test` is `job/train job/test`."""
    if (
        len(names) > 1
        and "/" not in names[0]
        and any(_means(names[0], kind) for kind in _types(job_kinds))
    ):
        return [f"{names[0]}/{each}" for each in names[1:]]
    return names


def _is_led_by(subject: Subject, leads: list[str]) -> bool:
    if not leads or leads == [subject.namespace]:
        return True
    return _means(leads[0], subject.kind) and leads[1:] in ([], [subject.namespace])


def _word_for(kind: str) -> str:
    return "vcjob" if kind == _VOLCANO_JOB else kind.lower()


def _means(word: str, kind: str) -> bool:
    # `kubectl get -o name` prints the group too, as in job.batch/train.
    bare = word.partition(".")[0].lower()
    if word.lower().endswith(".batch.volcano.sh"):
        return kind == _VOLCANO_JOB
    return bare in (kind.lower(), f"{kind.lower()}s", *_SHORT_NAMES.get(kind, ()))
