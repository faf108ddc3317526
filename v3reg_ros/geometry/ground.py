"""The ground under an outdoor scan."""

import numpy as np

from v3reg_ros.geometry.vectors import at, dot, unit
from v3reg_ros.geometry.voxels import group, voxel_keys
from v3reg_ros.runtime.kernels import Doubles2, Floats, Floats2, Ints, kernel

_COLUMN = 2.5  # voxels
_THICKNESS = 0.45  # voxels


def principal_axes(points: np.ndarray) -> np.ndarray:
    """A rotation (3, 3) into axes set by the rays to points (N, 3): y where they spread least, z most.

    For a spinning LiDAR y is the spin axis, and for a depth camera the image's short side.
    """
    axes = np.linalg.eigh(_ray_moments(points, np.eye(3))[0])[1].T.copy()
    y, _, z = axes * np.where(_ray_moments(points, axes)[1] < 0, -1, 1)[:, None]
    return np.stack([np.cross(y, z), y, z])


def find_ground(points: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    """Which points (N, 3) are the lowest of their column, and the direction (3,) of up."""
    axes = principal_axes(points).astype(np.float32)
    columns, column = group(voxel_keys(points @ (axes.T * np.array([1, 0, 1], np.float32)), _COLUMN * voxel))
    # Either end of the axis may be down: it is the one where more points lie flat.
    found = [(_above_lowest(points @ up, column, len(columns)) < _THICKNESS * voxel, up) for up in (axes[1], -axes[1])]
    return max(found, key=lambda ground: ground[0].sum())


@kernel
def _ray_moments(points: Floats2, axes: Doubles2) -> tuple[np.ndarray, np.ndarray]:
    """Of the unit rays along some axes (3, 3): the second moments (3, 3), and the third along each (3,)."""
    second, third = np.zeros((3, 3)), np.zeros(3)
    for i in range(len(points)):
        ray = unit(at(points, i))
        along = dot(at(axes, 0), ray), dot(at(axes, 1), ray), dot(at(axes, 2), ray)
        for a in range(3):
            third[a] += along[a] ** 3
            for b in range(3):
                second[a, b] += along[a] * along[b]
    return second, third


@kernel
def _above_lowest(heights: Floats, column: Ints, columns: int) -> np.ndarray:
    lowest, above = np.full(columns, np.inf), np.empty_like(heights)
    for i in range(len(heights)):
        lowest[column[i]] = min(lowest[column[i]], heights[i])
    for i in range(len(heights)):
        above[i] = heights[i] - lowest[column[i]]
    return above
