"""What every API object has: a kind, metadata and a way to refer to it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple

import msgspec

from moorage.kube.times import seconds_of

Json = dict[str, Any]

FAULT = "moorage.dev/fault"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Fields(msgspec.Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """Part of an API object, with only the fields that moorage reads."""


class Strict(Fields, frozen=True, forbid_unknown_fields=True):
    """Part of a configuration, in which a misspelt key must not pass in silence."""


class Column(NamedTuple):
    """A column of `kubectl get`."""

    name: str
    json_path: str
    type: Literal["string", "integer", "boolean", "date"] = "string"


@dataclass(frozen=True, slots=True)
class Crd:
    """What a custom kind's definition says beyond its names and fields."""

    short_names: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    has_status: bool = True
    """Whether `status` is a subresource. Follow upstream, whose controllers rely on it."""
    has_scale: bool = False
    """Whether a `scale` subresource stands for `spec.replicas` and `status.replicas`."""
    is_foreign: bool = False
    """Another program brings and serves it, so only a sandbox installs our definition."""
    is_gated: bool = False
    """Built in behind a feature gate: a cluster may lack it, and no definition can add it."""


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    group: str
    name: str
    plural: str
    versions: tuple[str, ...] = ("v1",)
    """The versions that moorage reads, the one it prefers first."""
    namespaced: bool = True
    custom: bool = False
    """Defined by a CRD, so a cluster may lack it."""
    crd: Crd = Crd()
    only_named: str = ""
    """Of this kind moorage reads, and may read, only the objects with this name."""
    keeps_stand_in: bool = False
    """Others refer to such an object, so one that does not parse must still be seen to exist."""
    poll_seconds: float = 0
    """For a kind that cannot be watched, the pause between lists."""
    is_operated: bool = False
    """A job that another operator turns into pods. A role may lack the rights to it."""

    @property
    def resource(self) -> str:
        """As kubectl and RBAC messages have it: `pods`, `leases.coordination.k8s.io`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def is_served(self) -> bool:
        """Whether moorage is the controller of this custom kind, and prints a CRD for it."""
        return self.custom and not (self.crd.is_foreign or self.crd.is_gated)

    @property
    def title(self) -> str:
        """The name, told apart from Kubernetes' own Job where it is the same."""
        return (
            f"{self.group} Job"
            if self.name == "Job" and self.group not in ("", "batch")
            else self.name
        )

    def api_version(self, version: str = "") -> str:
        version = version or self.versions[0]
        return f"{self.group}/{version}" if self.group else version


class Ref(NamedTuple):
    """One object, for good: a later object of the same name has another UID."""

    kind: Kind
    namespace: str
    name: str
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class ObjectName(NamedTuple):
    """An object as users name it. Unlike a `Ref`, it also names any later one."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.path}"

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class ObjectReference(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class OwnerReference(Fields, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False

    def is_of(self, kind: Kind) -> bool:
        """Whether the owner is of this kind, and not of a namesake such as Volcano's Job."""
        version = self.api_version
        return self.kind == kind.name and (not version or version.rpartition("/")[0] == kind.group)


class ObjectMeta(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # It is a second copy of the whole object, and nothing here reads it.
        self.annotations.pop(_LAST_APPLIED, None)

    @property
    def created_at(self) -> float:
        return seconds_of(self.creation_timestamp) if self.creation_timestamp else 0.0

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class ApiObject(Fields, frozen=True, kw_only=True):
    KIND: ClassVar[Kind]

    api_version: str = ""
    metadata: ObjectMeta = ObjectMeta()
    fault: str = msgspec.field(default="", name=FAULT)
    """Why the stored object does not parse, on what stands in for it. It is never written."""

    @property
    def ref(self) -> Ref:
        meta = self.metadata
        # Calling a NamedTuple runs a function in Python, and this is asked for all the time.
        return tuple.__new__(Ref, (self.KIND, meta.namespace, meta.name, meta.uid))

    def check(self) -> None:
        """Raise `BadValue` for what the API server would refuse and the field types allow."""
