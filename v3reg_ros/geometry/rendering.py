"""Points as a sensor would see them: which are in sight, and an image of their colours."""

import math

import cv2
import numpy as np

from v3reg_ros.geometry.range_map import spherical
from v3reg_ros.geometry.vectors import at
from v3reg_ros.runtime.kernels import Floats2, kernel

_CELL = math.radians(0.5)
# A point is hidden when it lies this share of its range, and two spacings, behind another.
_HIDDEN = 0.12
_WIDEST_DISC = 40  # cells


@kernel
def in_sight(points: Floats2, surface: Floats2, spacing: float) -> np.ndarray:
    """(N,) which points (N, 3) the origin sees past a surface (M, 3) whose points are `spacing` apart. y is upright."""
    rows, columns = int(2 / _CELL) + 1, int(2 * math.pi / _CELL) + 1
    nearest, seen = np.full((rows, columns), np.inf, np.float32), np.empty(len(points), np.bool_)
    for i in range(len(surface)):
        azimuth, elevation, distance = spherical(at(surface, i))
        row, column = (elevation + 1) / _CELL, (azimuth + math.pi) / _CELL
        radius, level = 0.55 * spacing / distance / _CELL, math.sqrt(max(1 - elevation**2, 1e-4))
        high, wide = min(radius * level, _WIDEST_DISC), min(radius / level, _WIDEST_DISC)
        for r in range(max(int(row - high), 0), min(int(row + high) + 1, rows)):
            for c in range(max(int(column - wide), 0), min(int(column + wide) + 1, columns)):
                nearest[r, c] = min(nearest[r, c], distance)
    for i in range(len(points)):
        azimuth, elevation, distance = spherical(at(points, i))
        r, c = min(int((elevation + 1) / _CELL), rows - 1), min(int((azimuth + math.pi) / _CELL), columns - 1)
        seen[i] = distance * (1 - _HIDDEN) < nearest[r, c] + 2 * spacing
    return seen


def splat(pixels: np.ndarray, colors: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """An (H, W, 3) uint8 image with no holes, from colours (N, 3) at pixels (N, 2) inside it."""
    columns, rows = (pixels + 0.499).astype(np.intp).T
    index, size = rows * shape[1] + columns, shape[0] * shape[1]
    sums = np.stack([np.bincount(index, weights, size) for weights in (*colors.T, None)], axis=1)
    return _filled(sums.astype(np.float32).reshape(*shape, 4)).round().astype(np.uint8)


def _filled(sums: np.ndarray) -> np.ndarray:
    """Mean colours from their sums and count (H, W, 4). Holes take those of ever coarser images (push-pull)."""
    count = sums[..., 3:]
    if count.min() >= 1 or max(sums.shape[:2]) <= 2:
        return sums[..., :3] / np.maximum(count, 1e-9)
    coarse = cv2.resize(_filled(4 * cv2.pyrDown(sums)), sums.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return (sums[..., :3] + np.maximum(1 - count, 0) * coarse) / np.maximum(count, 1)
