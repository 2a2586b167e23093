"""Who waited and why, what a change would do, and who used how much."""

import csv
import json
import sys
from pathlib import Path

import pytest

from moorage.cli import kubectl
from moorage.kube.errors import BadValue
from moorage.kube.times import parse_span
from moorage.live.kubeconfig import OVERRIDES, find_access
from tests.status.scenes import AT_ONCE, HOUR, busy_day, cluster, job, queue
from tests.support import builders as b
from tests.support import kueue as k

ONE_AFTER_ANOTHER = [*cluster(), job("first", 8, "10h"), job("second", 8, "1h", after="1m")]
TWO_TEAMS = [
    b.node("n", gpus=16),
    k.flavor(),
    *queue("idle", 12),
    *queue("busy", 4),
    job("once", 4, "1h", queue="idle"),
    *(job(f"run-{number}", 4, "2h", queue="busy") for number in range(3)),
]


def words(ran):
    assert ran.code == 0, ran.err
    return [" ".join(line.split()) for line in ran.out.splitlines()]


def saved(name, objects):
    Path(name).write_text(json.dumps(objects))
    return name


def dumped(moorage, objects, *flags):
    Path("dump.json").write_text(moorage("simulate", objects, "-o", "json", *flags).out)
    return "dump.json"


def by_queue(run):
    return {each["name"]: each for each in run["queues"]}


def test_the_summary_says_who_waited_longest_and_why(moorage):
    lines = words(moorage("simulate", ONE_AFTER_ANOTHER))

    assert "team 2 9h59m 9h59m 9h59m second 88 8 of 8 0" in lines
    why = lines[lines.index("Job default/second in team waited 9h59m") + 1]
    assert "insufficient unused quota for nvidia.com/gpu" in why
    assert not any("None of them" in line for line in lines)


def test_a_job_that_never_starts_counts_with_its_wait_so_far(moorage):
    lines = words(moorage("simulate", [*cluster(), job("huge", 9, "1h")], "--until", "7d"))

    assert "Job default/huge in team waited 168h and never started" in lines


def test_the_totals_have_preempted_pods_and_their_work(moorage):
    urgent = job("urgent", 8, "1h", priority="high", after="2h")
    lines = words(moorage("simulate", [*cluster(), job("long", 4, "3h", parallelism=2), urgent]))

    assert lines[1].endswith("0 running, 3 finished, 0 pending. 2 preempted, evicted or deleted.")
    assert "team 2 0s 0s 0s - 48 8 of 8 16" in lines


def test_scorings_side_by_side_have_the_wait_in_the_queue(moorage):
    lines = words(moorage("simulate", ONE_AFTER_ANOTHER, "--compare", "spread,pack"))

    assert "longest wait 9h59m 9h59m" in lines


def test_runs_for_ends_jobs_that_declare_no_time_and_no_service(moorage):
    bare = k.workload("bare", sets=[k.pod_set(gpus=8)], after="1m")
    objects = [*cluster(), job("endless", 8, None), job("short", 8, "1h", after="2m"), bare]
    lines = words(moorage("simulate", [*objects, b.deployment("web", cpu=1)], "--runs-for", "1d"))

    assert lines[0].startswith("Simulated 49h ")
    assert "Now 1 running, 2 finished" in lines[1]


def test_any_run_is_told_as_a_story(moorage):
    urgent = b.pod("urgent", cpu=4, priority=9, arrives_after="1h", runs_for="5m")
    objects = [*ONE_AFTER_ANOTHER, b.deployment("web", replicas=2, cpu=2, **AT_ONCE), urgent]
    told = " ".join(words(moorage("simulate", objects, "--story")))

    assert (
        "1m queueing Job `second` waits for quota: it needs 8 GPUs, and Job `first` has 8" in told
    )
    assert "10h Job `first` finishes. queueing Job `second` is admitted" in told
    assert "Deployment `web` loses a pod to eviction." in told
    assert "Pod `urgent` starts." in told and "1h5m Pod `urgent` ends." in told
    assert moorage("simulate", objects, "--story", "-o", "json").code == 2


def test_compare_shows_what_moving_quota_does_to_each_team(moorage):
    change = saved("moved.json", [queue("idle", 4)[0], queue("busy", 12)[0]])
    flags = ("compare", TWO_TEAMS, "--with", change, "--move-gpus", "idle:busy:8")
    base, given, moved = moorage(*flags, "-o", "json").json()["runs"]

    assert [base["name"], given["name"]] == ["base", "moved.json"]
    assert by_queue(base)["busy"]["waitSeconds"] == {"p50": 7200, "p95": 14400, "max": 14400}
    after = by_queue(moved)["busy"]
    assert [after[key] for key in ("jobs", "gpuHours", "lostGpuHours")] == [3, 24, 0]
    assert after["waitSeconds"]["max"] == 0 and given["queues"] == moved["queues"]
    assert "longest wait 4h 0s (-4h) 0s (-4h)" in words(moorage(*flags))


def test_a_change_may_drain_a_node_or_replace_a_policy(moorage):
    policy = {"apiVersion": "moorage.dev/v1alpha1", "kind": "PlanningConfiguration"}
    objects = [policy | {"protectAfter": "9h"}, *cluster(), job("train", 8, "3h")]
    objects.append(b.deployment("web", cpu=1))
    spare = k.at("30m", b.node("m", gpus=8))
    drain = saved("drain.json", [k.until("1h", b.node("n", gpus=8)), spare])
    changes = ("--with", saved("<b>.json", [policy | {"protectAfter": "1h"}]), "--with", drain)
    ran = moorage("compare", objects, *changes, "-o", "json", "--report", "page.html")

    assert [run["queues"][0]["jobs"] for run in ran.json()["runs"]] == [1, 1, 1]
    team, unqueued = ran.json()["runs"][2]["queues"]
    assert (team["gpuHours"], team["lostGpuHours"], unqueued["evictions"]) == (32, 8, 1)
    page = Path("page.html").read_text()
    assert "&lt;b&gt;.json" in page and "<b>" not in page and "GPU-hours" in page


def test_nodes_added_to_a_batch_log_join_its_own(moorage):
    jobs = (f"{number} 0 0 3600 2 -1 -1 2 3600 -1 1 1 1 1 1 1 -1 -1\n" for number in (1, 2))
    Path("log.swf").write_text("; MaxProcs: 2\n" + "".join(jobs))
    more = saved("more.json", [b.node(name, cpu=1) for name in "ab"])
    runs = moorage("compare", "log.swf", "--with", more, "-o", "json").json()["runs"]

    assert [run["queues"][0]["waitSeconds"]["max"] for run in runs] == [HOUR, 0]


@pytest.mark.parametrize(
    ("move", "told"),
    [
        ("idle:busy", "as in research:prod:400"),
        ("idle:bsy:1", "there are: busy, idle"),
        ("idle:busy:13", "idle has 12 of nvidia.com/gpu"),
    ],
)
def test_a_move_that_cannot_be_made_is_refused(moorage, move, told):
    ran = moorage("compare", TWO_TEAMS, "--move-gpus", move)

    assert ran.code == 2 and told in ran.err


def test_a_replay_of_finished_workloads_waits_and_uses_as_they_did(moorage):
    urgent = job("urgent", 8, "1h", priority="high", after="2h")
    objects = [*ONE_AFTER_ANOTHER, urgent]
    [first] = moorage("compare", objects, "-o", "json").json()["runs"]
    ran = moorage("compare", dumped(moorage, objects), "--replay", "-o", "json")
    [again] = ran.json()["runs"]

    assert "replaying 3 finished Workloads" in ran.err
    for key in ("name", "jobs", "waitSeconds", "gpuHours", "lostGpuHours"):
        assert [each[key] for each in again["queues"]] == [each[key] for each in first["queues"]]
    assert first["queues"][0]["lostGpuHours"] == 16
    assert "no finished Workload" in moorage("compare", objects, "--replay").err


def test_usage_is_cut_to_its_span_and_says_how_far_back_it_reaches(moorage):
    labelled = job("first", 8, "10h")
    labelled["metadata"]["labels"]["team"] = "vision"
    dump = dumped(moorage, [*cluster(), labelled, ONE_AFTER_ANOTHER[-1]])

    lines = words(moorage("usage", "-f", dump))
    assert "team 2 88 100% 0 0" in lines
    assert "reaches back to 2030-01-01T00:00:00Z (11h), which is less than" in lines[-1]
    told = moorage("usage", "-f", dump, "--since", "3h", "--by", "team", "-o", "json").json()
    assert [(each["name"], each["gpuHours"]) for each in told["usage"]] == [
        ("vision", 16),
        ("(none)", 8),
    ]
    assert (told["since"], told["dataSince"]) == ("2030-01-01T08:00:00Z", "2030-01-01T00:00:00Z")
    flags = ("--since", "2030-01-01T10:30:00Z", "--by", "namespace", "-o", "csv")
    [row] = csv.DictReader(moorage("usage", "-f", dump, *flags).out.splitlines())
    assert (row["namespace"], row["jobs"], row["gpuHours"]) == ("default", "1", "4.0")
    assert "or 7d" in moorage("usage", "-f", dump, "--since", "week").err


def test_usage_of_a_dump_is_that_of_the_run_where_nothing_was_preempted(moorage):
    objects = [each for each in busy_day(1) if each["kind"] != "ClusterQueue"]
    objects += [queue(name, 12)[0] for name in "xy"]
    [run] = moorage("compare", objects, "-o", "json").json()["runs"]
    told = moorage("usage", "-f", dumped(moorage, objects), "-o", "json").json()["usage"]

    expected = {each["name"]: pytest.approx(each["gpuHours"]) for each in run["queues"]}
    assert {each["name"]: each["gpuHours"] for each in told} == expected


def test_jobs_are_listed_by_their_users_names_with_the_longest_wait_first(moorage):
    late = b.pod("late", cpu=9, arrives_after="2h", namespace="other")
    dump = dumped(moorage, [*ONE_AFTER_ANOTHER, late], "--until", "2h")

    _, second, late, first = words(moorage("jobs", "-f", dump))
    assert second.startswith("default job/second team Waiting 1h59m 8 1h59m - couldn't assign")
    assert late.startswith("other pod/late - Waiting 0s 0 0s - 0/1 nodes are available")
    assert first == "default job/first team Running 2h 8 2h -"
    listed = moorage("jobs", "-f", dump, "--queue", "team", "-o", "json").json()["jobs"]
    assert [(each["name"], each["waitSeconds"]) for each in listed] == [
        ("second", 7140),
        ("first", 0),
    ]
    assert len(words(moorage("jobs", "-f", dump, "-n", "other"))) == 2
    assert "there are team" in moorage("jobs", "-f", dump, "--queue", "tean").err


@pytest.mark.parametrize(
    ("text", "hours"), [("7d", 168), ("1w1d1h30m", 193.5), ("0.5d", 12), ("90m", 1.5), ("0", 0)]
)
def test_a_flag_takes_days_and_weeks(text, hours):
    assert parse_span(text) == hours * HOUR


@pytest.mark.parametrize("text", ["", "d", "7", "1h1d", "7days", "-1d", "99999w"])
def test_a_flag_refuses_what_is_no_duration(text):
    with pytest.raises(BadValue):
        parse_span(text)


@pytest.fixture
def plugin(moorage, monkeypatch, capsys):
    token = OVERRIDES.set(None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["kubectl-moorage", *arguments])
        with pytest.raises(SystemExit) as stopped:
            kubectl.main()
        return stopped.value.code, "".join(capsys.readouterr())

    yield run
    OVERRIDES.reset(token)


def test_the_plugin_takes_kubectls_flags_before_or_after_the_command(plugin):
    file = saved("in.json", [b.node("n"), b.pod("mine", namespace="a"), b.pod("other")])

    code, out = plugin("-n", "a", "jobs", "--request-timeout=5s", "-f", file)
    assert code == 0 and "pod/mine" in out and "pod/other" not in out
    assert plugin("queues", "-n", "a", "-f", file) == (0, "There is no ClusterQueue.\n")
    assert "Usage: kubectl moorage" in plugin("--help")[1]
    assert plugin("jobs", "--as")[0] == 2


def test_the_plugins_flags_override_the_kubeconfig(plugin):
    config = {
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "one", "user": "me"}}],
        "clusters": [
            {"name": name, "cluster": {"server": server, "certificate-authority-data": "eA=="}}
            for name, server in (("one", "https://127.0.0.1:1"), ("two", "https://127.0.0.1:2"))
        ],
        "users": [{"name": "me", "user": {"tokenFile": "token"}}],
    }
    path = Path(saved("config", config))
    flags = ("--cluster=two", "--as", "ann", "--as-group=a", "--as-group=b", "--token", "t")
    plugin(*flags, "--insecure-skip-tls-verify", "crds")
    server, user = (getattr(find_access(path), each) for each in ("server", "user"))

    assert (server.server, server.certificate_authority_data) == ("https://127.0.0.1:2", "")
    assert server.insecure_skip_tls_verify
    given = OVERRIDES.get()
    plugin(*given.flags, "crds")
    assert OVERRIDES.get() == given
    assert (user.as_user, user.as_groups, user.token, user.token_file) == (
        "ann",
        ("a", "b"),
        "t",
        "",
    )


def test_the_plugin_hands_on_every_namespace(plugin):
    given = kubectl._without_kubectl_flags(["import", "-n", "a", "--namespace=b"])

    assert given == ["import", "--namespace=a", "--namespace=b"]


@pytest.mark.parametrize("command", ["queues -f", "jobs -f", "simulate", "simulate --story"])
def test_no_answer_names_a_workload_that_its_user_knows_as_a_job(moorage, command):
    objects = [*cluster(), job("first", 4, None), job("wide", 8, "1h"), job("last", 1, "1h")]
    next(e for e in objects if e["kind"] == "ClusterQueue")["spec"]["queueingStrategy"] = (
        "StrictFIFO"
    )
    told = " ".join(words(moorage(*command.split(), [*objects, job("late", 1, "1h", after="1m")])))

    assert "behind Job default/wide" in told and "/job-" not in told


def test_a_dump_without_jobs_counts_a_job_sets_pods_once(moorage):
    def owned(obj, version, kind):
        owner = {
            "apiVersion": version,
            "kind": kind,
            "name": "run",
            "uid": kind,
            "controller": True,
        }
        obj["metadata"] |= {"ownerReferences": [owner], "uid": obj["kind"], "resourceVersion": "1"}
        return obj

    pod = b.pod("p", gpus=8, nodeName="n", labels={"jobset.sigs.k8s.io/jobset-name": "run"})
    workload = owned(
        k.workload("w", sets=[k.pod_set(gpus=8)]), "jobset.x-k8s.io/v1alpha2", "JobSet"
    )
    objects = [*cluster(), workload, owned(pod, "batch/v1", "Job")]
    listed = moorage("jobs", "-f", objects, "-o", "json").json()["jobs"]

    assert [(each["kind"], each["name"]) for each in listed] == [("JobSet", "run")]


def test_a_story_tells_of_a_gang_that_waits_and_a_node_that_goes(moorage):
    gone = saved("gone.json", [k.until("20m", b.node("spare"))])
    example = Path(__file__).parents[2] / "examples" / "gangs.yaml"
    told = " ".join(words(moorage("simulate", example, gone, "--story")))

    assert "A pod of Job `train` waits: gang default/train: 3 of the 4 pods" in told
    assert "20m Node spare is gone." in told


def test_a_wait_from_before_the_run_gets_no_made_up_reason(moorage):
    dump = dumped(moorage, ONE_AFTER_ANOTHER, "--until", "10h30m")

    assert "no reason is on record" in moorage("simulate", dump).out


def test_a_node_that_is_only_named_for_a_drain_keeps_its_labels_until_then(moorage):
    def drain(name):
        meta = {"name": name, "annotations": {"moorage.dev/deleted-after": "2h"}}
        return saved("drain.json", [{"apiVersion": "v1", "kind": "Node", "metadata": meta}])

    pod = b.pod("p", gpus=8, runs_for="3h", nodeSelector={"pool": "a"})
    objects = [b.node("n", gpus=8, labels={"pool": "a"}), pod]
    runs = moorage("compare", objects, "--with", drain("n"), "-o", "json").json()["runs"]

    assert [run["queues"][0]["gpuHours"] for run in runs] == [24, 16]
    assert "none of that name" in moorage("compare", objects, "--with", drain("m")).err


def test_compare_warns_of_a_setting_that_a_change_drops(moorage):
    def limited(objects):
        objects[0]["metadata"]["annotations"] = {"moorage.dev/default-time-limit": "24h"}
        return objects

    base = [b.node("n", gpus=8), k.flavor(), *limited(queue("team", 4)), job("j", 4, "1h")]
    kept, dropped = (
        moorage("compare", base, "--with", saved("change.json", change)).err
        for change in (limited(queue("team", 8)), queue("team", 8))
    )

    assert kept == ""
    assert "ClusterQueue team loses its annotation moorage.dev/default-time-limit" in dropped


def test_a_replays_summary_says_why_no_pod_ran(moorage):
    told = "Workloads that run with no pods count under Queues, and not under Resources."

    assert told in words(moorage("simulate", dumped(moorage, ONE_AFTER_ANOTHER), "--replay"))
    assert told not in words(moorage("simulate", ONE_AFTER_ANOTHER))


def test_the_list_of_commands_cuts_no_description_short(moorage, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    _, _, listed = moorage("--help").out.partition("Commands:")

    assert "compare" in listed
    assert "..." not in listed


def test_compare_says_why_a_change_leaves_jobs_waiting(moorage):
    last = words(moorage("compare", TWO_TEAMS, "--move-gpus", "busy:idle:1"))[-1]

    assert last.startswith("In 1 GPUs busy to idle, Job default/run-0 never started: couldn't")


def test_users_text_stays_text_in_csv_and_json(moorage):
    pod = b.pod("p", gpus=1, runs_for="1h", labels={"team": "=1+1\x1b[2J\x9b"})
    flags = ("usage", "-f", dumped(moorage, [b.node("n", gpus=1), pod]), "--by", "team", "-o")
    [row] = csv.DictReader(moorage(*flags, "csv").out.splitlines())
    ran = moorage(*flags, "json")

    assert row["team"] == "'=1+1\\x1b[2J\\x9b"
    assert ran.out.isascii() and ran.json()["usage"][0]["name"] == "=1+1\x1b[2J\x9b"
