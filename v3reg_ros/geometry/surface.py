"""A frame's points as an oriented surface at two spacings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from v3reg_ros.geometry.ground import find_ground
from v3reg_ros.geometry.neighbours import gather, nearest
from v3reg_ros.geometry.normals import face_origin, plane_normals
from v3reg_ros.geometry.padding import capacity, live, masked, size_of, spread, within
from v3reg_ros.geometry.voxels import LEEWAY, downsample, fit_voxel, fits, pool
from v3reg_ros.graphs import graphed

_NORMAL_NEIGHBOURS = 10
_LEVEL_GROUND = 0.9  # cosine
_USUAL_DENSE = 5  # for each point of the budget


@dataclass(frozen=True)
class Surface:
    """points, normals: (N, 3), a voxel apart, facing the origin.
    dense: (D, 3) half a voxel apart. parent: (D,) the point that each belongs to.
    sizes: N and D without padding; floats, so that one graph serves all.
    ground: (N,) bool; all false unless it was looked for.
    neighbours: `nearest` of the points among themselves, unless the ground is to be left out of that.
    """

    voxel: float
    sizes: tuple[float, float]
    points: Tensor
    normals: Tensor
    dense: Tensor
    parent: Tensor
    ground: Tensor
    neighbours: tuple[Tensor, Tensor] | None

    @classmethod
    def build(
        cls, cloud: Tensor, voxel: float, budget: tuple[int, int], separate_ground: bool, neighbours: int
    ) -> Surface:
        """cloud: (M, 3) about the sensor. The voxel changes if it leaves fewer or more points than the budget."""
        dense, points, parent = _thinned(cloud, voxel)
        if not fits(size := size_of(points), *budget):
            voxel = fit_voxel(dense if size > budget[1] else cloud, voxel, *budget)
            dense, points, parent = _thinned(cloud, voxel)
            size = size_of(points)
        dense_size = size_of(dense)
        points = points[: capacity(size, LEEWAY * budget[1])]
        dense = dense[: capacity(dense_size, _USUAL_DENSE * budget[1])]
        sizes = float(size), float(dense_size)
        return cls._oriented(voxel, sizes, points, dense, parent[: len(dense)], separate_ground, neighbours)

    def sparser(self, count: int) -> Surface:
        """With at most `count` of its dense points."""
        picked = spread(self.sizes[1], min(count, len(self.dense)), self.dense.device)
        dense, parent = gather(self.dense, picked), gather(self.parent, picked)
        return replace(self, sizes=(self.sizes[0], float(len(picked))), dense=dense, parent=parent)

    @classmethod
    @graphed
    def _oriented(
        cls,
        voxel: float,
        sizes: tuple[float, float],
        points: Tensor,
        dense: Tensor,
        parent: Tensor,
        separate_ground: bool,
        neighbours: int,
    ) -> Surface:
        rows, parent = live(points), within(parent, points)
        near = nearest(points, points, max(neighbours, _NORMAL_NEIGHBOURS))
        normals = face_origin(plane_normals(gather(points, near[1][:, :_NORMAL_NEIGHBOURS])), points)
        ground = torch.zeros_like(points[:, 0], dtype=torch.bool)
        if separate_ground:
            low, up = find_ground(dense, voxel)
            ground = masked(pool(low[:, None].float(), parent, len(points))[:, 0] > 0.6, rows, False)
            # A lone ring on the road is a line, which fixes no normal.
            normals = torch.where((ground & (normals @ up < _LEVEL_GROUND))[:, None], up, normals)
        return cls(
            voxel, sizes, points, masked(normals, rows, 0), dense, parent, ground, None if separate_ground else near
        )


@graphed
def _thinned(cloud: Tensor, voxel: float) -> tuple[Tensor, Tensor, Tensor]:
    dense, _ = downsample(cloud, voxel / 2)
    return dense, *downsample(dense, voxel)
