"""What `moorage reserve` is asked for, checked and turned into Reservations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from moorage.kube import kueue
from moorage.kube.booking import STARTS_AT
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.gpu import WHOLE_GPU
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME
from moorage.kube.pod_group import KOORDINATOR, KOORDINATOR_NAME
from moorage.kube.quantity import CPU, MEMORY, parse_amount
from moorage.kube.reservation import Reservation
from moorage.kube.selectors import parse_selector
from moorage.kube.times import format_duration, format_time, parse_duration, parse_time

BOOKING_LABEL = "moorage.dev/booking"

_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?")
_WORD = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:[a-z0-9.-]{{1,253}}/)?{_WORD}", re.ASCII)
_LABEL = re.compile(rf"({_KEY.pattern})=({_WORD})", re.ASCII)


@dataclass(frozen=True, slots=True, kw_only=True)
class BookingDraft:
    """A booking as its flags give it. Methods raise `BadValue`, with the flag as the field."""

    name: str
    nodes: int
    start: str
    length: str
    owners: Sequence[str]
    gpus: int = 0
    cpu: str | None = None
    memory: str | None = None
    node_selector: str | None = None
    topology: str | None = None
    tolerated: Sequence[str] = ()
    namespace: str | None = None
    queue: str | None = None
    priority_class: str | None = None
    scheduler_name: str = "moorage"

    @property
    def starts_at(self) -> float:
        with in_field("--from"):
            return parse_time(self.start)

    @property
    def seconds(self) -> float:
        with in_field("--for"):
            # A `ttl` of 0s would keep the room for ever.
            if (seconds := parse_duration(self.length)) < 1:
                raise BadValue(f"{shown(self.length)} is no time at all; write it like 8h")
        return seconds

    def manifests(self) -> list[Json]:
        """Return one Reservation for each node. Several are a gang, and so are booked whole."""
        for flag, name in (("NAME", self.name), ("--namespace", self.namespace)):
            if name is not None and not _NAME.fullmatch(name):
                remedy = "use up to 63 lower-case letters, digits and dashes"
                raise BadValue(f"{shown(name)} is not a name; {remedy}", flag)
        labels = {BOOKING_LABEL: self.name} | ({kueue.QUEUE_NAME: self.queue} if self.queue else {})
        annotations = {STARTS_AT: format_time(self.starts_at)}
        if self.nodes > 1:
            annotations[KOORDINATOR_NAME] = f"booking-{self.name}"
            annotations[f"{KOORDINATOR}/min-available"] = str(self.nodes)
        spec = {
            "ttl": format_duration(self.seconds),
            "allocateOnce": False,
            "owners": [self._owner(each) for each in self.owners],
            "template": {
                "metadata": {"namespace": self.namespace or "default"},
                "spec": self._pod_spec(),
            },
        }
        return [
            {
                "apiVersion": Reservation.KIND.api_version(),
                "kind": Reservation.KIND.name,
                "metadata": {
                    "name": f"{self.name}-{index}",
                    "labels": labels,
                    "annotations": annotations,
                },
                "spec": spec,
            }
            for index in range(self.nodes)
        ]

    def _owner(self, text: str) -> Json:
        labels = {}
        for part in text.split(","):
            if not (found := _LABEL.fullmatch(part.strip())):
                raise BadValue(f"{shown(part)} is not a label; write it like team=ml", "--owner")
            labels[found[1]] = found[2]
        scope = {"object": {"namespace": self.namespace}} if self.namespace else {}
        return {"labelSelector": {"matchLabels": labels}} | scope

    def _pod_spec(self) -> Json:
        spec: Json = {
            "schedulerName": self.scheduler_name,
            "containers": [{"name": "room", "image": "none", "resources": self._resources()}],
        }
        if affinity := self._affinity():
            spec["affinity"] = affinity
        if self.tolerated:
            keys = (_key(each, "--tolerate") for each in self.tolerated)
            spec["tolerations"] = [{"key": key, "operator": "Exists"} for key in keys]
        if self.priority_class:
            spec["priorityClassName"] = self.priority_class
        return spec

    def _resources(self) -> Json:
        amounts = {WHOLE_GPU: str(self.gpus)} if self.gpus else {}
        for resource, text in ((CPU, self.cpu), (MEMORY, self.memory)):
            with in_field(f"--{resource}"):
                if text is not None and parse_amount(resource, text) > 0:
                    amounts[resource] = text.strip()
        if not amounts:
            raise BadValue("the booking has no size; give --gpus, --cpu or --memory")
        return {"requests": amounts, "limits": amounts}

    def _affinity(self) -> Json:
        def among_themselves(key: str) -> Json:
            peers = {"matchLabels": {BOOKING_LABEL: self.name}}
            return _required([{"labelSelector": peers, "topologyKey": key}])

        with in_field("--node-selector"):
            wanted = [to_json(e) for e in parse_selector(self.node_selector or "").requirements]
        affinity = {"podAntiAffinity": among_themselves(HOSTNAME)} if self.nodes > 1 else {}
        if self.topology is not None:
            # Affinity needs no Topology object, and placement searches its domains all the same.
            affinity["podAffinity"] = among_themselves(_key(self.topology, "--topology"))
        if wanted:
            terms = [{"matchExpressions": wanted}]
            affinity["nodeAffinity"] = _required({"nodeSelectorTerms": terms})
        return affinity


def _required(rule: object) -> Json:
    return {"requiredDuringSchedulingIgnoredDuringExecution": rule}


def _key(text: str, flag: str) -> str:
    if not _KEY.fullmatch(text):
        raise BadValue(f"{shown(text)} is not a key; write it like example.com/name", flag)
    return text
