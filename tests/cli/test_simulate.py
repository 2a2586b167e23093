import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from moorage.report import progress
from tests.support.acceptance import State
from tests.support.builders import deployment, job, manifest, node, pod, template

CLUSTER = [
    node("a", cpu=4),
    deployment("web", replicas=3, cpu=1),
    pod("big", cpu=8),
    manifest("v1", "Secret", "token"),
]


def test_the_summary_tells_what_was_placed_what_waits_and_why(moorage):
    ran = moorage("simulate", [*CLUSTER, manifest("v1", "ResourceQuota", "team")])

    lines = [" ".join(line.split()) for line in ran.out.splitlines()]
    assert (ran.code, ran.err) == (0, "")
    assert "Placed 3 pods. Now 3 running, 0 finished, 1 pending." in lines
    assert "1 Insufficient cpu" in lines[lines.index("1 pod: default/big") + 1]
    assert "cpu 3 4 75% 75%" in lines
    assert "ResourceQuotas are not enforced" in lines
    assert "Passed over: 1 Secret, 1 ResourceQuota" in lines


def test_the_summary_has_waits_and_the_peak_of_what_has_finished(moorage):
    pods = [pod(name, gpu_share=75, runs_for="10m") for name in "pq"]

    out = " ".join(moorage("simulate", [node("a", shared_gpus=1), *pods]).out.split())

    assert "Simulated 20m from 2030-01-01T00:00:00Z" in out
    assert "the longest 10m" in out
    assert "GPUs 0 1 0% 75%" in out


def test_a_constraint_that_cannot_be_honoured_is_listed(moorage):
    objects = [node("a"), pod("lax", tolerations=[{"key": "k"}] * 1001)]

    ran = moorage("simulate", objects, "-o", "json")

    assert "not modelled: unsupported: " in ran.err and "Pod default/lax" in ran.err
    assert State(ran.json()["items"]).pending("lax")


def test_pending_pods_fail_the_run_only_on_request(moorage):
    assert moorage("simulate", CLUSTER, "--fail-on-pending").code == 1
    assert moorage("simulate", CLUSTER[:2], "--fail-on-pending").code == 0


@pytest.mark.parametrize(
    ("waiting", "heading", "reason"),
    [
        (
            {**job("j"), "metadata": {"name": "j", "labels": {"kueue.x-k8s.io/queue-name": "q"}}},
            "1 Job: default/j",
            "LocalQueue q",
        ),
        (
            manifest(
                "scheduling.koordinator.sh/v1alpha1",
                "Reservation",
                "r",
                spec={"owners": [{"object": {"name": "p"}}], "template": template(cpu=8)},
            ),
            "1 Reservation: r",
            "Insufficient cpu",
        ),
    ],
)
def test_what_waits_without_a_pod_is_pending_too(moorage, waiting, heading, reason):
    ran = moorage("simulate", [node("a", cpu=4), waiting], "--fail-on-pending")

    who, why = ran.out.partition("\nPending\n")[2].splitlines()[:2]
    assert ran.code == 1 and heading in who and reason in why


def test_the_summary_says_what_the_input_lacks(moorage):
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec={"storageClassName": "fast"})
    fast = manifest("storage.k8s.io/v1", "StorageClass", "fast", provisioner="disks")

    lacking = moorage("simulate", [pod("p"), claim]).out
    whole = moorage("simulate", [*CLUSTER, claim, fast]).out

    for hint in ("For nodes, add", "StorageClass fast is not in the input"):
        assert hint in lacking and hint not in whole


def test_another_groups_job_is_passed_over_by_its_full_name(moorage):
    ran = moorage("simulate", "-f", [node("a"), manifest("batch.example.com/v1", "Job", "j")])

    assert "Passed over: 1 Job.batch.example.com" in ran.out


def test_a_configuration_must_be_taken_out_of_its_config_map(moorage):
    ran = moorage("deschedule", "--config", [manifest("v1", "ConfigMap", "policy")])

    assert ran.code == 2 and "inside its data" in ran.err


def test_the_version_is_that_of_the_package(moorage):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    assert moorage("--version") == (0, f"moorage {project['version']}\n", "")


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_the_output_is_input_that_gives_the_same_state(moorage, form):
    odd = {"n": "1e3", "o": "0o17", "y": "y", "t": "2030-01-01", "lines": "a\nb", "é": "\x85"}
    late = {**pod("late", cpu=1, arrives_after="1m", annotations=odd), "future": {"field": [1]}}
    first = moorage("simulate", [*CLUSTER, late, job("j", runs_for="30s")], "-o", form).out
    Path("again").write_text(first)

    items = yaml.safe_load(first)["items"]
    again = moorage("simulate", "again", "-o", "json").json()["items"]

    assert State(items).get("Pod", "late", "future") == {"field": [1]}
    assert State(again).get("Pod", "late", "metadata", "annotations") == odd
    assert [each for each in again if each["kind"] != "Event"] == [
        each for each in items if each["kind"] != "Event"
    ]


def test_the_clock_starts_at_the_newest_timestamp_unless_told(moorage):
    old = pod("old", on="a", status={"startTime": "2024-05-01T10:00:00Z"})
    objects = [node("a"), old, pod("new")]

    def created(*flags):
        items = moorage("simulate", objects, "-o", "json", *flags).json()["items"]
        return State(items).get("Pod", "new", "metadata", "creationTimestamp")

    assert created() == "2024-05-01T10:00:00Z"
    assert created("--start", "2031-02-03T04:05:06Z") == "2031-02-03T04:05:06Z"


def test_scoring_and_configuration_change_the_choice(moorage):
    objects = [node("a"), node("b"), pod("p", cpu=1), pod("q", cpu=1)]
    most = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"pluginConfig": [most]}],
    }
    Path("config.json").write_text(json.dumps(config))

    def nodes_used(*flags):
        items = moorage("simulate", objects, "-o", "json", *flags).json()["items"]
        return len(set(State(items).nodes()))

    assert nodes_used() == 2
    assert nodes_used("--scoring", "pack") == nodes_used("--config", "config.json") == 1


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (pod("p", cpu="lots"), "Pod default/p: spec.containers[0].resources.requests.cpu: 'lots'"),
        (pod("p", cpu=-1, arrives_after="1h"), "requests.cpu: '-1' is negative"),
        (pod("p", containers="x"), "spec.containers: found text where a list belongs"),
        (pod("p", runs_for="soon"), "annotations.moorage.dev/runs-for: 'soon' is not a duration"),
        (pod(None), "metadata.name: the object has no name"),
        (deployment("d", memory="1GB"), "spec.template.spec.containers[0].resources.requests"),
        (deployment("d", replicas=-1), "Deployment default/d: spec.replicas"),
        (deployment("d", replicas=10**9), "spec.replicas: this makes 1,000,000,000 pods"),
        (job("j", completions=10**7, runs_for="1s"), "spec.completions: this makes"),
    ],
)
def test_bad_input_gets_one_message_that_names_the_place(moorage, bad, told):
    ran = moorage("simulate", [node("a"), bad], "--until", "1s")

    assert (ran.code, ran.out) == (2, "")
    assert ran.err.startswith("moorage: input.json, item 2: ") and ran.err.count("\n") == 1
    assert told in ran.err


@pytest.mark.parametrize("flag", ["--until", "--start"])
def test_a_bad_time_names_its_flag(moorage, flag):
    ran = moorage("simulate", CLUSTER, flag, "tomorrow")

    assert ran.code == 2 and f"{flag}: 'tomorrow' is not a" in ran.err


@pytest.mark.parametrize("form", ["table", "json", "yaml"])
def test_users_text_stays_text(moorage, form):
    name = "[red]x\x1b[2J\x9b"
    objects = [node(name), pod(name, cpu=99), pod(f"{name}2")]

    out = moorage("simulate", objects, "-o", form).out

    assert "[red]x" in out and "\x1b" not in out and "\x9b" not in out


def test_a_long_run_shows_progress_on_a_terminal_only(moorage, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    assert moorage("simulate", CLUSTER).err == ""

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ran = moorage("simulate", CLUSTER, "-o", "json")

    assert "Simulating" in ran.err and ran.json()["kind"] == "List"


@pytest.mark.slow
def test_a_closed_pipe_is_quiet():
    objects = [node("a"), deployment("web", replicas=300)]
    command = [sys.executable, "-m", "moorage", "simulate", "-", "-o", "json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        process.stdout.close()
        process.stdin.write(json.dumps(objects).encode())
        process.stdin.close()

        assert (process.stderr.read(), process.wait()) == (b"", 0)
