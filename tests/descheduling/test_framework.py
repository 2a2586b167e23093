"""The public protocols, the example in the docs, and sets of moves."""

import logging
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import ModuleType

import pytest
import yaml

from moorage.descheduling.framework.evictor import Wish
from moorage.kube.errors import InputError
from moorage.kube.writes import Create, Outcome, Result
from moorage.plugins import (
    DeleteOptions,
    DeschedulerStatus,
    EvictOptions,
    all_of,
    context_with_plugin_name,
    eviction_reason,
)
from tests.descheduling.helpers import (
    TAINTS,
    evicted,
    finish,
    held,
    koordinator,
    play,
    pod,
    pods,
    simulation,
    spoil,
    tainted,
)
from tests.support import kueue as k
from tests.support.builders import node

PAGE = (Path(__file__).parents[2] / "docs/descheduling.md").read_text()


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def announce(folder, entries):
    """Leave what `pip install` would."""
    info = folder / "example-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in entries.items()]
    (info / "entry_points.txt").write_text("\n".join(["[moorage.plugins]", *lines]))


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(*classes):
        module = ModuleType("example_plugins")
        vars(module).update({each.__name__: each for each in classes})
        monkeypatch.setitem(sys.modules, module.__name__, module)
        announce(
            tmp_path, {each.__name__: f"{module.__name__}:{each.__name__}" for each in classes}
        )
        monkeypatch.syspath_prepend(tmp_path)

    return install


class Base:
    def __init__(self, args, handle):
        self.name, self.handle = type(self).__name__, handle


def enabling(*names, **points):
    plugins = {"deschedule": {"enabled": [{"name": each} for each in names]}}
    for point in ("evict", "filter"):
        chosen = [{"name": each} for each in points.get(point, ["DefaultEvictor"])]
        plugins[point] = {"disabled": [{"name": "*"}], "enabled": chosen}
    return koordinator({}, profiles=[{"name": "mine", "plugins": plugins}])


def test_the_documented_plugin_is_found_by_entry_point_and_moves_pods(tmp_path, monkeypatch):
    (tmp_path / "moorage_retire.py").write_text(example("python"))
    announce(tmp_path, tomllib.loads(example("toml"))["project"]["entry-points"]["moorage.plugins"])
    monkeypatch.syspath_prepend(tmp_path)
    old = {"labels": {"old": ""}}
    document = enabling("Retire")
    objects = (
        node("a", **old),
        node("b", cpu=64, **old),
        node("c"),
        pod("web-0", "a"),
        pod("bare-0", "a", kind=None),
    )

    with pytest.raises(InputError, match="label is missing"):
        play(document, *objects)
    document["profiles"][0]["pluginConfig"] = [{"name": "Retire", "args": {"label": "old"}}]
    state = play(document, *objects)

    assert (state.nodes("app=web"), state.node("bare-0")) == (["c"], "a")
    [event] = state.events("Descheduled")
    assert "Retire" in event["message"] and "its node is being retired" in event["message"]


def test_failures_do_not_stop_later_plugins_and_are_joined(install, caplog):
    class Raises(Base):
        def deschedule(self, nodes):
            with eviction_reason("must not leak"):
                yield
                raise KeyError("lost")

    class Fails(Base):
        def deschedule(self, nodes):
            self.handle.record_event(nodes[0], "Seen", "by Fails", warning=True)
            return DeschedulerStatus("no luck")

    class Removes(Base):
        def deschedule(self, nodes):
            evictor = self.handle.evictor
            for each in self.handle.pods_assigned_to_node(
                "a", all_of(evictor.filter, evictor.pre_eviction_filter)
            ):
                evictor.remove(each, EvictOptions(delete_options=DeleteOptions(0)))

    class Picky(Base):
        def filter(self, pod):
            return {"web-0": True, "web-1": False}[pod.metadata.name]

        def pre_eviction_filter(self, pod):
            return True

    install(Raises, Fails, Removes, Picky)
    document = enabling("Raises", "Fails", "Removes", filter=["DefaultEvictor", "Picky"])
    with caplog.at_level(logging.WARNING, "moorage"):
        state = play(document, node("a"), *pods("web", "aaa"), until="1s")

    assert [each["message"] for each in state.events("Descheduled")] == ["Removes evicts it from a"]
    assert not state.exists("Pod", "web-0")
    assert [each["type"] for each in state.events("Seen", "a")] == ["Warning"]
    assert "[Raises: KeyError('lost'), no luck]" in caplog.text
    assert "Picky: KeyError('web-2')" in caplog.text


def test_an_evict_plugin_may_refuse_delegate_or_end_the_pod_itself(install):
    class Gate(Base):
        def evict(self, pod, options):
            if pod.metadata.name == "asked-0":
                return self.handle.request_eviction(pod, EvictOptions(reason="by the gate"))
            return pod.metadata.name == "own-0"

    install(Gate)
    crowd = [pod(f"{name}-0", "a") for name in ("refused", "asked", "own")]
    objects = enabling(TAINTS, evict=["Gate"]), tainted("a"), node("b"), *crowd
    objects[0]["deschedulingInterval"] = "1h"

    state = play(*objects)

    assert (evicted(state), state.nodes(), held(state)) == (["asked-0"], ["a", "a", "b"], ["b"])
    assert re.fullmatch(f"{TAINTS} .*: by the gate", state.events("Descheduled")[0]["message"])
    assert held(play(*objects, until="6m")) == []


def test_explicit_options_win_over_the_context():
    def filled(options):
        with eviction_reason("ambient"):
            return options.filled_from_context()

    context = context_with_plugin_name("Caller")

    assert context.run(filled, EvictOptions()) == EvictOptions("Caller", "ambient")
    assert context.run(filled, EvictOptions("Own", "own")) == EvictOptions("Own", "own")
    assert EvictOptions().filled_from_context() == EvictOptions()


@pytest.mark.parametrize(
    ("errors", "joined"), [([], ""), (["a", "", "a"], "a"), (["a", "b", "a"], "[a, b]")]
)
def test_errors_are_joined(errors, joined):
    assert DeschedulerStatus.joined(errors).error == joined


@pytest.mark.parametrize("evict", ["DefaultEvictor", "MigrationController"])
@pytest.mark.parametrize(
    ("cpus", "uses_room", "is_recorded", "nodes"),
    [
        (4, True, True, "bbbb"),
        (3, True, True, "aabb"),
        (4, False, True, "aabb"),
        (4, True, False, "aabb"),
    ],
)
def test_a_set_of_moves_is_all_or_nothing(install, evict, cpus, uses_room, is_recorded, nodes):
    class Together(Base):
        def deschedule(self, nodes):
            wishes = [Wish(each) for each in self.handle.pods_assigned_to_node("a")]
            self.handle.evictor.evict_together(wishes, use_room=lambda moves: uses_room)

    install(Together)
    document = enabling("Together", evict=[evict])
    run = simulation(
        document, node("a"), node("b", cpu=cpus), *pods("web", "ab"), *pods("api", "ab")
    )
    if not is_recorded:
        spoil(run, Create, Outcome(Result.REFUSED, "forbidden", 403))

    state = finish(run)

    assert ("".join(state.nodes()), held(state)) == (nodes, [])
    assert len(evicted(state)) == (2 if nodes == "bbbb" else 0)
    claims = [claim for row in run.engine.core.ledger.nodes for claim in row.occupants]
    assert [claim.standing.soon for claim in claims] == [True] * 4


@pytest.mark.slow
def test_the_command_prints_the_plan_of_the_documented_policy(tmp_path):
    crowd = pod("web-0", "a"), pod("big-0", "a", cpu=3), pod("bare-0", "a", kind=None, cpu=None)
    (tmp_path / "policy.yaml").write_text(example("yaml"))
    (tmp_path / "dump.yaml").write_text(
        yaml.safe_dump_all([tainted("a"), node("b", cpu=2), *crowd])
    )
    flags = ["--config", str(tmp_path / "policy.yaml"), "-f", str(tmp_path / "dump.yaml")]

    done = subprocess.run(
        [sys.executable, "-m", "moorage", "deschedule", *flags],
        capture_output=True,
        text=True,
        check=True,
    )

    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[0] == "Would evict 1 pod"
    assert f"default/web-0 a b {TAINTS} it does not tolerate the taint repair:NoSchedule" in lines
    assert f"default/bare-0 a {TAINTS} it has no owner" in lines
    assert any(line.startswith("default/big-0") and "Insufficient cpu" in line for line in lines)
    assert lines[lines.index("cpu before 0 100 50.0") + 1] == "after 50 75 12.5"


@pytest.mark.slow
def test_the_command_says_that_it_leaves_out_a_job_with_no_workload(tmp_path):
    objects = [node("a"), k.flavor(), *k.queue(cpu=4), k.job("train")]
    path = tmp_path / "all.yaml"
    path.write_text(f"{example('yaml')}---\n{yaml.safe_dump_all(objects)}")

    command = [sys.executable, "-m", "moorage", "deschedule", "-f", str(path)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert "Job default/train has no Workload yet" in done.stderr
