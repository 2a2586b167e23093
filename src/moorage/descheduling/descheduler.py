"""The feature: passes on their interval, and the moves and jobs that are under way."""

import logging
from collections.abc import Iterable

from moorage.descheduling.framework.passes import Pass
from moorage.descheduling.framework.policy import (
    KINDS,
    MIGRATION_CONTROLLER,
    DeschedulerPolicy,
    read_policy,
)
from moorage.descheduling.migration.rules import MigrationRules
from moorage.descheduling.moves import Move
from moorage.descheduling.registry import build_profile
from moorage.descheduling.world import World
from moorage.feature import Blocked, Core
from moorage.kube.errors import BadValue, in_field
from moorage.kube.pod import Pod
from moorage.kube.text import printable

_log = logging.getLogger("moorage")

_SETTLING_SECONDS = 0.001
"""In a simulation, whatever else happens at the moment of a pass comes first."""


class Descheduler:
    def __init__(self, core: Core) -> None:
        """Raises `InputError` for a bad configuration."""
        document = core.settings.document(*KINDS)
        try:
            policy = read_policy(document.body) if document else DeschedulerPolicy()
            self.world = world = World(core, policy)
            self.profiles = [build_profile(each, world) for each in policy.profiles]
            world.jobs.default_rules = self._job_rules()
        except BadValue as fault:
            assert document is not None
            raise document.error(fault) from None
        self._pass: Pass | None = None
        self._is_pass_due = False
        self._last_error = ""
        world.moves.listeners.append(self._note)

    @property
    def is_busy(self) -> bool:
        world = self.world
        return bool(self._is_pass_due or self._pass or world.mover.work or world.jobs.work)

    def start(self) -> None:
        self.world.mover.resume(self._is_wanted)
        self.world.jobs.resume()
        if any(profile.deschedulers or profile.balancers for profile in self.profiles):
            self._plan_pass(_SETTLING_SECONDS, awaited=True)

    def step(self) -> None:
        world = self.world
        world.clearings.find_resumed_holds()
        if world.mover.work or world.jobs.work:
            world.mover.work.run()
            world.jobs.work.run()
        elif self._pass is not None:
            self._pass.advance()
            if self._pass.is_over:
                self._report(self._pass)
                self._pass = None
        elif self._is_pass_due:
            self._is_pass_due = False
            self._plan_pass(world.policy.interval_seconds)
            self._pass = self.begin_pass()

    def blocked(self) -> Iterable[Blocked]:
        """A move takes only free room, so nothing here ever asks for nodes or victims."""
        return ()

    def begin_pass(self) -> Pass:
        self.world.disruptions.tidy()
        for meter in self.world.meters:
            meter.tidy()
        return Pass(self.world, self.profiles)

    def _plan_pass(self, seconds: float, *, awaited: bool = False) -> None:
        def fall_due() -> None:
            self._is_pass_due = True

        self.world.clock.after(seconds, fall_due, awaited=awaited)

    def _report(self, done: Pass) -> None:
        error = done.status.error
        counters = self.world.core.cluster.counters
        counters["descheduling_passes", "error" if error else "ok"] += 1
        if error and error != self._last_error:
            _log.warning("descheduling: %s", printable(error))
        self._last_error = error
        for move in done.dry_moves:
            counters["evictions", "dry_run"] += 1
            _log.info("dry run: %s", printable(f"{move.pod.ref}: {move.description}"))

    def _note(self, move: Move, sign: int) -> None:
        for strategy in self.world.strategies:
            strategy.note(move, sign)

    def _is_wanted(self, profile_name: str, pod: Pod) -> bool:
        """The configuration may have changed since a move was recorded."""
        return any(
            each.name == profile_name and not each.is_dry_run and each.evictor.is_evictable(pod)
            for each in self.profiles
        )

    def _job_rules(self) -> MigrationRules:
        """Users' jobs follow the first MigrationController arguments in any profile."""
        for spec in self.world.policy.profiles:
            if (given := spec.args.get(MIGRATION_CONTROLLER)) is not None:
                with in_field(f"{given.field}.args"):
                    return self.world.jobs.rules.get(spec.name) or MigrationRules(
                        given.args, self.world
                    )
        return next(iter(self.world.jobs.rules.values()), None) or MigrationRules({}, self.world)
