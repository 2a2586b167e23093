import gc
import json
import logging
import sys
from typing import NamedTuple

import pytest

from moorage.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


@pytest.fixture
def moorage(capsys, monkeypatch, tmp_path):
    """Runs the command in this process. A list among the arguments is written to a file."""
    thresholds = gc.get_threshold()
    monkeypatch.setattr(logging.getLogger("moorage"), "handlers", [])
    monkeypatch.chdir(tmp_path)

    def spelled(argument):
        if not isinstance(argument, list):
            return str(argument)
        (tmp_path / "input.json").write_text(json.dumps(argument))
        return "input.json"

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["moorage", *map(spelled, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Ran(stopped.value.code or 0, *capsys.readouterr())

    yield run
    gc.set_threshold(*thresholds)
