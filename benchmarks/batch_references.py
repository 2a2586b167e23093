"""Plain batch schedulers over a count of like nodes, which share no code with moorage.

EASY++ is that of Tsafrir, Etsion and Feitelson: it predicts a run time from the user's last two,
falls back on the limit if that is outlived, and backfills the shortest first.

Given `protect_after`, the rules are those of moorage's plans: the head is protected only once it
has waited so long, and all others go by the shorter limit. With one queue of whole nodes, moorage
starts every job at the same time as this model does.
"""

import heapq
import math
from collections import defaultdict, deque
from typing import NamedTuple

POLICIES = ("whatever fits", "EASY", "EASY++")
PLANS = "plans"


class BatchJob(NamedTuple):
    """One job, with its times in seconds."""

    number: int
    submitted: float
    run: float
    limit: float
    nodes: int
    user: str


def starts(
    jobs: list[BatchJob], nodes: int, policy: str, protect_after: float = 0
) -> dict[int, float]:
    """Return when each job starts, by number. `jobs` are in order of submission."""
    machine = _Machine(nodes, policy, protect_after)
    arrivals = deque(jobs)
    now = -math.inf
    while arrivals or machine.events:
        now = min(
            machine.due_at if machine.due_at > now else math.inf,
            arrivals[0].submitted if arrivals else math.inf,
            machine.events[0][0] if machine.events else math.inf,
        )
        machine.advance(now)
        while arrivals and arrivals[0].submitted == now:
            machine.submit(arrivals.popleft())
        machine.schedule(now)
    return machine.started


class _Machine:
    """The queue and the running jobs under one policy."""

    def __init__(self, nodes: int, policy: str, protect_after: float) -> None:
        self.started: dict[int, float] = {}
        self.events: list[tuple[float, BatchJob]] = []
        """When a job ends or outlives its prediction."""
        self._free = nodes
        self._policy = policy
        self._protect_after = math.inf if policy == "whatever fits" else protect_after
        self._queue: list[BatchJob] = []
        self._running: dict[BatchJob, float] = {}
        """The expected end of each."""
        self._predicted: dict[BatchJob, float] = {}
        self._history: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=2))

    @property
    def due_at(self) -> float:
        """From when the head of the queue is protected."""
        return self._queue[0].submitted + self._protect_after if self._queue else math.inf

    def submit(self, job: BatchJob) -> None:
        past = self._history[job.user]
        is_known = self._policy == "EASY++" and len(past) == 2
        self._predicted[job] = min(job.limit, sum(past) / 2) if is_known else job.limit
        self._queue.append(job)

    def advance(self, now: float) -> None:
        while self.events and self.events[0][0] == now:
            _, job = heapq.heappop(self.events)
            if now >= self.started[job.number] + job.run:
                del self._running[job]
                self._free += job.nodes
                self._history[job.user].append(job.run)
            else:
                self._predicted[job] = job.limit
                self._expect(job)

    def schedule(self, now: float) -> None:
        while self.due_at <= now and self._queue[0].nodes <= self._free:
            self._start(self._queue[0], now)
        shadow, spare = self._shadow(self._queue[0]) if self.due_at <= now else (math.inf, 0)
        others = [job for job in self._queue if job.nodes <= self._free]
        if self._policy in ("EASY++", PLANS):
            others.sort(key=self._predicted.__getitem__)
        for job in others:
            is_in_time = now + self._predicted[job] <= shadow
            if job.nodes <= self._free and (is_in_time or job.nodes <= spare):
                spare -= 0 if is_in_time else job.nodes
                self._start(job, now)

    def _shadow(self, head: BatchJob) -> tuple[float, int]:
        """Return when the head will fit, and how many nodes are to spare then."""
        free, shadow = self._free, -math.inf
        for job, end in sorted(self._running.items(), key=lambda each: each[1]):
            if free >= head.nodes and end > shadow:
                break
            free, shadow = free + job.nodes, end
        return shadow, free - head.nodes

    def _start(self, job: BatchJob, now: float) -> None:
        self._queue.remove(job)
        self._free -= job.nodes
        self.started[job.number] = now
        self._expect(job)

    def _expect(self, job: BatchJob) -> None:
        start = self.started[job.number]
        self._running[job] = start + self._predicted[job]
        heapq.heappush(self.events, (start + min(job.run, self._predicted[job]), job))
