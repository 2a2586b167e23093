"""One process's unreliable line to the API server: its watches and its writes."""

from collections import Counter, deque
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

from moorage.kube.meta import Ref
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS, Bind, Create, Event, Outcome, Result

_DELAYS = (0, 0.5, 2, SERVER_TIMEOUT_SECONDS - 0.5)
_REFUSED = Outcome(Result.REFUSED, "the request was never sent")
DENIED = Outcome(Result.REFUSED, "ValidatingAdmissionPolicy denied the request", 422)
_IN_DOUBT = Outcome(Result.IN_DOUBT, "the connection broke")


class Weather(NamedTuple):
    """The chance of each fault: per write, per watch event, or per step that writes."""

    refused: float = 0
    lost: float = 0
    unanswered: float = 0
    delayed: float = 0
    lag: float = 0
    relist: float = 0
    restart: float = 0
    pause: float = 0
    outage: float = 0
    mishap: float = 0

    @classmethod
    def drawn(cls, dice):
        """Some faults are left out, as one kind can hide another."""
        worst = cls(0.15, 0.15, 0.15, 0.4, 0.15, 0.05, 0.08, 0.04, 0.03, 0.1)
        return cls(*(chance * dice.choice([0, 0.3, 1]) for chance in worst))


class Knowledge(NamedTuple):
    """What one process has been told."""

    objects: dict
    """The newest body of each, by UID."""
    bound: set
    """The UIDs of the pods that it ever knew to be bound."""

    def copy(self):
        return Knowledge(self.objects.copy(), self.bound.copy())


class Feed:
    """The watch of one kind. Events come in order, but as late as the weather makes them."""

    def __init__(self, line, type_):
        self._line = line
        self._shelf = line.server[type_]
        self._events = deque()
        self._refs = {}
        self._stalled_until = 0
        self._must_relist = False

    def add(self, event):
        """A new version, or the `Ref` of a deleted object."""
        line = self._line
        self._events.append(event)
        if self._stalled_until <= line.now:
            self._must_relist |= line.happens(line.world.weather.relist)
            if self._must_relist or line.happens(line.world.weather.lag):
                self._stall()

    def list_at_start(self):
        for key in sorted(self._shelf.by_name):
            self._refs[key] = self._shelf.by_name[key].ref
            self._line.observe(self._shelf.by_name[key])

    def note(self, ref):
        self._refs.setdefault((ref.namespace, ref.name), ref)

    def deliver(self):
        """Whether all has been delivered."""
        line = self._line
        if self._stalled_until > line.now:
            return False
        if self._must_relist:
            self._relist()
        while self._events:
            event = self._events.popleft()
            ref = event if type(event) is Ref else event.ref
            key = ref.namespace, ref.name
            if event is not ref:
                if self._refs.get(key, ref) != ref:
                    line.forget(self._refs[key])
                self._refs[key] = ref
                line.observe(event)
            elif self._refs.get(key) == ref:
                line.forget(self._refs.pop(key))
            if self._events and line.happens(line.world.weather.lag / 4):
                self._stall()
                return False
        return True

    def _stall(self):
        self._stalled_until = self._line.now + self._line.dice.choice([0.25, 1, 4, 25])
        self._line.server.clock.at(self._stalled_until, lambda: None)

    def _relist(self):
        """What happened meanwhile is never told, and what was told already is told again."""
        self._must_relist = False
        missing = [ref for key, ref in self._refs.items() if key not in self._shelf.by_name]
        listed = [self._shelf.by_name[key] for key in sorted(self._shelf.by_name)]
        self._events = deque(listed + missing)


class Line:
    """Once it is cut, writes on their way still land, but nobody hears of it."""

    def __init__(self, world, engine):
        self.world, self.engine = world, engine
        self.server, self.dice = world.server, world.dice
        self.knowledge = Knowledge({}, set())
        self.out_until = 0
        self.denials = Counter()
        """By pod, how many Binds in a row this process has heard a policy refuse."""
        self._gone = set()
        self._feeds = {each.KIND: Feed(self, each) for each in engine.types}
        self._behind = {}
        self._answers = []
        self._decided_on = []
        for feed in self.dice.sample(list(self._feeds.values()), len(self._feeds)):
            feed.list_at_start()

    @property
    def now(self):
        return self.server.clock.now

    def happens(self, chance):
        return chance > 0 and self.dice.random() < chance

    def on_change(self, old, new):
        if feed := self._feeds.get((new or old).kind):
            feed.add(new or old.ref)
            self._behind[feed] = None

    def deliver(self):
        """An answer and its echo come in either order, and so do the kinds."""
        news = [partial(self._settle, *each) for each in self._answers]
        news += [partial(self._drain, feed) for feed in self._behind]
        self._answers = []
        self.dice.shuffle(news)
        for tell in news:
            tell()
            if decided := len(self.engine.core.cluster.outbox) - len(self._decided_on):
                self._decided_on += [self.knowledge.copy()] * decided

    def step(self, may_bind):
        """Each write, with what was known when it was decided: some are decided on an answer."""
        writes, earlier, self._decided_on = self.engine.step(may_bind), self._decided_on, []
        knowledge = chain(earlier, repeat(writes and self.knowledge.copy()))
        return [each for each in zip(writes, knowledge, strict=False) if type(each[0]) is not Event]

    def observe(self, stored):
        self.world.log("  sees", stored)
        self._learn(stored)
        self.engine.observe(stored.view)

    def forget(self, ref):
        self.world.log(f"  sees {ref.kind.name} {ref.name} gone")
        self.knowledge.objects.pop(ref.uid, None)
        self._gone.add(ref.uid)
        self.engine.forget(ref)

    def send(self, write, land):
        """`land` carries the write out, and returns its outcome. Returns whether it will."""
        weather, clock = self.world.weather, self.server.clock

        def delay():
            return self.dice.choice(_DELAYS) if self.happens(weather.delayed) else 0

        def answer(outcome, stored=None):
            clock.after(delay(), lambda: self._answers.append((write, outcome, stored)))

        def land_and_answer():
            outcome = land()
            answer(outcome, outcome.stored and self.world.last_version(outcome.stored))

        if self.happens(weather.refused):
            answer(_REFUSED)
            return False
        if self.now < self.out_until or self.happens(weather.lost):
            answer(_IN_DOUBT)
            return False
        if self.happens(weather.unanswered):
            answer(_IN_DOUBT)
            clock.after(self.dice.choice(_DELAYS), land)
        else:
            clock.after(delay(), land_and_answer)
        return True

    def _drain(self, feed):
        if feed.deliver():
            del self._behind[feed]

    def _settle(self, write, outcome, stored):
        self.world.log(f"  hears {outcome.result.value} of", write)
        if isinstance(write, Bind) and outcome.result is Result.DONE:
            self.knowledge.bound.add(write.target.uid)
        if isinstance(write, Bind):
            uid = write.target.uid
            self.denials[uid] = self.denials[uid] + 1 if outcome is DENIED else 0
            if pod := self.knowledge.objects.get(uid):
                self.world.referee.planned_starts.note_room(pod)
        if stored is not None:
            self._learn(stored)
            if isinstance(write, Create):
                self._feeds[write.kind].note(stored.ref)
        self.engine.settle(write, outcome)

    def _learn(self, stored):
        meta = stored.view.metadata
        old = self.knowledge.objects.get(meta.uid)
        is_newer = not old or int(old["metadata"]["resourceVersion"]) < int(meta.resource_version)
        if is_newer and meta.uid not in self._gone:
            self.knowledge.objects[meta.uid] = stored.body
            if stored.kind.name == "Pod" and stored.view.spec.node_name:
                self.knowledge.bound.add(meta.uid)
