"""Where points fall in a camera's image (eq. 3 and 4), and whether it sees them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.range_map import RangeMap
from v3reg_ros.geometry.se3 import apply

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
        return cls(to_unit @ K @ T_camera_points[:3], T_camera_points, surface, margin)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Image coordinates (N, 2), depths (N,) and visibility (N,) of points (N, 3)."""
        homogeneous = points @ self.matrix[:, :3].T + self.matrix[:, 3]
        depth = homogeneous[:, 2].clamp_min(1e-6)
        coordinates = homogeneous[:, :2] / depth[:, None]
        distance, seen = self.surface.lookup(apply(self.T_camera_points, points).T)
        inside = (coordinates.abs().amax(1) <= 1) & (homogeneous[:, 2] > 0)
        return coordinates.clamp(-1, 1), depth, inside & (distance * (1 - _HIDDEN) < seen + self.margin)


def sample(image: Tensor, coordinates: Tensor) -> Tensor:
    """(C, N) bilinear samples of an image (C, H, W) at image coordinates (N, 2)."""
    grid = coordinates[None, None]
    return torch.nn.functional.grid_sample(image[None], grid, padding_mode="border", align_corners=False)[0, :, 0]
