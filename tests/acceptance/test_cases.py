from pathlib import Path

import pytest
import yaml

from tests.support.acceptance import problems_of

CASES = sorted((Path(__file__).parent / "cases").glob("*/*.yaml"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_case(path):
    case = yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))

    problems = problems_of(case)

    assert not problems, "\n".join([case["about"], *problems])
