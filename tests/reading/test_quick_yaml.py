"""The line-by-line reader must never differ from libyaml, in what it reads or what it refuses."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.reading import yaml_blocks
from moorage.reading.faults import BadText
from moorage.reading.yaml_blocks import yaml_documents
from moorage.reading.yaml_events import EventReader

seeded = settings(max_examples=200)

KEYS = ["a: ", "b: ", "c:", "d:", "f:x: ", '"q r": ', "'s':", "<<: ", "? ", ": ", "a b: ", "", ""]
DASHES = ["", "", "", "- ", "- ", "-   ", "-", "- - "]
VALUES = [
    *[
        "",
        "",
        "",
        "x",
        "x y",
        "x # c",
        "x#c",
        "x:",
        "x: y",
        "x:y",
        "1",
        "-1",
        "1e3",
        "~",
        "no",
        "-",
    ],
    *[
        "{}",
        "[]",
        "{k: v}",
        "[1,",
        "2]",
        '"q"',
        '"q',
        'q"',
        "'it''s'",
        '"a\\nb"',
        '"q"x',
        "é",
        ".nan",
    ],
    *["|", "|-", "|+", ">", "|2", "# c", "&n x", "&n", "*n", "!!str 1", "x\t", "\tx", "x\u2028y"],
    *["---", "--- x", "...", "x  ", "--flag", "\x0c", "x\x85", "%", "@", "\xa0k: v"],
]
lines = st.tuples(
    st.sampled_from(["", "", "", " ", "  ", "  ", "    "]),
    *map(st.sampled_from, (DASHES, KEYS, VALUES)),
).map("".join)
texts = st.text(alphabet="ab :#-'\"\n{é\t", max_size=30)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=12,
)


def outcome(documents):
    try:
        return repr([(value, line) for value, line in documents if value is not None])
    except BadText:
        return "refused"


def assert_read_as_libyaml_reads(text):
    expected = outcome(EventReader("f", len(text)).documents(text))
    assert outcome(yaml_documents(text, "f")) == expected


@seeded
@given(st.lists(lines, max_size=5), st.sampled_from(["", "\n"]))
def test_any_run_of_lines_is_read_as_libyaml_reads_it(some, ending):
    assert_read_as_libyaml_reads("\n".join(some) + ending)


@pytest.mark.slow
@seeded
@given(values, st.sampled_from([False, None]), st.sampled_from([None, "|", ">"]), st.integers(2, 4))
def test_what_a_yaml_writer_wrote_is_read_as_pyyaml_reads_it(value, flow, style, indent):
    documents = [{"spec": value}, {"items": [value]}]
    text = yaml.safe_dump_all(
        documents, default_flow_style=flow, default_style=style, indent=indent, width=12
    )
    assert [value for value, _ in yaml_documents(text, "f")] == list(yaml.safe_load_all(text))


@pytest.mark.parametrize("batch", [1, 20, 1000])
def test_a_list_read_in_batches_is_the_same_list(monkeypatch, batch):
    monkeypatch.setattr(yaml_blocks, "_BATCH_CHARACTERS", batch)
    items = "- a: |\n    text\n\n  b:\n  - [1]\n- long\n  words\n"
    assert_read_as_libyaml_reads(f"# dump\nitems:\n{items * 5}kind: List\n")
