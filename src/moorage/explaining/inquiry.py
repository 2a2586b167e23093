"""From documents and names to answers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from moorage.explaining.changes.edits import Templates
from moorage.explaining.copies import Copies
from moorage.explaining.directory import Directory
from moorage.explaining.names import Names
from moorage.explaining.progress import Progress
from moorage.explaining.remedies import Prospects, prospects
from moorage.explaining.subjects import Subject, behind
from moorage.explaining.trail import Stage, Trail, follow
from moorage.explaining.trials import come_to_rest
from moorage.kube.document import Document
from moorage.kube.pools import SchedulerPool, pool_of
from moorage.kube.provisioning import ProvisioningRequest
from moorage.placement.verdict import Judgement
from moorage.provisioning.requests.refusal import RequestJudgement
from moorage.simulation.driver import Simulation
from moorage.simulation.snapshot import snapshot


class AsGiven(NamedTuple):
    """What was found before the engine decided anything."""

    had_started: bool = False
    pods: Sequence[Judgement] = ()
    request: RequestJudgement | None = None


class Answer(NamedTuple):
    """All that was found out about one subject."""

    subject: Subject
    given: AsGiven
    trail: Trail
    now: float
    prospects: Prospects | None = None
    """`None` unless it waits."""
    pool: SchedulerPool | None = None
    """That of the scheduler which serves the subject, if it has one."""
    translated: Callable[[str], str] = str
    """Puts the users' names into a line of the engine's."""

    @property
    def starts_now(self) -> bool:
        return self.trail.stage is Stage.STARTED and not self.given.had_started


class Inquiry:
    """Loads a cluster, and answers for the subjects that are named. Raises `InputError`."""

    def __init__(
        self,
        documents: Sequence[Document],
        scoring: str = "spread",
        now: float | None = None,
        pool: SchedulerPool | None = None,
    ) -> None:
        def load() -> Simulation:
            copy = snapshot(documents, scoring, now, pool)
            come_to_rest(copy)
            return copy

        self.simulation = snapshot(documents, scoring, now, pool)
        self._pool = pool
        self._for_pool = partial(Inquiry, documents, scoring, now)
        self._copies = Copies(self.simulation, load)
        self._progress: dict[Subject, Progress] = {}

    def answers(
        self,
        names: Sequence[str],
        most_pods: int | None = None,
        namespace: str | None = None,
        pools: Sequence[SchedulerPool] = (),
    ) -> list[Answer]:
        """Answer for each named subject. Call it once.

        Of each subject, at most `most_pods` are judged against every node. A subject whose
        scheduler has one of the `pools` is answered for that scheduler.
        """
        server = self.simulation.server
        directory = Directory(server, namespace)
        found = {name: directory.find(name) for name in names}
        given = {each: self._as_given(each, most_pods) for each in _each_once(found)}
        come_to_rest(self.simulation)
        # The engine may only just have made it, as it does a Job's Workload.
        for name in (name for name in names if not found[name]):
            directory = Directory(server, namespace)
            found[name] = directory.find(name)
            if not found[name]:
                raise directory.not_found(name)
        by_pool: dict[SchedulerPool | None, list[Subject]] = {}
        for each in _each_once(found):
            pool = pool_of(self._scheduler_of(each), pools) if pools else None
            by_pool.setdefault(pool, []).append(each)
        answers = {
            each: self._answer(each, given.get(each, AsGiven())) for each in by_pool.get(None, ())
        }
        for pool, subjects in by_pool.items():
            if pool is not None:
                answers |= self._for_pool(pool)._answers_for(subjects, most_pods)
        return [answers[each] for each in _each_once(found)]

    def _answers_for(self, subjects: list[Subject], most_pods: int | None) -> dict[Subject, Answer]:
        given = {each: self._as_given(each, most_pods) for each in subjects}
        come_to_rest(self.simulation)
        return {each: self._answer(each, given[each]) for each in subjects}

    def _scheduler_of(self, named: Subject) -> str:
        progress = self._progress_of(named)
        if pod := next(iter(progress.pods.values()), None):
            return pod.spec.scheduler_name
        specs = Templates(Trail(progress.subject, []), self.simulation).specs
        return str(specs[0].get("schedulerName", "")) if specs else ""

    def _progress_of(self, named: Subject) -> Progress:
        server = self.simulation.server
        subject = behind(named, server)
        if subject not in self._progress:
            self._progress[subject] = Progress(subject, self.simulation, subject.pods(server))
        return self._progress[subject]

    def _as_given(self, named: Subject, most_pods: int | None) -> AsGiven:
        engine, server = self.simulation.engine, self.simulation.server
        progress = self._progress_of(named)
        pending = [pod for pod in progress.pods.values() if pod.is_pending]
        stored, requests, request = named.stored(server), engine.requests, None
        if stored and requests and isinstance(stored.view, ProvisioningRequest):
            is_ours = stored.ref in requests.refs(waiting_only=False)
            request = requests.judge(stored.ref) if is_ours else None
        return AsGiven(progress.has_started, [*map(engine.explain, pending[:most_pods])], request)

    def _answer(self, named: Subject, given: AsGiven) -> Answer:
        simulation = self.simulation
        progress = self._progress_of(named)
        trail = follow(progress, simulation)
        # A queued Job that came unsuspended has since lost the pods that it made unadmitted.
        kept = [each for each in given.pods if each.pod.metadata.uid in progress.pods]
        given = given._replace(pods=kept)
        found = prospects(trail, simulation, self._copies) if trail.is_waiting else None
        return Answer(
            named, given, trail, simulation.now, found, self._pool, Names(simulation).translated
        )


def _each_once(found: dict[str, list[Subject]]) -> Iterator[Subject]:
    return iter(dict.fromkeys(each for subjects in found.values() for each in subjects))
