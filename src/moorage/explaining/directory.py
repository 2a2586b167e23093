"""What a name on the command line stands for."""

import difflib
from collections.abc import Sequence

from moorage.explaining.subjects import (
    POD_GROUP,
    TYPES,
    VOLCANO_JOB,
    Subject,
    homes_of,
    owners_above,
    types_of,
)
from moorage.job_kinds import JobKinds
from moorage.kube.errors import InputError, shown
from moorage.kube.pod import Pod
from moorage.kube.text import printable
from moorage.simulation.server import ApiServer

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
    VOLCANO_JOB: ("vcjob", "vcjobs"),
}
_LONGEST_NAME = 253
_MOST_COMPARED = 2000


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
        above = owners_above(stored.view, self._server) if stored else ()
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
        kinds = ", ".join([*(kind.lower() for kind in TYPES), "or a kind of job such as jobset"])
        remedy = f"give no name to see all pending pods, or KIND/NAME with one of these: {kinds}"
        lead, has_lead, _ = text.partition("/")
        if has_lead and any(_means(lead, kind) for kind in types_of(self._server.job_kinds)):
            remedy = "check the name, or give none to see all that waits"
        if nearest:
            found = (by_name[each][0] for each in nearest)
            spelled = (printable(f"{_word_for(each.kind)}/{each.path}") for each in found)
            remedy = f"did you mean {' or '.join(spelled)}?"
        where = f" in the namespace {shown(self._namespace)}" if self._namespace else ""
        return InputError(f"nothing is named {shown(text)}{where}; {remedy}")

    def _all(self, name: str | None = None) -> list[Subject]:
        listed = (
            Subject(kind, *key)
            for kind, types in types_of(self._server.job_kinds).items()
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
        and any(_means(names[0], kind) for kind in types_of(job_kinds))
    ):
        return [f"{names[0]}/{each}" for each in names[1:]]
    return names


def _is_led_by(subject: Subject, leads: list[str]) -> bool:
    if not leads or leads == [subject.namespace]:
        return True
    return _means(leads[0], subject.kind) and leads[1:] in ([], [subject.namespace])


def _word_for(kind: str) -> str:
    return "vcjob" if kind == VOLCANO_JOB else kind.lower()


def _means(word: str, kind: str) -> bool:
    # `kubectl get -o name` prints the group too, as in job.batch/train.
    bare = word.partition(".")[0].lower()
    if word.lower().endswith(".batch.volcano.sh"):
        return kind == VOLCANO_JOB
    return bare in (kind.lower(), f"{kind.lower()}s", *_SHORT_NAMES.get(kind, ()))
