"""Why there is no room, as the code that refused recorded it."""

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from moorage.ledger.arrays import Values


class Subject(Enum):
    """What a filter reads, and so what must change before it answers differently."""

    NODE = "the Node object"
    ROOM = "the occupants on that node"
    VOLUMES = "storage objects"
    DEVICES = "ResourceSlices, and who has their devices"
    PEERS = "occupants on other nodes"
    TERMS = "the pod, or its access"
    PLUGIN = "whatever a third party likes"


class Reason(NamedTuple):
    """Why one filter refused a node."""

    text: str
    subject: Subject
    is_curable: bool = False
    """Whether evicting pods from the node might help."""
    is_about_pod: bool = False
    """It holds for every node alike, so it is told once and alone."""


Veto = tuple[Reason, Values]
"""A reason, and for each row asked about whether it applies."""


class Refusal(NamedTuple):
    """Why a pod or unit got no room: a message, and how many nodes gave each reason."""

    message: str
    nodes_by_reason: Mapping[Reason, int] = {}
    is_of_tree: bool = False
    """Whether the message is about a topology's domains, and says itself how many pods fit."""

    @property
    def subjects(self) -> set[Subject]:
        return {reason.subject for reason in self.nodes_by_reason}

    @classmethod
    def because(cls, message: str) -> "Refusal":
        """Make the refusal of a unit that no node was asked about."""
        return cls(message, {Reason(message, Subject.TERMS, is_about_pod=True): 0})

    @classmethod
    def counting(
        cls, nodes: int, counts: Mapping[Reason, int], notes: Iterable[str] = ()
    ) -> "Refusal":
        """Make a refusal from each reason's number of nodes, in kube-scheduler's words."""
        if not nodes:
            return cls("no nodes available to schedule pods", counts)
        # Reasons that differ only in whether they are curable are told as one.
        told: dict[tuple[str, bool], int] = {}
        for reason, count in counts.items():
            key = (reason.text, reason.is_about_pod)
            told[key] = told.get(key, 0) + count
        parts = [
            text if is_alone else f"{count} {text}" for (text, is_alone), count in told.items()
        ]
        return cls(f"0/{nodes} nodes are available: {', '.join([*sorted(parts), *notes])}.", counts)
