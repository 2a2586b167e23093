"""Plays one seed: a storm of faults, a calm, and then the end of all work."""

import logging
import random
import traceback
from dataclasses import replace
from functools import partial

from moorage.engine import Engine
from moorage.kube.document import Document
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS, Bind, Create
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.faults import facts, rest
from tests.faults.line import DENIED, Line, Weather
from tests.faults.mishaps import Mishaps
from tests.faults.referee import Broken, Referee
from tests.faults.seeds import story_for

CALM_SECONDS = 900
_MOST_CALMS = 4
_MOST_STEPS_AT_ONCE = 100
_SCHEDULERS = frozenset({"default-scheduler", "volcano"})
_SKEWS = (0, 0, 0, -3, 3)


class World(Simulation):
    """`trace` hears of all that happens: a time, some words, and perhaps an object or a write."""

    def __init__(self, seed, trace=None, story=None):
        self.story = story = story or story_for(seed)
        self.dice = random.Random(f"faults {seed}")
        self.weather = Weather.drawn(self.dice)
        self.line = None
        self.skew = 0
        """How far this process's clock is ahead of the server's."""
        self._trace = trace
        self._asleep_until = 0
        self._last_versions = {}
        super().__init__([Document(each, f"seed {seed}") for each in story.objects], Options())
        self.settings = replace(self.settings, scheduler_names=_SCHEDULERS)
        self.mishaps = Mishaps(self.server, self.dice, self.log, story.mishaps)
        self.referee = Referee(self)
        self.server.listen(self._on_change)

    def start_engine(self):
        """Processes come and go in `_play_until`."""

    def _note_eviction(self, pod):
        if self.line is not None:
            super()._note_eviction(pod)

    def log(self, words, subject=None):
        if self._trace:
            self._trace(self.now - self.start, words, subject)

    def truth(self):
        """The server's objects, by kind."""
        return facts.by_kind(each.body for each in self.server)

    def last_version(self, view):
        return self._last_versions[view.metadata.uid]

    def play(self):
        """The first promise that was broken, or None."""
        logger, complaints = logging.getLogger("moorage"), _Complaints()
        logger.addHandler(complaints)
        try:
            self._play_until(self.start + self.story.storm)
            self.log("the faults stop")
            self.weather = Weather()
            self._come_to_rest()
            if self.mishaps.lose_patience():
                self._come_to_rest()
            self.referee.uphold("progress", rest.overlooked(self))
            self.referee.note_rest()
            self.referee.uphold("leaks", rest.orphaned_holds(self))
            self.mishaps.end_all_work()
            self._play_until(self.now + CALM_SECONDS)
            self.referee.uphold("leaks", rest.leftovers(self))
        except Broken as broken:
            return complaints.first or broken
        except Exception:
            return Broken("exceptions", traceback.format_exc())
        finally:
            logger.removeHandler(complaints)
        return complaints.first

    def _come_to_rest(self):
        """Play a calm, and more of them while work still starts or stops."""
        for _ in range(_MOST_CALMS):
            self._play_until(self.now + CALM_SECONDS)
            if self.referee.outcomes.is_at_rest:
                break
        self.referee.outcomes.note_rest()

    def _on_change(self, old, new):
        if new is not None:
            self._last_versions[new.view.metadata.uid] = new
        if self.line is not None:
            self.line.on_change(old, new)

    def _play_until(self, end):
        clock = self.server.clock
        while True:
            self._settle()
            if self.now >= end:
                return
            wake_at = self._asleep_until
            if wake_at <= self.now:
                wake_at = self.engine.wake_at and self.engine.wake_at - self.skew
            clock.now = min(each for each in (end, clock.next_at, wake_at) if each is not None)

    def _settle(self):
        for _ in range(_MOST_STEPS_AT_ONCE):
            self.server.clock.run_due()
            if self._asleep_until > self.now or not self._step():
                return
        raise Broken("progress", "the engine never comes to rest")

    def _step(self):
        """Whether there is more to do at this moment."""
        if self.line is None:
            self.log("a process starts")
            self.skew = self.dice.choice(_SKEWS) if any(self.weather) else 0
            self.engine = Engine(self.settings, self.now + self.skew)
            self.line = Line(self, self.engine)
        engine, line, weather = self.engine, self.line, self.weather
        engine.advance(self.now + self.skew)
        line.deliver()
        is_lane_full = line.happens(weather.delayed / 4)
        writes = line.step(may_bind=not is_lane_full)
        self.referee.note_decisions(writes)
        if writes and line.happens(weather.restart):
            self._send(self.dice.sample(writes, self.dice.randint(0, len(writes))))
            self.log("the process dies")
            self.line = None
            self._asleep_until = self.now + SERVER_TIMEOUT_SECONDS + self.dice.choice([0, 15])
            return True
        if writes and line.happens(weather.outage):
            self.log("the server stops answering this process")
            line.out_until = self.now + self.dice.choice([3, 20])
        self._send(writes)
        if writes and line.happens(weather.pause):
            self.log("the process is paused, so that its clock jumps")
            self._asleep_until = self.now + self.dice.choice([5, 20, 100])
        return bool(writes) or engine.is_busy

    def _send(self, writes):
        for write, knowledge in writes:
            will_land = self.line.send(write, partial(self._land, write, knowledge))
            self.log("sends" if will_land else "sends in vain", write)
            if self.line.happens(self.weather.mishap):
                self.mishaps.strike(write)

    def _land(self, write, known):
        before = self.server.find(write.target) if hasattr(write, "target") else None
        is_denied = type(write) is Bind and before and self.mishaps.refuses(before.body)
        outcome = DENIED if is_denied else self.connection.carry_out(write)
        self.log(f"  lands as {outcome.result.value}:", write)
        if before and (after := self.last_version(before.view)) is not before:
            self.referee.note_landing(write, before.body, after.body, known)
        elif type(write) is Create and outcome.stored:
            self.referee.note_creation(write.body, known)
        return outcome


class _Complaints(logging.Handler):
    """The engine logs, and survives, the exceptions that one object sets off."""

    first = None

    def emit(self, record):
        if record.levelno >= logging.ERROR or record.exc_info:
            self.first = self.first or Broken("exceptions", self.format(record))
