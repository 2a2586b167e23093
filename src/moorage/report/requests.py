"""Why a ProvisioningRequest waits: which pod set is short, and why each group cannot help."""

from collections.abc import Iterable, Iterator
from typing import TypedDict

from moorage.kube.text import printable
from moorage.provisioning.requests.refusal import RequestJudgement
from moorage.report.text import table


class GroupExplanation(TypedDict):
    """Why one node group cannot help a request."""

    name: str
    reason: str


class RequestExplanation(TypedDict):
    """One waiting ProvisioningRequest in `explain`'s JSON output."""

    provisioningRequest: str
    """As `namespace/name`."""
    message: str
    podSet: str | None
    """The template of the pod set that is short, if one is."""
    groups: list[GroupExplanation]


def request_explanation(judgement: RequestJudgement) -> RequestExplanation:
    unmet = judgement.unmet
    short = unmet.shortfall.pod_set if unmet else None
    groups = (unmet.groups if unmet else None) or ()
    return {
        "provisioningRequest": str(judgement.request),
        "message": judgement.message,
        "podSet": short.name if short else None,
        "groups": [{"name": str(group), "reason": reason} for group, reason in groups],
    }


def request_lines(judgements: Iterable[RequestJudgement]) -> Iterator[str]:
    for request, message, unmet in judgements:
        yield printable(f"ProvisioningRequest {request}")
        if unmet is None or not unmet.groups:
            yield printable(f"  {message}")
            continue
        yield printable(f"  {unmet.headline}.")
        rows = [(str(group), reason) for group, reason in unmet.groups]
        yield from ("", *table([("node group", "why it cannot help"), *rows], "<<"), "")
