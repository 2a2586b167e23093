"""Child processes and a private folder, none of which outlives this process."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from moorage.kube.errors import InputError
from moorage.sandbox.credentials import LOOPBACK

# The pipe closes however the parent ends, even by SIGKILL. The keeper leads the process group
# that every child joins, so the last command reaches the children and nobody else.
_KEEPER = 'read -r _; rm -rf -- "$1"; kill -KILL -$$'


class Process(subprocess.Popen[bytes]):
    """A child whose output goes to a file."""

    def __init__(self, name: str, command: Sequence[str | Path], log: Path, group: int) -> None:
        self.name = name
        self.log_path = log
        with log.open("wb") as out:
            super().__init__(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, process_group=group
            )

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def last_words(self, lines: int = 15) -> str:
        return "\n".join(self.log.splitlines()[-lines:])

    def check(self) -> None:
        """Raise `InputError` if the process has ended."""
        if self.poll() is not None:
            raise InputError(f"{self.name} stopped, saying:\n{self.last_words()}")

    def kill(self) -> None:
        """Send SIGKILL, and wait until the process has gone."""
        super().kill()
        self.wait()


class Family:
    """The child processes of one control plane, and the folder with their data and logs."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="moorage-sandbox-"))
        self.children: list[Process] = []
        self._keeper = subprocess.Popen(
            ["sh", "-c", _KEEPER, "moorage-sandbox", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(self, name: str, *command: str | Path) -> Process:
        log = self.folder / f"{len(self.children)}-{name}.log"
        self.children.append(Process(name, command, log, self._keeper.pid))
        return self.children[-1]

    def close(self) -> None:
        # The data is thrown away, so there is nothing for a graceful stop to save.
        for child in reversed(self.children):
            child.kill()
        self._keeper.communicate()
        shutil.rmtree(self.folder, ignore_errors=True)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in listeners]
