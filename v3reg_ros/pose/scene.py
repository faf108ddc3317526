"""A frame as the pose stage sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from v3reg_ros.geometry.channels import columns, dot
from v3reg_ros.geometry.neighbours import NearestField, gather
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.se3 import extent_of
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.pose.directions import Directions
from v3reg_ros.pose.shading import Picture, Shading, shade

_BLUR = 0.4  # of a layer's spacing
_FEWEST_SEEN = 20


@dataclass(frozen=True)
class Surfels:
    """Oriented, shaded points, channels first, which keeps arithmetic on them vectorised: (15, ...)."""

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
    def color(self) -> Tensor:
        """Tone, and two axes of hue."""
        return self.data[10:13]

    @property
    def seen(self) -> Tensor:
        """1 where a camera gives the detail, 0 elsewhere."""
        return self.data[13]

    @property
    def upright(self) -> Tensor:
        """0 on the ground, 1 elsewhere."""
        return self.data[14]


@dataclass(frozen=True)
class Layer:
    """surfels: (15, N), `spacing` apart. parent: (N,) each one's point of the surface."""

    surfels: Tensor
    parent: Tensor
    spacing: float

    @cached_property
    def field(self) -> NearestField:
        """Built on first use, because only a target needs one."""
        return NearestField.build(self.surfels[:3].T, self.spacing)

    def __len__(self) -> int:
        return self.surfels.shape[1]

    def take(self, indices: Tensor) -> Surfels:
        return Surfels(columns(self.surfels, indices))

    def sample(self, count: int) -> Tensor:
        """Up to `count` indices, spread evenly."""
        count = min(count, len(self))
        return torch.arange(count, device=self.surfels.device) * len(self) // count

    def nearest(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """For positions (3, ...): a surfel near each, and its squared distance. Far ones get any surfel."""
        index = self.field.lookup(positions)
        offset = columns(self.surfels[:3], index).sub_(positions)
        return index, dot(offset, offset)


@dataclass(frozen=True)
class Scene:
    """coarse: the surface's points. dense: twice as fine. oriented: (N, 6) the coarse points and normals.
    pictures: none if the cameras see next to nothing of it.
    free_space: what the sensor saw as empty. located: whether its position is known, and not just guessed.
    """

    coarse: Layer
    dense: Layer
    oriented: Tensor
    pictures: tuple[Picture, ...]
    free_space: RangeMap
    located: bool
    directions: Directions

    @classmethod
    def build(cls, surface: Surface, views: Sequence[Shading], ranges: RangeMap, located: bool) -> Scene:
        def layer(points: Tensor, parent: Tensor, spacing: float) -> Layer:
            normals, upright = gather(surface.normals, parent), gather(~surface.ground, parent).float()[None]
            # A road is seen too flat for its markings to be placed, and they repeat.
            shading = shade(points, normals, views, _BLUR * spacing) * upright
            surfels = torch.cat([points.T, normals.T, shading, upright])
            return Layer(surfels, parent.int(), spacing)

        own = torch.arange(len(surface.points), device=surface.points.device)
        coarse = layer(surface.points, own, surface.voxel)
        has_image = bool(Surfels(coarse.surfels).seen.sum() >= _FEWEST_SEEN)
        return cls(
            coarse=coarse,
            dense=layer(surface.dense, surface.parent, surface.voxel / 2),
            oriented=torch.cat([surface.points, surface.normals], dim=1),
            pictures=tuple(view.picture for view in views if has_image),
            free_space=ranges.eroded(),
            located=located,
            directions=Directions.find(surface.normals),
        )

    @property
    def voxel(self) -> float:
        return self.coarse.spacing

    @property
    def points(self) -> Tensor:
        return self.oriented[:, :3]

    @cached_property
    def extent(self) -> Tensor:
        return extent_of(self.points)
