import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k

LOWER = {"withinClusterQueue": "LowerPriority"}
HELD_BACK = {"schedulingGates": [{"name": "wait"}]}


def racks(*names):
    """Nodes of 4 CPUs, each in the rack that its name starts with."""
    return [b.node(name, labels={"rack": name[0]}) for name in names]


def one_rack(name, minimum):
    topology = {"topology": [{"key": "rack"}]}
    return g.group(name, minimum, "kubernetes", schedulingConstraints=topology)


def job(name, cpu, size, *, gang=None, dialect="plugins", **rest):
    return k.job(name, cpu, parallelism=size, **g.joining(gang or name, dialect), **rest)


def single(name, cpu=1, *, dialect="plugins", queue="team", after=None, **rest):
    """A gated pod with a Workload of its own, in the gang that its name starts with."""
    pod = g.member(name, dialect, cpu=cpu, schedulingGates=k.GATE, **rest)
    pod["metadata"]["labels"] |= {f"{k.K}queue-name": queue}
    return k.at(after, pod)


def test_a_gang_waits_without_quota_until_one_rack_has_room():
    world = World(
        k.queue(cpu=20),
        one_rack("train", 2),
        job("train", 4, 2, dialect="kubernetes"),
        nodes=[*racks("a1", "b1"), k.at("10m", *racks("b2"))],
    )
    assert (world.admitted(), world.holds()) == ([], [])
    assert world.run("11m").nodes("app=train") == ["b1", "b2"]


def test_victims_are_taken_from_one_rack():
    fillers = [k.job(f"low-{n}", 4, nodeSelector={b.HOSTNAME: n}) for n in ("a1", "a2", "b1")]
    world = World(
        k.queue(cpu=20, preemption=LOWER),
        k.priority_class("high", 9),
        fillers,
        one_rack("train", 2),
        job("train", 4, 2, dialect="kubernetes", priority="high", after="1m"),
        nodes=racks("a1", "a2", "b1"),
    )
    assert world.nodes("app=train") == ["a1", "a2"]
    assert world.says("low-b1", "Evicted") == (None, None)


def test_a_lost_place_is_found_again_in_the_same_rack_only():
    a1, a2, a3, b1 = racks("a1", "a2", "a3", "b1")
    world = World(
        k.queue(cpu=20),
        one_rack("train", 2),
        job("train", 4, 2, dialect="kubernetes"),
        nodes=[a1, k.until("1m", a2), k.at("30s", b1), k.at("10m", a3)],
    )
    assert world.holds() == ["a1"]
    assert world.run("11m").nodes("app=train") == ["a1", "a3"]


def test_a_gang_that_has_not_started_moves_whole_when_its_rack_shrinks():
    a1, a2, *others = racks("a1", "a2", "b1", "b2")
    world = World(
        k.queue(cpu=20),
        one_rack("train", 2),
        job("train", 4, 2, dialect="kubernetes", **HELD_BACK),
        nodes=[a1, k.until("1m", a2), *(k.at("30s", each) for each in others)],
    )
    assert world.holds() == ["b1", "b2"]


def test_places_follow_a_topology_that_is_added_after_admission():
    world = World(
        k.queue(cpu=20),
        g.group("train", 2, "kubernetes"),
        job("train", 4, 2, dialect="kubernetes", **HELD_BACK),
        nodes=[*racks("a1", "b1"), k.at("1m", *racks("b2"))],
    )
    assert world.holds() == ["a1", "b1"]
    world.change("PodGroup", "train", {"spec": one_rack("train", 2)["spec"]})
    assert world.run("10m").holds() == ["b1", "b2"]


def test_a_pod_set_outside_the_gang_need_not_be_in_its_rack():
    workers = k.pod_set("workers", 2, cpu=4, **g.joining("train", "kubernetes"))
    world = World(
        k.queue(cpu=20),
        one_rack("train", 2),
        k.workload("w", sets=[k.pod_set("launcher", cpu=4), workers]),
        nodes=racks("a1", "a2", "b1"),
    )
    assert world.holds() == ["a1", "a2", "b1"]


@pytest.mark.parametrize(("quota", "running"), [(2, 0), (3, 3), (4, 4)])
def test_partial_admission_stops_at_the_gangs_minimum(quota, running):
    elastic = job("train", 1, 5, notes={"job-min-parallelism": "1"})
    world = World(k.queue(cpu=quota), g.group("train", 3), elastic)
    assert (world.bound("app=train"), len(world.holds())) == (running, running)


def test_a_gang_that_times_out_gives_its_quota_back():
    world = World(
        k.queue(cpu=2),
        g.group("train", 2, "godel", scheduleTimeoutSeconds=60),
        job("train", 1, 2, dialect="godel", **HELD_BACK),
        k.job("next", 2, after="10s"),
    )
    assert world.admitted() == ["next"]
    assert world.says("train", "Evicted") == ("True", "GangCannotStart")
    assert "timed out" in world.why("train")


def test_nobody_is_preempted_for_a_gang_that_timed_out_in_the_queue():
    world = World(
        k.queue(cpu=2, preemption=LOWER),
        k.priority_class("high", 9),
        k.job("low", 2),
        g.group("train", 2, "godel", scheduleTimeoutSeconds=30),
        job("train", 1, 2, dialect="godel", priority="high", after="1m"),
    )
    assert (world.admitted(), world.events("Preempted")) == (["low"], [])


def test_a_job_waits_without_quota_for_its_pod_group():
    world = World(k.queue(cpu=2), job("train", 1, 2), k.at("10m", g.group("train", 2)))
    assert (world.says("train"), world.holds()) == (("False", "Misconfigured"), [])
    assert world.run("11m").bound("app=train") == 2


@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
def test_single_pods_hold_nothing_until_their_minimum_is_there(strategy):
    world = World(
        k.queue(cpu=3, queueingStrategy=strategy),
        g.group("x", 3),
        [single("x-0"), single("x-1"), single("x-2", after="10m")],
        k.job("other", 3, after="1m", runs_for="5m"),
    )
    assert world.admitted() == ["other"]
    assert "needs 3 pod(s)" in world.why("x-0")
    assert world.run("11m").bound("app=x") == 3


@pytest.mark.parametrize(("quota", "node"), [(2, 100), (100, 2)])
def test_single_pods_hold_nothing_unless_quota_and_room_suffice_for_all(quota, node):
    pods = [single(f"x-{n}") for n in range(3)]
    world = World(k.queue(cpu=quota), g.group("x", 3), pods, nodes=[b.node("n", cpu=node)])
    assert (world.admitted(), world.holds()) == ([], [])


def test_members_beyond_the_minimum_go_singly():
    world = World(k.queue(cpu=3), g.group("x", 2), [single(f"x-{n}") for n in range(5)])
    assert world.admitted() == ["x-0", "x-1", "x-2"]
    assert world.bound("app=x") == 3


def test_single_pods_share_a_rack_and_later_members_join_them():
    pods = [single(f"x-{n}", 4, dialect="kubernetes") for n in range(4)]
    world = World(k.queue(cpu=20), one_rack("x", 2), pods, nodes=racks("a1", "b1", "b2", "b3"))
    assert world.nodes("app=x") == world.holds() == ["b1", "b2", "b3"]


@pytest.mark.parametrize(("quota", "running"), [(2, ["x-0", "x-1", "x-2"]), (1, [])])
def test_members_in_different_queues_are_admitted_together(quota, running):
    pods = [single("x-0"), single("x-1", queue="other"), single("x-2", queue="other")]
    world = World(k.queue(cpu=1), k.queue("other", cpu=quota), g.group("x", 3), pods)
    assert world.admitted() == running


@pytest.mark.parametrize(("quota", "admitted"), [(2, ["x-0", "x-1"]), (1, ["low"])])
def test_single_pods_preempt_for_their_whole_minimum_or_not_at_all(quota, admitted):
    high = {"labels": {f"{k.K}priority-class": "high"}, "after": "1m"}
    world = World(
        k.queue(cpu=quota, preemption=LOWER),
        k.priority_class("high", 9),
        k.job("low", quota),
        [g.group("x", 2), single("x-0", **high), single("x-1", **high)],
    )
    assert world.admitted() == admitted
    assert bool(world.events("Preempted")) == ("low" not in admitted)


def test_a_members_priority_is_not_lent_to_the_others():
    high = {f"{k.K}priority-class": "high"}
    world = World(
        k.queue(cpu=2, preemption=LOWER),
        k.priority_class("high", 9),
        k.job("peer", 2),
        [g.group("x", 2), single("x-0", labels=high, after="1m"), single("x-1", after="1m")],
    )
    assert world.admitted() == ["peer"]


def test_each_role_gets_its_minimum():
    def of(role):
        return {"dialect": "volcano", "annotations": {"volcano.sh/task-spec": role}}

    world = World(
        k.queue(cpu=2),
        g.group("x", 2, "volcano", minTaskMember={"chief": 1}),
        [
            single("x-0", **of("worker")),
            single("x-1", **of("worker")),
            single("x-2", **of("chief")),
        ],
    )
    assert (world.admitted(), world.bound("app=x")) == (["x-0", "x-2"], 2)


@pytest.mark.parametrize(("quota", "running"), [(2, 2), (1, 0)])
def test_tied_gangs_are_admitted_together(quota, running):
    tied = g.annotated(1, groups='["default/x", "default/y"]')
    pods = [single(name, dialect="koordinator", annotations=tied) for name in ("x-0", "y-0")]
    world = World(k.queue(cpu=quota), pods)
    assert (len(world.admitted()), world.bound()) == (running, running)


def test_jobs_that_went_ahead_of_their_gangs_do_not_deadlock():
    arrivals = {"x-a": None, "y-a": "10s", "x-b": "20s", "y-b": "30s"}
    jobs = [job(name, 1, 2, gang=name[0], after=at, runs_for="2m") for name, at in arrivals.items()]
    world = World(k.queue(cpu=4), g.group("x", 4), g.group("y", 4), jobs, until="20m")
    assert [world.says(name, "Finished")[0] for name in arrivals] == ["True"] * 4


def test_no_member_is_started_until_all_have_passed_their_checks():
    world = World(
        [k.check(), *k.queue(cpu=2, **k.checked_by("budget"))],
        [g.group("x", 2), single("x-0"), single("x-1")],
    )
    for name, state in (("x-0", "Ready"), ("x-1", "Rejected")):
        (check,) = world.field(name, "status", "admissionChecks")
        world.change("Workload", name, {"status": {"admissionChecks": [check | {"state": state}]}})
    assert (world.run("10m").admitted(), world.holds()) == ([], [])
    assert world.get("Pod", "x-0", "spec", "schedulingGates") == k.GATE


def test_a_gang_gets_its_new_nodes_in_one_rack():
    group = k.burst_group()
    group["metadata"]["annotations"]["capacity.cluster-autoscaler.kubernetes.io/labels"] = "rack=z"
    world = World(
        [*k.provisioning_check(k.ATOMIC), *k.queue(cpu=20, **k.checked_by("capacity")), group],
        one_rack("train", 2),
        job("train", 3, 2, dialect="kubernetes"),
        nodes=racks("a1"),
        until="20m",
    )
    assert world.bound("app=train") == 2
    assert "a1" not in world.nodes("app=train")


def test_a_gang_waits_without_quota_for_its_min_resources():
    world = World(
        k.queue(cpu=4, preemption=LOWER),
        k.priority_class("high", 9),
        k.job("low", 4),
        g.group("train", 1, minResources={"cpu": "6"}),
        job("train", 4, 1, priority="high", after="1m"),
        nodes=[b.node("a"), k.at("10m", b.node("small", cpu=2))],
    )
    assert (world.admitted(), world.events("Preempted")) == (["low"], [])
    assert world.run("12m").bound("app=train") == 1


MIN_MEMBER = {"scheduling.volcano.sh/group-min-member": "3"}


@pytest.mark.parametrize(("quota", "running"), [(2, 0), (3, 3)])
def test_partial_admission_stops_at_the_minimum_that_the_job_declares(quota, running):
    elastic = k.job("train", 1, parallelism=5, notes={"job-min-parallelism": "1"})
    elastic["metadata"]["annotations"] |= MIN_MEMBER
    world = World(k.queue(cpu=quota), elastic)
    assert (world.bound("app=train"), len(world.holds())) == (running, running)


def test_a_waiting_job_follows_the_minimum_that_it_declares_and_drops():
    elastic = k.job("train", 1, parallelism=5, notes={"job-min-parallelism": "1"}, after="1m")
    world = World(k.queue(cpu=2), k.job("first", 2, runs_for="6m"), elastic)
    world.change("Job", "train", {"metadata": {"annotations": MIN_MEMBER}})
    assert world.run("8m").admitted() == []
    world.change("Job", "train", {"metadata": {"annotations": dict.fromkeys(MIN_MEMBER)}})
    assert world.run("9m").bound("app=train") == 2


@pytest.mark.parametrize(("minimum", "left"), [(2, 2), (3, 0)])
def test_a_gang_that_was_queued_singly_is_preempted_down_to_its_minimum_or_whole(minimum, left):
    world = World(
        k.queue(cpu=3, preemption=LOWER),
        g.group("x", minimum),
        [single(f"x-{n}") for n in range(3)],
        k.workload("high", 1, priority=9, after="1m"),
    )
    assert (world.bound(), world.says("high", "Admitted")[0]) == (left, "True")


def test_workers_that_follow_one_leader_find_a_rack_for_them_all():
    beside = {"labelSelector": {"matchLabels": {"role": "leader"}}, "topologyKey": "rack"}
    follows = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside]}}
    leader = k.pod_set("leader", cpu=3)
    leader["template"].setdefault("metadata", {})["labels"] = {"role": "leader"}
    world = World(
        k.queue(cpu=20),
        k.workload("w", sets=[leader, k.pod_set("workers", 2, cpu=4, affinity=follows)]),
        nodes=[b.node("a1", cpu=8, labels={"rack": "a"}), *racks("b1", "b2", "b3")],
    )
    assert world.holds() == ["b1", "b2", "b3"]
