"""The terms of a move that a plugin asks for directly, with no PodMigrationJob."""

import logging

from moorage.cluster.outbox import Outbox
from moorage.cluster.sure_writes import Ended, PodEnd
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.sponsor import Sponsor
from moorage.kube.text import printable

_log = logging.getLogger("moorage")


class PluginSponsor(Sponsor):
    """Reports a refused eviction, and leaves the pod to the next pass."""

    def __init__(self, outbox: Outbox, *, warns: bool) -> None:
        self._outbox = outbox
        self._warns = warns

    def tries_again(self, move: Move, ended: Ended) -> bool:
        if ended.answer is PodEnd.REFUSED:
            pod, cause = move.pod.ref, move.cause
            _log.info("the eviction of %s was refused: %s", pod, printable(ended.message))
            if self._warns:
                text = f"{cause.asker} could not evict the pod: {ended.message}"
                self._outbox.warn(
                    pod, "EvictionFailed", text, action="Descheduling", source=cause.profile
                )
        return False
