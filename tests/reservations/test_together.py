"""Reservations with admission, gangs and preemption."""

import pytest

from moorage.kube.reservation import NOMINATED
from tests.provisioning.objects import group
from tests.support import builders as b
from tests.support import gangs, kueue
from tests.support.acceptance import play
from tests.support.reservations import K, joined, reservation

R = "Reservation"
WEB = {"app": "web"}
INSISTS = {f"{K}reservation-affinity": "{}"}
QUOTA = [kueue.flavor(), *kueue.queue(cpu=100)]


def members(state):
    assert not state.findings
    return [joined(pod) for pod in state.items("Pod")]


def test_a_jobs_places_fill_one_reservation_after_another():
    booked = [reservation(name, cpu=3) for name in ("one", "two")]
    job = kueue.job("j", cpu=3, parallelism=2, labels=WEB)

    assert sorted(members(play([b.node("a", cpu=16), *QUOTA, *booked, job]))) == ["one", "two"]


def test_a_job_that_insists_is_admitted_when_its_reservation_comes():
    job = kueue.job("j", labels=WEB, annotations=INSISTS)
    objects = [b.node("a"), *QUOTA, job, reservation("r", cpu=1, once=True, arrives_after="1m")]

    assert play(objects, "30s").get("Job", "j", "spec", "suspend")
    state = play(objects)
    assert (members(state), state.get(R, "r", "status", "phase")) == (["r"], "Succeeded")


def test_a_job_is_admitted_when_an_edit_makes_its_pods_owners():
    booked = [reservation("r", cpu=4, app="db"), reservation("r", cpu=4, arrives_after="1m")]

    assert members(play([b.node("a"), *QUOTA, *booked, kueue.job("j", labels=WEB)])) == ["r"]


def test_a_pod_that_insists_does_not_run_in_a_place_that_outlived_its_reservation():
    job = kueue.job("j", completions=2, labels=WEB, annotations=INSISTS, runs_for="1m")
    state = play([b.node("a"), *QUOTA, reservation("r", cpu=1, ttl="30s"), job], "5m")

    assert [bool(pod["spec"].get("nodeName")) for pod in state.items("Pod")] == [True, False]


def in_gang(name, minimum, gang="g", notes=None, **rest):
    marks = {"gang.scheduling.koordinator.sh/name": gang}
    marks["gang.scheduling.koordinator.sh/min-available"] = str(minimum)
    return reservation(name, annotations=marks | (notes or {}), **rest)


def phases(state):
    return "".join(each["status"]["phase"][0] for each in state.items(R))


def test_a_gang_that_does_not_fit_holds_nothing_until_it_does():
    gang = [in_gang(f"r{n}", 2, cpu=3) for n in range(3)]
    objects = [b.node("a"), *gang, b.pod("p", cpu=4, runs_for="10s"), kueue.at("1m", b.node("b"))]

    early = play(objects, "30s")
    assert (phases(early), early.node("p")) == ("PPP", "a")
    assert "gang default/g: only 1 of the 2 reservations" in early.message(R, "r2", "Scheduled")
    assert phases(play(objects)) == "AAP"
    assert phases(play([*objects, kueue.at("2m", b.node("c"))])) == "AAA"


def test_a_gang_waits_for_its_group_and_for_enough_members():
    marks = {"scheduling.x-k8s.io/pod-group": "g"}
    group = b.manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 2})
    first = reservation("r0", cpu=1, pod_labels=marks)
    second = reservation("r1", cpu=1, labels=marks, arrives_after="2m")
    objects = [b.node("a"), first, kueue.at("1m", group), second]

    assert "does not exist" in play(objects, "30s").message(R, "r0", "Scheduled")
    assert "but 1 are pending" in play(objects, "90s").message(R, "r0", "Scheduled")
    assert phases(play(objects)) == "AA"


def test_tied_gangs_start_together():
    tie = {"gang.scheduling.koordinator.sh/groups": '["default/g", "default/h"]'}
    gangs = [in_gang("r0", 1, "g", tie, cpu=3), in_gang("r1", 1, "h", tie, cpu=3)]

    assert phases(play([b.node("a"), *gangs])) == "PP"
    assert phases(play([b.node("a"), *gangs, kueue.at("1m", b.node("b"))])) == "AA"


def test_a_gang_keeps_to_one_domain():
    affinity = {"podGroupAffinity": {"required": [{"topologyKey": b.ZONE}]}}
    version = "scheduling.godel.kubewharf.io/v1alpha1"
    group = b.manifest(version, "PodGroup", "g", spec={"minMember": 2, "affinity": affinity})
    marks = {"godel.bytedance.com/pod-group-name": "g"}
    nodes = [b.node(name, zone=zone) for name, zone in ("ax", "by", "cy")]
    state = play(
        [*nodes, group, *(reservation(f"r{n}", cpu=3, annotations=marks) for n in range(3))]
    )

    assert [each["status"].get("nodeName") for each in state.items(R)] == ["b", "c", None]


def test_a_gang_of_reservations_buys_all_its_nodes_or_none():
    def replicas(most):
        gang = [in_gang(f"r{n}", 3, cpu=3) for n in range(3)]
        state = play([group("pool", cpu=4, most=most), *gang], "5m")
        return state.get("MachineDeployment", "pool", "spec", "replicas"), phases(state)

    assert (replicas(2), replicas(3)) == ((0, "PPP"), (3, "AAA"))


def test_a_reservation_that_goes_while_its_node_boots_leaves_the_node_to_others():
    gone = kueue.until("30s", reservation("r", cpu=3))
    state = play(
        [group("pool", cpu=4, most=1), gone, b.pod("p", cpu=3, arrives_after="40s")], "130s"
    )

    assert state.node("p")


PREEMPTING = b.scheduler_configuration(
    {}, pluginConfig=[{"name": R, "args": {"enablePreemption": True}}]
)


def low(name, **rest):
    return b.pod(name, cpu=4, on=name, priority=1, **rest)


@pytest.mark.parametrize(
    ("config", "booked", "victim", "preempts"),
    [
        ([PREEMPTING], {}, {}, True),
        ([PREEMPTING], {"priority": 2}, {}, True),
        ([], {}, {}, False),
        ([PREEMPTING], {"priority": 1}, {}, False),
        ([PREEMPTING], {"preemptionPolicy": "Never"}, {}, False),
        ([PREEMPTING], {}, {"labels": {f"{K}disable-preemptible": "true"}}, False),
    ],
)
def test_it_preempts_only_when_enabled_and_by_its_priority(config, booked, victim, preempts):
    state = play([*config, b.node("a"), low("a", **victim), reservation("r", cpu=3, **booked)])

    assert (not state.exists("Pod", "a"), phases(state) == "A") == (preempts, preempts)
    assert len(state.events("Preempted")) == preempts
    assert NOMINATED not in state.get(R, "r", "metadata").get("annotations", {})


def test_the_room_that_it_frees_is_kept_for_it_even_across_a_restart():
    victims = [
        b.pod(name, cpu=2, on="a", terminationGracePeriodSeconds=grace)
        for name, grace in (("quick", 5), ("slow", 60))
    ]
    early = play([PREEMPTING, b.node("a"), *victims, reservation("r", cpu=4, priority=5)], "10s")
    assert (phases(early), early.get(R, "r", "metadata", "annotations", NOMINATED)) == ("P", "a")

    kept = [each for each in early.objects if each["kind"] != "Event"]
    state = play([PREEMPTING, *kept, *QUOTA, kueue.job("j", cpu=2)], start="2030-01-01T00:00:10Z")
    assert (phases(state), state.get("Job", "j", "spec", "suspend")) == ("A", True)


def test_a_gang_preempts_for_all_of_its_minimum_or_for_none():
    gang = [in_gang(f"r{n}", 2, cpu=3) for n in range(2)]
    cluster = [PREEMPTING, b.node("a"), b.node("b"), low("a")]
    protected = low("b", labels={f"{K}disable-preemptible": "true"})

    assert not play([*cluster, protected, *gang]).events("Preempted")
    assert phases(play([*cluster, low("b"), *gang])) == "AA"


def test_a_reservation_is_never_a_victim_however_low_its_priority():
    urgent = b.pod("p", cpu=3, priority=100, arrives_after="1s")
    state = play(
        [b.node("a"), reservation("r", cpu=3, priority=0), b.pod("x", cpu=1), urgent], "2m"
    )

    assert (phases(state), state.pending("p"), state.events("Preempted")) == ("A", True, [])


@pytest.mark.parametrize(
    ("policy", "cpu", "left"),
    [
        ("Aligned", 3, {"inside", "other", "p"}),
        ("Aligned", 4, {"other", "p"}),
        ("Aligned", 5, {"inside", "other", "beside", "p"}),
        ("Restricted", 2, {"other", "beside", "p"}),
    ],
)
def test_an_owner_preempts_fellow_members_and_ordinary_pods_but_no_other_members(policy, cpu, left):
    state = play(
        [
            b.node("a", cpu=6),
            reservation("mine", cpu=2, allocatePolicy=policy),
            reservation("theirs", cpu=2, app="db"),
            b.pod("inside", cpu=1, labels=WEB, priority=2),
            b.pod("other", cpu=2, labels={"app": "db"}),
            b.pod("beside", cpu=2),
            b.pod("p", cpu=cpu, labels=WEB, annotations=INSISTS, priority=9, arrives_after="1s"),
        ],
        "2m",
    )

    assert {pod["metadata"]["name"] for pod in state.items("Pod")} == left
    assert joined(state.get("Pod", "p")) == (None if cpu == 5 else "mine")


def test_an_owner_preempts_to_top_up_a_single_use_one_and_nobody_else_gets_it_meanwhile():
    state = play(
        [
            b.node("a"),
            reservation("r", cpu=2, once=True),
            b.pod("victim", cpu=2),
            b.pod("p", cpu=4, labels=WEB, priority=9, arrives_after="1s"),
            b.pod("rival", cpu=1, labels=WEB, arrives_after="2s"),
        ],
        "2m",
    )

    assert (members(state), phases(state)) == (["r", None], "S")
    assert len(state.events("Preempted")) == 1 and state.pending("rival")


@pytest.mark.parametrize(("priority", "phase"), [(10, "A"), (1, "P")])
def test_it_displaces_only_a_nomination_of_lower_priority(priority, phase):
    state = play(
        [
            b.node("a"),
            b.pod("victim", cpu=2, on="a"),
            b.pod("p", cpu=4, priority=5),
            reservation("r", cpu=2, priority=priority, arrives_after="5s"),
        ],
        "2m",
    )

    assert (phases(state), state.pending("p")) == (phase, phase == "A")


def test_a_pod_of_higher_priority_displaces_its_nomination():
    pods = [b.pod("victim", cpu=2, on="a"), b.pod("p", cpu=2, priority=9, arrives_after="5s")]
    state = play([PREEMPTING, b.node("a"), *pods, reservation("r", cpu=4, priority=5)], "10s")

    assert (phases(state), state.node("p")) == ("P", "a")
    assert NOMINATED not in state.get(R, "r", "metadata").get("annotations", {})


def test_a_gangs_min_resources_are_read_and_awaited_as_for_pods():
    wanted = gangs.group("g", 1, "volcano", minResources={"cpu": "8", "count/pods": "1"})
    objects = [
        b.node("a"),
        b.node("b", taints=[b.taint("other")]),
        b.pod("old", cpu=4, on="b", runs_for="10s"),
        wanted,
        reservation("r", cpu=1, **gangs.joining("g", "volcano")),
    ]

    phases = [play(objects, at).get("Reservation", "r", "status", "phase") for at in ("5s", "15s")]

    assert phases == ["Pending", "Available"]


def test_an_owner_evicts_a_whole_gang_that_lies_in_the_reservation_it_joins():
    objects = [b.node("a"), reservation("r", cpu=4), gangs.group("web", 2)]
    urgent = b.pod("urgent", labels=WEB, cpu=2, priority=9, arrives_after="5s")

    state = play([*objects, *gangs.members("web", 2, cpu=2), urgent], "1m")

    assert (members(state), gangs.victims(state)) == (["r"], ["web-0", "web-1"])
