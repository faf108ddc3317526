"""The points that the network runs on, at doubling spacings."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import gather, nearest
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.geometry.voxels import downsample, pool
from v3reg_ros.model import descriptor

_FEWEST_ABOVE_GROUND = 32


@dataclass(frozen=True)
class Stage:
    """points: (N, 3). neighbours: (N, k) among them. below: (N, k) in the finer stage.
    parent: (N,) in the coarser stage. The finest has no `below`, and the coarsest no `parent`.
    """

    voxel: float
    points: Tensor
    neighbours: Tensor
    below: Tensor | None
    parent: Tensor | None


@dataclass(frozen=True)
class Pyramid:
    """stages: finest first. The last three hold the matched points, a middle stage and the superpoints.
    kept: (N,) the surface's index of each matched point. normals: (N, 3). shape: (N, descriptor.WIDTH).
    patches: (S, P) the points nearest each superpoint. super_normals: (S, 3).
    """

    stages: tuple[Stage, ...]
    kept: Tensor
    normals: Tensor
    shape: Tensor
    patches: Tensor
    super_normals: Tensor

    @classmethod
    def build(cls, surface: Surface, stages: int, neighbours: int, patch_size: int) -> Pyramid:
        # Ground rings move with the sensor, so they vote for "no motion".
        keep = ~surface.ground | ((~surface.ground).sum() < _FEWEST_ABOVE_GROUND)
        kept = keep.nonzero()[:, 0]
        voxel, points, normals = surface.voxel, gather(surface.points, kept), gather(surface.normals, kept)
        distances, around = nearest(points, points, max(descriptor.NEIGHBOURS, neighbours))
        middle, parent = downsample(points, 2 * voxel)
        coarse, grandparent = downsample(middle, 4 * voxel)
        patches = nearest(coarse, points, patch_size)[1]

        def near(queries: Tensor, cloud: Tensor) -> Tensor:
            return nearest(queries, cloud, neighbours)[1]

        finer: tuple[Stage, ...] = ()
        if stages == 4:
            dense = surface.dense[keep[surface.parent]]
            finer = (Stage(voxel / 2, dense, near(dense, dense), None, nearest(dense, points, 1)[1][:, 0]),)
        levels = (
            Stage(voxel, points, around[:, :neighbours], near(points, finer[0].points) if finer else None, parent),
            Stage(2 * voxel, middle, near(middle, middle), near(middle, points), grandparent),
            Stage(4 * voxel, coarse, near(coarse, coarse), near(coarse, middle), None),
        )
        limit = descriptor.NEIGHBOURS
        shape = descriptor.describe(points, normals, distances[:, :limit], around[:, :limit], voxel)
        super_normals = torch.nn.functional.normalize(pool(normals, grandparent[parent], len(coarse)), dim=1)
        return cls(finer + levels, kept, normals, shape, patches, super_normals)

    @property
    def points(self) -> Tensor:
        return self.stages[-3].points

    @property
    def superpoints(self) -> Tensor:
        return self.stages[-1].points

    def pool(self, features: Tensor) -> Tensor:
        """(S, C) the mean of the points' features (N, C) over each patch."""
        return torch.nn.functional.embedding_bag(self.patches, features, mode="mean")
