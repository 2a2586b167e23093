"""Taints and tolerations."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from moorage.kube.meta import Fields

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Taint(Fields, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""
    time_added: datetime | None = None
    """Read only so that it survives when the whole list is written."""

    @property
    def is_hard(self) -> bool:
        return self.effect != "PreferNoSchedule"


class Toleration(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator == "Exists":
            return True
        if self.operator in ("Gt", "Lt"):
            given, bound = _int64(taint.value), _int64(self.value)
            if given is None or bound is None:
                return False
            return given > bound if self.operator == "Gt" else given < bound
        return self.operator in ("", "Equal") and self.value == taint.value


def _int64(text: str) -> int | None:
    """Kubernetes takes no plus sign or leading zero here."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)
