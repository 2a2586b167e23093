"""The quick set. `make soak` plays many more, and docs/testing.md says how to replay one."""

import os
import subprocess
import sys

import pytest

from tests.faults.world import World


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(96))
def test_every_promise_is_kept(seed):
    broken = World(seed).play()

    assert not broken, f"{broken}\nreplay it with: python -m tests.faults --replay {seed}"


@pytest.mark.slow
def test_a_seed_replays_exactly_in_another_process(request):
    def history(hash_seed):
        command = [sys.executable, "-m", "tests.faults", "--replay", "2"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        done = subprocess.run(
            command, cwd=request.config.rootpath, env=environment, capture_output=True, text=True
        )
        return done.stdout.splitlines()

    first = history("1")

    assert len(first) > 200
    assert history("2") == first
