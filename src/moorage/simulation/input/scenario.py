"""Users' documents, checked and sorted into configuration and a timeline of objects."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from moorage.engine import is_configuration
from moorage.job_kinds import JobKinds
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.node import Node
from moorage.kube.times import parse_time
from moorage.simulation import kinds
from moorage.simulation.annotations import ARRIVES_AFTER, DELETED_AFTER, RUNS_FOR, seconds_in
from moorage.simulation.claim_rules import as_v1
from moorage.simulation.input import unmodelled
from moorage.simulation.input.implied import with_implied
from moorage.simulation.input.typos import typos_in
from moorage.simulation.limits import MOST_PODS
from moorage.simulation.merging import dig, merged
from moorage.simulation.options import LATEST_START
from moorage.simulation.schemas import CONTROLLERS, Controller, check_played_fields
from moorage.simulation.server import decoded

DEFAULT_START = "2030-01-01T00:00:00Z"

_TIMES = ("lastTimestamp", "eventTime", "timestamp")
_STATUS_TIMES = ("startTime", "completionTime", "updateTime")


class Entry(NamedTuple):
    """One object of the input, with when it arrives and when it is deleted."""

    document: Document
    kind: Kind
    rank: int
    arrives_after: float
    deleted_after: float | None


class Scenario:
    """The whole input of a simulation, read and checked.

    Raises `InputError`. An object that is there at the start is checked as it is stored.
    """

    def __init__(self, documents: Iterable[Document]) -> None:
        self.config: list[Document] = []
        self.entries: list[Entry] = []
        self.passed_over: Counter[str] = Counter()
        self.notes: dict[str, None] = {}
        self.unknown_jobs: dict[Ref, None] = {}
        """The objects that would make pods in a cluster, and make none here."""
        self._typos: set[str] = set()
        self.last_version = 0
        self.uids: set[str] = set()
        documents = with_implied(list(documents))
        self.job_kinds = JobKinds(documents)
        for document in documents:
            try:
                self._add(as_v1(document))
            except BadValue as fault:
                raise document.error(fault) from None
        self._check_size()
        if self.unknown_jobs:
            self._note_unknown_jobs()

    def newest_time(self) -> float:
        """The time of the input's latest event. A deadline or an expiry does not count."""
        texts = {
            each
            for entry in self.entries
            for each in _past_times(entry.document.body)
            if type(each) is str
        }
        times = []
        for text in texts:
            with suppress(BadValue):
                times.append(parse_time(text))
        # The years 1 and 9999 both stand for "never".
        real = (each for each in times if 0 < each <= LATEST_START)
        return max(real, default=parse_time(DEFAULT_START))

    def _add(self, document: Document) -> None:
        body = document.body
        if is_configuration(body):
            self.config.append(document)
            return
        kind, meta = kinds.kind_of(body, self.job_kinds), body.get("metadata")
        if policy := unmodelled.unplayed_policy(kind, body):
            self.notes[policy] = None
        if unmodelled.is_unknown_job(kind, body):
            namespace, name = dig(meta, "namespace") or "default", dig(meta, "name")
            name = name or dig(meta, "generateName") or ""
            self.unknown_jobs[Ref(kind, str(namespace), str(name))] = None
        if not kinds.matters(kind, dig(meta, "name")):
            # Volcano's Job, say, must not be taken for Kubernetes' own.
            is_namesake = not kind.plural and kind.name in kinds.NAMES
            self.passed_over[f"{kind.name}.{kind.group}" if is_namesake else kind.name] += 1
            if not _is_storable(body):
                return
        _check_metadata(body)
        assert isinstance(meta, dict)
        check_played_fields(kind, body)
        for typo in typos_in(kind, body):
            if typo not in self._typos:
                self._typos.add(typo)
                self.notes[f"{typo} (first at {document.source})"] = None
        arrives_after = deleted_after = None
        if annotations := meta.get("annotations"):
            seconds_in(annotations, RUNS_FOR)
            arrives_after = seconds_in(annotations, ARRIVES_AFTER)
            deleted_after = seconds_in(annotations, DELETED_AFTER)
        if arrives_after:
            decoded(kind, body)
        if "uid" in meta:
            self.uids.add(meta["uid"])
        if "resourceVersion" in meta:
            document = self._versioned(document)
        rank = len(self.entries) + 1
        self.entries.append(Entry(document, kind, rank, arrives_after or 0.0, deleted_after))

    def _note_unknown_jobs(self) -> None:
        owners = unmodelled.owners_in(each.document.body for each in self.entries)
        for job in list(self.unknown_jobs):
            name = f"{job.kind.name}.{job.kind.group}".removesuffix(".")
            if (job.kind.name, job.namespace, job.name) in owners:
                # A dump has what the job has made so far, and that is counted.
                del self.unknown_jobs[job]
                self.notes[f"{name} is not played: what it has made stays as it is given"] = None
            elif not job.kind.plural:
                self.notes[f"{name} is not played and makes no pods; describe it in a JobKind"] = (
                    None
                )

    def _versioned(self, document: Document) -> Document:
        """Make the object's version a number and note it, as later versions must be greater."""
        version = str(document.body["metadata"]["resourceVersion"])
        if version.isascii() and version.isdecimal() and len(version) < 20:
            self.last_version = max(self.last_version, int(version))
        else:
            version = "0"
        if version == document.body["metadata"]["resourceVersion"]:
            return document
        body = merged(document.body, {"metadata": {"resourceVersion": version}})
        return Document(body, document.source)

    def _check_size(self) -> None:
        nodes = sum(entry.kind is Node.KIND for entry in self.entries)
        asked: Counter[tuple[str, ...]] = Counter()
        total = 0
        for document, kind, *_ in (each for each in self.entries if each.kind in CONTROLLERS):
            count, field = _most_pods(kind, document.body, nodes)
            # An update, or a Deployment's ReplicaSet, asks for the same pods again.
            key = _workload_of(kind, document.body)
            total += max(0, count - asked[key])
            asked[key] = max(count, asked[key])
            if total > MOST_PODS:
                problem = (
                    f"this makes {total:,} pods, and the limit is {MOST_PODS:,}; ask for fewer"
                )
                raise document.error(BadValue(problem, field))


def _check_metadata(body: Json) -> None:
    """Check the part of the metadata that is read before the object is decoded."""
    meta = body.get("metadata", {})
    if not (
        type(meta) is dict
        and type(meta.get("name", "")) is type(meta.get("namespace", "")) is str
        and type(meta.get("uid", "")) is str
        and type(meta.get("annotations", meta)) is dict
    ):
        from_dict(ApiObject, body)
    if not meta.get("name") and not (type(prefix := meta.get("generateName")) is str and prefix):
        raise BadValue("the object has no name; add one", "metadata.name")


def _is_storable(body: Json) -> bool:
    """Whether the server can keep this object.

    A kind that does not matter is no reason to stop, however odd its object is.
    """
    try:
        return bool(from_dict(ApiObject, body).metadata.name)
    except BadValue:
        return False


def _workload_of(kind: Kind, body: Json) -> tuple[str, ...]:
    meta = from_dict(ApiObject, body).metadata
    if (owner := meta.controller) and owner.kind == kinds.DEPLOYMENT.name:
        return meta.namespace or "default", owner.kind, owner.name
    return meta.namespace or "default", kind.name, meta.name or str(id(body))


def _most_pods(kind: Kind, body: Json, nodes: int) -> tuple[int, str]:
    spec = from_dict(Controller, body).spec
    if kind is kinds.DAEMON_SET:
        is_choosy = spec.template.spec.node_selector or spec.template.spec.affinity
        return 0 if is_choosy else nodes, ""
    if kind is not kinds.JOB:
        return spec.replicas, "spec.replicas"
    if spec.completions is None:
        return spec.parallelism, "spec.parallelism"
    if RUNS_FOR in spec.template.metadata.annotations:
        return spec.completions, "spec.completions"
    return min(spec.parallelism, spec.completions), "spec.parallelism"


def _past_times(body: Json) -> list[Any]:
    times = [body["metadata"].get("creationTimestamp")]
    if "spec" not in body:
        times += map(body.get, _TIMES)
    if type(status := body.get("status")) is dict:
        times += map(status.get, _STATUS_TIMES)
        for condition in _listed(status, "conditions"):
            if type(condition) is dict:
                times += condition.get("lastTransitionTime"), condition.get("lastHeartbeatTime")
        for container in _listed(status, "containerStatuses"):
            if type(container) is dict and container.get("state"):
                times.append(dig(container["state"], "terminated", "finishedAt"))
    return times


def _listed(status: Json, field: str) -> list[Any]:
    value = status.get(field)
    return value if type(value) is list else []
