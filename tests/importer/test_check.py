"""The check and the forecast, through `moorage import -f`."""

import json
from pathlib import Path

import pytest

from tests.support import builders as b
from tests.support import kueue as k
from tests.support.acceptance import play
from tests.support.kueue import K

TWO_FLAVORS = [
    b.node("old", labels={"pool": "old"}),
    b.node("new", labels={"pool": "new"}),
    b.node("odd", labels={"pool": "odd"}),
    k.flavor("old", nodeLabels={"pool": "old"}),
    k.flavor("new", nodeLabels={"pool": "new"}),
    *k.queue(groups=[k.group(old=4, new=4)]),
]
PLAIN = [k.flavor(), *k.queue(cpu=4)]


@pytest.fixture
def check(moorage):
    def run(objects, *flags, rules=({"toLocalQueue": "team"},)):
        Path("rules.json").write_text(json.dumps(rules))
        mapping = "--queuemapping-file=rules.json"
        return moorage("import", "-n", "default", mapping, "-f", objects, *flags)

    return run


def row(ran, flavor, resource="cpu"):
    """Quota, reserved, borrowed, available and imported."""
    (found,) = (w[2:] for w in map(str.split, ran.out.splitlines()) if w[:2] == [flavor, resource])
    return " ".join(found)


def owned(built, kind, name):
    owner = {"apiVersion": "v1", "kind": kind, "name": name, "controller": True}
    return built | {"metadata": built["metadata"] | {"ownerReferences": [owner]}}


def admitted(workload, cpu, count=1, **status):
    share = {"count": count, "flavors": {"cpu": "std"}, "resourceUsage": {"cpu": cpu}}
    admission = {"clusterQueue": "team", "podSetAssignments": [share]}
    return workload | {"status": {"admission": admission, **status}}


def own_workload(**spec):
    """That of the pod with the name and the UID `pod`."""
    built = owned(k.workload("pod-pod-b17ab", **spec), "Pod", "pod")
    built["metadata"]["ownerReferences"][0]["uid"] = "pod"
    return built


def the_pod(**spec):
    built = b.pod("pod", cpu=1, **{"on": "n", **spec})
    built["metadata"]["uid"] = "pod"
    return built


def test_a_pod_is_charged_to_the_flavor_of_its_node_or_the_first_that_suits_it(check):
    pods = [
        b.pod("a", cpu=3, on="new"),
        b.pod("b", cpu=2, nodeSelector={"pool": "new"}),
        b.pod("c", cpu=1),
        b.pod("done", cpu=9, on="odd", status={"phase": "Succeeded"}),
        b.pod("elsewhere", cpu=9, on="odd", namespace="other"),
    ]
    ran = check(TWO_FLAVORS + pods)

    assert ran.code == 0 and "Check done: 3 checked, 0 skipped, 0 failed" in ran.out
    assert (row(ran, "old"), row(ran, "new")) == ("4 1 0 3 1", "4 5 0 0 5")
    assert "Over quota by 1 cpu in new" in ran.out and "in old" not in ran.out


def test_the_first_rule_whose_every_part_holds_decides(check):
    rules = [
        {"match": {"labels": {"a": "1", "b": ""}, "priorityClassName": "high"}, "skip": True},
        {"match": {"resources": ["nvidia.com/gpu"]}, "skip": True, "toLocalQueue": "team"},
        {"match": {"labels": {"a": "1"}}, "toLocalQueue": "team"},
        {"match": {"labels": {"a": "2"}}, "toLocalQueue": "team"},
    ]
    pods = [
        b.pod("first", labels={"a": "1"}, priorityClassName="high"),
        b.pod("second", labels={"a": "1"}, gpus=1),
        b.pod("third", labels={"a": "1", "b": "1"}, gpus=0, priorityClassName="high"),
        b.pod("none"),
    ]
    high = b.manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=5)
    ran = check([*PLAIN, high, *pods], "-vv", rules=rules)

    assert ran.code == 1 and "4 checked, 2 skipped, 1 failed" in ran.out
    assert "by rule 1 (first: default/first)" in ran.out
    assert "by rule 2 (first: default/second)" in ran.out
    assert "default/third: LocalQueue team" in ran.err
    assert "default/none: failed: no mapping found" in ran.err
    assert ran.out.count("takes no pod") == 1 and "rule 4 takes no pod" in ran.out


def local(name, namespace="default", **spec):
    spec = {"clusterQueue": "team", **spec}
    return b.manifest(k.V2, "LocalQueue", name, namespace=namespace, spec=spec)


@pytest.mark.parametrize(
    ("objects", "pod", "message"),
    [
        ([local("team", "other"), local("teams")], {}, "namespace default; did you mean teams?"),
        ([local("team")], {}, "cluster queue: team: clusterqueue not found"),
        (PLAIN, {"labels": {f"{K}queue-name": "x"}}, 'is set "x" expecting "team"'),
        (k.queue(cpu=1, resourceGroups=[]), {}, '"team" has no resource groups'),
        (k.queue(groups=[k.group(z=1, a=1)]), {}, '"team" missing flavors [a z]'),
        (PLAIN, {"memory": 1, "gpus": 1}, 'resource "memory" is not covered by ClusterQueue'),
        (PLAIN, {"priorityClassName": "x"}, '"x": priorityclass not found'),
        (PLAIN, {"labels": {f"{K}max-exec-time-seconds": "0"}}, "not a number above 0"),
        (TWO_FLAVORS, {"on": "odd"}, "matches the pod's node, which has pool=odd"),
        (TWO_FLAVORS, {"on": "lost"}, "its node is not found"),
        (TWO_FLAVORS, {"nodeSelector": {"pool": "odd"}}, "flavor old doesn't match"),
        ([*PLAIN, local("team", stopPolicy="HoldAndDrain")], {}, 'LocalQueue "team" is draining'),
        (k.queue(cpu=1, stopPolicy="HoldAndDrain"), {}, 'ClusterQueue "team" is draining'),
        (
            [k.flavor(), *k.queue(cpu=1, cohort="a"), k.cohort("a", parentName="a")],
            {},
            "cycle, a -> a",
        ),
    ],
)
def test_pods_that_fail_alike_share_one_message_that_names_the_cause(check, objects, pod, message):
    ran = check([*objects, b.pod("a", cpu=1, **pod), b.pod("b", cpu=1, **pod)])

    assert ran.code == 1 and ran.out.count(message) == 1
    assert "Validation failed for 2 pods (first: default/a)" in ran.out


def test_the_summary_stays_short_when_every_error_differs(check):
    ran = check(PLAIN + [b.pod(f"p{n}", priorityClassName=f"c{n}") for n in range(130)])

    assert "130 failed" in ran.out and ran.out.count("priorityclass not found") == 100
    assert "for 30 pods (first: default/p100)\n    other errors" in ran.out


def test_pods_are_charged_as_pods_and_excluded_resources_are_not(check):
    groups = [k.group(std=4), k.group("pods", heads=10)]
    objects = [k.flavor(), k.flavor("heads"), *k.queue(groups=groups), b.pod("a", cpu=1, gpus=1)]
    ran = check(objects, "--exclude-resource-prefixes=nvidia.com/,")

    assert (ran.code, row(ran, "std"), row(ran, "heads", "pods")) == (0, "4 1 0 3 1", "10 1 0 9 1")


def test_no_pod_is_charged_twice_and_none_jumps_its_queue(check):
    job = owned(k.workload("job-train", count=3), "Job", "train")
    objects = [
        admitted(job, 3, count=3, reclaimablePods=[{"name": "main", "count": 1}]),
        owned(b.pod("of-job", cpu=1, on="n"), "Job", "train"),
        b.pod("of-jobset", cpu=1, on="n", annotations={f"{K}workload": "jobset-x"}),
        k.workload("group"),
        k.member("member", on="n", gated=False),
        k.pod("gated"),
        admitted(own_workload(), 1),
        the_pod(labels={f"{K}queue-name": "team", f"{K}managed": "true"}),
        owned(b.pod("of-plain-job", cpu="500m", on="n"), "Job", "other"),
    ]
    ran = check(PLAIN + objects)

    assert "6 checked, 4 skipped, 0 failed, 1 imported before" in ran.out
    assert "3 pods as covered by another Workload" in ran.out
    assert row(ran, "std") == "4 3.5 0 0.5 0.5"


@pytest.mark.parametrize(
    ("workload", "pod", "told"),
    [
        (own_workload(), the_pod(), "after importing 1 pod"),
        (own_workload(), the_pod(on=None), "after importing 1 pod"),
        (own_workload(), the_pod(on=None, labels={f"{K}queue-name": "team"}), "already waiting"),
        (own_workload(queue="other"), the_pod(), "its Workload is in another LocalQueue"),
        (own_workload(active=False), the_pod(), "deactivated"),
    ],
)
def test_a_workload_that_is_there_is_admitted_only_if_that_is_harmless(check, workload, pod, told):
    assert told in check([*PLAIN, workload, pod]).out


def test_the_forecast_warns_of_what_will_surprise(check):
    closed = {"namespaceSelector": {"matchLabels": {"a": "b"}}, "stopPolicy": "Hold"}
    objects = [
        k.flavor(),
        *k.queue(cpu=1, cohort="all", **closed),
        *k.queue("lender", cpu=4, cohort="all"),
        b.pod("a", cpu=3, labels={"app": "web"}),
    ]
    ran = check(objects, "--add-labels=app=other,new=1")

    assert ran.code == 0 and row(ran, "std") == "1 3 2 2 3" and "Over quota" not in ran.out
    for warning in ("may preempt", "is stopped", "leaves out default", "label app of 1 pod"):
        assert warning in ran.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--add-labels=a b=c"], "add-labels: 'a b' is not a label key"),
        (["--add-labels=a"], "add-labels: 'a' has no ="),
        (["--queuelabel=a"], "give either"),
        (["--dry-run=false"], "with -f no cluster"),
        (["--dry-run=perhaps"], "write true or false"),
        (["-c", "0"], "--concurrent-workers"),
        (["-n", "defualt"], "no namespace 'defualt'; did you mean default?"),
        (["-n", "../x"], "is not a namespace"),
    ],
)
def test_bad_flags_are_refused(check, flags, message):
    ran = check(PLAIN, *flags)

    assert (ran.code, ran.out) == (2, "") and message in ran.err


def test_a_label_maps_pods_with_no_file(moorage):
    objects = [*PLAIN, b.pod("a", cpu=1, labels={"src": "x"})]
    flags = ["--queuelabel", "src", "--queuemapping", "w=other,x=team", "--dry-run"]
    ran = moorage("import", "-n", "default,default", *flags, "-f", objects)

    assert ran.code == 0 and row(ran, "std") == "4 1 0 3 1"


@pytest.mark.parametrize(
    ("labels", "is_admitted"), [({}, False), ({f"{K}queue-name": "team"}, True)]
)
def test_a_half_imported_pending_pod_does_not_compete_for_quota(labels, is_admitted):
    state = play([b.node("n"), *PLAIN, the_pod(on=None, labels=labels), own_workload()])

    assert (state.cond("Workload", "pod-pod-b17ab", "Admitted") == "True") is is_admitted
