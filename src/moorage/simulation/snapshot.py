"""The engine's picture of a cluster as given, with no time passing."""

from collections.abc import Iterable

from moorage.kube.document import Document
from moorage.kube.pools import SchedulerPool
from moorage.kube.workload import Workload
from moorage.kube.writes import Create
from moorage.queueing.feature import Queueing
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options


def snapshot(
    documents: Iterable[Document],
    scoring: str = "spread",
    now: float | None = None,
    pool: SchedulerPool | None = None,
) -> Simulation:
    """A simulation whose engine has seen every object and has bound nothing.

    There is no timeline: all is there at once. Controllers act only for manifests that no API
    server has stored, so that a new Deployment has pods to judge and a dump stays as it is.
    With a pool, the engine has only that pool's nodes and serves only its scheduler names.
    """
    simulation = Simulation(
        documents,
        Options(now, scoring=scoring),
        is_timeless=True,
        scheduler_names=pool.scheduler_names if pool else None,
        node_selector=pool.selector if pool else None,
    )
    simulation.server.frozen_up_to = simulation.scenario.last_version
    simulation.catch_up()
    simulation.engine.start()
    return simulation


def as_it_stands(documents: Iterable[Document], now: float | None = None) -> Simulation:
    """Load a cluster or a dump as it stands, and plain manifests as they would first settle."""
    simulation = Simulation(documents, Options(now, until_seconds=0), is_timeless=True)
    if simulation.scenario.last_version:
        _take_in_as_given(simulation)
    else:
        simulation.run()
    return simulation


def _take_in_as_given(simulation: Simulation) -> None:
    """Let the engine see the objects, and admit nothing. A Job with no Workload yet gets one."""
    engine = simulation.engine
    simulation.server.frozen_up_to = simulation.scenario.last_version
    simulation.catch_up()
    for write in engine.step(may_bind=False):
        if isinstance(write, Create) and write.kind is Workload.KIND:
            simulation.connection.carry_out(write)
    simulation.catch_up()
    queueing = engine.features["queueing"]
    assert isinstance(queueing, Queueing)
    queueing.catch_up()
