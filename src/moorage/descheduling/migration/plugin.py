"""Koordinator's evict and filter plugin, which files a PodMigrationJob for each eviction."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import EvictOptions
from moorage.descheduling.framework.strategy import Protector
from moorage.descheduling.migration.rules import MigrationRules
from moorage.descheduling.moves import Move
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Mask


class MigrationController(Protector):
    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        self._profile, self._world = profile, profile.world
        self.rules = self._world.jobs.rules[profile.name] = MigrationRules(given, self._world)
        self._world.moves.listeners.append(self._note)

    def protection(self, pod: Pod) -> str:
        return self.rules.protection(pod)

    def delay(self, pod: Pod) -> str:
        return self._world.arbiter.delay(pod, self.rules, with_waiting=True)

    def reluctance(self, pod: Pod) -> str:
        refusal = self.protection(pod) or self.delay(pod)
        if not refusal and self.rules.rate_wait_seconds(pod):
            return "its workload or namespace had an eviction too recently"
        return refusal

    def objection(self, pod: Pod) -> str:
        return self.rules.objection(pod)

    def destinations(self) -> Mask:
        return self._world.ledger.nodes.matching(self.rules.nodes)

    def evict(self, pod: Pod, options: EvictOptions) -> bool:
        move = self._world.moves.of(pod)
        if move is None:
            return False
        # A place held for a job that cannot start would only be kept from others.
        if refusal := self.reluctance(pod):
            return self._profile.evictor.pass_over(pod, refusal)
        move.options = options.filled_from_context()
        move.carry = partial(self._world.jobs.file, rules=self.rules)
        self._world.arbiter.enter(move, pod)
        return True

    def _note(self, move: Move, sign: int) -> None:
        """A dry run files no job, but must count as if it had."""
        if sign < 0:
            self._world.arbiter.leave(move)
        elif (
            move.is_dry
            and move.profile == self._profile.name
            and self._profile.evictor.plugin is self
        ):
            self._world.arbiter.enter(move, move.pod)
