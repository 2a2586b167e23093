"""Jobs."""

import re
from datetime import datetime
from functools import lru_cache

import msgspec

from moorage.kube.conditions import Condition
from moorage.kube.decode import from_json
from moorage.kube.errors import BadValue
from moorage.kube.job_failure import FailureRules
from moorage.kube.meta import ApiObject, Fields, Json, Kind
from moorage.kube.pod import PodTemplateSpec

_INDEXES = re.compile(r"(\d{1,10})(?:-(\d{1,10}))?", re.ASCII)


class JobSpec(FailureRules, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    suspend: bool = False
    active_deadline_seconds: int | None = None
    template: Json = {}
    """Whole, because it is copied into the Job's Workload. `parse_template` reads it."""


class UncountedPods(Fields, frozen=True):
    failed: tuple[str, ...] = ()


class JobStatus(Fields, frozen=True):
    conditions: tuple[Condition, ...] = ()
    start_time: datetime | None = None
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    uncounted_terminated_pods: UncountedPods = UncountedPods()


class Job(ApiObject, frozen=True):
    KIND = Kind("batch", "Job", "jobs")

    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    @property
    def pods_at_once(self) -> int:
        spec = self.spec
        return min(
            spec.parallelism, spec.parallelism if spec.completions is None else spec.completions
        )

    @property
    def is_indexed(self) -> bool:
        return self.spec.completion_mode == "Indexed"

    @property
    def completions_over(self) -> int:
        """How many completions need no more pods: successes, and indexes that failed for good."""
        status = self.status
        if not status.failed_indexes:
            return status.succeeded
        listed = _INDEXES.findall(f"{status.completed_indexes},{status.failed_indexes}")
        count = reached = 0
        # The lists may overlap, and may name indexes that a scale-down has removed.
        for first, last in sorted((int(first), int(last or first)) for first, last in listed):
            end = max(reached, min(last + 1, self.spec.completions or 0))
            count, reached = count + max(0, end - max(first, reached)), end
        return count

    @property
    def ending(self) -> Condition | None:
        """The condition `Complete` or `Failed`, once one is true."""
        for condition in self.status.conditions:
            if condition.type in ("Complete", "Failed") and condition.status == "True":
                return condition
        return None

    def check(self) -> None:
        if self.pods_at_once < 0:
            raise BadValue("parallelism or completions is negative; use zero or more", "spec")
        parse_template(self.spec.template, "spec.template")


def parse_template(template: Json, path: str = "template") -> PodTemplateSpec:
    """Raises `BadValue`. Equal templates share the result, so never change it."""
    try:
        return _parsed_template(msgspec.json.encode(template))
    except BadValue as error:
        raise error.under(path) from None


@lru_cache(maxsize=64)
def _parsed_template(text: bytes) -> PodTemplateSpec:
    # Each version of a Job and of its Workload has the template again.
    parsed = from_json(PodTemplateSpec, text)
    parsed.spec.check("spec")
    return parsed
