"""Validation, placement, edits, endings and clean-up."""

import json

import pytest

import moorage
from moorage.kube.errors import InputError
from tests.support import builders as b
from tests.support.acceptance import play
from tests.support.reservations import ALLOCATED, K, joined, reservation

WEB = {"app": "web"}
R = "Reservation"


def phase(state, name):
    return state.get(R, name, "status", "phase")


def with_args(**args):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [{"name": R, "args": args}]}],
    }


def booked(name, node="a", cpu="3", more_status=None, **rest):
    status = {"phase": "Available", "nodeName": node, "allocatable": {"cpu": cpu}}
    made = reservation(name, cpu=cpu, status=status | (more_status or {}), **rest)
    made["metadata"]["uid"] = f"uid-{name}"
    return made


def member_of(name, uid=None):
    return {ALLOCATED: json.dumps({"name": name, "uid": uid or f"uid-{name}"})}


def without_template():
    made = reservation("bad")
    del made["spec"]["template"]
    return made


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (without_template(), "the reservation misses the template spec"),
        (reservation("bad", owners=[]), "the reservation misses the owner spec"),
        (reservation("bad", cpu="lots"), "spec.template.spec.containers[0].resources.requests.cpu"),
        (reservation("bad", ttl="1 day"), "spec.ttl: '1 day' is not a duration"),
        (reservation("bad", allocatePolicy="Loose"), "spec.allocatePolicy"),
        (reservation("bad", taints=[b.taint("k", effect="Never")]), "spec.taints[0].effect"),
        (reservation("bad", priorityClassName="gone"), "no PriorityClass is named 'gone'"),
        (
            reservation("bad", resourceClaims=[{"name": "x", "resourceClaimName": "x"}]),
            "unsupported: a resourceClaimName",
        ),
        (reservation("bad", preAllocation=True), "pre allocation is unsupported"),
        (
            reservation("bad", preAllocation=True, preAllocationPolicy={"mode": "Cluster"}),
            "unsupported: spec.preAllocationPolicy.mode",
        ),
        (
            reservation(
                "bad",
                allocatePolicy="Restricted",
                annotations={f"{K}reservation-restricted-options": "{"},
            ),
            "reservation-restricted-options: this is not JSON",
        ),
    ],
)
def test_an_invalid_one_stays_pending_with_the_cause_and_harms_nobody(bad, cause):
    state = play([b.node("a"), bad, reservation("good", cpu=1), b.pod("p", cpu=3)], "1m")

    assert phase(state, "bad") == "Pending"
    assert cause in state.message(R, "bad", "Scheduled")
    assert len(state.events("FailedScheduling", "bad")) == 1
    assert (phase(state, "good"), state.node("p")) == ("Available", "a")
    assert len(state.events("Scheduled", "good")) == 1


def test_an_unparsable_selector_fits_nobody_and_says_so():
    broken = {"matchExpressions": [{"key": "app", "operator": "Like"}]}
    owners = [{"labelSelector": {"matchLabels": WEB}}, {"labelSelector": broken}]
    state = play(
        [b.node("a"), reservation("r", cpu=4, owners=owners), b.pod("p", cpu=1, labels=WEB)]
    )

    assert state.pending("p")
    assert "spec.owners[1].labelSelector" in state.message(R, "r", "Ready")


def test_a_template_is_defaulted_as_a_pod_is():
    made = reservation("r", runtimeClassName="vm")
    template = made["spec"]["template"]
    template["namespace"] = "a key that upstream's sample has"
    template["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "1"}}
    limits = {"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]}
    state = play(
        [
            b.node("a"),
            b.manifest(
                "node.k8s.io/v1", "RuntimeClass", "vm", overhead={"podFixed": {"cpu": "250m"}}
            ),
            b.manifest("v1", "LimitRange", "floor", spec=limits),
            made,
        ]
    )

    assert state.get(R, "r", "status", "allocatable") == {"cpu": "1250m", "memory": "1Gi"}
    assert state.get(R, "r", "spec", "ttl") == "24h"


@pytest.mark.parametrize(
    ("given", "goes_first"),
    [
        ({}, True),
        ({"priority": 5}, False),
        ({"priority": 20}, True),
        ({"priorityClassName": "low"}, False),
        ({"labels": {"koordinator.sh/priority": "5"}}, False),
        ({"labels": {"koordinator.sh/priority": "junk"}}, True),
        ({"labels": {"koordinator.sh/priority": "5"}, "priority": 20}, True),
    ],
)
def test_with_a_priority_it_queues_among_the_pods(given, goes_first):
    low = b.manifest("scheduling.k8s.io/v1", "PriorityClass", "low", value=5)
    state = play(
        [b.node("a"), low, b.pod("p", cpu=3, priority=10), reservation("r", cpu=3, **given)]
    )

    assert (phase(state, "r") == "Available") == goes_first == state.pending("p")


def test_it_is_placed_once_its_priority_class_exists():
    late = {"moorage.dev/arrives-after": "10s"}
    low = b.manifest("scheduling.k8s.io/v1", "PriorityClass", "low", annotations=late, value=5)

    assert (
        phase(play([b.node("a"), low, reservation("r", priorityClassName="low")]), "r")
        == "Available"
    )


def test_one_that_is_being_deleted_is_never_placed():
    made = reservation("r", cpu=1)
    made["metadata"] |= {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["a/b"]}

    assert phase(play([b.node("a"), made], "1m"), "r") == "Pending"


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"ttl": "1m"}, "its ttl of 1m ran out"),
        ({"ttl": "1m", "expires": "2030-01-08T00:00:00Z"}, "ran out before its expires time"),
        ({"expires": "2030-01-01T00:01:00Z"}, "its expires time, 2030-01-01T00:01:00Z,"),
    ],
)
@pytest.mark.parametrize("cpu", [1, 100])
def test_it_expires_on_time_even_while_pending_and_says_by_which_limit(limits, message, cpu):
    objects = [b.node("a"), reservation("r", cpu=cpu, **limits)]

    assert phase(play(objects, "59s"), "r") != "Failed"
    state = play(objects, "60s")
    assert (phase(state, "r"), state.reason(R, "r", "Ready")) == ("Failed", "Expired")
    assert message in state.message(R, "r", "Ready")


def test_a_zero_ttl_turns_off_the_date_too():
    made = reservation("r", ttl="0s", expires="2030-01-01T00:01:00Z")

    assert phase(play([b.node("a"), made], "1h"), "r") == "Available"


def test_an_ending_freezes_the_members_and_a_lost_node_never_moves_it():
    objects = [
        b.node("a", annotations={"moorage.dev/deleted-after": "1m"}),
        b.node("b"),
        reservation("lost", cpu=1, app="db", nodeSelector={b.HOSTNAME: "a"}),
        reservation("brief", cpu=2, on="b", ttl="30s"),
        b.pod("member", cpu=1, labels=WEB, runs_for="40s"),
    ]
    state = play(objects, "90s")

    assert (phase(state, "lost"), state.get(R, "lost", "status", "nodeName")) == ("Failed", "a")
    assert state.message(R, "lost", "Ready") == "its node a was deleted"
    assert state.get(R, "brief", "status", "allocated") == {"cpu": "1"}
    assert state.get(R, "brief", "status", "currentOwners", 0, "name") == "member"


def test_deleting_it_frees_the_idle_part_and_keeps_the_members():
    state = play(
        [
            b.node("a"),
            reservation("r", cpu=4, annotations={"moorage.dev/deleted-after": "1m"}),
            b.pod("member", cpu=1, labels=WEB),
            b.pod("large", cpu=4),
            b.pod("stranger", cpu=3),
        ]
    )

    assert (state.node("stranger"), state.node("large")) == ("a", None)
    assert joined(state.get("Pod", "member")) == "r"


def test_clean_up_follows_the_configuration():
    objects = [b.node("a"), reservation("r", ttl="1m")]

    assert play([*objects, with_args(gcDurationSeconds=60)], "119s").exists(R, "r")
    assert not play([*objects, with_args(gcDurationSeconds=60)], "120s").exists(R, "r")
    assert play([*objects, with_args(disableGarbageCollection=True)], "100h").exists(R, "r")


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({"enablePremption": True}, "enablePremption is not a known field"),
        ({"preAllocationConfig": {"enableClusterMode": True, "clusterLabelKey": "k"}}, "Mode: "),
    ],
)
def test_bad_arguments_are_refused_by_name(args, named):
    with pytest.raises(InputError, match=named):
        moorage.simulate([b.node("a"), with_args(**args)])


@pytest.mark.parametrize("edit", [1, "junk"])
def test_its_size_stays_whatever_the_template_later_says(edit):
    state = play(
        [
            b.node("a"),
            reservation("r", cpu=3),
            reservation("r", cpu=edit, arrives_after="10s"),
            b.pod("stranger", cpu=2, arrives_after="20s"),
        ]
    )

    assert state.pending("stranger")
    assert state.get(R, "r", "status", "allocatable") == {"cpu": "3"}


@pytest.mark.parametrize("before", [{"unschedulable": True}, {"app": "db"}])
def test_an_edit_lets_in_a_pod_that_waits(before):
    state = play(
        [
            b.node("a"),
            reservation("r", cpu=4, **before),
            b.pod("p", cpu=1, labels=WEB),
            reservation("r", cpu=4, arrives_after="10s"),
        ]
    )

    assert joined(state.get("Pod", "p")) == "r"


def test_a_foreign_pod_in_its_room_brings_one_warning():
    foreign = [b.pod(f"f{n}", cpu=1, on="a", arrives_after=f"{n + 1}s") for n in range(3)]
    owner = b.pod("owner", cpu=2, labels=WEB, arrives_after="10s")
    state = play([b.node("a"), reservation("r", cpu=3), *foreign, owner])

    assert len(state.events("ReservedRoomTaken", "r")) == 1
    assert state.pending("owner") and phase(state, "r") == "Available"


def test_on_start_a_single_use_one_that_was_used_succeeds_even_past_its_ttl():
    ghost = {"currentOwners": [{"namespace": "default", "name": "ghost", "uid": "g"}]}
    found = booked("found", cpu="2", once=True, ttl="1m")
    found["metadata"]["creationTimestamp"] = "2029-01-01T00:00:00Z"
    state = play(
        [
            b.node("a"),
            found,
            booked("listed", cpu="1", once=True, more_status=ghost),
            booked("unused", cpu="1", once=True),
            b.pod("member", cpu=1, on="a", labels=WEB, annotations=member_of("found")),
            b.pod(
                "of-a-namesake", cpu=1, on="a", labels=WEB, annotations=member_of("unused", "older")
            ),
        ]
    )

    assert [phase(state, each) for each in ("found", "listed")] == ["Succeeded"] * 2
    assert state.get(R, "listed", "status", "currentOwners", 0, "name") == "ghost"
    assert phase(state, "unused") == "Available"


def test_on_start_one_whose_member_outran_its_status_forms_around_that_member():
    made = reservation("r", cpu=3)
    made["metadata"]["uid"] = "uid-r"
    member = b.pod("member", cpu=3, on="b", labels=WEB, annotations=member_of("r"))
    state = play([b.node("a", cpu=64), b.node("b"), made, member])

    assert state.get(R, "r", "status", "nodeName") == "b"
    assert state.get(R, "r", "status", "allocated") == {"cpu": "3"}


def test_a_member_that_another_scheduler_bound_counts_once():
    member = b.pod(
        "member", cpu=3, on="a", labels=WEB, annotations=member_of("r"), arrives_after="5s"
    )
    state = play([b.node("a"), booked("r"), member, b.pod("stranger", cpu=1, arrives_after="9s")])

    assert state.node("stranger") == "a"
    assert not state.events("ReservedRoomTaken")


def test_its_gpu_is_recorded_and_kept_across_a_restart():
    node = b.node("a", shared_gpus=2)
    first = play(
        [
            node,
            b.pod("old", gpu_share=50, runs_for="5s"),
            reservation("r", gpu_share=60, arrives_after="1s"),
        ]
    )
    kept = [each for each in first.objects if each["kind"] in ("Node", R)]
    pods = [
        b.pod("stranger", gpu_share=70),
        b.pod("late", gpu_share=60),
        b.pod("owner", gpu_share=30, labels=WEB),
    ]
    state = play([*kept, *pods])

    def minor(kind, name):
        return json.loads(state.get(kind, name, "metadata", "annotations", f"{K}device-allocated"))[
            "gpu"
        ][0]["minor"]

    assert (minor(R, "r"), minor("Pod", "owner"), minor("Pod", "stranger")) == (1, 1, 0)
    assert state.pending("late")
    assert state.get(R, "r", "status", "allocated") == {"koordinator.sh/gpu": "30"}


def adopting(name, **rest):
    return reservation(name, preAllocation=True, allocatePolicy="Restricted", **rest)


def test_it_adopts_as_many_as_it_takes_only_with_enable_multiple():
    running = [b.node("a"), *(b.pod(f"p{n}", cpu=1, on="a", labels=WEB) for n in range(3))]
    many = play([*running, adopting("r", cpu=3, preAllocationPolicy={"enableMultiple": True})])

    assert [joined(pod) for pod in many.items("Pod")] == ["r", "r", None]
    assert phase(play([*running, adopting("r", cpu=3)]), "r") == "Pending"


def test_it_adopts_no_pod_that_is_too_large_or_owns_it_only_by_name():
    state = play(
        [
            b.node("a", cpu=8),
            b.pod("large", cpu=3, on="a", labels=WEB),
            b.pod("named", cpu=1, on="a"),
            adopting(
                "r",
                cpu=2,
                owners=[{"labelSelector": {"matchLabels": WEB}}, {"object": {"name": "named"}}],
            ),
        ]
    )

    assert phase(state, "r") == "Available"
    assert [joined(pod) for pod in state.items("Pod")] == [None, None]


def test_one_that_must_adopt_waits_for_a_pod():
    objects = [
        b.node("a"),
        adopting("r", cpu=3, labels={f"{K}pre-allocation-required": "true"}),
        b.pod("p", cpu=2, labels=WEB, arrives_after="1m"),
    ]

    assert "pre-allocation requirements" in play(objects, "30s").message(R, "r", "Scheduled")
    assert play(objects).get(R, "r", "status", "allocated") == {"cpu": "2"}
