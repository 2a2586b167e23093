"""Koordinator's evict and filter plugin, which files a PodMigrationJob for each eviction."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protector import Protector
from moorage.descheduling.framework.protocols import EvictOptions
from moorage.descheduling.migration.controller import MigrationJobs
from moorage.disruption.moves.move import Move, MovePhase
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Mask


class MigrationController(Protector):
    """Refuses the pods that arbitration would, and has a job filed for each of the others."""

    def __init__(
        self, given: Mapping[str, Any], profile: DeschedulerProfile, jobs: MigrationJobs
    ) -> None:
        self._profile = profile
        self._jobs = jobs
        self._arbiter = jobs.arbiter
        self.rules = jobs.rules[profile.name] = jobs.read_rules(given, profile.state)
        profile.mover.moves.listeners.append(self._note)

    def protection(self, pod: Pod) -> str:
        return self.rules.protection(pod)

    def delay(self, pod: Pod) -> str:
        return self._arbiter.delay(pod, self.rules, with_waiting=True)

    def reluctance(self, pod: Pod) -> str:
        refusal = self.protection(pod) or self.delay(pod)
        if not refusal and self.rules.rate_wait_seconds(pod):
            return "its workload or namespace had an eviction too recently"
        return refusal

    def objection(self, pod: Pod) -> str:
        return self.rules.objection(pod)

    def destinations(self) -> Mask:
        return self._profile.ledger.nodes.matching(self.rules.nodes)

    def evict(self, pod: Pod, options: EvictOptions) -> bool:
        # A place held for a job that cannot start would only be kept from others.
        if refusal := self.reluctance(pod):
            return self._profile.evictor.pass_over(pod, refusal)
        move = self._profile.evictor.accept(
            pod, options, partial(self._jobs.file, rules=self.rules)
        )
        if move is not None:
            self._arbiter.enter(move, pod)
        return move is not None

    def _note(self, move: Move, sign: int) -> None:
        """Count a dry run's moves as if jobs had been filed for them."""
        if sign < 0:
            self._arbiter.leave(move)
        elif (
            move.phase is MovePhase.SUPPOSED
            and move.cause.profile == self._profile.name
            and self._profile.evictor.plugin is self
        ):
            self._arbiter.enter(move, move.pod)
