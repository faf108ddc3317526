"""A frame as the pose stage sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from v3reg_ros.geometry.neighbours import NearestField, gather
from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.surface import Surface
from v3reg_ros.pose.directions import Directions
from v3reg_ros.pose.shading import Shading, shade

_BLUR = 0.4  # of a layer's spacing
_TOKEN_WIDTH = 96
_FEWEST_SEEN = 20


@dataclass(frozen=True)
class Surfels:
    """Oriented, shaded points, channels first, which keeps arithmetic on them vectorised: (12, ...)."""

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
        """1 where a camera gives the detail, 0 elsewhere."""
        return self.data[10]

    @property
    def upright(self) -> Tensor:
        """0 on the ground, 1 elsewhere."""
        return self.data[11]


@dataclass(frozen=True)
class Layer:
    """surfels: (12, N), `spacing` apart. parent: (N,) each one's point of the surface."""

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
        return spread(len(self), count, self.surfels.device)

    def nearest(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """For positions (3, ...): a surfel near each, and its squared distance. Far ones get any surfel."""
        index = self.field.lookup(positions)
        offset = columns(self.surfels[:3], index).sub_(positions)
        return index, dot(offset, offset)


@dataclass(frozen=True)
class Scene:
    """coarse: the surface's points. dense: twice as fine. oriented: (N, 6) the coarse points and normals.
    tokens: (N, C) their unit appearance, zero where unseen. None without an image, and while tracking.
    free_space: what the sensor saw as empty, if its position is known.
    """

    coarse: Layer
    dense: Layer
    oriented: Tensor
    has_image: bool
    tokens: Tensor | None
    free_space: RangeMap | None
    directions: Directions

    @classmethod
    def build(
        cls, surface: Surface, views: Sequence[Shading], tokens: tuple[Tensor, Tensor] | None, ranges: RangeMap | None
    ) -> Scene:
        """tokens: indices (n,) of some of the surface's points, and the backbone's tokens (n, C) there."""

        def layer(points: Tensor, parent: Tensor, spacing: float) -> Layer:
            normals, upright = gather(surface.normals, parent), gather(~surface.ground, parent).float()[None]
            # A road is seen too flat for its markings to be placed, and they repeat.
            shading = shade(points, normals, views, _BLUR * spacing) * upright
            surfels = torch.cat([points.T, normals.T, shading, upright])
            return Layer(surfels, parent.int(), spacing)

        own = torch.arange(len(surface.points), device=surface.points.device)
        coarse = layer(surface.points, own, surface.voxel)
        has_image = bool(Surfels(coarse.surfels).seen.sum() >= _FEWEST_SEEN)
        narrow = None
        if tokens is not None and has_image:
            narrow = torch.nn.functional.normalize(tokens[1] @ _projection(tokens[1].shape[1], own.device), dim=1)
            narrow = narrow.new_zeros(len(own), narrow.shape[1]).index_copy_(0, tokens[0], narrow)
        return cls(
            coarse=coarse,
            dense=layer(surface.dense, surface.parent, surface.voxel / 2),
            oriented=torch.cat([surface.points, surface.normals], dim=1),
            has_image=has_image,
            tokens=narrow,
            free_space=None if ranges is None else ranges.eroded(),
            directions=Directions.find(surface.normals),
        )

    @property
    def voxel(self) -> float:
        return self.coarse.spacing

    @property
    def points(self) -> Tensor:
        return self.oriented[:, :3]


@cache
def _projection(width: int, device: torch.device) -> Tensor:
    """A fixed rotation onto fewer channels, which keeps cosines on average."""
    random = torch.randn(width, min(width, _TOKEN_WIDTH), generator=torch.Generator().manual_seed(0))
    return torch.linalg.qr(random).Q.to(device)


def spread(total: int, count: int, device: torch.device) -> Tensor:
    """Up to `count` of the indices below `total`, evenly spaced."""
    count = min(count, total)
    return torch.arange(count, device=device) * total // count


def columns(table: Tensor, indices: Tensor) -> Tensor:
    """`table[:, indices]`, faster."""
    return table.gather(1, indices.long().view(1, -1).expand(len(table), -1)).view(len(table), *indices.shape)


def turn(T: Tensor, vectors: Tensor) -> Tensor:
    """(3, H, n) from rotating vectors (3, n) or (3, H, n) by each pose (H, 4, 4)."""
    if vectors.ndim == 2:
        return (T[:, :3, :3].transpose(0, 1).flatten(0, 1) @ vectors).view(3, len(T), -1)
    return (T[:, :3, :3] @ vectors.transpose(0, 1)).transpose(0, 1)


def move(T: Tensor, positions: Tensor) -> Tensor:
    return turn(T, positions).add_(T[:, :3, 3].T[..., None])


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Dot products of vectors (3, ...)."""
    return (a[0] * b[0]).addcmul_(a[1], b[1]).addcmul_(a[2], b[2])


def cross(a: Tensor, b: Tensor) -> Tensor:
    """Cross products of vectors (3, ...)."""
    return torch.stack([(a[i] * b[j]).addcmul_(a[j], b[i], value=-1) for i, j in ((1, 2), (2, 0), (0, 1))])
