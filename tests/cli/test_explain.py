import pytest

from tests.support.builders import deployment, node, pod, taint

CLUSTER = [
    node("small", cpu=2),
    node("large", cpu=8),
    node("kept", cpu=8, taints=[taint("team")]),
    pod("running", cpu=1, on="small"),
    pod("trainer", cpu=6, namespace="ml"),
    deployment("web", replicas=2, cpu=6),
    pod("huge", cpu=64),
]


def test_each_pending_pod_is_judged_alone(moorage):
    answers = moorage("explain", "-f", CLUSTER, "-o", "json").json()

    assert [each["node"] for each in answers] == ["large", "large", "large", None]
    assert answers[0]["pod"] == "ml/trainer"
    assert {each["name"]: each["reasons"] for each in answers[0]["nodes"]}["small"] == [
        "Insufficient cpu"
    ]
    assert answers[-1]["message"].startswith("0/3 nodes are available: ")


@pytest.mark.slow
def test_a_name_is_a_pods_or_its_workloads(moorage):
    def count(*names):
        return len(moorage("explain", *names, "-f", CLUSTER, "-o", "json").json())

    assert count("trainer") == count("ml/trainer") == count("trainer", "ml/trainer") == 1
    assert count("web") == count("deployment/web") == 2


def test_a_kind_and_a_namespace_may_be_given_as_for_kubectl(moorage):
    def pods(*words):
        given = [*CLUSTER, pod("trainer", cpu=1)]
        return [each["pod"] for each in moorage("explain", *words, "-f", given, "-ojson").json()]

    assert pods("pod", "trainer") == ["ml/trainer", "default/trainer"]
    assert pods("pod", "trainer", "-n", "ml") == pods("-n", "ml") == ["ml/trainer"]
    assert pods("ml/trainer", "-n", "default") == ["ml/trainer"]
    elsewhere = moorage("explain", "huge", "-n", "ml", "-f", CLUSTER)
    assert "in the namespace 'ml'; did you mean pod/default/huge?" in elsewhere.err


def test_the_table_has_the_best_node_first(moorage):
    lines = moorage("explain", "trainer", "-f", CLUSTER).out.splitlines()

    assert lines[0] == "Pod ml/trainer can start now."
    assert lines[3] == "ml/trainer fits best on large"
    assert lines[7].split()[0] == "large"
    assert lines[8].split() == ["small", "-", "Insufficient", "cpu"]


def test_a_wrong_name_gets_the_nearest_or_the_pods_node(moorage):
    misspelt, bound = (moorage("explain", name, "-f", CLUSTER) for name in ("trianer", "running"))

    assert (misspelt.code, bound.code) == (2, 0)
    assert "did you mean pod/ml/trainer?" in misspelt.err
    assert "on node small" in bound.out


def test_controllers_that_were_read_from_a_cluster_make_no_pods(moorage):
    dumped = deployment("web", replicas=2)
    dumped["metadata"]["resourceVersion"] = "7"

    assert moorage("explain", "-f", [node("a"), dumped], "-o", "json").json() == []


def test_it_takes_the_schedulers_node_selector(moorage):
    nodes = [node("inside", cpu=1, labels={"pool": "batch"}), node("outside", cpu=8)]
    given = [*nodes, pod("ours", cpu=4, schedulerName="moorage"), pod("theirs", cpu=4)]

    def best(*flags):
        return [each["node"] for each in moorage("explain", "-f", given, "-ojson", *flags).json()]

    assert best("--node-selector=pool=batch") == [None, "outside"]
    assert best("--node-selector=pool=batch", "--scheduler-name=default-scheduler") == [
        "outside",
        None,
    ]
    assert "--node-selector: " in moorage("explain", "-f", given, "--node-selector=a=b=(").err
    assert "give both" in moorage("explain", "-f", given, "--scheduler-name=x").err
