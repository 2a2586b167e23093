import pytest

from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue
from moorage.kube.selectors import LabelSelector, NodeSelector, parse_selector

LABELS = {"pool": "gpu", "example.org/gen": "5", "empty": ""}
MATCHING = [
    *["", "pool", "!spot", "pool=gpu", "pool == gpu", "pool!=cpu", "spot!=yes", "empty="],
    *["pool in (cpu, gpu)", "spot notin (yes)", "example.org/gen>4,example.org/gen<6"],
]
NOT_MATCHING = [
    *["spot", "!empty", "pool=GPU", "pool!=gpu", "spot=", "pool notin (gpu)", "pool>1"],
    *["spot<1", "example.org/gen>5", "pool=gpu,spot"],
]


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


@pytest.mark.parametrize("text", MATCHING + NOT_MATCHING)
def test_kubectls_selectors(text):
    assert parse_selector(text).matches(LABELS) == (text in MATCHING)


@pytest.mark.parametrize("text", ["=a", "a,", "a,,b", "a b", "a in (b", "a>b", "!a=b", "a=b&c=d"])
def test_a_wrong_selector_is_refused(text):
    with pytest.raises(BadValue, match="is not a label selector"):
        parse_selector(text)


@pytest.mark.parametrize(
    ("terms", "matches"),
    [
        ([], False),
        ([{}], False),
        ([{}, {"matchExpressions": [rule("pool", "Exists")]}], True),
        ([{"matchExpressions": [rule("pool", "Exists"), rule("spot", "Exists")]}], False),
        ([{"matchExpressions": [rule("spot", "NotIn")]}], False),
        ([{"matchExpressions": [rule("example.org/gen", "Gt", "many")]}], False),
        ([{"matchFields": [rule("metadata.name", "In", "a")]}], True),
        ([{"matchFields": [rule("metadata.name", "NotIn", "a")]}], False),
    ],
)
def test_a_node_must_meet_all_of_any_one_term(terms, matches):
    assert from_dict(NodeSelector, {"nodeSelectorTerms": terms}).matches("a", LABELS) == matches


def test_labels_and_expressions_must_both_hold():
    body = {"matchLabels": {"pool": "gpu"}, "matchExpressions": [rule("spot", "DoesNotExist")]}
    selector = from_dict(LabelSelector, body).compiled()
    assert selector.matches(LABELS)
    assert not selector.matches(LABELS | {"spot": ""})
    assert not selector.matches({})


@pytest.mark.parametrize("wrong", [rule("a", "In"), rule("a", "Exists", "b"), rule("a", "Gt", "1")])
def test_what_the_api_server_refuses_is_refused(wrong):
    with pytest.raises(BadValue, match=r"^spec\.selector"):
        from_dict(LabelSelector, {"matchExpressions": [wrong]}).check("spec.selector")
