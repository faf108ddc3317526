"""How far, and which way, each pose may be off."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from v3reg_ros.geometry.batched import apply, skew

# Rotations are weighed against translations at this distance, in voxels.
_LEVER = 10.0
# A direction with no information is given this little, per squared voxel.
_LEAST = 1e-3


@dataclass(frozen=True)
class Uncertainty:
    """The shape of each pose's error, before a calibration sets its size.

    shape: (H, 6, 6) the inverse information of a twist about the overlap's `centre` (H, 3), in the target's axes.
    weakest: (H,) the information in the least constrained direction, per squared voxel.
    sway: (H,) the RMS distance, in voxels, by which errors of that shape move the source's points.
    """

    shape: Tensor
    centre: Tensor
    weakest: Tensor
    sway: Tensor

    @classmethod
    def of(cls, T: Tensor, information: Tensor, centre: Tensor, points: Tensor, voxel: float) -> Uncertainty:
        """T: (H, 4, 4). information: (H, 6, 6). points: (N, 3) of the source."""
        units = information.new_tensor([voxel] * 3 + [1 / _LEVER] * 3)
        strengths, axes = torch.linalg.eigh(information * units * units[:, None])
        strengths, axes = strengths.clamp_min(_LEAST), axes * units[:, None]
        shape = axes / strengths[:, None] @ axes.mT
        turning = -skew(apply(T, points[:: len(points) // 64 + 1]) - centre[:, None])
        motion = torch.cat([torch.eye(3, device=T.device).expand_as(turning), turning], dim=-1).flatten(1, 2)
        sway = ((motion.mT @ motion * shape).sum((1, 2)) / turning.shape[1]).sqrt() / voxel
        return cls(shape, centre, strengths[:, 0], sway)


def sized(shape: Tensor, area: Tensor, voxel: Tensor, noise: Tensor) -> Tensor:
    """Covariances (..., 6, 6) for overlaps of some area (...), given `calibration.Noise`'s four numbers."""
    scale, shrink, translation, rotation = noise
    floor = torch.stack([translation * voxel, rotation.expand_as(voxel)], dim=-1).repeat_interleave(3, dim=-1)
    return (scale * (area + 1) ** -shrink)[..., None, None] * shape + floor.square().diag_embed()
