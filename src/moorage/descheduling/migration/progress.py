"""A job's status as the controller wants it."""

from dataclasses import dataclass, field

from moorage.kube.conditions import Condition, conditions_patch, says
from moorage.kube.encode import to_json
from moorage.kube.meta import Json, ObjectReference
from moorage.kube.migration import PodMigrationJob


@dataclass(slots=True)
class JobProgress:
    """The phase, conditions and message that a job should have."""

    phase: str = "Pending"
    status: str = ""
    reason: str = ""
    message: str = ""
    node_name: str = ""
    pod_ref: ObjectReference | None = None
    conditions: dict[str, Condition] = field(default_factory=dict)

    @classmethod
    def of(cls, job: PodMigrationJob) -> "JobProgress":
        now = job.status
        conditions = {condition.type: condition for condition in now.conditions}
        return cls(
            now.phase or "Pending",
            now.status,
            now.reason,
            now.message,
            now.node_name,
            now.pod_ref,
            conditions,
        )

    @property
    def is_final(self) -> bool:
        return self.phase not in ("Pending", "Running")

    def has(self, type_: str) -> bool:
        return type_ in self.conditions and self.conditions[type_].status == "True"

    def set(self, type_: str, is_met: bool, reason: str = "", message: str = "") -> None:
        wanted = Condition(type_, str(is_met), reason, message)
        if not says(self.conditions.values(), wanted):
            self.conditions[type_] = wanted
            self.status, self.reason, self.message = type_, reason, message

    def fail(self, reason: str, message: str) -> None:
        self.phase, self.reason, self.message = "Failed", reason, message

    def succeed(self, message: str) -> None:
        self.phase, self.status, self.reason, self.message = "Succeeded", "Complete", "", message

    def patch(self, job: PodMigrationJob, now: float) -> Json | None:
        """Return the status to write, unless it is right already or a user has aborted the job."""
        stored, wanted = job.status, self.conditions.values()
        fields = {
            "phase": (self.phase, stored.phase),
            "status": (self.status, stored.status),
            "reason": (self.reason, stored.reason),
            "message": (self.message, stored.message),
            "nodeName": (self.node_name, stored.node_name),
            "podRef": (self.pod_ref, stored.pod_ref),
        }
        changed = {key: to_json(new) or None for key, (new, old) in fields.items() if new != old}
        changed |= conditions_patch(stored.conditions, *wanted, now=now)
        return {"status": changed} if changed and not job.is_final else None
