"""A frame's points as an oriented surface at two spacings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from v3reg_ros.geometry.ground import find_ground
from v3reg_ros.geometry.neighbours import Neighbours, nearest
from v3reg_ros.geometry.normals import plane_normals
from v3reg_ros.geometry.voxels import downsample, fit_voxel, fits, pool

_NORMAL_NEIGHBOURS = 10
_LEVEL_GROUND = 0.9  # cosine


@dataclass(frozen=True)
class Surface:
    """points, normals: (N, 3), a voxel apart, facing the origin.
    dense: (D, 3) half a voxel apart. parent: (D,) the point that each belongs to.
    ground: (N,) bool; all false unless it was looked for. neighbours: of the points among themselves.
    """

    voxel: float
    points: np.ndarray
    normals: np.ndarray
    dense: np.ndarray
    parent: np.ndarray
    ground: np.ndarray
    neighbours: Neighbours

    @classmethod
    def build(
        cls, cloud: np.ndarray, voxel: float, budget: tuple[int, int], separate_ground: bool, neighbours: int
    ) -> Surface:
        """cloud: (M, 3) about the sensor. The voxel changes if it leaves fewer or more points than the budget."""
        points, parent = downsample(dense := downsample(cloud, voxel / 2)[0], voxel)
        if not fits(len(points), *budget):
            voxel = fit_voxel(dense if len(points) > budget[1] else cloud, voxel, *budget)
            points, parent = downsample(dense := downsample(cloud, voxel / 2)[0], voxel)
        near = nearest(points, points, max(neighbours, _NORMAL_NEIGHBOURS))
        normals, ground = plane_normals(points, near.indices, _NORMAL_NEIGHBOURS), np.zeros(len(points), bool)
        if separate_ground:
            low, up = find_ground(dense, voxel)
            ground = pool(low[:, None].astype(np.float32), parent, len(points))[:, 0] > 0.6
            # A lone ring on the road is a line, which fixes no normal.
            normals[ground & (normals @ up < _LEVEL_GROUND)] = up
        return cls(voxel, points, normals, dense, parent, ground, near)

    def sparser(self, count: int) -> Surface:
        """With at most `count` of its dense points."""
        picked = np.arange(count := min(count, len(self.dense))) * len(self.dense) // count
        return replace(self, dense=self.dense.take(picked, 0), parent=self.parent.take(picked))
