"""What a queue that does not parse does to its work, in a copy of a cluster or after a restart."""

import pytest

from moorage.kube.kinds import type_named
from moorage.live.parsing import readable_body
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.acceptance import play


@pytest.mark.parametrize("kind", ["ClusterQueue", "LocalQueue"])
def test_it_stops_no_running_work_and_admits_none(kind):
    before = play([b.node("a"), k.flavor(), *k.queue(cpu=4), k.job("old")], "1m")
    broken = before.get(kind, "team")
    broken["spec"]["stopPolicy"] = "Halt"
    stand_in = readable_body(type_named(broken["apiVersion"], kind), broken)
    objects = [stand_in if each is broken else each for each in before.objects]

    state = play([*objects, k.job("new")], "5m")

    assert (state.bound("job-name=old"), state.bound("job-name=new")) == (1, 0)
    assert "spec.stopPolicy: 'Halt'" in state.message(kind, "team", "Active")
    assert "is inactive" in state.message("Workload", state.workload("new"), "QuotaReserved")
