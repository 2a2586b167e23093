"""Sends one eviction, finds out what became of it, and leaves its Event."""

from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING

from moorage.descheduling.moves import Move
from moorage.kube.migration import DeleteOptions, Preconditions
from moorage.kube.pod import Pod
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS, Delete, Evict, Outcome, Read, Result

if TYPE_CHECKING:
    from moorage.descheduling.world import World


class EvictionAnswer(Enum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    MISSING = "missing"
    """The pod is gone, or its name has another UID."""


Then = Callable[[EvictionAnswer, str], object]


class MoveEvictions:
    def __init__(self, world: "World") -> None:
        self._world = world

    def send(self, move: Move, then: Then, *, by_delete: bool = False) -> None:
        """`then` gets the answer and its message, perhaps at once."""
        world, options = self._world, move.options.delete_options or DeleteOptions()
        pod = world.store[Pod].find(move.pod.ref)
        wanted = options.preconditions or Preconditions()
        if pod is None or pod.is_leaving or wanted.uid not in ("", move.uid):
            then(EvictionAnswer.MISSING, "the pod is gone or terminating")
        elif refusal := self._refusal(move, pod, wanted, by_delete=by_delete):
            then(EvictionAnswer.REFUSED, refusal)
        else:
            move.is_evicting = True
            world.disruptions.spend(move)
            world.history.pass_on(move)
            write = (Delete if by_delete else Evict)(pod.ref, options.grace_period_seconds)
            world.outbox.send(write, partial(self._settle, move, then))

    def note_accepted(self, move: Move) -> None:
        world = self._world
        self.assume_accepted(move)
        world.core.cluster.counters["evictions", "accepted"] += 1
        message, source = move.description, move.profile or "moorage"
        world.outbox.tell(
            move.pod.ref, "Descheduled", message, action="Descheduling", source=source
        )

    def assume_accepted(self, move: Move) -> None:
        """For a pod that an earlier process evicted."""
        move.is_evicting = move.is_evicted = True
        self._world.steering.follow(move)

    def _refusal(self, move: Move, pod: Pod, wanted: Preconditions, *, by_delete: bool) -> str:
        world = self._world
        if wanted.resource_version not in ("", pod.metadata.resource_version):
            return "the pod does not meet deleteOptions.preconditions"
        if move.destination is not None and not world.places.can_take(pod, move):
            return f"the place on {move.destination.name} no longer suits the pod"
        refusal = world.disruptions.budget_refusal(pod) if by_delete else ""
        return refusal or world.disruptions.gang_refusal(pod)

    def _settle(self, move: Move, then: Then, outcome: Outcome) -> None:
        if outcome.result is Result.IN_DOUBT:
            # An error that the server gave is final, but a lost request may still land.
            wait = 0 if outcome.code == 500 else SERVER_TIMEOUT_SECONDS
            self._look_after(wait, move, then, outcome.message)
        elif outcome.result is Result.DONE:
            self._answer(move, then, EvictionAnswer.ACCEPTED, "")
        else:
            answer = (
                EvictionAnswer.REFUSED
                if outcome.result is Result.REFUSED
                else EvictionAnswer.MISSING
            )
            self._answer(move, then, answer, outcome.message)

    def _look_after(self, seconds: float, move: Move, then: Then, message: str) -> None:
        def resolve(outcome: Outcome) -> None:
            found = outcome.stored
            if outcome.result in (Result.IN_DOUBT, Result.REFUSED):
                self._look_after(SERVER_TIMEOUT_SECONDS, move, then, message)
            elif isinstance(found, Pod) and found.metadata.uid == move.uid and not found.is_leaving:
                self._answer(move, then, EvictionAnswer.REFUSED, message)
            else:
                self._answer(move, then, EvictionAnswer.ACCEPTED, "")

        self._world.clock.after(
            seconds, partial(self._world.outbox.send, Read(move.pod.ref), resolve)
        )

    def _answer(self, move: Move, then: Then, answer: EvictionAnswer, message: str) -> None:
        world = self._world
        if answer is EvictionAnswer.ACCEPTED:
            self.note_accepted(move)
        else:
            move.is_evicting = False
            world.disruptions.refund(move)
            world.history.revoke(move)
            world.core.cluster.counters["evictions", answer.value] += 1
        then(answer, message)
