"""The points that the network runs on, at growing spacings: the geometry kernels' arrays, as tensors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor, from_numpy, nn

from v3reg_ros.geometry import descriptor
from v3reg_ros.geometry.influence import AXES, influences
from v3reg_ros.geometry.neighbours import Neighbours, nearest
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.geometry.voxels import downsample
from v3reg_ros.model.config import KPConvConfig

_FEWEST_ABOVE_GROUND = 32
# In voxels, up to this many points. That leaves a few hundred places, and each can be compared with each.
_PLACE_SPACING, _PLACE_POINTS = 2.5, 2600


@dataclass(frozen=True)
class Neighbourhood:
    """What a convolution needs. indices: (Q, k) the nearest points. starts, columns, values: their `influences`."""

    indices: Tensor
    starts: Tensor
    columns: Tensor
    values: Tensor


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
    above: (N, 3) the superpoints nearest each point. shares: (N, 3) theirs in it, which sum to 1.
    centres: (G,) the point that stands for each of some evenly spread places. place: (N,) that of each point.
    """

    voxel: float
    stages: tuple[Stage, ...]
    points: Tensor
    kept: Tensor
    shape: Tensor
    superpoints: Tensor
    patches: Tensor
    above: Tensor
    shares: Tensor
    centres: Tensor
    place: Tensor

    @classmethod
    def build(cls, surface: Surface, config: KPConvConfig, patch_size: int) -> Pyramid:
        voxel, k, up = surface.voxel, config.neighbours, _up(surface)

        def near(
            queries: np.ndarray, cloud: np.ndarray, spacing: float, known: Neighbours | None = None
        ) -> Neighbourhood:
            found, radius = known or nearest(queries, cloud, k), config.radius * spacing * voxel
            sparse = influences(queries, cloud, *found, radius, AXES.index(config.axes), up)
            return Neighbourhood(*map(from_numpy, (found.indices, *sparse)))

        # Ground rings move with the sensor, so they vote for "no motion".
        keep = ~surface.ground | (np.count_nonzero(~surface.ground) < _FEWEST_ABOVE_GROUND)
        kept = np.flatnonzero(keep)
        points = surface.points.take(kept, 0)
        fine = np.hstack([points, surface.normals.take(kept, 0)])
        middle, parent = _thin(fine, 2 * voxel)
        coarse, grandparent = _thin(middle, config.spacing * voxel)
        among_fine = (
            surface.neighbours if surface.neighbours.indices.shape == (len(fine), k) else nearest(fine, fine, k)
        )
        among_middle, radius = nearest(middle, middle, k), config.radius * voxel
        shape = descriptor.describe((fine, *among_fine, radius), (middle, *among_middle, 2 * radius), parent)
        if config.axes == "upright":
            heights = points @ up - _ground_level(surface, middle[:, :3], up)[parent]
            shape = np.hstack([shape, descriptor.describe_height(heights / np.float32(voxel))])
        finer: tuple[Stage, ...] = ()
        below = None
        if len(config.widths) == 4:
            dense = np.hstack([surface.dense, surface.normals[surface.parent]])[keep[surface.parent]]
            finer = (Stage(near(dense, dense, 0.5), None, from_numpy(nearest(dense, fine, 1).indices[:, 0])),)
            below = near(fine, dense, 0.5)
        stages = (
            Stage(near(fine, fine, 1, among_fine), below, from_numpy(parent)),
            Stage(near(middle, middle, 2, among_middle), near(middle, fine, 1), from_numpy(grandparent)),
            Stage(near(coarse, coarse, config.spacing), near(coarse, middle, config.spacing / 2), None),
        )
        patches, (distances, above) = nearest(coarse, fine, patch_size).indices, nearest(fine, coarse, 3)
        shares = 1 / (np.square(distances) + np.float32(voxel**2))
        arrays = points, kept, shape, coarse, patches, above, shares / shares.sum(1)[:, None], *_places(points, voxel)
        return cls(voxel, finer + stages, *map(from_numpy, arrays))

    def pool(self, features: Tensor, count: int | None = None) -> Tensor:
        """(S, C) the mean of the points' features (N, C) over each patch, or over its nearest `count` points."""
        return mean_of(features, self.patches[:, :count])


def mean_of(features: Tensor, indices: Tensor) -> Tensor:
    """(Q, C) over each row of the indices (Q, k). On a CPU, only a bag's sum has a quick path."""
    return nn.functional.embedding_bag(indices, features, mode="sum") / indices.shape[1]


def _thin(oriented: np.ndarray, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    means, parent = downsample(oriented, spacing)
    means[:, 3:] /= np.linalg.norm(means[:, 3:], axis=1, keepdims=True) + 1e-12
    return means, parent


def _places(points: np.ndarray, voxel: float) -> tuple[np.ndarray, np.ndarray]:
    means, place = downsample(points, _PLACE_SPACING * voxel * max(1, len(points) / _PLACE_POINTS) ** 0.5)
    # The mean of a place with a corner in it lies off the surface, so its nearest point stands for it.
    return nearest(means, points, 1).indices[:, 0], place


def _up(surface: Surface) -> np.ndarray:
    """(3,) the ground's normal. With no ground, the working frame's own up."""
    total = surface.ground @ surface.normals + np.array([0, -1e-3, 0], np.float32)
    return total / np.linalg.norm(total)


def _ground_level(surface: Surface, points: np.ndarray, up: np.ndarray) -> np.ndarray:
    """(N,) how high the ground lies under points (N, 3).

    It is the lowest of several ground points, because where the road is hidden the lowest leaves pass for ground.
    """
    ground = surface.points[surface.ground | ~surface.ground.any()]
    flatten = np.eye(3, dtype=np.float32) - np.outer(up, up)
    return (ground @ up)[nearest(points @ flatten, ground @ flatten, 8).indices].min(1)
