"""The feature: passes on their interval, and the moves and jobs that are under way."""

import logging
from collections.abc import Iterable

from moorage.cluster.work import WorkQueue
from moorage.descheduling.framework.pass_state import PassState
from moorage.descheduling.framework.passes import Pass
from moorage.descheduling.framework.policy import (
    KINDS,
    MIGRATION_CONTROLLER,
    DeschedulerPolicy,
    read_policy,
)
from moorage.descheduling.framework.sponsor import PluginSponsor
from moorage.descheduling.framework.strategy import Strategy
from moorage.descheduling.migration.controller import MigrationJobs
from moorage.descheduling.migration.rules import MigrationRules
from moorage.descheduling.registry import ProfileBuilder
from moorage.descheduling.usage.meters import Meters
from moorage.feature import Core, Waiting
from moorage.kube.errors import BadValue, in_field
from moorage.kube.pod import Pod
from moorage.kube.text import printable

_log = logging.getLogger("moorage")

_SETTLING_SECONDS = 0.001
"""In a simulation, whatever else happens at the moment of a pass comes first."""


class Descheduler:
    """Runs a pass of the configured plugins at each interval, and serves PodMigrationJobs."""

    def __init__(self, core: Core) -> None:
        """Raises `InputError` for a bad configuration."""
        self.core = core
        self._cluster = cluster = core.cluster
        self.mover = mover = core.shared_mover()
        mover.on_restore = self._resume
        self._jobs = MigrationJobs(cluster, core.ledger, mover)
        self._meters = Meters(cluster, mover.moves)
        self.kinds = self._meters.polled
        document = core.settings.document(*KINDS)
        try:
            policy = read_policy(document.body) if document else DeschedulerPolicy()
            self.state = PassState(policy, mover.moves)
            self._sponsor = PluginSponsor(cluster.outbox, warns=policy.reports_refusals)
            self.builder = ProfileBuilder(
                core, mover, self.state, self._sponsor, self._jobs, self._meters
            )
            self.profiles = [self.builder.build(each) for each in policy.profiles]
            self._jobs.default_rules = self._job_rules()
        except BadValue as fault:
            assert document is not None
            raise document.error(fault) from None
        self._pass: Pass | None = None
        self._next_pass: WorkQueue[None] = WorkQueue(cluster.clock)
        self._last_error = ""

    @property
    def is_busy(self) -> bool:
        return bool(self._next_pass or self._pass or self.mover.is_busy or self._jobs.is_busy)

    @property
    def minds_finished_pods(self) -> bool:
        """Whether any plugin removes pods by their state, or is a third party's."""
        plugins = (each for one in self.profiles for each in (*one.deschedulers, *one.balancers))
        return any(not isinstance(each, Strategy) or each.minds_finished_pods for each in plugins)

    def load(self) -> None:
        if any(profile.deschedulers or profile.balancers for profile in self.profiles):
            self._next_pass.add_at(self._cluster.clock.now + _SETTLING_SECONDS, None, awaited=True)

    def step(self) -> None:
        if self.mover.is_busy or self._jobs.is_busy:
            self._jobs.step()
            self.mover.step()
        elif self._pass is not None:
            self._pass.advance()
            if self._pass.is_over:
                self._report(self._pass)
                self._pass = None
        else:
            for _ in self._next_pass.take():
                due = self._cluster.clock.now + self.state.policy.interval_seconds
                self._next_pass.add_at(due, None)
                self._pass = self.begin_pass()

    def waiting(self) -> Iterable[Waiting]:
        """Return nothing, as a move takes only free room and never asks for nodes or victims."""
        return ()

    def begin_pass(self) -> Pass:
        self._meters.tidy()
        return Pass(self.state, self.profiles, self.core.ledger, self.mover)

    def _resume(self) -> None:
        self.mover.resume(self._sponsor, self._is_wanted)
        self._jobs.resume()

    def _report(self, done: Pass) -> None:
        error, counters = done.status.error, self._cluster.counters
        counters["descheduling_passes", "error" if error else "ok"] += 1
        if error and error != self._last_error:
            _log.warning("descheduling: %s", printable(error))
        self._last_error = error
        for move in done.dry_moves:
            counters["evictions", "dry_run"] += 1
            _log.info("dry run: %s", printable(f"{move.pod.ref}: {move.description}"))

    def _is_wanted(self, profile_name: str, pod: Pod) -> bool:
        """Whether the configuration, which may have changed, still allows a recorded move."""
        return any(
            each.name == profile_name and not each.is_dry_run and each.evictor.is_evictable(pod)
            for each in self.profiles
        )

    def _job_rules(self) -> MigrationRules:
        """Return the rules for users' jobs: the first MigrationController arguments given."""
        built = self._jobs.rules
        for spec in self.state.policy.profiles:
            if (given := spec.args.get(MIGRATION_CONTROLLER)) is not None:
                with in_field(f"{given.field}.args"):
                    return built.get(spec.name) or self._jobs.read_rules(given.args, self.state)
        return next(iter(built.values()), None) or self._jobs.read_rules({}, self.state)
