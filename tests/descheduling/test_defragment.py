"""Moves that make room for a pod, a gang or a Workload."""

import json
import os
import random
import subprocess
import sys

import pytest

from moorage.descheduling.advice import moves_for
from moorage.kube.errors import InputError
from moorage.kube.writes import Create, Evict, Outcome, Patch, Result
from moorage.ledger.occupants import Hold
from moorage.simulation.actors.kubelets import Kubelets
from tests.descheduling.helpers import (
    budget,
    evicted,
    finish,
    held,
    koordinator,
    later,
    play,
    pod,
    pods,
    policy,
    simulation,
    spoil,
)
from tests.support import builders as b
from tests.support import gangs
from tests.support import kueue as k

ON = policy({"Defragment": {}})
BY_JOBS = {"Defragment": {}, "MigrationController": {"skipCheckExpectedReplicas": True}}
FORMATS = pytest.mark.parametrize("config", [ON, koordinator(BY_JOBS)], ids=["k8s", "koord"])
ALLOCATED = "scheduling.koordinator.sh/device-allocated"


def nodes(names, **rest):
    return [b.node(name, **{"cpu": 4, **rest}) for name in names]


def fixed(name, on, **rest):
    """With no controller, so that it cannot move."""
    return pod(name, on, kind=None, **rest)


def big(name="big", **rest):
    return b.pod(name, labels={"app": name}, **{"cpu": 4, **rest})


def scattered():
    """Emptying `a` and `b` takes one move each, and `c` has room for just those."""
    return [*nodes("abc"), pod("one", "a"), pod("two", "b"), fixed("base", "c", cpu=2)]


def gang(size=2, **rest):
    return [gangs.group("train", size), *gangs.members("train", size, **{"cpu": 4, **rest})]


def job(size=2, quota=8):
    return [k.flavor(), *k.queue(cpu=quota), k.job("train", 4, parallelism=size)]


UNITS = pytest.mark.parametrize("unit", [gang(), job()], ids=["gang", "workload"])


def waiting_holds(run):
    claims = (claim for row in run.engine.core.ledger.nodes for claim in row.occupants)
    return [each.row.name for each in claims if isinstance(each, Hold) and not each.standing.now]


@FORMATS
@UNITS
def test_neither_a_replacement_nor_a_stranger_takes_the_freed_room(config, unit):
    slow = pod("two", "b", terminationGracePeriodSeconds=200)
    cluster = [*nodes("abc"), pod("one", "a"), slow, fixed("base", "c", cpu=2)]
    strangers = [later(b.pod(f"stranger-{at}", cpu=1), at) for at in ("5s", "100s")]

    state = play(config, *cluster, *unit, *strangers, until="10m")

    assert state.nodes("app=train") == ["a", "b"]
    assert sorted(evicted(state)) == ["one", "two"]
    assert state.nodes("app=one") == state.nodes("app=two") == ["c"]
    assert state.pending("stranger-5s")
    assert state.pending("stranger-100s")


def test_a_workload_without_quota_gets_no_moves():
    assert evicted(play(ON, *scattered(), *job(quota=7), until="5m")) == []


def test_a_workloads_quota_is_kept_while_its_moves_are_made():
    spare = b.node("tiny", cpu=1)
    state = play(ON, *scattered(), later(spare, "2s"), *job(), k.job("late", 1, after="5s"))

    assert (state.nodes("app=train"), state.nodes("app=late")) == (["a", "b"], [])


def test_moves_make_room_in_the_flavor_that_has_quota():
    pools = [b.node(name, labels={"pool": name[0]}) for name in ("x1", "y1", "y2")]
    flavors = [k.flavor(name, nodeLabels={"pool": name}) for name in "xy"]
    running = [pod("one", "x1"), *pods("two", ["y1", "y1"]), fixed("base", "y2")]
    queue = k.queue(groups=[k.group(x=3, y=4)])

    state = play(ON, *pools, *flavors, *running, *queue, k.job("train", 4))

    assert (state.nodes("app=train"), sorted(evicted(state))) == (["y1"], ["two-0", "two-1"])


def test_a_pod_of_an_admitted_job_takes_its_place_along():
    small = [k.job(name, 1) for name in ("one", "two")]
    train = k.job("train", 4, after="10s")

    state = play(ON, *nodes("ab"), k.flavor(), *k.queue(cpu=8), *small, train, until="10m")

    assert len(evicted(state)) == 1
    assert state.nodes("app=one") == state.nodes("app=two") != state.nodes("app=train") != []


def test_a_gang_gets_the_domain_that_takes_the_fewest_moves():
    racks = [b.node(name, labels={"rack": name[0]}) for name in ("x1", "x2", "y1", "y2", "z1")]
    running = [*pods("x", ["x1", "x2", "x2", "x2"]), *pods("y", ["y1", "y2", "y2"])]
    one_rack = {"podGroupAffinity": {"required": [{"topologyKey": "rack"}]}}
    train = [
        gangs.group("g", 2, "godel", affinity=one_rack),
        *gangs.members("g", 2, "godel", cpu=4),
    ]

    state = play(ON, *racks, *running, fixed("base", "z1"), *train)

    assert (state.nodes("app=g"), len(evicted(state))) == (["y1", "y2"], 3)


def test_a_role_minimum_is_met_though_cheaper_members_wait():
    role = "volcano.sh/task-spec"
    train = [
        gangs.group("g", 2, "volcano", minTaskMember={"ps": 1}),
        *gangs.members("g", 2, "volcano", cpu=1, annotations={role: "worker"}),
        gangs.member("g-2", "volcano", cpu=4, annotations={role: "ps"}),
    ]

    state = play(ON, *nodes("ab"), pod("one", "a"), fixed("base", "b"), *train)

    assert (state.node("g-2"), evicted(state)) == ("a", ["one"])


def test_a_share_is_moved_off_its_device():
    def share(name, on, minor, percent, **rest):
        used = {f"koordinator.sh/gpu-{each}": percent for each in ("core", "memory-ratio")}
        where = json.dumps({"gpu": [{"minor": minor, "resources": used}]})
        return pod(name, on, gpu_share=percent, annotations={ALLOCATED: where}, **rest)

    cluster = [b.node("a", shared_gpus=2, cpu=16), b.node("b", shared_gpus=1, cpu=16)]
    running = [share("x-0", "a", 0, 10), share("x-1", "a", 0, 10), share("y", "a", 1, 30)]

    state = play(ON, *cluster, *running, share("z", "b", 0, 60, kind=None), big(gpu_share=100))

    assert (state.node("big"), evicted(state), state.nodes("app=y")) == ("a", ["y"], ["b"])


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        ({"host_port": 80}, {"host_port": 80}),
        ({"affinity": b.anti_affinity({"app": "one"})}, {}),
        ({}, {"affinity": b.anti_affinity({"app": "big"})}),
        ({"memory": "10Gi"}, {"memory": "10Gi"}),
    ],
)
def test_the_pod_that_is_in_the_way_moves_whatever_its_size(mine, theirs):
    running = [pod("one", "a", **theirs), pod("other", "a", cpu=2)]
    only_a = {"nodeSelector": {b.HOSTNAME: "a"}}

    state = play(ON, *nodes("ab"), *running, big(cpu=1, **mine, **only_a))

    assert (state.node("big"), evicted(state)) == ("a", ["one"])


def test_a_pod_that_repels_it_from_another_node_leaves_the_zone():
    cluster = [b.node("a", zone="x"), b.node("b", zone="x"), b.node("c", zone="y", cpu=1)]
    shy = big(affinity=b.anti_affinity({"app": "one"}, b.ZONE), nodeSelector={b.HOSTNAME: "a"})

    state = play(ON, *cluster, pod("one", "b"), shy)

    assert (state.node("big"), state.nodes("app=one")) == ("a", ["c"])


def cheap_and_dear(cheap):
    """One move would empty `a`, and two `b`."""
    return [*nodes("abc"), cheap, *pods("two", "bb"), fixed("base", "c"), big()]


@pytest.mark.parametrize(
    "guarded",
    [
        [pod("one", "a", priority=2_000_000_000)],
        [pod("one", "a", volumes=[{"name": "scratch", "emptyDir": {}}])],
        [pod("one", "a"), budget("one", minAvailable=1)],
        [pod("one", "a", nodeSelector={b.HOSTNAME: "a"})],
        [gangs.owned(gangs.member("one-0", cpu=1, on="a")), gangs.group("one", 1)],
    ],
)
def test_the_search_goes_round_a_pod_that_must_stay(guarded):
    state = play(ON, *cheap_and_dear(guarded[0]), *guarded[1:])

    assert (state.node("big"), sorted(evicted(state))) == ("b", ["two-0", "two-1"])


@pytest.mark.parametrize(
    "dearer",
    [{"priority": 5}, {"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}],
)
def test_among_equal_plans_the_pod_that_is_first_in_eviction_order_moves(dearer):
    running = [pod("one", "a", **dearer), pod("two", "b"), fixed("base", "c")]

    assert evicted(play(ON, *nodes("abc"), *running, big())) == ["two"]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("size", [2, 30], ids=["exact", "greedy"])
def test_a_budget_counts_across_the_whole_set(size):
    names = [f"n{index}" for index in range(2 * size)]
    cheap, dear = pods("web", names[:size]), pods("other", names[size:] * 2)
    rest = [*nodes(names), b.node("c", cpu=3 * size, taints=[b.taint("small")])]
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    running = [each | {"spec": each["spec"] | tolerant} for each in cheap + dear]

    state = play(ON, *rest, *running, budget("web", maxUnavailable=1), *gang(size))

    assert state.bound("app=train") == size
    assert len(evicted(state)) == 2 * size - 1
    assert sum(name.startswith("web") for name in evicted(state)) == 1


@pytest.mark.parametrize(
    ("limit", "moved"),
    [
        ({"maxNoOfPodsToEvictTotal": 1}, 0),
        ({"maxNoOfPodsToEvictPerNamespace": 1}, 0),
        ({"maxNoOfPodsToEvictPerNode": 1}, 2),
    ],
)
def test_a_limit_allows_the_whole_set_or_none_of_it(limit, moved):
    state = play(policy({"Defragment": {}}, **limit), *scattered(), *gang(), until="10m")

    assert len(evicted(state)) == state.bound("app=train") == moved


def test_the_search_goes_round_the_limits_of_the_migration_controller():
    limited = {"skipCheckExpectedReplicas": True, "maxMigratingPerWorkload": 1}
    config = koordinator({"Defragment": {}, "MigrationController": limited})
    running = [*pods("web", "aa"), pod("x", "b"), pod("y", "b"), fixed("base", "c")]

    state = play(config, *nodes("abc"), *running, big())

    assert (state.node("big"), sorted(evicted(state))) == ("b", ["x", "y"])


def test_a_pod_that_is_stuck_terminating_does_not_keep_the_unit_waiting(monkeypatch):
    end = Kubelets._end

    def end_the_others(self, ref, phase, when):
        if ref.name != "one":
            end(self, ref, phase, when)

    monkeypatch.setattr(Kubelets, "_end", end_the_others)
    running = [pod("one", "a"), *pods("two", "bb"), fixed("base", "c")]
    run = simulation(ON, *nodes("abc"), *running, big(), until="15m")

    assert (finish(run).node("big"), waiting_holds(run)) == ("b", [])


def test_a_pod_whose_replacement_would_have_to_queue_again_stays():
    web = b.deployment("web", replicas=2, cpu=1, labels={"app": "web", k.K + "queue-name": "team"})
    train = k.job("train", 4, after="10s")

    state = play(ON, *nodes("ab"), k.flavor(), *k.queue(cpu=6), web, train, until="10m")

    assert (evicted(state), state.nodes("app=web")) == ([], ["a", "b"])


def test_nothing_moves_for_a_unit_that_only_has_to_wait():
    ending = gangs.later(fixed("ending", "b", terminationGracePeriodSeconds=90), deleted="100s")
    cluster = [*nodes("abc"), pod("one", "a"), ending, fixed("base", "c")]

    state = play(ON, *cluster, later(big(), "110s"), until="10m")

    assert (state.node("big"), evicted(state)) == ("b", [])


def test_two_units_get_rooms_of_their_own_and_the_more_important_comes_first():
    units = [big(name, priority=p, preemptionPolicy="Never") for p, name in enumerate("xyz")]

    state = play(ON, *scattered(), *units, until="10m")

    assert ([state.node(name) for name in "xyz"], len(evicted(state))) == ([None, "b", "a"], 2)


def test_a_unit_that_waits_for_moves_takes_no_victims_and_no_nodes():
    slow = pod("one", "a", priority=5, terminationGracePeriodSeconds=400)
    cluster = [*nodes("ab"), slow, fixed("base", "b", priority=5)]
    tempting = [later(each, "20s") for each in (b.node("c"), fixed("low", "c"), k.burst_group())]

    state = play(ON, *cluster, *tempting, big(priority=5), until="10m")

    assert (state.node("big"), evicted(state), gangs.victims(state)) == ("a", ["one"], [])
    assert state.events("TriggeredScaleUp") == []


@UNITS
def test_nothing_is_evicted_until_the_freed_room_is_on_record(unit):
    run = simulation(ON, *scattered(), *unit, until="3m")
    carry_out = run.connection.carry_out

    def refuse_for_a_while(write):
        is_early = run.now < run.start + 20
        assert not (is_early and isinstance(write, Evict))
        marks = ("nominatedNodeName", "WaitingForMovedPods")
        if is_early and isinstance(write, Patch) and any(m in str(write.body) for m in marks):
            return Outcome(Result.REFUSED)
        return carry_out(write)

    run.connection.carry_out = refuse_for_a_while

    assert finish(run).nodes("app=train") == ["a", "b"]


@UNITS
def test_a_move_that_fails_gives_the_room_back(unit):
    run = simulation(ON, *scattered(), *unit, later(b.pod("stranger", cpu=3), "10s"))
    carry_out = run.connection.carry_out

    def refuse_records(write):
        is_record = isinstance(write, Create) and write.body["kind"] == "Reservation"
        return Outcome(Result.REFUSED) if is_record else carry_out(write)

    run.connection.carry_out = refuse_records
    state = finish(run)

    assert (evicted(state), held(state), waiting_holds(run)) == ([], [], [])
    assert state.node("stranger") == "a"


def test_the_next_plan_does_without_a_pod_whose_eviction_was_refused():
    run = simulation(ON, *cheap_and_dear(pod("one", "a")), until="5m")
    spoil(run, Evict, Outcome(Result.REFUSED))

    state = finish(run)

    assert (state.node("big"), sorted(evicted(state))) == ("b", ["two-0", "two-1"])


def test_a_unit_that_goes_gives_the_room_back():
    run = simulation(ON, *scattered(), gangs.later(big(), deleted="5s"), until="10s")

    assert evicted(finish(run)) == ["one"]
    assert waiting_holds(run) == []


def test_a_unit_that_never_gets_its_room_has_only_two_tries():
    names = "abcdef"
    cluster = [*nodes(names), *(pod(name, name) for name in names)]
    # Each is bound by somebody else to the node that is being emptied.
    run = simulation(ON, *cluster, big(), until="20m")
    carry_out = run.connection.carry_out

    def squat(write):
        if isinstance(write, Evict):
            name = write.target.name
            carry_out(Create(write.target.kind, fixed(f"squatter-{name}", name[0])))
        return carry_out(write)

    run.connection.carry_out = squat
    state = finish(run)

    assert (state.node("big"), len(evicted(state))) == (None, 2)


@pytest.mark.slow_after(2)
@FORMATS
@UNITS
@pytest.mark.parametrize("cut", [1, 3, 5, 9])
def test_after_a_crash_at_any_write_it_starts_with_no_further_evictions(config, unit, cut):
    run = simulation(config, *scattered(), *unit, until="0s")
    run.run()
    carry_out, left = run.connection.carry_out, iter(range(cut))
    run.connection.carry_out = lambda w: None if next(left, None) is None else carry_out(w)
    run.end = run.start + 1
    run.run()
    run.connection.carry_out = carry_out
    run.start_engine()
    run.end = run.start + 600

    state = finish(run)

    assert state.nodes("app=train") == ["a", "b"]
    assert state.nodes("app=one") == state.nodes("app=two") == ["c"]
    assert len(evicted(state)) <= 2


@FORMATS
@UNITS
def test_the_freed_room_is_still_held_after_a_restart(config, unit):
    stranger = later(b.pod("stranger", cpu=1), "10s")
    run = simulation(config, *scattered(), *unit, stranger, until="20s")
    run.run()
    run.start_engine()
    run.end = run.start + 60

    state = finish(run)

    assert (state.nodes("app=train"), state.node("stranger")) == (["a", "b"], None)


def test_a_dry_run_logs_its_plan_and_holds_nothing(caplog):
    caplog.set_level("INFO", "moorage")
    run = simulation(koordinator(BY_JOBS, dryRun=True), *scattered(), big("x"), big("y"))

    state = finish(run)

    assert (evicted(state), held(state), waiting_holds(run)) == ([], [], [])
    assert "from a, to be replaced on c: it makes room for Pod default/x" in caplog.text
    assert "from b, to be replaced on c: it makes room for Pod default/y" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", [gang(), [k.flavor(), *k.queue(cpu=8), k.workload("train", 4, count=2)]]
)
def test_the_deschedule_command_shows_the_plan(unit, tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text("\n---\n".join(map(json.dumps, [ON, *scattered(), *unit])))

    shown = subprocess.run(
        [sys.executable, "-m", "moorage", "deschedule", "-f", str(path)],
        capture_output=True,
        text=True,
        check=True,
    )

    assert shown.stdout.count("default/train") == 2


def test_advice_needs_no_policy_and_moves_nothing():
    run = simulation(*scattered(), *gang())
    run.run()

    hops = moves_for(run.engine.features["descheduling"], lambda unit: unit.owner.name == "train")

    assert [(each.occupant.pod.metadata.name, each.to.name) for each in hops] == [
        ("one", "c"),
        ("two", "c"),
    ]
    assert (evicted(finish(run)), waiting_holds(run)) == ([], [])


def test_it_takes_no_arguments():
    with pytest.raises(InputError, match="most"):
        simulation(policy({"Defragment": {"most": 3}}))


def mixed_cluster(dice):
    count = dice.randint(3, 7)
    yield dice.choice(
        [ON, koordinator(BY_JOBS), policy({"Defragment": {}, "RemoveDuplicates": {}})]
    )
    yield from (b.node(f"n{i}", cpu=16, shared_gpus=4, zone=f"z{i % 2}") for i in range(count))
    yield from (k.flavor(), *k.queue(groups=[k.group("nvidia.com/gpu", std=4 * count)]))
    for index in range(count + 1):
        name = f"small{index}"
        asks = dice.choice([{"gpus": 1}, {"gpu_share": 30}, {"gpu_share": 60}, {"cpu": 3}])
        rule = dice.choice(
            [{}, {}, {"host_port": 80}, {"affinity": b.anti_affinity({"app": name})}]
        )
        if dice.random() < 0.2:
            yield k.job(name, None, gpus=1)
        else:
            grace = dice.choice([0, 30, 150])
            yield b.deployment(
                name, replicas=2, terminationGracePeriodSeconds=grace, **asks, **rule
            )
    for name in ("x", "y", "z"):
        size, asks = dice.randint(1, 2), {"gpus": dice.choice([3, 4, 4])}
        unit = dice.choice(
            [
                [k.job(name, None, parallelism=size, **asks)],
                [gangs.group(name, size), *gangs.members(name, size, **asks)],
                [big(name, **asks)],
            ]
        )
        at = f"{dice.choice([10, 10, 125])}s"
        yield from (later(each, at) for each in unit)


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("seed", range(6 * int(os.environ.get("MOORAGE_TEST_EFFORT", "1"))))
def test_in_a_mixed_cluster_every_unit_that_gets_moves_starts(seed, caplog):
    state = play(*mixed_cluster(random.Random(seed)), until="20m")

    messages = [each["message"] for each in state.events("Descheduled")]
    served = {each.rpartition("default/")[2] for each in messages if "makes room" in each}
    for name in (each.removeprefix("job-")[0] for each in served if not each.startswith("small")):
        assert state.bound(f"app={name}") == len(state.items("Pod", f"app={name}")) > 0
    assert (held(state), caplog.text) == ([], "")


def test_no_pod_is_moved_for_a_borrower_whose_room_a_waiting_owner_would_reclaim():
    owner = k.queue("owner", 8, cohort="all", preemption={"reclaimWithinCohort": "Any"})
    queues = [k.flavor(), *owner, *k.queue("guest", 0, cohort="all")]
    jobs = [k.job(name, 4, queue=name) for name in ("guest", "owner")]
    running = [pod("one", "a"), fixed("base", "b", cpu=3)]

    state = play(ON, *nodes("ab"), *running, *queues, *jobs, until="5m")

    [move] = state.events("Descheduled")
    assert state.nodes("app=owner") == ["a"] and "job-owner" in str(move)


def test_no_pod_is_moved_for_one_that_borrows_only_in_the_flavor_that_it_can_use():
    flavors = [k.flavor(), k.flavor("far", nodeLabels={"pool": "far"})]
    owner = k.queue("owner", 8, cohort="all", preemption={"reclaimWithinCohort": "Any"})
    guest = k.queue("guest", groups=[k.group(std=0, far=8)], cohort="all")
    jobs = [k.job("guest", 4, queue="guest"), k.job("owner", 4, queue="owner", after="10s")]
    running = [pod("one", "a"), fixed("base", "b", cpu=3)]
    late = k.at("5s", jobs[0])

    state = play(ON, *nodes("ab"), *running, *flavors, *owner, *guest, late, jobs[1], until="5m")

    [move] = state.events("Descheduled")
    assert state.nodes("app=owner") == ["a"] and "job-owner" in str(move)


def test_nothing_moves_for_room_that_a_waiting_preemptor_would_take():
    queue = k.queue(cpu=7, preemption={"withinClusterQueue": "LowerPriority"})
    running = [pod("one", "a"), fixed("base", "b", cpu=3), k.priority_class("high", 9)]
    holder = [b.node("c", cpu=3), k.job("holder", 3, nodeSelector={b.HOSTNAME: "c"})]
    # It lacks quota too, so it gets no moves of its own. With them it would preempt both others.
    rival = k.job("rival", 2, after="5s", priority="high", parallelism=3)
    objects = [*nodes("ab"), *running, k.flavor(), *queue, *holder, rival]

    state = play(ON, *objects, k.job("meek", 4, after="5s"), until="5m")

    assert not state.events("Descheduled")


@pytest.mark.parametrize("is_terminating", [False, True])
def test_room_that_frees_in_a_day_gives_way_to_a_quick_move(is_terminating):
    slow = pod("slow", "a", terminationGracePeriodSeconds=86400)
    if is_terminating:
        slow["metadata"]["deletionTimestamp"] = "2030-01-02T00:00:00Z"
        del slow["metadata"]["ownerReferences"]
    others = [pod("quick", "b", cpu=2), fixed("base", "c", cpu=2)]

    state = play(ON, *nodes("abc"), slow, *others, big(), until="10m")

    assert (evicted(state), state.node("big")) == (["quick"], "b")
