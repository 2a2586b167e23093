"""Taints and tolerations."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from moorage.kube.meta import Fields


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
        return self.operator in ("", "Equal") and self.value == taint.value


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)
