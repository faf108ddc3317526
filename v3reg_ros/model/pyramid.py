"""The points that the network runs on, at growing spacings."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.neighbours import gather, nearest
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.geometry.voxels import downsample, pool
from v3reg_ros.model import descriptor
from v3reg_ros.model.config import KPConvConfig
from v3reg_ros.model.neighbourhood import Neighbourhood, PointPairs

_FEWEST_ABOVE_GROUND = 32


@dataclass(frozen=True)
class Stage:
    """around: each point's neighbours in this stage. below: those in the finer stage, if there is one.
    parent: (N,) each point's index in the coarser stage, if there is one.
    """

    around: Neighbourhood
    below: Neighbourhood | None
    parent: Tensor | None


@dataclass(frozen=True)
class Pyramid:
    """All that the network needs of a surface, none of which is learned.

    stages: finest first. The last three hold the matched points, a middle stage and the superpoints.
    points: (N, 3), `voxel` metres apart. kept: (N,) their indices in the surface. shape: (N, C) their descriptors.
    superpoints: (S, 6) with normals. patches: (S, P) the points nearest each, nearest first.
    """

    voxel: float
    stages: tuple[Stage, ...]
    points: Tensor
    kept: Tensor
    shape: Tensor
    superpoints: Tensor
    patches: Tensor

    @classmethod
    def build(cls, surface: Surface, config: KPConvConfig, patch_size: int) -> Pyramid:
        # Ground rings move with the sensor, so they vote for "no motion".
        keep = ~surface.ground | ((~surface.ground).sum() < _FEWEST_ABOVE_GROUND)
        kept, voxel = keep.nonzero()[:, 0], surface.voxel
        oriented = torch.cat([surface.points, surface.normals], dim=1)
        fine = gather(oriented, kept)
        middle, parent = _thin(fine, 2 * voxel)
        coarse, grandparent = _thin(middle, config.spacing * voxel)
        up = _up(surface)

        def pairs(queries: Tensor, cloud: Tensor, spacing: float) -> PointPairs:
            return PointPairs.find(queries, cloud, config.neighbours, config.radius * spacing * voxel)

        def near(queries: Tensor, cloud: Tensor, spacing: float) -> Neighbourhood:
            return pairs(queries, cloud, spacing).neighbourhood(config.axes, up)

        finer: tuple[Stage, ...] = ()
        below = None
        if len(config.widths) == 4:
            dense = torch.cat([surface.dense, gather(surface.normals, surface.parent)], dim=1)[keep[surface.parent]]
            finer = (Stage(near(dense, dense, 0.5), None, nearest(dense[:, :3], fine[:, :3], 1)[1][:, 0]),)
            below = near(fine, dense, 0.5)
        known = surface.neighbours[1].shape == (len(fine), config.neighbours)
        fine_pairs = (
            PointPairs.of(fine, fine, *surface.neighbours, config.radius * voxel) if known else pairs(fine, fine, 1)
        )
        middle_pairs = pairs(middle, middle, 2)
        stages = (
            Stage(fine_pairs.neighbourhood(config.axes, up), below, parent),
            Stage(middle_pairs.neighbourhood(config.axes, up), near(middle, fine, 1), grandparent),
            Stage(near(coarse, coarse, config.spacing), near(coarse, middle, config.spacing / 2), None),
        )
        points = fine[:, :3].contiguous()
        shape = descriptor.describe(fine_pairs, middle_pairs, parent)
        if config.axes == "upright":
            heights = points @ up - gather(_ground_level(surface, middle[:, :3], up), parent)
            shape = torch.cat([shape, descriptor.describe_height(heights / voxel)], dim=1)
        return cls(voxel, finer + stages, points, kept, shape, coarse, nearest(coarse[:, :3], points, patch_size)[1])

    def pool(self, features: Tensor, count: int | None = None) -> Tensor:
        """(S, C) the mean of the points' features (N, C) over each patch, or over its nearest `count` points."""
        return nn.functional.embedding_bag(self.patches[:, :count], features, mode="mean")


def _thin(oriented: Tensor, spacing: float) -> tuple[Tensor, Tensor]:
    points, parent = downsample(oriented[:, :3], spacing)
    return torch.cat([points, nn.functional.normalize(pool(oriented[:, 3:], parent, len(points)), dim=1)], 1), parent


def _up(surface: Surface) -> Tensor:
    """(3,) the ground's normal. With no ground, the working frame's own up."""
    total = surface.ground.to(surface.normals) @ surface.normals
    return nn.functional.normalize(total + total.new_tensor([0, -1e-3, 0]), dim=0)


def _ground_level(surface: Surface, points: Tensor, up: Tensor) -> Tensor:
    """(N,) how high the ground lies under points (N, 3).

    It is the lowest of several ground points, because where the road is hidden the lowest leaves pass for ground.
    """
    ground = surface.points[surface.ground | ~surface.ground.any()]
    flatten = torch.eye(3, device=up.device) - up[:, None] * up
    return gather(ground @ up, nearest(points @ flatten, ground @ flatten, 8)[1]).amin(1)
