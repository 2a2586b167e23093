"""Each extension point's stop, skip and undo rule."""

import pytest

from moorage.kube.writes import Call, Result
from moorage.plugins import Code, Status
from tests.binder.support import Scripted, with_plugins
from tests.support.builders import node, pod

POINTS = ("check_topology", "check_conflicts", "reserve", "permit", "pre_bind")
NO = Status(Code.UNSCHEDULABLE, "not here")


def two_plugins(log, **of_first):
    quiet = dict.fromkeys((*POINTS, "unreserve", "post_bind"))
    return {"A": Scripted("A", log, **quiet | of_first), "B": Scripted("B", log, **quiet)}


def test_a_pod_meets_the_points_in_order_and_the_plugins_in_theirs():
    log = []
    world = with_plugins(two_plugins(log), node("n"), pod("p"))

    assert world.settle() == {"p": "n"}
    assert log == [f"{name}.{point}" for point in (*POINTS, "post_bind") for name in "AB"]


@pytest.mark.parametrize(
    ("point", "answer", "reason", "is_unreserved"),
    [
        ("check_topology", NO, "Unschedulable", False),
        ("check_conflicts", NO, "Unschedulable", False),
        ("check_conflicts", lambda *_: 1 / 0, "SchedulerError", False),
        ("reserve", NO, "SchedulerError", True),
        ("permit", NO, "Unschedulable", True),
        ("permit", Status(Code.SKIP), "SchedulerError", True),
        ("permit", "yes", "SchedulerError", True),
        ("pre_bind", NO, "SchedulerError", True),
        ("pre_bind", Status(Code.SKIP), "SchedulerError", True),
    ],
)
def test_the_first_refusal_stops_the_pod_and_frees_its_room(point, answer, reason, is_unreserved):
    log = []
    world = with_plugins(two_plugins(log, **{point: answer}), node("n"), pod("p"))

    assert world.settle() == {}
    assert log[log.index(f"A.{point}") + 1 :] == ["B.unreserve", "A.unreserve"] * is_unreserved
    assert world.conditions["p"]["reason"] == reason
    assert 'plugin "A"' in world.conditions["p"]["message"]
    assert world.claims == {}


def test_a_plugin_that_raises_for_one_pod_does_not_stop_the_next():
    plugin = Scripted("A", [], reserve=lambda state, pod, _: 1 / 0 if pod.name == "bad" else None)
    world = with_plugins({"A": plugin}, node("n", cpu=1), pod("bad", cpu=1), pod("good", cpu=1))

    assert world.settle() == {"good": "n"}


def test_bind_asks_the_next_plugin_only_after_a_skip():
    log = []
    answers = {"A": Status(Code.SKIP), "B": None, "C": None}
    plugins = {name: Scripted(name, log, bind=answer) for name, answer in answers.items()}
    world = with_plugins(plugins, node("n"), pod("p"))

    assert world.run() == []
    assert log == ["A.bind", "B.bind"]
    assert world.events == [("p", "Scheduled")]


def test_state_is_one_pods_own_and_knows_its_resource_type():
    seen = []

    def reserve(state, pod, _):
        seen.append((state.resource_type, state.launcher, dict(state)))
        state["A"] = pod.name

    plugin = Scripted("A", [], reserve=reserve, pre_bind=lambda s, *_: seen.append(s["A"]))
    reclaimed = {"katalyst.kubewharf.io/qos_level": "reclaimed_cores"}
    with_plugins({"A": plugin}, node("n"), pod("p"), pod("q", annotations=reclaimed)).settle()

    assert seen == [("guaranteed", "kubelet", {}), "p", ("best-effort", "kubelet", {}), "q"]


def test_an_unknown_launcher_fails_the_pod():
    odd = pod("p", annotations={"godel.bytedance.com/pod-launcher": "cron"})
    world = with_plugins({}, node("n"), odd)

    assert world.settle() == {}
    assert "write kubelet or node-manager" in world.conditions["p"]["message"]


def test_a_conflict_check_sees_only_the_members_that_have_passed():
    seen = []
    check = Scripted("A", [], check_conflicts=lambda _, p, n: seen.append(n.requested["cpu"]))
    elsewhere = {"schedulerName": "other", "schedulingGates": [{"name": "held"}]}
    world = with_plugins({"A": check}, node("n"), *(pod(n, cpu=1, **elsewhere) for n in "pq"))
    commit_together(world, "p", "q")

    assert seen == [0, 1000]


def test_no_member_is_bound_until_all_have_passed_pre_bind():
    class Slow:
        def __init__(self, args, handle):
            pass

        async def pre_bind(self, state, pod, node_name):
            pass

    gated = {"schedulingGates": [{"name": "held"}]}
    world = with_plugins({"Slow": Slow}, node("n"), pod("p", **gated), pod("q", **gated))
    reports = commit_together(world, "p", "q")
    first, second = world.run()

    world.answer(first)
    assert world.run() == []
    world.answer(second, returned=NO)
    assert world.run() == []
    assert reports == [("p", Code.ERROR), ("q", Code.ERROR)]
    assert world.claims == {}


def test_async_steps_have_the_api_and_are_passed_over_in_a_simulation():
    class Remote:
        def __init__(self, args, handle):
            self.handle = handle

        async def bind(self, state, pod, node_name):
            return Status(Code.SKIP if self.handle.api == "the api" else Code.ERROR)

    assert with_plugins({"R": Remote}, node("n"), pod("p")).settle() == {"p": "n"}

    world = with_plugins({"R": Remote}, node("n"), pod("p"))
    (call,) = world.run()
    assert isinstance(call, Call) and (call.plugin, call.point) == ("R", "Bind")
    world.answer(call, Result.SKIPPED)
    assert world.settle() == {"p": "n"}


def test_filters_and_scores_of_third_parties_steer_placement():
    plugin = Scripted(
        "A",
        [],
        filter=lambda pod, node: NO if node.name == "a" or pod.name == "q" else None,
        score=lambda pod, node: 100 * (node.name in "ac"),
    )
    world = with_plugins({"A": plugin}, *map(node, "abc"), pod("p"), pod("q"))

    assert world.settle() == {"p": "c"}
    assert world.conditions["q"]["message"].startswith("0/3 nodes are available: 3 not here.")


def test_plugins_are_listed_by_point():
    plugins = two_plugins([]) | {"F": Scripted("F", [], filter=None)}
    with_plugins(plugins)
    handle = plugins["A"].handle

    assert handle.list_plugins() == {
        "CheckTopology": ["A", "B"],
        "CheckConflict": [
            *("NodeResourcesCheck", "NodeVolumeLimits", "VolumeBinding", "NodePorts", "A", "B")
        ],
        "Reserve": ["A", "B"],
        "Permit": ["A", "B"],
        "PreBind": ["A", "B"],
        "Bind": ["DefaultBinder"],
        "PostBind": ["A", "B"],
    }
    assert handle.has_plugin("B") and not handle.has_plugin("F")


def commit_together(world, *names):
    core, reports, claims = world.engine.core, [], []
    for name in names:
        who = core.applicant(world.typed(name))
        claims.append(core.placer.seat(who, core.placer.find(who)))
    core.binder.commit(claims, lambda c, status: reports.append((c.pod.metadata.name, status.code)))
    return reports
