"""Whatever waits at the end of an acceptance case is explained, and every remedy starts it.

Remedies are checked apart from the code that found them: the change is made to the plain
manifests, those are simulated afresh, and the outcome is read from the manifests again.
"""

import json
from collections import Counter
from pathlib import Path

import pytest
import yaml

from moorage.engine import is_configuration
from moorage.explaining import remedies
from moorage.explaining.inquiry import Inquiry
from moorage.kube.times import format_time, parse_duration, parse_time
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.explaining.outcomes import changed, conditions, has_started, waiting_in
from tests.support.acceptance import START

CASES = sorted((Path(__file__).parents[1] / "acceptance" / "cases").glob("*/*.yaml"))
STAGES = yaml.safe_load((Path(__file__).parent / "stages.yaml").read_text())


def simulated(objects, start, until):
    simulation = Simulation(read_objects(objects, "case"), options_from(start, until, "spread"))
    simulation.run()
    config = [each for each in objects if is_configuration(each)]
    return [
        *config,
        *(each for each in final_objects(simulation.server) if each["kind"] != "Event"),
    ]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_case(path, monkeypatch):
    monkeypatch.setattr(remedies, "FORECAST_SECONDS", 3600)
    case = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    objects = simulated(case["objects"], START, case["until"])
    now = parse_time(START) + parse_duration(case["until"])
    waiting = waiting_in(objects)
    if not waiting:
        assert f"{path.parent.name}/{path.stem}" not in STAGES
        return

    answers = Inquiry(read_objects(objects, "end"), now=now).answers(list(waiting), most_pods=0)

    stages = [answer.trail.stage.value for answer in answers]
    for stage, each in zip(stages, waiting.values(), strict=True):
        assert stage in stages_that_fit(each)
    if listed := STAGES.get(f"{path.parent.name}/{path.stem}"):
        assert Counter(stages) == listed
    for answer in answers:
        for remedy in answer.prospects.remedies if answer.prospects else ():
            edited = changed(json.loads(json.dumps(objects)), remedy, format_time(now))
            # A descheduler's first pass comes a moment after the start.
            after = simulated(edited, format_time(now), f"{remedy.starts_after + 0.01:f}s")
            assert has_started(answer.trail.subject, after), (
                f"{answer.subject}: {remedy.change.text}"
            )


def stages_that_fit(waiting):
    """By what its own status says."""
    told = conditions(waiting)
    if waiting["kind"] == "ProvisioningRequest":
        return {"provisioning"}
    if waiting["kind"] == "Workload":
        reserved = told.get("QuotaReserved", {})
        message = reserved.get("message", "")
        if reserved.get("status") == "True":
            return {"checks", "provisioning"}
        if "quota is planned for" in message:
            return {"queue"}  # The quota is there, and another Workload comes first.
        if "couldn't assign flavors" in message:
            # It is tried again only when it might pass, so what it lacks first may have changed.
            return {"quota", "nodes"}
        return {"queue", "preemption"}
    notes = waiting["metadata"].get("annotations", {})
    if waiting["status"].get("nominatedNodeName") or "moorage.dev/nominated-node-v1" in notes:
        return {"preemption"}
    message = told.get("PodScheduled", told.get("Scheduled", {})).get("message", "")
    if message.startswith("gang ") and not message.endswith("to be admitted"):
        return {"gang", "provisioning"}
    if message.startswith(("0/", "no nodes")):
        return {"nodes", "provisioning"}
    return {"owner", "queue", "quota", "checks", "provisioning", "nodes"}
