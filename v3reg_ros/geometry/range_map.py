"""How far a sensor saw in each direction: one model for depth images, scans and fused fragments."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from v3reg_ros.geometry.vectors import Vector, at, atan2, clamp, move, norm, rows_of
from v3reg_ros.runtime.kernels import Doubles2, Floats2, inlined, kernel

_POINTS_PER_CELL = 2.5
_FINEST_CELL = math.radians(0.25)
_RING_GAP = 4  # cells


class RangeMap(NamedTuple):
    """The nearest range in each cell of a grid of azimuth about y and sine of elevation.

    ranges: (rows, columns) metres; infinite where nothing was seen, as on the whole border.
    azimuth, elevation: of the grid's corner. cell: the size of each.
    """

    ranges: Floats2
    azimuth: float
    elevation: float
    cell: float

    def eroded(self) -> RangeMap:
        """Each seen cell takes its nearest neighbour's range, so that edges do not count as free space.

        Between a LiDAR's rings rows are unseen, and there the neighbour is the next ring.
        """
        beside, beyond = (cv2.erode(self.ranges, np.ones((rows, 3), np.uint8)) for rows in (3, 2 * _RING_GAP + 1))
        unseen = np.isinf(self.ranges)
        gaps = cv2.dilate(unseen.view(np.uint8), np.ones((3, 1), np.uint8)).view(bool)
        return self._replace(ranges=np.where(unseen, self.ranges, np.where(gaps, beyond, beside)))


@kernel
def range_map(points: Floats2, T_sensor_points: Doubles2) -> RangeMap:
    """Of points (N, 3), as a sensor with this pose (4, 4) sees them."""
    T, count = rows_of(T_sensor_points), len(points)
    azimuth, elevation, distance = np.empty(count), np.empty(count), np.empty(count)
    for i in range(count):
        azimuth[i], elevation[i], distance[i] = spherical(move(T, at(points, i)))
    left, right, low, high = np.inf, -np.inf, np.inf, -np.inf
    for i in range(count):
        left, right = min(left, azimuth[i]), max(right, azimuth[i])
        low, high = min(low, elevation[i]), max(high, elevation[i])
    cell = max(math.sqrt((right - left) * (high - low) * _POINTS_PER_CELL / count), _FINEST_CELL)
    ranges = np.full((int((high - low) / cell) + 4, int((right - left) / cell) + 4), np.inf, np.float32)
    grid = RangeMap(ranges, left - 1.5 * cell, low - 1.5 * cell, cell)
    for i in range(count):
        where = _cell(grid, azimuth[i], elevation[i])
        ranges[where] = min(ranges[where], distance[i])
    return grid


@inlined
def spherical(p: Vector) -> Vector:
    """Azimuth, sine of elevation, and range."""
    distance = max(norm(p), np.float32(1e-6))
    return atan2(p[0], p[2]), p[1] / distance, distance


@inlined
def ranges_at(grid: RangeMap, p: Vector) -> tuple[Any, Any]:
    """A position's range, and the range that was seen in its direction."""
    azimuth, elevation, distance = spherical(p)
    return distance, grid.ranges[_cell(grid, azimuth, elevation)]


@inlined
def _cell(grid: RangeMap, azimuth: float, elevation: float) -> tuple[np.uint32, np.uint32]:
    row = clamp((elevation - grid.elevation) / grid.cell, 0.0, grid.ranges.shape[0] - 1.0)
    return np.uint32(row), np.uint32(clamp((azimuth - grid.azimuth) / grid.cell, 0.0, grid.ranges.shape[1] - 1.0))
