"""Gangs, tolerations, sizes and node features as Kubernetes 1.35 to 1.37 and Volcano write them."""

import pytest

import moorage
from tests.scheduling.helpers import play, status, why
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.gangs import group, later, members, owned, victims

MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
NEWER = ["v1beta1", "v1alpha3"]


def newer(version, minimum=2, **spec):
    return group("g", minimum, "kubernetes", **spec) | {
        "apiVersion": f"scheduling.k8s.io/{version}"
    }


@pytest.mark.parametrize("version", NEWER)
@pytest.mark.parametrize(("mode", "evicted"), [("single", 1), ("all", 3)])
def test_a_disruption_mode_is_a_mapping(version, mode, evicted):
    state = play(
        b.node("a", cpu=3),
        newer(version, disruptionMode={mode: {}}),
        members("g", 3, "kubernetes", cpu=1),
        b.pod("urgent", cpu=1, priority=9, arrives_after="1m"),
    )

    assert len(victims(state)) == evicted


def test_the_first_start_stays_on_record_and_a_restart_ends_the_disruption():
    def until(time):
        gang = [owned(each) for each in members("g", 2, "kubernetes", cpu=2)]
        urgent = b.pod("urgent", cpu=4, priority=9, arrives_after="1m", runs_for="2m")
        state = play(
            b.node("a"), newer("v1beta1", disruptionMode={"all": {}}), gang, urgent, until=time
        )
        return {each["type"]: each["status"] for each in status(state, "g", "conditions")}

    assert until("2m") == {"PodGroupInitiallyScheduled": "True", "DisruptionTarget": "True"}
    assert until("9m") == {"PodGroupInitiallyScheduled": "True", "DisruptionTarget": "False"}


def test_a_group_that_never_preempts_and_one_with_a_parent():
    def after(**spec):
        gang = members("g", 2, "kubernetes", cpu=2, priority=9)
        return play(b.node("a"), b.pod("low", cpu=4, on="a"), newer("v1beta1", **spec), gang)

    assert (victims(after()), victims(after(preemptionPolicy="Never"))) == (["low"], [])
    assert "unsupported: spec.parent" in why(after(parentCompositePodGroupName="c"), "g-0")


def workload(name="w", **policy):
    spec = {"podGroups": [{"name": "g", "policy": policy or {"gang": {"minCount": 2}}}]}
    return b.manifest("scheduling.k8s.io/v1alpha1", "Workload", name, spec=spec)


def referring(name, **ref):
    return b.pod(name, cpu=1, workloadRef={"name": "w", "podGroup": "g", **ref})


def test_each_replica_of_a_workloads_group_is_a_gang():
    pods = [referring(f"{key}{at}", podGroupReplicaKey=key) for at in (0, 1) for key in "xy"]

    state = play(b.node("a", cpu=3), pods, later(workload(), arrives="1m"))

    assert [bool(state.node(name)) for name in ("x0", "x1", "y0", "y1")].count(True) == 2
    assert state.node("x0") == state.node("x1")
    assert play(b.node("a", cpu=3), pods, workload(basic={})).bound() == 3


def test_a_missing_workload_or_group_is_named():
    assert "Workload (scheduling.k8s.io/v1alpha1)" in why(play(b.node("a"), referring("p")), "p")
    assert "no pod group 'h'" in why(
        play(b.node("a"), workload(), referring("p", podGroup="h")), "p"
    )


def test_a_queued_job_waits_for_kubernetes_workload_and_has_kueues_beside_it():
    job = k.job("j", parallelism=2, workloadRef={"name": "w", "podGroup": "g"})
    objects = [b.node("a"), k.flavor(), *k.queue(cpu=4), job, later(workload(), arrives="1m")]

    state = play(objects)

    assert (state.bound(), len(state.items("Workload"))) == (2, 2)


@pytest.mark.parametrize("make", [b.deployment, b.job])
@pytest.mark.parametrize(("minimum", "bound"), [("3", 0), ("2", 2), ("-3", 2), ("many", 2)])
def test_volcanos_annotation_makes_a_gang_of_a_controllers_pods(make, minimum, bound):
    owner = make("g", cpu=2, **{"replicas" if make is b.deployment else "parallelism": 3})
    owner["metadata"]["annotations"] = {MIN_MEMBER: minimum}

    assert play(b.node("a"), owner).bound() == bound


@pytest.mark.parametrize(("first", "then", "bound"), [("3", "2", 2), ("3", "", 2), ("", "3", 0)])
def test_an_edit_of_the_annotation_reaches_the_pods_that_wait(first, then, bound):
    def job(minimum):
        made = b.job("g", parallelism=3, cpu=2)
        return made | {"metadata": made["metadata"] | {"annotations": {MIN_MEMBER: minimum}}}

    state = play(job(first), later(b.node("a"), arrives="2m"), later(job(then), arrives="1m"))

    assert state.bound() == bound


def binds(*objects):
    """Without the auditor, which judges as kube-scheduler 1.34 does."""
    pods = (each for each in moorage.simulate(*objects).objects if each["metadata"]["name"] == "p")
    return "nodeName" in next(pods)["spec"]


@pytest.mark.parametrize(
    ("taint", "operator", "bound", "fits"),
    [
        ("950", "Gt", "900", True),
        ("900", "Gt", "900", False),
        ("-5", "Lt", "10", True),
        ("950", "Lt", "900", False),
        ("0950", "Gt", "900", False),
        ("high", "Gt", "900", False),
        (str(2**63), "Gt", "900", False),
    ],
)
def test_a_toleration_compares_the_taints_value(taint, operator, bound, fits):
    pod = b.pod("p", tolerations=[{"key": "sla", "operator": operator, "value": bound}])

    assert binds(b.node("a", taints=[b.taint("sla", taint)]), pod) is fits


@pytest.mark.parametrize(
    ("wanted", "enacted", "reason", "fits"),
    [(1, 4, "", False), (4, 1, "Deferred", False), (4, 1, "Infeasible", True), (1, 1, "", True)],
)
def test_a_pod_that_is_resized_whole_counts_at_its_larger_size(wanted, enacted, reason, fits):
    conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}]
    state = {"resources": {"requests": {"cpu": enacted}}, "conditions": conditions}
    resized = b.pod("resized", on="a", status=state)
    resized["spec"]["resources"] = {"requests": {"cpu": wanted}}

    assert binds(b.node("a"), resized, b.pod("p", cpu=3)) is fits


MOUNT = {"name": "v", "mountPath": "/v"}
RESTART = {"restartPolicyRules": [{"action": "RestartAllContainers"}]}


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"initContainers": [b.container("i", **RESTART)]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        (
            "VolumeBindMountOptions",
            {"containers": [b.container(volumeMounts=[MOUNT | {"bindMountOptions": ["noexec"]}])]},
        ),
    ],
)
def test_a_pod_waits_until_a_node_declares_its_feature(feature, spec):
    upgraded = later(b.node("a"), arrives="1m")
    upgraded["status"]["declaredFeatures"] = [feature]

    assert "required features" in why(play(b.node("a"), b.pod("p", **spec)), "p")
    assert binds(b.node("a"), b.pod("p", **spec), upgraded)


def test_an_ordinary_mount_or_user_namespace_needs_no_feature():
    pod = b.pod("p", hostUsers=False, containers=[b.container(volumeMounts=[MOUNT])])

    assert binds(b.node("a"), pod)
