"""A frame as the pose stage sees it, and the contact between two of them under many poses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import NearestField, gather
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.pose.shading import Shading, shade

_BLUR = 0.5  # of a layer's spacing


@dataclass(frozen=True)
class Surfels:
    """Oriented, shaded points, channels first: (12, ...)."""

    data: Tensor

    @property
    def position(self) -> Tensor:
        return self.data[0:3]

    @property
    def normal(self) -> Tensor:
        return self.data[3:6]

    @property
    def detail(self) -> Tensor:
        return self.data[6]

    @property
    def gradient(self) -> Tensor:
        return self.data[7:10]

    @property
    def seen(self) -> Tensor:
        return self.data[10]

    @property
    def upright(self) -> Tensor:
        """0 on the ground, 1 elsewhere."""
        return self.data[11]


@dataclass(frozen=True)
class Layer:
    """surfels: (12, N), `spacing` apart. order: (N,) a shuffle, so that any prefix is a fair sample."""

    surfels: Tensor
    field: NearestField
    spacing: float

    def take(self, indices: Tensor) -> Surfels:
        return Surfels(self.surfels.index_select(1, indices.flatten()).view(-1, *indices.shape))

    def sample(self, count: int) -> Tensor:
        """Up to `count` indices, spread evenly."""
        total = self.surfels.shape[1]
        count = min(count, total)
        return torch.arange(count, device=self.surfels.device) * total // count

    def __len__(self) -> int:
        return self.surfels.shape[1]


@dataclass(frozen=True)
class Scene:
    """coarse: the surface's points. dense: twice as fine. oriented: (N, 6) the coarse points and normals.
    tokens: (N, C) unit appearance of the coarse points, zero where unseen.
    free_space: what the sensor saw as empty, if its position is known.
    """

    coarse: Layer
    dense: Layer
    oriented: Tensor
    parent: Tensor
    tokens: Tensor
    free_space: RangeMap | None

    @classmethod
    def build(cls, surface: Surface, views: Sequence[Shading], tokens: Tensor, ranges: RangeMap | None) -> Scene:
        def layer(points: Tensor, normals: Tensor, ground: Tensor, spacing: float) -> Layer:
            upright = (~ground).float()[None]
            # Road markings and shadows repeat, and the road is seen too flat to place them.
            shading = shade(points, normals, views, _BLUR * spacing) * upright
            return Layer(torch.cat([points.T, normals.T, shading, upright]), NearestField.build(points, spacing), spacing)

        return cls(
            coarse=layer(surface.points, surface.normals, surface.ground, surface.voxel),
            dense=layer(surface.dense, gather(surface.normals, surface.parent), surface.ground[surface.parent], surface.voxel / 2),
            oriented=torch.cat([surface.points, surface.normals], dim=1),
            parent=surface.parent,
            tokens=tokens,
            free_space=None if ranges is None else ranges.eroded(),
        )

    @property
    def voxel(self) -> float:
        return self.coarse.spacing


def turn(T: Tensor, vectors: Tensor) -> Tensor:
    """(3, H, n) from rotating vectors (3, n) or (3, H, n) by each pose (H, 4, 4)."""
    R = T[:, :3, :3].permute(2, 1, 0)[..., None]
    return (R[0] * vectors[0]).addcmul_(R[1], vectors[1]).addcmul_(R[2], vectors[2])


def move(T: Tensor, positions: Tensor) -> Tensor:
    return turn(T, positions).add_(T[:, :3, 3].T[..., None])


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Dot products of vectors (3, ...)."""
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2])


@dataclass(frozen=True)
class Contact:
    """Source surfels moved by each pose, and the target surfels that they land by. All are (..., H, n).

    position, normal: the moved source's. offset: from the target's surfel. weight: 0 to 1, how well they could touch.
    """

    position: Tensor
    normal: Tensor
    index: Tensor
    target: Surfels
    offset: Tensor
    facing: Tensor
    reach: Tensor

    @classmethod
    def find(cls, T: Tensor, source: Surfels, target: Layer) -> Contact:
        position, normal = move(T, source.position), turn(T, source.normal)
        index = target.field.lookup(position)
        other = target.take(index)
        offset = position - other.position
        return cls(position, normal, index, other, offset, dot(normal, other.normal), dot(offset, offset).sqrt_() / target.spacing)
