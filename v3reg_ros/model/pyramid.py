"""The points that the network runs on, at growing spacings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from v3reg_ros.geometry.linalg import identity
from v3reg_ros.geometry.neighbours import gather, nearest
from v3reg_ros.geometry.padding import constant, indices_of, live, masked, trim, within
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.geometry.voxels import downsample, pool
from v3reg_ros.graphs import graphed, together
from v3reg_ros.model import descriptor
from v3reg_ros.model.config import KPConvConfig
from v3reg_ros.model.neighbourhood import Neighbourhood, PointPairs

_FEWEST_ABOVE_GROUND = 32
# For each fine point; the second over the squared spacing.
_USUAL_MIDDLE, _USUAL_COARSE = 0.5, 3.0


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
        levels = _Levels.of(surface, config)
        middle = trim(levels.middle, _USUAL_MIDDLE * len(levels.fine))
        coarse = trim(levels.coarse, _USUAL_COARSE * len(levels.fine) / config.spacing**2)
        levels = replace(levels, middle=middle, coarse=coarse, grandparent=levels.grandparent[: len(middle)])
        return cls._of(surface, levels, config, patch_size)

    @classmethod
    @graphed
    def _of(cls, surface: Surface, levels: _Levels, config: KPConvConfig, patch_size: int) -> Pyramid:
        voxel, kept, fine, middle, coarse = surface.voxel, levels.kept, levels.fine, levels.middle, levels.coarse
        parent, grandparent = within(levels.parent, middle), within(levels.grandparent, coarse)
        up = _up(surface)

        def pairs(queries: Tensor, cloud: Tensor, spacing: float) -> PointPairs:
            return PointPairs.find(queries, cloud, config.neighbours, config.radius * spacing * voxel)

        def near(queries: Tensor, cloud: Tensor, spacing: float) -> Neighbourhood:
            return pairs(queries, cloud, spacing).neighbourhood(config.axes, up)

        finer: tuple[Stage, ...] = ()
        below = None
        if len(config.widths) == 4:
            dense = torch.cat([surface.dense, gather(surface.normals, surface.parent)], dim=1)
            dense = gather(dense, indices_of(levels.keep[surface.parent])[0])
            finer = (Stage(near(dense, dense, 0.5), None, nearest(dense[:, :3], fine[:, :3], 1)[1][:, 0]),)
            below = near(fine, dense, 0.5)
        points = fine[:, :3].contiguous()

        def described() -> tuple[Tensor, Neighbourhood, Neighbourhood]:
            if surface.neighbours and surface.neighbours[1].shape[1] == config.neighbours:
                fine_pairs = PointPairs.of(fine, fine, *surface.neighbours, config.radius * voxel)
            else:
                fine_pairs = pairs(fine, fine, 1)
            middle_pairs = pairs(middle, middle, 2)
            shape = descriptor.describe(fine_pairs, middle_pairs, parent)
            return shape, fine_pairs.neighbourhood(config.axes, up), middle_pairs.neighbourhood(config.axes, up)

        (shape, around_fine, around_middle), (below_middle, patches), top = together(
            described,
            lambda: (near(middle, fine, 1), nearest(coarse[:, :3], points, patch_size)[1]),
            lambda: Stage(near(coarse, coarse, config.spacing), near(coarse, middle, config.spacing / 2), None),
        )
        stages = Stage(around_fine, below, parent), Stage(around_middle, below_middle, grandparent), top
        if config.axes == "upright":
            heights = points @ up - gather(_ground_level(surface, middle[:, :3], up), parent)
            shape = torch.cat([shape, descriptor.describe_height(heights / voxel)], dim=1)
        return cls(voxel, finer + stages, points, kept, shape, coarse, patches)

    def pool(self, features: Tensor, count: int | None = None) -> Tensor:
        """(S, C) the mean of the points' features (N, C) over each patch, or over its nearest `count` points."""
        return nn.functional.embedding_bag(self.patches[:, :count], features, mode="mean")


@dataclass(frozen=True)
class _Levels:
    """fine, middle, coarse: points with normals. keep: (N,) bool, and kept: indices, of the surface's that are fine."""

    keep: Tensor
    kept: Tensor
    fine: Tensor
    middle: Tensor
    coarse: Tensor
    parent: Tensor
    grandparent: Tensor

    @classmethod
    @graphed
    def of(cls, surface: Surface, config: KPConvConfig) -> _Levels:
        rows = live(surface.points)
        # Ground rings move with the sensor, so they vote for "no motion".
        above = masked(~surface.ground, rows, False)
        keep = masked(above | (above.sum() < _FEWEST_ABOVE_GROUND), rows, False)
        kept = indices_of(keep)[0]
        fine = gather(torch.cat([surface.points, surface.normals], dim=1), kept)
        middle, parent = _thin(fine, 2 * surface.voxel)
        coarse, grandparent = _thin(middle, config.spacing * surface.voxel)
        return cls(keep, kept, fine, middle, coarse, parent, grandparent)


def _thin(oriented: Tensor, spacing: float) -> tuple[Tensor, Tensor]:
    points, parent = downsample(oriented[:, :3], spacing)
    return torch.cat([points, nn.functional.normalize(pool(oriented[:, 3:], parent, len(points)), dim=1)], 1), parent


def _up(surface: Surface) -> Tensor:
    """(3,) the ground's normal. With no ground, the working frame's own up."""
    total = surface.ground.to(surface.normals) @ surface.normals
    return nn.functional.normalize(total + constant((0, -1e-3, 0), total), dim=0)


def _ground_level(surface: Surface, points: Tensor, up: Tensor) -> Tensor:
    """(N,) how high the ground lies under points (N, 3).

    It is the lowest of several ground points, because where the road is hidden the lowest leaves pass for ground.
    """
    ground = gather(surface.points, indices_of(surface.ground | ~surface.ground.any())[0])
    flatten = identity(3, up) - up[:, None] * up
    return gather(ground @ up, nearest(points @ flatten, ground @ flatten, 8)[1]).amin(1)
