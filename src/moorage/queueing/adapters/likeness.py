"""How the pods that a job asks for compare with its Workload's."""

from collections import Counter
from functools import cached_property

from moorage.cluster.templates import Templates
from moorage.job_kinds import JobLayout, JobPodSet
from moorage.kube.job import parse_template
from moorage.kube.meta import Json
from moorage.kube.requests import pod_requests
from moorage.kube.workload import PodSet
from moorage.queueing.adapters.templates import is_alike, mark_of

_SIZING_FIELDS = ("containers", "initContainers", "resources", "overhead", "runtimeClassName")


class Likeness:
    """One version of a job beside one version of its Workload's pod sets."""

    def __init__(
        self, layout: JobLayout, pod_sets: tuple[PodSet, ...], templates: Templates, namespace: str
    ) -> None:
        self.layout = layout
        self.pod_sets = pod_sets
        self._templates = templates
        self._namespace = namespace
        self.pairs = _paired(layout.pod_sets, pod_sets)
        self.is_as_wide = bool(self.pairs)
        self.has_more_pods = self.is_partial = False
        self.is_marked = False
        """Whether the job's templates carry what an admission wrote."""
        self.has_larger_pods = bool(layout.pod_sets) and not self.pairs
        """Whether the job has larger pods than the Workload, or other sets of them."""
        for own, copy in self.pairs:
            self.is_as_wide &= own.count == copy.count
            self.has_more_pods |= own.count > copy.count
            self.is_partial |= copy.min_count is not None
            self.is_marked |= mark_of(own.template) != mark_of(copy.template)
            self.has_larger_pods |= self._is_larger(own.template, copy.template)

    @cached_property
    def is_alike(self) -> bool:
        return all(is_alike(own.template, copy.template) for own, copy in self.pairs)

    @cached_property
    def resized(self) -> list[Json]:
        """The Workload's pod sets with the job's counts."""
        return [
            {"name": copy.name, "count": own.count, "template": copy.template}
            for own, copy in self.pairs
        ]

    def _is_larger(self, template: Json, copy: Json) -> bool:
        own, other = template.get("spec") or {}, copy.get("spec") or {}
        if own == other or all(own.get(field) == other.get(field) for field in _SIZING_FIELDS):
            return False
        return not self._requests(template) <= self._requests(copy)

    def _requests(self, template: Json) -> Counter[str]:
        spec = self._templates.defaulted(parse_template(template).spec, self._namespace)
        return Counter(pod_requests(spec))


def _paired(
    own: tuple[JobPodSet, ...], copies: tuple[PodSet, ...]
) -> list[tuple[JobPodSet, PodSet]]:
    """Pair the sets by name, in the Workload's order. There are no pairs if the names differ."""
    if len(own) == len(copies) == 1:
        return [(own[0], copies[0])]
    by_name = {each.name: each for each in own}
    if by_name.keys() != {each.name for each in copies}:
        return []
    return [(by_name[each.name], each) for each in copies]
