"""Where points fall in a camera's image (eq. 3 and 4), and whether it sees them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from v3reg_ros.geometry.range_map import RangeMap, ranges_at
from v3reg_ros.geometry.vectors import Rows, Vector, at, clamp, move, rows_of
from v3reg_ros.runtime.kernels import Doubles2, Floats, Floats2, inlined, kernel

# A point is hidden when it lies this share of its range, plus a margin, behind what the camera saw.
_HIDDEN = 0.1


class Projector(NamedTuple):
    """matrix: (3, 4) from a point to homogeneous image coordinates, which run from -1 to 1 edge to edge.
    T_camera_points: (4, 4). surface: what the camera sees first in each direction. margin: metres.
    """

    matrix: Doubles2
    T_camera_points: Doubles2
    surface: RangeMap
    margin: float

    @classmethod
    def build(
        cls, K: np.ndarray, shape: tuple[int, ...], T_camera_points: np.ndarray, surface: RangeMap, margin: float
    ) -> Projector:
        height, width = shape[:2]
        to_unit = np.array([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
        return cls(to_unit @ K @ T_camera_points[:3], T_camera_points, surface, margin)


class Projection(NamedTuple):
    """(N,) each. x, y: image coordinates. centrality: 1 at the image's centre, and 0 for a point that is unseen."""

    x: np.ndarray
    y: np.ndarray
    depth: np.ndarray
    centrality: np.ndarray


@kernel
def projected(camera: Projector, points: Floats2) -> Projection:
    matrix, T, found = rows_of(camera.matrix), rows_of(camera.T_camera_points), np.empty((4, len(points)), np.float32)
    for i in range(len(points)):
        x, y, depth = locate(matrix, at(points, i))
        distance, seen = ranges_at(camera.surface, move(T, at(points, i)))
        offset = max(abs(x), abs(y))
        visible = (offset <= 1) & (depth > 1e-6) & (distance * (1 - _HIDDEN) < seen + camera.margin)
        found[0, i], found[1, i], found[2, i] = clamp(x, -1.0, 1.0), clamp(y, -1.0, 1.0), depth
        found[3, i] = 1.01 - offset if visible else 0
    return Projection(found[0], found[1], found[2], found[3])


@inlined
def locate(matrix: Rows, p: Vector) -> Vector:
    """Image coordinates and depth. A point behind the camera falls far outside."""
    x, y, z = move(matrix, p)
    depth = max(z, np.float32(1e-12))
    return x / depth, y / depth, depth


@inlined
def corners(x: float, y: float, height: int, width: int) -> tuple[Any, Any]:
    """The four pixels round some image coordinates, as indices row by row, and their bilinear weights."""
    u, v = clamp((x + 1) / 2 * width - 0.5, 0.0, width - 1.0), clamp((y + 1) / 2 * height - 0.5, 0.0, height - 1.0)
    left, top = int(u), int(v)
    right, bottom, a, b = min(left + 1, width - 1), min(top + 1, height - 1), u - left, v - top
    pixels = top * width + left, top * width + right, bottom * width + left, bottom * width + right
    return pixels, ((1 - a) * (1 - b), a * (1 - b), (1 - a) * b, a * b)


@kernel
def bilinear_weights(x: Floats, y: Floats, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """`corners` (N, 4) of many image coordinates (N,)."""
    pixels, weights = np.empty((len(x), 4), np.int64), np.empty((len(x), 4), np.float32)
    for i in range(len(x)):
        found, shares = corners(x[i], y[i], height, width)
        for corner in range(4):
            pixels[i, corner], weights[i, corner] = found[corner], shares[corner]
    return pixels, weights
