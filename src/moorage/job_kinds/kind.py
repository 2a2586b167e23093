"""A kind of job, and what one object of it comes to."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from moorage.job_kinds.paths import Path, at, fields_of, nested, omitting, spelled
from moorage.kube import kueue
from moorage.kube.errors import BadValue, shown
from moorage.kube.job import parse_template
from moorage.kube.limits import MOST_PODS, TOO_MANY_PODS
from moorage.kube.meta import ApiObject, Json

MOST_POD_SETS = 18
ELASTIC = f"{kueue.GROUP}/elastic-job"

Lookup = Callable[[type[ApiObject], str, str], ApiObject | None]
"""Finds another object by its type, name and namespace."""


class JobEnd(NamedTuple):
    """How a job has ended."""

    has_succeeded: bool
    message: str


@dataclass(frozen=True, slots=True)
class JobPodSet:
    """A job's pods of one template."""

    name: str
    template: Json
    count: int
    labels: Mapping[str, str] = field(default_factory=dict)
    """What its operator puts on its pods, and on those of no earlier set."""
    rank: tuple[tuple[str, int], ...] = ()
    """The labels that number its pods, each with what one step of it adds to the rank."""
    first_rank: int = 0
    """What those labels come to on its first pod."""
    path: Path = ()
    """Where the template is in the job; empty if it was assembled."""
    made_by: tuple[str, str] | None = None
    """The kind and name of the object that its pods descend from, where labels do not tell."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """What the job asks for these pods outside their template, for the Workload's template."""

    def rank_of(self, labels: Mapping[str, str]) -> int | None:
        """Return a pod's place in the set, from 0; `None` if its labels do not say."""
        texts = [labels.get(label, "") for label, _ in self.rank]
        if not texts or not all(text.isdecimal() for text in texts):
            return None
        steps = zip(texts, self.rank, strict=True)
        return sum(int(text) * stride for text, (_, stride) in steps) - self.first_rank


@dataclass(frozen=True, slots=True)
class JobLayout:
    """The pods that one job asks for, or why it asks for none."""

    pod_sets: tuple[JobPodSet, ...] = ()
    groups: int = 1
    """How many times over it asks for them. See `JobKind.group_label`."""
    priority_class: str = ""
    rejected: str = ""
    """Why its operator makes no pods for it. There are then no pod sets."""
    missing: str = ""
    """Which other object it waits for, such as a runtime. There are then no pod sets."""
    unsupported: str = ""
    """The field that keeps it from being admitted, if it is queued, with the remedy."""
    may_suspend: bool = True
    """False if suspending it would make its operator fail it."""
    is_exempt: bool = False
    """Whether it stays out of queues whatever its labels, as it runs on another job's pods."""
    is_elastic: bool = False

    def pod_set_of(
        self, labels: Mapping[str, str], lineage: Collection[tuple[str, str]] = ()
    ) -> JobPodSet | None:
        """Return a pod's set. `lineage` is the kind and name of the pod and of each owner above."""
        for each in self.pod_sets:
            if each.labels.items() <= labels.items() and each.made_by in (None, *lineage):
                return each
        return None


def never_ends(fields: Json) -> JobEnd | None:
    return None


@dataclass(frozen=True, slots=True, eq=False)
class JobKind:
    """How to read the objects of one kind of job."""

    object_type: type[ApiObject]
    lay_out: Callable[[ApiObject, Lookup], JobLayout]
    """May raise `BadValue`. Callers use `layout`."""
    framework: str = ""
    """Its name in Kueue's `integrations.frameworks`."""
    suspend: Path = ()
    """Empty if there is no such field, so that pods must be held and deleted."""
    judge: Callable[[Json], JobEnd | None] = never_ends
    check: Callable[[ApiObject, JobLayout], JobLayout] = lambda job, layout: layout
    """Adds what paths cannot say. It raises `BadValue` for what the operator would reject."""
    group_label: str = ""
    """If each of a layout's `groups` is a Workload of its own, the pod label with its index."""
    queues_pods_singly: bool = False
    """Whether each pod is a Workload of its own. The layout is then empty."""
    reads: tuple[type[ApiObject], ...] = ()
    """The other kinds on which a layout depends."""

    @property
    def title(self) -> str:
        """The kind's name, made unmistakable where Kubernetes has a namesake."""
        return self.object_type.KIND.title

    def layout(self, job: ApiObject, lookup: Lookup) -> JobLayout:
        """Return what the job asks for. It never raises, and is worth keeping per generation."""
        try:
            layout = self.check(job, self.lay_out(job, lookup))
            _check_pod_sets(layout)
        except BadValue as fault:
            return JobLayout(rejected=str(fault))
        unsupported = layout.unsupported
        if not unsupported and (count := len(layout.pod_sets)) > MOST_POD_SETS:
            unsupported = f"{count} pod sets; the limit is {MOST_POD_SETS}, so merge some"
        classes = (at(each.template, "spec", "priorityClassName") for each in layout.pod_sets)
        priority_class = layout.priority_class or next(filter(None, classes), "")
        return replace(layout, unsupported=unsupported, priority_class=priority_class)

    def basis(self, job: ApiObject) -> object:
        """Return what is equal for two versions of a job that have the same layout."""
        fields = fields_of(job)
        # A status names the other objects that count, such as a RayJob's cluster.
        own = fields if self.reads else omitting({"spec": fields.get("spec")}, self.suspend)
        return own, job.metadata.annotations

    def is_suspended(self, job: ApiObject) -> bool:
        return bool(self.suspend) and at(fields_of(job), *self.suspend) is True

    def suspension(self, is_suspended: bool) -> Json:
        """Return the merge patch that sets the suspend field."""
        return dict(nested(self.suspend, is_suspended)) if self.suspend else {}

    def verdict(self, job: ApiObject) -> JobEnd | None:
        """Return how the job has ended; `None` while it has not."""
        return self.judge(fields_of(job))


def _check_pod_sets(layout: JobLayout) -> None:
    names: set[str] = set()
    for each in layout.pod_sets:
        where = spelled(each.path) or f"the template of {each.name}"
        if each.name in names and not layout.unsupported:
            raise BadValue(f"two sets of pods are named {shown(each.name)}; rename one", where)
        names.add(each.name)
        if not parse_template(each.template, where).spec.containers:
            raise BadValue("there is no container; add one to spec.containers", where)
    if (total := layout.groups * sum(each.count for each in layout.pod_sets)) > MOST_PODS:
        raise BadValue(f"this makes {total} pods, and {TOO_MANY_PODS}; ask for fewer", "spec")
