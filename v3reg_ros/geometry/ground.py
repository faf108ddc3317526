"""The ground under an outdoor scan."""

import torch
from torch import Tensor

from v3reg_ros.geometry.linalg import extreme_axes
from v3reg_ros.geometry.padding import constant, live, masked
from v3reg_ros.geometry.sorting import unique
from v3reg_ros.geometry.voxels import voxel_keys

_COLUMN = 2.5  # voxels
_THICKNESS = 0.45  # voxels


def principal_axes(points: Tensor) -> Tensor:
    """A rotation (3, 3) into axes set by the rays to points (N, 3): y where they spread least, z most.

    For a spinning LiDAR y is the spin axis, and for a depth camera the image's short side.
    """
    rays = masked(torch.nn.functional.normalize(points, dim=1), live(points), 0)
    y, z = extreme_axes(rays.T @ rays)
    y, z = (torch.where((rays @ axis).pow(3).sum() < 0, -axis, axis) for axis in (y, z))
    return torch.stack([torch.linalg.cross(y, z), y, z])


def find_ground(points: Tensor, voxel: float) -> tuple[Tensor, Tensor]:
    """Which points (N, 3) are the lowest of their column, and the direction (3,) of up."""
    axes = principal_axes(points)
    upright = points @ axes.T
    keys, column = unique(voxel_keys(upright * constant((1, 0, 1), points), _COLUMN * voxel), live(points))
    # Either end of the axis may be down: it is the one where more points lie flat.
    heights = torch.stack([upright[:, 1], -upright[:, 1]])
    lowest = heights.new_full((2, len(keys)), torch.inf).scatter_reduce_(1, column.expand(2, -1), heights, "amin")
    low = heights - lowest[:, column] < _THICKNESS * voxel
    flipped = low[1].sum() > low[0].sum()
    return torch.where(flipped, low[1], low[0]), torch.where(flipped, -axes[1], axes[1])
