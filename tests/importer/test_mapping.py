import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.importer.mapping import MOST_BYTES, MOST_RULES, read_rules
from moorage.kube.errors import InputError

SAMPLE = """\
- match:
    labels:
      example.com/team: vision
  toLocalQueue: vision
- match:
    priorityClassName: high
    labels: {tier: 1.10, spot: no, owner: }
    resources: [nvidia.com/gpu]
  toLocalQueue: gpus
- skip: true
  toLocalQueue: unused
"""
MEANING = [
    ("vision", "", {"example.com/team": "vision"}, ()),
    ("gpus", "high", {"tier": "1.10", "spot": "no", "owner": ""}, ("nvidia.com/gpu",)),
    ("", "", {}, ()),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapping") / "rules.yaml"

    def read(data):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        rules = read_rules(str(path))
        return [(each.queue, each.priority_class, each.labels, each.resources) for each in rules]

    return read


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE,
        SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        f"# caf\xe9\n---\n{SAMPLE}---\n".encode("cp1252"),
        SAMPLE.replace("- skip: true", "---\n- skip: Yes"),
    ],
)
def test_values_mean_what_was_written_however_the_file_was_saved(read, saved):
    assert read(saved) == MEANING


def test_json_is_read_too(read):
    rules = [{"match": {"labels": {"a": 1}}, "toLocalQueue": "q", "skip": False}]
    assert read(json.dumps(rules, indent="\t")) == [("q", "", {"a": "1"}, ())]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- match: {lables: {a: b}}\n  skip: true", "rule 1: match: 'lables' .* mean labels"),
        ("- skip: true\n- tolocalqueue: q", "rule 2: .* did you mean toLocalQueue"),
        ("- match:\n  labels: {a: b}\n  skip: true", "indent it under match"),
        ("- match:\n    toLocalQueue: q", "line it up with match"),
        ("- match: {namespace: a}\n  skip: true", "use priorityClassName, labels, resources"),
        ("- toLocalQueue: a\n  toLocalQueue: b", "rules.yaml:2: 'toLocalQueue' is given twice"),
        ("- match: {labels: {a: b}}", "add toLocalQueue"),
        ("- skip: maybe", "write true or false"),
        ("- toLocalQueue: team/q", "not a LocalQueue name"),
        (f"- toLocalQueue: {'q' * 64}", "up to 63"),
        ("- toLocalQueue: ${QUEUE}", "unrendered template"),
        ("- {skip: true, match: {labels: [a=b]}}", "key: value"),
        ("- {skip: true, match: {labels: {a: [b, c]}}}", "not a label value"),
        ("- {skip: true, match: {labels: {a: \u201cb\u201d}}}", "not a label value"),
        ("- {skip: true, match: {resources: cpu}}", "write a list"),
        ("toLocalQueue: q", "not a list of rules"),
        ("kind: ConfigMap", "a Kubernetes object"),
        ("# nothing", "0 rules"),
        ("- skip: true\n-\n", "rule 2"),
        ("- [", "rules.yaml:"),
        pytest.param("[" * 10_000, "nested", id="deep"),
        pytest.param("#" * (MOST_BYTES + 1), "the limit", id="large"),
        pytest.param("- skip: true\n" * (MOST_RULES + 1), "10,001 rules", id="many"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


KEYS = st.sampled_from(
    ["match", "toLocalQueue", "skip", "labels", "resources", "priorityClassName", "a", ""]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | KEYS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
PIECES = st.binary(max_size=3) | st.sampled_from(
    [b"\n", b"- ", b"&a ", b"*a", b"<<: ", b"!!int ", b"? ", b"---\n", b'"\\ud800"', b"[", b"{"]
)


@st.composite
def damaged(draw):
    data = SAMPLE.encode()
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(PIECES) + data[at + draw(st.integers(0, 12)) :]
    return data


@pytest.mark.slow
@settings(max_examples=400)
@given(damaged() | st.lists(st.dictionaries(KEYS, VALUES, max_size=3), max_size=2).map(json.dumps))
def test_any_file_gives_sound_rules_or_a_message(read, data):
    try:
        rules = read(data)
    except InputError as error:
        assert "rules.yaml" in str(error)  # noqa: PT017
    else:
        assert rules
        for queue, priority_class, labels, resources in rules:
            words = (queue, priority_class, *labels, *labels.values(), *resources)
            assert all(type(word) is str and word.isascii() and " " not in word for word in words)
