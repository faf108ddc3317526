"""A frame's points as an oriented surface at two spacings."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.ground import find_ground
from v3reg_ros.geometry.neighbours import gather, nearest
from v3reg_ros.geometry.normals import face_origin, plane_normals
from v3reg_ros.geometry.voxels import downsample, pool

_NORMAL_NEIGHBOURS = 10
_LEVEL_GROUND = 0.9  # cosine


@dataclass(frozen=True)
class Surface:
    """points, normals: (N, 3), a voxel apart, facing the origin.
    dense: (D, 3) half a voxel apart. parent: (D,) the point that each belongs to.
    ground: (N,) bool; all false unless it was looked for.
    """

    voxel: float
    points: Tensor
    normals: Tensor
    dense: Tensor
    parent: Tensor
    ground: Tensor

    @classmethod
    def build(cls, cloud: Tensor, voxel: float, separate_ground: bool) -> Surface:
        """cloud: (M, 3) about the sensor."""
        dense, _ = downsample(cloud, voxel / 2)
        points, parent = downsample(dense, voxel)
        _, neighbours = nearest(points, points, _NORMAL_NEIGHBOURS)
        normals = face_origin(plane_normals(gather(points, neighbours)), points)
        ground = torch.zeros_like(points[:, 0], dtype=torch.bool)
        if separate_ground:
            low, up = find_ground(dense, voxel)
            ground = pool(low[:, None].float(), parent, len(points))[:, 0] > 0.6
            # A lone ring on the road is a line, which fixes no normal.
            normals = torch.where((ground & (normals @ up < _LEVEL_GROUND))[:, None], up, normals)
        return cls(voxel, points, normals, dense, parent, ground)
