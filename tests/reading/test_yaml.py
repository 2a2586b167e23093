"""What YAML means here, beside PyYAML, and that no text crashes the reader."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.reading.faults import BadText
from moorage.reading.yaml_events import yaml_documents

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


@pytest.mark.slow
@seeded
@given(st.lists(lines, max_size=5), st.sampled_from(["", "\n"]))
def test_any_run_of_lines_is_read_as_json_or_refused_with_a_line(some, ending):
    try:
        found = [value for value, _ in yaml_documents("\n".join(some) + ending, "f")]
    except BadText as fault:
        line = fault.line
    else:
        assert json.loads(json.dumps(found, allow_nan=False)) == found
        return
    assert line >= 1


@pytest.mark.slow
@seeded
@given(values, st.sampled_from([False, None]), st.sampled_from([None, "|", ">"]), st.integers(2, 4))
def test_what_a_yaml_writer_wrote_is_read_as_pyyaml_reads_it(value, flow, style, indent):
    documents = [{"spec": value}, {"items": [value]}]
    text = yaml.safe_dump_all(
        documents, default_flow_style=flow, default_style=style, indent=indent, width=12
    )
    assert [value for value, _ in yaml_documents(text, "f")] == list(yaml.safe_load_all(text))


@pytest.mark.slow
@seeded
@given(st.lists(st.text(st.sampled_from('🚢𝄞é\\"ud83 \n')), min_size=1, max_size=4), st.booleans())
def test_json_documents_may_escape_any_character(texts, is_indented):
    values = [{text: [text]} for text in texts]
    dumped = (json.dumps(each, indent="\t" if is_indented else None) for each in values)
    text = "# é🚢\r\n" + "\n---\n".join(dumped)
    assert [value for value, _ in yaml_documents(text, "f")] == values


def test_a_surrogate_pair_is_an_escape_only_in_double_quotes():
    pair = r"\ud83d\udea2"
    text = f'a: {pair}\nb: \'{pair}\'\nc: |-\n  "{pair}"\nd: &x "{pair}"\n'
    expected = {"a": pair, "b": pair, "c": f'"{pair}"', "d": "🚢"}
    assert list(yaml_documents(text, "f")) == [(expected, 1)]


@pytest.mark.parametrize(
    ("last", "said"),
    [(r'"\ud83d"', "escape"), (r'"\ud83d\udea2', "never closed"), ("[" * 100_000, "nest")],
    ids=["half a pair", "unclosed", "deep"],
)
def test_a_fault_after_a_surrogate_pair_is_named(last, said):
    with pytest.raises(BadText) as caught:
        list(yaml_documents(f'a: "\\ud83d\\udea2"\nb: {last}', "f"))
    assert said in caught.value.problem and caught.value.line == 2
