"""A frame's points as an oriented surface at two spacings."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.ground import find_ground
from v3reg_ros.geometry.neighbours import gather, nearest
from v3reg_ros.geometry.normals import face_origin, plane_normals
from v3reg_ros.geometry.voxels import downsample, fit_voxel, fits, pool

_NORMAL_NEIGHBOURS = 10
_LEVEL_GROUND = 0.9  # cosine


@dataclass(frozen=True)
class Surface:
    """points, normals: (N, 3), a voxel apart, facing the origin.
    dense: (D, 3) half a voxel apart. parent: (D,) the point that each belongs to.
    ground: (N,) bool; all false unless it was looked for. neighbours: `nearest` of the points among themselves.
    """

    voxel: float
    points: Tensor
    normals: Tensor
    dense: Tensor
    parent: Tensor
    ground: Tensor
    neighbours: tuple[Tensor, Tensor]

    @classmethod
    def build(
        cls, cloud: Tensor, voxel: float, budget: tuple[int, int], separate_ground: bool, neighbours: int
    ) -> Surface:
        """cloud: (M, 3) about the sensor. The voxel changes if it leaves fewer or more points than the budget."""
        dense, points, parent = _thinned(cloud, voxel)
        if not fits(len(points), *budget):
            voxel = fit_voxel(dense if len(points) > budget[1] else cloud, voxel, *budget)
            dense, points, parent = _thinned(cloud, voxel)
        near = nearest(points, points, max(neighbours, _NORMAL_NEIGHBOURS))
        normals = face_origin(plane_normals(gather(points, near[1][:, :_NORMAL_NEIGHBOURS])), points)
        ground = torch.zeros_like(points[:, 0], dtype=torch.bool)
        if separate_ground:
            low, up = find_ground(dense, voxel)
            ground = pool(low[:, None].float(), parent, len(points))[:, 0] > 0.6
            # A lone ring on the road is a line, which fixes no normal.
            normals = torch.where((ground & (normals @ up < _LEVEL_GROUND))[:, None], up, normals)
        return cls(voxel, points, normals, dense, parent, ground, near)


def _thinned(cloud: Tensor, voxel: float) -> tuple[Tensor, Tensor, Tensor]:
    dense, _ = downsample(cloud, voxel / 2)
    return dense, *downsample(dense, voxel)
