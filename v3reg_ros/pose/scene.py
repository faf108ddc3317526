"""A frame as the pose stage sees it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from v3reg_ros.geometry.neighbours import NearestField, nearest_field, slot_at
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.se3 import extent_of
from v3reg_ros.geometry.vectors import Rows, at, column, dot, move, sub
from v3reg_ros.geometry.voxels import EMPTY
from v3reg_ros.geometry.working_frame import Geometry
from v3reg_ros.pose.manhattan import Directions
from v3reg_ros.pose.shading import Picture, Shades, Shading, shade
from v3reg_ros.pose.table import squash
from v3reg_ros.runtime.kernels import Floats, Floats2, Ints, Ints2, inlined, kernel

_BLUR = 0.4  # of a layer's spacing
_FEWEST_SEEN = 20
_BEND_NEIGHBOURS = 8


class Layer(NamedTuple):
    """Oriented, shaded points, `spacing` apart. points, normals: (N, 3). upright: (N,) 0 on the ground, 1 elsewhere.
    bend: (N,) from 0 on a plane towards 2. parent: (N,) each one's point of the surface.
    field: empty, except in a target.
    """

    points: Floats2
    normals: Floats2
    shades: Shades
    upright: Floats
    bend: Floats
    parent: Ints
    spacing: float
    field: NearestField

    def oriented(self, indices: np.ndarray) -> np.ndarray:
        """(n, 6) some of its points, with their normals."""
        return np.hstack([self.points.take(indices, 0), self.normals.take(indices, 0)])


@inlined
def meet(T: Rows, sample: np.ndarray, target: Layer, reach: float, met: np.ndarray) -> int:
    """How many of some points (3, n) a pose puts within `reach` spacings of a target's point.

    Fills `met` (2, n) with their ranks in the sample, and with those points.
    """
    beside = count = 0
    for rank in range(sample.shape[1]):
        met[1, rank] = slot_at(target.field, target.spacing, move(T, column(sample, rank)))
    for rank in range(sample.shape[1]):
        found = target.field[met[1, rank]]
        met[0, beside], met[1, beside] = rank, found
        beside += found != EMPTY
    for k in range(beside):
        offset = sub(move(T, column(sample, met[0, k])), at(target.points, met[1, k]))
        met[0, count], met[1, count] = met[0, k], met[1, k]
        count += dot(offset, offset) < (reach * target.spacing) ** 2
    return count


@inlined
def fill_sample(sample: np.ndarray, points: np.ndarray) -> None:
    """Fill (3, n) with points that are `spread` over some (N, 3)."""
    for rank in range(sample.shape[1]):
        sample[0, rank], sample[1, rank], sample[2, rank] = at(points, spread(rank, sample.shape[1], len(points)))


@inlined
def spread(rank: int, count: int, size: int) -> np.uint32:
    """One of `count` indices that are spread evenly over `size`."""
    return np.uint32((rank + 0.5) * (size / count))


@kernel
def _bends(normals: Floats2, neighbours: Ints2) -> np.ndarray:
    """(N,) how far each point's normal is from its nearest neighbours'."""
    bends = np.empty(len(normals), np.float32)
    for i in range(len(normals)):
        total = 0.0
        for k in range(_BEND_NEIGHBOURS):
            total += 1 - dot(at(normals, i), at(normals, np.uint32(neighbours[i, k])))
        bends[i] = squash(total / _BEND_NEIGHBOURS, 0.05)
    return bends


@dataclass(frozen=True)
class Scene:
    """coarse: the surface's points. dense: twice as fine. pictures: none if the cameras see next to nothing of it.
    free_space: what the sensor saw as empty. has_origin: whether its position is known, and not just guessed.
    """

    coarse: Layer
    dense: Layer
    pictures: tuple[Picture, ...]
    free_space: RangeMap
    has_origin: bool
    directions: Directions
    extent: np.ndarray

    @classmethod
    def build(cls, geometry: Geometry, shadings: list[Shading], has_origin: bool) -> Scene:
        surface, views = geometry.surface, list(zip(shadings, geometry.projectors, strict=True))
        bends = _bends(surface.normals, surface.neighbours.indices)

        def layer(points: np.ndarray, parent: np.ndarray, spacing: float) -> Layer:
            normals, ground = surface.normals.take(parent, 0), surface.ground.take(parent)
            shades = shade(points, normals, views, _BLUR * spacing)
            # A road is seen too flat for its markings to be placed, and they repeat.
            shades[np.flatnonzero(ground)] = 0
            upright, field = (~ground).astype(np.float32), np.zeros(0, np.int32)
            return Layer(points, normals, shades, upright, bends.take(parent), parent, spacing, field)

        coarse = layer(surface.points, np.arange(len(surface.points)), surface.voxel)
        dense = layer(surface.dense, surface.parent, surface.voxel / 2)
        seen = np.count_nonzero(coarse.shades["centrality"]) >= _FEWEST_SEEN
        pictures, directions = (
            tuple(view.picture(camera) for view, camera in views if seen),
            Directions.find(surface.normals),
        )
        return cls(coarse, dense, pictures, geometry.ranges.eroded(), has_origin, directions, extent_of(surface.points))

    @property
    def voxel(self) -> float:
        return self.coarse.spacing

    @cached_property
    def has_color(self) -> bool:
        return bool(np.count_nonzero(self.coarse.shades["centrality"]) >= _FEWEST_SEEN)

    def area(self, voxel: float) -> float:
        """Its surface, in points `voxel` apart."""
        return len(self.coarse.points) * (self.voxel / voxel) ** 2

    @cached_property
    def as_target(self) -> Scene:
        """The same, with the fields that finding points on it takes."""
        coarse, dense = (it._replace(field=nearest_field(it.points, it.spacing)) for it in (self.coarse, self.dense))
        return replace(self, coarse=coarse, dense=dense)
