"""Who may use a reservation, which one is chosen, what it counts for, and what `explain` says."""

import json

import pytest

import moorage
from tests.support import builders as b
from tests.support.acceptance import play
from tests.support.auditor import audit
from tests.support.reservations import ALLOCATED, K, joined, reservation

WEB = {"app": "web"}
REPLICAS = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "u1"}


def owner(name="p", *, affinity=None, annotations=None, labels=WEB, **rest):
    if affinity is not None:
        annotations = {f"{K}reservation-affinity": json.dumps(affinity)}
    return b.pod(name, labels=labels, annotations=annotations, **rest)


def joins(*objects):
    """The reservation of each pod, "outside" or "pending"."""
    state = play(list(objects))
    assert not state.findings
    return [
        joined(pod) or ("outside" if "nodeName" in pod["spec"] else "pending")
        for pod in state.items("Pod")
    ]


def why_pending(*objects):
    return play(list(objects)).message("Pod", "p", "PodScheduled")


@pytest.mark.parametrize(
    ("entry", "fits"),
    [
        ({"object": {"name": "p", "kind": "Anything", "apiVersion": "v1"}}, True),
        ({"object": {"name": "p", "apiVersion": "v2"}}, False),
        ({"object": {"name": "p", "uid": "another"}}, False),
        ({"object": {"namespace": "shop"}}, True),
        ({"controller": REPLICAS}, True),
        ({"controller": REPLICAS | {"controller": False}}, False),
        ({"controller": REPLICAS | {"namespace": "blog"}}, False),
        ({"controller": REPLICAS | {"uid": "u2"}}, False),
        ({"controller": REPLICAS | {"kind": "Deployment"}}, False),
        ({"labelSelector": {}}, True),
        ({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}, True),
        ({"labelSelector": {"matchLabels": WEB}, "object": {"name": "q"}}, False),
    ],
)
def test_an_entry_of_owners(entry, fits):
    pod = owner(cpu=1, namespace="shop")
    pod["metadata"]["ownerReferences"] = [REPLICAS | {"controller": True}]

    assert joins(b.node("a"), reservation("r", cpu=1, owners=[entry]), pod) == [
        "r" if fits else "outside"
    ]


def terms(**term):
    return {"requiredDuringSchedulingIgnoredDuringExecution": {"reservationSelectorTerms": [term]}}


def among(key, value):
    return [{"key": key, "operator": "In", "values": [value]}]


@pytest.mark.parametrize(
    ("affinity", "fits"),
    [
        ({}, True),
        ({"reservationSelector": {"disk": "ssd", "tier": "gold"}}, True),
        ({"reservationSelector": {"tier": "of-the-node"}}, False),
        (terms(matchExpressions=among("disk", "ssd")), True),
        (terms(matchFields=among("metadata.name", "r")), True),
        (terms(matchFields=among("metadata.name", "a")), False),
        (terms(matchExpressions=among("disk", "ssd")) | {"reservationSelector": {"x": "y"}}, False),
        ({"name": "r", "reservationSelector": {"x": "y"}}, True),
        ({"name": "other"}, False),
    ],
)
def test_affinity_reads_the_nodes_labels_under_the_reservations(affinity, fits):
    node = b.node("a", labels={"disk": "ssd", "tier": "of-the-node"})
    booked = reservation("r", cpu=1, labels={"tier": "gold"})

    assert joins(node, booked, owner(cpu=1, affinity=affinity)) == ["r" if fits else "pending"]


def test_a_pod_with_affinity_waits_for_its_reservation():
    pod = owner(cpu=1, affinity={"name": "r"})

    assert "no reservations match reservation affinity" in why_pending(b.node("a"), pod)
    assert joins(b.node("a"), pod, reservation("r", cpu=1, arrives_after="1m")) == ["r"]


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("reservation-affinity", "{"),
        ("reservation-affinity", '{"name": 3}'),
        ("reservation-affinity", "[" * 5000),
        ("exact-match-reservation", "cpu"),
    ],
)
def test_a_bad_annotation_stops_only_its_pod(key, text):
    objects = [
        b.node("a"),
        reservation("r", cpu=1),
        owner(annotations={K + key: text}),
        owner("q", cpu=1),
    ]

    assert joins(*objects) == ["pending", "r"]
    assert why_pending(*objects).startswith(f"annotation {K}{key}: ")


def test_an_operating_mode_pod_is_refused_by_name():
    pod = b.pod("p", labels={f"{K}operating-mode": "Reservation"})

    assert why_pending(b.node("a"), pod) == f"unsupported: label {K}operating-mode"


def test_only_the_annotations_tolerations_open_a_cordon_or_a_taint():
    anything = [{"operator": "Exists"}]
    cordon = [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    pods = [
        owner("plain", cpu=1),
        owner("p", cpu=1, affinity={}, tolerations=anything),
        owner("tolerant", cpu=1, affinity={"tolerations": cordon}),
    ]
    cordoned = [b.node("a"), reservation("r", cpu=4, unschedulable=True), *pods]
    tainted = [b.node("a"), reservation("r", cpu=4, taints=[b.taint("k", "v")]), *pods]

    assert joins(*cordoned) == ["pending", "pending", "r"]
    assert joins(*tainted) == ["r", "pending", "pending"]
    assert "1 Reservation(s) is unschedulable, 1 Reservation(s) matched owner total" in why_pending(
        *cordoned
    )
    assert "1 Reservation(s) had untolerated taint {k: v}" in why_pending(*tainted)


def test_one_that_is_being_deleted_counts_as_cordoned():
    booked = reservation("r", cpu=4, status={"phase": "Available", "nodeName": "a"})
    booked["metadata"] |= {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": ["a/b"]}

    assert joins(b.node("a"), booked, owner(cpu=1)) == ["pending"]


def test_exact_match_passes_over_other_sizes():
    exact = {f"{K}exact-match-reservation": '{"resourceNames": ["cpu"]}'}
    first = reservation("large", cpu=2, labels={f"{K}reservation-order": "1"})
    pods = [owner("p", cpu=1, annotations=exact), owner("q", cpu="500m", annotations=exact)]

    assert joins(b.node("a"), first, reservation("exact", cpu=1, memory="1Gi"), *pods) == [
        "exact",
        "outside",
    ]


def test_an_owner_passes_over_one_that_holds_nothing_it_asks_for_unless_it_insists():
    pods = [owner("p", memory="1Gi"), owner("empty"), owner("q", memory="1Gi", affinity={})]

    assert joins(b.node("a"), reservation("r", cpu=1), *pods) == ["outside", "outside", "r"]


@pytest.mark.parametrize("nodes", [1, 5])
def test_a_pod_that_ignores_reservations_sits_in_the_idle_part_and_joins_none(nodes):
    squatter = owner(
        "squatter",
        cpu=3,
        labels=WEB | {f"{K}reservation-ignored": "true"},
        nodeSelector={b.HOSTNAME: "n0"},
    )
    booked = [
        each
        for n in range(nodes)
        for each in (b.node(f"n{n}"), reservation(f"r{n}", cpu=4, on=f"n{n}"))
    ]
    pods = [owner(name, cpu=cpu, affinity={"name": "r0"}) for name, cpu in (("p", 2), ("q", 1))]

    assert joins(*booked, squatter, *pods) == ["outside", "pending", "r0"]


def test_the_fullest_wins_and_one_that_would_overflow_comes_last():
    sizes = [reservation(name, cpu=cpu) for name, cpu in (("huge", 8), ("snug", 3), ("tiny", 1))]
    pods = [owner(f"p{n}", cpu=cpu) for n, cpu in enumerate((2, 2, 1, 1))]

    assert joins(b.node("a", cpu=32), *sizes, *pods) == ["snug", "huge", "tiny", "snug"]


def test_the_order_label_ranks_across_different_owners_entries():
    def ordered(name, order, **rest):
        return reservation(name, cpu=1, once=True, labels={f"{K}reservation-order": order}, **rest)

    anybody = [{"labelSelector": {}}]
    booked = [
        ordered("junk", "1x"),
        ordered("ten", "10"),
        ordered("two", "2", owners=anybody),
        ordered("minus", "-1"),
    ]
    pods = [owner(f"p{n}", cpu=1) for n in range(5)]

    assert joins(b.node("a", cpu=8), *booked, *pods) == ["minus", "two", "ten", "junk", "outside"]


def test_an_owner_still_joins_an_exhausted_aligned_one():
    pods = [owner(f"p{n}", cpu=2) for n in range(3)]

    assert joins(b.node("a"), reservation("r", cpu=2), *pods) == ["r", "r", "pending"]


def test_restricted_options_narrow_what_is_capped():
    options = {f"{K}reservation-restricted-options": '{"resources": ["cpu"]}'}
    booked = reservation("r", cpu=2, memory="1Gi", allocatePolicy="Restricted", annotations=options)
    objects = [b.node("a"), booked, owner("q", cpu=1, memory="2Gi"), owner(cpu=2, affinity={})]

    assert joins(*objects) == ["r", "pending"]
    assert "1 Reservation(s) Insufficient cpu" in why_pending(*objects)


def test_a_pods_request_caps_the_members_but_takes_one_slot():
    booked = reservation("r", cpu=3, resources={"pods": 2}, allocatePolicy="Restricted")
    pods = [owner(name, cpu=1, affinity={}, arrives_after="1s") for name in ("one", "two", "p")]

    assert joins(b.node("a"), booked, *pods) == ["r", "r", "pending"]
    assert "Reservation(s) Too many pods" in why_pending(b.node("a"), booked, *pods)
    assert joins(b.node("a", pods=2), booked, b.pod("x"), b.pod("y")) == ["outside", "pending"]


def test_a_member_that_the_node_cannot_top_up_is_told_so():
    objects = [b.node("a"), reservation("r", cpu=2), b.pod("x", cpu=2), owner(cpu=3, affinity={})]

    assert "1 Insufficient cpu by node" in why_pending(*objects)


def test_ignored_resources_are_not_capped():
    args = {"name": "Reservation", "args": {"ignoredResourceGroups": ["example.com"]}}
    config = b.scheduler_configuration({}, pluginConfig=[args])
    booked = reservation("r", resources={"example.com/x": 1}, allocatePolicy="Restricted")
    objects = [
        b.node("a", resources={"example.com/x": 4}),
        booked,
        owner(resources={"example.com/x": 2}),
    ]

    assert joins(*objects) == ["outside"]
    assert joined(moorage.simulate([config, *objects]).objects[2]) == "r"


def test_unset_and_restricted_policies_share_a_node():
    booked = [
        reservation("unset", cpu=1),
        reservation("strict", cpu=1, app="db", allocatePolicy="Restricted"),
    ]

    assert joins(b.node("a"), *booked, owner(cpu=1), owner("q", cpu=1, labels={"app": "db"})) == [
        "unset",
        "strict",
    ]


def test_a_reserved_port_serves_one_member_at_a_time_and_returns_to_the_reservation():
    pods = [
        owner("first", cpu=1, host_port=80, runs_for="10s"),
        b.pod("stranger", host_port=80),
        owner("second", cpu=1, host_port=80),
        owner("third", cpu=1, host_port=80),
    ]

    assert joins(b.node("a"), reservation("r", cpu=4, host_port=80), *pods) == [
        "r",
        "pending",
        "r",
        "pending",
    ]


def test_an_owner_sees_none_of_the_stand_ins_that_it_may_use():
    booked = [reservation(name, cpu=1, pod_labels=WEB) for name in ("one", "two")]
    shy = b.anti_affinity(WEB)
    pods = [b.pod("stranger", cpu=1), owner(cpu=1)]
    for pod in pods:
        pod["spec"]["affinity"] = shy

    assert joins(b.node("a"), *booked, *pods) == ["pending", "one"]


def test_a_stand_in_counts_in_affinity_and_spread_with_the_reservations_own_labels():
    nodes = [b.node("a", cpu=64, zone="x"), b.node("b", zone="y")]
    booked = reservation("r", cpu=1, on="a", pod_labels={"tier": "old"}, labels={"tier": "db"})
    even = b.pod(
        "even", labels={"tier": "db"}, topologySpreadConstraints=[b.spread({"tier": "db"})]
    )
    near = b.pod("near", affinity=b.affinity({"tier": "db"}), nodeSelector={b.HOSTNAME: "a"})
    state = play([*nodes, booked, even, near])

    assert (state.node("even"), state.node("near")) == ("b", "a")


def explained(*objects):
    settled = play([each for each in objects if each["kind"] != "Pod"]).objects
    return moorage.explain([*settled, objects[-1]])[0]


def test_explain_names_the_reservation_that_keeps_room_from_a_pod():
    nodes = [b.node("a"), b.node("small", cpu=1)]
    booked = [reservation("r", cpu=3, on="a"), reservation("s", cpu=1, on="small")]
    answer = explained(*nodes, *booked, b.pod("p", cpu=2))

    assert answer["message"].endswith("On a, Reservation r keeps 3 cpu for its owners.")
    assert [each["reasons"] for each in answer["nodes"]] == [
        ["Insufficient cpu", "Reservation r keeps 3 cpu for its owners"],
        ["Insufficient cpu"],
    ]


@pytest.mark.parametrize(
    ("booked", "pod", "remark"),
    [
        ({"unschedulable": True}, {}, "owns Reservation r but cannot use it: it is unschedulable"),
        ({"allocatePolicy": "Restricted"}, {}, "cannot use it: Reservation(s) Insufficient cpu"),
        ({}, {"nodeSelector": {"x": "y"}}, "cannot use it: node(s) didn't match Pod's node"),
        ({"app": "db"}, {"affinity": {"name": "r"}}, "does not have the pod among its owners"),
    ],
)
def test_explain_says_why_an_owner_could_not_use_one(booked, pod, remark):
    assert (
        remark
        in explained(b.node("a"), reservation("r", cpu=1, **booked), owner(cpu=2, **pod))["message"]
    )


@pytest.mark.parametrize(
    ("booked", "pods", "finding"),
    [
        ({}, [(2, None, None)], "takes cpu that is reserved"),
        ({}, [(1, None, "r")], "does not own it"),
        ({"once": True}, [(1, WEB, "r"), (1, WEB, "r")], "has several members"),
        ({"allocatePolicy": "Restricted"}, [(4, WEB, "r")], "gave too much cpu"),
    ],
)
def test_the_auditor_finds_a_broken_hold(booked, pods, finding):
    status = {"phase": "Available", "nodeName": "a", "allocatable": {"cpu": "3"}}
    bound = [
        b.pod(
            f"p{n}",
            cpu=cpu,
            on="a",
            labels=labels,
            annotations={ALLOCATED: json.dumps({"uid": uid})},
        )
        for n, (cpu, labels, uid) in enumerate(pods)
    ]

    assert finding in audit([b.node("a"), reservation("r", status=status, **booked), *bound])[0]


def test_a_stranger_that_comes_with_a_members_annotation_does_not_use_the_reservation_up():
    booked = reservation("held", cpu=2, once=True)
    booked["metadata"]["uid"] = "u"
    copy = b.pod("copy", cpu=2, annotations={ALLOCATED: json.dumps({"name": "held", "uid": "u"})})

    assert joins(b.node("a"), booked, copy, owner(cpu=2, arrives_after="5s")) == ["outside", "held"]
