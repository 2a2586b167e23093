"""Clocks, and how long to wait: after a failure, and between requests."""

import asyncio
import random
import sys
import time
from datetime import UTC, datetime

_SLEW = 0.01


def uptime() -> float:
    """Seconds on a clock that never steps and, on Linux, runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if sys.platform == "linux" else time.monotonic()


class SteadyClock:
    """The time of day without its jumps, which would cut short the wait for a write in doubt."""

    def __init__(self) -> None:
        self._read_at = uptime()
        self._offset = time.time() - self._read_at

    def now(self) -> float:
        last, self._read_at = self._read_at, uptime()
        most = (self._read_at - last) * _SLEW
        self._offset += max(-most, min(most, time.time() - self._read_at - self._offset))
        return self._read_at + self._offset


def micro_time(seconds: float) -> str:
    """Kubernetes' `MicroTime`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def jittered(seconds: float) -> float:
    """Between half and all of `seconds`, so that clients that failed together spread out."""
    return seconds * random.uniform(0.5, 1)


class Backoff:
    """Pauses between retries, which double up to a limit."""

    def __init__(self, first_seconds: float = 0.2, longest_seconds: float = 5) -> None:
        self._first = self._next = first_seconds
        self._longest = longest_seconds

    async def wait(self) -> None:
        seconds, self._next = self._next, min(self._next * 2, self._longest)
        await asyncio.sleep(jittered(seconds))

    def reset(self) -> None:
        self._next = self._first


class RateLimit:
    """A steady rate, with a burst of one second's worth by default. Callers are served in order."""

    def __init__(self, per_second: float, burst: int = 0) -> None:
        self._interval = 1 / per_second
        self._burst_seconds = max(0, ((burst or per_second) - 1) * self._interval)
        self._next_at = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        turn = max(self._next_at, now - self._burst_seconds)
        self._next_at = turn + self._interval
        if turn > now:
            await asyncio.sleep(turn - now)
