"""The nodes to which a moorage is kept by `--node-selector`, as its Lease tells of them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.kube.errors import BadValue
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.kube.selectors import Selector, parse_selector

SELECTOR = "moorage.dev/node-selector"
SCHEDULER_NAMES = "moorage.dev/scheduler-names"


class SchedulerPool(NamedTuple):
    """The only nodes that the pods of some scheduler names can get."""

    scheduler_names: frozenset[str]
    text: str
    """As `--node-selector` takes it."""

    @property
    def selector(self) -> Selector:
        """Raises `BadValue`."""
        return parse_selector(self.text)

    @property
    def annotations(self) -> dict[str, str]:
        return {SELECTOR: self.text, SCHEDULER_NAMES: ",".join(sorted(self.scheduler_names))}


def recorded_pool(annotations: Mapping[str, str]) -> SchedulerPool | None:
    """Read a pool back from a Lease's annotations; `None` if they hold no sound one."""
    names = frozenset(annotations.get(SCHEDULER_NAMES, "").split(",")) - {""}
    pool = SchedulerPool(names, annotations.get(SELECTOR, ""))
    try:
        return pool if names and pool.text and pool.selector.requirements else None
    except BadValue:
        return None


def pool_of(scheduler_name: str, pools: Iterable[SchedulerPool]) -> SchedulerPool | None:
    name = scheduler_name or DEFAULT_SCHEDULER
    return next((each for each in pools if name in each.scheduler_names), None)
