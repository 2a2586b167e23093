"""Plays one object's arrival, a restart and its deletion, and measures each call of the engine."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from moorage.kube.meta import Json
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options

Meter = Callable[[], AbstractContextManager[object]]
"""Is entered for each call of the engine."""

_CALLS = ("observe", "forget", "settle", "step")


class Story:
    """A cluster in which only moorage acts, so that no controller makes a Job's pods."""

    def __init__(self, before: Iterable[Json], culprit: Json, meter: Meter) -> None:
        """Raises `InputError` if an object is not valid."""
        late = {"moorage.dev/arrives-after": "10s", **culprit["metadata"].get("annotations", {})}
        culprit = culprit | {"metadata": culprit["metadata"] | {"annotations": late}}
        with mock.patch("moorage.simulation.driver.start_actors"):
            documents = read_objects([*before, culprit], "the input")
            self.simulation = Simulation(documents, Options(until_seconds=5))
        self._culprit = (culprit["kind"], culprit["metadata"]["name"])
        self._meter = meter
        self.simulation.run()
        self._watch_engine()

    def arrive(self) -> None:
        self._go_on()

    def restart(self) -> None:
        self.simulation.start_engine()
        self._watch_engine()
        self._go_on()

    def delete(self) -> None:
        """Delete the object, and the Workloads that a garbage collector would."""
        server = self.simulation.server
        for each in list(server):
            if (each.kind.name, each.ref.name) == self._culprit or each.kind.name == "Workload":
                server.remove(each)
        self._go_on()

    def _go_on(self) -> None:
        self.simulation.end = self.simulation.now + 10
        self.simulation.run()

    def _watch_engine(self) -> None:
        engine = self.simulation.engine
        for name in _CALLS:
            setattr(engine, name, self._measured(getattr(engine, name)))

    def _measured(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def measured(*arguments: object) -> Any:
            with self._meter():
                return call(*arguments)

        return measured
