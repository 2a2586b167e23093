"""The promised start in `moorage queues`."""

import json
from pathlib import Path

from tests.explaining.test_promises import AT_ONE, queued
from tests.support import kueue as k


def test_queues_shows_the_promise(moorage):
    Path("in.json").write_text(json.dumps({"kind": "List", "items": queued(k.job("late", 4))}))

    waiting = moorage("queues", "-f", "in.json", "-o", "json").json()["waiting"]

    assert [each.get("plannedStart") for each in waiting] == [AT_ONE, None]
    assert f"promised start: no later than {AT_ONE}" in moorage("queues", "-f", "in.json").out
