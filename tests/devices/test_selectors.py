"""CEL selectors: Kubernetes' functions, errors, and expressions that would run away."""

import sys

import pytest

from moorage.placement.devices import cel_library, selectors
from moorage.placement.devices.selectors import CelSelector, DeviceFacts
from tests.devices.scenes import ONE, Scene, attribute, having
from tests.support import builders as b
from tests.support import devices as d

A, C = "device.attributes['d']", "device.capacity['d']"
TEN = str(list(range(10)))
ENDLESS = "".join(f"{TEN}.all({each}, " for each in "abcdef") + "true" + ")" * 6


def facts(**attributes):
    values = {
        "name": "A100-40GB",
        "index": 1,
        "v": cel_library.version("8.0.1-rc.2+x"),
    } | attributes
    named = {("d", name): value for name, value in values.items()}
    return DeviceFacts("d", False, named, {("d", "memory"): cel_library.quantity(2**30)})


@pytest.mark.parametrize(
    "text",
    [
        f"{C}.memory == quantity('1024Mi') && {C}.memory.isGreaterThan(quantity('1G'))",
        f"{C}.memory.sub(quantity('1Gi')).sign() == 0 && {C}.memory.add(1).asInteger() % 2 == 1",
        "!quantity('1500m').isInteger() && quantity('.5').asApproximateFloat() == 0.5",
        "isQuantity('1Ki') && !isQuantity('1K') && isSemver('v1.2', true) && !isSemver('1.2')",
        f"{A}.v == semver('8.0.1-rc.2') && {A}.v.isLessThan(semver('8.0.1-rc.10'))",
        f"{A}.v.compareTo(semver('8.0.1')) < 0 && {A}.v.major() == 8 && {A}.v.patch() == 1",
        "!has(device.attributes['other'].x) && device.capacity['other'].size() == 0",
        f"{A}.?absent.orValue(3) == 3 && ({A}.absent == 1 || true)",
        f"cel.bind(g, {A}, g.index + g.index == 2 && g.name.lowerAscii().matches('^a100'))",
        "device.attributes[device.driver].index == 1 && !device.allowMultipleAllocations",
        "['x', 'd'].exists(each, 'name' in device.attributes[each])",
        f"sets.contains([1, 2], [{A}.index]) && !sets.intersects([1], [2]) && [1, 3].sum() == 4",
        "[1, 2].isSorted() && [3, 2].min() == 2 && [1, 2, 1].lastIndexOf(1) == 2",
        f"{A}.name.find('[0-9]+GB') == '40GB' && {A}.name.findAll('[0-9]+') == ['100', '40']",
        f"{A}.name.replace('-', ' ').replace('GB', '').split(' ').join('_') == 'A100_40'",
        f"{A}.name.indexOf('-') == 4",
        "!('other' in device.attributes && device.attributes['other'].x == 1)",
        "'d' in device.capacity && size(device.capacity) == 1 + size(device.capacity['other'])",
        "device.attributes.all(each, each == 'd') && !has(device.attributes['other'].x)",
    ],
)
def test_what_kubernetes_accepts_is_true(text):
    assert CelSelector(text).answer(facts()) is True
    assert CelSelector(f"!({text})").answer(facts()) is False


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{A}.absent == 1", "CEL runtime error: no such key: absent"),
        (f"{A}.name", "type string could not be converted to bool"),
        (f"{A}.v.isLessThan(quantity('1'))", "no such overload"),
        ("quantity('lots') == quantity('1')", "is not a quantity"),
        ("cidr('10.0.0.0/8').prefixLength() == 8", "unsupported: the CEL function"),
        (f"{C}.memory >= quantity('5Gi')", "have no < or >; use compareTo"),
        (f"semver('10.0.0') < {A}.v", "have no < or >; use compareTo"),
        (f"{A}.v <= {A}.v", "No matching overloads"),
        ("[1].all(index, each, each > 0)", "unsupported: a CEL macro with two variables"),
        ("1 +", "CEL compile error"),
        ("(" * 300 + "true" + ")" * 300, "recursion limit"),
        (ENDLESS, "budget exceeded"),
        (
            "cel.bind(a, 'xx', " + "cel.bind(a, a+a+a+a+a+a+a+a, " * 12 + "a == ''" + ")" * 13,
            "large",
        ),
        ("'xxxx'" + ".replace('x', 'xxxxxxxx')" * 14 + " == ''", "too large"),
        ("lists.range(1000000).distinct().size() > 0", "too large"),
        ("'" + "a" * 60 + "'.find('(a+)+b') == ''", "intricate"),
    ],
    ids=lambda value: value[:20],
)
def test_an_expression_that_fails_says_why(text, words):
    assert words in CelSelector(text).answer(facts())


def test_a_costly_expression_is_stopped_before_it_has_run_on_every_device(monkeypatch):
    monkeypatch.setattr(selectors, "_MOST_STEPS", 2500)
    costly = CelSelector(f"{TEN}.all(a, {TEN}.all(b, {TEN}.all(c, {A}.index >= 0)))")
    plain = CelSelector(f"{TEN}.all(a, {A}.index >= 0) && {TEN}.exists(b, b == 1)")

    assert ["too long" in str(costly.answer(facts(index=n))) for n in range(3)] == [0, 0, 1]
    assert all(plain.answer(facts(index=n)) is True for n in range(200))


def test_devices_that_differ_only_in_what_is_not_read_are_evaluated_once(monkeypatch):
    selector, evaluated = CelSelector(f"{A}.index == 1"), []
    evaluate = selector._evaluate
    monkeypatch.setattr(selector, "_evaluate", lambda f: evaluated.append(f) or evaluate(f))

    devices = [facts(uuid="a"), facts(uuid="b"), facts(index=2), facts(index=True)]

    assert [selector.answer(each) for each in devices] == [True, True, False, False]
    assert len(evaluated) == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (attribute("typo") + " == 1", "no such key: typo"),
        (ENDLESS, "budget"),
        ("f()", "unsupported"),
    ],
    ids=["error", "runaway", "unknown"],
)
def test_a_failing_selector_harms_only_its_own_pods_and_evicts_nobody(text, words):
    bad = [b.pod(f"bad-{n}", priority=9, **d.from_template("bad")) for n in range(2)]
    scene = Scene(
        having(a=1), d.claim_template("bad", d.request(where=text)), bad, b.pod("p", **ONE)
    )

    assert scene.node("p") == "a" and not scene.events("Preempted")
    for name in ("bad-0", "bad-1"):
        assert words in scene.told(name) and f"claim default/{name}-gpu" in scene.told(name)


def test_without_the_library_only_pods_that_need_it_wait(monkeypatch):
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    monkeypatch.setattr(selectors, "_environment", selectors._environment.__wrapped__)
    bare = [d.device_class("any", selectors=[]), d.claim("c", d.request(of="any"))]

    scene = Scene(having(a=2), bare, b.pod("p", **ONE), b.pod("q", **d.sharing("c")))

    assert "cel-expr-python, which is not installed" in scene.told("p")
    assert scene.node("q") == "a"
