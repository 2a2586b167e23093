import pytest

from tests.scheduling.helpers import nodes, play, status, why
from tests.support.auditor import audit
from tests.support.builders import affinity, anti_affinity, node, pod, taint
from tests.support.gangs import (
    API_VERSIONS,
    annotated,
    group,
    later,
    member,
    members,
    priority_class,
)

ROLE = "volcano.sh/task-spec"


@pytest.mark.parametrize("dialect", API_VERSIONS)
def test_a_gang_waits_for_its_group_and_then_for_room_for_all(dialect):
    objects = [
        node("a"),
        later(node("b"), arrives="1m"),
        later(group("g", 2, dialect), arrives="30s"),
        *members("g", 2, dialect, cpu=3),
    ]

    assert "does not exist; create it" in why(play(objects, until="10s"), "g-0")
    assert "1 of the 2 pods" in why(play(objects, until="40s"), "g-0")
    assert play(objects).nodes("app=g") == ["a", "b"]


def test_groups_of_one_name_in_two_dialects_are_two_gangs():
    theirs = [member("g-9", "volcano"), group("g", 2, "volcano")]

    state = play(node("a"), group("g", 2), members("g", 2), theirs)

    assert state.bound("app=g") == 2 and state.pending("g-9")


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ([member("g-0", "koordinator", annotations=annotated("two"))], "'two' is not a number"),
        ([member("g-0", "koordinator")], "min-available: it is missing"),
        ([member("g-0", "koordinator", annotations=annotated(1, groups="a"))], "no list of gangs"),
        ([member("g-0", "koordinator", annotations=annotated(1, match_policy="x"))], "not known"),
        (
            [member("g-0", "koordinator", annotations=annotated(1, network_topology_spec="{}"))],
            "there is no ClusterNetworkTopology named default",
        ),
        ([member("g-0"), group("g", -1)], "below zero"),
        ([member("g-0"), group("g", "many")], "is not a number"),
        (
            [member("g-0", "volcano"), group("g", 1, "volcano", networkTopology={"mode": "firm"})],
            "write hard or soft",
        ),
        (
            [
                member("g-0", "volcano"),
                group("g", 1, "volcano", subGroupPolicy=[{"subGroupSize": 0}]),
            ],
            "subGroupPolicy[0].subGroupSize",
        ),
        (
            [member("g-0", "godel"), group("g", 1, "godel", priorityClassName="gone")],
            "PriorityClass 'gone' does not exist",
        ),
    ],
)
def test_a_malformed_gang_says_why_and_delays_nobody(broken, cause):
    state = play(node("a"), broken, pod("other", cpu=4))

    assert state.pending("g-0") and cause in why(state, "g-0")
    assert state.reason("Pod", "g-0", "PodScheduled") == "Unschedulable"
    assert len(state.events("FailedScheduling", "g-0")) == 1
    assert state.node("other") == "a"


def test_the_old_koordinator_labels_make_a_gang():
    name = "pod-group.scheduling.sigs.k8s.io/"
    labels = {f"{name}name": "g", f"{name}min-available": "2", "app": "g"}

    assert play(node("a"), [pod(n, cpu=3, labels=labels) for n in "pq"]).bound("app=g") == 0
    assert play(node("a"), [pod(n, cpu=2, labels=labels) for n in "pq"]).bound("app=g") == 2


def test_a_gated_member_is_no_candidate_until_its_gate_is_lifted():
    gated = member("g-1", schedulingGates=[{"name": "example.com/x"}])
    objects = [node("a"), group("g", 2), member("g-0"), gated, member("g-1", arrives_after="1m")]

    early = play(objects, until="30s")

    assert early.bound("app=g") == 0 and "1 can be placed" in why(early, "g-0")
    assert early.reason("Pod", "g-1", "PodScheduled") != "Unschedulable"
    assert play(objects).bound("app=g") == 2


def test_a_role_minimum_is_met_before_larger_members_take_the_room():
    state = play(
        node("a", cpu=4),
        group("g", 2, "volcano", minTaskMember={"ps": 1}),
        members("g", 2, "volcano", cpu=2, annotations={ROLE: "worker"}),
        member("g-2", "volcano", cpu=1, labels={ROLE: "ps"}),
    )

    assert state.node("g-2") == "a" and state.bound("app=g") == 2


@pytest.mark.parametrize(("roles", "bound"), [({"ps": 1}, 0), ({"ps": 1, "worker": 2}, 2)])
def test_a_missing_role_stops_the_gang_unless_the_roles_exceed_the_minimum(roles, bound):
    workers = members("g", 2, "volcano", annotations={ROLE: "worker"})

    state = play(node("a"), group("g", 2, "volcano", minTaskMember=roles), workers)

    assert state.bound("app=g") == bound
    assert state.reason("PodGroup", "g", "Unschedulable") == (
        None if bound else "NotEnoughPodsOfTask"
    )


def test_a_member_with_affinity_to_a_smaller_one_gets_a_second_look():
    follower = member("g-0", cpu=2, affinity=affinity({"role": "lead"}))

    state = play(
        nodes("ab"), group("g", 2), follower, member("g-1", cpu=1, labels={"role": "lead"})
    )

    assert state.node("g-0") and state.node("g-0") == state.node("g-1")


def test_the_gang_starts_over_with_the_member_that_was_stuck():
    picky = member("g-1", cpu=3, nodeSelector={"disk": "ssd"})

    state = play(
        node("a", cpu=6, labels={"disk": "ssd"}),
        node("b"),
        group("g", 2),
        member("g-0", cpu=4),
        picky,
    )

    assert (state.node("g-0"), state.node("g-1")) == ("b", "a")


def test_a_failed_attempt_leaves_no_port_or_anti_affinity_behind():
    rules = {"host_port": 80, "affinity": anti_affinity({"app": "g"})}
    later_pod = pod("web", host_port=80, labels={"app": "g"}, arrives_after="10s")

    state = play(nodes("ab"), group("g", 3), members("g", 3, **rules), later_pod)

    assert state.node("web") and state.bound("app=g") == 1


def test_members_past_the_minimum_go_before_a_younger_pod():
    older = group("g", 2)
    older["metadata"]["creationTimestamp"] = "2029-01-01T00:00:00Z"

    state = play(node("a"), pod("rival", cpu=1), older, members("g", 4, cpu=1))

    assert state.bound("app=g") == 4 and state.pending("rival")


@pytest.mark.parametrize(
    ("policy", "minimum", "is_placed"),
    [
        ("once-satisfied", 3, True),
        ("waiting-and-running", 3, False),
        ("waiting-and-running", 2, True),
        ("only-waiting", 2, False),
    ],
)
def test_the_match_policy_says_whether_a_running_member_is_enough(policy, minimum, is_placed):
    notes = annotated(minimum, match_policy=policy)

    state = play(node("a"), members("g", 2, "koordinator", on="a", annotations=notes))

    assert bool(state.node("g-1")) == is_placed


def test_only_waiting_still_places_the_members_past_its_minimum():
    notes = annotated(2, match_policy="only-waiting")

    assert play(node("a"), members("g", 3, "koordinator", annotations=notes)).bound("app=g") == 3


def test_a_godel_gang_with_no_member_left_needs_its_minimum_again():
    first = [later(each, deleted="10s") for each in members("g", 2, "godel")]

    state = play(
        node("a"), group("g", 2, "godel"), first, member("g-2", "godel", arrives_after="20s")
    )

    assert state.pending("g-2") and status(state, "g", "phase") == "Scheduled"


def test_tied_gangs_wait_for_one_that_has_no_pods_yet():
    notes = annotated(1, groups='["default/g", "default/h"]')
    objects = [
        node("a"),
        member("g-0", "koordinator", annotations=notes),
        member("h-0", "koordinator", annotations=notes, arrives_after="1m"),
    ]

    assert "tied to gang default/h" in why(play(objects, until="30s"), "g-0")
    assert play(objects).bound() == 2


def test_a_gang_queues_at_its_lowest_priority_unless_its_group_has_one():
    rival = pod("rival", cpu=4, priority=50)
    mixed = [member("g-0", "volcano", cpu=2, priority=99), member("g-1", "volcano", cpu=2)]
    raised = [priority_class("top", 60), group("g", 2, "volcano", priorityClassName="top")]

    assert play(node("a"), group("g", 2, "volcano"), mixed, rival).node("rival") == "a"
    assert play(node("a"), rival, raised, mixed).bound("app=g") == 2


def test_min_resources_hold_a_gang_back_until_the_cluster_has_them():
    wanted = {"cpu": "6", "requests.cpu": "6", "count/pods": "2"}
    objects = [node("a"), later(node("b"), arrives="1m"), group("g", 2, minResources=wanted)]
    objects += members("g", 2, cpu=1)

    assert "the cluster lacks 2 cpu" in why(play(objects, until="30s"), "g-0")
    assert play(objects).bound("app=g") == 2


def test_min_resources_count_what_the_gang_has_and_what_it_could_evict():
    low = pod("low", cpu=2, on="a")
    gang = members("g", 2, on="a", cpu=1, priority=5)

    state = play(node("a"), low, group("g", 2, minResources={"cpu": "4"}), gang)

    assert state.bound("app=g") == 2 and state.node("low") == "a"


def test_godel_records_each_phase_once_and_says_what_its_timeout_covers():
    state = play(node("a"), group("g", 2, "godel"), members("g", 2, "godel", cpu=3), until="301s")

    conditions = status(state, "g", "conditions")
    assert [(each["phase"], each["reason"], each["status"]) for each in conditions] == [
        (phase, phase, "True") for phase in ("Pending", "PreScheduling", "Timeout")
    ]
    assert all("type" not in each for each in conditions)
    assert status(state, "g", "scheduleStartTime") == "2030-01-01T00:00:00Z"
    assert "wait for quota or new nodes" in why(state, "g-0")


def test_godels_timeout_does_not_end_a_gang_that_waits_for_its_victims():
    slow = pod("slow", cpu=4, on="a", terminationGracePeriodSeconds=120)
    hasty = group("g", 2, "godel", scheduleTimeoutSeconds=60)

    state = play(node("a"), slow, hasty, members("g", 2, "godel", cpu=2, priority=9))

    assert state.bound("app=g") == 2 and status(state, "g", "phase") == "Scheduled"


@pytest.mark.parametrize("dialect", ["plugins", "sigs"])
def test_a_failed_member_fails_the_group(dialect):
    failed = member("g-1", dialect, on="a", status={"phase": "Failed"})

    state = play(node("a"), group("g", 2, dialect), member("g-0", dialect, on="a"), failed)

    assert status(state, "g") == {"phase": "Failed", "running": 1, "succeeded": 0, "failed": 1}


def test_a_volcano_group_goes_from_inqueue_to_completed():
    pods = members("g", 2, "volcano", cpu=3, runs_for="1m", arrives_after="10s")
    objects = [node("a"), later(node("b"), arrives="30s"), group("g", 2, "volcano"), *pods]

    empty, short, running, done = (play(objects, until=t) for t in ("5s", "20s", "40s", "3m"))

    phases = [status(each, "g", "phase") for each in (empty, short, running, done)]
    assert phases == ["Inqueue", "Inqueue", "Running", "Completed"]
    assert short.reason("PodGroup", "g", "Unschedulable") == "NotEnoughResources"
    assert [each["type"] for each in status(running, "g", "conditions")] == ["Scheduled"]
    assert status(done, "g", "succeeded") == 2


def test_the_auditor_sees_a_gang_that_started_short_or_scattered():
    in_one_rack = {"podGroupAffinity": {"required": [{"topologyKey": "rack"}]}}
    racks = [node(name, labels={"rack": name}) for name in "ab"]

    short = audit([*racks, group("g", 2), *members("g", 2, on="a")])
    scattered = audit(
        [*racks, group("g", 2, "godel", affinity=in_one_rack), *members("g", 2, "godel", on="ab")]
    )

    assert short == ["gang g started with 1 of its minimum of 2"]
    assert scattered == ["gang g is not within one rack"]


@pytest.mark.parametrize(
    "in_the_way",
    [
        {"runs_for": "10s", "priority": 9},
        {"annotations": {"godel.bytedance.com/protection-duration-from-preemption": "10"}},
    ],
)
def test_min_resources_are_met_by_what_happens_on_a_node_that_no_member_could_use(in_the_way):
    objects = [
        [node("a"), node("b", taints=[taint("other")]), pod("old", cpu=4, on="b", **in_the_way)],
        [group("g", 1, minResources={"cpu": "8"}), member("g-0", cpu=1, priority=9)],
    ]

    assert "the cluster lacks 4 cpu" in why(play(*objects, until="5s"), "g-0")
    assert play(*objects).node("g-0") == "a"


@pytest.mark.parametrize(("percent", "bound"), [("100", 1), ("200", 0)])
def test_min_resources_may_name_gpu_shares(percent, bound):
    wanted = group("g", 1, minResources={"koordinator.sh/gpu": percent})

    assert play(node("a", shared_gpus=1), wanted, member("g-0", gpu_share=50)).bound() == bound


def test_a_group_in_kube_system_may_name_a_built_in_priority_class():
    wanted = group("g", 1, "volcano", priorityClassName="system-cluster-critical")
    wanted["metadata"]["namespace"] = "kube-system"
    critical = member("g-0", "volcano", namespace="kube-system", cpu=4)

    state = play(node("a"), pod("old", cpu=4, on="a"), wanted, critical)

    assert state.node("kube-system/g-0") == "a"


def test_a_gang_with_members_to_spare_starts_without_its_largest():
    pods = [member(f"g-{index}", cpu=cpu) for index, cpu in enumerate((5, 3, 2, 2, 2))]

    state = play(node("a", cpu=6), group("g", 3), pods)

    assert [state.node(f"g-{index}") for index in range(5)] == [None, None, "a", "a", "a"]
