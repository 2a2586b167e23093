"""Any input gives documents or one clear error, quickly."""

import io
import json
import time
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.kube.errors import InputError
from moorage.reading import read_paths

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "labels": {"b": None}}}
NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
PODS = "name;cpu_milli;memory_mib;num_gpu;gpu_milli;gpu_spec;creation_time;deletion_time\n"
YAML = "apiVersion: v1\nkind: PodList\nitems:\n- metadata: &m\n    name: a\n  x: [*m, 1.5]\n"
SAMPLES = {
    "yaml": YAML + "---\n" + json.dumps(POD),
    "json": json.dumps([POD, {"apiVersion": "v1", "kind": "List", "items": [POD]}], indent=1),
    "nodes": NODES + 'a,"64,000",1024,2,T4\nb,1,1,0,\n',
    "pods": PODS + "a;1;1;1;460;T4|G2;1,5;10\nb;1;1;0;0;;;\n",
}
PIECES = [
    *"\n\t\r\0 ,;:\"'{}[]-#&*!|>%?\\.09é\xa0\u2028\ufeff\u00b2\u0663",
    *[
        "null",
        "---\n",
        "{{",
        "${x}",
        "<<: ",
        "1e99",
        "9" * 5000,
        "\\ud800",
        "!!int ",
        "kind",
        NODES,
    ],
]
pieces = st.sampled_from([each.encode() for each in PIECES]) | st.binary(max_size=3)
edits = st.lists(st.tuples(st.integers(0, 400), st.integers(0, 6), pieces), max_size=4)


def assert_read_or_refused(data):
    started = time.process_time()
    try:
        with patch("sys.stdin", io.TextIOWrapper(io.BytesIO(data))):
            bodies = [each.body for each in read_paths(["-"])]
    except InputError as error:
        message = str(error)
    else:
        message = None
    assert time.process_time() - started < 2
    if message is None:
        assert bodies
        assert all(body["apiVersion"] and body["kind"] for body in bodies)
        assert json.loads(json.dumps(bodies, allow_nan=False), object_hook=refuse_null) == bodies
    else:
        assert message.startswith("standard input")
        assert "; " in message, "a remedy follows the problem"
        assert len(message) < 500


def refuse_null(mapping):
    assert None not in mapping.values()
    return mapping


@pytest.mark.slow
@pytest.mark.parametrize("sample", SAMPLES)
@settings(max_examples=150)
@given(edits)
def test_a_damaged_file_is_read_or_refused(sample, changes):
    data = SAMPLES[sample].encode()
    for place, length, piece in changes:
        at = place % len(data)
        data = data[:at] + piece + data[at + length :]
    assert_read_or_refused(data)


@pytest.mark.slow
@given(st.lists(pieces, max_size=12).map(b"".join))
def test_any_bytes_are_read_or_refused(data):
    assert_read_or_refused(data)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_file_cut_anywhere_is_read_or_refused(sample):
    data = SAMPLES[sample].encode()
    for end in range(len(data)):
        assert_read_or_refused(data[:end])


@pytest.mark.parametrize("start", ["", "a: ", '{"a": ', "kind: ", NODES + "a,"])
@pytest.mark.parametrize("unit", [" ", "\n", "1", "1,", "- ", "{{", "${a", "a ", "a:", '"', "[ "])
def test_a_long_run_of_anything_takes_little_time(start, unit):
    assert_read_or_refused((start + unit * 20_000).encode())
