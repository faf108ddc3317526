"""How far, and which way, each pose may be off."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.se3 import apply

# Rotations are weighed against translations at this distance, in voxels.
_LEVER = 10.0
# A direction with no information is given this little, per squared voxel.
_LEAST = 1e-3


@dataclass(frozen=True)
class Uncertainty:
    """The shape of each pose's error, before calibration sets its size.

    covariance: (H, 6, 6) of a twist about the overlap's `centre` (H, 3), in the target's axes.
    weakest: (H,) the information in the least constrained direction, per squared voxel.
    """

    covariance: Tensor
    centre: Tensor
    weakest: Tensor

    @classmethod
    def of(cls, information: Tensor, centre: Tensor, voxel: float) -> Uncertainty:
        units = information.new_tensor([voxel] * 3 + [1 / _LEVER] * 3)
        strengths, axes = torch.linalg.eigh(information * units * units[:, None])
        strengths, axes = strengths.clamp_min(_LEAST), axes * units[:, None]
        return cls(axes / strengths[:, None] @ axes.mT, centre, strengths[:, 0])

    def sway(self, T: Tensor, points: Tensor) -> Tensor:
        """(H,) the RMS distance by which such errors move source points (N, 3)."""
        lever = apply(T, points) - self.centre[:, None]
        eye = torch.eye(3, device=T.device).expand(*lever.shape[:2], 3, 3)
        jacobian = torch.cat([eye, torch.linalg.cross(lever[:, :, None], eye).transpose(-1, -2).neg()], dim=-1)
        moments = jacobian.flatten(1, 2).mT @ jacobian.flatten(1, 2) / len(points)
        return (moments * self.covariance).sum((1, 2)).sqrt()
