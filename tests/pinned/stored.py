"""Saves the whole cluster around each write of a story, and reads those clusters back.

`stored/v1` is what commit fdcf61f wrote, and is never recorded again. When a stored form gets a new
version, save that beside it:

    python -m tests.pinned.stored v2
"""

import argparse
import json
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from moorage.kube.times import parse_duration
from moorage.reading import read_objects
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects
from tests.pinned import files
from tests.pinned.stories import STORIES
from tests.support import manifests as m
from tests.support.acceptance import START

RECORDINGS = Path(__file__).parent / "stored"
UNTIL = "5m"
_ARRIVES_AFTER = "moorage.dev/arrives-after"
_DELETED_AFTER = "moorage.dev/deleted-after"


class Saved(NamedTuple):
    """A cluster at the instant when its scheduler died."""

    seconds: float
    objects: list
    inputs: list
    """What a successor gets besides: the configuration, and the objects that are yet to arrive."""


def record(objects):
    """Plays a story. Each state in the result has only the objects that changed, by UID."""
    simulation = Simulation(read_objects(objects, "story"), options_from(START, UNTIL, "spread"))
    carry_out, states, last = simulation.connection.carry_out, [], {}

    def save():
        nonlocal last
        listed = (each for each in final_objects(simulation.server) if each["kind"] != "Event")
        now = {each["metadata"]["uid"]: each for each in listed}
        changes = {uid: now.get(uid) for uid in last | now if now.get(uid) != last.get(uid)}
        if changes:
            states.append({"seconds": simulation.now - simulation.start, "changes": changes})
        last = now

    def carry_out_and_save(write):
        # Others may have acted since the last write, and a process can die before it answers them.
        save()
        outcome = carry_out(write)
        save()
        return outcome

    simulation.connection.carry_out = carry_out_and_save
    simulation.run()
    return {
        "configuration": [each for each in objects if "metadata" not in each],
        "arrivals": [each for each in objects if _arrival(each)],
        "states": states,
    }


def clusters_of(name):
    """Returns each `Saved` cluster of a recording such as `v1/pod-preempts`, in order."""
    recording = files.load(RECORDINGS / f"{name}{files.SUFFIX}")
    clusters, by_uid = [], {}
    for state in recording["states"]:
        by_uid |= state["changes"]
        seconds = state["seconds"]
        later = [
            _counted_from(seconds, each)
            for each in recording["arrivals"]
            if _arrival(each) > seconds
        ]
        objects = [_counted_from(seconds, each) for each in by_uid.values() if each]
        clusters.append(Saved(seconds, objects, recording["configuration"] + later))
    return clusters


def text_of(saved):
    return json.dumps(saved.objects)


def _counted_from(seconds, obj):
    """Returns a copy whose arrival and deletion are timed for a simulation that starts later."""
    copy = deepcopy(obj)
    annotations = copy["metadata"].get("annotations", {})
    for key in annotations.keys() & {_ARRIVES_AFTER, _DELETED_AFTER}:
        annotations[key] = f"{parse_duration(annotations[key]) - seconds:f}s"
    return copy


def _arrival(obj):
    return parse_duration(m.dig(obj, "metadata", "annotations", _ARRIVES_AFTER) or "0s")


def main():
    parser = argparse.ArgumentParser(description="Record the stories that a version lacks.")
    parser.add_argument("version", help="a folder under stored/, such as v2")
    folder = RECORDINGS / parser.parse_args().version
    for name, story in STORIES.items():
        if not (path := folder / f"{name}{files.SUFFIX}").exists():
            files.save(path, recording := record(story.objects))
            print(f"{name}: {len(recording['states'])} states")


if __name__ == "__main__":
    main()
