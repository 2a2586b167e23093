"""Play many seeds on all cores, or replay one with all that happens in it."""

import argparse
import gc
import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from moorage.kube.writes import Bind, Create, Patch
from moorage.simulation.shelf import Stored
from tests.faults.devices.world import DeviceWorld
from tests.faults.world import World


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one seed's history")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to play")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--devices", action="store_true", help="add ResourceClaims to each story")
    given = parser.parse_args()
    world_type = DeviceWorld if given.devices else World
    if given.replay is not None:
        return replay(world_type, given.replay)
    return soak(world_type, range(given.first, given.first + given.seeds), given.jobs)


def soak(world_type, seeds, jobs):
    failures, seconds = 0, 0
    with ProcessPoolExecutor(jobs, initializer=gc.freeze) as pool:
        results = pool.map(partial(_play, world_type), seeds, chunksize=20)
        for seed, (broken, spent) in zip(seeds, results, strict=True):
            seconds += spent
            if broken:
                failures += 1
                print(f"seed {seed}: {broken}", flush=True)
    each = 1000 * seconds / max(1, len(seeds))
    print(f"{len(seeds) - failures:,} of {len(seeds):,} seeds pass, at {each:.0f} ms of CPU each")
    if failures:
        print("replay one by adding: --replay SEED")
    return bool(failures)


def _play(world_type, seed):
    start = time.process_time()
    broken = world_type(seed).play()
    return broken, time.process_time() - start


def replay(world_type, seed):
    world = world_type(
        seed, lambda when, words, subject: print(f"{when:7.2f} {words}", _told(subject))
    )
    print(f"themes: {', '.join(world.story.themes)}\n{world.weather}")
    for each in world.story.objects:
        print("given", json.dumps(each))
    broken = world.play()
    print(f"seed {seed}: {broken or 'every promise was kept'}")
    return bool(broken)


def _told(subject):
    if subject is None:
        return ""
    if isinstance(subject, Stored):
        meta, body = subject.view.metadata, subject.body
        facts = [subject.kind.name, meta.name, f"v{meta.resource_version}"]
        facts += [body.get(part, {}).get(key) for part, key in _FACTS]
        return " ".join(str(each) for each in facts if each) + " deleted" * bool(
            meta.deletion_timestamp
        )
    if isinstance(subject, Create):
        return f"Create {subject.kind.name} {subject.body['metadata'].get('name')}"
    words = f"{type(subject).__name__} {subject.target.kind.name} {subject.target.name}"
    if isinstance(subject, Bind):
        return f"{words} to {subject.node} {subject.annotations or ''}"
    if isinstance(subject, Patch):
        return f"{words} v{subject.resource_version} {json.dumps(subject.body)}"
    return words


_FACTS = (("spec", "nodeName"), ("spec", "replicas"), ("spec", "taints"), ("status", "phase"))

if __name__ == "__main__":
    sys.exit(main())
