import json
import os
import re
from pathlib import Path

import pytest

import moorage
from moorage.explaining import copies
from moorage.explaining import remedies as limits
from moorage.explaining.inquiry import Inquiry
from moorage.explaining.output import answer_lines
from moorage.kube.pod import Pod
from moorage.reading import read_paths
from moorage.simulation.snapshot import snapshot
from tests.explaining.answers import QUEUE, diagnose, lines, remedies
from tests.explaining.outcomes import DEFRAGMENT
from tests.support import kueue as k
from tests.support.acceptance import play
from tests.support.builders import container, deployment, job, manifest, node, pod, taint

PAGE = (Path(__file__).parents[2] / "docs" / "explain.md").read_text()
WEB = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}]}


def owned(made):
    return {**made, "metadata": made["metadata"] | WEB}


def test_the_example_in_the_docs(tmp_path):
    manifests, printed = re.findall(r"```(?:yaml|console)\n(.*?)```", PAGE, re.DOTALL)[:2]
    (tmp_path / "cluster.yaml").write_text(manifests)

    [answer] = Inquiry(read_paths([tmp_path / "cluster.yaml"])).answers(["job/train"])

    assert list(answer_lines(answer)) == printed.splitlines()[1:]


@pytest.mark.slow
def test_a_job_is_told_its_place_its_lack_and_who_holds_that():
    objects = [*QUEUE, k.job("first", 3), k.job("second", 3), k.job("third", 2)]

    found = diagnose("job/third", objects)

    assert (found["stage"], found["position"]) == ("quota", 2)
    lack = found["steps"][-1]["message"]
    assert lack.startswith("it needs 2 cpu of std, and 1 of 4 is free; held by Job default/first")
    assert found["remedies"][0]["message"].endswith("cpu in flavor std from 4 to 5")


def test_quota_for_the_head_of_a_strict_queue_starts_the_one_behind_it():
    queue = k.queue(cpu=4, queueingStrategy="StrictFIFO")
    objects = [node("a", cpu=8), k.flavor(), *queue, k.job("big", 5), k.job("small", 1)]

    assert diagnose("job/small", objects)["stage"] == "queue"
    assert remedies("job/small", objects)["quota"]["message"].endswith("from 4 to 6")


def test_a_job_is_followed_into_its_provisioning_request():
    check = k.provisioning_check("best-effort-atomic-scale-up.autoscaling.x-k8s.io")
    queue = k.queue(cpu=8, **k.checked_by("capacity"))
    objects = [k.flavor(), *queue, *check, k.burst_group(boot="5m"), k.job("train", 3)]

    found = diagnose("job/train", objects)

    assert [each["stage"] for each in found["steps"]] == [
        "queue",
        "quota",
        "checks",
        "provisioning",
    ]
    assert (found["stage"], found["estimatedWaitSeconds"]) == ("provisioning", 300)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("first", "wait"),
    [
        (k.job("first", 4, runs_for="2h"), 7200),
        (k.job("first", 4, marks={"max-exec-time-seconds": "600"}), 600),
        (k.job("first", 4), None),
    ],
)
def test_the_wait_follows_from_declared_times(first, wait):
    found = diagnose("job/second", [*QUEUE, first, k.job("second", 4)])

    assert found["estimatedWaitSeconds"] == wait


def test_deadlines_of_jobs_and_of_pods_count_too():
    limited = job("first", cpu=4, terminationGracePeriodSeconds=0)
    limited["spec"]["activeDeadlineSeconds"] = 900
    bare = pod("first", cpu=4, on="a", activeDeadlineSeconds=500)

    for first, wait in ((limited, 900), (bare, 500)):
        found = diagnose("late", [node("a"), first, pod("late", cpu=4)])
        assert found["estimatedWaitSeconds"] == wait


def test_a_change_that_gains_no_time_is_not_shown():
    objects = [node("a"), pod("brief", cpu=4, on="a", runs_for="20s"), pod("late", cpu=4)]

    # Its victim would take 30 s to stop.
    assert list(remedies("late", objects)) == ["nodes"]


def test_a_deployment_gets_each_change_in_its_template():
    nodes = [node("a", cpu=4), node("kept", cpu=8, taints=[taint("team", "ml")])]
    web = deployment("web", replicas=2, cpu=2)
    web["metadata"]["uid"] = "applied"
    objects = [*nodes, pod("batch", cpu=2, on="a"), web]

    found = remedies("deployment/web", objects)

    # A smaller request is no remedy: its rollout would find no room for the first new pod.
    assert {kind: each["message"] for kind, each in found.items()} == {
        "nodes": "Add 1 node like a (4 cpu)",
        "priority": "Raise its priority to 1, with a new PriorityClass",
        "toleration": "Tolerate team=ml:NoSchedule",
    }
    assert found["priority"]["evicts"] == ["default/batch"]


def test_a_dumped_deployment_is_rolled_out_with_the_change():
    nodes = [node("a", cpu=4), node("kept", cpu=8, taints=[taint("team")])]
    dump = play([*nodes, deployment("web", replicas=3, cpu=2)]).objects

    assert diagnose("deploy/web", dump)["steps"][0]["message"].startswith("1 of 3 pods without")
    assert list(remedies("deploy/web", dump))[-1] == "toleration"


def test_a_gang_is_followed_to_the_queued_job_that_makes_its_pods():
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "ring", spec={"minMember": 3})
    members = k.job("train", 2, parallelism=3, labels={"scheduling.x-k8s.io/pod-group": "ring"})

    found = diagnose("podgroup/ring", [*QUEUE, group, members])

    assert (found["kind"], found["stage"]) == ("PodGroup", "quota")
    assert found["remedies"][0]["message"].endswith("from 4 to 6")


def test_the_lowest_class_that_is_enough_is_named():
    classes = [
        manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
        for name, value in (("low", 10), ("middle", 60), ("high", 90), ("top", 99))
    ]
    objects = [*classes, node("a"), pod("held", cpu=4, on="a", priority=50), pod("new", cpu=4)]

    assert remedies("new", objects)["priority"]["message"].endswith("PriorityClass middle")


@pytest.mark.parametrize("name", ["pod/wide", "job/wide"])
def test_moves_are_those_that_defragment_makes(name):
    wide = pod("wide", cpu=4) if name == "pod/wide" else k.job("wide", 4)
    spread = [owned(pod("one", cpu=1, on="a")), owned(pod("two", cpu=2, on="b"))]
    objects = [node("a"), node("b"), k.flavor(), *k.queue(cpu=4), *spread, wide]

    found = remedies(name, objects)["moves"]

    state = play([*objects, DEFRAGMENT], until="2m")
    [moved] = found["evicts"]
    assert not state.exists("Pod", moved)
    assert len(state.nodes()) == 3
    assert found["message"].startswith(f"Move {moved} from ")


def test_a_suspended_job_and_a_gated_pod_wait_for_their_owners():
    gated = pod("gated", schedulingGates=[{"name": "example.com/hold"}])
    objects = [node("a"), job("paused", suspend=True), gated]

    for name in ("paused", "gated"):
        assert diagnose(name, objects)["stage"] == "owner"
        assert list(remedies(name, objects)) == ["resume"]


@pytest.mark.slow
def test_a_forked_copy_answers_as_a_loaded_one_does(monkeypatch):
    objects = [*QUEUE, pod("low", cpu=4, on="a"), k.job("first", 3), k.job("second", 3)]
    loaded, forks, fork = diagnose("second", objects), [], os.fork
    monkeypatch.setattr(copies, "WORTH_FORKING", 0)
    monkeypatch.setattr(copies.threading, "active_count", lambda: 1)
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())

    assert diagnose("second", objects) == loaded
    assert len(forks) > 3
    assert "and add 1 node" in loaded["remedies"][0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["second", "default/second", "jobs/second", "job.batch/second", "Job/default/second"]
)
def test_a_name_has_many_spellings(name):
    found = diagnose(name, [*QUEUE, k.job("first", 3), k.job("second", 3)])

    assert (found["kind"], found["name"]) == ("Job", "default/second")


@pytest.mark.parametrize("name", ["job/secnod", "deployment/second", "other/second", "sec"])
def test_a_name_that_does_not_exist_gets_the_nearest(name):
    with pytest.raises(moorage.InputError, match="did you mean job/default/second"):
        diagnose(name, [*QUEUE, k.job("first", 3), k.job("second", 3)])


def test_a_suggested_name_cannot_forge_a_line():
    with pytest.raises(moorage.InputError, match="did you mean") as caught:
        diagnose("train", [pod("train\nx")])

    assert str(caught.value).isprintable()


def test_users_text_stays_text():
    objects = [node("a", taints=[taint("team", "\x1b[31m\n")]), pod("p", cpu=1)]

    told = lines("p", objects)

    assert any("Tolerate team=" in line for line in told)
    assert all(line.isprintable() for line in told)


def test_names_may_be_none_but_not_anything():
    objects = [node("a"), pod("p")]

    assert [each["pod"] for each in moorage.explain(objects, names=None)] == ["default/p"]
    for names in (7, ["p", None], b"p"):
        with pytest.raises(moorage.InputError, match="give text such as job/train"):
            moorage.explain(objects, names=names)


def test_an_object_with_no_pending_pod_has_the_keys_of_every_item():
    [item] = moorage.explain([*QUEUE, k.job("big", 5)], names="big")

    assert (item["pod"], item["node"], item["nodes"]) == (None, None, [])
    assert "insufficient quota for cpu" in item["message"]


def test_a_trial_that_is_cut_short_is_said_to_be(monkeypatch):
    objects = [node("a"), pod("held", cpu=4, on="a", runs_for="1h"), pod("late", cpu=4)]
    assert diagnose("late", objects)["cutShort"] == []
    monkeypatch.setattr(limits, "_TRIAL_WORK", 0)
    monkeypatch.setattr(limits, "_FORECAST_WORK", 0)

    found, told = diagnose("late", objects), lines("late", objects)

    # A new node starts it at once, but a victim takes time to leave.
    assert [each["kind"] for each in found["remedies"]] == ["nodes"]
    assert {"priority", "estimate"} <= set(found["cutShort"])
    assert found["estimatedWaitSeconds"] is None
    assert any("so unknown: priority" in line for line in told)
    assert told[-1].endswith("more was too much work to simulate.")


def test_a_job_whose_deadline_comes_first_never_starts():
    late = job("late", cpu=4)
    late["spec"]["activeDeadlineSeconds"] = 600

    told = lines("late", [node("a"), pod("held", cpu=4, on="a", runs_for="2h"), late])

    assert "never. It fails or expires in about 10m" in told[-1]


@pytest.mark.parametrize(("reason", "is_stuck"), [("ImagePullBackOff", 1), ("PodInitializing", 0)])
def test_a_container_that_cannot_run_is_not_called_started(reason, is_stuck):
    waits = [{"name": "main", "state": {"waiting": {"reason": reason}}}]
    placed = pod("p", on="a", status={"phase": "Pending", "containerStatuses": waits})

    told = lines("p", [node("a"), placed])

    assert told[0].endswith("a container does not run." if is_stuck else "has started.")
    assert (reason in told[-1]) == is_stuck


def test_a_smaller_request_says_that_it_is_for_each_container():
    both = pod("p", containers=[container("main", cpu=3), container("side", cpu=1)])

    found = remedies("p", [node("a", cpu=3), both])["request"]

    assert found["message"] == "In each container, request at most 2 cpu instead of 3"


def test_an_inactive_queue_says_why():
    found = diagnose("j", [node("a"), *k.queue(cpu=4), k.job("j")])

    assert found["steps"][-1]["message"].endswith("there is no ResourceFlavor std")


@pytest.mark.parametrize(
    ("asks", "why"),
    [
        ({"nodeSelector": {"zone": "esat"}}, "it has zone=east, and a pod selects zone=esat"),
        ({"nodeSelector": {"disk": "ssd"}}, "it has no label disk, and a pod selects disk=ssd"),
        ({"cpu": 64}, "it has only 4 cpu, and a pod needs 64"),
        ({"resources": {"a.io/fpga": 1}}, "it has no a.io/fpga, and a pod needs 1"),
        ({"gpu_share": 50}, "its GPUs have 40%, 30% free, and a pod needs 50% of 1 GPU"),
    ],
)
def test_the_nearest_node_says_what_it_has(asks, why):
    shares = [pod(f"share-{each}", gpu_share=each, on="a") for each in (60, 70)]
    objects = [node("a", shared_gpus=2, labels={"zone": "east"}), *shares, pod("p", **asks)]

    assert diagnose("p", objects)["nearestNodes"] == [{"name": "a", "message": why}]


def test_replicas_in_a_dump_share_only_what_is_equal(tmp_path):
    pods = [
        owned(pod(f"web-{at}", cpu=cpu, on="a", volumes=[{"name": f"token-{at}"}]))
        for at, cpu in enumerate((1, 1, 2))
    ]
    path = tmp_path / "dump.json"
    path.write_text(json.dumps({"apiVersion": "v1", "items": [node("a"), *pods], "kind": "List"}))

    server = snapshot(read_paths([path], may_skim=True)).server

    first, second, third = (each.view.spec.containers[0] for each in server[Pod])
    assert first is second
    assert [each.view for each in server] == [
        each.view for each in snapshot(read_paths([path])).server
    ]
    assert [each.resources.wanted["cpu"] for each in (second, third)] == [1000, 2000]


@pytest.mark.parametrize("padding", [0, 2 * 1024**2], ids=["read", "mapped"])
def test_skimming_a_dump_drops_nothing_that_the_engine_reads(tmp_path, padding):
    claim = {"volumeClaimTemplate": {"metadata": {"creationTimestamp": None}, "spec": {}}}
    pods = [
        owned(pod("plain", cpu=1, on="a", tolerations=[{"key": "k", "operator": "Exists"}])),
        pod("nulls", cpu=1, on="a", labels={"empty": None}),
        pod("scratch", on="a", volumes=[{"name": "tmp", "ephemeral": claim}]),
        pod("pending", cpu=1),
    ]
    for each in pods:
        each["spec"]["containers"][0]["env"] = [{"name": "A", "value": "b"}]
    path = tmp_path / "dump.json"
    dump = {"apiVersion": "v1", "items": [node("a"), *pods], "kind": "List"}
    path.write_text(json.dumps(dump) + " " * padding)

    whole, skimmed = read_paths([path]), read_paths([path], may_skim=True)

    assert [a == b for a, b in zip(whole, skimmed, strict=True)] == [True, False, True, True, True]
    views = [[each.view for each in snapshot(documents).server] for documents in (whole, skimmed)]
    assert views[0] == views[1]
