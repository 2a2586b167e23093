"""Why a ProvisioningRequest waits: which pod set is short, and why each group cannot help."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict

from moorage.kube.meta import Ref
from moorage.kube.text import printable
from moorage.provisioning.refusal import RequestJudgement
from moorage.report.text import table

_LEADS = ("provreq/", "provisioningrequest/")


class GroupExplanation(TypedDict):
    name: str
    reason: str


class RequestExplanation(TypedDict):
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


def requests_named(
    names: Sequence[str], requests: Iterable[Ref], pod_names: set[str]
) -> tuple[list[Ref], list[str]]:
    """The requests that are named, and the other names. A bare name is a pending pod's first."""
    spelled: dict[str, list[Ref]] = {}
    for ref in requests:
        for name in (ref.name, str(ref)):
            for lead in _LEADS if name in pod_names else ("", *_LEADS):
                spelled.setdefault(lead + name, []).append(ref)
    found = dict.fromkeys(ref for name in names for ref in spelled.get(name, ()))
    return list(found), [name for name in names if name not in spelled]


def request_lines(judgements: Iterable[RequestJudgement]) -> Iterator[str]:
    for request, message, unmet in judgements:
        yield printable(f"ProvisioningRequest {request}")
        if unmet is None or not unmet.groups:
            yield printable(f"  {message}")
            continue
        yield printable(f"  {unmet.headline}.")
        rows = [(str(group), reason) for group, reason in unmet.groups]
        yield from ("", *table([("node group", "why it cannot help"), *rows], "<<"), "")
