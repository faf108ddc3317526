"""A frame as the pose stage sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import extent_of
from v3reg_ros.geometry.channels import columns, dot
from v3reg_ros.geometry.neighbours import NearestField, gather
from v3reg_ros.geometry.padding import live, masked, spread
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.graphs import graphed, together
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
    def gradient(self) -> Tensor:
        """Of the detail, along the surface."""
        return self.data[6:9]

    @property
    def detail(self) -> Tensor:
        return self.data[9]

    @property
    def seen(self) -> Tensor:
        """1 where a camera gives the detail, 0 elsewhere."""
        return self.data[10]

    @property
    def color(self) -> Tensor:
        """Tone, and two axes of hue."""
        return self.data[11:14]

    @property
    def upright(self) -> Tensor:
        """0 on the ground, 1 elsewhere."""
        return self.data[14]


@dataclass(frozen=True)
class Layer:
    """surfels: (15, N), `spacing` apart, of which `size` are not padding. parent: (N,) each one's point of the surface.
    field: only a target has one.
    """

    surfels: Tensor
    parent: Tensor
    spacing: float
    size: float
    field: NearestField | None = None

    def take(self, indices: Tensor, color: bool = True) -> Surfels:
        """Without `color`, they end at `seen`."""
        return Surfels(columns(self.surfels if color else self.surfels[:11], indices))

    def sample(self, count: int) -> Tensor:
        """Up to `count` indices, spread evenly. Padded, a small layer gives some twice."""
        return spread(self.size, min(count, self.surfels.shape[1]), self.surfels.device)

    def lookup(self, positions: Tensor) -> Tensor:
        """For positions (3, ...), a surfel near each. Far ones get any surfel."""
        assert self.field is not None
        return self.field.lookup(positions)

    def nearest(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """`lookup`, with the squared distances."""
        index = self.lookup(positions)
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
        scene, seen = cls._shaded(surface, tuple(views), ranges, located)
        return scene if seen >= _FEWEST_SEEN else replace(scene, pictures=())

    @classmethod
    @graphed
    def _shaded(
        cls, surface: Surface, views: Sequence[Shading], ranges: RangeMap, located: bool
    ) -> tuple[Scene, Tensor]:
        """With the number of its coarse points that a camera sees."""
        above = masked(~surface.ground, live(surface.points), False).float()

        def layer(points: Tensor, parent: Tensor, spacing: float, size: float) -> Layer:
            normals, upright = gather(surface.normals, parent), gather(above, parent)[None]
            # A road is seen too flat for its markings to be placed, and they repeat.
            shading = shade(points, normals, views, _BLUR * spacing) * upright
            surfels = torch.cat([points.T, normals.T, shading, upright])
            return Layer(surfels, parent.int(), spacing, size)

        own = torch.arange(len(surface.points), device=surface.points.device)
        coarse, dense, directions, free_space = together(
            lambda: layer(surface.points, own, surface.voxel, surface.sizes[0]),
            lambda: layer(surface.dense, surface.parent, surface.voxel / 2, surface.sizes[1]),
            lambda: Directions.find(surface.normals, surface.sizes[0]),
            ranges.eroded,
        )
        oriented, pictures = torch.cat([surface.points, surface.normals], dim=1), tuple(view.picture for view in views)
        scene = cls(coarse, dense, oriented, pictures, free_space, located, directions)
        return scene, Surfels(coarse.surfels).seen.sum()

    @property
    def voxel(self) -> float:
        return self.coarse.spacing

    @cached_property
    def as_target(self) -> Scene:
        """The same, with the fields that finding points on it takes."""
        return replace(self, coarse=_with_field(self.coarse), dense=_with_field(self.dense))

    @cached_property
    def points(self) -> Tensor:
        """(N, 3) on the host, without padding."""
        return self.oriented.cpu()[: int(self.coarse.size), :3]

    @cached_property
    def extent(self) -> Tensor:
        """On the host."""
        return extent_of(self.points)


@graphed
def _with_field(layer: Layer) -> Layer:
    return replace(layer, field=NearestField.build(layer.surfels[:3].T, layer.spacing))
