"""Like `test_regressions.py`, for the faults that seeds have found in admission."""

import pytest

from moorage.kube.kueue import LocalQueue
from moorage.kube.provisioning import PodTemplate
from moorage.kube.workload import Workload
from moorage.kube.writes import Create
from tests.faults.test_regressions import LOST, patches, play, remove
from tests.provisioning import objects as p
from tests.support import builders as b
from tests.support import kueue as k


def stop_the_queue(simulation):
    [queue] = simulation.server[LocalQueue]
    simulation.server.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})


@pytest.mark.parametrize("work", [k.pod("p"), k.pod("p", gated=False), k.job("j")])
def test_nothing_is_started_for_a_workload_that_is_evicted_as_soon_as_it_is_admitted(work):
    state = play(
        *(b.node("a"), k.flavor(), *k.queue(cpu=4), work),
        when=patches("Workload", "'admission': {"),
        then=lambda simulation, _: stop_the_queue(simulation),
    )

    [now] = state.items(work["kind"])
    assert now["metadata"].get("generation", 1) == 1
    assert not state.bound() and "podset" not in str(now)


@pytest.mark.parametrize(
    ("work", "start"),
    [(k.pod("p"), patches("Pod", "schedulingGates")), (k.job("j"), patches("Job", "suspend"))],
)
def test_an_evicted_workload_keeps_its_quota_while_the_write_that_starts_it_may_land(work, start):
    def land_late(simulation, write):
        def land():
            had_quota.extend(each.view.status.admission for each in simulation.server[Workload])
            simulation.connection.carry_out(write)

        stop_the_queue(simulation)
        simulation.server.clock.after(9, land)
        return LOST

    had_quota = []

    state = play(b.node("a"), k.flavor(), *k.queue(cpu=4), work, when=start, then=land_late)

    assert had_quota[0] and not state.items("Pod")
    assert state.get("ClusterQueue", "team", "status", "reservingWorkloads") == 0


def test_a_place_that_was_given_up_is_not_taken_back_from_its_next_holder_at_a_restart():
    def admitted(name, hosts, done, minute):
        topology = {"levels": [b.HOSTNAME], "domains": [{"values": [h], "count": 1} for h in hosts]}
        given = {"name": "main", "flavors": {"cpu": "std"}, "topologyAssignment": topology}
        since = f"2029-12-31T23:{minute}:00Z"
        status = {
            "admission": {"clusterQueue": "team", "podSetAssignments": [given]},
            "conditions": [
                p.condition(each, each, since) for each in ("QuotaReserved", "Admitted")
            ],
            "reclaimablePods": [{"name": "main", "count": 1}] * done,
        }
        return k.workload(name, 4, count=len(hosts)) | {"status": status}

    older, newer = admitted("a-older", "ab", 1, 10), admitted("b-newer", "a", 0, 20)

    state = play(b.node("a"), b.node("b"), k.flavor(), *k.queue(cpu=8), older, newer)

    assert state.get("Workload", "b-newer", "status", "admission") == newer["status"]["admission"]


def test_a_preemptor_gives_its_room_up_in_time_though_admission_is_blocked():
    policy = k.configuration(waitForPodsReady={"timeout": "1h", "blockAdmission": True})
    leaving = b.pod("leaving", cpu=4, on="a")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:40Z"
    unready = k.until("20s", b.node("b")), k.job("unready", 4, nodeSelector={b.HOSTNAME: "b"})
    queue = k.queue(cpu=8, preemption={"withinClusterQueue": "LowerPriority"})

    state = play(
        *(policy, b.node("a"), leaving, *unready, k.flavor(), *queue),
        *(k.job("waiting", 4, after="15s"), b.pod("stranger", cpu=4, arrives_after="50s")),
    )

    assert state.node("stranger") == "a"


def test_a_workload_that_is_collected_at_once_is_not_made_again_without_a_pause():
    def collect(simulation, write):
        times.append(simulation.now)
        simulation.server.clock.after(
            0, lambda: remove(simulation, write.body["metadata"]["name"], Workload)
        )

    times = []

    play(
        *(b.node("a"), k.flavor(), *k.queue(cpu=4), k.job("j")),
        when=lambda write: isinstance(write, Create),
        then=collect,
        times=6,
    )

    assert times[-1] - times[0] >= 2


def test_a_template_that_is_collected_at_once_is_not_made_again_without_a_pause():
    def collect(simulation, write):
        times.append(simulation.now)
        name = write.body["metadata"]["name"]
        simulation.server.clock.after(0, lambda: remove(simulation, name, PodTemplate))

    times, queue = [], k.queue(cpu=4, **k.checked_by("capacity"))

    play(
        *(b.node("a"), k.flavor(), *queue, *k.provisioning_check(k.ATOMIC), k.job("j")),
        when=lambda write: isinstance(write, Create) and write.kind is PodTemplate.KIND,
        then=collect,
        times=6,
    )

    assert times[-1] - times[0] >= 10
