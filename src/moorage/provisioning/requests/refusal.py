"""Why a request has no room, kept as data for its condition and for `explain`."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.kube.meta import Ref
from moorage.placement.units import Shortfall
from moorage.provisioning.scale_up.estimates import GroupVerdict, why_no_group_helps


class Unmet(NamedTuple):
    """The pods of a request that found no room, and what each group said."""

    shortfall: Shortfall
    groups: Sequence[GroupVerdict] | None = None
    """`None` if its class never adds nodes."""

    @property
    def headline(self) -> str:
        placed, needed, pod_set, refusal = self.shortfall
        name = pod_set.name if pod_set else ""
        why = refusal.message.rstrip(".")
        return f"pod set {name} is short, and {placed} of {needed} pods fit: {why}"

    @property
    def message(self) -> str:
        return (
            self.headline
            if self.groups is None
            else f"{self.headline}. {why_no_group_helps(self.groups)}"
        )


class RequestJudgement(NamedTuple):
    """What `explain` says of one request."""

    request: Ref
    message: str
    unmet: Unmet | None = None
