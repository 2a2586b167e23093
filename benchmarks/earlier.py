"""Runs a benchmark beside that of an earlier commit: `python -m benchmarks.earlier COMMIT NAME ...`

The two run at the same time, so that the machine's drift falls on both. Give each a core.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import figure, heading

HERE = Path(__file__).parents[1]


class Cost(NamedTuple):
    """What one process printed and used, with its children."""

    output: str
    cpu_seconds: float
    peak_bytes: int


@contextmanager
def checkout_of(commit: str) -> Iterator[Path]:
    """Unpack and compile a commit of this repository in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder:
        archive = Path(folder, "commit.tar")
        subprocess.run(["git", "-C", HERE, "archive", "-o", archive, commit], check=True)
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", Path(folder, "src")], check=True)
        yield Path(folder)


def run_in(checkout: Path, arguments: list[str]) -> Cost:
    """Run Python with these arguments on one checkout's source."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    command = [sys.executable, *arguments]
    with subprocess.Popen(
        command, cwd=checkout, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command, output)
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return Cost(output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit_bytes)


def side_by_side(earlier: Path, arguments: list[str]) -> tuple[Cost, Cost]:
    """Return the cost on the earlier checkout and on this one."""
    with ThreadPoolExecutor(2) as pool:
        old, new = pool.map(run_in, (earlier, HERE), (arguments, arguments))
    return old, new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("name", help="such as queueing")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for that benchmark")
    options = parser.parse_args()
    with checkout_of(options.commit) as earlier:
        old, new = side_by_side(earlier, ["-m", f"benchmarks.{options.name}", *options.arguments])
    print(f"At {options.commit}:\n{old.output}\nHere:\n{new.output}")
    heading("The whole benchmark")
    figure(f"CPU time against {options.commit}", new.cpu_seconds / old.cpu_seconds, "times")


if __name__ == "__main__":
    main()
