"""Where points fall in a camera's image (eq. 3 and 4), and whether it sees them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import apply
from v3reg_ros.geometry.range_map import RangeMap

# A point is hidden when it lies this share of its range, plus a margin, behind what the camera saw.
_HIDDEN = 0.1


@dataclass(frozen=True)
class Projector:
    """matrix: (3, 4) from a point to homogeneous image coordinates, which run from -1 to 1 edge to edge.
    T_camera_points: (4, 4). surface: what the camera sees first in each direction.
    """

    matrix: Tensor
    T_camera_points: Tensor
    surface: RangeMap
    margin: float

    @classmethod
    def build(
        cls, K: Tensor, shape: tuple[int, ...], T_camera_points: Tensor, surface: RangeMap, margin: float
    ) -> Projector:
        height, width = shape[:2]
        to_unit = K.new_tensor([[2 / width, 0, 1 / width - 1], [0, 2 / height, 1 / height - 1], [0, 0, 1]])
        device = surface.ranges.device
        return cls((to_unit @ K @ T_camera_points[:3]).to(device), T_camera_points.to(device), surface, margin)

    def locate(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Image coordinates (..., 2) and depths (...) of points (..., 3). Those behind the camera fall far outside."""
        homogeneous = torch.nn.functional.linear(points, self.matrix[:, :3], self.matrix[:, 3])
        depth = homogeneous[..., 2].clamp_min(1e-12)
        return homogeneous[..., :2] / depth[..., None], depth

    def ranges(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """How far points (..., 3) are from the camera, and how far it saw in their direction."""
        return self.surface.lookup(apply(self.T_camera_points, points).movedim(-1, 0))

    def project(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Image coordinates (N, 2) and depths (N,) of points (N, 3), and how central each is (N,), or 0 if unseen."""
        (coordinates, depth), (distance, seen) = self.locate(points), self.ranges(points)
        offset = torch.maximum(*coordinates.abs().unbind(1))
        visible = (offset <= 1) & (depth > 1e-6) & (distance * (1 - _HIDDEN) < seen + self.margin)
        return coordinates.clamp(-1, 1), depth.clamp_min(1e-6), torch.where(visible, 1.01 - offset, 0)


def sample(image: Tensor, coordinates: Tensor) -> Tensor:
    """(C, ...) bilinear samples of an image (C, H, W) at image coordinates (..., 2)."""
    grid = coordinates.reshape(1, 1, -1, 2)
    values = torch.nn.functional.grid_sample(image[None], grid, padding_mode="border", align_corners=False)
    return values.view(len(image), *coordinates.shape[:-1])
