"""Rollouts, pauses and clouds that ignore the delete mark: when `replicas` is left alone."""

import pytest

from moorage.kube.cluster_api import DELETE_MACHINE, Machine, MachineDeployment, WorkloadCluster
from moorage.kube.node import Node
from moorage.provisioning.providers.cluster_api import resizing
from tests.provisioning.objects import GROUP_LABEL, group, member, settings
from tests.provisioning.test_membership import changes_in_an_hour, deployment, machine, owned
from tests.provisioning.world import World, at
from tests.support.builders import manifest, node, pod

VERSION = "cluster.x-k8s.io/v1beta2"
PAUSED = "cluster.x-k8s.io/paused"
UPGRADE = {"template": {"spec": {"version": "v1.99.0"}}}
ON_DELETE = {"rollout": {"strategy": {"type": "OnDelete"}}}


def with_spec(body, **spec):
    return body | {"spec": body["spec"] | spec}


def with_machines(body, *, labels=None, **spec):
    template = body["spec"]["template"]
    template = {"metadata": {"labels": labels or {}}, "spec": template["spec"] | spec}
    return with_spec(body, template=template)


def half_rolled_out(*others, **rest):
    """The old set has a busy node, and the new set has none yet."""
    world = World(group(replicas=1, **rest), member("busy", cpu=4), pod("x", cpu=3), *others)
    world.at("1s")
    world.patch(MachineDeployment, "pool", {"spec": UPGRADE | ON_DELETE})
    return world


def delete_machine_of(world, name):
    [found] = [each for each in world.server[Machine] if each.view.status.node_ref.name == name]
    world.server.remove(world.server[Node].get(name))
    world.server.remove(found)


def test_an_empty_node_of_the_new_set_goes_only_once_the_old_set_has():
    world = half_rolled_out(pod("y", cpu=3, arrives_after="5s", runs_for="1m"))

    state = world.at("1h")
    assert (world.sizes, len(state.node_names()), state.node("x")) == ([2], 2, "busy")

    delete_machine_of(world, "busy")
    assert world.at("2h").replicas() == 0


def test_without_that_care_the_busy_node_would_go(monkeypatch):
    monkeypatch.setattr(resizing, "why_rolling_out", lambda *_: "")
    world = half_rolled_out()
    world.scale(2)

    assert "busy" not in world.at("1h").node_names()


def test_an_increase_is_undone_only_after_the_rollout():
    once = settings(initialNodeGroupBackoffDuration="9h", maxNodeGroupBackoffDuration="9h")
    world = half_rolled_out(pod("y", cpu=3, arrives_after="5s"), once, stock=0)

    assert (world.at("1h").node("x"), world.sizes) == ("busy", [2])

    delete_machine_of(world, "busy")
    world.at("61m")
    assert world.sizes == [2, 1]


def test_a_rolling_update_replaces_nodes_one_at_a_time():
    world = World(group(replicas=2, least=2), member("a"), member("b"))
    world.at("1s")
    world.patch(MachineDeployment, "pool", {"spec": UPGRADE})

    seen = [set(world.at(time).node_names()) for time in ("1m", "3m", "5m")]

    assert [(len(each), len(each & {"a", "b"})) for each in seen] == [(2, 2), (2, 1), (2, 0)]
    assert world.sizes == []


def changes_with(group_spec=None, set_spec=None, *others, status=None):
    """One set has one idle node, and Cluster API has yet to react to anything."""
    pool, machine_set = deployment(1)
    machine_set["spec"] = {"replicas": 1, "template": pool["spec"]["template"]} | (set_spec or {})
    pool = with_spec(pool, **(group_spec or {})) | {"status": status or {}}
    idle = machine("m", "cloud://1", "idle"), node("idle", providerID="cloud://1")
    return changes_in_an_hour(pool, machine_set, *idle, *others)


def template(**spec):
    return {"template": with_machines(group(), **spec)["spec"]["template"]}


def second_set(replicas):
    built = manifest(VERSION, "MachineSet", "second", spec={"replicas": replicas})
    return owned(built, "MachineDeployment", "pool")


@pytest.mark.parametrize(
    "spec",
    [
        template(version="v1.99.0"),
        template(failureDomain="b"),
        template(bootstrap={"configRef": {"kind": "KubeadmConfigTemplate", "name": "new"}}),
        template(infrastructureRef={"kind": "DockerMachineTemplate", "name": "new"}),
        {"rollout": {"after": "1970-01-01T00:05:00Z"}},
        {"rolloutAfter": "1970-01-01T00:12:00Z"},
        {"paused": True},
    ],
)
def test_nothing_is_removed_when_a_rollout_is_due_or_paused(spec):
    assert changes_with(spec) == []


@pytest.mark.parametrize(
    "spec", [{}, template(labels={"new": "label"}), {"rolloutAfter": "1970-01-02T00:00:00Z"}]
)
def test_changes_that_replace_no_machine_and_spent_sets_stop_nothing(spec):
    assert changes_with(spec, None, second_set(0)) == [("m", "mark"), ("pool", 0)]


def test_a_second_set_counts_before_its_machines_are_seen_and_they_before_it():
    unseen = machine("other", "cloud://2", labels={GROUP_LABEL: "pool"})

    assert changes_with(None, None, second_set(1)) == []
    assert changes_with(None, None, owned(unseen, "MachineSet", "second")) == []


def test_the_paused_condition_stands_for_a_cluster_that_cannot_be_read():
    paused = {"conditions": [{"type": "Paused", "status": "True"}]}

    assert changes_with(status=paused) == changes_with(status={"v1beta2": paused}) == []


def test_a_paused_cluster_neither_grows_nor_shrinks_until_it_is_resumed():
    cluster = manifest(VERSION, "Cluster", "main", spec={"paused": True})
    idle = group("small", replicas=1, cpu=1), member("idle", "small", cpu=1)
    world = World(cluster, group(), *idle, pod("x", cpu=3))

    assert (world.at("1h").node_names(), world.sizes) == (["idle"], [])

    world.patch(WorkloadCluster, "main", {"spec": {"paused": False}})
    state = world.at("2h")
    assert (state.replicas(), state.replicas("small")) == (1, 0)


def test_another_group_grows_in_place_of_a_paused_one_whose_nodes_are_not_coming():
    state = at("3m", group(replicas=1, annotations={PAUSED: ""}), group("other"), pod("x", cpu=3))

    assert (state.replicas(), state.node("x").startswith("other-")) == (1, True)


def pool_of(cloud):
    pool = group(replicas=2, kind="MachinePool")
    return with_machines(pool, infrastructureRef={"kind": f"{cloud}MachinePool", "name": "pool"})


@pytest.mark.parametrize(
    ("cloud", "left"),
    [("AWS", ["a", "b"]), ("AWSManaged", ["a", "b"]), ("Unheard", ["a", "b"]), ("Azure", ["a"])],
)
def test_a_pool_shrinks_in_part_only_where_the_mark_is_known_to_work(cloud, left):
    state = at("1h", pool_of(cloud), member("a"), member("b"), pod("x", on="a"))

    assert state.node_names() == left


def test_any_pool_shrinks_when_all_of_it_is_empty():
    assert at("1h", pool_of("AWS"), member("a"), member("b")).node_names() == []


def test_a_played_aws_pool_ignores_the_mark():
    world = World(pool_of("AWS"), member("a"), member("b"))
    world.at("1s")
    [second] = [each for each in world.server[Machine] if each.view.status.node_ref.name == "b"]
    world.server.patch(second, {"metadata": {"annotations": {DELETE_MACHINE: "yes"}}})
    [pool] = [each for each in world.server if each.kind.name == "MachinePool"]
    world.server.patch(pool, {"spec": {"replicas": 1}})

    assert world.at("2s").node_names() == ["b"]


@pytest.mark.parametrize(
    ("label", "size"),
    [
        ("node-role.kubernetes.io/gpu", 1),
        ("node.cluster.x-k8s.io/tier", 1),
        ("a.node-restriction.kubernetes.io/tier", 1),
        ("example.com/tier", 0),
        (GROUP_LABEL, 0),
    ],
)
def test_a_new_node_has_the_template_labels_that_cluster_api_copies(label, size):
    pool = with_machines(group(), labels={label: "pool"})

    state = at("3m", pool, pod("x", nodeSelector={label: "pool"}))

    assert (state.replicas(), bool(state.node("x"))) == (size, bool(size))


@pytest.mark.parametrize(("value", "size"), [("annotated", 1), ("templated", 0)])
def test_an_annotated_taint_replaces_the_templates(value, size):
    taint = {"key": "for", "value": "templated", "effect": "NoSchedule", "propagation": "Always"}
    pool = with_machines(group(taints="for=annotated:NoSchedule"), taints=[taint])

    state = at("3m", pool, pod("x", tolerations=[{"key": "for", "value": value}]))

    assert (state.replicas(), bool(state.node("x"))) == (size, bool(size))
