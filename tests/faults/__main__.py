"""Play many seeds on all cores, or replay one with all that happens in it."""

import argparse
import gc
import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from moorage.kube.writes import Bind, Create, Patch
from moorage.simulation.shelf import Stored
from tests.faults.world import World


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--replay", type=int, metavar="SEED", help="print one seed's history")
    parser.add_argument("--seeds", type=int, default=10_000, help="how many seeds to play")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many processes")
    parser.add_argument("--step", type=int, default=1, help="16 plays one kind of story alone")
    given = parser.parse_args()
    if given.replay is not None:
        return replay(given.replay)
    return soak(range(given.first, given.first + given.seeds * given.step, given.step), given.jobs)


def soak(seeds, jobs):
    failures, seconds = 0, 0
    with ProcessPoolExecutor(jobs, initializer=_collect_seldom) as pool:
        results = pool.map(_play, seeds, chunksize=20)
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


def _collect_seldom():
    gc.freeze()
    gc.set_threshold(200_000)


def _play(seed):
    start = time.process_time()
    broken = World(seed).play()
    return broken, time.process_time() - start


def replay(seed):
    world = World(seed, lambda when, words, subject: print(f"{when:7.2f} {words}", _told(subject)))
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
