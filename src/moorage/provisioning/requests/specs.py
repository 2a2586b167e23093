"""What a request's spec asks for."""

import math

from msgspec.structs import replace

from moorage.feature import Core
from moorage.kube.errors import shown
from moorage.kube.pod import PodTemplateSpec
from moorage.kube.provisioning import PodTemplate, ProvisioningRequest
from moorage.placement.applicant import Applicant
from moorage.placement.units import PodSet

_MOST_POD_SETS = 32


class BadRequest(Exception):
    """Upstream's CRD would have refused it. moorage's own limits no value."""


class MissingTemplate(Exception):
    def __init__(self, namespace: str, name: str) -> None:
        super().__init__(f"there is no PodTemplate {shown(name)} in the namespace {namespace}")
        self.name = name


def pod_sets_of(core: Core, request: ProvisioningRequest, *, blank: bool = False) -> list[PodSet]:
    """With `blank` only the counts are read. Raises `BadRequest` or `MissingTemplate`."""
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
    return int(text) or math.inf if is_integer else math.inf
