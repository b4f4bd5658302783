"""The learning curve, kept apart from the episodes so that it outlives their eviction."""

from __future__ import annotations

from ..model.recording import Point

_POINT_BYTES = 400


class Curve:
    """One point for each iteration and series; neighbours merge when it outgrows its bytes.

    A series is a phase, followed by a space and the trial if there is one.
    """

    def __init__(self, max_bytes: int) -> None:
        self.points: dict[tuple[str, int], Point] = {}
        self._max_points = max(max_bytes // _POINT_BYTES, 8)
        self._span = 1

    @property
    def nbytes(self) -> int:
        return len(self.points) * _POINT_BYTES

    def by_series(self) -> dict[str, list[Point]]:
        """Each one's points, oldest first."""
        found: dict[str, list[Point]] = {}
        for (series, _), point in sorted(self.points.items()):
            found.setdefault(series, []).append(point)
        return found

    def add(self, series: str, point: Point) -> None:
        self._merge(series, point)
        # Each series keeps a point, however many trials there are.
        while len(self.points) > self._max_points and any(span for _, span in self.points):
            self._span *= 2
            finer, self.points = self.points, {}
            for (old_series, _), old in finer.items():
                self._merge(old_series, old)

    def _merge(self, series: str, point: Point) -> None:
        key = series, point.iteration // self._span
        self.points[key] = self.points[key].merge(point) if key in self.points else point
