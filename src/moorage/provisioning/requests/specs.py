"""What a request's spec asks for."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from moorage.cluster.store import Store
from moorage.feature import Core
from moorage.kube.errors import shown
from moorage.kube.meta import Ref
from moorage.kube.pod import PodTemplateSpec
from moorage.kube.provisioning import PodTemplate, ProvisioningRequest
from moorage.kube.workload import Workload
from moorage.placement.applicant import Applicant
from moorage.placement.units import PodSet

_MOST_POD_SETS = 32


class BadRequest(Exception):
    """A spec that upstream's CRD would have refused. moorage's own CRD limits no value."""


class MissingTemplate(Exception):
    """A pod set names a PodTemplate that does not exist."""

    def __init__(self, namespace: str, name: str) -> None:
        super().__init__(f"there is no PodTemplate {shown(name)} in the namespace {namespace}")
        self.name = name


class TemplateWaits:
    """Wakes the requests that wait for a PodTemplate, once that is created."""

    def __init__(self, store: Store) -> None:
        self._waiting: dict[tuple[str, str], dict[Callable[[], object], None]] = {}
        store[PodTemplate].listen(self._on_template)

    def add(self, namespace: str, name: str, wake: Callable[[], object]) -> None:
        self._waiting.setdefault((namespace, name), {})[wake] = None

    def discard(self, request: ProvisioningRequest, wake: Callable[[], object]) -> None:
        """Stop waiting for any template that the request names."""
        for each in request.spec.pod_sets:
            key = (request.metadata.namespace, each.pod_template_ref.name)
            if (waiting := self._waiting.get(key)) is not None:
                waiting.pop(wake, None)
                if not waiting:
                    del self._waiting[key]

    def _on_template(self, _: PodTemplate | None, new: PodTemplate | None) -> None:
        if new is not None:
            for wake in self._waiting.pop((new.ref.namespace, new.ref.name), ()):
                wake()


def pod_sets_of(core: Core, request: ProvisioningRequest, *, blank: bool = False) -> list[PodSet]:
    """Make a stand-in pod for each pod set. Raises `BadRequest` or `MissingTemplate`.

    With `blank`, only the counts matter, and a template may be missing.
    """
    meta, asked = request.metadata, request.spec.pod_sets
    if not 1 <= len(asked) <= _MOST_POD_SETS:
        raise BadRequest(f"spec.podSets has {len(asked)} entries; give 1 to {_MOST_POD_SETS}")
    pod_sets = []
    for number, each in enumerate(asked):
        name = each.pod_template_ref.name
        if each.count < 1:
            raise BadRequest(f"spec.podSets[{number}].count is {each.count}; ask for 1 or more")
        found = core.cluster.store[PodTemplate].get(name, meta.namespace)
        if found is None and not blank:
            raise MissingTemplate(meta.namespace, name)
        template = found.template if found else PodTemplateSpec()
        spec = core.cluster.templates.defaulted(template.spec, meta.namespace)
        template = replace(template, spec=spec)
        pod = template.stand_in(meta.namespace, f"{meta.name}-{number}", f"{meta.uid}/{number}")
        pod_sets.append(PodSet(Applicant(pod, core.shapes.of(pod), True), each.count, name))
    return pod_sets


def valid_seconds(request: ProvisioningRequest) -> float:
    """`ValidUntilSeconds`, or for ever if that is not a positive integer."""
    text = request.spec.parameters.get("ValidUntilSeconds", "").removeprefix("+")
    is_integer = text.isascii() and text.isdecimal() and len(text) < 19
    return int(text) if is_integer and int(text) > 0 else math.inf


def workload_of(request: ProvisioningRequest) -> Ref | None:
    """The Workload that owns the request, if one does."""
    owner = request.metadata.controller
    if owner is None or owner.kind != Workload.KIND.name:
        return None
    return Ref(Workload.KIND, request.metadata.namespace, owner.name, owner.uid)
