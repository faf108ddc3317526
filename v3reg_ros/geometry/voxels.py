"""Voxel means, at a given size or under a point budget."""

import math

import torch
from torch import Tensor

from v3reg_ros.geometry.padding import FAR, constant, count_of, live, masked, size_of
from v3reg_ros.geometry.sorting import live_keys, unique
from v3reg_ros.graphs import graphed

_BITS = 19
# A budget may be exceeded by this factor.
LEEWAY = 1.1


def voxel_keys(points: Tensor, size: Tensor | float) -> Tensor:
    """(N,) one integer for each cell of a grid that holds points (N, 3)."""
    x, y, z = ((points / size).floor().long() + (1 << _BITS - 1)).unbind(1)
    return (x << 2 * _BITS) + (y << _BITS) + z


def pool(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """(groups, C) the mean of the values (N, C) in each group (N,)."""
    ones = constant(1, values).expand(1, len(values))
    sums = values.new_zeros(values.shape[1] + 1, groups).index_add_(1, group, torch.cat([values.T, ones]))
    return (sums[:-1] / sums[-1].clamp_min(1)).T.contiguous()


def downsample(points: Tensor, size: Tensor | float) -> tuple[Tensor, Tensor]:
    """The mean of each occupied voxel (M, 3), in an order set by the grid, and each point's voxel (N,)."""
    keys, voxel = unique(voxel_keys(points, size), live(points))
    return masked(pool(points, voxel, len(keys)), live_keys(keys), FAR), voxel


def fits(count: int, fewest: int, most: int) -> bool:
    return 0.9 * fewest <= count <= LEEWAY * most


def fit_voxel(points: Tensor, size: float, fewest: int, most: int) -> float:
    """The voxel size nearest to `size` that leaves about `fewest` to `most` points."""
    smallest = size / 8
    # A sparse cloud never fills more voxels, however small they get.
    fewest = min(fewest, size_of(points) // 4)
    for _ in range(6):
        count = int(_occupied(points, size))
        if fits(count, fewest, most):
            break
        size = max(smallest, size * math.sqrt(count / min(max(count, fewest), most)))
    return size


@graphed
def _occupied(points: Tensor, size: float) -> Tensor | int:
    keys = unique(voxel_keys(points, size), live(points))[0]
    return count_of(live_keys(keys), len(keys))
