"""Voxel means, at a given size or under a point budget."""

import math

import torch
from torch import Tensor

from v3reg_ros.geometry.sorting import unique

_BITS = 19


def voxel_keys(points: Tensor, size: float) -> Tensor:
    """(N,) one integer for each cell of a grid that holds points (N, 3)."""
    x, y, z = ((points / size).floor().long() + (1 << _BITS - 1)).unbind(1)
    return (x << 2 * _BITS) + (y << _BITS) + z


def pool(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """(groups, C) the mean of the values (N, C) in each group (N,)."""
    counts = torch.bincount(group, minlength=groups).clamp_min(1)
    sums = values.new_zeros(values.shape[1], groups).index_add_(1, group, values.T)
    return (sums / counts).T.contiguous()


def downsample(points: Tensor, size: float) -> tuple[Tensor, Tensor]:
    """The mean of each occupied voxel (M, 3), in an order set by the grid, and each point's voxel (N,)."""
    keys, voxel = unique(voxel_keys(points, size))
    return pool(points, voxel, len(keys)), voxel


def fits(count: int, fewest: int, most: int) -> bool:
    return 0.9 * fewest <= count <= 1.1 * most


def fit_voxel(points: Tensor, size: float, fewest: int, most: int) -> float:
    """The voxel size nearest to `size` that leaves about `fewest` to `most` points."""
    smallest = size / 8
    # A sparse cloud never fills more voxels, however small they get.
    fewest = min(fewest, len(points) // 4)
    for _ in range(6):
        count = len(unique(voxel_keys(points, size))[0])
        if fits(count, fewest, most):
            break
        size = max(smallest, size * math.sqrt(count / min(max(count, fewest), most)))
    return size
