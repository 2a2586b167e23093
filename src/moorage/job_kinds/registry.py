"""The kinds of job that one run knows: those built in, and those of its `JobKind` documents."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from moorage.job_kinds import jobset, kubeflow, ray, serving, spark, trainer, volcano
from moorage.job_kinds.app_wrapper import app_wrapper_kind
from moorage.job_kinds.document import Description, is_description, read_description
from moorage.job_kinds.kind import JobKind
from moorage.kube import kinds
from moorage.kube.document import Document
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Kind

_BUILT_IN = (
    jobset.JOB_SET,
    trainer.TRAIN_JOB,
    *kubeflow.KINDS,
    ray.RAY_JOB,
    ray.RAY_CLUSTER,
    ray.RAY_SERVICE,
    serving.LEADER_WORKER_SET,
    serving.STATEFUL_SET,
    serving.DEPLOYMENT,
    spark.SPARK_APPLICATION,
    volcano.VOLCANO_JOB,
)


class JobKinds:
    """Every known kind of job but Kubernetes' own Job, by API group and name."""

    def __init__(self, config: Iterable[Document] = ()) -> None:
        """Raises `InputError`. Documents of other kinds are passed over."""
        built_in = (*_BUILT_IN, app_wrapper_kind(self.named))
        self._by_name = {_key(each.object_type.KIND): each for each in built_in}
        self.described: dict[Kind, Description] = {}
        """The users' documents."""
        for document in config:
            if is_description(document.body):
                try:
                    self._add(read_description(document.body))
                except BadValue as fault:
                    raise document.error(fault) from None

    def __iter__(self) -> Iterator[JobKind]:
        return iter(self._by_name.values())

    @property
    def added_types(self) -> tuple[type[ApiObject], ...]:
        """The types that only a user's document brings, which `kinds.TYPES` lacks."""
        return tuple(each.object_type for each in self if each.object_type not in kinds.TYPES)

    def named(self, api_version: str, name: str) -> JobKind | None:
        """Return the kind of a manifest or an owner reference, if it is a known kind of job."""
        return self._by_name.get((api_version.rpartition("/")[0], name))

    def of(self, kind: Kind) -> JobKind | None:
        return self._by_name.get(_key(kind))

    def _add(self, description: Description) -> None:
        new = description.job_kind()
        kind = new.object_type.KIND
        if (old := self.of(kind)) is not None:
            if self.described.get(old.object_type.KIND, description) != description:
                raise BadValue(f"another JobKind is for {kind.name} too; keep one", "for")
            # The operator is the same, and so is what it rejects.
            new = replace(new, framework=old.framework, check=old.check)
        self._by_name[_key(kind)] = new
        self.described[kind] = description


def _key(kind: Kind) -> tuple[str, str]:
    return kind.group, kind.name
