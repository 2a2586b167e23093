"""What the engine asks its driver to do, and how that turned out.

Every write but an `Event` is answered with exactly one `Outcome`.
"""

from collections.abc import Awaitable, Callable
from enum import Enum
from typing import Any, Literal, Protocol

import msgspec

from moorage.kube.meta import ApiObject, Json, Kind, Ref

NOT_HONOURED = "NotHonoured"
"""The reason of a Warning about a policy that moorage reads and does not apply."""
INVALID_NODE_GROUP = "InvalidNodeGroup"
"""The reason of a Warning about a node group, or one of its shapes, that is left out."""

SERVER_TIMEOUT_SECONDS = 10
"""The least time limit that writes carry, and a simulation's. `run --write-timeout` sets more.

A write in doubt cannot land later than its limit.
"""


def doubt_seconds(write_seconds: float) -> float:
    """Return how long to wait before a `Read` can tell what became of a write in doubt."""
    return write_seconds + 1


class Api(Protocol):
    """The API server, as a plugin's asynchronous step sees it."""

    async def request(
        self, method: str, path: str, body: Json | None = None, *, content_type: str = ...
    ) -> tuple[int, Any]:
        """Return the HTTP status and the decoded JSON answer."""


class _Write(msgspec.Struct, frozen=True, eq=False):
    """Two writes are never equal: each has its own outcome."""


class Bind(_Write, frozen=True):
    target: Ref
    node: str
    annotations: dict[str, str]


class Patch(_Write, frozen=True):
    """A JSON merge patch. The driver adds the target's UID and `resource_version` to it."""

    target: Ref
    body: Json
    subresource: Literal["", "status", "scale"] = ""
    resource_version: str = ""
    strategic: bool = False
    """Merge `conditions` by type, which only built-in kinds can do."""


class Create(_Write, frozen=True):
    kind: Kind
    body: Json


class Delete(_Write, frozen=True):
    target: Ref
    grace_seconds: int | None = None
    resource_version: str = ""
    """If given, the object is deleted only while it has this version."""


class Evict(_Write, frozen=True):
    """Through the Eviction API, which honours disruption budgets."""

    target: Ref
    grace_seconds: int | None = None


class Read(_Write, frozen=True):
    """Fetch the object as it is now, to learn what became of a write in doubt."""

    target: Ref


class Event(_Write, frozen=True):
    """A Kubernetes Event. It may be dropped, and has no outcome."""

    target: Ref
    type: Literal["Normal", "Warning"]
    reason: str
    message: str
    action: str
    source: str


class Call(_Write, frozen=True):
    """A plugin's asynchronous step, run under a timeout. A simulation skips and lists it."""

    target: Ref
    plugin: str
    point: str
    run: Callable[[Api], Awaitable[object]]


Write = Bind | Patch | Create | Delete | Evict | Read | Event | Call


class Result(Enum):
    DONE = "done"
    CONFLICT = "conflict"
    """409: the object changed, has another UID, is bound already, or exists already."""
    GONE = "gone"
    """404."""
    REFUSED = "refused"
    """Certainly not done: any other 4xx, a write never sent, or a call that raised."""
    IN_DOUBT = "in doubt"
    """It may have landed: a timeout, a broken connection or a 5xx."""
    SKIPPED = "skipped"
    """A call that a simulation did not run."""


class Outcome(msgspec.Struct, frozen=True):
    result: Result
    message: str = ""
    code: int = 0
    """The HTTP status, where there was one."""
    stored: ApiObject | None = None
    """The object after a `Patch` (but not of `scale`), `Create` or `Read` that was done."""
    returned: object = None
    """What a `Call` returned."""

    @property
    def is_transient(self) -> bool:
        """Whether the network or a busy server failed it, so that the same write may yet work."""
        is_unheard = self.result is Result.REFUSED and self.code in (0, 429)
        return is_unheard or self.result is Result.IN_DOUBT


DONE = Outcome(Result.DONE)
