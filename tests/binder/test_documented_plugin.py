"""The plugin in the manual, as a package of its own, found by entry point."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.builders import node, pod

MANUAL = Path(__file__).parents[2] / "docs" / "plugins.md"


def first_block(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]


def install(site):
    """Lay the package out as an installer does."""
    project = tomllib.loads(first_block("toml"))["project"]
    module = project["name"].replace("-", "_")
    record = site / f"{module}-{project['version']}.dist-info"
    record.mkdir(parents=True)
    (site / f"{module}.py").write_text(first_block("python"))
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\n")
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))


@pytest.mark.slow
def test_it_is_found_and_does_what_the_manual_says(tmp_path):
    install(tmp_path / "site")
    (tmp_path / "scheduler.yaml").write_text(first_block("yaml"))
    licensed = {"example.com/licence": "solver"}
    nodes = [node("a", labels=licensed), node("b", labels=licensed), node("c", cpu=64)]
    pods = [pod(name, cpu=1, labels=licensed) for name in "pqr"]
    (tmp_path / "cluster.json").write_text(json.dumps(nodes + pods))

    command = ["simulate", "cluster.json", "--config", "scheduler.yaml", "-o", "json"]
    done = subprocess.run(
        [sys.executable, "-m", "moorage", *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        check=True,
    )

    placed = [each for each in json.loads(done.stdout)["items"] if each["kind"] == "Pod"]
    assert [each["spec"].get("nodeName") for each in placed] == ["a", "b", None]
    assert "have no free licence seat" in placed[2]["status"]["conditions"][0]["message"]
