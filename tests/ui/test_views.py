"""An engine that only watches shows what the scheduler's own does, and sends only what changed."""

from pathlib import Path

import pytest

from moorage.engine import Engine, Settings
from moorage.reading import read_paths
from moorage.simulation.connection import Watch
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from moorage.ui.views import Viewer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("example", ["queueing", "reservations", "gangs", "descheduling"])
def test_a_browser_that_gets_only_changes_agrees_with_the_scheduler(example):
    simulation = Simulation(read_paths([EXAMPLES / f"{example}.yaml"]), Options(until_seconds=2400))
    watching = Engine(Settings(features=frozenset({"queueing"})), simulation.now)
    watch, viewer = Watch(simulation.server, watching.types), Viewer(watching)
    real, shown, views = simulation.engine.status(), {"facts": {}, "nodes": {}, "jobs": {}}, [None]

    def compare():
        # A whole moment comes at once, so pods are bound when they are first seen.
        deleted, changed = watch.drain()
        watching.advance(simulation.now)
        for ref in deleted:
            watching.forget(ref)
        for each in changed:
            watching.observe(each)
        watching.take_in()
        watching.step(may_bind=False)
        views.append(viewer.view({}))
        for part, rows in views[-1].since(views[-2]).items():
            shown[part] = {key: row for key, row in (shown[part] | rows).items() if row is not None}

        real.nodes.refresh()
        assert watching.status().nodes.totals == real.nodes.totals
        assert shown == views[-1]._asdict()
        assert {str(job.history.name) for job in real.jobs()} == {
            row.name for row in shown["jobs"].values() if not row.name.startswith("Reservation")
        }

    simulation.moment_listeners.append(compare)
    simulation.run()

    assert len(views) > 2 and viewer.view({}).since(views[-1]) == {}
