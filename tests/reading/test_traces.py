import os
import re
from pathlib import Path

import pytest

from moorage.kube.decode import from_dict
from moorage.kube.errors import InputError
from moorage.kube.gpu import GpuNeed, gpu_need
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.requests import pod_requests
from moorage.reading import NodeRow, read_paths, read_trace

NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
PODS = (
    "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,"
    "creation_time,deletion_time,scheduled_time\n"
)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "trace").write_text(text, encoding="utf-8")
        return tmp_path / "trace"

    return save


def test_a_node_offers_its_gpus_whole_and_in_shares(saved):
    documents = read_paths([saved(f"{NODES}a,64000,1024,2,T4\nb,1000,1,0,\n")])
    gpu, plain = (from_dict(Node, each.body) for each in documents)

    assert gpu.metadata.labels == {"kubernetes.io/hostname": "a", "nvidia.com/gpu.product": "T4"}
    assert gpu.allocatable == {
        "cpu": 64000,
        "memory": 2**30,
        "pods": 1001,
        "nvidia.com/gpu": 2,
        "koordinator.sh/gpu-core": 200,
        "koordinator.sh/gpu-memory-ratio": 200,
    }
    assert plain.allocatable == {"cpu": 1000, "memory": 2**20, "pods": 1001}


def test_a_pod_asks_arrives_and_runs_as_it_did_in_the_trace(saved):
    rows = "a,1,1,2,1000,T4|G2|T4,LS,10,100,30\nb,1,1,1,461,,BE,10,100,\nc,1,1,0,0,,BE,0,,0\n"
    pods = [from_dict(Pod, each.body) for each in read_paths([saved(PODS + rows)])]

    needs = [gpu_need(pod_requests(pod.spec)) for pod in pods]
    assert needs == [GpuNeed(2, 100, 100), GpuNeed(1, 47, 47), None]
    assert [pod.metadata.annotations for pod in pods] == [
        {"moorage.dev/arrives-after": "10s", "moorage.dev/runs-for": "70s"},
        {"moorage.dev/arrives-after": "10s", "moorage.dev/runs-for": "90s"},
        {"moorage.dev/arrives-after": "0s"},
    ]
    assert [pod.spec.priority for pod in pods] == [None] * 3
    assert [pod.spec.affinity is not None for pod in pods] == [True, False, False]


def test_gpu_spec_becomes_required_node_affinity(saved):
    (document,) = read_paths([saved(f"{PODS}a,1,1,1,1000,T4|G2|T4,LS,,,\n")])
    affinity = document.body["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term["matchExpressions"] == [
        {"key": "nvidia.com/gpu.product", "operator": "In", "values": ["T4", "G2"]}
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Model;GPU;Memory MiB;CPU_MILLI;SN\nT4;2;262144;64000;a\n",
        "Nodes, May\n\nsn\tcpu_milli\tmemory_mib\tgpu\tmodel\n\t\t\na\t64 000\t262144\t2.0\tT4\n",
        f'{NODES}"a", "64,000","262,144.00",2,T4\n,,,,\nTotal,64000,262144,2,\n',
        "sep=;\nsn;cpu_milli;memory_mib;gpu;model\na;64.000;262.144;2;T4\n",
        ",sn,cpu_milli,memory_mib,gpu,model,notes\n0,a,6.4E+04,262144,2,T4,new\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert read_trace(saved(text)) == ([NodeRow("a", 64000, 262144, 2, "T4")], [])


def test_a_row_named_sum_is_no_spreadsheet_total(saved):
    nodes, _ = read_trace(saved(f"{NODES}sum,1,1,0,\nSum,1,1,0,\n"))
    assert [node.name for node in nodes] == ["sum"]


def test_joined_files_are_read_table_by_table(saved):
    text = f"{NODES}a,1,1,0,\nname,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,0,0\n"
    assert [each.label for each in read_paths([saved(text)])] == ["Node a", "Pod default/a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sn,cpu_milli,gpu\n", ":1: the column memory_mib is missing"),
        (f"{NODES}a,many,1,0,\n", ":2: 'a': cpu_milli: 'many' is not a number"),
        (f"{NODES}a,-1,1,0,\n", ":2: 'a': cpu_milli: '-1' is negative"),
        (f"{NODES}a,,1,0,\n", ":2: 'a': cpu_milli: there is no value"),
        (f"{NODES}a,64,000,1,0,T4\n", ":2: the row has more cells than the header"),
        (f"{NODES}a,1,1,0,\na,1,1,0,\n", ":3: 'a' is also on line 2"),
        (f'{NODES}a,1,1,1,"T4\nb,1,1,1,T4\n', ":2: a quotation is never closed"),
        (f"```csv\n{NODES}a,1,1,0,\n```\n", ":4: this is a Markdown code fence"),
        (f"{NODES}a,1000,26", ":2: the last row is cut off"),
        ("sn;cpu_milli;memory_mib;gpu\na;64.000;1;0\n", "may have decimals or thousands"),
        (f"{PODS}a,1,1,2,500,,,,,\n", "a share lies on one device"),
        (f"{PODS}a,1,1,0,0,,,5,4,5\n", "deletion_time: 4 is before the start"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_and_column(saved, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_paths([saved(text)])


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("MOORAGE_TRACES"), reason="MOORAGE_TRACES is not set")
def test_the_published_trace_has_the_papers_totals():
    folder = Path(os.environ["MOORAGE_TRACES"])
    nodes, _ = read_trace(folder / "openb_node_list_gpu_node.csv")
    assert (len(nodes), sum(node.gpus for node in nodes)) == (1213, 6212)
    assert len(read_paths([folder / "openb_pod_list_default.csv"])) == 8152
