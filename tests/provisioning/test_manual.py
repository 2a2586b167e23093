"""docs/provisioning.md says what the commands print, and what the defaults are."""

import json
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from moorage.cli.app import app
from moorage.kube.document import Document
from moorage.provisioning.settings import ProvisioningSettings, read_settings

PAGE = (Path(__file__).parents[2] / "docs" / "provisioning.md").read_text()
EXAMPLE, EXPLAINED, SUMMARY, DEFAULTS = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def moorage(tmp_path):
    def run(manifests, *arguments):
        path = tmp_path / "cluster.yaml"
        path.write_text(manifests)
        result = CliRunner().invoke(app, [*arguments, str(path)], catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    return run


def test_explain_names_the_pod_set_and_each_groups_reason(moorage):
    assert EXPLAINED in moorage(EXAMPLE, "explain", "-f")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["provreq/train", "default/train"])
def test_explain_finds_the_size_that_the_group_needs(moorage, name):
    told = moorage(EXAMPLE, "explain", name, "-f")

    assert "pod set worker is short" in told
    assert "raising its maximum size from 3 to 4" in told


def test_explain_gives_the_same_as_json(moorage):
    [told] = json.loads(moorage(EXAMPLE, "explain", "provreq/train", "-o", "json", "-f"))

    assert (told["provisioningRequest"], told["podSet"]) == ("default/train", "worker")
    assert [each["name"] for each in told["groups"]] == ["default/pool"]


def test_simulate_counts_nodes_and_node_hours(moorage):
    assert SUMMARY in moorage(EXAMPLE.replace("count: 4", "count: 3"), "simulate", "--until", "1h")


def test_the_listed_settings_are_all_of_them_at_their_defaults():
    listed = yaml.safe_load(DEFAULTS)

    assert read_settings(Document(listed, "the manual")) == ProvisioningSettings()
    assert len(listed) - 2 == len(ProvisioningSettings.__dataclass_fields__)
