"""Amounts that change in steps over time, and the units that they are drawn in."""

from itertools import groupby

from moorage.kube.quantity import CPU, is_bytes

_Point = tuple[float, tuple[int, ...]]
_KEPT_PER_SPAN = 3


class Series:
    """Several values over time, each of which holds until the next point."""

    def __init__(self, width: int) -> None:
        self.points: list[_Point] = []
        self._width = width

    def add(self, seconds: float, values: tuple[int, ...]) -> None:
        if not self.points or values != self.points[-1][1]:
            self.points.append((seconds, values))

    def peak(self, column: int) -> int:
        return max((values[column] for _, values in self.points), default=0)

    def columns(self, most_points: int, divisor: int = 1) -> list[list[float]]:
        """The times, then each value."""
        points = self._thinned(most_points)
        return [
            [round(seconds, 3) for seconds, _ in points],
            *([scaled(each[at], divisor) for _, each in points] for at in range(self._width)),
        ]

    def _thinned(self, most_points: int) -> list[_Point]:
        """Reduce the series to about so many points.

        Each span of time keeps its lowest, highest and last point, so no spike is lost.
        """
        points = self.points
        if len(points) <= most_points:
            return points
        span = points[-1][0] / max(1, most_points // _KEPT_PER_SPAN - 1)
        kept = {points[0]}
        for _, group in groupby(points, lambda point: point[0] // span):
            inside = list(group)
            kept |= {min(inside, key=_height), max(inside, key=_height), inside[-1]}
        return sorted(kept)


def unit_of(resource: str) -> tuple[str, int]:
    """Return the unit that a resource is drawn in, and how many of the engine's units that is."""
    if is_bytes(resource):
        return "GiB", 2**30
    return ("CPUs", 1000) if resource == CPU else ("", 1)


def scaled(amount: int, divisor: int) -> float:
    whole, rest = divmod(amount, divisor)
    return round(amount / divisor, 3) if rest else whole


def _height(point: _Point) -> int:
    return sum(point[1])
