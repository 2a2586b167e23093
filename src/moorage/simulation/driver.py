"""Runs the engine against the in-memory cluster, on a clock that skips idle time."""

from collections.abc import Callable, Iterable

from moorage.engine import OPTIONAL_FEATURES, Engine, Settings
from moorage.kube.document import Document
from moorage.kube.pod import Pod
from moorage.kube.selectors import Selector
from moorage.kube.times import format_time
from moorage.simulation.actors import start_actors
from moorage.simulation.connection import Connection, Watch
from moorage.simulation.forgetting import FinishedJobs
from moorage.simulation.input.scenario import Entry, Scenario
from moorage.simulation.input.timeline import InputPlayer
from moorage.simulation.operators.in_memory import Operators
from moorage.simulation.options import Options
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_ROUNDS_PER_OBJECT = 20
_SPARE_ROUNDS = 5000


class Simulation:
    """One run of the engine against an in-memory cluster.

    Configuration may be among `documents`. Raises `InputError`, when made or while it runs.
    """

    def __init__(
        self,
        documents: Iterable[Document],
        options: Options,
        *,
        is_timeless: bool = False,
        scheduler_names: frozenset[str] | None = None,
        node_selector: Selector | None = None,
    ) -> None:
        self.scenario = scenario = Scenario(documents)
        self.start = scenario.newest_time() if options.start is None else options.start
        self.end = None if options.until_seconds is None else self.start + options.until_seconds
        self.settings = Settings(
            scheduler_names=scheduler_names,
            features=frozenset(OPTIONAL_FEATURES),
            config=tuple(scenario.config),
            scoring=options.scoring,
            node_selector=node_selector,
        )
        self.server = ApiServer(
            self.start, scenario.last_version, scenario.uids, scenario.job_kinds
        )
        self.server.toleration_plugin = self.settings.toleration_plugin()
        self.connection = Connection(self.server)
        self.round_listeners: list[Callable[[], object]] = []
        """Called after each of the engine's steps."""
        self.moment_listeners: list[Callable[[], object]] = []
        """Called when all that happens at one moment has happened."""
        self.start_engine()
        self.server.eviction_listeners.append(self._note_eviction)
        entries = scenario.entries
        if is_timeless:
            in_order = sorted(entries, key=lambda entry: entry.arrives_after)
            entries = [Entry(each.document, each.kind, each.rank, 0.0, None) for each in in_order]
        InputPlayer(self.server, entries)
        self._finished: FinishedJobs | None = None
        self.garbage = start_actors(
            self.server,
            is_timeless=is_timeless,
            has_end=self.end is not None,
            runs_for=options.runs_for_seconds,
        )
        Operators(self.server)

    @property
    def now(self) -> float:
        return self.server.clock.now

    @property
    def notes(self) -> list[str]:
        """What could not be modelled."""
        calls = self.connection.skipped_calls.items()
        skipped = (
            f"{count} {point} calls of {name} were skipped" for (name, point), count in calls
        )
        return [*self.scenario.notes, *self.server.notes, *skipped]

    def start_engine(self) -> None:
        """Start a new engine, which knows only what it lists."""
        self.engine = Engine(self.settings, self.now)
        self.watch = Watch(self.server, self.engine.types)

    def forget_history(self) -> None:
        """Keep no routine Event and no finished Job, for a run whose end state nobody reads."""
        self.server.keeps_normal_events = False
        if not self.engine.minds_finished_pods:
            self._finished = FinishedJobs(self)

    def run(self) -> None:
        self.settle()
        while (moment := self._next_moment()) is not None:
            self.server.clock.now = moment
            if self._finished is not None:
                self._finished.sweep()
            self.settle()

    def catch_up(self) -> None:
        """Let the actors do what is due, and show the engine what has changed."""
        self.server.clock.run_due()
        if self._finished is not None:
            self._finished.sweep_pods()
        deleted, changed = self.watch.drain()
        engine = self.engine
        engine.advance(self.now)
        for ref in deleted:
            engine.forget(ref)
        for each in changed:
            engine.observe(each)

    def settle(self) -> None:
        """Play all that happens at this moment."""
        rounds, most_rounds = 0, _SPARE_ROUNDS
        while self._play_round():
            rounds += 1
            if rounds > most_rounds:
                most_rounds = _SPARE_ROUNDS + _ROUNDS_PER_OBJECT * len(self.server)
                if rounds > most_rounds:
                    raise RuntimeError(f"the engine never comes to rest at {format_time(self.now)}")
        for listener in self.moment_listeners:
            listener()

    def _play_round(self) -> bool:
        """Play one round, and return whether there is more to do at this moment."""
        self.catch_up()
        engine, carry_out = self.engine, self.connection.carry_out
        writes = engine.step()
        for write in writes:
            if (outcome := carry_out(write)) is not None:
                engine.settle(write, outcome)
        for listener in self.round_listeners:
            listener()
        if writes or engine.is_busy:
            return True
        return engine.wake_at is not None and engine.wake_at <= self.now

    def _note_eviction(self, pod: Stored[Pod]) -> None:
        # A pod with no grace period is marked and gone at once, and the watch tells only the last.
        if (record := self.engine.status().record) is not None:
            record.note_eviction(pod.view)

    def _next_moment(self) -> float | None:
        clock = self.server.clock
        horizon = self.end
        if horizon is None:
            horizon = _earliest(clock.next_awaited_at, self.engine.awaited_at)
        if horizon is None or horizon <= self.now:
            return None
        return _earliest(horizon, clock.next_at, self.engine.wake_at)


def _earliest(*moments: float | None) -> float | None:
    return min((each for each in moments if each is not None), default=None)
