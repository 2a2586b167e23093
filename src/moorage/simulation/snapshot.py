"""The engine's picture of a cluster as given, for judging its pending pods."""

from collections.abc import Iterable

from moorage.kube.document import Document
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options


def snapshot(
    documents: Iterable[Document], scoring: str = "spread", now: float | None = None
) -> Simulation:
    """A simulation whose engine has seen every object and has bound nothing.

    There is no timeline: all is there at once. Controllers act only for manifests that no API
    server has stored, so that a new Deployment has pods to judge and a dump stays as it is.
    """
    simulation = Simulation(documents, Options(now, scoring=scoring), is_timeless=True)
    simulation.server.frozen_up_to = simulation.scenario.last_version
    simulation.catch_up()
    simulation.engine.start()
    return simulation
