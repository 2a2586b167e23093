"""The start that a plan promises, in words."""

import math

from moorage.kube.planning import format_start


def told_promise(start: float) -> str:
    if start == math.inf:
        return "no time yet, as it waits for work with no limit; room is kept for it as it frees"
    return f"no later than {format_start(start)}"
