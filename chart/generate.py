"""`python -m chart.generate` writes the chart's permissions and kinds of job from the source."""

from pathlib import Path

import yaml

from moorage.job_kinds import JobKinds
from moorage.kube import rbac
from moorage.kube.job import Job
from moorage.kube.job_objects import RayJob
from moorage.kube.meta import Json, Kind

RULES = Path(__file__).with_name("rules.yaml")
JOBS = Path(__file__).with_name("jobs.yaml")
_HEADER = "# Do not edit: `python -m chart.generate` writes this from src/moorage/{}.\n"

_ONLY_IF = {
    # KubeRay fails a suspended RayJob that keeps its cluster, and one on another's is not queued.
    RayJob.KIND: {
        "shuts-down": "object.spec.?shutdownAfterJobFinishes.orValue(false) == true",
        "has-own-cluster": "object.spec.?clusterSelector.orValue({}) == {}",
    }
}


def rules_text() -> str:
    rules = {
        "always": rbac.rules(),
        "optional": rbac.optional_rules(),
        "shadow": rbac.shadow_rules(),
        "lease": rbac.lease_rules(),
    }
    return _HEADER.format("kube/rbac.py") + yaml.safe_dump(rules)


def jobs_text() -> str:
    paths = {Job.KIND: ("spec", "suspend")} | {
        each.object_type.KIND: tuple(map(str, each.suspend)) for each in JobKinds()
    }
    jobs = {
        "parents": [f"{kind.group}/{kind.name}" for kind in paths],
        "suspend": [_suspension(kind, path) for kind, path in paths.items() if path],
    }
    return _HEADER.format("job_kinds") + yaml.safe_dump(jobs, default_flow_style=None, width=200)


def _suspension(kind: Kind, path: tuple[str, ...]) -> Json:
    """Return what an admission policy needs to set a kind's suspend field."""
    *parent, field = path
    patch = _adding(path, "true")
    if len(parent) > 1:
        with_parent = _adding(tuple(parent), f'{{"{field}": true}}')
        patch = f"has(object.{'.'.join(parent)}) ? {patch} : {with_parent}"
    rule = {
        "apiGroups": [kind.group],
        "apiVersions": list(kind.versions),
        "operations": ["CREATE"],
        "resources": [kind.plural],
    }
    return {"name": kind.plural, "rules": [rule], "when": _ONLY_IF.get(kind, {}), "patch": patch}


def _adding(path: tuple[str, ...], value: str) -> str:
    return f'[JSONPatch{{op: "add", path: "/{"/".join(path)}", value: {value}}}]'


if __name__ == "__main__":
    RULES.write_text(rules_text())
    JOBS.write_text(jobs_text())
