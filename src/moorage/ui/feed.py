"""Keeps the newest view of a cluster, for as long as some browser looks at it."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import NoReturn

from moorage.kube.text import printable
from moorage.live.logs import survive
from moorage.live.onlooker import Onlooker
from moorage.ui.views import View, Viewer

_LEAST_REST_SECONDS = 0.2
_OLDEST_SECONDS = 10
"""Holds and windows also end by the clock, with no change to any object."""


class Feed:
    """Makes a view after each change, and rests for half as long as that took."""

    def __init__(self, onlooker: Onlooker, server: str) -> None:
        self.view: View | None = None
        self.is_wanted = asyncio.Event()
        """Set while some browser listens."""
        self._onlooker, self._server = onlooker, printable(server)
        self._viewer: Viewer | None = None
        self._listeners = 0
        self._renewed = asyncio.Event()

    async def views(self) -> AsyncGenerator[View, None]:
        """Yield a view that is up to date, and then each newer one. A slow reader skips some."""
        self._listeners += 1
        self.is_wanted.set()
        try:
            last = None
            while True:
                if self.view is None or self.view is last:
                    await self._renewed.wait()
                else:
                    yield (last := self.view)
        finally:
            self._listeners -= 1
            if not self._listeners:
                self.is_wanted.clear()
                self.view = None

    async def run(self) -> NoReturn:
        """Call it once the cluster is listed."""
        # The first view takes in every node and pod, which no browser should have to wait for.
        self._make_view()
        seen, made_at = None, 0.0
        while True:
            await self.is_wanted.wait()
            began_at, news = time.monotonic(), (self._onlooker.changes, self._onlooker.is_current)
            if self.view is None or news != seen or began_at > made_at + _OLDEST_SECONDS:
                seen, made_at = news, began_at
                self.view = self._make_view() or self.view
                self._renewed.set()
                self._renewed.clear()
            await asyncio.sleep(max(_LEAST_REST_SECONDS, (time.monotonic() - began_at) / 2))

    def _make_view(self) -> View | None:
        onlooker = self._onlooker
        try:
            onlooker.catch_up()
            if self._viewer is None or self._viewer.engine is not onlooker.engine:
                self._viewer = Viewer(onlooker.engine)
            return self._viewer.view({"server": self._server, "isCurrent": onlooker.is_current})
        except Exception as error:
            survive("make the page's view", error)
            return None
