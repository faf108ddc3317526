"""Depth images fused into one surface through a truncated signed distance (TSDF)."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter

from v3reg_ros.datasets.cache import cached, digest
from v3reg_ros.geometry.camera import project, unproject
from v3reg_ros.geometry.se3 import invert, transform_points

_VOXEL, _TRUNCATION = 0.0125, 0.04
# 3DMatch's fragments are cut to a 3 m cube ahead of their first camera, and their overlaps follow from it.
_CORNER, _CELLS = np.array([-1.5, -1.5, 0.5], dtype=np.float32), 240

# Depth (H, W) in float metres or uint16 millimetres, its (3, 3) intrinsics, and T_camera_fragment.
DepthView = tuple[np.ndarray, np.ndarray, np.ndarray]


def fuse_depth(views: Sequence[DepthView]) -> np.ndarray:
    """The (N, 3) points at which the mean signed distance changes sign. They are kept on disk."""
    inputs = [part for depth, K, T in views for part in (depth, K, T.round(6) + 0.0)]
    return cached("fragments", digest(_VOXEL, _TRUNCATION, _CORNER, _CELLS, *inputs), lambda: _surface(views))


def _surface(views: Sequence[DepthView]) -> np.ndarray:
    cells = _cells_near_surface(views)
    centres = (cells.astype(np.float32) + 0.5) * _VOXEL + _CORNER
    total, weight = np.zeros((2, len(cells)), dtype=np.float32)
    for depth, K, T_camera_fragment in views:
        in_camera = transform_points(T_camera_fragment, centres)
        pixels, inside = project(in_camera, K.astype(np.float32), depth.shape)
        columns, rows = (pixels[inside] + 0.4999).astype(np.int32).T
        measured = depth[rows, columns] * np.float32(0.001 if depth.dtype == np.uint16 else 1)
        distance = measured - in_camera[inside, 2]
        known = (measured > 0) & (distance > -_TRUNCATION)
        total[inside] += known * np.minimum(distance / _TRUNCATION, 1)
        weight[inside] += known
    signed = np.where(weight > 0, total / np.maximum(weight, 1), np.nan)
    grid = np.full((_CELLS + 1,) * 3, np.nan, dtype=np.float32)
    grid[tuple(cells.T)] = signed
    points = []
    for step in np.eye(3, dtype=int):
        beside = grid[tuple((cells + step).T)]
        # A jump of a whole truncation is the edge of a shadow, not a surface.
        crossed = ((signed < 0) != (beside < 0)) & (np.abs(signed - beside) < 1)
        share = signed[crossed] / (signed[crossed] - beside[crossed])
        points.append(centres[crossed] + share[:, None] * step * _VOXEL)
    return np.concatenate(points).astype(np.float32)


def _cells_near_surface(views: Sequence[DepthView]) -> np.ndarray:
    hit = np.zeros((_CELLS,) * 3, dtype=bool)
    for depth, K, T_camera_fragment in views:
        points = transform_points(invert(T_camera_fragment), unproject(depth, K, stride=2))
        cells = np.floor((points - _CORNER) / _VOXEL).astype(int)
        hit[tuple(cells[((cells >= 0) & (cells < _CELLS)).all(axis=1)].T)] = True
    return np.argwhere(maximum_filter(hit, size=3))
