"""What a shadow reports, one line each."""

from typing import Literal

import msgspec

from moorage.kube.text import printable

SECOND_LOOK_SECONDS = 3
"""The other scheduler counts pods before their binds show, and our watches run apart from one
another. So a verdict against it is reported only if it still holds this much later."""


class Disagreement(msgspec.Struct, frozen=True):
    """A pod that the other scheduler bound where it does not fit, or refused though it does."""

    pod: str
    scheduler: str
    action: Literal["bound", "refused"]
    node: str
    """Where the other scheduler bound the pod, or where moorage would have."""
    reason: str
    """Of whichever of the two says no."""

    def __str__(self) -> str:
        if self.action == "bound":
            what = f"bound it to {self.node}, which moorage refuses: {self.reason}"
        else:
            what = f"refused it, but moorage finds room on {self.node}: {self.reason}"
        return printable(f"{self.pod}: {self.scheduler} {what}")


class SplitGang(msgspec.Struct, frozen=True, rename="camel"):
    """A gang of which the other scheduler has bound some members, but fewer than its minimum."""

    gang: str
    scheduler: str
    bound: int
    minimum: int
    stranded_gpus: float
    """What the bound members take while they wait for the others."""
    action: Literal["split"] = "split"

    def __str__(self) -> str:
        return printable(
            f"gang {self.gang}: {self.scheduler} split it, binding {self.bound:,} of the "
            f"{self.minimum:,} pods that must start together, which strands "
            f"{self.stranded_gpus:,g} GPU{'' if self.stranded_gpus == 1 else 's'}"
        )


class Misadmission(msgspec.Struct, frozen=True, rename="camel"):
    """A Workload that was admitted though it cannot start, or is kept queued though it can."""

    workload: str
    job: str
    """As its user knows it."""
    cluster_queue: str
    action: Literal["admitted", "queued"]
    reason: str

    def __str__(self) -> str:
        what = f"admitted it, which moorage refuses: {self.reason}"
        if self.action == "queued":
            what = f"keeps it waiting, but moorage would admit it: {self.reason}"
        return printable(f"{self.job}: ClusterQueue {self.cluster_queue} {what}")


Finding = Disagreement | SplitGang | Misadmission
