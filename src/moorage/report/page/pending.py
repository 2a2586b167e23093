"""All that waits at the end, with the reasons that the engine recorded."""

from collections.abc import Iterator, Sequence

from moorage.kube.controllers import daemon_set_of
from moorage.kube.meta import ApiObject, Json
from moorage.report.page.jobs import waits_since, why_it_waits
from moorage.report.page.listing import Item, listing
from moorage.report.pending import jobs_without_pods, pending_requests_and_reservations
from moorage.simulation.driver import Simulation
from moorage.status.listing import ListedJob, why_pending


def pending_json(simulation: Simulation, jobs: Sequence[ListedJob]) -> Json:
    """List all that waits, the longest first. `seconds` is the present wait, within the run."""
    return listing(sorted(_items(simulation, jobs), key=lambda each: -each.seconds))


def _items(simulation: Simulation, jobs: Sequence[ListedJob]) -> Iterator[Item]:
    core = simulation.engine.core

    def waited(since: float) -> float:
        return max(0, simulation.now - max(simulation.start, since))

    def item(of: ApiObject, why: str) -> Item:
        return Item(waited(of.metadata.created_at), of.KIND.title, str(of.ref), why)

    for job in jobs:
        if job.reason:
            kind, namespace, name = job.history.name
            since = waits_since(core, job)
            yield Item(waited(since), kind, f"{namespace}/{name}", why_it_waits(core, job))
    for each, why in pending_requests_and_reservations(simulation.server):
        yield item(each, why)
    # A DaemonSet is no job.
    yield from (
        item(p, why_pending(p)) for p in simulation.engine.pending_pods() if daemon_set_of(p)
    )
    for ref, why in jobs_without_pods(simulation):
        found = simulation.server.find(ref) if ref.kind.is_operated else None
        yield item(found.view, why) if found else Item(0, ref.kind.title, str(ref), why)
