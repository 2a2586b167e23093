"""Token buckets, each kept as the time at which it is full again."""

from moorage.cluster.clock import Clock

_ROUNDING_SECONDS = 1e-4


class Buckets:
    """Rate limits, one for each key."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._full_at: dict[object, float] = {}
        self._sweep_at_size = 64

    def wait_seconds(self, key: object, seconds_per_token: float, size: int) -> float:
        wait = self._full_at.get(key, 0) - (size - 1) * seconds_per_token - self._clock.now
        return wait if wait > _ROUNDING_SECONDS else 0

    def take(self, key: object, seconds_per_token: float) -> None:
        now = self._clock.now
        self._full_at[key] = max(self._full_at.get(key, 0), now) + seconds_per_token
        if len(self._full_at) > self._sweep_at_size:
            self._full_at = {key: at for key, at in self._full_at.items() if at > now}
            self._sweep_at_size = 2 * len(self._full_at) + 64
