import gzip

import pytest

import moorage
from moorage.kube.errors import InputError
from moorage.reading import read_paths
from moorage.reading.batch_logs.log import Size
from moorage.reading.paths import read_batch_log
from moorage.report.batch_log import LoggedRuns
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.support import builders as b
from tests.support import kueue as k

SWF = """\
; Version: 2.2
; MaxNodes: 2
; MaxProcs: 8
1 100 0  600 8 -1 -1  8 3600 -1 1 7 3 -1 -1 -1 -1 -1
2 160 540 90 3 -1 -1 -1   60 -1 0 8 4 -1 -1 -1 -1 -1
3 170 -1  -1 1 -1 -1  1   60 -1 5 8 4 -1 -1 -1 -1 -1
"""
HEADER = "JobID|JobName|User|Account|Submit|Start|Elapsed|Timelimit|AllocTRES|NodeList\n"
TRES = "billing=8,cpu=8,gres/gpu:a100=4,gres/gpu=4,mem=64G,node=2"
SACCT = f"""{HEADER}\
10|"a|ann|ML_Lab|2024-03-01T10:00:00|2024-03-01T10:00:00|1-01:00:00|2-00:00:00|{TRES}|g[09-10]
10.batch|batch|||2024-03-01T10:00:00|2024-03-01T10:00:00|1-01:00:00||cpu=4,node=1|g09
11_3|b|bob|bio|2024-03-01T10:05:00|2024-03-01T10:06:00|05:30|UNLIMITED|cpu=2,mem=500M,node=1|g09
12_[1-9]|c|bob|bio|2024-03-01T10:07:00|Unknown|00:00:00|Partition_Limit||None assigned
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="log"):
        data = text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return save


def named(result, kind):
    return {each["metadata"]["name"]: each for each in result.objects if each["kind"] == kind}


def test_swf_is_replayed_on_the_machine_of_its_header(saved, caplog):
    result = moorage.simulate(saved(SWF, "log.swf.gz"))
    nodes, jobs = named(result, "Node"), named(result, "Job")
    assert [each["status"]["allocatable"]["cpu"] for each in nodes.values()] == ["4000m"] * 2
    assert [each["spec"]["parallelism"] for each in jobs.values()] == [2, 1]
    second = jobs["job-2"]
    assert second["metadata"]["labels"]["moorage.dev/user"] == "user-8"
    assert second["status"]["startTime"] == "2030-01-01T00:10:00Z"
    assert second["status"]["completionTime"] == "2030-01-01T00:11:00Z"
    assert "log.swf.gz:6: passed over; jobs that never ran" in caplog.text
    assert "moorage.dev/implied" not in str(result.objects)


def test_the_summary_gives_the_waits_in_the_queue(saved):
    simulation = Simulation(read_paths([saved(SWF)]), Options())
    logged = LoggedRuns(simulation.server)
    simulation.run()
    told = " ".join(logged.lines())
    assert "2 of 2 jobs" in told
    assert "was 4m30s, the longest 9m, and the mean slowdown 5.5" in told


def test_swf_without_a_header_gets_the_processors_that_were_in_use_at_once(saved):
    lines = SWF.split("\n", 3)[3]
    assert len(read_batch_log(saved(lines)).machines) == 8
    assert len(read_batch_log(saved(lines.replace("540", "0"))).machines) == 11


def test_sacct_keeps_size_limit_run_time_and_owner(saved):
    log = read_batch_log(saved(SACCT))
    assert [(j.id, j.nodes, j.size, j.run_seconds, j.limit_seconds) for j in log.jobs] == [
        ("10", 2, Size(4000, 32768, 2), 90000, 172800),
        ("11_3", 1, Size(2000, 500, 0), 330, None),
    ]
    assert log.machines == {"g09": Size(6000, 33268, 2), "g10": Size(4000, 32768, 2)}
    result = moorage.simulate(saved(SACCT))
    assert list(named(result, "LocalQueue")) == ["ml-lab", "bio"]
    assert named(result, "Job")["job-11-3"]["status"]["completionTime"] == "2030-01-01T00:10:30Z"


def test_sacct_may_have_other_columns_and_a_bar_at_each_end(saved):
    text = (
        "JobIDRaw|Submit|Start|End|TimelimitRaw|NNodes|NCPUS|\n"
        "5|1709287200|1709287260|1709287320|30|1K|2K|\n"
    )
    log = read_batch_log(saved(text))
    assert [(j.nodes, j.size, j.run_seconds, j.limit_seconds) for j in log.jobs] == [
        (1024, Size(2000), 60, 1800)
    ]
    assert len(log.machines) == 1024


def test_sacct_saved_by_a_spreadsheet_has_quotes_and_may_have_accents(saved):
    lines = SACCT.replace('"', "").replace("bio", "Zo\xeb").splitlines()
    quoted = "".join('"' + line.replace("|", '"|"') + '"\n' for line in lines)
    assert list(named(moorage.simulate(saved(quoted)), "LocalQueue")) == ["ml-lab", "zoe"]


def test_joined_exports_count_a_job_once_and_a_requeued_one_twice(saved):
    again = SACCT.replace("2024-03-01T10:06:00", "2024-03-01T11:00:00")
    jobs = named(moorage.simulate(saved(SACCT + again)), "Job")
    assert list(jobs) == ["job-10", "job-11-3", "job-11-3-run2"]


def test_given_nodes_and_queues_replace_the_implied(saved):
    local = k.queue(cpu=1)[1] | {"metadata": {"name": "group-3"}}
    result = moorage.simulate([b.node("mine", cpu=16), local], saved(SWF))
    assert list(named(result, "Node")) == ["mine"]
    assert named(result, "LocalQueue")["group-3"]["spec"]["clusterQueue"] == "team"
    assert list(result.placed.values()) == ["mine"]


def test_two_logs_are_refused_as_their_jobs_would_collide(saved):
    with pytest.raises(InputError, match="join them"):
        moorage.simulate(saved(SWF, "a"), saved(SWF, "b"))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (SWF.replace(" 600 ", " 10m "), "log:4: run time: .10m. is not a number"),
        (SWF.replace(" 540", ""), "log:5: the line has 17 fields"),
        (SWF.replace("Nodes: 2", "Nodes: two"), "log:2: MaxNodes"),
        (SWF.replace("Nodes: 2", "Nodes: 999999999"), "more than 50,000 nodes"),
        (SWF.replace("3600", "9" * 12), "log:4: requested time: .* 68 years"),
        (SACCT.replace("05:30", "5 min"), "log:4: .*Elapsed: .* not a duration"),
        (SACCT.replace("2024-03-01T10:05:00", "01/03/24"), "log:4: .*Submit: .* not a time"),
        (SACCT.replace("|b|", "|b|x|"), "log:4: the line has 11 fields"),
        (SACCT.replace("09-10", "1-999999999"), "log:2: .*NodeList: .* 50,000 hosts"),
        (SACCT.replace("[09-10]", "[09-+"), "log:2: .*NodeList: .* no list of hosts"),
        (SACCT.replace("Submit", "Other"), "log:1: there is no column Submit"),
        ("JobID   JobName  Account  AllocCPUS  State\n", "use sacct -aX --parsable2"),
        (HEADER, "no job that ran"),
        (HEADER + SACCT.splitlines()[2], "log:2: every JobID has a dot, as in .10.batch."),
    ],
)
def test_a_bad_log_is_refused_with_its_place(saved, text, told):
    with pytest.raises(InputError, match=told):
        read_paths([saved(text)])
