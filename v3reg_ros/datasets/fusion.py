"""Depth images fused into one surface through Open3D's truncated signed distance (TSDF) grid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import open3d as o3d

from v3reg_ros.datasets.cache import cached, digest

_VOXEL, _TRUNCATION, _MAX_DEPTH = 0.0125, 0.04, 6.0
# 3DMatch's fragments are cut to a 3 m cube ahead of their first camera, and their overlaps follow from it.
_CENTRE, _HALF_SIDE = (0.0, 0.0, 2.0), 1.5
# Open3D's annotations rule out the tuples and arrays that it takes.
_o3d: Any = o3d

# Depth (H, W) in float metres or uint16 millimetres, its (3, 3) intrinsics, and T_camera_fragment.
DepthView = tuple[np.ndarray, np.ndarray, np.ndarray]


def fuse_depth(views: Sequence[DepthView]) -> np.ndarray:
    """The (N, 3) points at which the mean signed distance changes sign. They are kept on disk."""
    inputs = [part for depth, K, T in views for part in (depth, K, T.round(6) + 0.0)]
    return cached("fragments", digest(_VOXEL, _TRUNCATION, _MAX_DEPTH, _CENTRE, *inputs), lambda: _surface(views))


def tsdf_grid(voxel: float) -> Any:
    return _o3d.t.geometry.VoxelBlockGrid(("tsdf", "weight"), (o3d.core.float32,) * 2, (1, 1), voxel, 8)


def integrate(grid: Any, view: DepthView, max_depth: float, truncation: float) -> None:
    """Add a view whose pose is T_camera_grid. truncation: in voxels."""
    depth, K, T = view
    metres = depth.astype(np.float32) / np.float32(1000 if depth.dtype == np.uint16 else 1)
    # Open3D looks for surface in every fourth pixel, and fails if there is none.
    if ((metres > 0) & (metres < max_depth))[:-3:4, :-3:4].any():
        image, K, T = map(_o3d.core.Tensor, (metres, K.astype(np.float64), T))
        given = _o3d.t.geometry.Image(image), K, T, 1.0, max_depth, truncation
        grid.integrate(grid.compute_unique_block_coordinates(*given), *given)


def _surface(views: Sequence[DepthView]) -> np.ndarray:
    grid = tsdf_grid(_VOXEL)
    # Half a voxel keeps the points off the borders of the voxels that they are later thinned to.
    T_fragment_grid = np.eye(4)
    T_fragment_grid[:3, 3] = _VOXEL / 2
    for depth, K, T_camera_fragment in views:
        integrate(grid, (depth, K, T_camera_fragment @ T_fragment_grid), _MAX_DEPTH, _TRUNCATION / _VOXEL)
    if not grid.hashmap().size():
        return np.zeros((0, 3), np.float32)
    points = grid.extract_point_cloud(weight_threshold=0.5).point.positions.numpy() + np.float32(_VOXEL / 2)
    # Threads give the points in any order.
    return np.unique(points[(np.abs(points - _CENTRE) < _HALF_SIDE).all(axis=1)], axis=0)
